"""Data-parallel training with Ray Train: each worker computes the gradient of its part of every batch."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, distributed

from tabseq.distributed.cluster import connect_to_ray
from tabseq.nn.models.base import NamedArrays
from tabseq.training.job import EvaluationRecord, TrainingJob
from tabseq.training.loop import train_job
from tabseq.training.runner import create_task_runner


class TorchProcessGroup:
    """The `ProcessGroup` of the workers that Ray Train has connected."""

    def __init__(self) -> None:
        self.rank = distributed.get_rank()
        self.size = distributed.get_world_size()

    def sum_tensor(self, tensor: Tensor) -> Tensor:
        total = tensor.clone()
        distributed.all_reduce(total)
        return total

    def sum_update(self, tensor: Tensor, cost: int, is_timed_out: bool) -> tuple[Tensor, int, bool]:
        totals = torch.cat([tensor, tensor.new_tensor([cost, is_timed_out])])
        distributed.all_reduce(totals)
        return totals[:-2], int(totals[-2]), bool(totals[-1])


@dataclass(frozen=True)
class _JobResult:
    records: list[EvaluationRecord]
    weights: NamedArrays
    importance: NamedArrays


def _train_on_worker(config: dict[str, Any]) -> dict[str, _JobResult]:
    jobs: dict[str, TrainingJob] = connect_to_ray().get(config["jobs"])
    torch.set_num_threads(1)  # so that the jobs run one after another, in the same order on every worker
    tasks = {name: partial(train_job, job, processes=TorchProcessGroup()) for name, job in jobs.items()}
    records = create_task_runner(torch.device("cpu")).run_within_budget(tasks, config["max_seconds"], verbose=False)
    return {
        name: _JobResult(records[name], job.network.export_weights(), job.network.importance)
        for name, job in jobs.items()
    }


def train_jobs_on_ray(
    jobs: Mapping[str, TrainingJob], worker_count: int, max_seconds: float | None
) -> dict[str, list[EvaluationRecord]]:
    """As `train_jobs`, on the running Ray cluster. The jobs' tensors must be on the CPU."""
    ray = connect_to_ray(worker_count)
    from ray.train import RunConfig, ScalingConfig
    from ray.train.torch import TorchTrainer

    # Ray requires a storage directory, although the weights are returned directly.
    with tempfile.TemporaryDirectory(prefix="tabseq-") as storage_directory:
        trainer = TorchTrainer(
            _train_on_worker,
            train_loop_config={"jobs": ray.put(dict(jobs)), "max_seconds": max_seconds},
            scaling_config=ScalingConfig(num_workers=worker_count),
            run_config=RunConfig(storage_path=storage_directory),
        )
        results: dict[str, _JobResult] = trainer.fit().return_value
    for name, job in jobs.items():
        importance = {key: array.copy() for key, array in results[name].importance.items()}  # Ray's are read-only
        job.network.load_weights(results[name].weights, importance)
    return {name: results[name].records for name in jobs}
