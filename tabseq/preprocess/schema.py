"""What is learned about a log before any model: its vocabularies, its scales and its typical timing."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from types import ModuleType
from typing import Any, Self

import numpy as np
import polars as pl

from tabseq.errors import emit_warning
from tabseq.io.columns import LOG_NAME_COLUMN, Column
from tabseq.io.names import match_name
from tabseq.io.types import DAY, WEEK, YEAR, Role, TimeType
from tabseq.persistence.spec import Spec
from tabseq.preprocess.event_arrays import get_key_arrays, get_number_matrix
from tabseq.preprocess.pooling import collect_tied_cells, find_step_offsets, pool_numbers
from tabseq.preprocess.scaling import Scaler, find_column_ranges
from tabseq.preprocess.time_features import encode_calendar, normalize_durations
from tabseq.preprocess.vocabulary import RARE_CODE, Vocabulary, vocabularies_from_spec, vocabularies_to_spec

DEFAULT_TEXT_BYTES = 64
DEFAULT_MAX_NORMALIZED_GAP = 1e9
MIN_VALUES_PER_STEP_TO_SUM = 1.1
MAX_KEY_CATEGORIES = 1000
MAX_RELEVANT_STEPS = 1000  # a history's duration is measured over at most this many steps


@dataclass(frozen=True)
class Schema:
    """A step's "values" are the mean of each number, and then the sum of each of `summed_names`."""

    columns: list[Column]
    time_type: TimeType
    vocabularies: dict[str, Vocabulary]
    hashed_names: list[str]  # the category columns whose rare values are distinguished by a hash
    summed_names: list[str]  # numbers that often occur several times in one step
    has_frequent_ties: bool  # whether steps often have several events
    value_dtype: str  # of a step's values, and of the lag features
    scaler: Scaler  # of a step's values
    observed_fractions: np.ndarray  # per value, the fraction of steps that have it
    has_negatives: np.ndarray  # per value
    is_constant: np.ndarray  # per value, whether it had fewer than two distinct values
    typical_gap: float  # the median time between steps; a gap that occurs, so that times can be generated from it
    typical_duration: float  # of a history
    calendar_periods: list[float]
    text_byte_count: int  # how much of a text is read
    max_normalized_gap: float  # in typical gaps
    half_lives: dict[str, float] | None = None  # by name, if the user fixed those of the current fit; not saved

    @classmethod
    def fit(cls, columns: list[Column], time_type: TimeType, events: pl.DataFrame, cutoffs: np.ndarray) -> Self:
        """Learn from a sorted sample of events. `cutoffs` holds each entity's last cutoff."""
        entity, time, order = get_key_arrays(events)
        offsets = find_step_offsets(entity, time, order)
        step_entity = entity[offsets[:-1]]
        step_time = time[offsets[:-1]]
        number_names = [column.name for column in _select_pooled_columns(columns, Role.NUMBER)]
        summed_names, values = _pool_values(events, number_names, offsets)
        typical_duration = _measure_typical_duration(step_entity, step_time, cutoffs)
        typical_gap = _measure_typical_gap(step_entity, step_time) or typical_duration
        category_columns = _select_pooled_columns(columns, Role.CATEGORY)
        return cls(
            columns=columns,
            time_type=time_type,
            vocabularies={column.name: _fit_vocabulary(events, column) for column in category_columns},
            hashed_names=[],
            summed_names=summed_names,
            has_frequent_ties=len(events) > MIN_VALUES_PER_STEP_TO_SUM * len(values),
            value_dtype="float64",
            **_fit_value_fields(values),
            typical_gap=typical_gap,
            typical_duration=typical_duration,
            calendar_periods=_choose_calendar_periods(step_time, typical_gap) if time_type.has_calendar else [],
            text_byte_count=DEFAULT_TEXT_BYTES,
            max_normalized_gap=DEFAULT_MAX_NORMALIZED_GAP,
        )

    def include_rare_values(self, values: np.ndarray) -> Self:
        """Refit on the `values` of all steps if the sample missed a column's only values, changes or negatives."""
        minima, maxima = find_column_ranges(values)
        missed_values = (minima <= maxima) & (self.observed_fractions == 0)
        missed_changes = (minima < maxima) & self.is_constant
        missed_negatives = (minima < 0) & ~self.has_negatives
        if not (missed_values | missed_changes | missed_negatives).any():
            return self
        return replace(self, **_fit_value_fields(values))

    def extend_vocabularies(self, events: pl.DataFrame) -> Self:
        """A copy with codes for the categories that are new in `events`."""
        vocabularies = {name: vocabulary.extend_with(events[name]) for name, vocabulary in self.vocabularies.items()}
        return replace(self, vocabularies=vocabularies)

    def clear_large_key_vocabularies(self, key_fields: Collection[str]) -> Self:
        """A copy in which the many ids of another history's key share one code, so that no model memorizes them."""
        key_names = {column.name for column in self.columns if match_name(column.field, key_fields)}
        vocabularies = dict(self.vocabularies)
        for name, vocabulary in self.vocabularies.items():
            if name in key_names and len(vocabulary.categories) > MAX_KEY_CATEGORIES:
                vocabularies[name] = Vocabulary(vocabulary.categories.clear())
        return replace(self, vocabularies=vocabularies)

    def copy_vocabularies(self, like: "Schema") -> Self:
        """A copy with the vocabularies of `like`, which has the same logs under other names."""
        vocabularies = dict(zip(self.vocabularies, like.vocabularies.values(), strict=True))
        if LOG_NAME_COLUMN in vocabularies:
            vocabularies[LOG_NAME_COLUMN] = self.vocabularies[LOG_NAME_COLUMN]
        return replace(self, vocabularies=vocabularies)

    def rename_logs(self, new_names: Mapping[str, str]) -> Self:
        """A copy for the same logs under other names. Columns and categories keep their order, and none is hashed."""
        columns = [replace(column, log=new_names.get(column.log, "")) for column in self.columns]
        column_names = {old.name: new.name for old, new in zip(self.columns, columns, strict=True)}
        vocabularies = {column_names[name]: vocabulary for name, vocabulary in self.vocabularies.items()}
        if LOG_NAME_COLUMN in vocabularies:
            vocabularies[LOG_NAME_COLUMN] = Vocabulary(vocabularies[LOG_NAME_COLUMN].categories.replace(new_names))
        summed_names = [column_names[name] for name in self.summed_names]
        return replace(self, columns=columns, vocabularies=vocabularies, summed_names=summed_names, hashed_names=[])

    def add_hashed_columns(self, names: Iterable[str]) -> Self:
        """A column with an empty vocabulary is skipped, as it gets no features."""
        new_names = sorted(set(names) - set(self.hashed_names))
        added_names = [name for name in new_names if len(self.vocabularies[name].categories)]
        return replace(self, hashed_names=self.hashed_names + added_names)

    @cached_property
    def number_names(self) -> list[str]:
        return [column.name for column in _select_pooled_columns(self.columns, Role.NUMBER)]

    @cached_property
    def raw_names(self) -> list[str]:
        return [column.name for column in self.columns if column.is_raw]

    @cached_property
    def value_names(self) -> list[str]:
        return self.number_names + [f"{name}_total" for name in self.summed_names]

    @cached_property
    def category_names(self) -> list[str]:
        return list(self.vocabularies)

    @cached_property
    def text_names(self) -> list[str]:
        return [column.name for column in self.columns if column.is_text]

    @cached_property
    def summed_indices(self) -> np.ndarray:
        return _find_indices(self.summed_names, self.number_names)

    @cached_property
    def code_offsets(self) -> np.ndarray:
        """All category columns share one range of codes. This is where each column's starts, and where they end."""
        return np.cumsum([0, *(vocabulary.code_count for vocabulary in self.vocabularies.values())])

    def decode_category(self, code: int) -> tuple[str, str]:
        """The column and the category of a code that is not a rare one."""
        index = int(np.searchsorted(self.code_offsets, code, side="right")) - 1
        name = self.category_names[index]
        return name, self.vocabularies[name].categories[int(code - self.code_offsets[index] - 1)]

    def encode_category(self, name: str, category: str) -> int:
        """The inverse of `decode_category`."""
        index = self.vocabularies[name].categories.index_of(category)
        if index is None:
            raise KeyError(category)
        return int(self.code_offsets[self.category_names.index(name)]) + 1 + index

    def unscale_values(self, scaled: np.ndarray) -> np.ndarray:
        """Predicted values in their own units. A column that was never negative stays nonnegative."""
        values = self.scaler.inverse_transform(scaled)
        return np.where(self.has_negatives, values, values.clip(0))

    def encode_calendar(self, time: Any, array_module: ModuleType = np) -> Any:
        return encode_calendar(time, self.calendar_periods, array_module)

    def normalize_gaps(self, durations: Any, array_module: ModuleType = np) -> Any:
        """Durations in typical gaps."""
        return normalize_durations(durations, self.typical_gap, self.max_normalized_gap, array_module)

    def to_spec(self) -> Spec:
        return {
            "columns": [column.to_spec() for column in self.columns],
            "time_type": self.time_type.value,
            "vocabularies": vocabularies_to_spec(self.vocabularies),
            "hashed_columns": self.hashed_names,
            "summed_columns": self.summed_names,
            "has_frequent_ties": self.has_frequent_ties,
            "value_dtype": self.value_dtype,
            "scaler": self.scaler.to_spec(),
            "observed_fractions": self.observed_fractions,
            "has_negatives": self.has_negatives,
            "is_constant": self.is_constant,
            "typical_gap": self.typical_gap,
            "typical_duration": self.typical_duration,
            "calendar_periods": self.calendar_periods,
            "text_byte_count": self.text_byte_count,
            "max_normalized_gap": self.max_normalized_gap,
        }

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(
            columns=[Column.from_spec(column) for column in spec["columns"]],
            time_type=TimeType(spec["time_type"]),
            vocabularies=vocabularies_from_spec(spec["vocabularies"]),
            hashed_names=spec["hashed_columns"],
            summed_names=spec["summed_columns"],
            has_frequent_ties=spec["has_frequent_ties"],
            value_dtype=spec["value_dtype"],
            scaler=Scaler.from_spec(spec["scaler"]),
            observed_fractions=spec["observed_fractions"],
            has_negatives=spec["has_negatives"],
            is_constant=spec["is_constant"],
            typical_gap=spec["typical_gap"],
            typical_duration=spec["typical_duration"],
            calendar_periods=spec["calendar_periods"],
            text_byte_count=spec["text_byte_count"],
            max_normalized_gap=spec["max_normalized_gap"],
        )


