"""Reads a regressor's objective from its parameters."""

import re
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import GammaRegressor, PoissonRegressor, QuantileRegressor, TweedieRegressor

from tabseq.ensemble.nested_estimators import list_final_estimators, list_nested_estimators
from tabseq.errors import InputError
from tabseq.preprocess.regression_losses import RegressionLoss

type InferredLoss = tuple[str, float | None]  # the loss's name, and the quantile of "quantile"

# In order of precedence: LightGBM's aliases override its `objective`.
OBJECTIVE_PARAMETERS = ("loss_function", "objective_type", "application", "app", "loss", "objective", "criterion")
LIGHTGBM_DEFAULT_QUANTILE = 0.9
CATBOOST_DEFAULT_QUANTILE = 0.5

# Objectives as scikit-learn, LightGBM, XGBoost and CatBoost spell them, in lower case.
_OBJECTIVES = {
    "absolute": {"absolute_error", "regression_l1", "l1", "mean_absolute_error", "mae", "reg:absoluteerror", "median"},
    "poisson": {"poisson", "count:poisson"},
    "tweedie": {"tweedie", "gamma", "reg:tweedie", "reg:gamma"},
    "quantile": {"quantile", "reg:quantileerror"},
}
# Objectives that are not functions of the residual alone.
_LEVEL_DEPENDENT_OBJECTIVES = re.compile(
    "poisson|tweedie|gamma|mape|percentage|squaredlog|loglin|logistic|entropy|survival|cox|custom"
)


def infer_loss(model: object) -> InferredLoss | None:
    """The loss that all of `model`'s final estimators state, unless it is the squared error or an unknown one."""
    if not hasattr(model, "get_params"):
        return None
    losses = {_infer_own_loss(estimator) for estimator in list_final_estimators(model)}
    return losses.pop() if len(losses) == 1 else None


def resolve_loss(loss: str, quantile: float | None, model: object) -> RegressionLoss:
    """The loss that the regressor's arguments state together with its `model`."""
    inferred_loss = infer_loss(model)
    if inferred_loss is None:
        return RegressionLoss.from_arguments("squared" if loss == "auto" else loss, quantile)
    model_loss = RegressionLoss.from_arguments(*inferred_loss)
    name = model_loss.name if loss == "auto" else loss
    inherits_quantile = name == "quantile" and quantile is None and not model_loss.is_smooth
    stated_loss = RegressionLoss.from_arguments(name, model_loss.quantile if inherits_quantile else quantile)
    are_quantiles = not (stated_loss.is_smooth or model_loss.is_smooth)  # "absolute" is the quantile 0.5
    if stated_loss.quantile != model_loss.quantile or not (are_quantiles or name == model_loss.name):
        raise InputError(
            f"loss={loss!r} and quantile={quantile!r} contradict model={type(model).__name__}, which has "
            f"loss={inferred_loss[0]!r} and quantile={inferred_loss[1]!r}. Leave them out, or change the model."
        )
    return stated_loss


def allows_label_shift(model: BaseEstimator) -> bool:
    """Whether subtracting a constant from the labels leaves the meaning of `model`'s parameters unchanged."""
    return not any(map(_depends_on_label_level, list_nested_estimators(model)))


def _depends_on_label_level(estimator: BaseEstimator) -> bool:
    params = estimator.get_params(deep=False)
    return (
        isinstance(estimator, TransformedTargetRegressor)
        or params.get("link") == "log"
        or params.get("base_score") is not None
        or bool(_LEVEL_DEPENDENT_OBJECTIVES.search(_get_objective(estimator).lower()))
        or _get_objective(estimator) == "constant"
    )


def _get_objective(estimator: BaseEstimator) -> str:
    """The estimator's own name for its objective: "custom" for a function, and empty if it states none."""
    match estimator:
        case PoissonRegressor() | TweedieRegressor(power=1):
            return "poisson"
        case GammaRegressor():
            return "gamma"
        case TweedieRegressor():
            return "tweedie" if estimator.power > 1 else ""
        case QuantileRegressor():
            return "quantile"
        case DummyRegressor():
            return estimator.strategy
    objective = _get_first_parameter(estimator, OBJECTIVE_PARAMETERS, default="")
    return objective if isinstance(objective, str) else "custom"


def _infer_own_loss(estimator: BaseEstimator) -> InferredLoss | None:
    objective = _get_objective(estimator)
    name = re.sub(r":\w+=.*", "", objective).lower()  # without CatBoost's options, as in "Quantile:alpha=0.9"
    loss = next((loss for loss, names in _OBJECTIVES.items() if name in names), None)
    if loss is None:
        return None
    return loss, (_read_quantile(estimator, objective) if loss == "quantile" else None)


def _read_quantile(estimator: BaseEstimator, objective: str) -> float:
    if objective.startswith("Quantile"):  # CatBoost's spelling
        option = re.search(r"alpha=([^;]+)", objective)
        return float(option[1]) if option else CATBOOST_DEFAULT_QUANTILE
    default = [LIGHTGBM_DEFAULT_QUANTILE] if hasattr(estimator, "num_leaves") else []
    quantiles = np.ravel(_get_first_parameter(estimator, ("quantile_alpha", "quantile", "alpha"), default))
    if len(quantiles) != 1:
        raise InputError(
            f"model={type(estimator).__name__} has the objective {objective!r} with the quantiles "
            f"{quantiles.tolist()}. Give it exactly one."
        )
    return float(quantiles[0])


def _get_first_parameter(estimator: BaseEstimator, names: tuple[str, ...], default: object) -> Any:
    params = estimator.get_params(deep=False)
    return next((params[name] for name in names if params.get(name) is not None), default)
