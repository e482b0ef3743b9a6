"""Scales values against each entity's baseline, and converts predictions back in float64."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from tabseq.persistence.spec import Spec
from tabseq.preprocess.baselines import STATE_WIDTH, BaselineConfig, Baselines, ColumnStatistics, track_baselines
from tabseq.preprocess.scaling import fit_column

CONSTANT_FRACTION = 0.99  # a column is constant if this fraction of its values equal the center
SPARSE_FRACTION = 0.9
# The training range reaches each of these tail quantiles, times a margin on its distance from the center.
RANGE_MARGINS = {0.005: 2.0, 0.0005: 1.25}
RANGE_LIMITS = (4, 20)  # of that distance, in scales
SPARSE_RANGE_LIMITS = (4, 50)  # a sparse column's large values are brief, so they are no new level
ALWAYS_LOCAL_RATIO = 64  # of the scale to the typical change
MIN_CHANGE_PER_SCALE = 1 / 32
MIN_CHANGE_PER_TYPICAL_CHANGE = 1 / 16
MAX_CHANGE_PER_SCALE = 4
SCALE_PER_CHANGE_LIMITS = (1.5, 8.0)
LOCAL_SCALE_MARGIN = 1.5  # a geometric mean of changes is below their median, and an estimate from few is noisy


class ValueSteps(Protocol):
    """Steps that are sorted by entity and time."""

    @property
    def entity(self) -> np.ndarray: ...

    @property
    def time(self) -> np.ndarray: ...

    @property
    def values(self) -> np.ndarray: ...


@dataclass(frozen=True)
class LocalScaler:
    """Gives a network bounded inputs in which every entity looks ordinary, whatever its level and scale."""

    columns: list[ColumnStatistics]
    config: BaselineConfig

    @classmethod
    def fit(cls, steps: ValueSteps, value_indices: Iterable[int], config: BaselineConfig) -> Self:
        return cls(
            [measure_column(steps.values[:, index], steps.entity, index, config) for index in value_indices], config
        )

    def track_column(
        self, column: ColumnStatistics, steps: ValueSteps, slots: np.ndarray, states: np.ndarray
    ) -> tuple[Baselines, Baselines]:
        """`track_baselines`, which continues from `states` and updates them."""
        values = np.array(steps.values[:, column.value_index], np.float64)
        return track_baselines(values, steps.time, slots, states, column, self.config)

    def compute_baselines(self, column: ColumnStatistics, steps: ValueSteps) -> Baselines:
        """The baseline after each step of entire histories."""
        states = np.zeros((steps.entity.max(initial=0) + 1, STATE_WIDTH))
        return self.track_column(column, steps, steps.entity, states)[1]

    def scale_values(self, values: np.ndarray, baselines: Baselines, limit: float | None = None) -> np.ndarray:
        """As `Scaler.transform`, except that a value which differs from a constant baseline is at the limit."""
        limit = limit or self.config.limit
        deviations = values - baselines.levels
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            ratios = (deviations / (2 * baselines.scales)).astype(np.float32)
        ratios[np.abs(deviations) <= self.config.rounding_tolerance * np.abs(values)] = 0
        return (2 * np.arcsinh(ratios)).clip(-limit, limit)

    def mark_center_values(self, column: ColumnStatistics, values: np.ndarray) -> np.ndarray:
        return _mark_center_values(values, column.center, self.config)

    def unscale_quantiles(
        self,
        column: ColumnStatistics,
        steps: ValueSteps,
        step_indices: np.ndarray | slice,
        scaled: np.ndarray,
        known_values: np.ndarray | None = None,
    ) -> np.ndarray:
        """Predictions in the column's own units. They are nonnegative until it or the entity has had a negative.

        Args:
            step_indices: Per prediction, the step whose baseline it is relative to.
            scaled: (prediction, quantile), with the median in the middle.
            known_values: Per prediction, a value that replaces its median, or NaN.
        """
        levels, scales = (array[step_indices] for array in self.compute_baselines(column, steps))
        middle = scaled.shape[1] // 2
        if not column.scale:  # the network has learned intervals of zero width
            scaled = scaled[:, [middle]] + self.config.untrained_half_width * np.sign(
                np.arange(scaled.shape[1]) - middle
            )
        limit = self.config.limit
        quantiles = levels[:, None] + 2 * scales[:, None] * np.sinh(scaled.clip(-limit, limit) / 2)
        if column.is_sparse or column.is_persistent:
            repeating_values = self._find_repeating_values(column, steps)[step_indices]
            is_close = np.abs(quantiles[:, middle] - repeating_values) <= self.config.snap_distance * scales
            _shift_quantiles(quantiles, repeating_values, is_close)
        if known_values is not None:
            _shift_quantiles(quantiles, known_values, ~np.isnan(known_values))
        if column.has_negatives:
            return quantiles
        has_negative = self._find_nearest_steps(steps, steps.values[:, column.value_index] < 0)[step_indices] >= 0
        return np.where(has_negative[:, None], quantiles, quantiles.clip(0))

    def _find_repeating_values(self, column: ColumnStatistics, steps: ValueSteps) -> np.ndarray:
        """Per step, the value that its entity is likely to repeat exactly, or NaN."""
        values = np.append(steps.values[:, column.value_index], np.nan)  # the index -1 stands for no step
        last_steps = self._find_nearest_steps(steps, ~np.isnan(values[:-1]))
        last_values = values[last_steps]
        if column.is_persistent and not column.is_sparse:
            return last_values
        preceding_steps = np.maximum(last_steps - 1, 0)
        has_previous = (steps.entity[preceding_steps] == steps.entity) & (last_steps[preceding_steps] >= 0)
        previous_values = np.where(has_previous, last_values[preceding_steps], last_values)
        is_at_center = (last_steps < 0) | (last_values == column.center) | (previous_values == column.center)
        return np.select([is_at_center, last_values == previous_values], [column.center, last_values], np.nan)

    def _find_nearest_steps(self, steps: ValueSteps, mask: np.ndarray) -> np.ndarray:
        """Per step, its entity's latest step in `mask`; else, if the scaler looks ahead, the next one; else -1."""
        indices = np.arange(len(mask))
        previous_steps = np.maximum.accumulate(np.where(mask, indices, -1))
        nearest_steps = np.where(steps.entity[previous_steps] == steps.entity, previous_steps, -1)
        if not self.config.looks_ahead:
            return nearest_steps
        next_steps = np.minimum.accumulate(np.where(mask, indices, len(mask) - 1)[::-1])[::-1]
        has_next = mask[next_steps] & (steps.entity[next_steps] == steps.entity)
        return np.where((nearest_steps < 0) & has_next, next_steps, nearest_steps)

    def to_spec(self) -> Spec:
        return {"columns": [column._asdict() for column in self.columns], "config": self.config._asdict()}

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        config = BaselineConfig(*(spec["config"][name] for name in BaselineConfig._fields))
        return cls([ColumnStatistics(**column) for column in spec["columns"]], config)


