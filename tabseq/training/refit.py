"""In a split by time, a pilot network of the earlier rows decides how long each fold's network trains on all rows."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tabseq.settings import Training
from tabseq.splitting import Split
from tabseq.training.cross_fitting import CrossFitData, name_fold_job
from tabseq.training.job import EvaluationRecord, TrainingJob
from tabseq.training.schedule import find_best_index
from tabseq.validation.plan import ValidationPlan
from tabseq.validation.planning import ENTITY_PART_COUNT

REFIT_STEP_FACTOR = 1.25  # of the pilot's steps at its lowest loss; there are more rows, and the rate falls to zero


def choose_pilot_settings(settings: Training) -> Training:
    """Only the approximate position of a pilot's lowest loss matters, so it stops sooner."""
    return replace(settings, patience=(settings.patience + 1) // 2)


def share_pilots(cross_fit: CrossFitData, plan: ValidationPlan) -> CrossFitData:
    """A copy with fewer, larger folds, whose pilots choose one length for all. `cross_fit` has no networks yet."""
    ensemble = cross_fit.fold_ensemble
    count = min(ensemble.folds.count, ENTITY_PART_COUNT)
    folds = replace(ensemble.folds, count=count)
    splits = replace(plan, folds=folds).list_inner_splits(cross_fit.dataset.rows)
    return replace(
        cross_fit,
        fold_ensemble=replace(ensemble, folds=folds),
        splits=[split.restrict_to(cross_fit.labels.weights > 0) for split in splits],
    )


def include_all_rows(cross_fit: CrossFitData) -> CrossFitData:
    """A copy in which every row outside a fold trains, and none validates."""
    rows = cross_fit.dataset.rows
    folds = cross_fit.fold_ensemble.folds
    no_rows = np.zeros(len(rows), bool)
    splits = [Split(folds.split_fold(rows, fold).train, no_rows) for fold in range(folds.count)]
    return replace(cross_fit, splits=[split.restrict_to(cross_fit.labels.weights > 0) for split in splits])


def create_refit_jobs(
    cross_fit: CrossFitData, pilot_history: Mapping[str, list[EvaluationRecord]], settings: Training, seeds: list[int]
) -> dict[str, TrainingJob]:
    """`cross_fit` is from `include_all_rows`, with new networks."""
    jobs = {}
    step_counts = _choose_step_counts(pilot_history, len(cross_fit.splits), settings)
    for fold, network in enumerate(cross_fit.fold_ensemble.networks):
        fold_settings = replace(settings, max_steps=step_counts[fold])
        job = cross_fit.create_job(fold, network, fold_settings, seeds[fold])
        jobs[f"{name_fold_job(fold)} refit"] = replace(job, validation_windows=None)
    return jobs


def _choose_step_counts(
    pilot_history: Mapping[str, list[EvaluationRecord]], fold_count: int, settings: Training
) -> list[int]:
    """Each fold follows its own pilot or, if they are shared, their mean."""
    pilots = [pilot_history[name] for name in map(name_fold_job, range(fold_count)) if name in pilot_history]
    step_counts = [_choose_step_count(records, settings) for records in pilots]
    if len(pilots) == fold_count:
        return step_counts
    row_ratio = (1 - 1 / fold_count) / (1 - 1 / len(pilots))
    return [min(round(row_ratio * np.mean(step_counts)), settings.max_steps)] * fold_count


def _choose_step_count(pilot_records: list[EvaluationRecord], settings: Training) -> int:
    """A pilot that was still improving at its end, or that had no rows, sets no limit."""
    # At least one interval, since the latest rows may hold a signal that the earlier ones lack.
    best_index = max(find_best_index(pilot_records), 1) if pilot_records else 0
    if best_index >= len(pilot_records) - 1:
        return settings.max_steps
    return min(round(REFIT_STEP_FACTOR * pilot_records[best_index].steps), settings.max_steps)
