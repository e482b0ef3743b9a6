"""The stages that every fit of a network shares: its device, its seeds, its folds and its jobs."""

import os
from collections.abc import Mapping
from time import monotonic
from typing import Protocol

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from tabseq.errors import InputError
from tabseq.io.durations import Duration, convert_duration
from tabseq.nn.batch import Batch
from tabseq.persistence.spec import Spec
from tabseq.sequences.rows import Rows
from tabseq.sequences.training_data import TrainingData
from tabseq.settings import Training
from tabseq.training.cross_fitting import CrossFitData
from tabseq.training.job import EvaluationRecord, TrainingJob
from tabseq.training.loop import train_jobs
from tabseq.training.runner import select_device
from tabseq.training.tensors import create_log_batch
from tabseq.validation.plan import ValidationPlan
from tabseq.validation.planning import plan_validation

type RandomState = int | np.random.RandomState | None
type LossHistory = dict[str, list[EvaluationRecord]]  # by network


class TrainingParameters(Protocol):
    """The arguments of an estimator that trains networks."""

    training: Training
    random_state: RandomState
    device: str | None
    max_seconds: float | None
    checkpoint: str | os.PathLike | None
    ray_workers: int | None
    verbose: bool

    def print_message(self, message: str) -> None: ...


class TrainingRun:
    """One call of `fit`. It is created first, so that invalid arguments are refused before any data is read."""

    def __init__(self, parameters: TrainingParameters, fold_count: int = 0) -> None:
        device = select_device(parameters.device)
        if parameters.ray_workers and parameters.checkpoint:
            raise InputError(
                f"checkpoint={os.fspath(parameters.checkpoint)!r} resumes fits on one machine only. "
                f"Leave out either it or ray_workers={parameters.ray_workers}."
            )
        self.parameters = parameters
        self.device = torch.device("cpu") if parameters.ray_workers else device
        self.start_time = monotonic()
        self.seed, *self.fold_seeds = self._draw_seeds(1 + fold_count)

    def _draw_seeds(self, count: int) -> list[int]:
        random_state = self.parameters.random_state
        if random_state is None and self.parameters.checkpoint:
            random_state = 0  # a random seed could never resume
        return check_random_state(random_state).randint(1 << 31, size=count, dtype=np.int64).tolist()

    @property
    def elapsed_seconds(self) -> float:
        return monotonic() - self.start_time

    def load_steps(self, data: TrainingData) -> Batch:
        return create_log_batch(data.preprocessor.schema, data.dataset.steps, self.device)

    def plan_validation(
        self, data: TrainingData, split: str, groups: ArrayLike | None, horizon: Duration | None
    ) -> ValidationPlan:
        entity_groups = data.rows.read_entity_groups(groups)
        fold_count = self.parameters.training.folds
        plan = plan_validation(data, split, fold_count, entity_groups, convert_horizon(data.rows, horizon))
        self.parameters.print_message(
            f"scores are out of fold, over {plan.folds.count} folds split by {plan.folds.split_type}. "
            f"Validation is on {'other entities' if plan.split_type == 'entity' else 'the latest rows'}."
        )
        for name in plan.misleading_columns:
            self.parameters.print_message(f"column {name!r} is left out, as its categories' effects on y don't last.")
        return plan

    def prepare_cross_fit(self, data: TrainingData, steps: Batch, plan: ValidationPlan) -> CrossFitData:
        """For `data` with labels. The result has no networks yet."""
        return CrossFitData.from_data(data, steps, plan)

    def train_jobs(self, jobs: Mapping[str, TrainingJob], budget_fraction: float = 1) -> LossHistory:
        """The jobs get `budget_fraction` of `max_seconds`."""
        parameters = self.parameters
        max_seconds = parameters.max_seconds and budget_fraction * parameters.max_seconds
        if parameters.ray_workers:
            from tabseq.distributed.training import train_jobs_on_ray

            return train_jobs_on_ray(jobs, parameters.ray_workers, max_seconds)
        return train_jobs(jobs, self.device, max_seconds, parameters.checkpoint, parameters.verbose)


def convert_horizon(rows: Rows, horizon: Duration | None) -> float | None:
    """`horizon` in the units of the rows' cutoffs."""
    return None if horizon is None else convert_duration(horizon, rows.time_type, "horizon")


def loss_history_to_spec(history: LossHistory) -> list[Spec]:
    return [
        {"network": name, "evaluations": [record.to_spec() for record in records]} for name, records in history.items()
    ]


def loss_history_from_spec(specs: list[Spec]) -> LossHistory:
    return {spec["network"]: [EvaluationRecord.from_spec(record) for record in spec["evaluations"]] for spec in specs}
