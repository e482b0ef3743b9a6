"""Finds the columns of X that hold times within a log's range, and so may be a forgotten cutoff."""

import datetime as dt
import decimal
import enum
import numbers
import re
from functools import cached_property
from typing import NamedTuple

import narwhals as nw
import numpy as np
import polars as pl

from tabseq.io.log_scanner import LogScanner
from tabseq.io.names import match_name
from tabseq.io.types import DAY, HOUR, TimeType
from tabseq.preprocess.sampling import sample_indices
from tabseq.sequences.calendar_values import MIN_FRACTION, convert_dates, convert_numbers, has_zone
from tabseq.sequences.rows import Rows

MAX_SAMPLE_ROWS = 1000
MAX_ZONE_OFFSET = 14 * HOUR
MIN_CALENDAR_MARGIN = 366 * DAY  # numbers that read as dates this near the log's range count as dates
MIN_MATCHED_ROWS = 20  # fewer values could equal their entity's event times by chance
MAX_CHANCE_FRACTION = 0.25  # of those values may also equal another entity's event times
# Numeric times identify a column by magnitude alone if they start this far from zero, and this many spans from it.
MIN_DISTINCTIVE_START = 1000
MIN_DISTINCTIVE_SPANS = 4

_CUTOFF_NAME = re.compile(r"(^|_)(cut_?off|as_?of|snapshot)(_|$)")
_TIME_NAME = re.compile(
    r"(^|_)(t|ts|dt|at|when|now|today|time|timestamp|stamp|date|datetime|epoch|unix|period|step|cycle|tick"
    r"|hour|day|week|month|quarter|year)(_(id|key|index|idx|number|num|no|utc|s|ms|us|ns))?$"
)
_DURATION_NAME = re.compile(
    r"(^|_)(of|per|since|until|to|age|duration|elapsed|response|wait|waiting|lead|total|mean|avg|average)_"
)


class Overlap(enum.Enum):
    """How a column of X relates to the log's range of times."""

    NONE = enum.auto()  # it holds no times, or they lie outside the range
    INSIDE = enum.auto()
    UNKNOWN = enum.auto()  # it holds times that can't be compared with the log's


class TimeRange(NamedTuple):
    start: float
    end: float

    @property
    def span(self) -> float:
        return self.end - self.start

    def contains_most(self, values: np.ndarray, margin: float) -> bool:
        return bool(((values >= self.start - margin) & (values <= self.end + margin)).mean() >= MIN_FRACTION)


