"""Samples the outputs of an encoder that its vector is a projection of."""

import itertools
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tabseq.nn.models.self_supervised import SelfSupervisedEncoder
from tabseq.nn.noise import Noise
from tabseq.training.job import TrainingJob
from tabseq.training.objectives.pretraining import PretrainingLoss
from tabseq.training.objectives.pretraining_targets import Targets, compute_activity, compute_future_means
from tabseq.training.windows import Windows

SAMPLE_BATCH_SIZE = 8192  # steps and rows
MAX_SAMPLE_BATCHES = 16
SAMPLE_CUTOFF_COUNT = 6000


@dataclass(frozen=True)
class CandidateSample:
    """Arrays with a row for each of some random cutoffs."""

    candidates: dict[str, np.ndarray]
    targets: dict[str, np.ndarray]  # of the groups that are predictions; NaN where unknown
    windows: np.ndarray

    @classmethod
    def from_windows(cls, job: TrainingJob[SelfSupervisedEncoder], windows: Windows) -> Self:
        noise = Noise(job.seed, job.device)
        tables = list(itertools.islice(windows.draw_epoch(SAMPLE_BATCH_SIZE, noise.rng), MAX_SAMPLE_BATCHES))
        parts = [cls._from_batch(job, windows, table, SAMPLE_CUTOFF_COUNT // len(tables), noise) for table in tables]
        return cls(
            candidates={name: np.vstack([part.candidates[name] for part in parts]) for name in parts[0].candidates},
            targets={name: np.vstack([part.targets[name] for part in parts]) for name in parts[0].targets},
            windows=np.concatenate([part.windows for part in parts]),
        )

    @classmethod
    @torch.no_grad()
    def _from_batch(
        cls, job: TrainingJob[SelfSupervisedEncoder], windows: Windows, table: np.ndarray, count: int, noise: Noise
    ) -> Self:
        assert isinstance(job.loss_function, PretrainingLoss)
        encoder = job.network
        sample = windows.build_sample(table)
        batch = sample.batch
        positions = job.loss_function.draw_positions(sample, torch.arange(len(batch), device=job.device), count, noise)
        summary = encoder.backbone.summarize_cutoffs(encoder.backbone(batch), positions.cutoffs)
        targets = {
            "forecast": compute_future_means(batch, positions, encoder.config.horizons[:1]),
            "activity": compute_activity(batch, positions, encoder.config.time_horizons),
        }
        return cls(
            candidates={name: _to_array(columns) for name, columns in encoder.run_head(summary).candidates.items()},
            targets={name: _flatten_targets(group_targets) for name, group_targets in targets.items()},
            windows=sample.rows[positions.history].cpu().numpy(),
        )

    def measure_skill(self, group: str) -> tuple[np.ndarray, np.ndarray]:
        """Per column, Fisher's transform of its correlation with its target, and the variance of that."""
        skills = np.zeros(self.targets[group].shape[1])
        variances = np.full(len(skills), np.inf)
        for column, targets in enumerate(self.targets[group].T):
            is_known = ~np.isnan(targets)
            pairs = np.stack([self.candidates[group][is_known, column], targets[is_known]])
            window_count = len(np.unique(self.windows[is_known]))  # the cutoffs of one window share their targets
            if window_count > 3 and np.ptp(pairs, axis=1).all():
                skills[column] = np.arctanh(np.corrcoef(pairs)[0, 1].clip(-0.99, 0.99))
                variances[column] = 1 / (window_count - 3)
        return skills, variances


def _to_array(tensor: Tensor) -> np.ndarray:
    return tensor.double().cpu().numpy()


def _flatten_targets(targets: Targets) -> np.ndarray:
    return _to_array(torch.where(targets.is_known, targets.values, torch.nan).flatten(1))
