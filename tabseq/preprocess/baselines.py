"""Tracks each entity's baseline in one column: the level and the scale that its values are measured against.

An ordinary entity has the column's center and scale. An entity gets a local baseline, from its own earlier values, if
those are outside the training range, or change by far more or far less than the column's do.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from tabseq.jit import compile_kernel
from tabseq.preprocess.scaling import ROUNDING_TOLERANCE

# The state of one entity and column. It starts as zeros, and restarts when a level shift is confirmed.
_VALUE_COUNT = 0
_LEVEL = 1
_LAST_VALUE = 2
_CHANGE_COUNT = 3  # of nonzero changes between consecutive values
_MEAN_CHANGE = 4  # their geometric mean, which one outlier can't dominate
_OUTLIER_COUNT = 5  # of consecutive values that the baseline doesn't fit
_IS_OUT_OF_RANGE = 6
_HAS_ATYPICAL_CHANGES = 7
STATE_WIDTH = 8

# Inlined, and without checks for division by zero, so that Numba can omit the reference counting of `state`.
_inline_kernel = njit(inline="always", error_model="numpy")


class ColumnStatistics(NamedTuple):
    """What a fit measured in one column. Field names are keys in the spec."""

    value_index: int  # among a step's values
    center: float
    scale: float  # zero if nearly all values equal the center
    lower_bound: float  # the training range, with a margin
    upper_bound: float
    min_change: float  # an entity whose mean change is outside these two gets a local baseline
    max_change: float
    scale_per_change: float  # a local scale is the entity's mean change times this
    initial_local_scale: float  # until the entity's value has changed
    is_empty: bool  # it had no values
    has_negatives: bool
    is_always_local: bool  # most entities change by a tiny fraction of `scale`
    is_sparse: bool  # most values equal the center
    is_persistent: bool  # nearly all values equal the previous one


class BaselineConfig(NamedTuple):
    """Field names are keys in the spec. Defaults apply to new models only."""

    looks_ahead: bool = False  # whether a step's baseline may depend on later steps
    excludes_own_value: bool = False  # whether a value affects only later steps' baselines, unless it restarts them
    shift_length: int = 2  # this many consecutive outliers are a level shift
    outlier_distance: float = 10.0  # in local scales
    level_window: int = 256  # the level is a mean of about this many values
    drift_distance: float = 2.0  # in local scales; beyond it, the level moves faster, so that it follows a trend
    drift_gain: float = 0.25  # the fraction of the excess distance by which it then moves
    change_window: int = 48  # the mean change is of about this many changes
    max_change_ratio: float = 20.0  # a change counts as at most this multiple of the mean change
    min_change_count: int = 8  # before the mean change is compared with `min_change` and `max_change`
    hysteresis: float = 2.0  # the factor by which those bounds, and the range, are tighter for leaving a local baseline
    scale_inflation: float = 2.0  # a scale from n changes is multiplied by 1 + this / n, as it is uncertain
    unknown_scale_fraction: float = 0.125  # after one value, the prior scale is this much of its distance to the center
    rounding_tolerance: float = ROUNDING_TOLERANCE
    limit: float = 8.0  # of a network's scaled inputs and outputs
    untrained_half_width: float = 1.2  # of an interval in a constant column, in scaled units
    snap_distance: float = 0.25  # in scales; a prediction this close to a repeating value is replaced with it


class Baselines(NamedTuple):
    """One value for each step."""

    levels: np.ndarray
    scales: np.ndarray  # zero where the values are constant


@_inline_kernel
def _is_in_range(value: float, column: ColumnStatistics, config: BaselineConfig, divisor: float) -> bool:
    tolerance = config.rounding_tolerance * abs(value)
    lower_distance = (column.lower_bound - column.center) / divisor - tolerance
    upper_distance = (column.upper_bound - column.center) / divisor + tolerance
    return lower_distance <= value - column.center <= upper_distance


@_inline_kernel
def _is_local(state: np.ndarray, column: ColumnStatistics) -> bool:
    if state[_VALUE_COUNT] == 0:
        return False
    return column.is_always_local or state[_IS_OUT_OF_RANGE] > 0 or state[_HAS_ATYPICAL_CHANGES] > 0


@_inline_kernel
def _compute_local_scale(state: np.ndarray, column: ColumnStatistics, config: BaselineConfig) -> float:
    if state[_CHANGE_COUNT] == 0:
        return column.initial_local_scale
    return column.scale_per_change * state[_MEAN_CHANGE] * (1 + config.scale_inflation / state[_CHANGE_COUNT])


@_inline_kernel
def _get_baseline(state: np.ndarray, column: ColumnStatistics, config: BaselineConfig) -> tuple[float, float]:
    if _is_local(state, column):
        return state[_LEVEL], _compute_local_scale(state, column, config)
    return column.center, column.scale


@_inline_kernel
def _get_prior_baseline(
    value: float, state: np.ndarray, column: ColumnStatistics, config: BaselineConfig
) -> tuple[float, float]:
    """The baseline that `value` is judged against. It is wide while the entity's level or scale is unknown."""
    level, scale = _get_baseline(state, column, config)
    if state[_VALUE_COUNT] == 0 and column.is_always_local and _is_in_range(value, column, config, 1.0):
        level = value
    elif state[_VALUE_COUNT] == 1 and _is_local(state, column):
        scale = max(scale, config.unknown_scale_fraction * abs(level - column.center))
    return level, scale