class TimeColumnDetector:
    """Examines a sample of X's rows. The log is queried only when a column needs it."""

    def __init__(self, scanner: LogScanner, rows: Rows, frame: nw.DataFrame) -> None:
        self._scanner = scanner
        self._frame = frame
        self._sample_rows = rows[sample_indices(len(rows), MAX_SAMPLE_ROWS)]
        self._numbers_in_range: dict[str, np.ndarray] = {}  # per sample row; filled by `classify_columns`

    @cached_property
    def _time_range(self) -> TimeRange:
        return TimeRange(*self._scanner.compute_time_range())

    @cached_property
    def _calendar_range(self) -> TimeRange | None:
        """The range in microseconds since 1970, if the log's times are dates, epochs or years."""
        if self._scanner.time_type == TimeType.DURATION:
            return None
        if self._scanner.time_type != TimeType.NUMBER:
            return self._time_range
        intervals = convert_numbers(np.array(self._time_range), allow_years=True)
        return None if intervals is None else TimeRange(intervals.min(), intervals.max())

    def has_cutoff_name(self, name: str) -> bool:
        time_names = []
        for view in self._scanner.views:
            time_names += [view.key_columns[key] for key in ("time", "known_at") if key in view.key_columns]
        return bool(match_name(name, time_names) or _CUTOFF_NAME.search(_to_snake_case(name)))

    def _has_time_name(self, name: str) -> bool:
        words = _to_snake_case(name)
        return self.has_cutoff_name(name) or bool(_TIME_NAME.search(words) and not _DURATION_NAME.search(words))

    def classify_columns(self) -> dict[str, Overlap]:
        """For each column but the entity."""
        names = self._frame.columns
        entity_names = {match_name(name, names) for view in self._scanner.views for name in view.events.key.row_columns}
        return {name: self._classify_column(name) for name in names if name not in entity_names}

    def _classify_column(self, name: str) -> Overlap:
        column = self._frame.get_column(name)
        if column.dtype.is_nested() or column.dtype == nw.Boolean:
            return Overlap.NONE
        sample = column[self._sample_rows.position]
        values = sample.drop_nulls().to_list()
        floats = _convert_to_floats(values)
        if floats is not None and column.dtype.is_numeric():
            self._record_numbers(name, floats, is_present=~sample.is_null().to_numpy())
        # The sample may miss the few rows that precede the log's end, but the minimum is one of them.
        if column.dtype in (nw.Date, nw.Datetime, nw.Duration) and column.count():
            values.append(column.min())
        if not values:
            return Overlap.NONE
        if floats is not None:
            return self._classify_numbers(name, floats[np.isfinite(floats)])
        if all(isinstance(value, dt.timedelta) for value in values):
            return self._classify_durations(name, values)
        return self._classify_dates(name, values)

    def _classify_by_name(self, name: str) -> Overlap:
        """For values that can't be compared with the log's times."""
        return Overlap.UNKNOWN if self.has_cutoff_name(name) else Overlap.NONE

    def _classify_dates(self, name: str, values: list) -> Overlap:
        intervals = convert_dates(values)
        if intervals is None:
            return self._classify_by_name(name)
        is_exact = has_zone(values[0]) == (self._scanner.time_type == TimeType.ZONED)
        return self._classify_intervals(name, intervals, tolerance=0 if is_exact else MAX_ZONE_OFFSET)

    def _classify_durations(self, name: str, values: list[dt.timedelta]) -> Overlap:
        if self._scanner.time_type != TimeType.DURATION:
            return self._classify_by_name(name)
        times = np.array([value / dt.timedelta(microseconds=1) for value in values])
        return self._compare_with_range(name, times, times, self._time_range)

    def _classify_intervals(self, name: str, intervals: np.ndarray, tolerance: float) -> Overlap:
        if self._calendar_range is None:
            return Overlap.UNKNOWN
        starts, ends = intervals.T
        return self._compare_with_range(name, starts - tolerance, ends + tolerance, self._calendar_range)

    def _classify_numbers(self, name: str, values: np.ndarray) -> Overlap:
        if not len(values):
            return Overlap.NONE
        has_time_name = self._has_time_name(name)
        intervals = convert_numbers(values, allow_years=has_time_name)
        if intervals is not None and self._calendar_range is not None:
            margin = max(self._calendar_range.span, MIN_CALENDAR_MARGIN)
            if has_time_name or self._calendar_range.contains_most(intervals[:, 0], margin):
                return self._classify_intervals(name, intervals, tolerance=0)
        if self._scanner.time_type != TimeType.NUMBER:
            return self._classify_by_name(name)
        time_range = self._time_range
        is_distinctive = time_range.start >= max(MIN_DISTINCTIVE_START, MIN_DISTINCTIVE_SPANS * time_range.span)
        if has_time_name or (is_distinctive and time_range.contains_most(values, margin=time_range.span)):
            return self._compare_with_range(name, values, values, time_range)
        return Overlap.NONE

    def _compare_with_range(self, name: str, starts: np.ndarray, ends: np.ndarray, time_range: TimeRange) -> Overlap:
        # A date before the first event is usually a birth date or the like, unless its name says otherwise.
        range_start = -np.inf if self.has_cutoff_name(name) else time_range.start
        has_overlap = ((ends >= range_start) & (starts <= time_range.end)).any()
        return Overlap.INSIDE if has_overlap else Overlap.NONE

    def _record_numbers(self, name: str, values: np.ndarray, is_present: np.ndarray) -> None:
        """Keep a column for `find_event_time_columns` if its values lie within the log's range."""
        finite_values = values[np.isfinite(values)]
        if self._scanner.time_type != TimeType.NUMBER or len(finite_values) < MIN_MATCHED_ROWS:
            return
        if self._time_range.contains_most(finite_values, margin=0):
            row_values = np.full(len(is_present), np.nan)
            row_values[is_present] = values
            self._numbers_in_range[name] = row_values

    def find_event_time_columns(self) -> list[str]:
        """The numeric columns whose values are event times of the row's own entity, far more often than of another.

        Call `classify_columns` first.
        """
        if not self._numbers_in_range:
            return []
        names = list(self._numbers_in_range)
        times = np.stack(list(self._numbers_in_range.values()))  # (column, row)
        own_entities = self._sample_rows.entity
        other_entities = np.roll(own_entities, len(own_entities) // 2)
        entities = np.concatenate([np.tile(own_entities, len(names)), np.tile(other_entities, len(names))])
        entity_ids = self._sample_rows.entity_ids.gather(entities)
        is_event_time = self._scanner.match_event_times(entity_ids, np.tile(times.ravel(), 2))
        own_fractions, chance_fractions = is_event_time.reshape(2, *times.shape).sum(2) / np.isfinite(times).sum(1)
        is_time_column = (own_fractions >= MIN_FRACTION) & (chance_fractions <= MAX_CHANCE_FRACTION)
        return [names[index] for index in np.flatnonzero(is_time_column)]


def _to_snake_case(name: object) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", str(name)).lower()


def _convert_to_floats(values: list) -> np.ndarray | None:
    """None unless every value is a number, or text that parses as one."""
    if all(isinstance(value, numbers.Real | decimal.Decimal) for value in values):
        return np.array(values, np.float64)
    if all(isinstance(value, str) for value in values):
        parsed = pl.Series(values).cast(pl.Float64, strict=False)
        return None if parsed.has_nulls() else parsed.to_numpy()
    return None
