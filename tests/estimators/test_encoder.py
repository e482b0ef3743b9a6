"""What `SequenceEncoder` learns, and how it splits the rows."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import r2_score, roc_auc_score

import tabseq
from synthetic_logs import assert_close, compute_output, create_model, make_log, make_rows, wrap_log

LOG = make_log(0)


def test_encoder_learns_from_order_and_timing(capsys):
    events, X, y = tabseq.make_events(2500)
    encoder = tabseq.SequenceEncoder(events, cutoff="as_of", training=tabseq.Training(folds=2), random_state=0)
    scores = encoder.fit(X[:2000], y[:2000]).transform(X[2000:])["seq_score"]
    assert roc_auc_score(y[2000:], scores) > 0.78
    pretraining_losses = [evaluation.held_out_loss for evaluation in encoder.history_["summary"]]
    assert min(pretraining_losses) < pretraining_losses[0] - 0.2
    expected_message = "scores are out of fold, over 2 folds split by entity. Validation is on the latest rows."
    assert capsys.readouterr().err == f"tabseq: {expected_message}\n"


def test_multiclass_labels_give_one_score_per_class():
    X, _ = make_rows(0)
    y = X["kind"].replace({"k2": "a b", "k3": "low", "k4": "top"})
    encoder = create_model("SequenceEncoder", wrap_log(LOG), training=tabseq.Training(folds=3, epochs=100), prefix="h_")
    scores = encoder.fit_transform(X, y)["h_score_a_b", "h_score_low", "h_score_top"].to_numpy()
    assert_close(scores.sum(1), 1)
    predictions = np.array(["a b", "low", "top"])[scores.argmax(1)]
    assert (predictions == y.to_numpy()).mean() > 0.8


def test_two_long_series_are_split_by_time():
    rng = np.random.default_rng(0)
    signal = np.convolve(rng.normal(size=8000), np.ones(20), "same")
    log = pl.DataFrame({"id": np.arange(8000) // 4000, "t": np.arange(8000) % 4000, "level": signal})
    X = log.select("id", cutoff="t")[::4]
    y = 1000 + 50 * signal[::4] + rng.normal(size=len(X))
    encoder = create_model("SequenceEncoder", wrap_log(log), training=tabseq.Training(folds=3, epochs=10, window=64))
    assert r2_score(y, encoder.fit_transform(X, y)["seq_score"]) > 0.7
    assert encoder.split_ == "time"

    folds = encoder.fold_ensemble_.folds
    rows = encoder.get_only_history().preprocessor.read_dataset(encoder.events, X, "cutoff").rows
    assert folds.horizon > 4
    for fold in range(3):
        split = folds.split_outside_fold(rows, fold)
        is_held_out = split.validation | (folds.assign_rows(rows) == fold)
        time_distances = np.abs(rows.cutoff[split.train, None] - rows.cutoff[is_held_out])
        assert time_distances.min() >= folds.horizon


@pytest.mark.parametrize("cutoff_count", [3, 7, 40])
def test_single_entity_is_split_by_time(cutoff_count):
    X = pl.DataFrame({"id": 1, "cutoff": np.arange(cutoff_count) + 20})
    y = np.arange(cutoff_count) + 100.5
    scores = create_model("SequenceEncoder", wrap_log(LOG)).fit_transform(X, y)["seq_score"]
    assert 90 < scores.min() < scores.max() < 150
    with pytest.raises(tabseq.InputError, match="Shorten horizon="):
        create_model("SequenceEncoder", wrap_log(LOG), horizon=50).fit(X, y)


@pytest.mark.parametrize("class_name", ["LagFeatures", "SequenceEncoder"])
def test_transformer_accepts_minimal_and_empty_inputs(class_name):
    log = pl.DataFrame({"id": [1], "t": [1]})
    X = log.select("id", cutoff=2)
    model = create_model(class_name, wrap_log(log)).fit(X)
    assert np.isfinite(compute_output(model, X)).all()
    assert np.isfinite(compute_output(model, X, log[:0])).all()
    assert model.transform(X[:0]).columns == list(model.get_feature_names_out())
