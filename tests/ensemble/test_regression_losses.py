"""`SequenceRegressor(loss=)`, through the networks, the table models and the blend."""

import lightgbm
import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import PoissonRegressor, QuantileRegressor, Ridge
from sklearn.metrics import mean_pinball_loss

import tabseq
from synthetic_logs import create_model, wrap_log
from tabseq.ensemble.estimator_losses import resolve_loss
from tabseq.preprocess.regression_losses import RegressionLoss

ENTITY_COUNT = 3000
TRAIN_COUNT = 1000
RNG = np.random.default_rng(0)
SIGNAL = RNG.uniform(-1.5, 1.5, ENTITY_COUNT)
MEANS = np.exp(SIGNAL)
SKEWED_Y = MEANS * RNG.exponential(size=ENTITY_COUNT)
COUNT_Y = RNG.poisson(MEANS)
LOG = pl.DataFrame({"id": np.arange(ENTITY_COUNT), "t": 1, "signal": SIGNAL})
X = pl.DataFrame({"id": np.arange(ENTITY_COUNT), "cutoff": 5})
X_TEST = X[TRAIN_COUNT:]

# The networks precede either booster, so one of them is enough.
each_model = pytest.mark.parametrize(
    "arguments", [{"model": "lightgbm"}, {"model": "xgboost", "network": None}], ids=["networks", "xgboost"]
)


def fit_regressor(y, **arguments):
    return create_model("SequenceRegressor", wrap_log(LOG), **arguments).fit(X[:TRAIN_COUNT], y[:TRAIN_COUNT])


@each_model
@pytest.mark.parametrize(("loss", "quantile"), [("quantile", 0.9), ("absolute", None)])
def test_quantile_covers_its_fraction_of_skewed_labels(arguments, loss, quantile):
    model = fit_regressor(SKEWED_Y, loss=loss, quantile=quantile, **arguments)
    is_covered = SKEWED_Y[TRAIN_COUNT:] <= model.predict(X_TEST)
    is_high = SIGNAL[TRAIN_COUNT:] > 0
    assert is_covered[is_high].mean() == pytest.approx(quantile or 0.5, abs=0.06)
    assert is_covered[~is_high].mean() == pytest.approx(quantile or 0.5, abs=0.06)
    assert model.validation_scores_["metric"] == ("pinball loss" if quantile else "MAE")


@each_model
@pytest.mark.parametrize(("loss", "y"), [("poisson", COUNT_Y), ("tweedie", COUNT_Y * RNG.gamma(4, 0.25, ENTITY_COUNT))])
def test_log_link_predicts_positive_unbiased_means(arguments, loss, y):
    model = fit_regressor(y, loss=loss, **arguments)
    predictions = model.predict(X_TEST)
    assert predictions.min() > 0
    assert model.predict(X[:TRAIN_COUNT]).mean() == pytest.approx(y[:TRAIN_COUNT].mean(), rel=0.01)
    assert predictions.mean() == pytest.approx(MEANS[TRAIN_COUNT:].mean(), rel=0.1)
    assert np.abs(np.log(predictions / MEANS[TRAIN_COUNT:])).mean() < 0.2
    assert max(model.validation_scores_["members"].values()) < model.validation_scores_["constant"]


def test_validation_period_without_positive_label_does_not_zero_predictions():
    rows = X[:600].with_columns(cutoff=5 + pl.col("id") % 10)
    y = ((rows["id"] < 20) & (rows["cutoff"] < 13)).cast(pl.Float64)
    model = create_model("SequenceRegressor", wrap_log(LOG), loss="poisson", split="time", horizon=1, network=None)
    assert model.fit(rows, y).predict(rows.with_columns(cutoff=20)).mean() > 0.02 * y.mean()


