"""Finds the estimators inside a pipeline or another meta-estimator."""

from sklearn.base import BaseEstimator
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.pipeline import Pipeline

WRAPPED_ESTIMATOR_PARAMETERS = ("final_estimator", "regressor", "estimator")


def list_nested_estimators(model: BaseEstimator) -> list[BaseEstimator]:
    """`model` and every estimator among its parameters, at any depth."""
    return [model, *filter(_is_estimator, model.get_params(deep=True).values())]


def list_final_estimators(model: BaseEstimator) -> list[BaseEstimator]:
    """The innermost estimators whose predictions become `model`'s. A default that is left as None is omitted."""
    params = model.get_params(deep=False)
    if isinstance(model, Pipeline):
        children = [model.steps[-1][1]]
    elif isinstance(model, VotingClassifier | VotingRegressor):
        children = [estimator for _, estimator in model.estimators]
    else:
        children = [params[name] for name in WRAPPED_ESTIMATOR_PARAMETERS if name in params]
    if not children:
        return [model]
    return [final for child in filter(_is_estimator, children) for final in list_final_estimators(child)]


def _is_estimator(value: object) -> bool:
    return hasattr(value, "fit") and hasattr(value, "get_params") and not isinstance(value, type)
