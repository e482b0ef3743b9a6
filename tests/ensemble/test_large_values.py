"""Small differences between large values reach the trees and the predictions."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import r2_score

import tabseq
from synthetic_logs import create_model, wrap_log
from tabseq.preprocess.centering import choose_centers

ENTITY_COUNT = 400
TRAIN_COUNT = 300
RNG = np.random.default_rng(0)
SIGNAL = RNG.integers(8, size=ENTITY_COUNT)
NOISE = RNG.normal(size=ENTITY_COUNT)  # in the labels, so that boosting stops early
X = pl.DataFrame({"id": np.arange(ENTITY_COUNT), "cutoff": 5})
LOG = pl.DataFrame({"id": np.arange(ENTITY_COUNT), "t": 1, "meter": RNG.normal(size=ENTITY_COUNT)})

each_booster = pytest.mark.parametrize("booster", ["lightgbm", "xgboost"])


@each_booster
@pytest.mark.parametrize("source", ["log", "static"])
def test_trees_split_on_small_differences(booster, source, tmp_path):
    large_values = 1.7e9 + SIGNAL
    log = LOG.with_columns(meter=large_values) if source == "log" else LOG
    rows = X.with_columns(reading=large_values) if source == "static" else X
    y = SIGNAL >= 3
    noisy_labels = y ^ (NOISE > 1.5)
    model = create_model("SequenceClassifier", wrap_log(log), model=booster, network=None)
    model.fit(rows[:TRAIN_COUNT], noisy_labels[:TRAIN_COUNT]).save(tmp_path / "model")
    assert tabseq.load(tmp_path / "model", log).score(rows[TRAIN_COUNT:], y[TRAIN_COUNT:]) == 1


@each_booster
@pytest.mark.parametrize(("center", "scale"), [(7e9, 1), (0, 1e-8)])
def test_regressor_is_independent_of_label_units(booster, center, scale, tmp_path):
    log = LOG.with_columns(meter=SIGNAL)
    y = center + scale * (3 * SIGNAL + NOISE)
    model = create_model("SequenceRegressor", wrap_log(log), model=booster, network=None)
    model.fit(X[:TRAIN_COUNT], y[:TRAIN_COUNT]).save(tmp_path / "model")
    loaded_model = tabseq.load(tmp_path / "model", log)
    predictions = loaded_model.predict(X[TRAIN_COUNT:])
    assert r2_score(y[TRAIN_COUNT:], predictions) > 0.95
    np.testing.assert_array_equal(tabseq.Stream(loaded_model).update(log).predict(X[TRAIN_COUNT:]), predictions)


@pytest.mark.filterwarnings("error:.*repeats the label")
def test_network_score_follows_large_labels(tmp_path):
    log = LOG.with_columns(meter=7e9 + SIGNAL)
    small_labels = 3.0 * SIGNAL + 0.5
    create_model("SequenceEncoder", wrap_log(log)).fit(X, 7e9 + small_labels).save(tmp_path / "model")
    scores = tabseq.load(tmp_path / "model", log).transform(X)["seq_score"]
    expected = create_model("SequenceEncoder", wrap_log(log)).fit_transform(X, small_labels)["seq_score"]
    np.testing.assert_allclose(scores - 7e9, expected, atol=0.05)


def test_only_columns_that_float32_would_merge_are_centered():
    rng = np.random.default_rng(0)
    units = rng.integers(8, size=50_000)
    columns = {
        "ordinary": rng.normal(100, 10, 50_000),
        "small values below a large median": np.where(units < 3, rng.random(50_000), 1e9),
        "large": 1.7e9 + units,
        "large with zeros": np.where(units == 0, 0, 1.7e9 + units),
        "large with rare changes": np.where(np.arange(50_000) == 7, 1.7e9 + 3, 1.7e9),
    }
    centers = choose_centers(np.column_stack(list(columns.values())))
    np.testing.assert_allclose(centers, [0, 0, 1.7e9, 1.7e9, 1.7e9], rtol=1e-8)
