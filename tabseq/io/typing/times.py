"""Converts time columns to floats: microseconds since the epoch, unless the times are plain numbers."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from tabseq.errors import InputError
from tabseq.io.types import DAY, TimeType
from tabseq.io.typing.compact_dates import are_compact_dates
from tabseq.io.typing.day_order import infer_day_order
from tabseq.io.typing.numbers import convert_numbers, find_remarks, parse_numbers
from tabseq.io.typing.text import (
    SHORT_COLUMN_LENGTH,
    TextFormat,
    convert_text,
    drop_missing_text,
    find_present_text,
    is_text_dtype,
)
from tabseq.io.typing.time_layouts import find_timestamp_layout
from tabseq.io.typing.time_text import DayOrder, MonthPosition, group_by_layout, parse_durations
from tabseq.io.typing.timestamps import make_time_error, parse_timestamps

_PLAIN_NUMBER = re.compile(r"\s*\d+([.,]\d*)?\s*")


@dataclass(frozen=True)
class TimeFormat:
    time_type: TimeType | None = None  # None if no value was seen
    day_order: DayOrder | None = None
    is_compact: bool = False  # whether numbers such as 20250301 are dates

    def to_spec(self) -> dict[str, Any]:
        return {
            "time_type": self.time_type and self.time_type.value,
            "day_order": self.day_order and self.day_order.value,
            "is_compact": self.is_compact,
        }

    @classmethod
    def from_spec(cls, spec: dict[str, Any]) -> Self:
        return cls(
            time_type=spec["time_type"] and TimeType(spec["time_type"]),
            day_order=spec["day_order"] and DayOrder(spec["day_order"]),
            is_compact=spec["is_compact"],
        )


NUMERIC_TIME_FORMAT = TimeFormat(TimeType.NUMBER)


class ParsedTimes(NamedTuple):
    values: pl.Series  # Float64, with null for missing and non-finite times
    time_type: TimeType
    is_date: pl.Series | bool  # whether each value has only a date; a bool if that is the same for all


def infer_time_format(batches: Iterable[pl.Series], fitted: TimeFormat | None, label: str) -> TimeFormat:
    """The format of a column, from as few batches as decide it. `fitted` settles what they leave ambiguous."""
    fitted = fitted or TimeFormat()
    remaining_batches = iter(batches)
    for batch in remaining_batches:
        time_type = _infer_time_type(batch, fitted, label)
        if time_type is None:
            continue
        all_batches = chain([batch], remaining_batches)
        if time_type == TimeType.NUMBER and fitted.time_type != TimeType.NUMBER and _are_all_compact(all_batches):
            return TimeFormat(TimeType.NAIVE, fitted.day_order, is_compact=True)
        if time_type.has_calendar and is_text_dtype(batch.dtype):
            return TimeFormat(time_type, infer_day_order(all_batches, fitted.day_order, label))
        return TimeFormat(time_type, fitted.day_order)
    return fitted


def _get_temporal_type(dtype: pl.DataType) -> TimeType | None:
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        return TimeType.ZONED
    if isinstance(dtype, pl.Datetime | pl.Date):
        return TimeType.NAIVE
    return TimeType.DURATION if isinstance(dtype, pl.Duration) else None


def _infer_time_type(batch: pl.Series, fitted: TimeFormat, label: str) -> TimeType | None:
    """None if the batch has no evidence. Compact dates count as numbers."""
    if not is_text_dtype(batch.dtype):
        temporal_type = _get_temporal_type(batch.dtype)
        return temporal_type or (TimeType.NUMBER if _convert_plain_numbers(batch, None, label).count() else None)
    sample = drop_missing_text(batch.head(SHORT_COLUMN_LENGTH))
    if len(sample) == 0:
        sample = drop_missing_text(batch).head(SHORT_COLUMN_LENGTH)
    if len(sample) == 0:
        return None
    for layout, indices, _ in group_by_layout(sample, find_timestamp_layout):
        if layout is not None and not _PLAIN_NUMBER.fullmatch(sample[int(indices[0])]):
            return TimeType.ZONED if layout.is_zoned else TimeType.NAIVE
    if any(parse_numbers(sample, decimal_mark).count() >= len(sample) / 2 for decimal_mark in ".,"):
        return TimeType.NUMBER
    # A bare 08:30:00 is a time of day, unless other values show that the column holds durations.
    has_days = fitted.time_type == TimeType.DURATION or batch.cast(pl.String).str.contains("day|P").any()
    if has_days and not np.isnan(parse_durations(sample)).all():
        return TimeType.DURATION
    raise make_time_error(label, sample[0])


def _are_all_compact(batches: Iterator[pl.Series]) -> bool:
    has_dates = False
    for batch in batches:
        numbers = convert_numbers(batch, None, clip=False).values
        if numbers.count() == 0:
            continue
        if not are_compact_dates(numbers):
            return False
        has_dates = True
    return has_dates


def convert_times(
    column: pl.Series,
    time_format: TimeFormat,
    decimal_mark: str | None,
    label: str,
    *,
    month_position: MonthPosition = "end",
) -> ParsedTimes:
    """The column as floats. Nanoseconds are rounded down, which keeps order and so never reveals a later event.

    A month or a quarter, such as 2025-03, is its last day, or its first with `month_position="start"`.
    """
    dtype = column.dtype
    temporal_type = _get_temporal_type(dtype)
    if temporal_type is not None:
        return ParsedTimes(_convert_to_microseconds(column), temporal_type, isinstance(dtype, pl.Date))
    if time_format.time_type is None:
        time_format = infer_time_format([column], time_format, label)
    time_type = time_format.time_type or TimeType.NUMBER
    if time_format.is_compact and (dtype.is_numeric() or is_text_dtype(dtype)):
        return _parse_timestamp_column(convert_text(column, TextFormat()), time_format, label, month_position)
    if time_type == TimeType.NUMBER or not is_text_dtype(dtype):
        numbers = _convert_plain_numbers(column, decimal_mark, label)
        return ParsedTimes(numbers, TimeType.NUMBER if numbers.count() else time_type, False)
    if time_type == TimeType.DURATION:
        return _parse_duration_column(column.cast(pl.String), label)
    return _parse_timestamp_column(column.cast(pl.String), time_format, label, month_position)


def _convert_to_microseconds(column: pl.Series) -> pl.Series:
    unit = getattr(column.dtype, "time_unit", "day")
    counts = column.cast(pl.Int64)
    if unit == "ns":
        return (counts // 1000).cast(pl.Float64)
    if unit == "us":
        return counts.cast(pl.Float64)
    return counts.cast(pl.Float64) * (1000.0 if unit == "ms" else DAY)


def _convert_plain_numbers(column: pl.Series, decimal_mark: str | None, label: str) -> pl.Series:
    """The column as Float64, with null for non-finite values."""
    dtype = column.dtype
    if is_text_dtype(dtype):
        numbers = _parse_number_column(column.cast(pl.String), decimal_mark, label)
    elif dtype.is_numeric() or column.count() == 0:
        numbers = convert_numbers(column, None, label, clip=False).values
    else:
        raise InputError(f"{label} has type {dtype}. Times must be dates, timestamps, durations or numbers.")
    floats = numbers.to_numpy()
    is_finite = np.isfinite(floats)
    if is_finite.all():
        return numbers
    return pl.Series(column.name, np.where(is_finite, floats, np.nan), nan_to_null=True)


def _parse_number_column(text: pl.Series, decimal_mark: str | None, label: str) -> pl.Series:
    numbers = parse_numbers(text, decimal_mark)
    remarks = find_remarks(text, numbers)
    if len(remarks):
        raise make_time_error(label, remarks[0])
    return numbers


def _parse_duration_column(column: pl.Series, label: str) -> ParsedTimes:
    text, row_indices = find_present_text(column)
    durations = parse_durations(text)
    invalid_indices = np.flatnonzero(np.isnan(durations))
    if len(invalid_indices):
        raise make_time_error(label, text[int(invalid_indices[0])])
    microseconds = np.full(len(column), np.nan)
    microseconds[row_indices] = durations
    return ParsedTimes(pl.Series(column.name, microseconds, nan_to_null=True), TimeType.DURATION, False)


def _parse_timestamp_column(
    text: pl.Series, time_format: TimeFormat, label: str, month_position: MonthPosition
) -> ParsedTimes:
    is_zoned = time_format.time_type == TimeType.ZONED
    microseconds, is_date = parse_timestamps(text, is_zoned, time_format.day_order, month_position, label)
    values = pl.Series(text.name, microseconds, nan_to_null=True)
    time_type = TimeType.ZONED if is_zoned else TimeType.NAIVE
    date_count = np.count_nonzero(is_date)
    if date_count in (0, values.count()):
        return ParsedTimes(values, time_type, bool(date_count))
    return ParsedTimes(values, time_type, pl.Series(text.name, is_date))


def make_time_column(parsed: ParsedTimes, name: str) -> pl.Series:
    """The times in their natural dtype."""
    values = parsed.values.alias(name)
    if parsed.time_type == TimeType.NUMBER:
        integers = values.cast(pl.Int64, strict=False)
        return integers if integers.cast(pl.Float64).equals(values) else values
    microseconds = values.cast(pl.Int64)
    if parsed.time_type == TimeType.DURATION:
        return microseconds.cast(pl.Duration("us"))
    timestamps = microseconds.cast(pl.Datetime("us", "UTC" if parsed.time_type == TimeType.ZONED else None))
    return timestamps.cast(pl.Date) if parsed.is_date is True else timestamps