@_inline_kernel
def _record_change(change: float, state: np.ndarray, column: ColumnStatistics, config: BaselineConfig) -> None:
    state[_CHANGE_COUNT] += 1
    if state[_CHANGE_COUNT] == 1:
        state[_MEAN_CHANGE] = change
    else:
        ratio = min(change / state[_MEAN_CHANGE], config.max_change_ratio)
        state[_MEAN_CHANGE] *= ratio ** (1 / min(state[_CHANGE_COUNT], config.change_window))
    if state[_CHANGE_COUNT] >= config.min_change_count:
        margin = config.hysteresis if state[_HAS_ATYPICAL_CHANGES] else 1.0
        is_typical = column.min_change * margin <= state[_MEAN_CHANGE] <= column.max_change / margin
        state[_HAS_ATYPICAL_CHANGES] = not is_typical


@_inline_kernel
def _move_level(value: float, state: np.ndarray, column: ColumnStatistics, config: BaselineConfig) -> None:
    deviation = value - state[_LEVEL]
    excess = max(abs(deviation) - config.drift_distance * _compute_local_scale(state, column, config), 0.0)
    state[_LEVEL] += deviation / min(state[_VALUE_COUNT], config.level_window)
    state[_LEVEL] += config.drift_gain * np.sign(deviation) * excess


@_inline_kernel
def _is_near_level(value: float, state: np.ndarray, column: ColumnStatistics, config: BaselineConfig) -> bool:
    max_distance = config.outlier_distance * _compute_local_scale(state, column, config)
    return abs(value - state[_LEVEL]) <= max_distance + config.rounding_tolerance * abs(value)


@_inline_kernel
def _has_drifted_out_of_range(
    value: float, state: np.ndarray, column: ColumnStatistics, config: BaselineConfig
) -> bool:
    """Whether the level has followed the values there, so that there is no shift."""
    if state[_VALUE_COUNT] == 0 or _is_local(state, column) or _is_in_range(value, column, config, 1.0):
        return False
    is_level_extreme = not _is_in_range(state[_LEVEL], column, config, config.hysteresis)
    return is_level_extreme and _is_near_level(value, state, column, config)


@_inline_kernel
def _continue_locally(value: float, state: np.ndarray, column: ColumnStatistics, config: BaselineConfig) -> None:
    """Switch to a local baseline under which `value` has about the same scaled value, as a jump would mislead."""
    max_distance = config.outlier_distance - config.drift_distance
    distance = min(max((value - column.center) / column.scale, -max_distance), max_distance)
    state[_LEVEL] = value - distance * _compute_local_scale(state, column, config)
    state[_IS_OUT_OF_RANGE] = True


@_inline_kernel
def _find_shift_length(value: float, state: np.ndarray, column: ColumnStatistics, config: BaselineConfig) -> int:
    """How many consecutive values like this one restart the baseline; zero if the baseline fits it."""
    if state[_VALUE_COUNT] == 0:
        return 1
    if not _is_local(state, column):
        return 0 if _is_in_range(value, column, config, 1.0) else config.shift_length
    may_become_ordinary = not column.is_always_local and state[_HAS_ATYPICAL_CHANGES] == 0
    if may_become_ordinary and _is_in_range(value, column, config, config.hysteresis):
        return int(min(state[_VALUE_COUNT], 2))
    if _is_near_level(value, state, column, config):
        return 0
    return 1 if state[_VALUE_COUNT] == 1 else config.shift_length


