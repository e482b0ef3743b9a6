"""Scores what a network can't learn from its training data, because that has few or no examples of it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import stats

from tabseq.jit import compile_kernel
from tabseq.persistence.spec import Spec
from tabseq.preprocess.baselines import ColumnStatistics
from tabseq.preprocess.local_scaling import LocalScaler, measure_column
from tabseq.preprocess.sampling import sample_indices
from tabseq.preprocess.schema import Schema
from tabseq.sequences.steps import Steps
from tabseq.sequences.turnover import measure_category_turnover

UNSEEN_COUNT = 0.01  # the pseudo-count of an outcome that never occurred
MAX_RARE_FRACTION = 0.001  # where the rare code is more frequent, the network alone scores it
MIN_TIED_CELLS_PER_STEP = 0.05
MAX_EVENT_SCALE_RATIO = 30  # of the scale of tied events to that of the steps' means
MIN_TREND_CORRELATION = 0.75  # of a column's ranks with those of the times
MIN_TREND_VALUE_COUNT = 20
TREND_RANGE = 20  # in scales from the center: where an entity's first value may be in a column with a trend
DEFAULT_VALUE_LIMIT = 40.0
DEFAULT_DEPARTURE_DISTANCE = 4.0
DEFAULT_BURST_RATIO = 6.0
DEFAULT_BURST_GAIN = 0.25


@dataclass(frozen=True)
class AnomalyRules:
    """A departure is a value of a constant column that differs from both that constant and its entity's baseline."""

    value_limit: float  # of a scaled value that is scored
    departure_distance: float  # from the baseline, in scaled units
    departure_surprises: np.ndarray  # per value, in nats: minus the log of the frequency of departures in training
    departure_scales: np.ndarray  # per value, their typical size, or zero if there were none
    rare_surprises: np.ndarray  # per category column, the least surprise of a rare or unseen category
    max_rare_surprises: np.ndarray  # and the greatest, which is low where new categories keep appearing
    typical_log_count: float  # of a step's events
    burst_ratio: float  # a step with this many times its entity's usual number of events has a surprise of one
    burst_gain: float  # the weight of a step in that usual number

    @classmethod
    def fit(cls, schema: Schema, scaler: LocalScaler, steps: Steps) -> Self:
        departures = np.array([_measure_departures(scaler, column, steps) for column in scaler.columns]).reshape(-1, 2)
        with np.errstate(divide="ignore"):
            max_rare_surprises = -np.log(measure_category_turnover(schema, steps))
        return cls(
            value_limit=DEFAULT_VALUE_LIMIT,
            departure_distance=DEFAULT_DEPARTURE_DISTANCE,
            departure_surprises=departures[:, 0],
            departure_scales=departures[:, 1],
            rare_surprises=_measure_rare_surprises(schema, steps),
            max_rare_surprises=max_rare_surprises,
            typical_log_count=float(np.log(steps.event_counts).mean()),
            burst_ratio=DEFAULT_BURST_RATIO,
            burst_gain=DEFAULT_BURST_GAIN,
        )

    def score_departures(self, column: ColumnStatistics, values: np.ndarray, scaled: np.ndarray) -> np.ndarray:
        """The surprise of each event's value in a constant column, in nats."""
        surprises = np.full(len(values), self.departure_surprises[column.value_index])
        if departure_scale := self.departure_scales[column.value_index]:
            surprises += np.log1p(np.abs(values - column.center) / departure_scale)
        return np.where(np.abs(scaled) > self.departure_distance, surprises, 0)

    def score_bursts(self, event_counts: np.ndarray, slots: np.ndarray, usual_excesses: np.ndarray) -> np.ndarray:
        """The surprise of each step's number of events. `usual_excesses` is each slot's state, and is updated."""
        excesses = np.log(event_counts) - self.typical_log_count
        return _subtract_moving_mean(excesses, slots, self.burst_gain, usual_excesses).clip(0) / np.log(
            self.burst_ratio
        )

    def to_spec(self) -> Spec:
        return dict(vars(self))

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(**spec)


def widen_to_events(scaler: LocalScaler, steps: Steps) -> LocalScaler:
    """Where tied events cancel, as a debit and its credit do, use their scale instead of that of the steps' means."""
    cell_entity = np.repeat(steps.entity, np.diff(steps.tied_ranges)[:, 0])
    columns = list(scaler.columns)
    for index in np.flatnonzero(np.bincount(steps.tied_columns) > MIN_TIED_CELLS_PER_STEP * len(steps)).tolist():
        is_in_column = steps.tied_columns == index
        column = measure_column(steps.tied_values[is_in_column], cell_entity[is_in_column], index, scaler.config)
        if column.scale > MAX_EVENT_SCALE_RATIO * columns[index].scale:
            # The baselines follow the means, whose changes say nothing about these events.
            columns[index] = column._replace(min_change=0.0, is_always_local=False, is_persistent=True)
    return replace(scaler, columns=columns)


def localize_trends(scaler: LocalScaler, steps: Steps) -> LocalScaler:
    """Give every entity a local baseline in a column with a trend, whose later values will leave the training range."""
    columns = list(scaler.columns)
    for index, column in enumerate(columns):
        if column.scale and _has_trend(steps.values[:, column.value_index], steps.time):
            columns[index] = column._replace(
                is_always_local=True,
                lower_bound=min(column.lower_bound, column.center - TREND_RANGE * column.scale),
                upper_bound=max(column.upper_bound, column.center + TREND_RANGE * column.scale),
            )
    return replace(scaler, columns=columns)


def _has_trend(values: np.ndarray, times: np.ndarray) -> bool:
    observed_steps = np.flatnonzero(~np.isnan(values))
    sample = observed_steps[sample_indices(len(observed_steps))]
    if len(sample) < MIN_TREND_VALUE_COUNT or np.ptp(values[sample]) == 0 or np.ptp(times[sample]) == 0:
        return False
    return abs(stats.spearmanr(values[sample], times[sample]).statistic) > MIN_TREND_CORRELATION


def _measure_departures(scaler: LocalScaler, column: ColumnStatistics, steps: Steps) -> tuple[float, float]:
    """The surprise of a departure, and its typical size."""
    if column.scale or column.is_empty:
        return 0.0, 0.0
    values = steps.values[:, column.value_index]
    values = values[~np.isnan(values)]
    sizes = np.abs(values[~scaler.mark_center_values(column, values)] - column.center)
    surprise = np.log(len(values) / (len(sizes) + UNSEEN_COUNT))
    return surprise, float(np.median(sizes)) if len(sizes) else 0.0


def _measure_rare_surprises(schema: Schema, steps: Steps) -> np.ndarray:
    code_counts = np.bincount(steps.codes, steps.weights, minlength=schema.code_offsets[-1])
    surprises = np.zeros(len(schema.category_names))
    for index, rare_code in enumerate(schema.code_offsets[:-1]):
        total_count = code_counts[rare_code : schema.code_offsets[index + 1]].sum()
        if code_counts[rare_code] < MAX_RARE_FRACTION * total_count:
            surprises[index] = np.log(total_count / (code_counts[rare_code] + UNSEEN_COUNT))
    return surprises


@compile_kernel()
def _subtract_moving_mean(values: np.ndarray, slots: np.ndarray, gain: float, means: np.ndarray) -> np.ndarray:
    """Each value less the exponentially weighted mean of its slot's earlier ones. `means` is updated in place."""
    deviations = np.empty(len(values))
    for step, slot in enumerate(slots):
        deviations[step] = values[step] - means[slot]
        means[slot] += gain * deviations[step]
    return deviations
