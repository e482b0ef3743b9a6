"""Chooses the reader for a source."""

import os
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager

import duckdb
import narwhals as nw
import polars as pl
import pyarrow as pa

from tabseq.errors import InputError
from tabseq.io.frames import wrap_frame
from tabseq.io.paths import is_path, is_remote
from tabseq.io.readers.archives import open_local_copy
from tabseq.io.readers.arrow_tables import open_arrow_table
from tabseq.io.readers.column_options import ColumnOptions
from tabseq.io.readers.columnar_files import open_arrow_file, open_parquet
from tabseq.io.readers.concatenation import PartitionedTable, concatenate_tables
from tabseq.io.readers.csv_files import open_csv
from tabseq.io.readers.excel_files import open_excel
from tabseq.io.readers.json_files import open_json
from tabseq.io.readers.listing import (
    FileFormat,
    get_suffix_format,
    list_files,
    parse_partition_values,
    read_signature_format,
)
from tabseq.io.readers.queries import ParquetQuery, open_relation
from tabseq.io.readers.spool import Spool
from tabseq.io.readers.tables import FrameTable, RawTable, collect_table


@contextmanager
def open_table(
    source: object,
    label: str,
    *,
    opaque_names: Collection[str] = (),
    period_end_names: Collection[str] = (),
    required_names: Collection[str] = (),
    keeps_verbatim: bool = False,
    keeps_named_index: bool = True,
) -> Iterator[RawTable]:
    """Open a path, glob, directory or URL, a DuckDB relation, a LazyFrame, or a pandas, Polars or Arrow table.

    No DuckDB connection stays open while the block runs. A column that Polars can't hold has `PLACEHOLDER_TYPE` in
    the schema, and reading it is an error unless it is opaque.

    Args:
        label: How messages refer to the source.
        opaque_names: Columns that may hold anything.
        period_end_names: Columns whose pandas periods become their last day or instant, instead of their first.
        required_names: Columns to keep even if they are a file's unnamed index, such as those of a fitted model.
        keeps_verbatim: Also keep the cells as they were written, for `get_verbatim_view`.
        keeps_named_index: Keep all named levels of a pandas index, and not only those in `required_names`.
    """
    options = ColumnOptions(opaque_names, period_end_names, required_names, keeps_verbatim, keeps_named_index)
    if isinstance(source, pl.DataFrame) or not (is_path(source) or isinstance(source, duckdb.DuckDBPyRelation)):
        yield _open_frame(source, label, options)
        return
    with ExitStack() as stack:
        spool = stack.enter_context(closing(Spool()))
        if isinstance(source, duckdb.DuckDBPyRelation):
            yield open_relation(source, label, spool, options)
            return
        tables = [open_file(file, stack, spool, options) for file in list_files(source)]
        tables = [table for table in tables if table.schema]  # Spark writes an empty file for an empty partition
        if not tables:
            raise InputError(f"{os.fspath(source)!r} is empty: it has no header and no rows.")
        yield concatenate_tables(tables)


def read_frame(
    source: object,
    label: str,
    *,
    opaque_names: Collection[str] = (),
    period_end_names: Collection[str] = (),
    required_names: Collection[str] = (),
) -> pl.DataFrame:
    """All of `open_table`'s columns, in memory."""
    with open_table(
        source, label, opaque_names=opaque_names, period_end_names=period_end_names, required_names=required_names
    ) as table:
        return collect_table(table)


def open_file(file: str, stack: ExitStack, spool: Spool, options: ColumnOptions) -> RawTable:
    """One file, with its partition values. `stack` owns any temporary copy that later scans need."""
    try:
        table = _open_content(file, stack, spool, options)
    except PermissionError as error:
        raise InputError(f"Can't read {file!r}: {error.strerror}.") from None
    partition_values = parse_partition_values(file)
    return PartitionedTable(table, partition_values) if partition_values and table.schema else table


def _open_frame(source: object, label: str, options: ColumnOptions) -> RawTable:
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        frame = source.collect() if isinstance(source, pl.LazyFrame) else source
        return FrameTable(frame)
    if nw.dependencies.is_pandas_dataframe(source):
        from tabseq.io.readers.pandas_tables import open_pandas_table  # importing pandas is slow

        return open_pandas_table(source, label, options)
    table = source if isinstance(source, pa.Table) else wrap_frame(source, label).to_arrow()
    return open_arrow_table(table, label, options)


def _open_content(file: str, stack: ExitStack, spool: Spool, options: ColumnOptions) -> RawTable:
    label = repr(file)
    if is_remote(file) and get_suffix_format(file) == FileFormat.PARQUET:
        return ParquetQuery(file, label, spool, options)
    with ExitStack() as copy_stack:
        path = copy_stack.enter_context(open_local_copy(file))
        file_format = read_signature_format(path) or get_suffix_format(path) or FileFormat.CSV
        if file_format == FileFormat.CSV:
            return open_csv(path, label, spool, options)
        if file_format == FileFormat.JSON:
            return open_json(path, label, spool)
        if file_format == FileFormat.EXCEL:
            return open_excel(path, label, options)
        stack.enter_context(copy_stack.pop_all())
    if file_format == FileFormat.PARQUET:
        return open_parquet(path, label, spool, options)
    if file_format == FileFormat.ARROW:
        return open_arrow_file(path, label, options)
    raise InputError(f"Can't read {label}: tabseq has no {file_format} reader. Convert it to Parquet, or pass a frame.")
