"""Decides whether a fraction of a log's steps differs from what the training log had in a period of the same length."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import stats

from tabseq.sequences.measurements import MISSING, OUT_OF_RANGE, UNSEEN, Measurement
from tabseq.sequences.profile import Profile

MIN_CHANGE = 0.05  # of a fraction; in a large log, even a negligible change is statistically significant
MIN_LOST_VALUE_FRACTION = 0.8  # of a sparse column's values, which may be fewer than `MIN_CHANGE` of the steps
MAX_RARE_FRACTION = 0.001  # unseen categories below this fraction are tested as a rare condition
MIN_RARE_CHANGE = 0.005
MIN_RARE_RATIO = 3  # of a rare condition's fraction to its highest in training
NOISE_MARGIN = 1.5  # variance between periods up to this multiple of the binomial variance is taken for noise


class UsualRange(NamedTuple):
    """Per condition, how its fraction varied between windows of the training log."""

    low: np.ndarray
    high: np.ndarray
    deviation: np.ndarray  # the standard deviation between windows, without sampling noise


@dataclass(frozen=True)
class DriftTest:
    profile: Profile
    duration: float  # of the tested log
    entity_count: int  # of the tested log
    significance_level: float  # of one condition

    def find_alarms(self, reference: Measurement, current: Measurement) -> np.ndarray:
        """A mask of the conditions whose fractions have drifted."""
        if not self.profile.has_periods:
            thresholds = self._compute_sampling_errors(reference, current, current.cluster_count, 0)
            return np.abs(current.fractions - reference.fractions) > np.maximum(thresholds, MIN_CHANGE)
        usual = self._measure_usual_range(reference)
        if reference.aspect == OUT_OF_RANGE:
            return self._test_rare_condition(reference, current, usual)
        alarms = self._test_fractions(reference, current, usual)
        if reference.aspect == UNSEEN and usual.high[0] < MAX_RARE_FRACTION:
            return alarms | self._test_rare_condition(reference, current, usual)
        return alarms

    def _measure_usual_range(self, reference: Measurement) -> UsualRange:
        """From each window of consecutive periods that is about as long as the tested log."""
        bounds = self.profile.period_bounds
        starts = np.arange(len(bounds) - 1)
        starts = starts[(bounds[starts] + self.duration <= bounds[-1]) | (starts == 0)]
        ends = np.maximum(np.searchsorted(bounds, bounds[starts] + self.duration, side="right") - 1, starts + 1)
        step_counts = _sum_windows(reference.step_counts, starts, ends)
        overall = reference.fractions[:, None]
        differences = (_sum_windows(reference.met_counts, starts, ends) - overall * step_counts) / step_counts.clip(1)

        # The part of a window's difference that its sample size explains is removed.
        noise = NOISE_MARGIN * overall * (1 - overall) / step_counts.clip(1)
        variances = np.average(differences**2 - noise, 1, np.broadcast_to(step_counts, noise.shape) + 1e-9).clip(0)
        differences *= np.sqrt(variances[:, None] / (variances[:, None] + noise).clip(1e-18))
        # A log that is shorter than a period varies more than the periods do.
        window_ratio = np.median(bounds[ends] - bounds[starts]) / self.duration if self.duration else np.inf
        deviation = np.sqrt(variances * np.clip(window_ratio, 1, len(bounds)))

        high = reference.fractions + differences.max(1, initial=0)
        if reference.aspect == UNSEEN:
            high = np.maximum(high, self.profile.turnover[str(reference.column)])
        return UsualRange(reference.fractions + differences.min(1, initial=0), high, deviation)

    def _test_fractions(self, reference: Measurement, current: Measurement, usual: UsualRange) -> np.ndarray:
        cluster_count = current.cluster_count
        if reference.cluster_count > self.profile.min_cluster_count:  # so its clusters are entities
            cluster_count = min(cluster_count, self.entity_count)
        step_counts = current.total_step_counts
        binomial_variances = reference.fractions * (1 - reference.fractions) / step_counts.clip(1)
        sampling_errors = self._compute_sampling_errors(reference, current, cluster_count, binomial_variances)
        margins = np.hypot(sampling_errors, usual.deviation)
        is_higher = current.fractions > usual.high + np.maximum(margins, MIN_CHANGE)
        is_lower = current.fractions < usual.low - np.maximum(margins, MIN_CHANGE)
        alarms = is_higher if reference.aspect == UNSEEN else is_higher | is_lower
        if reference.aspect == MISSING:
            alarms |= self._test_lost_values(reference, current, usual, cluster_count)
        return alarms & mark_comparable_conditions(reference, current)

    def _test_lost_values(
        self, reference: Measurement, current: Measurement, usual: UsualRange, cluster_count: int
    ) -> np.ndarray:
        """Whether nearly all of a column's values are gone, however few steps had one."""
        usual_presence = 1 - usual.high
        is_lost = 1 - current.fractions < (1 - MIN_LOST_VALUE_FRACTION) * usual_presence
        # The variance of a small fraction is proportional to it, and to how clustered the values are.
        reference_count = (1 - reference.fractions) * reference.total_step_counts
        cluster_size = (reference.variances * reference.total_step_counts**2 / reference_count.clip(1)).clip(1)
        expected_count = usual_presence * current.total_step_counts / cluster_size
        expected_count = np.minimum(expected_count, cluster_count)
        actual_count = expected_count * (1 - current.fractions) / usual_presence.clip(1e-12)
        return is_lost & (stats.poisson.cdf(actual_count, expected_count) < self.significance_level)

    def _test_rare_condition(self, reference: Measurement, current: Measurement, usual: UsualRange) -> np.ndarray:
        """Steps count as independent, since a few entities with values that training never had are drift."""
        usual_fractions = np.maximum(usual.high + usual.deviation, 1 / (reference.total_step_counts + 1))
        p_values = stats.binom.sf(current.met_counts.sum(1) - 1, current.total_step_counts, usual_fractions.clip(0, 1))
        is_large = current.fractions > MIN_RARE_RATIO * usual_fractions + MIN_RARE_CHANGE
        return is_large & (p_values < self.significance_level)

    def _compute_sampling_errors(
        self, reference: Measurement, current: Measurement, cluster_count: int, min_variances: np.ndarray | float
    ) -> np.ndarray:
        """Per fraction, the smallest significant change, from a two-sided t-test over clusters."""
        degrees_of_freedom = min(reference.cluster_count, current.cluster_count) - 1
        if degrees_of_freedom < 1:
            return np.full(len(reference.fractions), np.inf)
        # A few clusters may agree by chance, so the variance is at least what the training log implies.
        implied_variances = reference.variances * reference.cluster_count / cluster_count
        current_variances = np.maximum(np.maximum(current.variances, implied_variances), min_variances)
        critical_value = stats.t.isf(self.significance_level / 2, degrees_of_freedom)
        return critical_value * np.sqrt(reference.variances + current_variances)


def mark_comparable_conditions(reference: Measurement, current: Measurement) -> np.ndarray:
    """A log that is shorter than a gap can't be compared on it. A model of format 2 compares every condition."""
    if not reference.step_counts.size:
        return np.ones(len(reference.fractions), bool)
    return (reference.total_step_counts > 0) & (current.total_step_counts > 0)


def _sum_windows(counts: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """From (condition, period) to (condition, window)."""
    cumulative_counts = np.pad(counts.cumsum(1), ((0, 0), (1, 0)))
    return cumulative_counts[:, ends] - cumulative_counts[:, starts]
