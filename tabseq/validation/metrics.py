"""Errors as functions of row weights, so that a bootstrap sample needs no new sort."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tabseq.preprocess.labels import Labels
from tabseq.preprocess.target import Target

RMSE = "RMSE"
AUROC = "AUROC"
LOG_LOSS = "log loss"
REGRESSION_METRICS = {
    "squared": RMSE,
    "absolute": "MAE",
    "quantile": "pinball loss",
    "poisson": "Poisson deviance",
    "tweedie": "Tweedie deviance",
}

type WeightedError = Callable[[np.ndarray], float]  # takes a weight for each row; lower is better


def get_loss_metric(target: Target) -> str:
    """The name of the target's mean loss, or of its root."""
    return REGRESSION_METRICS[target.loss.name] if target.is_regression else LOG_LOSS


def choose_metric(target: Target) -> str:
    return AUROC if not target.is_regression and target.output_count == 1 else get_loss_metric(target)


def compute_metric(metric: str, scores: np.ndarray, labels: Labels) -> float:
    """`metric` is the result of `choose_metric` or `get_loss_metric`."""
    error = make_weighted_error(scores, labels, metric)(labels.weights)
    return 1 - error if metric == AUROC else error


def make_weighted_error(scores: np.ndarray, labels: Labels, metric: str | None = None) -> WeightedError:
    """The error of raw scores of shape (row, output): 1 - AUROC, or a loss. By default, that of `choose_metric`."""
    metric = metric or choose_metric(labels.target)
    if metric == AUROC:
        score_ranks = np.unique(scores[:, 0], return_inverse=True)[1]
        return partial(_compute_misranked_fraction, score_ranks, labels.y)
    losses = labels.compute_losses(scores)
    return partial(_compute_root_mean if metric == RMSE else _compute_mean, losses)


def _compute_mean(losses: np.ndarray, weights: np.ndarray) -> float:
    return float(weights @ losses / weights.sum())


def _compute_root_mean(losses: np.ndarray, weights: np.ndarray) -> float:
    return _compute_mean(losses, weights) ** 0.5


def _compute_misranked_fraction(score_ranks: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
    """The fraction of pairs in which the negative row outscores the positive one. A tie counts as half."""
    positive_weights = np.bincount(score_ranks, weights * y)
    negative_weights = np.bincount(score_ranks, weights * (1 - y))
    pair_weight = positive_weights.sum() * negative_weights.sum()
    if not pair_weight:
        return np.nan
    outscored_weights = positive_weights.cumsum() - positive_weights / 2
    return float(negative_weights @ outscored_weights / pair_weight)
