"""Chooses the cutoffs of `make_rows`, and gives them the type of the log's times."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import polars as pl

from tabseq.errors import InputError, emit_warning
from tabseq.io.durations import Duration, convert_duration
from tabseq.io.list_arguments import list_values
from tabseq.io.log_period import measure_log_period
from tabseq.io.log_scanner import LogScanner
from tabseq.io.log_view import LogView
from tabseq.io.time_zones import read_time_zone
from tabseq.io.times import convert_to_times, format_time
from tabseq.io.types import DAY, SECOND, TimeType
from tabseq.io.typing.text import is_text_dtype
from tabseq.io.typing.times import ParsedTimes, make_time_column
from tabseq.resampling.bins import Bins
from tabseq.sequences.time_range import convert_bound

CUTOFF_COLUMN = "cutoff"
MAX_CUTOFF_COUNT = 5_000_000


class CutoffArguments(NamedTuple):
    """As the user gave them."""

    horizon: Duration | None
    frequency: Duration | None
    cutoffs: object
    activity_window: Duration | None


class CutoffPlan:
    """The cutoffs whose labels are complete.

    Args:
        label_views: The logs that must cover a row's horizon.

    Attributes:
        view: The first log that has events. Cutoffs get its type and its time zone.
        times: Increasing, in the log's unit, as are `horizon` and `activity_window`.
        log_end: The latest time at which a horizon may end.
    """

    def __init__(self, scanner: LogScanner, label_views: list[LogView], arguments: CutoffArguments) -> None:
        assert scanner.time_type is not None
        self.time_type: TimeType = scanner.time_type
        self._scanner = scanner
        self.view = next(view for view in scanner.views if view.event_count)
        self._dtype = self.view.table.raw.schema[self.view.key_columns["time"]]
        self.horizon = self._convert_length(arguments.horizon, "horizon", default=0)
        self.activity_window = self._convert_length(arguments.activity_window, "activity_window", default=np.inf)

        periods = {view: measure_log_period(view) for view in scanner.views}
        self._first_time = min(period.first_known_time for period in periods.values())
        self._last_time = max(period.last_known_time for period in periods.values())
        self.log_end = min(periods[view].end for view in label_views)
        times = self._list_times(arguments)
        if self._dtype == pl.Float32:  # events are compared with the cutoff that their row will have
            times = times.astype(np.float32).astype(np.float64)
        self.times = np.unique(times)
        if self.horizon:
            self._drop_incomplete_times(arguments)

    def _convert_length(self, duration: Duration | None, parameter: str, default: float) -> float:
        if duration is None:
            return default
        length = convert_duration(duration, self.time_type, parameter)
        if not length:
            raise InputError(f"{parameter}={duration!r} must be more than zero.")
        return length

    def _list_times(self, arguments: CutoffArguments) -> np.ndarray:
        time_zone = read_time_zone(self.view)
        if arguments.cutoffs is not None:
            values = list_values(arguments.cutoffs)
            return np.array([convert_bound(self.view, value, "cutoffs", time_zone) for value in values], np.float64)
        if self._first_time > self._last_time:  # every event has a null key
            return np.empty(0)
        scoring_time = self._find_scoring_time()
        frequency = self._convert_length(arguments.frequency, "frequency", default=self.horizon)
        if not frequency:
            return np.array([scoring_time])
        cutoff_count = (scoring_time - self._first_time) / frequency
        if cutoff_count > MAX_CUTOFF_COUNT:
            raise InputError(
                f"frequency={arguments.frequency or arguments.horizon!r} would make about {cutoff_count:,.0f} cutoffs; "
                f"the limit is {MAX_CUTOFF_COUNT:,}. Use a longer frequency, or list the cutoffs."
            )
        times = Bins(frequency, self.time_type, time_zone).list_ends(self._first_time, scoring_time)
        return times[(times > self._first_time) & (times <= scoring_time)]

    def _find_scoring_time(self) -> float:
        """The first whole day, second or integer at which every event is visible, or else the next float."""
        if self._dtype == pl.Float32:
            return float(np.nextafter(np.float32(self._last_time), np.float32(np.inf)))
        next_float = np.nextafter(self._last_time, np.inf)
        if self._dtype.is_float() and self.time_type == TimeType.NUMBER:
            return next_float
        unit = 1 if self.time_type == TimeType.NUMBER else DAY if self._scanner.has_daily_visibility else SECOND
        return max((self._last_time // unit + 1) * unit, next_float)

    def _drop_incomplete_times(self, arguments: CutoffArguments) -> None:
        is_complete = self.times + self.horizon <= self.log_end
        if arguments.cutoffs is not None and is_complete.any() and not is_complete.all():
            emit_warning(
                f"{(~is_complete).sum():,} of {len(self.times):,} cutoffs are left out, as horizon="
                f"{arguments.horizon!r} passes the end of the log, {self.describe_log_end()}."
            )
        self.times = self.times[is_complete]

    def describe_log_end(self) -> str:
        if not np.isfinite(self.log_end):
            return "which has no events"
        end = format_time(self.log_end, self.time_type)
        has_delays = any("known_at" in view.key_columns for view in self._scanner.views)
        return f"{end} (the last known_at, less the longest delay)" if has_delays else end

    def create_sql_column(self) -> pl.Series:
        """The cutoffs with the type that a label sees for the log's times."""
        is_date = self.view.has_only_dates and not np.any(self.times % DAY)
        return make_time_column(ParsedTimes(pl.Series(self.times), self.time_type, is_date), CUTOFF_COLUMN)

    def create_output_column(self) -> pl.Series:
        """The cutoffs with the type of the log's times, unless that is text or can't hold them exactly."""
        if not is_text_dtype(self._dtype):
            with suppress(InputError):
                return convert_to_times(self.times, pl.Series(CUTOFF_COLUMN, dtype=self._dtype), self.time_type)
        return self.create_sql_column()
