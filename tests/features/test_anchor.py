"""The linear anchor, through the estimators that start from it."""

import numpy as np
import polars as pl
import pytest

import tabseq

ENTITY_COUNT = 8
STEP_COUNT = 300
TIME = np.tile(np.arange(STEP_COUNT), ENTITY_COUNT)
IS_TRAIN = (TIME > 0) & (TIME < 200)
TREES = {"network": None, "random_state": 0, "verbose": False}
NETWORKS = TREES | {"network": tabseq.Network(units=8), "training": tabseq.Training(folds=2, epochs=2)}


def make_task(values):
    log = pl.DataFrame({"id": np.repeat(np.arange(ENTITY_COUNT), STEP_COUNT), "t": TIME, "sales": values})
    return tabseq.Events(log, entity="id", time="t"), log.select("id", cutoff="t")


def make_random_walks(slope):
    steps = np.random.default_rng(0).normal(slope, 1, (ENTITY_COUNT, STEP_COUNT))
    return steps.cumsum(1).ravel()


@pytest.mark.parametrize(("offset", "slope"), [(0, 0.5), (0, -0.5), (1e9, 0.5)])
def test_regressor_follows_trend_out_of_training_range(offset, slope):
    y = offset + make_random_walks(slope)
    events, X = make_task(y)
    model = tabseq.SequenceRegressor(events, cutoff="cutoff", **TREES).fit(X.filter(IS_TRAIN), y[IS_TRAIN])
    errors = model.predict(X.filter(TIME >= 200)) - y[TIME >= 200]
    assert np.sqrt(np.mean(errors**2)) < 1.15  # the noise is 1
    assert "anchor" in model.validation_scores_["members"]


def test_seq_score_follows_trend_out_of_training_range():
    y = make_random_walks(0.5)
    events, X = make_task(y)
    encoder = tabseq.SequenceEncoder(events, cutoff="cutoff", **NETWORKS).fit(X.filter(IS_TRAIN), y[IS_TRAIN])
    errors = encoder.transform(X.filter(TIME >= 200))["seq_score"].to_numpy() - y[TIME >= 200]
    assert np.sqrt(np.mean(errors**2)) < 1.3


@pytest.mark.parametrize("label_name", ["noise", "capped"])
def test_label_that_is_not_linear_in_a_level_gets_no_anchor(label_name):
    rng = np.random.default_rng(1)
    values = rng.normal(size=len(TIME))
    y = rng.normal(size=len(TIME)) if label_name == "noise" else np.minimum(np.roll(values, 1), -0.3)
    events, X = make_task(values)
    model = tabseq.SequenceRegressor(events, cutoff="cutoff", **TREES).fit(X.filter(IS_TRAIN), y[IS_TRAIN])
    assert "anchor" not in model.validation_scores_["members"]
