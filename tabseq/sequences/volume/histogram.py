"""How many events a log has in each time bin."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from tabseq.persistence.spec import Spec

MAX_BIN_COUNT = 4096  # the latest ones that have events, which bounds a stream's state
MAX_BIN_INDEX = 2**52


def find_bins(times: np.ndarray, bin_width: float) -> np.ndarray:
    """Bins are counted from time zero."""
    return np.floor(times / bin_width).clip(-MAX_BIN_INDEX, MAX_BIN_INDEX).astype(np.int64)


def _count_bins(event_bins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct bins, in increasing order, and the number of events in each."""
    if len(event_bins) == 1:
        return event_bins, np.ones(1, np.int64)
    first_bin = event_bins.min()
    if event_bins.max() - first_bin >= len(event_bins):
        return np.unique(event_bins, return_counts=True)
    dense_counts = np.bincount(event_bins - first_bin)  # counting is several times as fast as sorting
    indices = np.flatnonzero(dense_counts)
    return indices + first_bin, dense_counts[indices]


@dataclass(frozen=True)
class TimeHistogram:
    bins: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # increasing; only those with events
    counts: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))

    def add_events(self, event_bins: np.ndarray) -> "TimeHistogram":
        if not len(event_bins):
            return self
        new_bins, new_counts = _count_bins(event_bins)
        indices = self.bins.searchsorted(new_bins)
        if indices[-1] < len(self.bins) and (self.bins[indices] == new_bins).all():  # no bin is added
            counts = self.counts.copy()
            counts[indices] += new_counts
            return TimeHistogram(self.bins, counts)
        bins, inverse = np.unique(np.append(self.bins, new_bins), return_inverse=True)
        counts = np.bincount(inverse, np.append(self.counts, new_counts)).astype(np.int64)
        return TimeHistogram(bins[-MAX_BIN_COUNT:], counts[-MAX_BIN_COUNT:])

    def count_before(self, end_bins: np.ndarray | int) -> np.ndarray:
        """The number of events before each of `end_bins`."""
        return np.append(0, self.counts.cumsum())[np.searchsorted(self.bins, end_bins)]

    def count_between(self, start_bin: int, end_bin: int) -> int:
        return int(self.count_before(end_bin) - self.count_before(start_bin))

    def select_bins(self, start_bin: int, end_bin: int) -> "TimeHistogram":
        is_selected = (self.bins >= start_bin) & (self.bins < end_bin)
        return TimeHistogram(self.bins[is_selected], self.counts[is_selected])

    def to_spec(self) -> Spec:
        return {"bins": self.bins, "counts": self.counts}

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(spec["bins"], spec["counts"])


@dataclass
class VolumeCounter:
    """Counts the events of a scan, whether or not a row sees them."""

    bin_width: float
    end_time: float = np.inf  # later events are skipped, so that they don't displace the bins that matter
    histograms: dict[str, TimeHistogram] = field(default_factory=dict)  # by log; replaced, never modified
    last_time: float = -np.inf  # of any event, also a skipped one

    def add_events(self, log_name: str, known_times: np.ndarray) -> None:
        self.last_time = float(known_times.max(initial=self.last_time))
        event_bins = find_bins(known_times[known_times < self.end_time], self.bin_width)
        histogram = self.histograms.get(log_name, TimeHistogram())
        self.histograms = self.histograms | {log_name: histogram.add_events(event_bins)}

    def count_events(self) -> int:
        return sum(int(histogram.counts.sum()) for histogram in self.histograms.values())


def histograms_to_spec(histograms: dict[str, TimeHistogram]) -> list[Spec]:
    return [{"log": name} | histogram.to_spec() for name, histogram in histograms.items()]


def histograms_from_spec(specs: list[Spec]) -> dict[str, TimeHistogram]:
    return {spec["log"]: TimeHistogram.from_spec(spec) for spec in specs}
