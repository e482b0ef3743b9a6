"""A user's scikit-learn estimator for one fold."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special
from sklearn import config_context
from sklearn.base import BaseEstimator, clone

from tabseq.ensemble.estimator_fitting import FitData, fit_estimator
from tabseq.ensemble.estimator_losses import allows_label_shift
from tabseq.ensemble.member import FoldData, MemberInputs
from tabseq.ensemble.nested_estimators import list_nested_estimators
from tabseq.errors import InputError
from tabseq.features.selection import find_rare_rows, select_columns
from tabseq.parallel import TimeBudget
from tabseq.persistence.spec import Spec
from tabseq.preprocess.centering import choose_centers
from tabseq.preprocess.labels import Labels
from tabseq.preprocess.sampling import sample_indices
from tabseq.preprocess.target import Target

MULTICLASS_OBJECTIVES = ("multi:", "multiclass", "softmax")  # prefixes, in XGBoost and LightGBM
MIN_RELATIVE_PREDICTION = 1e-3  # under a log link, as a fraction of the mean label


@dataclass(frozen=True)
class ColumnSelection:
    """The estimator reads some of the networks' scores, and then some of the table's columns."""

    score_columns: np.ndarray | slice
    table_columns: np.ndarray | slice

    @classmethod
    def fit(cls, inputs: MemberInputs, labels: Labels, width: int | None) -> Self:
        if not width:
            return cls(slice(None), slice(None))
        has_networks = inputs.score_offsets.any()
        score_count = min(inputs.score_offsets.shape[1], width) if has_networks else 0
        sample = sample_indices(len(inputs))
        sample = np.union1d(sample, find_rare_rows(inputs.table[sample], [(np.arange(len(inputs)), inputs.table)]))
        table_columns = select_columns(inputs.table[sample], width - score_count, labels[sample].y_true)
        return cls(np.arange(score_count), table_columns)

    def build_matrix(self, inputs: MemberInputs) -> np.ndarray:
        return np.hstack([inputs.score_offsets[:, self.score_columns], inputs.table[:, self.table_columns]])


def _clone_with_seed(model: BaseEstimator, seed: int) -> BaseEstimator:
    estimator = clone(model)
    unseeded = [key for key, value in estimator.get_params().items() if key.endswith("random_state") and value is None]
    estimator.set_params(**dict.fromkeys(unseeded, seed))
    return estimator


def _check_class_weights(model: BaseEstimator, classes: list) -> None:
    for name, value in model.get_params().items():
        if name.endswith("class_weight") and isinstance(value, dict) and not value.keys() <= set(classes):
            raise InputError(f"model= has {name}={value!r}, but y's classes are {classes}. Use those as its keys.")


def _adapt_classifier(model: BaseEstimator, classes: list) -> None:
    """Make the parameters fit labels that are indices into `classes`, and give one margin for each class."""
    for estimator in list_nested_estimators(model):
        params = estimator.get_params(deep=False)
        if params.get("decision_function_shape") == "ovo":  # this leaves the fit unchanged
            estimator.set_params(decision_function_shape="ovr")
        if str(params.get("objective")).startswith(MULTICLASS_OBJECTIVES):
            estimator.set_params(num_class=len(classes))
        class_weight = params.get("class_weight")
        if isinstance(class_weight, dict):
            estimator.set_params(class_weight={index: class_weight.get(name, 1) for index, name in enumerate(classes)})


@dataclass(frozen=True)
class ValueCoding:
    """Centers large labels, as boosters hold them as float32."""

    target: Target
    center: float
    min_prediction: float  # a log link can't take the negative predictions of, say, a linear model

    @classmethod
    def fit(cls, model: BaseEstimator, labels: Labels) -> Self:
        center = float(choose_centers(labels.y[:, None])[0]) if allows_label_shift(model) else 0.0
        min_prediction = MIN_RELATIVE_PREDICTION * labels.y.mean() if labels.target.loss.has_log_link else -np.inf
        return cls(labels.target, center, min_prediction)

    def encode_labels(self, y: np.ndarray) -> np.ndarray:
        return y - self.center

    def predict_scores(self, estimator: BaseEstimator, matrix: np.ndarray) -> np.ndarray:
        predictions = _check_output_width(estimator, estimator.predict(matrix), expected_width=1)
        return self.target.invert_link(np.maximum(predictions + self.center, self.min_prediction))


@dataclass(frozen=True)
class ClassCoding:
    """Numbers a fold's classes from 0 without gaps, as XGBoost requires. A fold may lack a class."""

    target: Target
    class_indices: np.ndarray  # into the target's classes, ascending

    def encode_labels(self, y: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.class_indices, y)

    def predict_scores(self, estimator: BaseEstimator, matrix: np.ndarray) -> np.ndarray:
        fold_probabilities = _predict_probabilities(estimator, matrix)
        probabilities = np.zeros((len(matrix), max(self.target.output_count, 2)))
        probabilities[:, self.class_indices] = _check_output_width(
            estimator, fold_probabilities, expected_width=len(self.class_indices)
        )
        return self.target.invert_link(probabilities[:, 1:] if self.target.output_count == 1 else probabilities)


