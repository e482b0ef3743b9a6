"""Chooses the folds and the validation rows of a supervised fit."""

from dataclasses import replace

import numpy as np
import polars as pl

from tabseq.errors import InputError
from tabseq.io.durations import format_duration
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.sequences.training_data import TrainingData
from tabseq.splitting import Folds, check_split_type, find_holdout_start, has_few_entities, split_at_cutoff
from tabseq.validation.label_dynamics import LabelDynamics
from tabseq.validation.plan import ValidationPlan

MIN_CUTOFF_COUNT = 3
ENTITY_PART_COUNT = 3  # each costs one more fit of every member
MIN_TRAIN_FRACTION = 0.3  # of the rows; with less, a model of the earlier rows says little about the final one
MIN_VALIDATION_FRACTION = 0.05
MIN_VALIDATION_ROWS = 50  # with fewer, chance outweighs what later rows could tell
COMMON_START_FRACTION = 0.02  # of the range of times
COMMON_END_FRACTION = 0.1


def plan_validation(
    data: TrainingData, split: str, fold_count: int, entity_groups: np.ndarray | None, horizon: float | None
) -> ValidationPlan:
    """`horizon` is in the units of the cutoffs."""
    check_split_type(split)
    rows = data.rows
    if split == "entity":
        return ValidationPlan(Folds.fit(rows, fold_count, entity_groups, horizon, "entity"))
    folds = Folds.fit(rows, fold_count, entity_groups, horizon)
    if folds.split_type == "time":
        dynamics = _measure_dynamics(data, folds.horizon)
        return ValidationPlan(
            folds=folds,
            start_cutoff=float(folds.time_bounds[-1]),
            has_temporary_level=dynamics.has_temporary_level,
            misleading_columns=dynamics.misleading_columns,
        )
    if split == "time":
        _check_forward_split(data, folds.horizon)
    elif not _spans_several_periods(data, folds.horizon):
        return ValidationPlan(folds)

    dynamics = _measure_dynamics(data, folds.horizon)
    needs_entity_folds = entity_groups is not None or dynamics.is_fixed_by_entity
    # An estimated horizon may be too short. An entity's labels then overlap across the gap, which rewards memorizing.
    separates_entities = needs_entity_folds or (horizon is None and not has_few_entities(rows.entity_count))
    plan = ValidationPlan(
        folds=folds,
        start_cutoff=find_holdout_start(rows.cutoff),
        entity_parts=replace(folds, count=min(folds.count, ENTITY_PART_COUNT)) if separates_entities else None,
        has_temporary_level=dynamics.has_temporary_level,
        misleading_columns=dynamics.misleading_columns,
        requires_separate_groups=needs_entity_folds,
    )
    # Other entities in the same period would reveal a temporary effect, which later rows can't rely on.
    prefers_time_folds = split == "time" or dynamics.has_temporary_level or dynamics.has_temporary_categories
    if needs_entity_folds or not prefers_time_folds:
        return plan
    time_folds = Folds.fit(rows, fold_count, None, horizon, "time")
    if not _can_train_each_fold(data, time_folds):
        return plan
    return replace(plan, folds=time_folds, start_cutoff=float(time_folds.time_bounds[-1]))


def _can_train_each_fold(data: TrainingData, folds: Folds) -> bool:
    splits = [folds.split_fold(data.rows, fold) for fold in range(folds.count)]
    if splits[-1].validation.mean() < MIN_VALIDATION_FRACTION:
        return False
    return all(split.train.mean() >= MIN_TRAIN_FRACTION for split in splits)


def _check_forward_split(data: TrainingData, gap: float) -> None:
    cutoffs = data.rows.cutoff
    if not np.isfinite(cutoffs).all() or not np.ptp(cutoffs):
        raise InputError("split='time' needs rows with different cutoffs. Pass a column as cutoff=, or split='entity'.")
    if not split_at_cutoff(cutoffs, find_holdout_start(cutoffs), gap).train.any():
        raise InputError(
            f"split='time' leaves 0 of X's {len(cutoffs):,} rows for training, with a horizon of "
            f"{format_duration(gap, data.rows.time_type)}. Shorten horizon=, or pass split='entity'."
        )


def _spans_several_periods(data: TrainingData, gap: float) -> bool:
    cutoffs = data.rows.cutoff
    if not np.isfinite(cutoffs).all() or len(np.unique(cutoffs)) < MIN_CUTOFF_COUNT:
        return False
    split = split_at_cutoff(cutoffs, find_holdout_start(cutoffs), gap)
    min_validation_rows = max(MIN_VALIDATION_ROWS, MIN_VALIDATION_FRACTION * len(cutoffs))
    if split.train.mean() < MIN_TRAIN_FRACTION or split.validation.sum() < min_validation_rows:
        return False
    return data.preprocessor.schema.time_type.has_calendar or not _is_time_an_age(data.dataset)


def _is_time_an_age(dataset: PointInTimeDataset) -> bool:
    """Whether each entity counts its own time, as with cycles or steps: all start together, and end apart."""
    rows = dataset.rows
    steps = dataset.steps
    first_times = steps.time[np.diff(steps.entity, prepend=-1) != 0]
    last_cutoffs = rows.cutoff[rows.last_rows]
    start = first_times.min()
    end = last_cutoffs.max()
    start_together = np.quantile(first_times, 0.9) - start <= COMMON_START_FRACTION * (end - start)
    end_together = end - np.median(last_cutoffs) <= COMMON_END_FRACTION * (end - start)
    return bool(start_together and not end_together)


def _measure_dynamics(data: TrainingData, gap: float) -> LabelDynamics:
    """The categories are X's own, its integers, which may be ids, and those of each row's latest step."""
    dataset = data.dataset
    labels = data.dataset_labels
    assert labels is not None
    static = dataset.rows.static
    static_codes = {name: _encode_categories(column) for name, column in static.items() if _is_discrete(column)}
    latest_codes = dataset.steps[np.maximum(dataset.ends - 1, 0)].compute_modes()
    latest_codes[dataset.ends == dataset.starts] = -1
    return LabelDynamics.from_rows(dataset.rows, labels, static_codes, latest_codes, gap)


def _is_discrete(column: pl.Series) -> bool:
    return not column.dtype.is_float() or bool((column.drop_nans() % 1 == 0).all())


def _encode_categories(column: pl.Series) -> np.ndarray:
    return column.rank("dense").fill_null(0).cast(pl.Int64).to_numpy()
