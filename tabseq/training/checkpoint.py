"""Saves a job as it trains, so that a fit that was killed resumes and gives the same model."""

import hashlib
import io
import json
import os
import pickle
from collections.abc import Mapping
from pathlib import Path
from time import monotonic
from types import NotImplementedType

import safetensors.torch
import torch

from tabseq.errors import InputError
from tabseq.io.files import replace_atomically
from tabseq.training.job import EvaluationRecord, TrainingJob
from tabseq.training.optimizer import Optimizer
from tabseq.training.sampler import BatchSampler

SAVE_INTERVAL_SECONDS = 10.0


class Checkpoint:
    def __init__(self, path: Path, jobs_hash: str) -> None:
        self.path = path
        self.jobs_hash = jobs_hash
        self._last_save_time = monotonic()

    @property
    def is_due(self) -> bool:
        return monotonic() - self._last_save_time >= SAVE_INTERVAL_SECONDS

    def save_state(self, optimizer: Optimizer, sampler: BatchSampler, records: list[EvaluationRecord]) -> None:
        state = {"sampler": sampler.get_state(), "records": [record.to_spec() for record in records]}
        metadata = {"key": self._make_key(sampler), "state": json.dumps(state)}
        tensors = optimizer.get_state() | sampler.get_noise_pools()
        host_tensors = {name: tensor.cpu().clone() for name, tensor in tensors.items()}
        with replace_atomically(self.path) as temporary_path:
            safetensors.torch.save_file(host_tensors, temporary_path, metadata)
        self._last_save_time = monotonic()

    def restore_state(self, optimizer: Optimizer, sampler: BatchSampler) -> list[EvaluationRecord]:
        """The evaluations so far. Unless this same job wrote the file, there are none and nothing is restored."""
        metadata = self._read_metadata()
        if metadata.get("key") != self._make_key(sampler):
            return []
        state = json.loads(metadata["state"])
        tensors = safetensors.torch.load_file(self.path)
        optimizer.restore_state(tensors)
        pool_names = tensors.keys() - optimizer.get_state().keys()
        sampler.restore_state(state["sampler"], {name: tensors[name].clone() for name in pool_names})
        return [EvaluationRecord.from_spec(record) for record in state["records"]]

    def _read_metadata(self) -> dict[str, str]:
        if not self.path.exists():
            return {}
        try:
            with safetensors.safe_open(self.path, "pt") as file:
                return file.metadata() or {}
        except safetensors.SafetensorError as error:
            raise InputError(
                f"The checkpoint {str(self.path)!r} is damaged ({error}). Delete it to train that network again."
            ) from None

    def _make_key(self, sampler: BatchSampler) -> str:
        return f"{self.jobs_hash} in {len(sampler.noises)} shards"


class _HashingPickler(pickle.Pickler):
    """Pickle only traverses the jobs here. Nothing is ever loaded from its output."""

    def reducer_override(self, value: object) -> tuple | NotImplementedType:
        if isinstance(value, torch.Tensor):  # a tensor's own pickle holds a memory address
            content = value.detach().cpu().contiguous().numpy().ravel().data
            return str, (hashlib.sha256(content).hexdigest(),)
        return NotImplemented


def _hash_jobs(jobs: Mapping[str, TrainingJob]) -> str:
    buffer = io.BytesIO()
    _HashingPickler(buffer).dump(dict(jobs))
    return hashlib.sha256(buffer.getvalue()).hexdigest()


def create_checkpoints(directory: str | os.PathLike, jobs: Mapping[str, TrainingJob]) -> dict[str, Checkpoint]:
    """They are keyed by all that the jobs hold, so that other data, labels, settings or seeds start from scratch."""
    path = Path(directory).expanduser()
    path.mkdir(parents=True, exist_ok=True)
    jobs_hash = _hash_jobs(jobs)
    return {name: Checkpoint(path / f"{name.replace(' ', '-')}.safetensors", jobs_hash) for name in jobs}
