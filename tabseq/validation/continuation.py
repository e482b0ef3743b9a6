"""Chooses the validation rows of `partial_fit`. They must hold new labels, or any change would seem to be a loss."""

import numpy as np

from tabseq.preprocess.labels import Labels
from tabseq.sequences.rows import Rows
from tabseq.splitting import VALIDATION_STRIDE, Folds, Split, find_holdout_start, split_at_cutoff
from tabseq.validation.plan import ValidationPlan
from tabseq.validation.planning import MIN_TRAIN_FRACTION, MIN_VALIDATION_ROWS


def plan_continuation(folds: Folds, new_rows: Rows, prefers_time: bool) -> ValidationPlan:
    """The latest of the labelled `new_rows` validate if they did in the fit, or if the entities are too few to."""
    cutoffs = new_rows.cutoff
    if not np.isfinite(cutoffs).all():
        return ValidationPlan(folds)
    start_cutoff = find_holdout_start(cutoffs)
    split = split_at_cutoff(cutoffs, start_cutoff, folds.horizon)
    has_enough_rows = split.train.mean() >= MIN_TRAIN_FRACTION and split.validation.sum() >= MIN_VALIDATION_ROWS
    has_few_entities = len(np.unique(new_rows.entity)) < VALIDATION_STRIDE
    is_forward = split.train.any() and (has_few_entities or (prefers_time and has_enough_rows))
    return ValidationPlan(folds, start_cutoff if is_forward else None)


def list_continuation_splits(plan: ValidationPlan, rows: Rows, labels: Labels) -> list[Split]:
    """For each fold, its training and validation rows. The replayed ones, whose label is NaN, are on both sides."""
    new_indices = np.flatnonzero((labels.weights > 0) & ~np.isnan(labels.y))
    splits = ValidationPlan(plan.folds).list_inner_splits(rows)
    splits = [split.restrict_to(np.isnan(labels.y)) for split in splits]
    for split, new_split in zip(splits, plan.list_inner_splits(rows[new_indices]), strict=True):
        split.train[new_indices] = new_split.train
        split.validation[new_indices] = new_split.validation
    return splits
