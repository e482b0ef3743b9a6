"""The contents of `validation_scores_`."""

from collections.abc import Mapping
from typing import TypedDict

import numpy as np

from tabseq.preprocess.labels import Labels
from tabseq.splitting import Split
from tabseq.validation.metrics import AUROC, choose_metric, compute_metric


class ValidationScores(TypedDict):
    split: str  # "entity" or "time"
    metric: str
    row_count: int  # of the validation rows
    model: float
    members: dict[str, float]
    constant: float


def compute_constant_scores(labels: Labels, splits: list[Split], offsets: np.ndarray | None = None) -> np.ndarray:
    """For each validation row, the best constant of its split's training rows, which is added to any `offsets`."""
    scores = np.full((len(labels.y), labels.target.output_count), np.nan)
    for split in splits:
        train_mask = split.train if split.train.any() else labels.weights > 0
        scores[split.validation] = labels[train_mask].compute_prior(None if offsets is None else offsets[train_mask])
    return scores if offsets is None else scores + offsets


def summarize_validation(
    split_type: str,
    labels: Labels,
    splits: list[Split],
    model_scores: np.ndarray,
    member_scores: Mapping[str, np.ndarray],
) -> ValidationScores:
    """The raw scores have a row for each label, of which only the validation rows of `splits` are read."""
    mask = np.any([split.validation for split in splits], axis=0)
    metric = choose_metric(labels.target)

    def compute_score(scores: np.ndarray) -> float:
        return compute_metric(metric, scores[mask], labels[mask]) if mask.any() else np.nan

    # Each split has its own constant, and their differences would rank the rows.
    constant_scores = np.zeros_like(model_scores) if metric == AUROC else compute_constant_scores(labels, splits)
    return ValidationScores(
        split=split_type,
        metric=metric,
        row_count=int(mask.sum()),
        model=compute_score(model_scores),
        members={name: compute_score(scores) for name, scores in member_scores.items()},
        constant=compute_score(constant_scores),
    )
