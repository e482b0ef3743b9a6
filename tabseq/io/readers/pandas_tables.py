"""Reads a pandas frame: its columns, then the named levels of its index."""

import datetime as dt
import numbers
import uuid
from contextlib import suppress
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from tabseq.errors import InputError
from tabseq.io.frames import PLACEHOLDER_TYPE, find_index_levels
from tabseq.io.names import check_unique_names
from tabseq.io.readers.arrow_columns import convert_arrow_column, decode_categories, is_named_zone, make_type_error
from tabseq.io.readers.column_options import ColumnOptions, make_placeholder
from tabseq.io.readers.tables import LazyTable

ARROW_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)
SCALAR_TYPES = (str, numbers.Number, np.bool_, dt.date, dt.time, np.datetime64, uuid.UUID, pd.Interval)
# Results of `infer_dtype` for which Arrow's own inference loses nothing.
UNIFORM_TYPES = {"string", "bytes", "boolean", "integer", "floating", "mixed-integer-float", "decimal", "time", "empty"}

_inferred_dtypes: dict[str, pl.DataType] = {}  # by the name of a pandas dtype


def open_pandas_table(frame: pd.DataFrame, label: str, options: ColumnOptions) -> LazyTable:
    check_unique_names(map(str, frame.columns), label)
    check_unique_names([str(name) for name in frame.index.names if name is not None], f"the index of {label}")
    positions = {str(column_label): position for position, column_label in enumerate(frame.columns)}
    levels = {name: level for name, level in find_index_levels(frame).items() if options.keeps_index_level(name)}

    @cache
    def get_column(name: str) -> pd.Series:
        if name in positions:
            return frame.iloc[:, positions[name]]
        return pd.Series(frame.index.get_level_values(levels[name]))

    @cache
    def load_column(name: str) -> pl.Series:
        column = get_column(name)
        if not options.is_opaque(name):
            return convert_pandas_column(column, name, options.is_period_end(name))
        if column.dtype != object or not _holds_mixed_objects(column):
            with suppress(InputError):
                return convert_pandas_column(column, name, options.is_period_end(name))
        return make_placeholder(name, len(frame))

    def infer_dtype(name: str, dtype: object) -> pl.DataType:
        try:
            if pd.api.types.is_object_dtype(dtype):
                is_text = pd.api.types.infer_dtype(get_column(name)) == "string"
                return pl.String() if is_text else load_column(name).dtype
            if isinstance(dtype, pd.CategoricalDtype | pd.SparseDtype | pd.ArrowDtype | pd.DatetimeTZDtype):
                return load_column(name).dtype  # the dtype's name doesn't determine the result
            if str(dtype) not in _inferred_dtypes:
                _inferred_dtypes[str(dtype)] = convert_pandas_column(get_column(name)[:0], name).dtype
            return _inferred_dtypes[str(dtype)]
        except InputError:  # an error only if the column is read
            return PLACEHOLDER_TYPE

    dtypes = dict(zip(positions, frame.dtypes, strict=True)) | {name: get_column(name).dtype for name in levels}
    schema = pl.Schema({name: infer_dtype(name, dtype) for name, dtype in dtypes.items()})
    return LazyTable(schema, len(frame), load_column)


def convert_pandas_column(column: pd.Series, name: str, at_period_end: bool = False) -> pl.Series:
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        categories = convert_pandas_column(pd.Series(dtype.categories), name, at_period_end)
        codes = column.cat.codes.to_numpy()
        return decode_categories(categories, pl.Series(pa.array(codes, mask=codes < 0)))
    if isinstance(dtype, pd.SparseDtype):
        return convert_pandas_column(column.sparse.to_dense(), name, at_period_end)
    if isinstance(dtype, pd.DatetimeTZDtype):
        instants = convert_pandas_column(column.dt.tz_convert(None), name).dt.replace_time_zone("UTC")
        return instants.dt.convert_time_zone(_get_zone_name(dtype.tz))
    if pd.api.types.is_object_dtype(dtype):
        return _convert_objects(column, name, at_period_end)
    try:
        values = pa.array(column)
    except ARROW_ERRORS:
        raise make_type_error(name, dtype) from None
    return convert_arrow_column(values, pa.field(name, values.type), at_period_end)


def _get_zone_name(zone: dt.tzinfo) -> str:
    with suppress(*ARROW_ERRORS):
        name = pa.lib.tzinfo_to_string(zone)
        if is_named_zone(name):
            return name
    return "UTC"


def _holds_mixed_objects(column: pd.Series) -> bool:
    """Whether converting the column might take a Python call for each cell."""
    is_uuid = isinstance(next(iter(column.dropna()), None), uuid.UUID)
    return not is_uuid and pd.api.types.infer_dtype(column).startswith("mixed")


def _convert_objects(column: pd.Series, name: str, at_period_end: bool) -> pl.Series:
    """Scalars of different types become text. Arrow would cut a timestamp to a date, or give a naive one a zone."""
    is_missing = column.isna().to_numpy()
    cells = column.to_numpy()[~is_missing]
    inferred_type = pd.api.types.infer_dtype(cells)
    cell_types = set() if inferred_type in UNIFORM_TYPES else set(map(type, cells))
    if inferred_type in ("datetime", "datetime64", "timedelta", "timedelta64", "period"):
        with suppress(*ARROW_ERRORS):
            return convert_pandas_column(_convert_time_objects(column, cells, inferred_type), name, at_period_end)
    is_scalar = all(issubclass(cell_type, SCALAR_TYPES) for cell_type in cell_types)
    if np.ndarray in cell_types:  # Arrow takes only arrays of one dimension
        column = column.map(lambda cell: cell.tolist() if isinstance(cell, np.ndarray) and cell.ndim > 1 else cell)
    if cell_types <= {dt.date} or not is_scalar:
        with suppress(*ARROW_ERRORS):
            values = pa.array(column.to_numpy(), mask=is_missing, from_pandas=True)
            return convert_arrow_column(values, pa.field(name, values.type))
    if not is_scalar:
        raise make_type_error(name, f"object, with cells of {sorted(cell_type.__name__ for cell_type in cell_types)}")
    text = [None if is_null else str(cell) for cell, is_null in zip(column, is_missing, strict=True)]
    return pl.Series(name, text, pl.String)


def _convert_time_objects(column: pd.Series, cells: np.ndarray, inferred_type: str) -> pd.Series:
    if inferred_type == "period":
        return pd.Series(pd.PeriodIndex(column))
    if inferred_type.startswith("timedelta"):
        return pd.to_timedelta(column)
    zones = {id(zone): zone for zone in (getattr(cell, "tzinfo", None) for cell in cells)}
    return pd.to_datetime(column, utc=len(zones) > 1 and None not in zones.values())
