"""Converts a Polars result back to pandas or Arrow, without changing the columns that pass through from the source.

With `same_rows`, the result starts with the source's rows, so its unchanged columns are taken from the source.
"""

import uuid
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
import pyarrow as pa

from tabseq.io import flags
from tabseq.io.frames import PLACEHOLDER_TYPE, find_index_levels, flatten_index
from tabseq.io.readers import collect_table, open_table
from tabseq.io.readers.arrow_tables import UNNAMED_INDEX
from tabseq.io.readers.column_options import make_placeholder
from tabseq.io.typing.text import is_text_dtype

if TYPE_CHECKING:
    import pandas as pd

APPENDED_ROW = -1  # in place of an index into the source
INTEGER_KINDS = "biu"  # NumPy's codes for boolean, signed and unsigned types


def restore_arrow(source: pa.Table, table: pl.DataFrame, same_rows: bool) -> pa.Table:
    """`table` in Arrow, with the fields of `source` for the columns that both have."""
    source_rows = _find_unchanged_columns(source, table) if same_rows else {}
    fields = []
    columns = []
    for column in table:
        if column.name not in source.column_names:
            values = column.to_arrow()
            field = pa.field(column.name, values.type)
        else:
            field = source.field(column.name)
            rows = source_rows.get(column.name)
            values = _cast_arrow(column, field.type) if rows is None else _take_arrow(source[column.name], rows)
            field = field.with_type(values.type).with_nullable(field.nullable or values.null_count > 0)
        fields.append(field)
        columns.append(values)
    if same_rows and len(table) == len(source):
        index_names = [name for name in source.column_names if UNNAMED_INDEX.fullmatch(name) and name not in table]
        fields += map(source.field, index_names)
        columns += map(source.column, index_names)
    metadata = source.schema.metadata if same_rows else None
    return pa.Table.from_arrays(columns, schema=pa.schema(fields, metadata))


def restore_pandas(source: "pd.DataFrame", table: pl.DataFrame, same_rows: bool) -> "pd.DataFrame":
    """`table` in pandas, with the labels, dtypes and index levels of `source` for the columns that both have."""
    levels = find_index_levels(source)
    flat_source = flatten_index(source)
    labels = {str(label): label for label in flat_source.columns}
    source_rows = _find_unchanged_columns(flat_source, table) if same_rows else {}
    columns = {}
    for column in table:
        if column.name not in labels:
            columns[column.name] = column.to_pandas()
            continue
        label = labels[column.name]
        rows = source_rows.get(column.name)
        original = flat_source[label].reset_index(drop=True)
        columns[label] = _cast_pandas(column, original) if rows is None else _take_pandas(original, rows)
    result = type(source)(columns).rename_axis(columns=source.columns.name)
    level_labels = [label for name, label in levels.items() if name in table]
    has_same_index = same_rows and len(result) == len(source)
    if has_same_index and all(result[label].array.equals(flat_source[label].array) for label in level_labels):
        return result.drop(columns=level_labels).set_axis(source.index)
    return result.set_index(level_labels) if level_labels else result


def _find_unchanged_columns(source: "pa.Table | pd.DataFrame", table: pl.DataFrame) -> dict[str, np.ndarray]:
    """For each unchanged column, each cell's row in `source`, or `APPENDED_ROW` for trailing nulls."""
    source_rows = {}
    with open_table(source, "the table") as originals:
        candidates = [np.arange(len(source))]
        if flags.ADDED_COLUMN in originals.schema:  # an imputer drops the rows that an earlier one added
            added_flags = collect_table(originals, [flags.ADDED_COLUMN]).to_series()
            candidates.append(np.flatnonzero(~added_flags.cast(pl.Boolean).fill_null(False).to_numpy()))
        for column in table:
            if column.dtype == PLACEHOLDER_TYPE:
                original = make_placeholder(column.name, len(source))
            elif column.dtype == originals.schema.get(column.name):
                original = collect_table(originals, [column.name]).to_series()
            else:
                continue
            for rows in candidates:
                tail = column[len(rows) :]
                if tail.null_count() == len(tail) and column[: len(rows)].equals(original.gather(rows)):
                    source_rows[column.name] = np.append(rows, np.full(len(tail), APPENDED_ROW))
                    break
    return source_rows


def _cast_arrow(column: pl.Series, value_type: pa.DataType) -> pa.Array:
    """New values in the source's type. Fractions, such as forecasts of counts, stay floats."""
    if value_type == pa.uuid():
        return pa.array([text and uuid.UUID(text).bytes for text in column], pa.binary(16)).cast(value_type)
    if pa.types.is_dictionary(value_type):
        return _encode_dictionary(column.cast(pl.String) if is_text_dtype(column.dtype) else column, value_type)
    if getattr(value_type, "extension_name", None) == "pandas.period":
        return pa.array(_convert_to_periods(column, value_type.to_pandas_dtype()))
    values = column.to_arrow()
    is_integer = pa.types.is_integer(value_type) or pa.types.is_boolean(value_type)
    if pa.types.is_null(value_type) or (is_integer and column.dtype.is_float()):
        return values
    return values.cast(value_type)


