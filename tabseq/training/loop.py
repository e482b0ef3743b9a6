"""The training loop that every objective shares, on one machine or on many."""

import functools
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping

import torch
from torch import Tensor

from tabseq.nn.noise import Noise
from tabseq.parallel import TimeBudget
from tabseq.training.checkpoint import Checkpoint, create_checkpoints
from tabseq.training.executor import EagerExecutor
from tabseq.training.job import EvaluationRecord, TrainingJob
from tabseq.training.optimizer import MIN_DIVISOR, Optimizer
from tabseq.training.process_group import ProcessGroup, SingleProcess
from tabseq.training.runner import create_task_runner, create_thread_pool
from tabseq.training.sampler import BatchSampler
from tabseq.training.schedule import Schedule, choose_batch_size, choose_evaluation_interval, choose_shard_count
from tabseq.training.windows import Sample, compute_window_costs

VALIDATION_BATCH_SIZE = 8192  # steps and rows
MAX_VALIDATION_BATCHES = 16

type EvaluationCallback = Callable[[list[EvaluationRecord]], None]


def train_jobs(
    jobs: Mapping[str, TrainingJob],
    device: torch.device,
    max_seconds: float | None,
    checkpoint_directory: str | os.PathLike | None,
    verbose: bool,
) -> dict[str, list[EvaluationRecord]]:
    """Train the jobs in parallel on this machine, and return each one's evaluations."""
    checkpoints = create_checkpoints(checkpoint_directory, jobs) if checkpoint_directory else {}
    tasks = {name: functools.partial(train_job, job, checkpoint=checkpoints.get(name)) for name, job in jobs.items()}
    return create_task_runner(device).run_within_budget(tasks, max_seconds, verbose)


def train_job(
    job: TrainingJob,
    budget: TimeBudget,
    checkpoint: Checkpoint | None = None,
    processes: ProcessGroup | None = None,
    on_evaluation: EvaluationCallback | None = None,
) -> list[EvaluationRecord]:
    """Leave the job's network with the moving average of its weights that had the lowest validation loss.

    A job whose training or validation windows are empty is skipped, and has no evaluations.

    Args:
        budget: With several cores, each computes the gradient of one shard of a batch.
        on_evaluation: Called with all evaluations so far, after each one but the first.
    """
    if any(windows is not None and not len(windows) for windows in (job.train_windows, job.validation_windows)):
        return []
    trainer = Trainer(job, budget, processes or SingleProcess())
    with trainer.pool:
        return trainer.train_network(checkpoint, on_evaluation)


def _draw_validation_samples(job: TrainingJob, noise: Noise) -> list[Sample]:
    if job.validation_windows is None:
        return []
    tables = job.validation_windows.draw_epoch(VALIDATION_BATCH_SIZE, noise.rng)
    return [job.validation_windows.build_sample(table) for table in itertools.islice(tables, MAX_VALIDATION_BATCHES)]


class Trainer:
    """Alternates between intervals of updates and evaluations of the validation loss."""

    def __init__(self, job: TrainingJob, budget: TimeBudget, processes: ProcessGroup) -> None:
        self.job = job
        self.budget = budget
        self.processes = processes
        self.optimizer = Optimizer(job)
        self.is_timed_out = False

        batch_size = choose_batch_size(job)
        self.shard_count = choose_shard_count(batch_size // processes.size, budget.core_count)
        first_seed = job.seed + processes.rank * self.shard_count
        noises = [Noise(first_seed + shard, job.device) for shard in range(self.shard_count)]
        # All processes have the validation samples of the first, but share nothing else that is random.
        validation_noise = Noise(job.seed, job.device) if processes.rank else noises[0]
        self.validation_samples = _draw_validation_samples(job, validation_noise)
        shard_size = max(1, batch_size // (self.shard_count * processes.size))
        self.sampler = BatchSampler(job.train_windows.select_shard(processes.rank, processes.size), shard_size, noises)
        self.evaluation_interval = choose_evaluation_interval(job, batch_size, self.validation_samples)
        self.executor = EagerExecutor(job, self.optimizer.online_network, self.validation_samples)
        self.pool = create_thread_pool(self.shard_count)

    def train_network(
        self, checkpoint: Checkpoint | None, on_evaluation: EvaluationCallback | None
    ) -> list[EvaluationRecord]:
        records = checkpoint.restore_state(self.optimizer, self.sampler) if checkpoint else []
        if not records:
            records = [EvaluationRecord(0, math.nan, self._compute_validation_loss(), self.job.settings.learning_rate)]
        schedule = Schedule.from_records(self.job, records)
        while not schedule.is_finished and not self.is_timed_out:
            schedule.records.append(self._train_interval(schedule))
            if schedule.evaluations_since_best == 0:
                self.optimizer.record_best_weights()
            # A timeout truncates an interval, and resuming from there would give another model.
            if checkpoint and not self.is_timed_out and (schedule.is_finished or checkpoint.is_due):
                checkpoint.save_state(self.optimizer, self.sampler, schedule.records)
            if on_evaluation:
                on_evaluation(schedule.records)
        self.optimizer.finalize_network()
        return schedule.records

    def _train_interval(self, schedule: Schedule) -> EvaluationRecord:
        learning_rate = schedule.choose_learning_rate()
        losses: list[Tensor] = []
        while len(losses) < self.evaluation_interval and not schedule.is_budget_exhausted and not self.is_timed_out:
            losses.append(self._train_batch(schedule, learning_rate))
        training_loss = float(torch.stack(losses).mean())
        return EvaluationRecord(schedule.consumed_cost, training_loss, self._compute_validation_loss(), learning_rate)

    def _train_batch(self, schedule: Schedule, learning_rate: float) -> Tensor:
        """Apply one update, and return the batch's mean loss."""
        tables = self.sampler.draw_batch()
        shard_sums = self._map_shards(self.executor.compute_gradient, tables, self.sampler.noises)
        sums = functools.reduce(torch.add, shard_sums)
        cost = sum(int(compute_window_costs(table).sum()) for table in tables)
        may_continue = self.budget.report_progress(schedule.completed_fraction)
        sums, cost, self.is_timed_out = self.processes.sum_update(sums, cost, not may_continue)
        gradient = sums[:-2]
        loss_sum = sums[-2]
        weight = sums[-1]
        self.optimizer.apply_gradient(
            gradient, weight, learning_rate * schedule.cooldown_factor, self.evaluation_interval
        )
        schedule.consumed_cost += cost
        return loss_sum / weight.clamp(min=MIN_DIVISOR)

    def _compute_validation_loss(self) -> float:
        if not self.validation_samples:
            return math.nan
        indices = range(self.processes.rank, len(self.validation_samples), self.processes.size)
        zeros = torch.zeros(2, dtype=torch.float32, device=self.job.device)
        sums = sum(self._map_shards(self.executor.compute_validation_loss, indices), zeros)
        loss_sum, weight = self.processes.sum_tensor(sums)
        return float(loss_sum / weight.clamp(min=MIN_DIVISOR))

    def _map_shards(self, function: Callable[..., Tensor], *arguments: Iterable[object]) -> Iterator[Tensor]:
        if self.shard_count == 1:
            return map(function, *arguments)
        return self.pool.map(function, *arguments)
