"""`pretrained=`, and rows without a label."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.linear_model import RidgeCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict
from typer.testing import CliRunner

import tabseq
from synthetic_logs import assert_close, compute_output, create_model, make_log, make_rows, wrap_log
from tabseq.cli import app

LOG = make_log(0)
X, Y = make_rows(0)
PARTIAL_Y = np.where(np.arange(len(Y)) % 3 == 0, Y, np.nan)
TRAINING = tabseq.Training(folds=3, epochs=12)


@pytest.fixture(scope="module")
def encoder():
    return create_model("SequenceEncoder", wrap_log(LOG)).fit(X)


@pytest.fixture(scope="module")
def classifier(encoder):
    return create_model("SequenceClassifier", wrap_log(LOG), pretrained=encoder).fit(X, Y)


def make_trait_task(entity_count):
    """Each entity buys from one of two halves of many items. A few labels can't cover those, but pretraining can."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=entity_count)
    entity, step = np.indices((entity_count, 8)).reshape(2, -1)
    item = 2 * rng.integers(300, size=len(entity)) + y[entity]
    log = pl.DataFrame({"id": entity, "t": step, "item": item})
    return wrap_log(log, categorical=["item"]), pl.DataFrame({"id": range(entity_count), "cutoff": 8}), y


@pytest.mark.filterwarnings("ignore:Column 'item' looks like an id")
def test_unlabelled_rows_improve_a_model_with_few_labels():
    events, rows, y = make_trait_task(1200)
    is_labelled = np.arange(len(y)) < 30

    def score_model(train_rows, labels):
        model = create_model("SequenceClassifier", events, training=TRAINING).fit(train_rows, labels)
        return roc_auc_score(y[~is_labelled], model.predict_proba(rows)[~is_labelled, 1])

    assert score_model(rows, np.where(is_labelled, y, np.nan)) > 0.9
    assert score_model(rows.filter(is_labelled), y[is_labelled]) < 0.8


@pytest.mark.parametrize("label_type", ["number", "category", "item"])
def test_random_labels_in_pretraining_events_are_not_predicted(label_type):
    """The other columns are predictable, so pretraining lasts long, and they identify the entity."""
    rng = np.random.default_rng(0)
    entity_count = 600
    y = rng.integers(2, size=entity_count)
    entity, step = np.indices((entity_count, 6)).reshape(2, -1)
    traits = {f"trait_{index}": rng.normal(size=entity_count)[entity] for index in range(6)}
    outcome = pl.Series(np.where(step == 5, y[entity], np.nan)).fill_nan(None)
    if label_type == "category":
        outcome = outcome.cast(pl.String).fill_null("open")
    if label_type == "item":  # the label shares a column with many rare categories
        outcome = outcome.cast(pl.String).fill_null(
            pl.Series([f"i{code}" for code in rng.integers(400, size=len(step))])
        )
    events = wrap_log(pl.DataFrame({"id": entity, "t": step, "outcome": outcome, **traits}))
    rows = pl.DataFrame({"id": range(entity_count), "cutoff": 5})
    encoder = tabseq.SequenceEncoder(events, cutoff="cutoff", random_state=0, verbose=False)
    encoder.fit(rows.with_columns(cutoff=6))
    predictions = cross_val_predict(RidgeCV(np.geomspace(1, 1000, 4)), compute_output(encoder, rows), y)
    assert roc_auc_score(y, predictions) < 0.56
    model = create_model("SequenceClassifier", events, pretrained=encoder, network=tabseq.Network()).fit(rows, y)
    assert model.validation_scores_["model"] < 0.56
    assert roc_auc_score(y, model.predict_proba(rows)[:, 1]) < 0.56


def test_networks_start_from_the_pretrained_weights(encoder):
    frozen = tabseq.Training(folds=3, epochs=1, learning_rate=0)
    model = create_model("SequenceRegressor", wrap_log(LOG), pretrained=encoder, training=frozen).fit(X, Y)
    expected = encoder.histories_[0].network.backbone.state_dict()
    for network in model.fold_ensemble_.networks:
        for name, weight in network.backbone.state_dict().items():
            assert_close(weight, expected[name])


def test_pretrained_encoder_is_not_modified(encoder, classifier):
    fingerprint = encoder.compute_fingerprint()
    create_model("SequenceEncoder", wrap_log(LOG), pretrained=encoder).fit(X.with_columns(cutoff=50), Y)
    assert encoder.compute_fingerprint() == fingerprint
    with pytest.raises(tabseq.InputError, match="never modified"):
        clone(classifier).set_params(pretrained__width=3)


def test_pretrained_encoder_survives_clone_pickle_and_save(encoder, classifier, tmp_path):
    expected = classifier.predict_proba(X)
    assert "pretrained vector" in classifier.validation_scores_["members"]
    assert_close(pickle.loads(pickle.dumps(classifier)).predict_proba(X), expected)

    encoder.save(tmp_path / "encoder.tabseq")
    from_path = clone(clone(classifier).set_params(pretrained=tmp_path / "encoder.tabseq")).fit(X, Y)
    (tmp_path / "encoder.tabseq").unlink()
    from_path.save(tmp_path / "model.tabseq")
    loaded = tabseq.load(tmp_path / "model.tabseq", LOG)
    assert_close(loaded.predict_proba(X), expected)
    assert_close(clone(loaded).fit(X, Y).predict_proba(X), expected)


