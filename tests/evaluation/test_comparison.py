from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import tabseq
from synthetic_logs import SMALL_SETTINGS, make_log, make_rows, wrap_log
from tabseq.evaluation import comparison as comparison_module
from tabseq.evaluation.baselines import CONSTANT, MODEL_NAMES, TimedScores
from tabseq.evaluation.comparison import _summarize_results
from tabseq.preprocess.labels import Labels

EVENTS = wrap_log(make_log(0))
X, Y = make_rows(0, row_count=400)
SMALL_ARGUMENTS = SMALL_SETTINGS | {"cutoff": "cutoff", "seeds": 1, "model_params": {"n_estimators": 10}}


def test_compare_finds_gain_where_event_order_matters():
    events, rows, y = tabseq.make_events(2500)
    comparison = tabseq.compare(events, rows, y, cutoff="as_of", seeds=1, training=tabseq.Training(folds=3))
    constant_score, static_score, lag_score, network_score, full_score = comparison.table["score"]
    assert constant_score == 0.5 < static_score < lag_score < min(network_score, full_score)
    assert comparison.split == "time"
    assert comparison.metric == "AUROC"
    assert 0 < comparison.interval[0] < comparison.gain < comparison.interval[1]
    assert "The network helps" in repr(comparison)


def test_compare_finds_no_gain_on_random_labels():
    noise = np.random.default_rng(0).normal(size=len(X))
    settings = {"network": SMALL_SETTINGS["network"], "training": SMALL_SETTINGS["training"]}
    comparison = tabseq.compare(EVENTS, X, noise, cutoff="cutoff", seeds=2, **settings)
    assert comparison.split == "entity"
    assert comparison.metric == "RMSE"
    assert not comparison.beats_constant
    assert "nothing beats the constant baseline" in repr(comparison)
    assert comparison.table["spread"][-1] > 0


@pytest.mark.parametrize(("signal_strength", "expected"), [(0.1, False), (1, True)])
def test_constant_is_beaten_only_beyond_sampling_error(signal_strength, expected):
    rng = np.random.default_rng(0)
    y = np.arange(100) % 2
    scores = TimedScores((signal_strength * y + rng.normal(size=100))[:, None], 0)
    results = dict.fromkeys(MODEL_NAMES, scores) | {CONSTANT: TimedScores(np.zeros((100, 1)), 0)}
    split = SimpleNamespace(split_type="entity", resampling_unit=np.arange(100))
    comparison = _summarize_results([results], Labels.from_arguments(y, None, 100, "auto"), split, seed=0)
    assert comparison.table["score"][-1] > 0.5
    assert comparison.beats_constant == expected
    assert ("nothing beats" in comparison.verdict) != expected


def test_compare_scores_small_counts_with_given_loss():
    counts = np.arange(len(X)) % 3
    comparison = tabseq.compare(EVENTS, X, counts, loss="quantile", quantile=0.9, **SMALL_ARGUMENTS)
    assert comparison.metric == "pinball loss"
    assert comparison.table["score"].to_list() == pytest.approx([0.1] * 5, abs=0.04)  # of a constant prediction of 2


def test_compare_applies_class_weight_by_label():
    y = np.array(["common"] * 8 + ["rare", "scarce"])[np.arange(len(X)) % 10]
    comparison = tabseq.compare(EVENTS, X, y, split="entity", class_weight={"common": 1 / 8}, **SMALL_ARGUMENTS)
    assert comparison.table["score"].to_list() == pytest.approx([np.log(3)] * 5, abs=0.15)


def test_compare_refuses_loss_for_classification():
    with pytest.raises(tabseq.InputError, match=r"loss='poisson'.*task='classification'"):
        tabseq.compare(EVENTS, X, Y, cutoff="cutoff", task="classification", loss="poisson")


@pytest.mark.parametrize(
    ("split", "cutoff_count", "expected"),
    [("entity", 40, "entity"), ("time", 40, "time"), ("time", 2, "auto"), ("auto", 40, "auto")],
)
def test_models_get_split_that_training_rows_allow(split, cutoff_count, expected, monkeypatch):
    model_splits = []

    def record_split(model, data, seed):
        model_splits.append(model.split)
        return dict.fromkeys(MODEL_NAMES, TimedScores(np.zeros((len(data.X_test), 1)), 0.0))

    monkeypatch.setattr(comparison_module, "score_models", record_split)
    rows = X.with_columns(pl.col("cutoff") % cutoff_count)
    tabseq.compare(EVENTS, rows, Y, split=split, horizon=1, **SMALL_ARGUMENTS)
    assert model_splits == [expected]


def test_compare_refuses_split_that_separates_classes():
    is_late = (X["cutoff"] >= 40).to_numpy()
    with pytest.raises(tabseq.InputError, match="split='time' leaves 1 of y's 2 classes in the training rows"):
        tabseq.compare(EVENTS, X, is_late, cutoff="cutoff", split="time")