def _select_pooled_columns(columns: list[Column], role: Role) -> list[Column]:
    return [column for column in columns if column.role == role and not column.is_raw]


def _find_indices(names: list[str], all_names: list[str]) -> np.ndarray:
    return np.array([all_names.index(name) for name in names], np.int64)


def _pool_values(events: pl.DataFrame, number_names: list[str], offsets: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The numbers that are also summed, and each step's values."""
    numbers = get_number_matrix(events, number_names)
    tied_cells = collect_tied_cells(numbers, offsets)
    means = pool_numbers(numbers, _find_indices([], number_names), offsets, tied_cells)
    step_counts = np.count_nonzero(~np.isnan(means), axis=0)
    summed_names = [
        name
        for name, step_count in zip(number_names, step_counts, strict=True)
        if events[name].count() > MIN_VALUES_PER_STEP_TO_SUM * step_count
    ]
    if not summed_names:
        return [], means
    return summed_names, pool_numbers(numbers, _find_indices(summed_names, number_names), offsets, tied_cells)


def _fit_value_fields(values: np.ndarray) -> dict[str, Any]:
    """The fields of a schema that describe `values`, of shape (step, value)."""
    minima, maxima = find_column_ranges(values)
    return {
        "scaler": Scaler.fit(values),
        "observed_fractions": np.count_nonzero(~np.isnan(values), axis=0) / max(len(values), 1),
        "has_negatives": minima < 0,
        "is_constant": minima >= maxima,
    }


def _fit_vocabulary(events: pl.DataFrame, column: Column) -> Vocabulary:
    values = events[column.name]
    vocabulary = Vocabulary.fit(values)
    if column.is_text or values.count() < 100:
        return vocabulary
    rare_fraction = (vocabulary.encode_column(values.drop_nulls()[:50_000]) == RARE_CODE).mean()
    if rare_fraction > 0.5:
        emit_warning(
            f"Column {column.name!r} looks like an id or free text. It is read as categories, and {rare_fraction:.0%} "
            "of its values are so rare that they share one code. Leave it out with ignore=, or read it with text=."
        )
    return vocabulary


def _measure_typical_gap(entity: np.ndarray, time: np.ndarray) -> float | None:
    gaps = np.diff(time)[np.diff(entity) == 0]
    return float(np.quantile(gaps[gaps > 0], 0.5, method="lower")) if gaps.any() else None


def _measure_typical_duration(entity: np.ndarray, time: np.ndarray, cutoffs: np.ndarray) -> float:
    entities, first_steps, step_counts = np.unique(entity, return_index=True, return_counts=True)
    end_times = np.where(np.isfinite(cutoffs[entities]), cutoffs[entities], time[first_steps + step_counts - 1])
    durations = (end_times - time[first_steps]) * np.minimum(1, MAX_RELEVANT_STEPS / step_counts)
    return float(np.median(durations[durations > 0])) if durations.any() else 1.0


def _choose_calendar_periods(time: np.ndarray, typical_gap: float) -> list[float]:
    """A period is used once the log spans it twice. Before that, its phase would only identify dates."""
    if not len(time):
        return []
    phase_varies = {
        DAY: np.ptp(time % DAY) > 0,
        WEEK: typical_gap < 10 * WEEK and np.ptp(time % WEEK) > 0,
        YEAR: True,
    }
    return [period for period, varies in phase_varies.items() if varies and np.ptp(time) > 2 * period]
