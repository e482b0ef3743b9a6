"""A stream's outputs equal those of the batch path."""

import functools

import numpy as np
import polars as pl
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import tabseq
from synthetic_logs import (
    SMALL_SETTINGS,
    assert_close,
    compute_output,
    create_model,
    get_added_features,
    make_log,
    make_rows,
    wrap_log,
)
from tabseq.io import typed_table

LOG = make_log(0)
LOG_DURATION = 40
X, Y = make_rows(0)
LATER_ROWS = make_rows(1, entity_count=60)[0].with_columns(pl.col("cutoff").abs() + LOG_DURATION - 1)
LATER_LOG = LOG.with_columns(pl.col("t") + LOG_DURATION)


@functools.cache
def fit_model(class_name):
    return create_model(class_name, wrap_log(LOG)).fit(X, Y)


def compute_stream_output(stream, rows):
    if hasattr(stream.model, "transform"):
        return get_added_features(stream.transform(rows), rows)
    return stream.predict_proba(rows)


def split_into_batches(log, seed):
    """Batches in time order, each reversed. A boundary may fall between the events of one step."""
    boundaries = np.sort(np.random.default_rng(seed).integers(len(log), size=4))
    sorted_log = log.sort("t", maintain_order=True)
    return [sorted_log[start:end].reverse() for start, end in zip([0, *boundaries], [*boundaries, None], strict=True)]


@pytest.mark.parametrize("class_name", ["LagFeatures", "SequenceEncoder", "SequenceClassifier"])
@given(st.integers(0, 1000))
@settings(max_examples=4, phases=[Phase.generate])
def test_stream_equals_batch_path_across_save_and_load(class_name, tmp_path_factory, seed):
    model = fit_model(class_name)
    log = make_log(seed)
    directory = tmp_path_factory.mktemp("stream")
    model.save(directory / "model")
    stream = tabseq.Stream(model)
    for batch in split_into_batches(log, seed):
        stream.update(batch).save(directory / "state")
        stream = tabseq.Stream.load(directory / "state", tabseq.load(directory / "model"))
    assert_close(compute_stream_output(stream, LATER_ROWS), compute_output(model, LATER_ROWS, log))
    assert len(stream) == 50


def test_predict_equals_batch_path_and_accepts_empty_tables():
    model = fit_model("SequenceClassifier")
    stream = tabseq.Stream(model).update(LOG[:0]).update(LOG).update(LOG[:0])
    assert len(stream.predict(LATER_ROWS[:0])) == 0
    np.testing.assert_array_equal(stream.predict(LATER_ROWS), model.predict(LATER_ROWS))
    with pytest.raises(tabseq.InputError, match="has no transform"):
        stream.transform(LATER_ROWS)


def test_detector_scores_events_on_arrival():
    log = LOG.unique(["id", "t"], keep="first").sort("t", "id")
    detector = tabseq.AnomalyDetector(false_alarm_rate=0.1, **SMALL_SETTINGS).fit(wrap_log(log))
    stream = tabseq.Stream(detector)
    scored = pl.concat(stream.update(batch) for batch in split_into_batches(log, 0)).sort("t", "id")
    assert_close(scored["surprise"], detector.transform(log)["surprise"], 1e-3)


def test_refused_call_changes_nothing():
    stream = tabseq.Stream(fit_model("LagFeatures")).update(LOG)
    expected = compute_stream_output(stream, LATER_ROWS)
    with pytest.raises(tabseq.InputError, match="Entity '7' has an event from before its newest"):
        stream.update(pl.concat([LATER_LOG, LOG.filter(pl.col("id") == 7, pl.col("t") < 9)]))
    with pytest.raises(tabseq.InputError, match="no column 'level'"):
        stream.update(LATER_LOG.drop("level"))
    with pytest.raises(tabseq.InputError, match="has a cutoff before"):
        stream.transform(X)
    np.testing.assert_array_equal(compute_stream_output(stream, LATER_ROWS), expected)


def test_log_of_several_scan_batches_is_applied_atomically(monkeypatch):
    monkeypatch.setattr(typed_table, "BATCH_EVENTS", 64)
    model = fit_model("LagFeatures")
    stream = tabseq.Stream(model).update(LOG)
    expected = compute_stream_output(stream, LATER_ROWS)
    assert_close(expected, compute_output(model, LATER_ROWS))
    with pytest.raises(tabseq.InputError, match="Entity '9' has an event from before"):  # the last id, as text
        stream.update(pl.concat([LATER_LOG, LOG.filter(id=9)]))
    np.testing.assert_array_equal(compute_stream_output(stream, LATER_ROWS), expected)


def test_refitting_model_does_not_affect_stream():
    model = create_model("LagFeatures", wrap_log(LOG)).fit(X)
    stream = tabseq.Stream(model).update(LOG)
    expected = compute_stream_output(stream, LATER_ROWS)
    model.set_params(events=wrap_log(LOG.drop("amount"))).fit(X)
    np.testing.assert_array_equal(compute_stream_output(stream, LATER_ROWS), expected)


def test_known_at_allows_late_events():
    log = LOG.with_columns(received=pl.col("t") + pl.int_range(pl.len()) % 9).sort("received")
    model = create_model("LagFeatures", wrap_log(log, known_at="received")).fit(X)
    rows = LATER_ROWS.with_columns(pl.col("cutoff") + 9)
    stream = tabseq.Stream(model).update(log[:500]).update(log[500:])
    assert_close(compute_stream_output(stream, rows), compute_output(model, rows))


def test_logs_may_arrive_in_separate_updates():
    early_log = LOG.filter(pl.col("t") < 20)
    late_log = LOG.filter(pl.col("t") >= 20).drop("kind")
    model = create_model("LagFeatures", {"a": wrap_log(early_log), "b": wrap_log(late_log)}).fit(X)
    stream = tabseq.Stream(model).update({"a": early_log}).update({"b": late_log})
    expected = get_added_features(model.transform(LATER_ROWS), LATER_ROWS)
    assert_close(compute_stream_output(stream, LATER_ROWS), expected)


def test_reset_clears_histories():
    model = fit_model("SequenceEncoder")
    stream = tabseq.Stream(model).update(LOG).reset([3, 4, 999]).update(LOG.filter(id=4))
    expected = compute_output(model, LATER_ROWS, LOG.filter(pl.col("id") != 3))
    assert_close(compute_stream_output(stream, LATER_ROWS), expected)


def test_idle_timeout_clears_histories():
    model = fit_model("SequenceEncoder")
    log = LOG.filter(~pl.col("t").is_between(10, 30))
    stream = tabseq.Stream(model, idle=20)
    for batch in split_into_batches(log, 0):
        stream.update(batch)
    rows = LATER_ROWS.with_columns(cutoff=40)
    assert_close(compute_stream_output(stream, rows), compute_output(model, rows, log.filter(pl.col("t") > 30)))
    expired_rows = LATER_ROWS.with_columns(cutoff=61)
    assert_close(compute_stream_output(stream, expired_rows), compute_output(model, expired_rows, log[:0]))


def test_state_size_is_independent_of_history_length():
    stream = tabseq.Stream(fit_model("SequenceEncoder"))
    sizes = []
    for period in range(3):
        stream.update(LOG.with_columns(pl.col("t") + LOG_DURATION * period))
        state_bytes = sum(array.nbytes for array in stream._histories[0].store.arrays.values())
        sizes.append((state_bytes, len(stream._histories[0].store.event_buffer)))
    assert sizes[0] == sizes[-1]
