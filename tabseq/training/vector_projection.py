"""Chooses the vector's columns among all that a trained encoder computes, without labels."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tabseq.features.selection import select_columns
from tabseq.nn.models.self_supervised import SelfSupervisedEncoder, VectorColumn
from tabseq.training.job import TrainingJob
from tabseq.training.tensors import to_tensor
from tabseq.training.vector_candidates import CandidateSample

MAX_WIDTH = 128
# The groups take turns, at these rates, until the vector is full. This is also the order of its columns.
GROUP_RATES = {
    "state": 1,
    "trait": 2,
    "event_count": np.inf,
    "idle_time": np.inf,
    "duration": 100,
    "activity": 9,
    "forecast": 4,
    "recent": 4,
    "trend": 2,
    "level": 3,
    "coverage": 2,
    "category": 6,
}
MAX_COMPONENTS = 48  # of one group
MIN_COMPONENT_SCALE = 0.02  # relative to that of the first
MAX_CORRELATION = 0.995  # with a column that is already chosen
MIN_SCALE = 1e-3  # a candidate that varies less is left out
MIN_DIVISOR = 0.1  # standardizing a nearly constant column would amplify rounding, and its later changes
MIN_Z_SCORE = 2.0


@dataclass(frozen=True)
class _Proposal:
    column: VectorColumn
    weights: dict[str, np.ndarray]  # by group of candidates
    values: np.ndarray  # in the sample
    scale: float


def fit_vector_projection(job: TrainingJob[SelfSupervisedEncoder]) -> None:
    """Give the network of a finished pretraining job its vector."""
    sample = CandidateSample.from_windows(job, job.train_windows)
    validation = CandidateSample.from_windows(job, job.validation_windows) if job.validation_windows else None
    is_reliable = {group: _find_reliable_predictions(sample, validation, group) for group in sample.targets}
    turns = [
        ((rank + 0.5) / GROUP_RATES[group], proposal)
        for group in GROUP_RATES
        for rank, proposal in enumerate(_rank_proposals(group, sample.candidates, is_reliable))
    ]
    proposals = _drop_duplicates([proposal for _, proposal in sorted(turns, key=lambda turn: turn[0])])
    proposals.sort(key=lambda proposal: (list(GROUP_RATES).index(proposal.column.group), proposal.column.index))

    zeros = {group: np.zeros(columns.shape[1]) for group, columns in sample.candidates.items()}
    weight = np.column_stack([np.concatenate([*(zeros | item.weights).values()]) / item.scale for item in proposals])
    bias = np.array([-item.values.mean() / item.scale for item in proposals])
    columns = [item.column for item in proposals]
    job.network.set_projection(columns, to_tensor(weight, job.device), to_tensor(bias, job.device))


def _find_reliable_predictions(train: CandidateSample, validation: CandidateSample | None, group: str) -> np.ndarray:
    """A mask of those that hold on validation windows. Any other may have memorized later events, and so labels."""
    if validation is None:
        return np.zeros(train.targets[group].shape[1], bool)
    train_skills, train_variances = train.measure_skill(group)
    skills, variances = validation.measure_skill(group)
    is_overfitted = train_skills - skills > MIN_Z_SCORE * np.sqrt(train_variances + variances)
    return (skills > MIN_Z_SCORE * np.sqrt(variances)) & ~is_overfitted


def _rank_proposals(
    group: str, candidates: dict[str, np.ndarray], is_reliable: dict[str, np.ndarray]
) -> list[_Proposal]:
    """The columns that a group offers, the most useful first."""
    if group == "trait":
        return _propose_components(candidates[group], group, np.eye(candidates[group].shape[1]))
    if group == "state":
        suspects = np.hstack([candidates[name][:, ~mask] for name, mask in is_reliable.items()])
        return _propose_components(candidates[group], group, _erase_predictions(candidates[group], suspects))
    proposals = []
    for index, weights in _iterate_weights(group, candidates, is_reliable):
        values = np.sum([candidates[name] @ group_weights for name, group_weights in weights.items()], axis=0)
        if values.std() > MIN_SCALE or GROUP_RATES[group] == np.inf:
            proposals.append(_Proposal(VectorColumn(group, index), weights, values, max(values.std(), MIN_DIVISOR)))
    if group in ("coverage", "category"):  # their columns share a unit
        return sorted(proposals, key=lambda proposal: -proposal.values.var())
    if len(proposals) < 2:
        return proposals
    table = np.column_stack([proposal.values for proposal in proposals])
    return [proposals[index] for index in select_columns(table, MAX_WIDTH)]


def _iterate_weights(
    group: str, candidates: dict[str, np.ndarray], is_reliable: dict[str, np.ndarray]
) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
    """A value's recent mean stands in for a forecast that is not reliable."""

    def select_candidate(name: str, index: int, weight: float = 1) -> dict[str, np.ndarray]:
        return {name: weight * (np.arange(candidates[name].shape[1]) == index)}

    for index in range(candidates["level" if group == "trend" else group].shape[1]):
        if group == "trend":  # a tree can't subtract one column from another
            source = "forecast" if is_reliable["forecast"][index] else "recent"
            yield index, select_candidate(source, index) | select_candidate("level", index, -1)
        elif group == "recent":
            if not is_reliable["forecast"][index]:
                yield index, select_candidate(group, index)
        elif group not in is_reliable or is_reliable[group][index]:
            yield index, select_candidate(group, index)


def _erase_predictions(values: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """A projection after which `values` are uncorrelated with `predictions`, and so with what those memorized."""
    covariances = (values - values.mean(0)).T @ (predictions - predictions.mean(0))
    return np.eye(values.shape[1]) - covariances @ np.linalg.pinv(covariances)


def _propose_components(values: np.ndarray, group: str, projection: np.ndarray) -> list[_Proposal]:
    """The principal components of `values @ projection`. Minor ones hold more noise, so are scaled up only halfway."""
    if not values.shape[1]:
        return []
    centered = (values - values.mean(0)) @ projection
    variances, directions = np.linalg.eigh(centered.T @ centered / len(values))
    scales = np.sqrt(variances.clip(0))[::-1][:MAX_COMPONENTS]
    proposals = []
    for index, scale in enumerate(scales[scales > max(MIN_COMPONENT_SCALE * scales[0], MIN_SCALE)]):
        direction = projection @ directions[:, -1 - index]
        direction = direction * np.sign(direction[np.abs(direction).argmax()])
        divisor = max(np.sqrt(scale * scales[0]), MIN_DIVISOR)
        proposals.append(_Proposal(VectorColumn(group, index), {group: direction}, values @ direction, divisor))
    return proposals


def _drop_duplicates(proposals: list[_Proposal]) -> list[_Proposal]:
    """The first `MAX_WIDTH` proposals that repeat no earlier one."""
    kept: list[_Proposal] = []
    directions = np.zeros((MAX_WIDTH, len(proposals[0].values)))
    for proposal in proposals:
        centered = proposal.values - proposal.values.mean()
        direction = centered / max(float(np.linalg.norm(centered)), MIN_SCALE)
        if GROUP_RATES[proposal.column.group] == np.inf or np.abs(directions @ direction).max() < MAX_CORRELATION:
            directions[len(kept)] = direction
            kept.append(proposal)
        if len(kept) == MAX_WIDTH:
            break
    return kept