def _predict_probabilities(estimator: BaseEstimator, matrix: np.ndarray) -> np.ndarray:
    if hasattr(estimator, "predict_proba"):
        return estimator.predict_proba(matrix)
    margins = estimator.decision_function(matrix)  # the blend calibrates them
    if margins.ndim == 1:
        margins = np.column_stack([np.zeros_like(margins), margins])
    return special.softmax(margins, axis=1)


def _check_output_width(estimator: BaseEstimator, output: np.ndarray, expected_width: int) -> np.ndarray:
    """Returns `output` as a float64 matrix."""
    matrix = np.asarray(output, np.float64).reshape(len(output), -1)
    if matrix.shape[1] != expected_width:
        raise InputError(
            f"model={type(estimator).__name__} gives {matrix.shape[1]} outputs for each row, but y needs "
            f"{expected_width}. Configure it to give one value, or one score for each class."
        )
    return matrix


@dataclass(frozen=True)
class SklearnMember:
    estimator: BaseEstimator
    coding: ValueCoding | ClassCoding
    selection: ColumnSelection

    @classmethod
    def fit(cls, model: BaseEstimator, width: int | None, data: FoldData, budget: TimeBudget) -> Self:
        """Reads the training rows only, also to stop early."""
        inputs = data.inputs[data.train_mask]
        labels = data.labels[data.train_mask]
        estimator = _clone_with_seed(model, data.seed)
        coding: ValueCoding | ClassCoding
        if labels.target.classes is None:
            coding = ValueCoding.fit(estimator, labels)
        else:
            coding = ClassCoding(labels.target, np.unique(labels.y).astype(np.int64))
            _check_class_weights(estimator, labels.target.classes.to_list())
            _adapt_classifier(estimator, labels.target.classes.gather(coding.class_indices).to_list())
        selection = ColumnSelection.fit(inputs, labels, width)
        weights = labels.weights if np.ptp(labels.weights) else None
        fit_estimator(estimator, FitData(selection.build_matrix(inputs), coding.encode_labels(labels.y), weights))
        return cls(estimator, coding, selection)

    @config_context(transform_output="default")  # as in the fit, whose worker thread ignores the caller's setting
    def predict_scores(self, inputs: MemberInputs) -> np.ndarray:
        return self.coding.predict_scores(self.estimator, self.selection.build_matrix(inputs))

    def to_spec(self) -> Spec:
        raise InputError(
            f"A model with model={type(self.estimator).__name__}() could be saved only by pickle, which tabseq doesn't "
            "use. Fit it with model='lightgbm' or 'xgboost'."
        )
