"""Writes an imputer's values into a log's table, and removes them again."""

import math
from dataclasses import dataclass, replace
from typing import Self

import polars as pl
from polars.datatypes import IntegerType

from tabseq.errors import InputError
from tabseq.io import flags
from tabseq.io.columns import Column
from tabseq.io.events import Events
from tabseq.io.formats import TableFormat
from tabseq.io.names import find_column
from tabseq.io.types import SECOND, Role
from tabseq.io.typing.numbers import convert_numbers, infer_decimal_mark
from tabseq.io.typing.roles import SAMPLE_SIZE
from tabseq.io.typing.text import MISSING_MARKERS, TextFormat, convert_text, is_text_dtype
from tabseq.io.typing.time_text import parse_durations

MAX_DECIMAL_PRECISION = 38


@dataclass(frozen=True)
class Imputation:
    """One column's predicted values for every row of a table. A cell whose value is null is not filled."""

    column: Column
    values: pl.Series
    bounds: tuple[pl.Series, pl.Series] | None  # the low and high ends of each value's interval
    distances: pl.Series | None = None  # to the nearest observation
    fill_value: float | str | None = None  # if set, `values` holds this constant, which must be stored exactly

    def gather_rows(self, indices: pl.Series) -> Self:
        """A null index gives a null value."""
        return replace(
            self,
            values=self.values.gather(indices),
            bounds=self.bounds and (self.bounds[0].gather(indices), self.bounds[1].gather(indices)),
            distances=None if self.distances is None else self.distances.gather(indices),
        )


