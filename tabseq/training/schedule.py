"""How large a job's batches are, when it is evaluated, how its learning rate falls, and when it stops."""

from dataclasses import dataclass

import numpy as np

from tabseq.training.job import EvaluationRecord, TrainingJob
from tabseq.training.windows import Sample

MIN_BATCH_SIZE = 512  # steps and rows
MIN_SHARD_SIZE = 1024  # below this, Python's overhead outweighs what another core would add
TARGET_BATCHES_PER_EPOCH = 48
EVALUATIONS_PER_EPOCH = 3  # a large vocabulary can overfit within one epoch
MIN_EVALUATION_INTERVAL = 12  # updates
MAX_EVALUATION_INTERVAL = 50
MIN_TRAINING_PER_VALIDATION_STEP = 2  # limits the fraction of the time that evaluations take
PLATEAU_LENGTH = 3  # after this many evaluations without an improvement, the learning rate is halved
COOLDOWN_FRACTION = 0.4  # over this last fraction of the budget, the learning rate falls linearly to zero


def choose_batch_size(job: TrainingJob) -> int:
    batch_size = job.train_windows.total_cost // TARGET_BATCHES_PER_EPOCH
    return min(max(batch_size, MIN_BATCH_SIZE), job.settings.batch)


def choose_shard_count(batch_size: int, core_count: int) -> int:
    """How many cores share the gradient of one process's `batch_size` steps and rows."""
    return max(1, min(core_count, batch_size // MIN_SHARD_SIZE))


def choose_evaluation_interval(job: TrainingJob, batch_size: int, validation_samples: list[Sample]) -> int:
    """The number of updates between two evaluations of the validation loss."""
    batches_per_epoch = job.train_windows.total_cost / batch_size
    interval = np.clip(batches_per_epoch / EVALUATIONS_PER_EPOCH, MIN_EVALUATION_INTERVAL, MAX_EVALUATION_INTERVAL)
    validation_step_count = sum(len(sample.batch) for sample in validation_samples)
    return int(max(interval, MIN_TRAINING_PER_VALIDATION_STEP * validation_step_count / batch_size))


def find_best_index(records: list[EvaluationRecord]) -> int:
    """The evaluation with the lowest validation loss or, for a job without validation, the latest."""
    losses = [record.held_out_loss for record in records]
    return len(records) - 1 if np.isnan(losses).all() else int(np.nanargmin(losses))


def has_improved(records: list[EvaluationRecord]) -> bool:
    """Whether a job, which may have been skipped, ended with other weights than it started with."""
    return bool(records) and find_best_index(records) > 0


@dataclass
class Schedule:
    """A job's progress, and the learning rate and early stopping that follow from it."""

    max_cost: int  # steps and rows, over all epochs
    patience: int
    records: list[EvaluationRecord]  # the first is from before training
    consumed_cost: int

    @classmethod
    def from_records(cls, job: TrainingJob, records: list[EvaluationRecord]) -> "Schedule":
        settings = job.settings
        max_cost = min(settings.epochs * job.train_windows.total_cost, settings.max_steps)
        return cls(max_cost, settings.patience, records, consumed_cost=records[-1].steps)

    @property
    def completed_fraction(self) -> float:
        return self.consumed_cost / self.max_cost

    @property
    def evaluations_since_best(self) -> int:
        return len(self.records) - 1 - find_best_index(self.records)

    @property
    def is_budget_exhausted(self) -> bool:
        return self.consumed_cost >= self.max_cost

    @property
    def is_finished(self) -> bool:
        return self.is_budget_exhausted or self.evaluations_since_best >= self.patience

    @property
    def cooldown_factor(self) -> float:
        return min(1, (1 - self.completed_fraction) / COOLDOWN_FRACTION)

    def choose_learning_rate(self) -> float:
        """The rate until the next evaluation, before `cooldown_factor` is applied."""
        learning_rate = self.records[-1].learning_rate
        has_plateaued = self.evaluations_since_best > 0 and self.evaluations_since_best % PLATEAU_LENGTH == 0
        return learning_rate / 2 if has_plateaued else learning_rate
