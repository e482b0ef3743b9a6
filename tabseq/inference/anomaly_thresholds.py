"""Chooses the thresholds that later, normal events exceed at given rates."""

import numpy as np

BLOCK_COUNT = 12
STANDARD_ERROR_COUNT = 2  # of the upper confidence bound on a rate
MAX_RATE_RATIO = 1.5  # of that bound to the requested rate
MIN_EXCEEDANCE_COUNT = 10  # a quantile with fewer scores above it is also extrapolated
MIN_VALIDATION_EXCEEDANCE_COUNT = 30


def fit_thresholds(scores: np.ndarray, times: np.ndarray, is_validation: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """One threshold for each of the ascending `rates`. The other arrays are per event, sorted by entity and time.

    The validation events alone are too few for an extreme quantile, since alarms come in clusters. So all events
    count, and the validation events measure only how much the others understate the rate.
    """
    candidates = _estimate_quantiles(scores, rates)
    uncertainty = np.maximum(
        _measure_relative_errors(scores, candidates),  # between entities
        _measure_relative_errors(scores[np.argsort(times, kind="stable")], candidates),  # between periods
    )
    bound_ratios = np.maximum((1 + STANDARD_ERROR_COUNT * uncertainty) / MAX_RATE_RATIO, 1)
    later_rates = np.maximum.accumulate(rates * bound_ratios * _measure_overfitting(scores, is_validation, rates))
    return np.interp(np.log(rates), np.log(later_rates), candidates)


def _estimate_quantiles(scores: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """A score is minus the log of a probability, so its tail is at least as heavy as a unit exponential's."""
    anchor_rates = np.clip(MIN_EXCEEDANCE_COUNT / len(scores), rates, 1)
    extrapolated = np.quantile(scores, 1 - anchor_rates) + np.log(anchor_rates / rates)
    return np.maximum(np.quantile(scores, 1 - rates), extrapolated)


def _compute_exceedance_rates(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return 1 - np.searchsorted(np.sort(scores), thresholds, side="right") / len(scores)


def _measure_relative_errors(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Per threshold, its rate's standard error between blocks of consecutive scores, as a fraction of that rate."""
    blocks = np.array_split(scores, BLOCK_COUNT)
    block_rates = np.array([_compute_exceedance_rates(block, thresholds) for block in blocks])
    mean_rates = block_rates.mean(0)
    standard_errors = block_rates.std(0, ddof=1) / np.sqrt(BLOCK_COUNT)
    return np.divide(standard_errors, mean_rates, out=np.ones(len(thresholds)), where=mean_rates > 0)


def _measure_overfitting(scores: np.ndarray, is_validation: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Per rate, the ratio of the validation events' exceedance rate to that of all events; at least one."""
    validation_scores = scores[is_validation]
    measurable_rates = np.clip(MIN_VALIDATION_EXCEEDANCE_COUNT / len(validation_scores), rates, 1)
    thresholds = np.quantile(validation_scores, 1 - measurable_rates)
    overall_rates = _compute_exceedance_rates(scores, thresholds).clip(1 / len(scores))
    return np.maximum(_compute_exceedance_rates(validation_scores, thresholds) / overall_rates, 1)