def _shift_quantiles(quantiles: np.ndarray, medians: np.ndarray, mask: np.ndarray) -> None:
    """Shift the rows of `quantiles` that are in `mask`, in place, so that they have exactly these medians."""
    selected = quantiles[mask]
    quantiles[mask] = medians[mask, None] + (selected - selected[:, [selected.shape[1] // 2]])


def _mark_center_values(values: np.ndarray, center: float, config: BaselineConfig) -> np.ndarray:
    return np.abs(values - center) <= config.rounding_tolerance * abs(center)


def _measure_range(values: np.ndarray, center: float, limits: np.ndarray) -> list[float]:
    """The distances from the center to the lower and the upper bound."""
    distances = [
        margin * np.abs(np.quantile(values, [tail, 1 - tail]) - center) for tail, margin in RANGE_MARGINS.items()
    ]
    return np.max(distances, 0).clip(*limits).tolist()


def measure_column(
    values: np.ndarray, entity: np.ndarray, value_index: int, config: BaselineConfig
) -> ColumnStatistics:
    """`values` and `entity` are sorted by entity and time."""
    is_observed = ~np.isnan(values)
    values = values[is_observed]
    center, scale = fit_column(values)
    center_fraction = _mark_center_values(values, center, config).mean() if len(values) else 1.0
    is_sparse = bool(center_fraction >= SPARSE_FRACTION)
    changes = np.abs(np.diff(values))
    is_same_entity = np.diff(entity[is_observed]) == 0
    changes = changes[is_same_entity & (changes > config.rounding_tolerance * np.abs(values[1:]))]
    if center_fraction >= CONSTANT_FRACTION:
        scale = typical_change = lower_distance = upper_distance = 0.0
        scale_per_change = SCALE_PER_CHANGE_LIMITS[0]
    else:
        typical_change = float(np.median(changes)) if len(changes) else scale
        range_limits = np.multiply(SPARSE_RANGE_LIMITS if is_sparse else RANGE_LIMITS, scale)
        lower_distance, upper_distance = _measure_range(values, center, range_limits)
        scale_per_change = float(np.clip(LOCAL_SCALE_MARGIN * scale / typical_change, *SCALE_PER_CHANGE_LIMITS))
    return ColumnStatistics(
        value_index=value_index,
        center=center,
        scale=scale,
        lower_bound=center - lower_distance,
        upper_bound=center + upper_distance,
        min_change=min(MIN_CHANGE_PER_SCALE * scale, MIN_CHANGE_PER_TYPICAL_CHANGE * typical_change),
        max_change=MAX_CHANGE_PER_SCALE * max(scale, typical_change),
        scale_per_change=scale_per_change,
        initial_local_scale=scale_per_change * typical_change,
        is_empty=not len(values),
        has_negatives=bool((values < 0).any()),
        is_always_local=scale > ALWAYS_LOCAL_RATIO * typical_change,
        is_sparse=is_sparse,
        is_persistent=bool(len(changes) < (1 - CONSTANT_FRACTION) * is_same_entity.sum()),
    )
