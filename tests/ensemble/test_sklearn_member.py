"""One fold's member for a user's scikit-learn estimator."""

from types import SimpleNamespace

import lightgbm
import numpy as np
import pytest
import sklearn
import xgboost
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import StackingRegressor, VotingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import tabseq
from tabseq.ensemble.member import MemberInputs
from tabseq.ensemble.sklearn_member import SklearnMember
from tabseq.preprocess.labels import Labels
from tabseq.preprocess.regression_losses import RegressionLoss
from tabseq.preprocess.target import Target

ROW_COUNT = 400
SIGNAL, NOISE = np.random.default_rng(0).normal(size=(2, ROW_COUNT))
OFFSETS = np.zeros((ROW_COUNT, 1))
INPUTS = MemberInputs(100 + SIGNAL[:, None].astype(np.float32), OFFSETS, OFFSETS)
IS_TRAIN = np.arange(ROW_COUNT) < 300
BOOSTER_PARAMS = {"n_estimators": 30, "learning_rate": 0.3, "n_jobs": 1}
STOPPING_PARAMS = BOOSTER_PARAMS | {"n_estimators": 500}


def fit_member(model, y, task="regression", weights=None):
    """The data has no validation rows, which a member must not read."""
    labels = Labels.from_arguments(y, weights, ROW_COUNT, task)
    return SklearnMember.fit(
        model, None, SimpleNamespace(inputs=INPUTS, labels=labels, train_mask=IS_TRAIN, seed=0), None
    )


def predict_test_rows(member):
    return member.predict_scores(INPUTS[~IS_TRAIN])


@pytest.mark.parametrize(
    "model",
    [
        xgboost.XGBClassifier(**BOOSTER_PARAMS),
        xgboost.XGBClassifier(objective="multi:softprob", **BOOSTER_PARAMS),
        xgboost.XGBClassifier(early_stopping_rounds=3, **BOOSTER_PARAMS),
        lightgbm.LGBMClassifier(objective="multiclass", num_class=3, verbose=-1, **BOOSTER_PARAMS),
        make_pipeline(StandardScaler(), SVC()),
    ],
)
def test_training_rows_may_lack_class(model):
    y = np.where(SIGNAL > 0, 2, 0)
    y[-1] = 1
    scores = predict_test_rows(fit_member(model, y, "classification"))
    assert np.mean(scores.argmax(1) == y[~IS_TRAIN]) > 0.9


def test_class_weight_is_keyed_by_label():
    y = np.where(NOISE > 0, "stay", "leave")
    member = fit_member(LogisticRegression(class_weight={"stay": 9}), y, "classification")
    assert predict_test_rows(member).mean() == pytest.approx(np.log(9), abs=0.3)
    with pytest.raises(tabseq.InputError, match=r"class_weight=\{1: 9\}.*'leave', 'stay'"):
        fit_member(LogisticRegression(class_weight={1: 9}), y, "classification")


@pytest.mark.parametrize("bounds", [[-0.5, 0.5], [-0.7, 0, 0.7]])
def test_pairwise_margins_become_class_scores(bounds):
    y = np.digitize(SIGNAL, bounds)
    model = make_pipeline(StandardScaler(), SVC(decision_function_shape="ovo"))
    assert np.mean(predict_test_rows(fit_member(model, y, "classification")).argmax(1) == y[~IS_TRAIN]) > 0.9
    assert model[-1].decision_function_shape == "ovo"


