"""Moves predicted numbers and their intervals into their column's domain."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from tabseq.preprocess.domains import Domain, Observations, mark_grid_values, remove_rounding_errors
from tabseq.preprocess.imputation_rules import Bounds
from tabseq.sequences.observations import count_in_histories, mark_histories
from tabseq.sequences.steps import Steps

type Direction = Literal["down", "nearest", "up"]

ROUNDING_FUNCTIONS = {"down": np.floor, "nearest": np.rint, "up": np.ceil}
UNIT_DECIMALS = 6  # 0.29 * 100 is 28.999999999999996, which must not be rounded down to 28
MAX_OFF_GRID_FRACTION = 1 / 3  # of an entity's runs; one averaged value must not make all its fills fractional


@dataclass(frozen=True)
class Rounding:
    """One constraint of a domain."""

    round_values: Callable[[np.ndarray, Direction], np.ndarray]
    is_exempt: np.ndarray  # per step, whether its entity's observations violate the constraint


def constrain_quantiles(
    quantiles: np.ndarray, steps: Steps, observations: Observations, domain: Domain, bounds: Bounds | None, causal: bool
) -> list[np.ndarray]:
    """Per step, the interval's low end, the value and the high end, from `quantiles` of shape (step, 3).

    A constraint of `domain` is lifted for an entity whose own observations violate it. Explicit `bounds` never are.
    """
    observations = observations._replace(values=remove_rounding_errors(observations.values, domain.decimals))
    has_lower_value = mark_histories(steps, observations.step[observations.values < domain.lower_bound], causal)
    has_higher_value = mark_histories(steps, observations.step[observations.values > domain.upper_bound], causal)
    lower = np.where(has_lower_value, -np.inf, domain.lower_bound)
    upper = np.where(has_higher_value, np.inf, domain.upper_bound)
    roundings = _list_roundings(steps, observations, domain, causal)
    lower, upper = _round_bounds(*_override_bounds(lower, upper, bounds), roundings)

    low, median, high = quantiles.T
    values = _apply_roundings(median, roundings, "nearest").clip(lower, upper)
    # Rounding inward keeps the same valid values in the interval, and thereby its calibrated coverage.
    low = _apply_roundings(low, roundings, "up").clip(lower, values)
    high = _apply_roundings(high, roundings, "down").clip(values, upper)
    return [array + 0.0 for array in (low, values, high)]  # the addition turns -0.0 into 0.0


def _override_bounds(lower: np.ndarray, upper: np.ndarray, bounds: Bounds | None) -> tuple[np.ndarray, np.ndarray]:
    """An explicit bound replaces the inferred one, and takes precedence over the opposite one if they cross."""
    explicit_lower, explicit_upper = bounds or (None, None)
    if explicit_lower is not None:
        lower = np.full_like(lower, explicit_lower)
        upper = np.maximum(upper, lower)
    if explicit_upper is not None:
        upper = np.full_like(upper, explicit_upper)
        lower = np.minimum(lower, upper)
    return lower, upper


def _round_bounds(lower: np.ndarray, upper: np.ndarray, roundings: list[Rounding]) -> tuple[np.ndarray, np.ndarray]:
    """The outermost valid values within the bounds, or the bounds themselves if there is none."""
    valid_lower = _apply_roundings(lower, roundings, "up")
    valid_upper = _apply_roundings(upper, roundings, "down")
    has_valid_value = valid_lower <= valid_upper
    return np.where(has_valid_value, valid_lower, lower), np.where(has_valid_value, valid_upper, upper)


def _list_roundings(steps: Steps, observations: Observations, domain: Domain, causal: bool) -> list[Rounding]:
    """From the finest to the coarsest, so that an entity with a 7 among the values 0, 5 and 10 still gets integers."""
    is_run_start = observations.mark_run_starts()
    run_values = observations.values[is_run_start]
    run_steps = observations.step[is_run_start]
    run_counts = count_in_histories(steps, run_steps, causal)
    roundings = []
    if domain.decimals is not None:
        for multiple in sorted({1, domain.multiple}):
            off_grid_steps = run_steps[~mark_grid_values(run_values, domain.decimals, multiple)]
            is_exempt = count_in_histories(steps, off_grid_steps, causal) > MAX_OFF_GRID_FRACTION * run_counts
            roundings.append(Rounding(partial(_round_to_grid, domain.decimals, multiple), is_exempt))
    if domain.discrete_values is not None:
        is_exempt = mark_histories(steps, run_steps[~np.isin(run_values, domain.discrete_values)], causal)
        roundings.append(Rounding(partial(_round_to_discrete_values, domain.discrete_values), is_exempt))
    return roundings


def _apply_roundings(values: np.ndarray, roundings: list[Rounding], direction: Direction) -> np.ndarray:
    """The result of the coarsest rounding that applies. A rounding returns NaN for a value outside its range."""
    result = values
    for rounding in roundings:
        rounded = rounding.round_values(values, direction)
        result = np.where(rounding.is_exempt | np.isnan(rounded), result, rounded)
    return result


def _round_to_grid(decimals: int, multiple: int, values: np.ndarray, direction: Direction) -> np.ndarray:
    units = (values * 10**decimals / multiple).round(UNIT_DECIMALS)
    return ROUNDING_FUNCTIONS[direction](units) * multiple / 10**decimals


def _round_to_discrete_values(discrete_values: np.ndarray, values: np.ndarray, direction: Direction) -> np.ndarray:
    positions = np.interp(values, discrete_values, np.arange(len(discrete_values)))
    indices = ROUNDING_FUNCTIONS[direction](np.nan_to_num(positions)).astype(np.int64)
    is_in_range = (discrete_values[0] <= values) & (values <= discrete_values[-1])
    return np.where(is_in_range, discrete_values[indices], np.nan)