def test_stream_agrees_with_batch(classifier):
    rows = X.with_columns(cutoff=50)
    stream = tabseq.Stream(classifier)
    stream.update(LOG.sort("t"))
    assert_close(stream.predict_proba(rows), classifier.predict_proba(rows))


def test_model_without_networks_learns_from_the_vector(encoder):
    model = create_model("SequenceClassifier", wrap_log(LOG), pretrained=encoder, network=None).fit(X, Y)
    assert set(model.validation_scores_["members"]) >= {"pretrained vector", "lightgbm"}
    assert model.history_ == {}


def test_refit_keeps_columns_and_clusters():
    events, rows, _ = tabseq.make_events(600)
    old = create_model("SequenceEncoder", events, cutoff="as_of", training=TRAINING).fit(rows[:300])
    new = create_model("SequenceEncoder", events, cutoff="as_of", pretrained=old, random_state=1).fit(rows)
    old_vector = compute_output(old, rows)
    new_vector = compute_output(new, rows)
    assert new.column_descriptions_ == old.column_descriptions_
    assert not np.allclose(new_vector, old_vector)
    clustering = KMeans(6, random_state=0).fit(old_vector)
    assert np.mean(clustering.predict(new_vector) == clustering.labels_) > 0.9


@pytest.mark.filterwarnings("ignore:Column 'size' of X determines y")
def test_fine_tuned_score_continues_with_partial_fit(encoder):
    model = create_model("SequenceEncoder", wrap_log(LOG), pretrained=encoder, training=TRAINING).fit(X, Y)
    assert 0 < model.probe_fraction_ < 1
    later_rows = X.with_columns(pl.col("cutoff") + 50)
    later_y = (X["size"] < 0).cast(int).to_numpy()  # the reverse of the old effect
    updated = copy.copy(model).partial_fit(later_rows, later_y, replay=0, consolidation=0)
    assert updated.probe_fraction_ < model.probe_fraction_


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (LOG.drop("level", "kind"), "the log lacks 'kind', 'level'"),
        (LOG.rename({"level": "depth"}), "lacks 'level'; the encoder doesn't know 'depth'"),
        (LOG.with_columns(level=pl.col("kind")), "expects numbers in 'level'"),
    ],
)
def test_other_columns_are_refused_by_name(encoder, log, message):
    with pytest.raises(tabseq.InputError, match=message):
        create_model("SequenceClassifier", wrap_log(log), pretrained=encoder).fit(X, Y)


def test_invalid_pretrained_is_refused(encoder, classifier):
    cases = {
        "but is a SequenceClassifier": {"pretrained": classifier},
        "not fitted": {"pretrained": clone(encoder)},
        "units=32, but pretrained= has units=16": {"pretrained": encoder, "network": tabseq.Network(units=32)},
    }
    for message, arguments in cases.items():
        with pytest.raises(tabseq.InputError, match=message):
            create_model("SequenceEncoder", wrap_log(LOG), **arguments).fit(X)


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (PARTIAL_Y, [0, 1]),
        (pd.Series(PARTIAL_Y).astype("Int64"), [0, 1]),
        (pl.Series(PARTIAL_Y).fill_nan(None) > 0, [False, True]),
        ([None if np.isnan(label) else "ab"[int(label)] for label in PARTIAL_Y], ["a", "b"]),
    ],
)
def test_null_labels_of_any_type_are_left_out(y, classes):
    is_labelled = ~np.isnan(PARTIAL_Y)
    weights = np.where(is_labelled, 1, np.nan)
    model = create_model("SequenceClassifier", wrap_log(LOG), network=None).fit(X, y, sample_weight=weights)
    expected = clone(model).fit(X.filter(is_labelled), Y[is_labelled])
    assert model.classes_.tolist() == classes
    assert_close(model.predict_proba(X), expected.predict_proba(X))


def test_encoder_pretrains_on_unlabelled_rows(encoder):
    model = create_model("SequenceEncoder", wrap_log(LOG))
    features = model.fit_transform(X, PARTIAL_Y)
    assert features.equals(model.transform(X))
    assert_close(features.drop(*X.columns, "seq_score"), compute_output(encoder, X))
    assert len(model.training_row_hashes_) <= np.count_nonzero(~np.isnan(PARTIAL_Y))


def test_all_null_labels_are_refused():
    with pytest.raises(tabseq.InputError, match="y is null in all 200 rows"):
        create_model("LagFeatures", wrap_log(LOG)).fit(X, np.full(len(X), np.nan))


def test_evaluation_accepts_pretrained_and_null_labels(classifier):
    assert tabseq.report(classifier, X, PARTIAL_Y, backtest=False).tables["scores"]["rows"].max() == 67
    tuning = tabseq.tune(classifier, X, PARTIAL_Y, trials=2)
    assert set(tuning.settings) == {"dropout", "window", "learning_rate"}


def test_command_starts_from_a_saved_encoder(encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    encoder.save("encoder.tabseq")
    LOG.write_parquet("log.parquet")
    X.with_columns(label=pl.Series(np.where(X["id"] < 40, Y, np.nan)).fill_nan(None)).write_csv("rows.csv")
    command = "predict log.parquet --pretrained encoder.tabseq --rows rows.csv --cutoff cutoff --label label"
    options = "--set epochs=2 --set folds=3 --save model.tabseq -o predictions.csv"
    result = CliRunner().invoke(app, f"{command} {options}", catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert pl.read_csv("predictions.csv")["probability_1"].count() == len(X)
    assert tabseq.load("model.tabseq").pretrained.compute_fingerprint() == encoder.compute_fingerprint()
