"""Reads Arrow record batches, from a table in memory or from a file, and applies what pandas stored with them."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np
import polars as pl
import pyarrow as pa

from tabseq.errors import InputError
from tabseq.io.frames import PLACEHOLDER_TYPE, join_columns
from tabseq.io.names import check_unique_names
from tabseq.io.readers.arrow_columns import convert_arrow_column, decode_categories
from tabseq.io.readers.column_options import ColumnOptions, make_placeholder

# From column names and a batch size to the batches.
type BatchReader = Callable[[list[str], int], Iterable[pa.RecordBatch | pa.Table]]

UNNAMED_INDEX = re.compile(r"__index_level_\d+__")


class ArrowTable:
    def __init__(
        self, schema: pa.Schema, row_count: int, read_batches: BatchReader, label: str, options: ColumnOptions
    ) -> None:
        check_unique_names(schema.names, label)
        self.row_count = row_count
        self.read_batches = read_batches
        self.options = options
        skipped_names = _find_skipped_indexes(schema, options)
        self.fields = {field.name: field for field in schema if field.name not in skipped_names}
        ranges = _find_range_indexes(schema, row_count)
        self.ranges = {name: values for name, values in ranges.items() if options.keeps_index_level(name)}
        self.encoded_names = _find_decoded_categoricals(schema)
        dtypes = {name: self._infer_dtype(name) for name in self.fields}
        self.schema = pl.Schema(dtypes | dict.fromkeys(self.ranges, pl.Int64()))

    def iterate_batches(self, names: Sequence[str], batch_size: int) -> Iterator[pl.DataFrame]:
        stored_names = [name for name in names if name in self.fields]
        offset = 0
        for batch in self.read_batches(stored_names or list(self.fields)[:1], batch_size):
            if batch.num_rows:
                yield join_columns(self._convert_column(batch, name, offset) for name in names)
            offset += batch.num_rows

    def _infer_dtype(self, name: str) -> pl.DataType:
        if name in self.encoded_names:
            return pl.Categorical()
        field = self.fields[name]
        return _infer_field_dtype(pa.schema([field]).serialize().to_pybytes())

    def _convert_column(self, batch: pa.RecordBatch | pa.Table, name: str, offset: int) -> pl.Series:
        if name in self.ranges:
            values = self.ranges[name][offset : offset + batch.num_rows]
            return pl.Series(name, np.arange(values.start, values.stop, values.step), pl.Int64)
        if self.schema[name] == PLACEHOLDER_TYPE and self.options.is_opaque(name):
            return make_placeholder(name, batch.num_rows, offset)
        column = convert_arrow_column(batch[name], self.fields[name], self.options.is_period_end(name))
        if name in self.encoded_names:
            return decode_categories(column, pl.int_range(len(column), eager=True))
        return column


def open_arrow_table(table: pa.Table, label: str, options: ColumnOptions) -> ArrowTable:
    def read_batches(names: list[str], batch_size: int) -> Iterator[pa.Table]:
        columns = table.select(names)
        return (columns.slice(offset, batch_size) for offset in range(0, table.num_rows, batch_size))

    return ArrowTable(table.schema, table.num_rows, read_batches, label, options)


@lru_cache(maxsize=4096)
def _infer_field_dtype(serialized_field: bytes) -> pl.DataType:
    """Cached, as a source may have thousands of files. Fields that differ only in metadata would compare equal."""
    field = pa.ipc.read_schema(pa.py_buffer(serialized_field)).field(0)
    try:
        return convert_arrow_column(pa.nulls(0, field.type), field).dtype
    except InputError:  # an error only if the column is read
        return PLACEHOLDER_TYPE


def _find_skipped_indexes(schema: pa.Schema, options: ColumnOptions) -> set[str]:
    levels = [name for name in (schema.pandas_metadata or {}).get("index_columns", []) if isinstance(name, str)]
    unnamed_indexes = {name for name in schema.names if UNNAMED_INDEX.fullmatch(name) and not options.keeps_index(name)}
    return unnamed_indexes | {name for name in levels if not options.keeps_index_level(name)}


def _find_range_indexes(schema: pa.Schema, row_count: int) -> dict[str, range]:
    """pandas stores an index of evenly spaced integers in the metadata alone."""
    ranges = {
        str(index["name"]): range(index["start"], index["stop"], index["step"])
        for index in (schema.pandas_metadata or {}).get("index_columns", [])
        if isinstance(index, dict) and index["name"] is not None
    }
    return {name: values for name, values in ranges.items() if name not in schema.names and len(values) == row_count}


def _find_decoded_categoricals(schema: pa.Schema) -> set[str]:
    """Parquet stores pandas' categoricals of numbers as plain numbers."""
    columns = (schema.pandas_metadata or {}).get("columns", [])
    names = {column.get("field_name") for column in columns if column["pandas_type"] == "categorical"}
    return {
        field.name
        for field in schema
        if field.name in names and (pa.types.is_integer(field.type) or pa.types.is_floating(field.type))
    }
