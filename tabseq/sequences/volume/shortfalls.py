"""Finds the periods in which a log has fewer events than the training log had in any comparable one."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tabseq.sequences.volume.histogram import TimeHistogram

WEEK_BINS = 7  # a bin is a day, unless times are plain numbers
YEAR_BINS = 52 * WEEK_BINS
SEASON_MARGIN_BINS = 5 * WEEK_BINS  # the range of a movable holiday
LONG_WINDOW_BINS = 16 * WEEK_BINS  # the only window in which a monthly log always has events
# By a window's length, the fraction of the expected count below which a log is sparse. Whole weeks make nights and
# weekends irrelevant, and the first fraction lets two of five working days be holidays.
WINDOW_FRACTIONS = {WEEK_BINS: 0.6, 4 * WEEK_BINS: 0.7, LONG_WINDOW_BINS: 0.7}
OVERLAP_FRACTION = 0.75  # the same for a period that the training log had too
REFERENCE_BINS = YEAR_BINS + SEASON_MARGIN_BINS + LONG_WINDOW_BINS
LOW_QUANTILE = 0.1  # unlike the minimum, it lets a closure or a ramp-up affect only its own season
NOISE_DEVIATIONS = 4


class Shortfall(NamedTuple):
    start_bin: int
    end_bin: int
    event_count: int
    expected_count: float
    fraction: float  # of `expected_count`, below which the log is sparse
    is_overlap: bool  # whether `expected_count` is the training log's own count for these bins

    def is_significant(self, scale: float) -> bool:
        """With the expected count multiplied by `scale`. A small count must also be too low for Poisson noise."""
        expected_count = scale * self.expected_count
        noise_bound = expected_count - NOISE_DEVIATIONS * np.sqrt(expected_count)
        return bool(self.event_count < min(self.fraction * expected_count, noise_bound))


class Reference(NamedTuple):
    """One log's counts in training, up to the last training cutoff."""

    histogram: TimeHistogram
    end_bin: int
    has_calendar: bool

    def compute_low_count(self, window_bins: int, end_bin: int) -> float:
        """The least that training would expect of a window that ends at `end_bin`; zero if it has no evidence.

        This is the lowest of a low quantile of all windows, the latest window, and those at the same time of year.
        """
        ends = np.arange(self.histogram.bins[0] + window_bins, self.end_bin + 1)
        if len(ends) <= WEEK_BINS or end_bin < ends[0]:
            return 0
        counts = self.histogram.count_before(ends) - self.histogram.count_before(ends - window_bins)
        distances = (
            (ends - end_bin + YEAR_BINS // 2) % YEAR_BINS - YEAR_BINS // 2 if self.has_calendar else ends - end_bin
        )
        season_count = counts[np.abs(distances) <= SEASON_MARGIN_BINS].min(initial=counts[-1])
        return float(min(np.quantile(counts, LOW_QUANTILE), season_count))


def list_shortfalls(
    reference: Reference, histogram: TimeHistogram, end_bin: int, requires_history: bool
) -> list[Shortfall]:
    """For rows whose cutoff is in the bin `end_bin`.

    Args:
        requires_history: Whether a log that starts within the last four weeks lacks the events before its start.
    """
    if not len(reference.histogram.bins):
        return []
    candidates = _compare_periods(reference, histogram, end_bin, requires_history)
    return [shortfall for shortfall in candidates if shortfall.is_significant(scale=1)]


def _compare_periods(
    reference: Reference, histogram: TimeHistogram, end_bin: int, requires_history: bool
) -> Iterator[Shortfall]:
    first_bin = int(histogram.bins[0]) if len(histogram.bins) else end_bin
    for window_bins, fraction in WINDOW_FRACTIONS.items():
        start_bin = end_bin - window_bins
        if first_bin <= start_bin or (requires_history and window_bins < LONG_WINDOW_BINS):
            low_count = reference.compute_low_count(window_bins, end_bin)
            event_count = histogram.count_between(start_bin, end_bin)
            yield Shortfall(start_bin, end_bin, event_count, low_count, fraction, is_overlap=False)

    # Growth can hide a loss from the windows above, but not from a period whose count is known.
    overlap_end = min(end_bin, reference.end_bin)
    overlap_start = max(overlap_end - LONG_WINDOW_BINS, first_bin + 1)
    if overlap_end - overlap_start >= WEEK_BINS:
        event_count = histogram.count_between(overlap_start, overlap_end)
        training_count = reference.histogram.count_between(overlap_start, overlap_end)
        yield Shortfall(overlap_start, overlap_end, event_count, training_count, OVERLAP_FRACTION, is_overlap=True)
