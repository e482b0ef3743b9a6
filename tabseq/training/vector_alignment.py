"""Keeps a vector's coordinates when its network is trained further."""

from dataclasses import replace

import numpy as np

from tabseq.nn.models.self_supervised import SelfSupervisedEncoder
from tabseq.training.job import TrainingJob
from tabseq.training.tensors import to_tensor
from tabseq.training.vector_candidates import CandidateSample

LEARNED_GROUPS = ("state", "trait")  # the other columns have a meaning that training doesn't move
MIN_RIDGE = 1e-3  # relative to the candidates' mean variance


def align_vector_projection(job: TrainingJob[SelfSupervisedEncoder], old_encoder: SelfSupervisedEncoder) -> None:
    """Correct the projection of a finished job's network by least squares, toward the vector of `old_encoder`."""
    encoder = job.network
    old, new = (
        CandidateSample.from_windows(replace(job, network=network), job.train_windows).candidates
        for network in (old_encoder.to(job.device), encoder)
    )
    weight = encoder.vector_weight.double().cpu().numpy()
    bias = encoder.vector_bias.double().cpu().numpy()
    candidate_groups = np.repeat(list(new), [values.shape[1] for values in new.values()])
    for group in LEARNED_GROUPS:
        values = new[group]
        if not values.shape[1]:
            continue
        is_in_group = candidate_groups == group
        errors = (old[group] - values) @ weight[is_in_group]
        centered = values - values.mean(0)
        # With few cutoffs, a large correction would fit only those.
        ridge = max(MIN_RIDGE, values.shape[1] / len(values)) * max(np.mean(centered**2), 1e-12) * len(values)
        correction = np.linalg.solve(centered.T @ centered + ridge * np.eye(values.shape[1]), centered.T @ errors)
        weight[is_in_group] += correction
        bias += errors.mean(0) - values.mean(0) @ correction
    encoder.set_projection(encoder.vector_columns, to_tensor(weight, job.device), to_tensor(bias, job.device))
