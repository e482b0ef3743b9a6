"""Finds the periods of a channel's cycles, by an analysis of variance of its differences across phases."""

from typing import NamedTuple

import numpy as np
from scipy import fft, special

MIN_CYCLE_COUNT = 2.5
MAX_PERIOD = 2016  # in bins: a week of 5 minutes
MAX_SEARCH_ROUNDS = 3
DIFFERENCE_LAGS = (1, 11)  # differences remove trends; the longer one shows a smooth cycle under noise
OUTLIER_LIMIT = 8  # in squared means of the square roots of absolute differences; about 5 standard deviations
MAX_P_VALUE = 1e-4
MIN_CALENDAR_STRENGTH = 0.02
MIN_SEARCHED_STRENGTH = 0.1  # higher, as the search selects among many periods


class Cycle(NamedTuple):
    period: int  # in bins
    strength: float  # the correlation between differences at the same phase of one history


class _Differences:
    """Standardized differences of shape (history, bin), from which detected cycles are subtracted."""

    def __init__(self, values: np.ndarray, lag: int) -> None:
        differences = values[:, lag:] - values[:, :-lag]
        self.lag = lag
        self.is_observed = np.isfinite(differences)
        differences = np.where(self.is_observed, differences, 0)
        counts = np.maximum(self.is_observed.sum(1, keepdims=True), 1)
        limits = OUTLIER_LIMIT * (np.sqrt(np.abs(differences)).sum(1, keepdims=True) / counts) ** 2
        clipped = differences.clip(-limits, limits)
        centered = (clipped - clipped.sum(1, keepdims=True) / counts) * self.is_observed
        scales = np.sqrt((centered**2).sum(1, keepdims=True) / counts)
        is_varying = scales > 1e-6 * limits  # the differences of a linear trend vary only by rounding
        self.is_observed &= is_varying
        self.residuals = centered / np.where(is_varying, scales, np.inf)
        self.subtracted_degrees = 0  # of freedom

    def _compute_phase_means(self, period: int) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the number of the residuals, of shape (history, phase)."""
        counts = _sum_by_phase(self.is_observed, period)
        return _sum_by_phase(self.residuals, period) / np.maximum(counts, 1), counts

    def measure_strength(self, period: int) -> float:
        """The intraclass correlation of the phases, or zero if an F test finds it insignificant."""
        means, counts = self._compute_phase_means(period)
        group_count = np.count_nonzero(counts)
        within_degrees = counts.sum() - group_count - self.subtracted_degrees
        if period < 2 * self.lag or within_degrees < 1:
            return 0.0
        between_squares = (counts * means**2).sum()
        within_variance = ((self.residuals**2).sum() - between_squares) / within_degrees
        ratio = between_squares / group_count / max(within_variance, 1e-6)
        correlation_length = 2 * self.lag  # overlapping differences are not independent
        if special.fdtrc(group_count / correlation_length, within_degrees / correlation_length, ratio) > MAX_P_VALUE:
            return 0.0
        return float((ratio - 1) / (ratio - 1 + counts.sum() / group_count))

    def subtract_cycle(self, period: int) -> None:
        means, counts = self._compute_phase_means(period)
        self.subtracted_degrees += int(np.count_nonzero(counts))
        self.residuals -= means[:, np.arange(self.residuals.shape[1]) % period] * self.is_observed

    def propose_period(self, max_period: int) -> int:
        """The period whose multiples have the most significant sum of autocovariances."""
        bin_count = self.residuals.shape[1]
        size = fft.next_fast_len(2 * bin_count, real=True)
        power = (np.abs(fft.rfft(self.residuals.astype(np.float32), size)) ** 2).sum(0)
        product_sums = fft.irfft(power, size)
        periods = np.arange(2 * self.lag, max_period + 1)
        multiple_counts = (bin_count - 1) // periods
        starts = multiple_counts.cumsum() - multiple_counts
        lags = periods.repeat(multiple_counts) * (np.arange(multiple_counts.sum()) - starts.repeat(multiple_counts) + 1)
        z_scores = np.add.reduceat(product_sums[lags], starts) / np.sqrt(np.add.reduceat(bin_count - lags, starts))
        return int(periods[z_scores.argmax()])


def _sum_by_phase(values: np.ndarray, period: int) -> np.ndarray:
    end = values.shape[1] // period * period
    sums = values[:, :end].reshape(len(values), -1, period).sum(1)
    sums[:, : values.shape[1] - end] += values[:, end:]
    return sums


def find_cycles(values: np.ndarray, calendar_periods: list[int]) -> list[Cycle]:
    """The cycles of `values`, of shape (history, bin) with NaN where missing, in ascending order of period.

    Other periods are searched only if none of the ascending `calendar_periods` is significant.
    """
    max_period = min(int(values.shape[1] / MIN_CYCLE_COUNT), MAX_PERIOD)
    views = [_Differences(values, lag) for lag in DIFFERENCE_LAGS if 2 * lag <= max_period]
    cycles = []
    for period in calendar_periods:
        if 2 <= period <= max_period:
            cycles += _extract_cycle(views, [period], MIN_CALENDAR_STRENGTH)
    if cycles or not views:
        return cycles
    for _ in range(MAX_SEARCH_ROUNDS):
        periods = sorted({view.propose_period(max_period) for view in views})
        new_cycles = _extract_cycle(views, periods, MIN_SEARCHED_STRENGTH)
        if not new_cycles:
            break
        cycles += new_cycles
    return sorted(cycles)


def _extract_cycle(views: list[_Differences], periods: list[int], min_strength: float) -> list[Cycle]:
    """The cycle of the first of `periods` that reaches `min_strength`, if any. It is subtracted from `views`."""
    for period in periods:
        strength = max(view.measure_strength(period) for view in views)
        if strength >= min_strength:
            for view in views:
                view.subtract_cycle(period)
            return [Cycle(period, strength)]
    return []