def cast_values(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    """A value that `dtype` can't hold, such as a category outside an Enum, becomes null. Durations are in seconds."""
    if dtype == pl.Null:
        return values
    if dtype == pl.Boolean:
        if values.dtype == pl.String:
            return values == "true"
        return values.fill_nan(None) >= 0.5
    if dtype.is_temporal() and values.dtype == pl.String:
        return _parse_temporal_categories(values, dtype)
    if dtype.is_integer() and values.dtype.is_float():
        values = values.round()
    elif dtype == pl.Duration:
        values = (values * SECOND).round().cast(pl.Int64, strict=False).cast(pl.Duration("us"))
    elif dtype in (pl.Categorical, pl.Enum, pl.Decimal):  # a direct cast makes 1.1 the decimal 1.10000000000000016
        values = values.cast(pl.String)
    return values.cast(dtype, strict=False)


def _parse_temporal_categories(text: pl.Series, dtype: pl.DataType) -> pl.Series:
    """The inverse of `convert_text`."""
    if isinstance(dtype, pl.Datetime):
        times = text.str.strip_suffix("+00").str.to_datetime("%F %T%.f", time_unit=dtype.time_unit, strict=False)
        return times.cast(dtype)  # which reads them as UTC
    if dtype == pl.Duration:
        categories = text.drop_nulls().unique()
        seconds = pl.Series(parse_durations(categories) / SECOND)
        return cast_values(text.replace_strict(categories, seconds, default=None, return_dtype=pl.Float64), dtype)
    return text.str.to_date("%F", strict=False) if dtype == pl.Date else text.str.to_time("%T%.f", strict=False)


def _find_missing_cells(cells: pl.Series, column: Column, fitted: TableFormat) -> pl.Series:
    if cells.dtype.is_float():
        return cells.fill_nan(None).is_null()
    if not is_text_dtype(cells.dtype):
        return cells.is_null()
    if column.role == Role.NUMBER:
        return convert_text(cells.cast(pl.String).str.strip_chars(), TextFormat(MISSING_MARKERS)).is_null()
    return convert_text(cells, fitted.category_formats[column.field]).is_null()


def _convert_like_cells(values: pl.Series, cells: pl.Series, fitted: TableFormat) -> pl.Series:
    """Numbers that become text get the decimal mark of the other cells."""
    if values.dtype.is_float():
        values = _limit_to_dtype(values, cells.dtype)
    if values.dtype.is_float() and is_text_dtype(cells.dtype):
        sample = cells.drop_nulls().head(SAMPLE_SIZE)
        decimal_mark = infer_decimal_mark({f"Column {cells.name!r}": sample}, fitted.decimal_mark or ".")
        values = values.cast(pl.String).str.strip_suffix(".0").str.replace(".", decimal_mark or ".", literal=True)
    return cast_values(values, cells.dtype)


def _limit_to_dtype(numbers: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Floats within the range of `dtype` or, if that is a float type, at its precision. NaN becomes null."""
    numbers = numbers.fill_nan(None)
    if dtype.is_float():
        return numbers.cast(dtype).cast(pl.Float64)
    if dtype == pl.Boolean:
        return numbers.clip(0, 1)
    if isinstance(dtype, pl.Decimal):
        maximum = _round_down_to_float(10 ** (dtype.precision or MAX_DECIMAL_PRECISION) - 1) / 10**dtype.scale
        return numbers.clip(-maximum, maximum)
    if isinstance(dtype, IntegerType):
        minimum, maximum = pl.select(minimum=dtype.min(), maximum=dtype.max()).row(0)
        return numbers.clip(float(minimum), _round_down_to_float(maximum))
    return numbers


def _round_down_to_float(integer: int) -> float:
    nearest = float(integer)
    return nearest if nearest <= integer else math.nextafter(nearest, 0)


def _convert_bounds(bounds: tuple[pl.Series, pl.Series], values: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The interval around `values`, which have the cells' dtype and so may have been rounded."""
    low, high = (_limit_to_dtype(bound, values.dtype) for bound in bounds)
    if values.dtype.is_float() or is_text_dtype(values.dtype):
        return low, high
    numbers = convert_numbers(values, None).values
    return low.clip(upper_bound=numbers), high.clip(lower_bound=numbers)


def _check_fill_value(imputation: Imputation, cells: pl.Series, fitted: TableFormat) -> None:
    expected = imputation.values.drop_nulls().head(1)
    if cells.dtype == pl.String or (cells.dtype.is_float() and expected.dtype.is_float()):
        return
    stored = _convert_like_cells(expected, cells, fitted)
    if imputation.column.role == Role.NUMBER:
        actual = convert_numbers(stored, fitted.decimal_mark).values
    else:
        actual = convert_text(stored, TextFormat(strips_zero_fraction=False, keeps_empty_text=True))
    if not actual.equals(expected):
        raise InputError(
            f"The rule for {imputation.column.name!r} has fill_value={imputation.fill_value!r}, which column "
            f"{cells.name!r} of type {cells.dtype} can't hold."
        )


def write_imputation(table: pl.DataFrame, events: Events, fitted: TableFormat, imputation: Imputation) -> pl.DataFrame:
    """Fill the column's missing cells, and flag them. In a long log, these are the variable's cells of `value`."""
    column = imputation.column
    if column.is_variable:
        name = find_column(table, str(events.value))
        variables = table[find_column(table, str(events.variable))]
        is_column_row = pl.lit(convert_text(variables, fitted.id_formats["variable"]) == column.field)
    else:
        name = find_column(table, column.field)
        is_column_row = pl.lit(True)
    cells = table[name]
    if imputation.fill_value is not None:
        _check_fill_value(imputation, cells, fitted)
    values = _convert_like_cells(imputation.values, cells, fitted)
    can_fill = _find_missing_cells(cells, column, fitted) & values.is_not_null()
    is_filled = table.select((pl.lit(can_fill) & is_column_row).fill_null(False)).to_series()

    def merge_values(output_name: str, new_values: pl.Series | bool, default: bool | None = None) -> pl.Expr:
        old_values = table[output_name] if output_name in table.columns else default
        return pl.when(is_filled).then(new_values).otherwise(old_values).alias(output_name)

    outputs = [merge_values(name, values), merge_values(name + flags.FILLED_SUFFIX, True, default=False)]
    if imputation.bounds:
        low, high = _convert_bounds(imputation.bounds, values)
        outputs += [merge_values(name + flags.LOW_SUFFIX, low), merge_values(name + flags.HIGH_SUFFIX, high)]
    if imputation.distances is not None:
        outputs.append(merge_values(name + flags.DISTANCE_SUFFIX, imputation.distances))
    return table.with_columns(outputs)


def remove_imputations(table: pl.DataFrame) -> pl.DataFrame:
    """The log from which an imputer made `table`, so that imputing twice equals imputing once."""
    if flags.ADDED_COLUMN in table.columns:
        table = table.filter(~table[flags.ADDED_COLUMN].fill_null(False)).drop(flags.ADDED_COLUMN)
    imputed_names = [name for name in table.columns if name + flags.FILLED_SUFFIX in table.columns]
    for name in imputed_names:
        is_observed = ~table[name + flags.FILLED_SUFFIX].fill_null(False)
        table = table.with_columns(pl.when(is_observed).then(table[name]).alias(name))
        table = table.drop(flags.list_companion_columns(name), strict=False)
    return table
