"""A saved stream opens with the model that it was streamed with, and with no other."""

import copy
import functools
import pickle
from dataclasses import fields, replace

import numpy as np
import polars as pl
import pytest

import tabseq
from synthetic_logs import SMALL_SETTINGS, create_model, make_log, make_rows, wrap_log
from tabseq.persistence.archive import open_archive, write_archive
from tabseq.preprocess.coding import CodedEvents

LOG = make_log(0)
X, Y = make_rows(0)
LATER_ROWS = X.with_columns(cutoff=45)
LATER_LOG = LOG.with_columns(pl.col("t") + 40)
STREAMED_CLASSES = ["LagFeatures", "SequenceEncoder", "SequenceClassifier", "SequenceRegressor", "AnomalyDetector"]


@functools.cache
def fit_model(class_name):
    if class_name == "AnomalyDetector":
        return tabseq.AnomalyDetector(false_alarm_rate=0.1, **SMALL_SETTINGS).fit(wrap_log(LOG))
    if class_name == "SequenceRegressor":
        return create_model(class_name, wrap_log(LOG), network=None).fit(X, Y)
    return create_model(class_name, wrap_log(LOG)).fit(X, Y)


def save_stream(model, directory):
    stream = tabseq.Stream(model)
    stream.update(LOG, batch_id="first")
    stream.save(directory / "state")
    return stream


def compute_next_output(stream):
    if isinstance(stream.model, tabseq.AnomalyDetector):
        return stream.update(LATER_LOG)["surprise"].to_numpy()
    if hasattr(stream.model, "transform"):
        return stream.transform(LATER_ROWS).drop(X.columns).to_numpy()
    return getattr(stream, "predict_proba" if hasattr(stream.model, "predict_proba") else "predict")(LATER_ROWS)


def assert_state_is_refused(directory, model):
    with pytest.raises(tabseq.InputError, match="state of another model"):
        tabseq.Stream.load(directory / "state", model)


@pytest.mark.parametrize("class_name", STREAMED_CLASSES)
def test_state_loads_with_saved_and_loaded_model(class_name, tmp_path):
    model = fit_model(class_name)
    stream = save_stream(model, tmp_path)
    model.save(tmp_path / "model")
    tabseq.load(tmp_path / "model").save(tmp_path / "model")
    loaded_stream = tabseq.Stream.load(tmp_path / "state", tabseq.load(tmp_path / "model"))
    np.testing.assert_array_equal(compute_next_output(loaded_stream), compute_next_output(stream))


@pytest.mark.parametrize("class_name", STREAMED_CLASSES)
def test_stream_can_be_pickled(class_name, tmp_path):
    stream = save_stream(fit_model(class_name), tmp_path)
    unpickled_stream = pickle.loads(pickle.dumps(stream))
    np.testing.assert_array_equal(compute_next_output(unpickled_stream), compute_next_output(stream))


def test_state_is_refused_by_model_of_other_log(tmp_path):
    save_stream(fit_model("LagFeatures"), tmp_path)
    assert_state_is_refused(tmp_path, create_model("LagFeatures", wrap_log(LOG[1:])).fit(X))


def test_state_is_refused_by_model_with_other_boosters(tmp_path):
    model = fit_model("SequenceRegressor")
    save_stream(model, tmp_path)
    other_seed_model = create_model("SequenceRegressor", wrap_log(LOG), network=None, random_state=1).fit(X, Y)
    other_model = copy.copy(model)
    tabseq.Stream.load(tmp_path / "state", other_model)
    other_model.ensemble_ = replace(model.ensemble_, members=other_seed_model.ensemble_.members)
    assert not np.array_equal(other_model.predict(X), model.predict(X))
    assert_state_is_refused(tmp_path, other_model)


def test_state_is_refused_by_model_with_other_scalar(tmp_path):
    model = fit_model("SequenceEncoder")
    save_stream(model, tmp_path)
    spec = model.to_spec()
    tabseq.Stream.load(tmp_path / "state", tabseq.SequenceEncoder.from_spec(spec))
    spec["fitted"]["histories"][0]["preprocessor"]["schema"]["typical_gap"] *= 2
    assert_state_is_refused(tmp_path, tabseq.SequenceEncoder.from_spec(spec))


def test_state_and_model_files_are_not_interchangeable(tmp_path):
    model = fit_model("LagFeatures")
    save_stream(model, tmp_path)
    model.save(tmp_path / "model")
    with pytest.raises(tabseq.InputError, match="holds a stream's state"):
        tabseq.load(tmp_path / "state")
    with pytest.raises(tabseq.InputError, match="holds a model"):
        tabseq.Stream.load(tmp_path / "model", model)


def test_state_spec_has_documented_fields(tmp_path):
    save_stream(fit_model("LagFeatures"), tmp_path)
    with open_archive(tmp_path / "state") as spec:
        (history,) = spec["histories"]
    assert list(spec) == ["type", "model_fingerprint", "idle", "batch_ids", "histories"]
    assert spec["type"] == "stream_state"
    assert [(item["log"], item["ids"].to_list()) for item in spec["batch_ids"]] == [("", ["first"])]
    assert list(history) == [
        "has_daily_visibility",
        "entity_ids",
        "arrays",
        "pairs",
        "buffers",
        "open_events",
        "histograms",
    ]
    assert sorted(history["entity_ids"]) == sorted(LOG["id"].unique().cast(pl.String))
    assert list(history["open_events"]) == [field.name for field in fields(CodedEvents)]
    array_names = {array["name"] for array in history["arrays"]}
    assert {"closed.time", "closed.order"} <= array_names
    assert not {"open.first", "open.count"} & array_names


def test_state_with_missing_field_is_reported_as_damaged(tmp_path):
    model = fit_model("LagFeatures")
    save_stream(model, tmp_path)
    with open_archive(tmp_path / "state") as spec:
        del spec["histories"][0]["open_events"]
    write_archive(spec, tmp_path / "state")
    with pytest.raises(tabseq.InputError, match="is damaged"):
        tabseq.Stream.load(tmp_path / "state", model)
