"""Fits a model and its baselines on the rows before one period of a backtest, and scores that period's rows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from sklearn.base import clone

from tabseq.estimators.classifier import SequenceClassifier
from tabseq.estimators.sequence_model import SequenceModel
from tabseq.evaluation.baselines import ignore_sparse_log, remove_networks
from tabseq.io.frames import Frame, wrap_frame
from tabseq.preprocess.labels import Labels
from tabseq.preprocess.target import Target

# The names of the scores' columns in a backtest's table.
MODEL = "model"
LAG_TREES = "lag_trees"
CONSTANT = "constant"


@dataclass(frozen=True)
class BacktestData:
    """The arguments of `fit` for all rows, in X's order. Each fit gets its part of them as the user wrote it."""

    X: Frame
    y: np.ndarray
    sample_weight: np.ndarray | None
    groups: np.ndarray | None
    labels: Labels  # with the model's loss and class weights

    def select_frame(self, indices: np.ndarray) -> Frame:
        return wrap_frame(self.X, "X")[indices].to_native()


def is_lag_trees(model: SequenceModel) -> bool:
    return model.network is None and model.pretrained is None and isinstance(model.model, str)


def score_period(
    model: SequenceModel, data: BacktestData, train_indices: np.ndarray, test_indices: np.ndarray
) -> dict[str, np.ndarray]:
    """The raw scores of `MODEL`, `LAG_TREES` and `CONSTANT`, of shape (test row, output)."""
    model_scores = _fit_and_score(clone(model), data, train_indices, test_indices)
    lag_scores = model_scores
    if not is_lag_trees(model):
        lag_scores = _fit_and_score(_create_lag_trees(model, data.labels.target), data, train_indices, test_indices)
    constant_scores = np.tile(data.labels[train_indices].compute_prior(), (len(test_indices), 1))
    return {MODEL: model_scores, LAG_TREES: lag_scores, CONSTANT: constant_scores}


def _create_lag_trees(model: SequenceModel, target: Target) -> SequenceModel:
    """LightGBM replaces a scikit-learn `model`, and gets its loss."""
    trees = remove_networks(clone(model))
    if isinstance(model.model, str):
        return trees
    if target.is_regression:
        trees.set_params(
            loss=target.loss.name, quantile=target.loss.quantile if target.loss.name == "quantile" else None
        )
    return trees.set_params(model="lightgbm", width=None)


def _fit_and_score(
    model: SequenceModel, data: BacktestData, train_indices: np.ndarray, test_indices: np.ndarray
) -> np.ndarray:
    def select_values(values: np.ndarray | None) -> np.ndarray | None:
        return None if values is None else values[train_indices]

    target = data.labels.target
    if isinstance(model.class_weight, Mapping) and target.classes is not None:
        # A class may first occur after the training rows, and a fit refuses the weight of a class that it lacks.
        model.class_weight = {label: model.class_weight.get(label, 1) for label in target.classes}
    X_train = data.select_frame(train_indices)
    model.fit(X_train, data.y[train_indices], select_values(data.sample_weight), select_values(data.groups))
    with ignore_sparse_log():
        scores = model.compute_output(data.select_frame(test_indices)).astype(np.float64)
    return _add_missing_classes(model, scores, target) if isinstance(model, SequenceClassifier) else scores


def _add_missing_classes(model: SequenceClassifier, scores: np.ndarray, target: Target) -> np.ndarray:
    """The scores for all classes of `target`. One that the fit lacked gets the smallest probability."""
    classes = model.target_.classes
    assert classes is not None
    assert target.classes is not None
    if len(classes) == len(target.classes):
        return scores
    probabilities = np.zeros((len(scores), len(target.classes)))
    probabilities[:, target.encode_labels(classes).astype(np.int64)] = model.convert_to_probabilities(scores)
    return target.invert_link(probabilities)
