"""The fraction of the lag-feature trees' error that a model removes, and its interval from a paired bootstrap."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tabseq.validation.metrics import WeightedError

BOOTSTRAP_SAMPLE_COUNT = 400

type ErrorFunctions = Mapping[str, Sequence[WeightedError]]  # by model, one for each seed
type Errors = dict[str, np.ndarray]  # by model, its error in each sample, summed over the seeds


@dataclass(frozen=True)
class PairedErrors:
    """The errors of several models on the same rows, and on the same bootstrap samples of them."""

    observed: Errors
    resampled: Errors

    @classmethod
    def measure_errors(cls, functions: ErrorFunctions, weights: np.ndarray, row_units: np.ndarray, seed: int) -> Self:
        """`row_units` numbers the units that are resampled. Rows of one unit are correlated."""
        samples = (weights * counts for counts in _draw_bootstrap_counts(row_units, seed))
        return cls(_compute_total_errors(functions, [weights]), _compute_total_errors(functions, samples))

    def compute_gain(self, name: str, baseline_name: str) -> float:
        return _compute_gains(self.observed[name], self.observed[baseline_name]).item()

    def compute_interval(self, name: str, baseline_name: str) -> tuple[float, float]:
        """The gain's 95% interval."""
        gains = _compute_gains(self.resampled[name], self.resampled[baseline_name])
        lower, upper = np.nanquantile(gains, [0.025, 0.975]).tolist()
        return lower, upper

    def is_significantly_better(self, name: str, baseline_name: str, critical_z_score: float) -> bool:
        reduction = (self.observed[baseline_name] - self.observed[name]).item()
        standard_error = np.nanstd(self.resampled[baseline_name] - self.resampled[name])
        return bool(reduction > critical_z_score * standard_error)


def describe_gain(gain: float, interval: tuple[float, float]) -> str:
    """The end of a sentence whose subject is the model."""
    lower, upper = interval
    direction = "less" if gain >= 0 else "more"
    return (
        f"has {abs(gain):.1%} {direction} error than the lag-feature trees "
        f"(95% interval of the gain: {lower:+.1%} to {upper:+.1%})."
    )


def _draw_bootstrap_counts(row_units: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """For each sample of a cluster bootstrap, how many times each row's unit was drawn."""
    rng = np.random.default_rng(seed)
    unit_count = row_units.max() + 1
    probabilities = np.full(unit_count, 1 / unit_count)
    for _ in range(BOOTSTRAP_SAMPLE_COUNT):
        yield rng.multinomial(unit_count, probabilities)[row_units]


def _compute_total_errors(functions: ErrorFunctions, samples: Iterable[np.ndarray]) -> Errors:
    """`samples` holds row weights."""
    errors = [
        [sum(compute_error(weights) for compute_error in seed_functions) for seed_functions in functions.values()]
        for weights in samples
    ]
    return dict(zip(functions, np.transpose(errors), strict=True))


def _compute_gains(errors: np.ndarray, baseline_errors: np.ndarray) -> np.ndarray:
    denominators = np.maximum(baseline_errors, errors * 1e-3).clip(1e-12)  # positive even for a perfect baseline
    return (baseline_errors - errors) / denominators
