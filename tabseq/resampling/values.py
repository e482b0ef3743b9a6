"""Converts a log's cells to the values that DuckDB aggregates, and the aggregates back to the log's types."""

from collections.abc import Iterator, Mapping
from typing import Protocol

import numpy as np
import polars as pl

from tabseq.errors import InputError
from tabseq.io.columns import Column
from tabseq.io.entity_cutoffs import fits_int64
from tabseq.io.log_view import LogView
from tabseq.io.long_logs import select_codes
from tabseq.io.types import Role
from tabseq.io.typing.text import is_text_dtype
from tabseq.resampling.aggregation import ROW, VARIABLE, EventTable, format_aggregate

NUMBER = "number_value"
TEXT = "text_value"


class ColumnGroup(Protocol):
    """Output columns that one query aggregates.

    Attributes:
        source_names: The columns of the source that are needed.
    """

    source_names: list[str]

    def convert_cells(self, cells: pl.DataFrame) -> dict[str, pl.Series]:
        """The values to aggregate, under generated names."""

    def aggregate_rows(self, table: EventTable, rows: range, order_names: list[str]) -> Iterator[pl.Series]:
        """Each output column, with a value or a null for each of `rows`."""


class StoredColumns:
    """The columns that the log's table has."""

    def __init__(self, view: LogView, aggregations: Mapping[Column, str]) -> None:
        self._view = view
        self._aggregations = aggregations
        remedy = "The model was fitted with it."
        self.source_names = [view.table.find_column(column.field, remedy) for column in aggregations]

    def convert_cells(self, cells: pl.DataFrame) -> dict[str, pl.Series]:
        return {
            f"value_{index}": self._convert_column(column, cells[self.source_names[index]])
            for index, column in enumerate(self._aggregations)
        }

    def _convert_column(self, column: Column, cells: pl.Series) -> pl.Series:
        """Integers and decimals are not converted to floats, which would round large ones."""
        if cells.dtype.is_temporal():
            return cells.to_physical()
        if _is_exact(cells.dtype):
            return cells.cast(pl.UInt8) if cells.dtype == pl.Boolean else cells
        return self._view.table.convert_feature(column.field, column.role, cells)

    def aggregate_rows(self, table: EventTable, rows: range, order_names: list[str]) -> Iterator[pl.Series]:
        aggregates = [
            format_aggregate(aggregation, f"value_{index}", order_names)
            for index, aggregation in enumerate(self._aggregations.values())
        ]
        groups = table.aggregate_rows(rows, [ROW], aggregates)
        group_indices = _index_groups(groups[ROW], rows)
        for index, (column, aggregation) in enumerate(self._aggregations.items()):
            source_type = self._view.table.raw.schema[self.source_names[index]]
            values = _cast_aggregates(groups.to_series(index + 1), column, aggregation, source_type)
            yield values.gather(group_indices).alias(column.field)


class VariableColumns:
    """The variables of a long log. They are pivoted after aggregation, so an event never has a cell for each."""

    def __init__(self, view: LogView, aggregations: Mapping[Column, str]) -> None:
        self._view = view
        self._aggregations = aggregations
        self.source_names = [view.key_columns["variable"], view.key_columns["value"]]
        self._value_type = view.table.raw.schema[view.key_columns["value"]]
        self._indices = {column.field: index for index, column in enumerate(aggregations) if column.is_variable}

    def _get_value_name(self, column: Column) -> str:
        is_text = column.is_code or (column.role == Role.CATEGORY and is_text_dtype(self._value_type))
        return TEXT if is_text else NUMBER

    def convert_cells(self, cells: pl.DataFrame) -> dict[str, pl.Series]:
        table = self._view.table
        variables = table.convert_ids("variable", cells[self.source_names[0]])
        values = cells[self.source_names[1]]
        indices = variables.replace_strict(self._indices, default=None, return_dtype=pl.UInt16)
        columns = list(self._aggregations)
        is_number = pl.Series([self._get_value_name(column) == NUMBER for column in columns]).gather(indices)
        number_cells = pl.select(pl.when(is_number).then(values)).to_series()
        numbers = table.convert_numbers(values.name, number_cells, allows_remarks=True)
        text = pl.Series(dtype=pl.String).clear(len(cells))
        for index, column in enumerate(columns):
            if column.is_code:
                codes = select_codes(self._view, variables, values, list(self._indices))
                indices = indices.scatter(codes.is_not_null().arg_true(), index)
                text = text.fill_null(codes)
            elif self._get_value_name(column) == TEXT:
                rows = (indices == index).arg_true()
                text = text.scatter(rows, table.convert_feature(column.field, column.role, values.gather(rows)))
        return {VARIABLE: indices, NUMBER: numbers, TEXT: text}

    def aggregate_rows(self, table: EventTable, rows: range, order_names: list[str]) -> Iterator[pl.Series]:
        column_aggregates = {
            column: format_aggregate(aggregation, self._get_value_name(column), order_names)
            for column, aggregation in self._aggregations.items()
        }
        aggregates = list(dict.fromkeys(column_aggregates.values()))
        groups = table.aggregate_rows(rows, [ROW, VARIABLE], aggregates)
        groups_by_variable = groups.partition_by(VARIABLE, as_dict=True)
        for index, (column, aggregation) in enumerate(self._aggregations.items()):
            variable_groups = groups_by_variable.get((index,), groups.clear())
            values = variable_groups.to_series(2 + aggregates.index(column_aggregates[column]))
            if not column.is_code and self._value_type.is_numeric():
                values = _cast_aggregates(values, column, aggregation, self._value_type)
            yield values.gather(_index_groups(variable_groups[ROW], rows)).alias(column.field)


def _is_exact(dtype: pl.DataType) -> bool:
    return fits_int64(dtype) or dtype in (pl.UInt64, pl.Boolean, pl.Decimal)


def _index_groups(group_rows: pl.Series, rows: range) -> pl.Series:
    """For each of `rows`, its index in `group_rows`, or null."""
    indices = pl.Series(dtype=pl.UInt32).clear(len(rows))
    return indices.scatter(group_rows - rows.start, np.arange(len(group_rows), dtype=np.uint32))


def _cast_aggregates(values: pl.Series, column: Column, aggregation: str, source_type: pl.DataType) -> pl.Series:
    """To `source_type`, or to a wider type for a mean or a sum. Numbers that were text stay floats."""
    if source_type == pl.Null or source_type.is_nested() or (is_text_dtype(source_type) and column.role == Role.NUMBER):
        return values
    if source_type.is_temporal():
        return values.round().cast(pl.Int64).cast(source_type)
    if source_type.is_float() or aggregation not in ("mean", "sum"):
        return values.cast(source_type)
    if aggregation == "mean" or source_type.is_decimal():
        return values
    sums = values.cast(pl.Int64, strict=False)
    if sums.null_count() > values.null_count():
        raise InputError(f"A bin's sum of {column.field!r} exceeds 64 bits. Convert the column to floats.")
    return sums
