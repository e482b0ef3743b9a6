"""Converts between tabseq's float times and local dates with times of day. A `time_zone` of None means naive times."""

from typing import NamedTuple

import numpy as np
import polars as pl

from tabseq.io.time_zones import parse_fixed_offset

MAX_CLOCK_CHANGE = np.timedelta64(3, "h")


class LocalTimes(NamedTuple):
    dates: np.ndarray  # datetime64[D]
    times_of_day: np.ndarray  # timedelta64[us]


def convert_to_local(times: np.ndarray, time_zone: str | None) -> LocalTimes:
    instants = pl.Series(times.ravel()).cast(pl.Int64).cast(pl.Datetime("us", time_zone))
    timestamps = instants.dt.replace_time_zone(None).to_numpy().reshape(times.shape)
    dates = timestamps.astype("datetime64[D]")
    return LocalTimes(dates, timestamps - dates)


def convert_from_local(timestamps: np.ndarray, time_zone: str | None) -> np.ndarray:
    """A local time that occurs twice is its first occurrence. One that is skipped keeps the previous UTC offset."""
    fixed_offset = parse_fixed_offset(time_zone)
    if fixed_offset is not None:
        return (timestamps - np.timedelta64(fixed_offset)).astype(np.float64)
    times = _localize_timestamps(timestamps, time_zone)
    earlier_times = _localize_timestamps(timestamps - MAX_CLOCK_CHANGE, time_zone)
    return np.where(np.isnat(times), earlier_times + MAX_CLOCK_CHANGE, times).astype(np.float64)


def _localize_timestamps(timestamps: np.ndarray, time_zone: str | None) -> np.ndarray:
    """The UTC times of local `timestamps`; NaT for those that don't exist."""
    instants = pl.Series(timestamps.ravel()).dt.replace_time_zone(time_zone, ambiguous="earliest", non_existent="null")
    return instants.to_numpy().reshape(timestamps.shape)
