"""A log's distribution as fractions of its steps, against which a later log is checked for drift."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from tabseq.persistence.spec import Spec
from tabseq.preprocess.sampling import SAMPLE_SIZE, sample_indices
from tabseq.preprocess.scaling import find_column_ranges
from tabseq.preprocess.schema import Schema
from tabseq.preprocess.vocabulary import MIN_CATEGORY_COUNT
from tabseq.sequences.measurements import (
    GAPS,
    MISSING,
    OUT_OF_RANGE,
    UNSEEN,
    VALUES,
    Conditions,
    Measurement,
    StepGroups,
)
from tabseq.sequences.steps import Steps
from tabseq.sequences.turnover import measure_category_turnover

QUANTILES = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
DEFAULT_CATEGORY_COUNT = 8
DEFAULT_MIN_CLUSTER_COUNT = 40
MIN_SAMPLED_VALUE_COUNT = 1000  # a number with fewer values in a sample of steps is sampled separately
PERIOD_COUNT = 48  # each has about the same number of steps
RANGE_TAIL_FRACTION = 0.001  # of the values at either end, which may be outliers and don't set the range
MIN_RANGE_MARGIN = 0.1  # as a fraction of the range


class _StepSample(NamedTuple):
    steps: Steps
    sparse_steps: dict[int, Steps]  # by the index of a number that is rare in `steps`, a sample of those that have it
    start_time: float  # of the entire log

    @classmethod
    def draw_sample(cls, schema: Schema, steps: Steps, size: int) -> "_StepSample":
        start_time = float(steps.time.min(initial=np.inf))
        if len(steps) <= size:
            return cls(steps, {}, start_time)
        sample = steps[sample_indices(len(steps), size)]
        value_counts = np.count_nonzero(~np.isnan(sample.values[:, : len(schema.number_names)]), axis=0)
        sparse_steps = {}
        for index in np.flatnonzero(value_counts < MIN_SAMPLED_VALUE_COUNT).tolist():
            observed_steps = np.flatnonzero(~np.isnan(steps.values[:, index]))
            if len(observed_steps) > value_counts[index]:
                sampled_indices = sample_indices(len(observed_steps), MIN_SAMPLED_VALUE_COUNT)
                sparse_steps[index] = steps[observed_steps[sampled_indices]]
        return cls(sample, sparse_steps, start_time)


@dataclass(frozen=True)
class Profile:
    quantiles: np.ndarray  # (each number and then the gap, quantile)
    category_count: int  # how many of a column's most frequent categories are measured
    min_cluster_count: int  # with fewer entities, this many periods of time are the clusters
    constants: dict[str, float]  # the numbers that had only one value in the training log
    ranges: np.ndarray  # (number, 2): a value outside these bounds is far from the training values
    turnover: dict[str, float]  # by category column, the fraction of the latest events whose category was new
    period_bounds: np.ndarray  # ascending times, from the training log's first to its last
    measurements: list[Measurement]  # of the training log

    @property
    def has_periods(self) -> bool:
        """A model of format 2 has no periods, ranges or turnover."""
        return len(self.period_bounds) > 0

    @classmethod
    def fit(cls, schema: Schema, steps: Steps) -> "Profile":
        sample = _StepSample.draw_sample(schema, steps, SAMPLE_SIZE)
        columns = _get_numeric_columns(schema, sample.steps)
        for index, sparse_steps in sample.sparse_steps.items():
            columns[index] = sparse_steps.values[:, index]
        profile = cls(
            quantiles=np.array([_compute_quantiles(column) for column in columns]),
            category_count=DEFAULT_CATEGORY_COUNT,
            min_cluster_count=DEFAULT_MIN_CLUSTER_COUNT,
            constants=_find_constants(schema, steps),
            ranges=np.array([_compute_range(column) for column in columns[:-1]]).reshape(-1, 2),
            turnover=dict(zip(schema.category_names, measure_category_turnover(schema, steps).tolist(), strict=True)),
            period_bounds=_compute_period_bounds(sample.steps.time),
            measurements=[],
        )
        # A category that only just got a code would as likely have none in a new sample.
        is_rare = np.bincount(steps.codes, steps.weights, schema.code_offsets[-1]) <= MIN_CATEGORY_COUNT
        return replace(profile, measurements=profile._measure_sample(schema, sample, is_rare))

    def measure_steps(self, schema: Schema, steps: Steps) -> list[Measurement]:
        """The measurements of another log, in the order of `measurements`."""
        sample = _StepSample.draw_sample(schema, steps, 10 * SAMPLE_SIZE)
        return self._measure_sample(schema, sample, np.zeros(schema.code_offsets[-1], bool))

    def measure_constant_changes(self, schema: Schema, steps: Steps) -> dict[str, float]:
        """For each of `constants`, the fraction of the steps with a value in which it differs. This is no sample."""
        fractions = {}
        for name, constant in self.constants.items():
            column = steps.values[:, schema.number_names.index(name)]
            observed = column[~np.isnan(column)]
            fractions[name] = int(np.count_nonzero(observed != constant)) / max(len(observed), 1)
        return fractions

    def _measure_sample(self, schema: Schema, sample: _StepSample, is_rare: np.ndarray) -> list[Measurement]:
        steps, groups = self._group_steps(sample.steps)
        measurements = {
            (conditions.column, conditions.aspect): Measurement.measure_conditions(conditions, groups)
            for conditions in self._evaluate_conditions(schema, steps, sample.start_time, is_rare)
        }
        for index, sparse_steps in sample.sparse_steps.items():
            steps, groups = self._group_steps(sparse_steps)
            for conditions in self._evaluate_number(schema, steps.values[:, index], index):
                measurements[conditions.column, conditions.aspect] = Measurement.measure_conditions(conditions, groups)
        return list(measurements.values())

    def _group_steps(self, steps: Steps) -> tuple[Steps, StepGroups]:
        """The steps in the order of their clusters, with those clusters and their periods."""
        cluster = steps.entity
        if np.count_nonzero(np.diff(cluster)) + 1 < self.min_cluster_count:
            steps = steps[np.argsort(steps.time, kind="stable")]
            cluster = np.arange(len(steps)) * self.min_cluster_count // len(steps)
        inner_bounds = self.period_bounds[1:-1]
        periods = np.searchsorted(inner_bounds, steps.time, side="right")
        return steps, StepGroups(np.flatnonzero(np.diff(cluster, prepend=-1)), periods, len(inner_bounds) + 1)

    def _evaluate_number(self, schema: Schema, column: np.ndarray, index: int) -> Iterator[Conditions]:
        name = schema.number_names[index]
        is_observed = ~np.isnan(column)
        yield Conditions(name, VALUES, is_observed, _compare_with_quantiles(column, self.quantiles[index]))
        if self.has_periods:
            lower_bound, upper_bound = self.ranges[index]
            yield Conditions(name, OUT_OF_RANGE, is_observed, ((column < lower_bound) | (column > upper_bound))[None])

    def _evaluate_gaps(self, steps: Steps, start_time: float) -> Conditions:
        is_below = _compare_with_quantiles(steps.gap, self.quantiles[-1])
        if not self.has_periods:
            return Conditions(None, GAPS, ~np.isnan(steps.gap), is_below)
        # A short log has no long gaps. So a step counts, even without a gap, if the log could hold one of this length.
        is_counted = steps.time - start_time >= np.tile(self.quantiles[-1], 2)[:, None]
        return Conditions(None, GAPS, is_counted, is_below)

    def _evaluate_conditions(
        self, schema: Schema, steps: Steps, start_time: float, is_rare: np.ndarray
    ) -> Iterator[Conditions]:
        all_steps = np.ones(len(steps), bool)
        for index, column in enumerate(_get_numeric_columns(schema, steps)[:-1]):
            yield from self._evaluate_number(schema, column, index)
            yield Conditions(schema.number_names[index], MISSING, all_steps, np.isnan(column)[None])
        yield self._evaluate_gaps(steps, start_time)
        # The rare code wins a tie for the mode, so one unseen category would count for an entire large step.
        step_codes = steps.draw_codes(np.random.default_rng(0)) if self.has_periods else steps.compute_modes()
        for index, codes in enumerate(step_codes.T):
            name = schema.category_names[index]
            rare_code = schema.code_offsets[index]
            frequent_codes = rare_code + 1 + np.arange(self.category_count)
            yield Conditions(name, VALUES, codes >= 0, (codes == frequent_codes[:, None]) & ~is_rare[codes])
            yield Conditions(name, UNSEEN, codes >= 0, ((codes == rare_code) | is_rare[codes])[None])
            yield Conditions(name, MISSING, all_steps, (codes < 0)[None])

    def to_spec(self) -> Spec:
        return {
            "quantiles": self.quantiles,
            "category_count": self.category_count,
            "min_cluster_count": self.min_cluster_count,
            "constants": [{"column": name, "value": value} for name, value in self.constants.items()],
            "ranges": self.ranges,
            "turnover": [{"column": name, "value": value} for name, value in self.turnover.items()],
            "period_bounds": self.period_bounds,
            "measurements": [measurement.to_spec() for measurement in self.measurements],
        }

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(
            quantiles=spec["quantiles"],
            category_count=spec["category_count"],
            min_cluster_count=spec["min_cluster_count"],
            constants={item["column"]: item["value"] for item in spec["constants"]},
            ranges=spec["ranges"],
            turnover={item["column"]: item["value"] for item in spec["turnover"]},
            period_bounds=spec["period_bounds"],
            measurements=[Measurement.from_spec(measurement) for measurement in spec["measurements"]],
        )


def _get_numeric_columns(schema: Schema, steps: Steps) -> list[np.ndarray]:
    return [*np.ascontiguousarray(steps.values[:, : len(schema.number_names)].T), steps.gap]


def _compute_quantiles(column: np.ndarray) -> np.ndarray:
    observed = column[~np.isnan(column)]
    return np.quantile(observed, QUANTILES, method="lower") if len(observed) else np.zeros_like(QUANTILES)


def _compute_range(column: np.ndarray) -> tuple[float, float]:
    """Each bound is twice as far from the median as the extreme values are, but not negative unless a value is."""
    observed = column[~np.isnan(column)]
    if not len(observed):
        return -np.inf, np.inf
    fractions = [RANGE_TAIL_FRACTION, 0.5, 1 - RANGE_TAIL_FRACTION]
    low, median, high = np.quantile(observed, fractions, method="nearest").tolist()
    min_margin = MIN_RANGE_MARGIN * (high - low)
    lower_bound = low - max(median - low, min_margin)
    upper_bound = high + max(high - median, min_margin)
    return (lower_bound if low < 0 else max(lower_bound, 0.0)), upper_bound


def _compute_period_bounds(times: np.ndarray) -> np.ndarray:
    """At least two bounds. The last period includes its end."""
    if not len(times):
        return np.zeros(2)
    starts = np.quantile(times, np.arange(PERIOD_COUNT) / PERIOD_COUNT, method="lower")
    return np.append(np.unique(starts), times.max())


def _find_constants(schema: Schema, steps: Steps) -> dict[str, float]:
    """From all `steps`, since a sample may miss rare values, and the schema may be from an earlier fit."""
    minima, maxima = find_column_ranges(steps.values)
    return {
        name: float(minima[index]) for index, name in enumerate(schema.number_names) if minima[index] == maxima[index]
    }


def _compare_with_quantiles(column: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    # Both comparisons, so that a shift in either direction from a frequent value is detected.
    return np.vstack([column <= quantiles[:, None], column < quantiles[:, None]])
