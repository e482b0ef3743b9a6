import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn import ensemble, linear_model
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyRegressor
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import tabseq
from tabseq.ensemble.estimator_losses import allows_label_shift, infer_loss

ABSOLUTE = ("absolute", None)
POISSON = ("poisson", None)
TWEEDIE = ("tweedie", None)
QUANTILE_MODEL = linear_model.QuantileRegressor(quantile=0.2, alpha=0.7)


class CatBoostLike:
    """As CatBoost's estimators, it is no `BaseEstimator`, and lists only the parameters that were given."""

    def __init__(self, **params):
        self.params = params

    def get_params(self, deep=True):
        return self.params


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("lightgbm", None),
        (lightgbm.LGBMRegressor(), None),
        (lightgbm.LGBMRegressor(objective="huber", alpha=0.3), None),
        (lightgbm.LGBMRegressor(objective=np.subtract), None),
        (lightgbm.LGBMRegressor(objective="mae"), ABSOLUTE),
        (lightgbm.LGBMRegressor(objective="l2", application="regression_l1"), ABSOLUTE),
        (lightgbm.LGBMRegressor(objective="quantile"), ("quantile", 0.9)),
        (lightgbm.LGBMRegressor(loss="quantile", alpha=0.1, reg_alpha=0.5), ("quantile", 0.1)),
        (lightgbm.LGBMRegressor(objective="gamma"), TWEEDIE),
        (xgboost.XGBRegressor(), None),
        (xgboost.XGBRegressor(objective="reg:absoluteerror"), ABSOLUTE),
        (xgboost.XGBRegressor(objective="count:poisson"), POISSON),
        (xgboost.XGBRegressor(objective="reg:tweedie"), TWEEDIE),
        (xgboost.XGBRegressor(objective="reg:quantileerror", quantile_alpha=[0.8], alpha=3), ("quantile", 0.8)),
        (CatBoostLike(loss_function="RMSE"), None),
        (CatBoostLike(loss_function="MAE"), ABSOLUTE),
        (CatBoostLike(loss_function="Quantile"), ("quantile", 0.5)),
        (CatBoostLike(objective="Quantile:delta=0.01;alpha=0.75"), ("quantile", 0.75)),
        (CatBoostLike(loss_function="Tweedie:variance_power=1.2"), TWEEDIE),
        (ensemble.HistGradientBoostingRegressor(quantile=0.3), None),
        (ensemble.HistGradientBoostingRegressor(loss="quantile", quantile=0.3), ("quantile", 0.3)),
        (ensemble.GradientBoostingRegressor(loss="quantile", alpha=0.6), ("quantile", 0.6)),
        (ensemble.RandomForestRegressor(criterion="poisson"), POISSON),
        (ensemble.ExtraTreesRegressor(criterion="absolute_error"), ABSOLUTE),
        (linear_model.PoissonRegressor(), POISSON),
        (linear_model.GammaRegressor(), TWEEDIE),
        (linear_model.TweedieRegressor(), None),
        (linear_model.TweedieRegressor(power=1), POISSON),
        (linear_model.TweedieRegressor(power=1.5), TWEEDIE),
        (linear_model.RANSACRegressor(loss="absolute_error"), None),  # that loss only selects the inliers
        (DummyRegressor(), None),
        (DummyRegressor(strategy="median"), ABSOLUTE),
        (DummyRegressor(strategy="quantile", quantile=0.95), ("quantile", 0.95)),
        (GridSearchCV(make_pipeline("passthrough", QUANTILE_MODEL), {}), ("quantile", 0.2)),
        (TransformedTargetRegressor(ensemble.BaggingRegressor(QUANTILE_MODEL)), ("quantile", 0.2)),
        (make_pipeline(SelectFromModel(QUANTILE_MODEL), linear_model.Ridge()), None),
        (ensemble.VotingRegressor([("a", QUANTILE_MODEL), ("b", "drop")]), ("quantile", 0.2)),
        (ensemble.VotingRegressor([("a", QUANTILE_MODEL), ("b", linear_model.Ridge())]), None),
        (ensemble.StackingRegressor([("a", QUANTILE_MODEL)], linear_model.PoissonRegressor()), POISSON),
    ],
)
def test_loss_is_inferred_from_parameters(model, expected):
    assert infer_loss(model) == expected


def test_several_quantiles_are_refused():
    with pytest.raises(tabseq.InputError, match=r"quantiles \[0.1, 0.9\]"):
        infer_loss(xgboost.XGBRegressor(objective="reg:quantileerror", quantile_alpha=np.array([0.1, 0.9])))


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (xgboost.XGBRegressor(), True),
        (make_pipeline("passthrough", QUANTILE_MODEL), True),
        (xgboost.XGBRegressor(objective="reg:squaredlogerror"), False),
        (xgboost.XGBRegressor(base_score=1e9), False),
        (lightgbm.LGBMRegressor(objective="mape"), False),
        (lightgbm.LGBMRegressor(objective=np.subtract), False),
        (linear_model.TweedieRegressor(link="log"), False),
        (make_pipeline("passthrough", linear_model.GammaRegressor()), False),
        (TransformedTargetRegressor(func=np.log, inverse_func=np.exp), False),
    ],
)
def test_label_shift_needs_objective_of_residuals(model, expected):
    assert allows_label_shift(model) == expected
