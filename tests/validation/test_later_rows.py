"""Promise 9: what a fit learns about itself holds on later rows."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special
from sklearn.metrics import log_loss, roc_auc_score

import tabseq

TREES = {"network": None, "random_state": 0, "verbose": False}
NETWORKS = TREES | {"network": tabseq.Network(units=8), "training": tabseq.Training(folds=3, epochs=30, batch=512)}
for_trees_and_networks = pytest.mark.parametrize("parameters", [TREES, NETWORKS], ids=["trees", "networks"])


def make_panel(seed, entity_count=200, week_count=24):
    """A log whose counts grow with time, and a row with a standard normal `signal` for each entity and week."""
    rng = np.random.default_rng(seed)
    size = 10 * entity_count
    log = pl.DataFrame({"id": rng.integers(entity_count, size=size), "t": rng.uniform(-4, week_count, size)})
    week, entity = np.divmod(np.arange(entity_count * week_count), entity_count)
    X = pl.DataFrame({"id": entity, "cutoff": week, "signal": rng.normal(size=len(week))})
    return tabseq.Events(log, entity="id", time="t"), X, rng


def fit_classifier(events, X, y, is_train, parameters, **arguments):
    model = tabseq.SequenceClassifier(events, cutoff="cutoff", **parameters, **arguments)
    return model.fit(X.filter(is_train), y[is_train])


@settings(max_examples=2)
@given(st.integers(0, 1000))
def test_validation_score_predicts_score_on_later_rows(seed):
    events, X, rng = make_panel(seed, entity_count=300)
    y = X["signal"].to_numpy() > rng.logistic(size=len(X))
    is_train = (X["cutoff"] < 16).to_numpy()
    model = fit_classifier(events, X, y, is_train, TREES)
    scores = model.validation_scores_
    later_score = roc_auc_score(y[~is_train], model.predict_proba(X.filter(~is_train))[:, 1])
    assert scores["split"] == "time"
    assert scores["constant"] == 0.5
    assert scores["model"] == pytest.approx(later_score, abs=0.05)  # three standard errors


@for_trees_and_networks
@pytest.mark.parametrize("signal_weight", [0, 1])
def test_random_weekly_level_is_not_extended_to_later_weeks(parameters, signal_weight):
    events, X, rng = make_panel(1)
    week = X["cutoff"].to_numpy()
    levels = rng.normal(0, 1.2, 24)
    levels[15] = 2.5  # the last training week is unusual
    levels[16:] = 0
    logits = signal_weight * X["signal"].to_numpy()
    y = logits + levels[week] > rng.logistic(size=len(X))
    probabilities = fit_classifier(events, X, y, week < 16, parameters).predict_proba(X.filter(week >= 16))
    best_loss = log_loss(y[week >= 16], special.expit(logits[week >= 16]))
    assert log_loss(y[week >= 16], probabilities) < best_loss + 0.03


def make_compromised_shops(shop_prefix="s"):
    """Each shop has a high rate for one month, besides a lasting signal."""
    rng = np.random.default_rng(1)
    size = 6000
    shop = rng.integers(40, size=size)
    day = rng.uniform(0, 180, size)
    days_since_start = day - rng.uniform(-20, 180, 40)[shop]
    signal = rng.normal(size=size)
    y = signal + 4 * ((days_since_start > 0) & (days_since_start < 30)) - 3 > rng.logistic(size=size)
    X = pl.DataFrame({"id": rng.integers(300, size=size), "cutoff": day, "shop": shop, "signal": signal})
    if shop_prefix:
        X = X.with_columns(shop=shop_prefix + pl.col("shop").cast(pl.String))
    return tabseq.Events(X.select("id", t="cutoff"), entity="id", time="t"), X, y, day < 128, day > 135


@pytest.mark.parametrize("shop_prefix", ["s", None], ids=["text", "integers"])
def test_temporary_category_effect_does_not_inflate_scores_of_training_rows(shop_prefix):
    events, X, y, is_train, is_test = make_compromised_shops(shop_prefix)
    scores = fit_classifier(events, X, y, is_train, TREES, horizon=7).predict_proba(X)[:, 1]
    assert roc_auc_score(y[is_train], scores[is_train]) < roc_auc_score(y[is_test], scores[is_test]) + 0.08


def test_seq_score_is_as_accurate_on_later_rows_as_on_training_rows():
    events, X, y, is_train, is_test = make_compromised_shops()
    encoder = tabseq.SequenceEncoder(events, cutoff="cutoff", horizon=7, **NETWORKS)
    scores = encoder.fit(X.filter(is_train), y[is_train]).transform(X)["seq_score"].to_numpy()
    later_score = roc_auc_score(y[is_test], scores[is_test])
    assert later_score > 0.6
    assert roc_auc_score(y[is_train], scores[is_train]) < later_score + 0.08


def make_new_plan_task():
    """A plan that exists only from week 13 on, so only validation rows show its effect."""
    events, X, rng = make_panel(2)
    is_new_plan = (X["cutoff"] >= 13).to_numpy() & (rng.random(len(X)) < 0.3)
    y = X["signal"].to_numpy() + 3 * is_new_plan + rng.normal(0, 0.3, len(X))
    return events, X.with_columns(is_new_plan=is_new_plan.astype(float)), y, (X["cutoff"] < 16).to_numpy()


def measure_plan_effect(X, predictions):
    return np.polyfit(X["is_new_plan"], predictions - X["signal"].to_numpy(), 1)[0]


def test_latest_rows_train_final_boosters():
    events, X, y, is_train = make_new_plan_task()
    model = tabseq.SequenceRegressor(events, cutoff="cutoff", **TREES).fit(X.filter(is_train), y[is_train])
    assert measure_plan_effect(X.filter(~is_train), model.predict(X.filter(~is_train))) == pytest.approx(3, abs=0.6)


def test_latest_rows_train_final_networks():
    events, X, y, is_train = make_new_plan_task()
    encoder = tabseq.SequenceEncoder(events, cutoff="cutoff", **NETWORKS).fit(X.filter(is_train), y[is_train])
    later_rows = encoder.transform(X.filter(~is_train))
    assert measure_plan_effect(later_rows, later_rows["seq_score"].to_numpy()) > 1


def test_random_labels_score_no_better_than_chance():
    fold_scores = []
    validation_scores = []
    for seed in range(12):
        events, X, rng = make_panel(seed, week_count=1)
        y = rng.random(len(X)) < 0.5
        model = tabseq.SequenceClassifier(events, cutoff="cutoff", **TREES).fit(X, y)
        fold_scores.append(roc_auc_score(y, model.predict_proba(X)[:, 1]))
        validation_scores.append(model.validation_scores_["model"])
    assert np.mean(fold_scores) < 0.525
    assert np.mean(validation_scores) < 0.525


def test_random_label_of_each_entity_is_not_memorized():
    events, X, rng = make_panel(3, week_count=12)
    y = (rng.random(200) < 0.5)[X["id"]]
    X = X.with_columns(serial_number=pl.col("id") * 1.0)
    model = tabseq.SequenceClassifier(events, cutoff="cutoff", split="time", **TREES).fit(X, y)
    assert model.validation_scores_["model"] < 0.62
    assert roc_auc_score(y, model.predict_proba(X)[:, 1]) < 0.62


@pytest.mark.parametrize("class_name", ["SequenceRegressor", "SequenceEncoder"])
def test_validation_scores_name_each_member_and_are_saved(class_name, tmp_path):
    events, X, rng = make_panel(4, entity_count=60, week_count=12)
    y = 10 + 2 * X["signal"].to_numpy() + rng.normal(size=len(X))
    model = getattr(tabseq, class_name)(events, cutoff="cutoff", split="entity", **NETWORKS).fit(X, y)
    scores = model.validation_scores_
    boosters = ["lightgbm, random splits", "lightgbm"] if class_name == "SequenceRegressor" else []
    assert list(scores["members"]) == [*boosters, "networks"]
    assert (scores["split"], scores["metric"], scores["row_count"]) == ("entity", "RMSE", len(X))
    assert scores["constant"] == pytest.approx(y.std(), rel=0.02)
    assert 0.9 < scores["model"] < 1.5
    model.save(tmp_path / "model.tabseq")
    assert tabseq.load(tmp_path / "model.tabseq", events).validation_scores_ == scores
