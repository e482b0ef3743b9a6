"""Writes batches of rows to one Parquet or CSV file."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import IO, TYPE_CHECKING

import narwhals as nw
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from tabseq.errors import InputError
from tabseq.io.flags import DISTANCE_SUFFIX
from tabseq.io.formulas import escape_formulas
from tabseq.io.frames import PLACEHOLDER_TYPE, Frame, flatten_index
from tabseq.io.paths import PARQUET_SUFFIXES

if TYPE_CHECKING:
    import pandas as pd

FINGERPRINT_KEY = b"tabseq.model_fingerprint"  # in a Parquet file's metadata


def infer_output_format(path: Path) -> str:
    """Returns "parquet" or "csv", by the suffix of `path`. Any other suffix is refused."""
    suffix = path.suffix.lower()
    if suffix in PARQUET_SUFFIXES:
        return "parquet"
    if suffix == ".csv":
        return "csv"
    raise InputError(f"Can't tell what to write to {str(path)!r}. End its name in .parquet or .csv.")


def write_tables(
    tables: Iterable[pl.DataFrame],
    temporary_path: Path,
    path: Path,
    source: Frame | None = None,
    *,
    model_fingerprint: str | None = None,
) -> tuple[int, int]:
    """Write `tables` to `temporary_path`, in the format that `path` names. Returns the row and column counts.

    If the tables extend the rows of the pandas or Arrow table `source`, Parquet gets its columns with their own types.
    Parquet also gets the `model_fingerprint` of the model that computed the tables.
    """
    is_parquet_output = infer_output_format(path) == "parquet"
    original = _convert_source(source) if is_parquet_output else None
    row_count = 0
    writer = None
    with ExitStack() as stack:
        file = stack.enter_context(temporary_path.open("wb"))
        for table in tables:
            _check_column_types(table, path)
            if is_parquet_output:
                arrow_table = _export_arrow(table, path)
                if original is not None:
                    arrow_table = _replace_columns(arrow_table, original.slice(row_count, len(table)))
                if model_fingerprint:
                    metadata = (arrow_table.schema.metadata or {}) | {FINGERPRINT_KEY: model_fingerprint}
                    arrow_table = arrow_table.replace_schema_metadata(metadata)
                if writer is None:
                    dictionary_names = [name for name, dtype in table.schema.items() if not dtype.is_float()]
                    writer = pq.ParquetWriter(file, arrow_table.schema, use_dictionary=dictionary_names)
                    stack.enter_context(writer)
                writer.write_table(arrow_table)
            else:
                _append_csv(table, file, path)
            row_count += len(table)
    return row_count, table.width


def _convert_source(source: Frame | None) -> pa.Table | None:
    if not nw.dependencies.is_pandas_dataframe(source):
        return source if isinstance(source, pa.Table) else None
    frame = flatten_index(source).rename(columns=str)
    names = [name for name in frame if _has_arrow_type(frame[name])]
    return pa.Table.from_pandas(frame, columns=names, preserve_index=False)


def _has_arrow_type(column: "pd.Series") -> bool:
    """A column that has none, such as a sparse one or one of mixed objects, is written as it was read."""
    try:
        pa.array(column)
    except (pa.ArrowException, OverflowError, TypeError):
        return False
    return True


def _export_arrow(table: pl.DataFrame, path: Path) -> pa.Table:
    """Arrow has no 128-bit integers, so they become decimals."""
    try:
        return table.cast({pl.Int128: pl.Decimal(38, 0), pl.UInt128: pl.Decimal(38, 0)}).to_arrow()
    except (pl.exceptions.InvalidOperationError, pl.exceptions.ComputeError) as error:
        raise InputError(f"Can't write {str(path)!r}: {error}. Cast integers of over 38 digits to text.") from None


def _replace_columns(table: pa.Table, original: pa.Table) -> pa.Table:
    for field, column in zip(original.schema, original.columns, strict=True):
        if field.name in table.column_names:
            table = table.set_column(table.column_names.index(field.name), field, column)
    return table.replace_schema_metadata(original.schema.metadata)


def _check_column_types(table: pl.DataFrame, path: Path) -> None:
    for name, dtype in table.schema.items():
        if dtype in (PLACEHOLDER_TYPE, pl.Object):  # Arrow would get row numbers, or the objects' addresses
            raise InputError(f"Can't write column {name!r} to {str(path)!r}: it has no file type. Convert or drop it.")


def _append_csv(table: pl.DataFrame, file: IO[bytes], path: Path) -> None:
    naive_times_as_text = pl.selectors.datetime(time_zone=None).dt.to_string("%F %T%.f")
    distances = pl.selectors.duration() & pl.selectors.ends_with(DISTANCE_SUFFIX)
    table = table.with_columns(distances.dt.total_seconds(fractional=True))  # CSV has no durations
    try:
        escape_formulas(table).with_columns(naive_times_as_text).write_csv(file, include_header=not file.tell())
    except pl.exceptions.ComputeError as error:
        raise InputError(f"Can't write {str(path)!r}: {error}. Parquet holds more types than CSV.") from None
    except OSError as error:  # Polars' errors name no file
        raise OSError(f"Can't write {str(path)!r}: {error}") from error
