"""Puts numbers on a common scale."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any, Self

import numpy as np

from tabseq.jit import compile_kernel
from tabseq.persistence.spec import Spec
from tabseq.preprocess.sampling import sample_indices

DEFAULT_LIMIT = 8.0
DEFAULT_MAX_EXCESS = 40.0  # reached at about 3e10 scales
NORMAL_DECILE_RANGE = 2.56  # from the 10% to the 90% quantile of a standard normal distribution
MIN_OBSERVED_FRACTION = 0.1  # of a sample, for its quantiles to be used
ROUNDING_TOLERANCE = 2e-15  # relative; a smaller difference between two values is a rounding error


@compile_kernel()
def find_column_ranges(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's minimum and maximum; inf and -inf without values. NumPy is slow on a narrow matrix."""
    minima = np.full(values.shape[1], np.inf)
    maxima = np.full(values.shape[1], -np.inf)
    for row in range(len(values)):
        for column in range(values.shape[1]):
            value = values[row, column]
            minima[column] = value if value < minima[column] else minima[column]
            maxima[column] = value if value > maxima[column] else maxima[column]
    return minima, maxima


def _measure_scale(values: np.ndarray) -> tuple[float, float]:
    """The median, and a scale from quantiles, which is zero if most values are equal. `values` has no NaN."""
    quantile_indices = (np.array([0.005, 0.1, 0.5, 0.9, 0.995]) * len(values)).astype(int)
    lower_tail, first_decile, median, last_decile, upper_tail = np.sort(values)[quantile_indices].tolist()
    if last_decile - first_decile <= ROUNDING_TOLERANCE * abs(median):
        return median, 0.0
    return median, max((last_decile - first_decile) / NORMAL_DECILE_RANGE, (upper_tail - lower_tail) / 50)


def fit_column(values: np.ndarray, sample_rows: np.ndarray | None = None) -> tuple[float, float]:
    """The center and the scale, from `sample_rows` unless those are mostly missing or mostly equal."""
    sample = values[sample_indices(len(values)) if sample_rows is None else sample_rows]
    observed = sample[~np.isnan(sample)]
    if len(observed) > MIN_OBSERVED_FRACTION * len(sample):
        center, scale = _measure_scale(observed)
        if scale:
            return center, scale
    observed = values[~np.isnan(values)].astype(np.float64)
    if not len(observed):
        return 0.0, 0.0
    center, scale = _measure_scale(observed)
    if scale:
        return center, scale
    deviations = np.abs(observed - center)
    deviations = deviations[deviations > ROUNDING_TOLERANCE * abs(center)]
    return center, float(np.median(deviations)) if len(deviations) else 0.0


@dataclass(frozen=True)
class Scaler:
    """Centers on the median and compresses the tails with asinh, so that one outlier can't dominate a column."""

    center: np.ndarray
    scale: np.ndarray  # zero for a constant column
    limit: float  # beyond plus or minus this, scaled values grow only by the logarithm of the excess
    max_excess: float  # zero clips them at the limit

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        """`values` has shape (row, column), with NaN where missing."""
        center = np.zeros(values.shape[1])
        scale = np.zeros(values.shape[1], np.float32)
        sample_rows = sample_indices(len(values))
        for index, column in enumerate(values.T):
            center[index], scale[index] = fit_column(column, sample_rows)
        return cls(center, scale, DEFAULT_LIMIT, DEFAULT_MAX_EXCESS)

    def transform(self, values: Any, array_module: ModuleType = np) -> Any:
        """`values` is an array of `array_module`, which is NumPy or, in an exported graph, PyTorch.

        The center is subtracted in float64, so the float32 result keeps small changes in large values.
        """
        with np.errstate(over="ignore", divide="ignore"):
            factor = np.where(self.scale > 1e-30, 0.5 / self.scale, 0)
            centered = values - array_module.asarray(self.center.astype(np.float64))
            scaled = array_module.asarray(centered, dtype=array_module.float32)
            scaled *= array_module.asarray(factor)
        array_module.asinh(scaled, out=scaled)
        scaled *= 2
        if array_module is not np:
            return self._compress_tails(scaled, array_module)
        is_outlier = (scaled > self.limit) | (scaled < -self.limit)
        scaled[is_outlier] = self._compress_tails(scaled[is_outlier], np)
        return scaled

    def _compress_tails(self, scaled: Any, array_module: ModuleType) -> Any:
        excess = array_module.clip(array_module.abs(scaled) - self.limit, 0.0, self.max_excess)
        tail = array_module.sign(scaled) * array_module.log1p(excess)
        return array_module.clip(scaled, -self.limit, self.limit) + tail

    def inverse_transform(self, scaled: np.ndarray) -> np.ndarray:
        clipped = scaled.clip(-self.limit, self.limit).astype(np.float64)
        return self.center + 2.0 * self.scale * np.sinh(clipped / 2)

    def to_spec(self) -> Spec:
        return {"center": self.center, "scale": self.scale, "limit": self.limit, "max_excess": self.max_excess}

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(spec["center"], spec["scale"], spec["limit"], spec["max_excess"])
