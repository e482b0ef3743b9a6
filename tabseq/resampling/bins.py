"""The bins of a frequency. A bin holds the times after the previous bin's end, up to and including its own."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np

from tabseq.io.types import DAY, HOUR, WEEK, TimeType
from tabseq.sequences.frequency.local_times import convert_from_local

FIRST_MONDAY = 4 * DAY  # 5 January 1970
OFFSET_REFERENCE_TIME = np.datetime64("2020-01-01", "us")  # a zone's UTC offset then aligns bins of a fixed length
MAX_DENOMINATOR = 10**9


@dataclass(frozen=True)
class Bins:
    """Bins are counted from 1970 in local time, or from zero, so that they don't depend on the log's events.

    In a `time_zone`, bins longer than an hour follow the local clock, so a day may have 23 or 25 hours. Shorter ones
    have a fixed length, which gives a repeated hour its own bins.
    """

    width: float  # in the log's unit
    time_type: TimeType
    time_zone: str | None

    def list_ends(self, first_time: float, last_time: float) -> np.ndarray:
        """The increasing ends of the bins that hold these times and all between, with a margin on each side."""
        margin = self._margin
        indices = np.arange(math.floor(first_time / self.width) - margin, math.ceil(last_time / self.width) + margin)
        return np.unique(self.compute_ends(indices))

    def find_indices(self, times: np.ndarray) -> np.ndarray:
        """The index of the bin that holds each time, as a float."""
        indices = np.floor(times / self.width) - self._margin
        for _ in range(2 * self._margin + 1):
            indices += self.compute_ends(indices) < times
        return indices

    def compute_ends(self, indices: np.ndarray) -> np.ndarray:
        """The end of each bin. A skipped local time may get the instant of a later one, so ends can repeat."""
        ends = self._multiply_width(indices.astype(np.float64))
        if self.time_type.has_calendar and self.width % WEEK == 0:
            ends += FIRST_MONDAY
        if self._follows_local_clock:
            return convert_from_local(ends.astype(np.int64).view("datetime64[us]"), self.time_zone)
        return ends - self._get_utc_offset() % self.width

    @property
    def _follows_local_clock(self) -> bool:
        return self.time_zone is not None and self.width > HOUR

    @property
    def _margin(self) -> int:
        """The most by which a time's bin index differs from `time / width`. A UTC offset is less than a day."""
        return 2 + (math.ceil(DAY / self.width) if self._follows_local_clock else 0)

    def _multiply_width(self, indices: np.ndarray) -> np.ndarray:
        """Three bins of 0.1 end at 0.3, which `3 * 0.1` is not."""
        fraction = Fraction(self.width).limit_denominator(MAX_DENOMINATOR)
        if float(fraction) != self.width:
            return indices * self.width
        return indices * float(fraction.numerator) / fraction.denominator

    def _get_utc_offset(self) -> float:
        return float(OFFSET_REFERENCE_TIME.astype(np.int64) - _convert_reference_time(self.time_zone))


@cache
def _convert_reference_time(time_zone: str | None) -> float:
    return convert_from_local(np.array([OFFSET_REFERENCE_TIME]), time_zone)[0]
