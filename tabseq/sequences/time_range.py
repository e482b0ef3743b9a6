"""Reads the arguments `start` and `end` as times of a log."""

from typing import NamedTuple, cast

import numpy as np
import polars as pl

from tabseq.errors import InputError
from tabseq.io.durations import Duration, parse_duration
from tabseq.io.formats import TableFormat
from tabseq.io.frames import make_time_array
from tabseq.io.log_view import LogView
from tabseq.io.times import convert_to_floats
from tabseq.io.types import TimeType
from tabseq.io.typing.epochs import check_epoch_units
from tabseq.sequences.frequency.local_times import convert_from_local


class TimeRange(NamedTuple):
    """In the log's unit. None is no bound."""

    start: float | None = None
    end: float | None = None

    @property
    def is_bounded(self) -> bool:
        return self.start is not None or self.end is not None

    def mark_times(self, times: np.ndarray) -> np.ndarray:
        """A mask of the times from `start` to before `end`. NaN is outside every bound."""
        is_inside = np.ones(len(times), bool)
        if self.start is not None:
            is_inside &= times >= self.start
        if self.end is not None:
            is_inside &= times < self.end
        return is_inside


def convert_range(view: LogView, start: object, end: object, time_zone: str | None) -> TimeRange:
    """A bound without a zone is a local time in `time_zone`, if the log's times have zones."""
    start_time = None if start is None else convert_bound(view, start, "start", time_zone)
    end_time = None if end is None else convert_bound(view, end, "end", time_zone)
    if start_time is not None and end_time is not None and start_time >= end_time:
        raise InputError(f"start={start!r} must be before end={end!r}.")
    return TimeRange(start_time, end_time)


def convert_bound(view: LogView, bound: object, parameter: str, time_zone: str | None) -> float:
    time_type = view.time_type
    type_error = InputError(f"{parameter}={bound!r} must be one of the log's times, which are {time_type.description}.")
    if time_type == TimeType.DURATION:
        bound = parse_duration(cast(Duration, bound), parameter)
    try:
        column = pl.Series(parameter, make_time_array(bound))
    except InputError:  # its message is about `cutoff`
        raise type_error from None
    time_format = view.table.get_format().time_formats["time"]
    times, bound_type = convert_to_floats(column, TableFormat(time_formats={"cutoff": time_format}), "cutoff")
    if np.isnan(times[0]):
        raise type_error
    if bound_type == TimeType.NAIVE and time_type == TimeType.ZONED:
        times = convert_from_local(times.astype(np.int64).view("datetime64[us]"), time_zone)
    elif bound_type != time_type:
        raise type_error
    time = float(times[0])
    if view.numeric_time_range:
        check_epoch_units({f"{parameter}={bound!r}": (time, time), "the log": view.numeric_time_range})
    return time
