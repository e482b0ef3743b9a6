"""Parses text as microseconds, with array arithmetic on each group of values that share a layout."""

import zoneinfo
from collections.abc import Callable, Iterator
from enum import StrEnum
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from tabseq.io.types import DAY, HOUR, MINUTE, SECOND
from tabseq.io.typing.time_layouts import Layout, find_duration_layout

type MonthPosition = Literal["start", "end"]

_MASK_TABLE = bytes.maketrans(b"123456789", b"000000000")
_MAX_TEXT_LENGTH = 100  # longer text is no time, and would make the patterns slow
_FIRST_SHORT_YEAR = 1969  # as in POSIX, 69 is 1969 and 68 is 2068
_PERIOD_YEARS = (1800, 2200)  # outside these, text such as 1234-05 is a code


class DayOrder(StrEnum):
    """The order of the fields in a date such as 01/02/03. The values are saved in model files."""

    DAY_FIRST = "day_first"
    MONTH_FIRST = "month_first"
    YEAR_FIRST = "year_first"  # with two-digit years; a four-digit year is recognized by its length


class LayoutGroup(NamedTuple):
    layout: Layout | None  # None for text that has no known layout
    indices: np.ndarray  # in the column
    fields: np.ndarray  # (field count, value count), integers


def group_by_layout(text: pl.Series, find_layout: Callable[[str], Layout | None]) -> Iterator[LayoutGroup]:
    """Splits a String column without nulls by mask, in order of first occurrence."""
    if len(text) == 0:
        return
    array = text.to_arrow().cast(pa.large_string())
    _, offset_buffer, data_buffer = array.buffers()
    data = data_buffer.to_pybytes()
    masks = pa.LargeStringArray.from_buffers(
        len(array), offset_buffer, pa.py_buffer(data.translate(_MASK_TABLE)), offset=array.offset
    ).dictionary_encode()
    starts = np.frombuffer(offset_buffer, np.int64)[array.offset :]
    mask_indices = masks.indices.to_numpy()
    index_groups = np.split(np.argsort(mask_indices, kind="stable"), np.cumsum(np.bincount(mask_indices))[:-1])
    digits = np.frombuffer(data, np.uint8) - np.uint8(ord("0"))
    for mask, indices in zip(masks.dictionary.to_pylist(), index_groups, strict=True):
        layout = find_layout(mask) if len(mask) <= _MAX_TEXT_LENGTH else None
        if layout is None:
            yield LayoutGroup(None, indices, np.empty((0, len(indices)), np.int64))
            continue
        group_digits = np.lib.stride_tricks.sliding_window_view(digits, len(layout.weights))[starts[indices]]
        fields = layout.weights.T @ group_digits.astype(np.float32).T + layout.constants[:, None]
        yield LayoutGroup(layout, indices, fields.astype(np.int64))


def parse_durations(text: pl.Series) -> np.ndarray:
    """A String column without nulls as microseconds, with NaN for text that is no duration."""
    microseconds = np.full(len(text), np.nan)
    for layout, indices, fields in group_by_layout(text, find_duration_layout):
        if layout is not None:
            _, _, day, hour, minute, second, fraction, _, _ = fields
            microseconds[indices] = day * DAY + hour * HOUR + minute * MINUTE + second * SECOND + fraction
    return microseconds


def compute_timestamps(
    layout: Layout, fields: np.ndarray, day_order: DayOrder | None, month_position: MonthPosition = "end"
) -> np.ndarray:
    """Microseconds since the epoch, with NaN where the fields are no valid time."""
    days, is_valid_date = compute_days(layout, fields, day_order, month_position)
    clock, is_valid_clock = _compute_clock(layout, fields)
    microseconds = days * int(DAY) + clock
    is_valid = is_valid_date & is_valid_clock
    if layout.zone_name is not None:
        return np.where(is_valid, _convert_to_utc(microseconds, layout.zone_name), np.nan)
    return np.where(is_valid, microseconds, np.nan)


def compute_days(
    layout: Layout, fields: np.ndarray, day_order: DayOrder | None, month_position: MonthPosition = "end"
) -> tuple[np.ndarray, np.ndarray]:
    """Days since the epoch, and whether each date exists."""
    year, month, day = fields[:3]
    is_valid = np.ones(len(year), bool)
    if layout.separator and day_order == DayOrder.MONTH_FIRST:
        month, day = day, month
    elif layout.separator and day_order == DayOrder.YEAR_FIRST:
        year, day = day, year
        is_valid &= layout.has_short_year
    if layout.has_short_year:
        year = _FIRST_SHORT_YEAR + (year - _FIRST_SHORT_YEAR) % 100
    month_count = layout.period_months or 1
    is_valid &= (month >= 1) & (month * month_count <= 12)
    month_index = np.where(is_valid, year * 12 + (month - 1) * month_count, 0)
    first_day = _get_month_starts()[month_index]
    day_count = _get_month_starts()[month_index + month_count] - first_day
    if layout.period_months:
        is_valid &= (year >= _PERIOD_YEARS[0]) & (year <= _PERIOD_YEARS[1])
        day = day_count if month_position == "end" else np.ones_like(day)
    return first_day + day - 1, is_valid & (day >= 1) & (day <= day_count)


@cache
def _get_month_starts() -> np.ndarray:
    """The first day of each month from the year 0 to 10000, in days since the epoch."""
    months = np.arange(10_001 * 12) - 1970 * 12
    return months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)


def _compute_clock(layout: Layout, fields: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Microseconds since midnight less the offset, and whether each time of day exists."""
    hour, minute, second, fraction, offset_hour, offset_minute = fields[3:]
    is_valid = (minute < 60) & (second <= 60)  # 60 is a leap second
    is_valid &= (hour < 24) | ((hour == 24) & (minute + second + fraction == 0))
    if layout.meridiem == "a":
        is_valid &= hour <= 12
        hour = hour % 12
    elif layout.meridiem == "p":
        hour = np.where(hour < 12, hour + 12, hour)
    if layout.has_offset:
        is_valid &= (np.abs(offset_hour) < 24) & (np.abs(offset_minute) < 60)
        hour = hour - offset_hour
        minute = minute - offset_minute
    return ((hour * 60 + minute) * 60 + second) * int(SECOND) + fraction, is_valid


@cache
def is_zone_known(zone_name: str) -> bool:
    """Whether `zone_name` is in the IANA database, as opposed to an abbreviation."""
    return "/" in zone_name and zone_name in zoneinfo.available_timezones()


def _convert_to_utc(microseconds: np.ndarray, zone_name: str) -> np.ndarray:
    """NaN where the zone is unknown, or a change of its offset skips or repeats the local time."""
    if not is_zone_known(zone_name):
        return np.full(len(microseconds), np.nan)
    local_times = pl.Series(microseconds).cast(pl.Datetime("us"))
    zoned_times = local_times.dt.replace_time_zone(zone_name, ambiguous="null", non_existent="null")
    return zoned_times.to_physical().cast(pl.Float64).to_numpy()