@each_model
@pytest.mark.parametrize(("loss", "offset", "scale"), [("absolute", 7e9, 60), ("poisson", 0, 1e-8)])
def test_predictions_follow_label_units(arguments, loss, offset, scale):
    arguments = arguments | {"loss": loss, "model_params": {"n_estimators": 10}}
    expected = fit_regressor(SKEWED_Y, **arguments).predict(X_TEST)
    actual = (fit_regressor(offset + scale * SKEWED_Y, **arguments).predict(X_TEST) - offset) / scale
    assert np.abs(actual - expected).mean() < 0.02 * expected.std()


@pytest.mark.parametrize(("loss", "quantile"), [("quantile", 0.8), ("tweedie", None)])
def test_loss_reaches_saved_model_stream_and_report(loss, quantile, tmp_path):
    model = fit_regressor(SKEWED_Y, loss=loss, quantile=quantile)
    expected = model.predict(X_TEST)
    model.save(tmp_path / "model")
    loaded_model = tabseq.load(tmp_path / "model", LOG)
    assert (loaded_model.loss, loaded_model.quantile) == (loss, quantile)
    np.testing.assert_array_equal(loaded_model.predict(X_TEST), expected)
    np.testing.assert_allclose(tabseq.Stream(loaded_model).update(LOG).predict(X_TEST), expected, atol=1e-4)

    tables = tabseq.report(loaded_model, X_TEST, SKEWED_Y[TRAIN_COUNT:]).tables
    assert tables["scores"]["metric"].to_list() == [model.validation_scores_["metric"]]
    assert tables["predictions"]["truth"].mean() == pytest.approx(expected.mean(), rel=0.15)
    if quantile:
        expected_loss = mean_pinball_loss(SKEWED_Y[TRAIN_COUNT:], expected, alpha=quantile)
        assert tables["scores"]["fitted model"][0] == pytest.approx(expected_loss)


def test_tune_minimizes_the_models_loss():
    model = create_model("SequenceRegressor", wrap_log(LOG), loss="quantile", quantile=0.95)
    tuning = tabseq.tune(model, X[:TRAIN_COUNT], SKEWED_Y[:TRAIN_COUNT], trials=1)
    best_loss = mean_pinball_loss(SKEWED_Y, -np.log(0.05) * MEANS, alpha=0.95)
    assert tuning.loss == pytest.approx(best_loss, rel=0.5)
    assert tuning.model.quantile == 0.95


def test_estimators_objective_becomes_the_loss():
    booster = lightgbm.LGBMRegressor(objective="quantile", alpha=0.9, n_estimators=30, n_jobs=1, verbose=-1)
    predictions = fit_regressor(SKEWED_Y, model=booster, network=None).predict(X_TEST)
    assert np.mean(SKEWED_Y[TRAIN_COUNT:] <= predictions) == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize(
    ("loss", "quantile", "model", "expected"),
    [
        ("auto", None, "lightgbm", RegressionLoss("squared")),
        ("auto", None, PoissonRegressor(), RegressionLoss("poisson")),
        ("quantile", None, QuantileRegressor(quantile=0.2), RegressionLoss("quantile", 0.2)),
        ("absolute", None, QuantileRegressor(quantile=0.5), RegressionLoss("absolute")),
        ("poisson", None, Ridge(), RegressionLoss("poisson")),
    ],
)
def test_loss_that_agrees_with_model_is_accepted(loss, quantile, model, expected):
    assert resolve_loss(loss, quantile, model) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"loss": "huber"}, "loss='huber' must be one of"),
        ({"loss": "quantile"}, "quantile=None must be a number"),
        ({"loss": "quantile", "quantile": 90}, "quantile=90 must be a number"),
        ({"quantile": 0.9}, "needs loss='quantile'"),
        ({"loss": "poisson"}, "needs labels of 0 or more"),
        ({"loss": "squared", "model": PoissonRegressor()}, "contradict model=PoissonRegressor"),
        ({"quantile": 0.9, "model": QuantileRegressor(quantile=0.2)}, "quantile=0.2"),
        ({"class_weight": "balanced"}, "is for classification"),
    ],
)
def test_invalid_objective_is_refused(arguments, message):
    with pytest.raises(tabseq.InputError, match=message):
        fit_regressor(SIGNAL, **arguments)
