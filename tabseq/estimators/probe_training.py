"""Fits the linear model on a pretrained vector, and weighs it against the fine-tuned networks."""

from collections.abc import Sequence

import numpy as np
import torch

from tabseq.ensemble.blend import fit_weights
from tabseq.ensemble.fitting import MIN_PENALTIES
from tabseq.ensemble.vector_probe import VectorProbe, fit_probe
from tabseq.inference.joined_vectors import JoinedVectors
from tabseq.inference.networks import NetworkRecurrence
from tabseq.nn.models.self_supervised import SelfSupervisedEncoder
from tabseq.preprocess.labels import Labels
from tabseq.sequences.blocks import VECTOR
from tabseq.sequences.recurrence import Recurrence, compute_row_outputs
from tabseq.sequences.training_data import TrainingData, attach_related_outputs
from tabseq.training.runner import create_task_runner
from tabseq.validation.plan import ValidationPlan


def join_vectors(recurrence: Recurrence, encoders: Sequence[SelfSupervisedEncoder]) -> Recurrence:
    """The first history's `recurrence`, whose `VECTOR` has the columns of each history's encoder in turn."""
    if len(encoders) == 1:
        return recurrence
    return JoinedVectors(recurrence, sum(encoder.vector_width for encoder in encoders))


def compute_vectors(data: TrainingData, encoders: Sequence[SelfSupervisedEncoder], device: torch.device) -> np.ndarray:
    """The joined vectors of the rows of `data.dataset`."""
    first, *related = [
        NetworkRecurrence(preprocessor.schema, encoder, None, None, device)
        for preprocessor, encoder in zip(data.preprocessors, encoders, strict=True)
    ]
    dataset = attach_related_outputs(data.dataset, data.related, related)
    return compute_row_outputs(dataset.steps, dataset.rows, join_vectors(first, encoders))[VECTOR]


def train_probe(
    data: TrainingData, encoders: Sequence[SelfSupervisedEncoder], vectors: np.ndarray, plan: ValidationPlan
) -> tuple[VectorProbe, np.ndarray]:
    """As `fit_probe`, for `data` with labels. Each history's groups of columns have penalties of their own."""
    assert data.dataset_labels is not None
    groups = [f"{column.group} {index}" for index, encoder in enumerate(encoders) for column in encoder.vector_columns]
    runner = create_task_runner(torch.device("cpu"))
    return fit_probe(data.dataset.rows, vectors, groups, data.dataset_labels, plan, runner)


def choose_probe_fraction(
    probe_scores: np.ndarray, network_scores: np.ndarray, labels: Labels, split_type: str, default: float = 0.5
) -> float:
    """The probe's weight in a mean of the two. Rows in which a score or the label is NaN are left out."""
    scores = np.stack([probe_scores, network_scores])
    mask = (labels.weights > 0) & ~np.isnan(labels.y) & ~np.isnan(scores).any((0, 2))
    if not mask.any():
        return default
    labels = labels[mask]
    prior = np.broadcast_to(labels.compute_prior(), scores[0, mask].shape)
    weights = fit_weights(scores[:, mask], prior, labels, np.array([default, 1 - default]), MIN_PENALTIES[split_type])
    return float(weights[0] / weights.sum())