@pytest.mark.parametrize("weights", [None, np.linspace(1, 2, ROW_COUNT)])
@pytest.mark.parametrize(
    "booster",
    [
        xgboost.XGBRegressor(early_stopping_rounds=3, **STOPPING_PARAMS),
        xgboost.XGBRegressor(callbacks=[xgboost.callback.EarlyStopping(rounds=3)], **STOPPING_PARAMS),
        lightgbm.LGBMRegressor(early_stopping_rounds=3, verbose=-1, **STOPPING_PARAMS),
        lightgbm.LGBMRegressor(n_iter_no_change=3, verbose=-1, **STOPPING_PARAMS),
    ],
)
def test_booster_stops_early_on_transformed_training_rows(booster, weights, capsys):
    member = fit_member(make_pipeline(StandardScaler(), booster), SIGNAL + NOISE / 3, weights=weights)
    fitted = member.estimator[-1]
    assert 2 < (fitted.best_iteration if isinstance(fitted, xgboost.XGBRegressor) else fitted.best_iteration_) < 100
    assert r2_score(SIGNAL[~IS_TRAIN], predict_test_rows(member)) > 0.85
    assert not capsys.readouterr().out


def test_early_stopping_inside_search_is_refused():
    with pytest.raises(tabseq.InputError, match="early_stopping_rounds inside a GridSearchCV"):
        fit_member(GridSearchCV(xgboost.XGBRegressor(early_stopping_rounds=3), {}), SIGNAL)


def create_routed_pipeline():
    with sklearn.config_context(enable_metadata_routing=True):
        return make_pipeline(*(step.set_fit_request(sample_weight=True) for step in (StandardScaler(), Ridge())))


@pytest.mark.parametrize(
    "model",
    [
        create_routed_pipeline(),
        make_pipeline(StandardScaler(), Ridge()),
        make_pipeline(StandardScaler(), lightgbm.LGBMRegressor(verbose=-1, **BOOSTER_PARAMS)),
        make_pipeline(StandardScaler(), xgboost.XGBRegressor(**BOOSTER_PARAMS)),
        GridSearchCV(make_pipeline(StandardScaler(), Ridge()), {"ridge__alpha": [1, 1e6]}, cv=2),
        GridSearchCV(Ridge(), {"alpha": [1, 1e6]}, cv=2, scoring="neg_mean_absolute_error"),
        TransformedTargetRegressor(Ridge(), transformer=StandardScaler()),
        TransformedTargetRegressor(transformer=StandardScaler()),
        VotingRegressor([("ridge", make_pipeline(StandardScaler(), Ridge()))]),
        StackingRegressor([("ridge", Ridge())], Ridge(), cv=2),
    ],
)
def test_weights_reach_nested_estimator(model):
    is_outdated = NOISE > 0
    member = fit_member(model, np.where(is_outdated, -SIGNAL, SIGNAL), weights=np.where(is_outdated, 1e-6, 1))
    assert r2_score(SIGNAL[~IS_TRAIN], predict_test_rows(member)) > 0.85


def test_pipeline_that_would_ignore_weights_is_refused():
    with pytest.raises(tabseq.InputError, match="KNeighborsRegressor takes no sample_weight"):
        fit_member(make_pipeline(StandardScaler(), KNeighborsRegressor()), SIGNAL, weights=np.abs(NOISE))


@pytest.mark.parametrize("offset", [1e7, 1.75e9, -1e12])
@pytest.mark.parametrize(
    "booster", [xgboost.XGBRegressor(**BOOSTER_PARAMS), lightgbm.LGBMRegressor(verbose=-1, **BOOSTER_PARAMS)]
)
def test_float32_booster_fits_large_labels(booster, offset):
    y = offset + SIGNAL
    assert r2_score(y[~IS_TRAIN], predict_test_rows(fit_member(booster, y))) > 0.9


def test_poisson_booster_gets_unshifted_labels():
    member = fit_member(lightgbm.LGBMRegressor(objective="poisson", verbose=-1, **BOOSTER_PARAMS), 1.75e9 + SIGNAL)
    np.testing.assert_allclose(predict_test_rows(member), 1.75e9, rtol=1e-5)


def test_scores_follow_log_link():
    y = np.maximum(SIGNAL + 1, 0)
    member = fit_member(Ridge(), y, Target(None, RegressionLoss("poisson")))
    scores = predict_test_rows(member)
    assert r2_score(y[~IS_TRAIN], np.exp(scores)) > 0.9
    assert scores.min() > -8
