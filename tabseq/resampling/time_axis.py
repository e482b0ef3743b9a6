"""Relates a log's times, and the bounds that a user gives, to bins."""

import numpy as np
import polars as pl

from tabseq.errors import InputError
from tabseq.io.durations import Duration, convert_duration, format_duration
from tabseq.io.log_view import LogView
from tabseq.io.times import convert_to_times
from tabseq.io.types import DAY
from tabseq.io.typing.text import is_text_dtype
from tabseq.io.typing.times import ParsedTimes, make_time_column
from tabseq.resampling.bins import Bins
from tabseq.sequences.time_range import TimeRange, convert_range


class TimeAxis:
    """A date is known once its day ends. So in a log of dates, a bin that ends at midnight has the date before."""

    def __init__(self, view: LogView, frequency: Duration, time_zone: str | None) -> None:
        name = view.key_columns["time"]
        self._view = view
        self._template = pl.Series(name, dtype=view.table.raw.schema[name])
        self._has_only_dates = view.has_only_dates
        self.bins = Bins(convert_duration(frequency, view.time_type, "frequency"), view.time_type, time_zone)
        if not self.bins.width:
            raise InputError(f"frequency={format_duration(0, view.time_type)} must be more than zero.")
        if self._has_only_dates and self.bins.width % DAY:
            raise InputError(
                f"Column {name!r} holds dates, so frequency={format_duration(self.bins.width, view.time_type)} must "
                "be a whole number of days."
            )

    def position_events(self, known_times: pl.Series) -> np.ndarray:
        """The times by which events are binned. A date's row must not hold an event of the following midnight."""
        return known_times.to_numpy() + 1 if self._has_only_dates else known_times.to_numpy()

    def list_bin_ends(self, first_time: float, last_time: float) -> tuple[float, np.ndarray]:
        """The end of the bin before `first_time`, and the ends of the bins from there to `last_time`."""
        if first_time > last_time:
            return np.inf, np.empty(0)
        ends = self.bins.list_ends(first_time, last_time)
        if self._template.dtype == pl.Float32:  # events are compared with the time that their row will have
            ends = np.unique(ends.astype(np.float32)).astype(np.float64)
        first_index, last_index = np.searchsorted(ends, [first_time, last_time])
        return ends[first_index - 1], ends[first_index : last_index + 1]

    def convert_bin_ends(self, bin_ends: np.ndarray) -> pl.Series:
        """The output's times, in the type of the log's. Text is parsed."""
        times = bin_ends - DAY if self._has_only_dates else bin_ends
        if is_text_dtype(self._template.dtype) or self._template.dtype == pl.Null:
            parsed_times = ParsedTimes(pl.Series(times), self.bins.time_type, self._has_only_dates)
            return make_time_column(parsed_times, self._template.name)
        return convert_to_times(times, self._template, self.bins.time_type)

    def find_next_label(self, time: float | None) -> object:
        """The output's time for the first bin that ends after `time`."""
        if time is None:
            return None
        next_time = np.nextafter(time, np.inf)
        _, bin_ends = self.list_bin_ends(next_time, next_time)
        return self.convert_bin_ends(bin_ends).item()

    def convert_range(self, start: object, end: object) -> TimeRange:
        return convert_range(self._view, start, end, self.bins.time_zone)
