"""Calls a user's estimator's `fit` with the sample weights and the early-stopping rows that it needs."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sklearn
from sklearn.base import BaseEstimator
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.metrics import get_scorer
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from tabseq.ensemble.nested_estimators import list_final_estimators, list_nested_estimators
from tabseq.errors import InputError
from tabseq.splitting import VALIDATION_STRIDE

# LightGBM's aliases, which include XGBoost's name, and CatBoost's.
EARLY_STOPPING_PARAMETERS = (
    *("early_stopping_rounds", "early_stopping_round", "early_stopping", "n_iter_no_change"),
    *("od_wait", "use_best_model"),
)


@dataclass(frozen=True)
class FitData:
    matrix: np.ndarray
    y: np.ndarray  # floats, or the integer indices of classes
    weights: np.ndarray | None

    def __getitem__(self, mask: np.ndarray) -> "FitData":
        return FitData(self.matrix[mask], self.y[mask], None if self.weights is None else self.weights[mask])


def fit_estimator(estimator: BaseEstimator, data: FitData) -> None:
    if not any(map(_needs_eval_set, list_nested_estimators(estimator))):
        _fit_with_weights(estimator, data)
        return
    is_validation = _select_validation_rows(data.y)
    _fit_with_eval_set(estimator, data[~is_validation], data[is_validation])


def _fit_with_weights(estimator: BaseEstimator, data: FitData) -> None:
    if data.weights is None:
        estimator.fit(data.matrix, data.y)
    elif has_fit_parameter(estimator, "sample_weight"):
        estimator.fit(data.matrix, data.y, sample_weight=data.weights)
    else:
        _fit_with_routed_weights(estimator, data)


def _fit_with_routed_weights(model: BaseEstimator, data: FitData) -> None:
    """scikit-learn's configuration is thread-local, so routing is enabled here whatever the caller's is."""
    for estimator in list_final_estimators(model):
        if not has_fit_parameter(estimator, "sample_weight"):
            name = type(estimator).__name__
            raise InputError(f"{name} takes no sample_weight. Leave it out, or choose another model=.")
    with sklearn.config_context(enable_metadata_routing=True):
        for estimator in list_nested_estimators(model):
            _request_weights(estimator)
        try:
            model.fit(data.matrix, data.y, sample_weight=data.weights)
        except UnsetMetadataPassedError as error:
            raise InputError(f"model={type(model).__name__} can't route sample_weight: {error}") from None


def _request_weights(estimator: BaseEstimator) -> None:
    """Where the user has set no request, predictors and scorers get the weights, and transformers don't."""
    scoring = estimator.get_params(deep=False).get("scoring")
    request = get_routing_for_object(estimator)
    if not isinstance(request, MetadataRequest):  # a meta-estimator
        if isinstance(scoring, str):
            estimator.set_params(scoring=get_scorer(scoring).set_score_request(sample_weight=True))
        return
    for method in ("fit", "score"):
        if getattr(request, method).requests.get("sample_weight", False) is None:
            getattr(estimator, f"set_{method}_request")(sample_weight=hasattr(estimator, "predict"))


def _needs_eval_set(estimator: BaseEstimator) -> bool:
    if not has_fit_parameter(estimator, "eval_set"):
        return False
    params = estimator.get_params(deep=False)
    has_callback = any(type(callback).__name__ == "EarlyStopping" for callback in params.get("callbacks") or ())
    return has_callback or any((params.get(name) or 0) > 0 for name in EARLY_STOPPING_PARAMETERS)


def _select_validation_rows(y: np.ndarray) -> np.ndarray:
    """The last rows of each class. Rows are sorted by entity and cutoff, so these are other entities or later rows."""
    strata = y if np.issubdtype(y.dtype, np.integer) else np.zeros(len(y), np.int64)
    is_validation = np.zeros(len(y), bool)
    for stratum in np.unique(strata):
        indices = np.flatnonzero(strata == stratum)
        is_validation[indices[::-1][: len(indices) // VALIDATION_STRIDE]] = True
    if not is_validation.any():
        raise InputError(
            f"model= stops early, but a fold's {len(y)} training rows are too few to hold out an eval_set. "
            "Add rows, or remove its early_stopping_rounds."
        )
    return is_validation


def _fit_with_eval_set(estimator: BaseEstimator, train: FitData, validation: FitData) -> None:
    if isinstance(estimator, Pipeline):
        for _, step in estimator.steps[:-1]:
            if step not in (None, "passthrough"):
                train = replace(train, matrix=step.fit_transform(train.matrix, train.y))
                validation = replace(validation, matrix=step.transform(validation.matrix))
        _fit_with_eval_set(estimator[-1], train, validation)
    elif has_fit_parameter(estimator, "eval_set"):
        estimator.fit(train.matrix, train.y, sample_weight=train.weights, **_build_eval_params(estimator, validation))
    else:
        raise InputError(
            f"model= has early_stopping_rounds inside a {type(estimator).__name__}, which can't pass an eval_set on. "
            "Remove early_stopping_rounds, or pass the booster alone or as the last step of a Pipeline."
        )


def _build_eval_params(estimator: BaseEstimator, validation: FitData) -> dict[str, Any]:
    """The arguments of `fit` in LightGBM's, XGBoost's or CatBoost's spelling."""
    weights = None if validation.weights is None else [validation.weights]
    if has_fit_parameter(estimator, "eval_X"):
        return {"eval_X": validation.matrix, "eval_y": validation.y, "eval_sample_weight": weights}
    optional_params = {"sample_weight_eval_set": weights, "verbose": False}
    accepted_params = {name: value for name, value in optional_params.items() if has_fit_parameter(estimator, name)}
    return {"eval_set": [(validation.matrix, validation.y)], **accepted_params}
