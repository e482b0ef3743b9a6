"""Infers a column's domain, which is the set of its valid values, from its training values."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from tabseq.persistence.spec import Spec

MAX_DECIMALS = 6
MIN_GRID_FRACTION = 0.99  # of the runs; real logs have a few mistyped values
MIN_INTEGER_FRACTION = 0.95  # lower, since a resampled score also has the means of some bins
FLOAT32_TOLERANCE = 2**-23  # relative
MAX_GRID_TOLERANCE = 0.01  # in units of the last decimal
MAX_EXACT_INTEGER = 2**53
MIN_VALUES_FOR_MULTIPLE = 10  # fewer distinct values may share a divisor by chance

MAX_DISCRETE_VALUES = 32
MAX_TRENDING_DISCRETE_VALUES = 10  # more values with a trend are a counter, and fewer are stages
MAX_UNSEEN_PROBABILITY = 0.05  # the Good-Turing estimate that the next run has a new value

MIN_TREND_CORRELATION = 0.5  # with time, within entities
MIN_SATURATED_RUNS = 5
MIN_SATURATION_RATIO = 2  # of the counts of the extreme value and of the adjacent one
MIN_EDGE_RUNS = 20
EDGE_FRACTION = 0.01  # of the runs
SHOULDER_RATIO = 10  # of the shoulder's run count to the edge's
MAX_EDGE_WIDTH = 0.2  # relative to the shoulder's; about 0.11 for a uniform distribution, and 0.8 for a normal one
NATURAL_LIMITS = (1.0, 100.0)  # of a fraction and of a percentage
MIN_LIMIT_FRACTION = 0.9

MAX_FLAG_FRACTION = 0.75  # of the steps; a single value that is observed more often is a constant with gaps


class Observations(NamedTuple):
    """One column's non-null values, one for each event, sorted by entity and time. A category is its code."""

    values: np.ndarray
    step: np.ndarray
    entity: np.ndarray
    time: np.ndarray

    def mark_run_starts(self) -> np.ndarray:
        """A run of equal values counts once, so that an entity's persistent value is one piece of evidence."""
        return (np.diff(self.values, prepend=np.nan) != 0) | (np.diff(self.entity, prepend=-1) != 0)


@dataclass(frozen=True)
class Domain:
    """For a categorical column, only the last two fields apply."""

    lower_bound: float = -math.inf
    upper_bound: float = math.inf
    decimals: int | None = None  # None for a continuous column
    multiple: int = 1  # in units of the last decimal: half points have `decimals=1` and `multiple=5`
    discrete_values: np.ndarray | None = None  # sorted
    only_value: float | None = None  # of a column with one distinct value
    is_presence_flag: bool = False

    @classmethod
    def fit(cls, observations: Observations, step_count: int, is_numeric: bool) -> Self:
        values = observations.values
        if not len(values):
            return cls()
        is_run_start = observations.mark_run_starts()
        decimals = _find_decimals(values[is_run_start]) if is_numeric else None
        values = remove_rounding_errors(values, decimals)
        only_value = float(values[0]) if values.min() == values.max() else None
        observed_step_count = np.count_nonzero(np.diff(observations.step)) + 1
        is_presence_flag = only_value is not None and bool(observed_step_count < MAX_FLAG_FRACTION * step_count)
        if not is_numeric:
            return cls(only_value=only_value, is_presence_flag=is_presence_flag)

        run_values = np.sort(values[is_run_start])
        distinct_values, run_counts = np.unique(run_values, return_counts=True)
        if decimals is not None:
            is_on_grid = mark_grid_values(distinct_values, decimals)
            distinct_values = distinct_values[is_on_grid]
            run_counts = run_counts[is_on_grid]
        unseen_probability = np.count_nonzero(run_counts == 1) / len(run_values)
        is_discrete = len(distinct_values) <= MAX_DISCRETE_VALUES and unseen_probability <= MAX_UNSEEN_PROBABILITY
        discrete_count = len(distinct_values) if is_discrete else None
        trend = _measure_trend(observations)
        return cls(
            lower_bound=0.0 - _find_upper_bound(-values, -run_values[::-1], discrete_count, -trend),
            upper_bound=_find_upper_bound(values, run_values, discrete_count, trend),
            decimals=decimals,
            multiple=_find_multiple(distinct_values, decimals),
            discrete_values=distinct_values if is_discrete else None,
            only_value=only_value,
            is_presence_flag=is_presence_flag,
        )


