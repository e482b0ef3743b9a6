"""How well probabilities rank the rows of a class first. With more than two classes, the mean over the classes."""

import numpy as np
import polars as pl
from sklearn.metrics import average_precision_score

from tabseq.preprocess.labels import Labels

DECILE_COUNT = 10


def has_several_classes(labels: Labels) -> bool:
    """The other functions require this."""
    return not labels.target.is_regression and bool(np.ptp(labels.y))


def compute_average_precision(scores: np.ndarray, labels: Labels) -> float:
    precisions = [
        average_precision_score(y_true, probabilities, sample_weight=labels.weights)
        for y_true, probabilities in _list_class_columns(scores, labels)
    ]
    return float(np.mean(precisions))


def compute_decile_lifts(scores: np.ndarray, labels: Labels) -> np.ndarray:
    """For each decile of the probability, highest first, the class's rate in it over its rate in all rows."""
    curves = [_compute_recalls(*column, labels.weights) for column in _list_class_columns(scores, labels)]
    return np.diff(np.mean(curves, axis=0)) * DECILE_COUNT


def tabulate_lifts(decile_lifts: np.ndarray) -> pl.DataFrame:
    """`recall` is the fraction of the class's rows that are in this decile or a higher one."""
    deciles = np.arange(1, DECILE_COUNT + 1)
    return pl.DataFrame({"decile": deciles, "lift": decile_lifts, "recall": decile_lifts.cumsum() / DECILE_COUNT})


def _list_class_columns(scores: np.ndarray, labels: Labels) -> list[tuple[np.ndarray, np.ndarray]]:
    """The labels and the probabilities of the second of two classes, or of each of more classes that has a row."""
    columns = zip(labels.y_true.T, labels.target.apply_link(scores).T, strict=True)
    return [(y_true, probabilities) for y_true, probabilities in columns if y_true.any()]


def _compute_recalls(y_true: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """At each bound of the deciles. Rows that tie across a bound count in proportion, so their order has no effect."""
    ranks = np.unique(-probabilities, return_inverse=True)[1] + 1
    row_fractions = np.bincount(ranks, weights).cumsum() / weights.sum()
    recalls = np.bincount(ranks, weights * y_true).cumsum() / (weights @ y_true)
    return np.interp(np.linspace(0, 1, DECILE_COUNT + 1), row_fractions, recalls)
