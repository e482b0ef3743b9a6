"""The period that a log covers, which decides whether a label over a horizon is complete."""

from typing import NamedTuple

import numpy as np

from tabseq.io.columns import TIME
from tabseq.io.log_view import EVENT_TIME, REPORTED_TIME, EventBatch, LogView
from tabseq.io.types import DAY, TimeType

_KEY_NAMES = {"time": EVENT_TIME, "known_at": REPORTED_TIME}


class LogPeriod(NamedTuple):
    """In the log's unit. Without events, the first time is infinite, and the others are negative infinity."""

    first_known_time: float
    last_known_time: float
    end: float  # every event that happened before this time is in the log


def mark_dates(view: LogView, batch: EventBatch, key: str) -> np.ndarray | bool:
    """Whether each value of the column `key`, which is "time" or "known_at", has only a date."""
    if view.time_type != TimeType.NAIVE:
        return False
    column = batch.cells[view.key_columns[key]]
    is_uniform = column.dtype.is_temporal()
    is_date = view.table.convert_times(key, column.clear() if is_uniform else column).is_date
    return is_date if isinstance(is_date, bool) else is_date.to_numpy()


def _read_end_times(view: LogView, batch: EventBatch, key: str) -> np.ndarray:
    """A date ends at the following midnight."""
    return batch.keys[_KEY_NAMES[key]].to_numpy() + DAY * mark_dates(view, batch, key)


def measure_log_period(view: LogView) -> LogPeriod:
    """Reads only the log's keys."""
    first_known_time = np.inf
    last_known_time = -np.inf
    end = -np.inf
    for batch in view.iterate_events():
        known_times = batch.keys[TIME].to_numpy()
        first_known_time = min(first_known_time, known_times.min())
        last_known_time = max(last_known_time, known_times.max())
        end = max(end, _read_end_times(view, batch, "time").max())
    if "known_at" in view.key_columns:
        end = min(end, _find_reported_end(view, first_known_time))
    return LogPeriod(float(first_known_time), float(last_known_time), float(end))


def _find_reported_end(view: LogView, first_known_time: float) -> float:
    """The last `known_at`, less the longest delay. An event after that time may not have arrived yet.

    The delays of events from before `first_known_time` are those of an initial backfill, and no label has such events.
    """
    last_reported_time = -np.inf
    max_delay = 0.0
    for batch in view.iterate_events():
        times = _read_end_times(view, batch, "time")
        reported_times = np.maximum(times, _read_end_times(view, batch, "known_at"))
        last_reported_time = max(last_reported_time, reported_times.max())
        max_delay = (reported_times - times).max(where=times > first_known_time, initial=max_delay)
    return last_reported_time - max_delay