def _convert_to_periods(column: pl.Series, dtype: "pd.PeriodDtype") -> "pd.Series":
    """The period that contains each time, whether that is its start or its end."""
    return column.to_pandas().dt.to_period(dtype.freq)


def _encode_dictionary(column: pl.Series, dictionary_type: pa.DictionaryType) -> pa.Array:
    """The column as `dictionary_type`, or as a wider dictionary type if that can't hold it."""
    encoded = _cast_arrow(column, dictionary_type.value_type).dictionary_encode()
    max_index = np.iinfo(dictionary_type.index_type.to_pandas_dtype()).max
    if len(encoded.dictionary) <= max_index and encoded.type.value_type == dictionary_type.value_type:
        return encoded.cast(dictionary_type)
    return encoded


def select_arrow_rows(table: pa.Table, rows: np.ndarray) -> pa.Table:
    return pa.Table.from_arrays([_take_arrow(column, rows) for column in table.columns], schema=table.schema)


def _take_arrow(column: pa.ChunkedArray, rows: np.ndarray) -> pa.ChunkedArray:
    """Concatenates slices, as Arrow's `take` lacks some types."""
    source_rows = rows[rows != APPENDED_ROW]
    chunks = []
    for run in np.split(source_rows, np.flatnonzero(np.diff(source_rows) != 1) + 1):
        if len(run):
            chunks += column.slice(run[0], len(run)).chunks
    if len(source_rows) < len(rows):
        chunks.append(pa.nulls(len(rows) - len(source_rows), column.type))
    return pa.chunked_array(chunks, column.type)


def _make_nullable(column: "pd.Series") -> "pd.Series":
    """NumPy's integers and booleans have no null, and pandas would turn them into floats and objects."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in INTEGER_KINDS:
        return column.convert_dtypes()
    return column


def _take_pandas(column: "pd.Series", rows: np.ndarray) -> "pd.Series":
    if (rows == APPENDED_ROW).any():
        column = _make_nullable(column)
    return column.reindex(rows).reset_index(drop=True)


def _cast_pandas(column: pl.Series, original: "pd.Series") -> "pd.Series":
    """New values in the dtype of `original`. Fractions, such as forecasts of counts, stay floats."""
    import pandas as pd

    dtype = _make_nullable(original[:0]).dtype if column.has_nulls() else original.dtype
    if dtype.kind in INTEGER_KINDS and column.dtype.is_float():
        return column.to_pandas()
    if isinstance(dtype, pd.PeriodDtype):
        return _convert_to_periods(column, dtype)
    if isinstance(dtype, pd.ArrowDtype):
        return pd.Series(dtype.__from_arrow__(_cast_arrow(column, dtype.pyarrow_dtype)))
    if isinstance(dtype, pd.CategoricalDtype):
        return _cast_categories(column, dtype)
    if is_text_dtype(column.dtype) and (isinstance(dtype, pd.IntervalDtype) or dtype == np.dtype(object)):
        return _find_objects(column, original).astype(dtype)
    if dtype == np.dtype(object):
        return pd.Series(column.to_list(), dtype=object)
    return column.to_arrow().to_pandas(integer_object_nulls=True).astype(dtype)


def _cast_categories(column: pl.Series, dtype: "pd.CategoricalDtype") -> "pd.Series":
    """The column as `dtype`, extended by any new categories."""
    import pandas as pd

    categories = pd.Series(dtype.categories)
    if is_text_dtype(column.dtype):
        values = _find_objects(column, categories.astype(dtype))
        if categories.dtype.kind in "iuf":  # a new category is still text
            with suppress(ValueError):
                numbers = [categories.dtype.type(value) if isinstance(value, str) else value for value in values]
                values = pd.Series(numbers, dtype=object)
    else:
        values = _cast_pandas(column, categories).astype(object)
    new_categories = [value for value in values.dropna().unique() if value not in dtype.categories]
    return values.astype(pd.Series(dtype=dtype).cat.add_categories(new_categories).dtype if new_categories else dtype)


def _find_objects(text: pl.Series, original: "pd.Series") -> "pd.Series":
    """For each of `text`, the value in `original` that was read as that text, or else the text itself."""
    import pandas as pd

    from tabseq.io.readers.pandas_tables import convert_pandas_column

    original_text = convert_pandas_column(original, text.name).cast(pl.String).to_list()
    objects = dict(zip(original_text, original.astype(object), strict=True)) | {None: None}
    return pd.Series([objects.get(value, value) for value in text], dtype=object)
