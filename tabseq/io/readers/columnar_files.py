"""Reads Parquet and Arrow IPC files, a few columns and rows at a time.

Arrow reads local Parquet files, as DuckDB renames columns that differ only in letter case, and drops zones, durations,
categoricals and periods.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from tabseq.errors import InputError
from tabseq.io.databases import get_thread_count
from tabseq.io.names import check_unique_names
from tabseq.io.readers.arrow_tables import ArrowTable
from tabseq.io.readers.column_options import ColumnOptions
from tabseq.io.readers.queries import ParquetQuery
from tabseq.io.readers.spool import Spool
from tabseq.io.readers.tables import RawTable

BUFFER_BYTES = 1 << 16  # for each column; without it, a whole row group is in memory


def open_parquet(path: str, label: str, spool: Spool, options: ColumnOptions) -> RawTable:
    def open_file() -> pq.ParquetFile:
        # Spark's INT96 timestamps may lie outside the range of nanoseconds.
        return pq.ParquetFile(path, buffer_size=BUFFER_BYTES, pre_buffer=False, coerce_int96_timestamp_unit="us")

    def read_batches(names: list[str], batch_size: int) -> Iterator[pa.RecordBatch]:
        with _translate_errors(label, "Parquet"), open_file() as file:
            yield from file.iter_batches(batch_size, columns=names, use_threads=get_thread_count() > 1)

    with _translate_errors(label, "Parquet"), open_file() as file:
        if any(column.converted_type == "INTERVAL" for column in file.schema):  # Arrow would give bytes
            return ParquetQuery(path, label, spool, options)
        return ArrowTable(file.schema_arrow, file.metadata.num_rows, read_batches, label, options)


def open_arrow_file(path: str, label: str, options: ColumnOptions) -> RawTable:
    def read_stored_batches(names: list[str]) -> Iterator[pa.RecordBatch]:
        ipc_options = pa.ipc.IpcReadOptions(included_fields=sorted(map(schema.get_field_index, names)))
        with _translate_errors(label, "Arrow"), pa.OSFile(path) as file:
            if is_stream:
                yield from pa.ipc.open_stream(file, options=ipc_options)
            else:
                reader = pa.ipc.open_file(file, options=ipc_options)
                yield from map(reader.get_batch, range(reader.num_record_batches))

    def read_batches(names: list[str], batch_size: int) -> Iterator[pa.RecordBatch]:
        for batch in read_stored_batches(names):
            yield from (batch.slice(offset, batch_size) for offset in range(0, batch.num_rows, batch_size))

    with _translate_errors(label, "Arrow"), pa.OSFile(path) as file:
        is_stream = file.read(6) != b"ARROW1"
        file.seek(0)
        schema = (pa.ipc.open_stream(file) if is_stream else pa.ipc.open_file(file)).schema
    check_unique_names(schema.names, label)
    row_count = sum(batch.num_rows for batch in read_stored_batches(schema.names[:1]))
    return ArrowTable(schema, row_count, read_batches, label, options)


@contextmanager
def _translate_errors(label: str, file_format: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
        raise InputError(f"Can't read {label} as {file_format}: {error}") from None
