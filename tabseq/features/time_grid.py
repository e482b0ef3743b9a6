"""Divides time into consecutive bins of equal duration."""

from dataclasses import asdict, dataclass
from typing import Self

import numpy as np

from tabseq.io.types import YEAR
from tabseq.persistence.spec import Spec
from tabseq.sequences.frequency.local_times import convert_to_local

MONTH = YEAR / 12
MAX_BIN_INDEX = 2.0**52  # a state holds bin indices as float64


@dataclass(frozen=True)
class TimeGrid:
    bin_duration: float
    origin: float = 0.0  # the start of bin 0, in the units of `convert_times`
    is_regular: bool = False  # whether steps occur at the bins' centers, one in each bin
    time_zone: str | None = None  # if given, the bins follow its local time
    uses_months: bool = False  # whether every calendar month counts as `MONTH`
    target_shift: float = 0.0  # in bins; a row's target is the bin of its cutoff plus this
    end_tolerance: float = 0.0  # in bins; a bin that ends at most this long after a cutoff counts as complete

    def convert_times(self, times: np.ndarray) -> np.ndarray:
        """Finite `times` on the axis on which the bins are uniform."""
        if self.time_zone is None and not self.uses_months:
            return times
        dates, times_of_day = convert_to_local(times, self.time_zone)
        timestamps = dates + times_of_day
        if not self.uses_months:
            return timestamps.astype(np.float64)
        months = dates.astype("datetime64[M]")
        month_starts = months.astype(timestamps.dtype)
        month_durations = (months + np.timedelta64(1, "M")).astype(timestamps.dtype) - month_starts
        return (months.astype(np.float64) + (timestamps - month_starts) / month_durations) * MONTH

    def find_bins(self, times: np.ndarray, shift: float = 0.0) -> np.ndarray:
        """The index of the bin of each of the finite `times`, after adding `shift` bin durations to it."""
        bins = (self.convert_times(times) - self.origin + shift * self.bin_duration) // self.bin_duration
        return bins.clip(-MAX_BIN_INDEX, MAX_BIN_INDEX).astype(np.int64)

    def to_spec(self) -> Spec:
        return asdict(self)

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(**spec)
