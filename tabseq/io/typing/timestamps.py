"""Parses a text column of dates and timestamps, and refuses any value that is not one."""

from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from tabseq.errors import InputError
from tabseq.io.typing.day_order import DATE_REMEDY, infer_day_order
from tabseq.io.typing.text import SHORT_COLUMN_LENGTH, find_present_text
from tabseq.io.typing.time_layouts import Layout, find_timestamp_layout
from tabseq.io.typing.time_text import DayOrder, MonthPosition, compute_timestamps, group_by_layout, is_zone_known

_ISO_DATE_LENGTH = len("2024-01-31")


class Timestamps(NamedTuple):
    microseconds: np.ndarray  # NaN for missing values
    is_date: np.ndarray


def parse_timestamps(
    column: pl.Series, is_zoned: bool, day_order: DayOrder | None, month_position: MonthPosition, label: str
) -> Timestamps:
    """`column` is a String column. If `day_order` is None and is needed, the column itself must show it."""
    try:
        return _parse_iso_timestamps(column, is_zoned)
    except pa.ArrowInvalid:
        return _parse_any_timestamps(column, is_zoned, day_order, month_position, label)


def _parse_iso_timestamps(column: pl.Series, is_zoned: bool) -> Timestamps:
    """The fast path. Arrow raises `ArrowInvalid` for any other spelling, and for a missing or unexpected zone."""
    timestamp_type = pa.timestamp("us", "UTC" if is_zoned else None)
    if len(column) > SHORT_COLUMN_LENGTH:  # a cast that fails still visits every value
        column.drop_nulls().head(SHORT_COLUMN_LENGTH).to_arrow().cast(timestamp_type)
    array = column.to_arrow()
    microseconds = array.cast(timestamp_type).view(pa.int64()).to_numpy(zero_copy_only=False)
    lengths = pc.binary_length(array).to_numpy(zero_copy_only=False)
    return Timestamps(microseconds.astype(np.float64), lengths == _ISO_DATE_LENGTH)


def _parse_any_timestamps(
    column: pl.Series, is_zoned: bool, day_order: DayOrder | None, month_position: MonthPosition, label: str
) -> Timestamps:
    text, row_indices = find_present_text(column)
    microseconds = np.full(len(column), np.nan)
    is_date = np.zeros(len(column), bool)
    for layout, indices, fields in group_by_layout(text, find_timestamp_layout):
        first_value = text[int(indices[0])]
        if layout is None:
            raise make_time_error(label, first_value)
        _check_zone(layout, is_zoned, label, first_value)
        if layout.separator and day_order is None:
            day_order = infer_day_order([text], None, label) or DayOrder.DAY_FIRST
        timestamps = compute_timestamps(layout, fields, day_order, month_position)
        invalid_indices = indices[np.isnan(timestamps)]
        if len(invalid_indices):
            raise make_time_error(label, text[int(invalid_indices[0])], day_order if layout.separator else None)
        microseconds[row_indices[indices]] = timestamps
        is_date[row_indices[indices]] = not layout.has_clock
    return Timestamps(microseconds, is_date)


def _check_zone(layout: Layout, is_zoned: bool, label: str, value: str) -> None:
    if layout.zone_name is not None and not is_zone_known(layout.zone_name):
        raise InputError(
            f"{label} holds {value!r}, whose zone {layout.zone_name!r} is ambiguous or unknown. "
            "Write the zone as an offset, such as +05:30."
        )
    if layout.is_zoned != is_zoned:
        raise InputError(f"{label} mixes times with and without a zone, such as {value!r}. Use one kind.")


def make_time_error(label: str, value: str, day_order: DayOrder | None = None) -> InputError:
    order = f", which have the {day_order.replace('_', ' ')}" if day_order else ""
    return InputError(f"{label} holds {value!r}, which is not a time like the others{order}. {DATE_REMEDY}")