def domains_to_spec(domains: dict[str, Domain]) -> list[Spec]:
    return [{"column": name, "domain": dict(vars(domain))} for name, domain in domains.items()]


def domains_from_spec(spec: list[Spec]) -> dict[str, Domain]:
    return {item["column"]: Domain(**item["domain"]) for item in spec}


def mark_grid_values(values: np.ndarray, decimals: int, multiple: int = 1) -> np.ndarray:
    """Whether each value is a multiple of `multiple / 10**decimals`, up to the rounding error of float32."""
    units = values * 10**decimals
    errors = np.abs(units - np.rint(units / multiple) * multiple)
    return errors <= np.minimum(FLOAT32_TOLERANCE * np.abs(units), MAX_GRID_TOLERANCE)


def remove_rounding_errors(values: np.ndarray, decimals: int | None) -> np.ndarray:
    """Make a value such as 0.21 compare equal, whether it was stored as float32 or float64."""
    if decimals is None:
        return values
    return np.where(mark_grid_values(values, decimals), values.round(decimals), values)


def _find_decimals(run_values: np.ndarray) -> int | None:
    for decimals in range(MAX_DECIMALS + 1):
        min_fraction = MIN_GRID_FRACTION if decimals else MIN_INTEGER_FRACTION
        if mark_grid_values(run_values, decimals).mean() >= min_fraction:
            return decimals
    return None


def _find_multiple(distinct_values: np.ndarray, decimals: int | None) -> int:
    if decimals is None:
        return 1
    units = np.rint(distinct_values * 10**decimals)
    if len(units) < MIN_VALUES_FOR_MULTIPLE or np.abs(units).max() > MAX_EXACT_INTEGER:
        return 1
    return int(np.gcd.reduce(units.astype(np.int64)))


def _measure_trend(observations: Observations) -> float:
    """The correlation of values and times, after subtracting each entity's means."""
    entity = observations.entity
    counts = np.bincount(entity).clip(1)
    values, times = (
        array - (np.bincount(entity, array) / counts)[entity] for array in (observations.values, observations.time)
    )
    norm = np.linalg.norm(values) * np.linalg.norm(times)
    return float(values @ times / norm) if norm else 0.0


def _find_upper_bound(values: np.ndarray, run_values: np.ndarray, discrete_count: int | None, trend: float) -> float:
    """Infinite if none is evident. `run_values` is sorted, and `discrete_count` is None unless it is discrete."""
    maximum = float(run_values[-1])
    has_trend = abs(trend) > MIN_TREND_CORRELATION
    is_rising = has_trend and trend > 0
    is_score = discrete_count is not None and (not has_trend or discrete_count <= MAX_TRENDING_DISCRETE_VALUES)
    if is_score or _is_saturated(values, run_values) or (not has_trend and _has_sharp_edge(run_values)):
        return maximum
    if maximum <= 0:
        return 0.0
    for limit in NATURAL_LIMITS:
        is_near_limit = maximum == limit or (not is_rising and MIN_LIMIT_FRACTION * limit <= maximum < limit)
        if is_near_limit and run_values[0] >= -limit:
            return limit
    return math.inf


def _is_saturated(values: np.ndarray, run_values: np.ndarray) -> bool:
    """Whether the maximum is reached repeatedly, and is much more frequent than the next value."""
    maximum = run_values[-1]
    first_run = np.searchsorted(run_values, maximum)
    if not first_run or len(run_values) - first_run < MIN_SATURATED_RUNS:
        return False
    adjacent_count = np.count_nonzero(values == run_values[first_run - 1])
    return bool(np.count_nonzero(values == maximum) > MIN_SATURATION_RATIO * adjacent_count)


def _has_sharp_edge(run_values: np.ndarray) -> bool:
    """Whether the density ends at the maximum without a tail. The shoulder is the range next to that edge."""
    edge_count = max(MIN_EDGE_RUNS, int(EDGE_FRACTION * len(run_values)))
    shoulder_count = SHOULDER_RATIO * edge_count
    if len(run_values) < shoulder_count:
        return False
    edge_width = run_values[-1] - run_values[-edge_count]
    shoulder_width = run_values[-edge_count] - run_values[-shoulder_count]
    return bool(edge_width <= MAX_EDGE_WIDTH * shoulder_width)
