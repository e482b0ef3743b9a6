"""Measures how each number changes between nearby observations.

Masks can't teach an imputer about times that are nearer to an observation than the next observation is. It
extrapolates to those as for a random walk with noise, whose parameters are measured here.
"""

from typing import NamedTuple

import numpy as np
import torch

from tabseq.nn.batch import Batch
from tabseq.nn.value_head import ValueHead

MIN_GAP_QUANTILE = 0.01
MIN_PAIR_COUNT = 30  # a column with fewer pairs of observations is not extrapolated
NOISE_ERROR_FRACTION = 0.7  # of the noise's variance in a change, which is twice its own, an imputed value's error has
NOISE_AGE_LIMITS = (0.01, 1e4)  # in multiples of the column's `min_gap`


class Variogram(NamedTuple):
    """`ValueHead` describes the fields. The defaults leave predictions unchanged."""

    min_gap: float = 0.0
    noise_age: float = 1.0


def fit_variograms(head: ValueHead, steps: Batch, entity: np.ndarray) -> None:
    """Set the buffers of `head` before training. `entity` holds each step's."""
    gaps = steps.gap.cpu().numpy()
    times = gaps.cumsum(dtype=np.float64)
    variograms = [measure_variogram(values, times, entity) for values in steps.values.cpu().numpy().T]
    head.min_gap.copy_(torch.tensor([variogram.min_gap for variogram in variograms]))
    head.noise_age.copy_(torch.tensor([variogram.noise_age for variogram in variograms]))
    step_gaps = gaps[1:][np.diff(entity) == 0]
    if len(step_gaps):
        head.min_step_gap.fill_(float(np.quantile(step_gaps, MIN_GAP_QUANTILE)))


def measure_variogram(values: np.ndarray, times: np.ndarray, entity: np.ndarray) -> Variogram:
    """Fit a line through the variances of the changes over one and over two observations."""
    steps = np.flatnonzero(~np.isnan(values))
    near_changes, near_gaps = _measure_changes(values[steps], times[steps], entity[steps], lag=1)
    far_changes, far_gaps = _measure_changes(values[steps], times[steps], entity[steps], lag=2)
    min_gap = float(np.quantile(near_gaps, MIN_GAP_QUANTILE)) if len(far_gaps) >= MIN_PAIR_COUNT else 0
    if not min_gap:
        return Variogram()
    near_variance, far_variance = (np.abs(changes).mean() ** 2 for changes in (near_changes, far_changes))
    near_gap, far_gap = (np.sqrt(gaps).mean() ** 2 for gaps in (near_gaps, far_gaps))
    if far_variance <= near_variance or far_gap <= near_gap:
        return Variogram(min_gap, min_gap * NOISE_AGE_LIMITS[1])
    slope = (far_variance - near_variance) / (far_gap - near_gap)
    noise_age = NOISE_ERROR_FRACTION * (near_variance / slope - near_gap)
    return Variogram(min_gap, min_gap * float(np.clip(noise_age / min_gap, *NOISE_AGE_LIMITS)))


def _measure_changes(
    values: np.ndarray, times: np.ndarray, entity: np.ndarray, lag: int
) -> tuple[np.ndarray, np.ndarray]:
    """The changes of value and of time over `lag` observations of one entity."""
    is_pair = entity[lag:] == entity[:-lag]
    return (values[lag:] - values[:-lag])[is_pair], (times[lag:] - times[:-lag])[is_pair]