@_inline_kernel
def _observe_value(value: float, state: np.ndarray, column: ColumnStatistics, config: BaselineConfig) -> bool:
    """Update `state`, and return whether the baseline restarted."""
    change = abs(value - state[_LAST_VALUE])
    has_changed = state[_VALUE_COUNT] > 0 and change > config.rounding_tolerance * abs(value)
    if _has_drifted_out_of_range(value, state, column, config):
        _continue_locally(value, state, column, config)
    shift_length = _find_shift_length(value, state, column, config)
    state[_OUTLIER_COUNT] = state[_OUTLIER_COUNT] + 1 if shift_length else 0
    state[_LAST_VALUE] = value
    state[_VALUE_COUNT] += 1
    is_restarted = 0 < shift_length <= state[_OUTLIER_COUNT]
    if is_restarted:
        state[_VALUE_COUNT] = min(state[_VALUE_COUNT], 2)
        state[_LEVEL] = value
        state[_OUTLIER_COUNT] = 0
        state[_IS_OUT_OF_RANGE] = not _is_in_range(value, column, config, 1.0)
        if has_changed or column.scale == 0:  # a counter that jumps and then rests keeps the size of its jumps
            state[_CHANGE_COUNT] = 0
            state[_HAS_ATYPICAL_CHANGES] = False
    if not has_changed and value == column.center:  # a mostly zero column is back at zero
        state[_LEVEL] = value
    if has_changed:  # any other repeat leaves the baseline as it is, so that its scaled value repeats too
        if not shift_length:
            _move_level(value, state, column, config)
        if is_restarted or not shift_length or column.scale > 0:  # spikes give a constant no scale
            _record_change(change, state, column, config)
    return is_restarted


@_inline_kernel
def _interpolate_baselines(baselines: Baselines, times: np.ndarray, first_step: int, last_step: int) -> None:
    """Overwrite the steps between these two."""
    duration = times[last_step] - times[first_step]
    for step in range(first_step + 1, last_step):
        fraction = (times[step] - times[first_step]) / duration if duration > 0 else 0.5
        for array in (baselines.levels, baselines.scales):
            array[step] = array[first_step] + fraction * (array[last_step] - array[first_step])


@compile_kernel(error_model="numpy")
def track_baselines(
    values: np.ndarray,
    times: np.ndarray,
    slots: np.ndarray,
    states: np.ndarray,
    column: ColumnStatistics,
    config: BaselineConfig,
) -> tuple[Baselines, Baselines]:
    """The baselines before each step's value is observed, and those after it.

    Args:
        values: One for each step; NaN where missing.
        slots: Per step, its entity's row of `states`. An entity's steps are consecutive.
        states: (slot, `STATE_WIDTH`). It is updated in place.
    """
    prior = Baselines(np.empty(len(values)), np.empty(len(values)))
    posterior = Baselines(np.empty(len(values)), np.empty(len(values)))
    restart_step = first_outlier_step = previous_step = 0
    for step, value in enumerate(values):
        state = states[slots[step]]
        if step == 0 or slots[step] != slots[step - 1]:
            restart_step = first_outlier_step = previous_step = step
        prior.levels[step], prior.scales[step] = _get_prior_baseline(value, state, column, config)
        posterior.levels[step], posterior.scales[step] = _get_baseline(state, column, config)
        if np.isnan(value):
            continue
        if state[_VALUE_COUNT] > 1 and state[_OUTLIER_COUNT] == 0:
            first_outlier_step = step
        change_count = state[_CHANGE_COUNT]
        is_restarted = _observe_value(value, state, column, config)
        if is_restarted:
            restart_step = first_outlier_step
        # The first estimates of a scale are rough, so each replaces those before it.
        is_warming_up = change_count < state[_CHANGE_COUNT] <= config.min_change_count
        rewrites_earlier_steps = config.looks_ahead and (is_restarted or is_warming_up)
        if is_restarted or rewrites_earlier_steps or not config.excludes_own_value:
            posterior.levels[step], posterior.scales[step] = _get_baseline(state, column, config)
        if config.looks_ahead:
            _interpolate_baselines(posterior, times, previous_step, step)
        if rewrites_earlier_steps:
            for earlier_step in range(restart_step, step):
                posterior.levels[earlier_step] = posterior.levels[step]
                posterior.scales[earlier_step] = posterior.scales[step]
        previous_step = step
    return prior, posterior
