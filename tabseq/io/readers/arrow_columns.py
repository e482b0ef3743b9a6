"""Converts an Arrow column to Polars."""

import json
import zoneinfo
from functools import cache

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from tabseq.errors import InputError

EXTENSION_NAME = b"ARROW:extension:name"
EXTENSION_METADATA = b"ARROW:extension:metadata"


def convert_arrow_column(column: pa.Array | pa.ChunkedArray, field: pa.Field, at_period_end: bool = False) -> pl.Series:
    """The result's dtype depends only on `field`, whose metadata tells Polars' enums and pandas' periods."""
    if isinstance(column, pa.ChunkedArray):
        chunks = column.chunks or [pa.nulls(0, column.type)]
        return pl.concat([convert_arrow_column(chunk, field, at_period_end) for chunk in chunks], rechunk=False)
    extension_name, extension_metadata = _get_extension(field)
    if extension_name:
        storage = column.storage if isinstance(column, pa.ExtensionArray) else column
        return _convert_extension(storage, field.name, extension_name, extension_metadata, at_period_end)
    if pa.types.is_dictionary(column.type) and not _is_text(column.type.value_type):
        categories = convert_arrow_column(
            column.dictionary, pa.field(field.name, column.type.value_type), at_period_end
        )
        return decode_categories(categories, pl.Series(column.indices))
    if pa.types.is_run_end_encoded(column.type):
        column = pc.run_end_decode(column)
        return convert_arrow_column(column, field.with_type(column.type), at_period_end)
    return _import_column(column, field)


def decode_categories(categories: pl.Series, codes: pl.Series) -> pl.Series:
    """Numbers become categories of their text, so that they stay categorical. Times keep their type."""
    if categories.dtype.is_float():
        categories = categories.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if categories.dtype.is_numeric() or categories.dtype in (pl.String, pl.Boolean):
        categories = categories.cast(pl.String).cast(pl.Categorical)
    return categories.gather(codes)


def convert_periods(ordinals: pa.Array, frequency: str, at_period_end: bool) -> pl.Series:
    """Each period's first day, or its last. For periods shorter than a day, the first or last microsecond."""
    import pandas as pd

    missing_ordinal = np.iinfo(np.int64).min
    periods = pd.PeriodIndex.from_ordinals(ordinals.fill_null(missing_ordinal).to_numpy(), freq=frequency)
    example = pd.Period("2001-01-01", frequency)
    starts = (periods + 1 if at_period_end else periods).to_timestamp(how="start")
    times = pl.Series(pa.array(starts)).cast(pl.Datetime("ns" if frequency.endswith("ns") else "us"))
    if (example + 1).start_time - example.start_time >= pd.Timedelta(days=1) and not frequency.endswith("h"):
        return (times.dt.date().to_physical() - int(at_period_end)).cast(pl.Date)
    return (times.to_physical() - int(at_period_end)).cast(times.dtype)


def make_type_error(name: str, type_name: object) -> InputError:
    return InputError(f"Column {name!r} has the unsupported type {type_name}. Convert it, or name it in ignore=.")


@cache
def is_named_zone(zone: str) -> bool:
    """Polars has no fixed offsets, such as +05:30."""
    try:
        zoneinfo.ZoneInfo(zone)
        pl.Series(dtype=pl.Datetime("us", "UTC")).dt.convert_time_zone(zone)
    except (KeyError, ValueError, OSError, pl.exceptions.PolarsError):
        return False
    return True


def _is_text(value_type: pa.DataType) -> bool:
    return value_type in (pa.string(), pa.large_string(), pa.string_view())


def _get_extension(field: pa.Field) -> tuple[str, bytes]:
    """An extension type that is not registered yet, as pandas' are at first, appears only in the field's metadata."""
    if isinstance(field.type, pa.ExtensionType):
        return field.type.extension_name, field.type.__arrow_ext_serialize__()
    if isinstance(field.type, pa.BaseExtensionType):
        return field.type.extension_name, b""
    metadata = field.metadata or {}
    return metadata.get(EXTENSION_NAME, b"").decode(), metadata.get(EXTENSION_METADATA, b"")


def _convert_extension(
    storage: pa.Array, name: str, extension_name: str, metadata: bytes, at_period_end: bool
) -> pl.Series:
    if extension_name == "pandas.period":
        return convert_periods(storage, json.loads(metadata)["freq"], at_period_end).alias(name)
    if extension_name == "pandas.interval":
        import pandas as pd

        left, right = (bounds.to_pandas() for bounds in storage.flatten())
        intervals = pd.arrays.IntervalArray.from_arrays(left, right, json.loads(metadata)["closed"])
        return pl.Series(name, pa.array(pd.Series(intervals).astype("str"), pa.large_string()))
    column = convert_arrow_column(storage, pa.field(name, storage.type))
    if extension_name == "arrow.uuid":
        return column.bin.encode("hex").str.replace(r"^(.{8})(.{4})(.{4})(.{4})", "${1}-${2}-${3}-${4}-")
    return column.cast(pl.Boolean) if extension_name == "arrow.bool8" else column


def _import_column(column: pa.Array, field: pa.Field) -> pl.Series:
    value_type = _get_importable_type(column.type)
    if "decimal256" in str(value_type):  # in a nested type, it makes Polars panic
        raise make_type_error(field.name, column.type)
    try:
        if pa.types.is_list_view(column.type) or pa.types.is_large_list_view(column.type):
            column = pa.array(column.to_pylist(), value_type)
        values = column if value_type == column.type else column.cast(value_type)
        schema = pa.schema([field.with_type(value_type).with_nullable(True)])
        return pl.DataFrame(pa.record_batch([values], schema)).to_series().alias(field.name)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, pa.ArrowException):
        raise make_type_error(field.name, column.type) from None


def _get_importable_type(value_type: pa.DataType) -> pa.DataType:
    if pa.types.is_timestamp(value_type) and value_type.tz and not is_named_zone(value_type.tz):
        return pa.timestamp(value_type.unit, "UTC")
    if pa.types.is_decimal(value_type):
        return pa.decimal128(value_type.precision, value_type.scale) if value_type.precision <= 38 else pa.string()
    if pa.types.is_list_view(value_type) or pa.types.is_large_list_view(value_type):
        return pa.large_list(value_type.value_type)
    return {pa.float16(): pa.float32(), pa.date64(): pa.date32()}.get(value_type, value_type)
