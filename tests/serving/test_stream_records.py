"""Streams of plain dicts, one event at a time and from several threads."""

import datetime as dt
import functools
import uuid
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

import tabseq
from synthetic_logs import SMALL_SETTINGS, assert_close, create_model, make_log, make_rows, wrap_log
from tabseq.io.records import tabulate_records
from tabseq.parallel import TaskRunner
from tabseq.serving.intake import MAX_OPEN_EVENTS
from tabseq.serving.store import OPEN_COUNT

pytestmark = pytest.mark.filterwarnings("ignore::tabseq.SparseLogWarning")

LOG = make_log(0, entity_count=12, event_count=240).sort("t", maintain_order=True)
X, Y = make_rows(0, entity_count=12)
ROWS = X.with_columns(cutoff=pl.lit(41, pl.Int64))
NOON = dt.datetime(2024, 1, 1, 12)


@functools.cache
def fit_model(class_name):
    return create_model(class_name, wrap_log(LOG)).fit(X, Y)


@pytest.mark.parametrize("model_type", [tabseq.LagFeatures, functools.partial(tabseq.WindowFeatures, windows=[3, 20])])
def test_single_dicts_equal_batch_path_after_each_event(model_type):
    log = LOG.filter(pl.col("id") < 2)[:30]
    model = model_type(wrap_log(LOG), cutoff="cutoff").fit(X)
    stream = tabseq.Stream(model)
    for index, event in enumerate(log.to_dicts()):
        row = X.row(0, named=True) | {"id": event["id"], "cutoff": event["t"] + 1}
        expected = model.set_params(events=wrap_log(log[: index + 1])).transform(pl.DataFrame([row]))
        assert_frame_equal(stream.update(event).transform(row), expected)


def test_full_model_scores_one_event_without_threads_or_autocast():
    model = fit_model("SequenceClassifier")
    stream = tabseq.Stream(model).update(LOG[:-60].to_dicts())
    with mock.patch.object(TaskRunner, "run_tasks", side_effect=AssertionError), torch.autocast("cpu"):
        for event in LOG[-60:].to_dicts():
            stream.update(event)
        probabilities = np.vstack([stream.predict_proba(row) for row in ROWS[:5].to_dicts()])
    assert_close(probabilities, model.predict_proba(ROWS[:5]))


def test_open_events_are_bounded_and_early_cutoff_is_refused_whether_or_not_steps_are_closed():
    stream = tabseq.Stream(fit_model("LagFeatures"))
    event = LOG.row(0, named=True)
    row = X.row(0, named=True) | {"id": event["id"]}
    stream.update(event | {"t": 0})
    for time in range(1, 2 * MAX_OPEN_EVENTS):
        stream.update(event | {"t": time})
        assert stream._histories[0].store.arrays[OPEN_COUNT].max() <= MAX_OPEN_EVENTS
        assert stream.transform(row | {"cutoff": time})["lag_count"].item() == time
        with pytest.raises(tabseq.InputError, match="cutoff before events"):
            stream.transform(row | {"cutoff": time - 1})
        with pytest.raises(tabseq.InputError, match="from before its newest"):
            stream.update(event | {"t": time - 1})


def test_dicts_extend_named_logs_and_all_their_keys():
    log = LOG.with_columns(shop=pl.col("id") % 3)
    rows = ROWS.with_columns(shop=pl.col("id") % 3)
    events = wrap_log(log)
    model = tabseq.LagFeatures({"id": events, "shop": events.key_by("shop")}, cutoff="cutoff").fit(rows)
    first, second, *others = log.to_dicts()
    stream = tabseq.Stream(model).update(first).update({"id": second}).update({"shop": []}).update({"shop": others})
    assert_frame_equal(stream.transform(rows.to_dicts()), model.transform(rows))
    with pytest.raises(tabseq.InputError, match="shops"):
        stream.update({"shops": first})


def test_detector_scores_dicts_as_tables():
    detector = tabseq.AnomalyDetector(false_alarm_rate=0.3, **SMALL_SETTINGS).fit(wrap_log(LOG))
    expected = tabseq.Stream(detector).update(LOG.fill_nan(None))
    stream = tabseq.Stream(detector)
    assert stream.update([]).is_empty()
    assert_frame_equal(stream.update(LOG.to_dicts()), expected, check_dtypes=False)


def test_empty_lists_are_empty_tables():
    stream = tabseq.Stream(fit_model("SequenceClassifier")).update([])
    assert len(stream) == 0
    assert stream.predict_proba([]).shape == (0, 2)


@pytest.mark.parametrize(
    ("change_event", "message"),
    [
        (lambda event: {name: event[name] for name in ("id", "t")}, "There is no column"),
        (lambda event: event | {"id": None}, "'id' of the log is null"),
        (lambda event: event | {"t": None}, "'t' of the log is null"),
        (lambda event: event | {"t": NOON}, "fitted on"),
        (lambda event: [event, event | {"t": NOON}], "Times must be"),
        (lambda event: [event, 3], "int at index 1"),
    ],
)
def test_invalid_dict_is_refused(change_event, message):
    stream = tabseq.Stream(fit_model("LagFeatures"))
    with pytest.raises(tabseq.InputError, match=message):
        stream.update(change_event(LOG.row(0, named=True)))
    assert len(stream) == 0


def test_uuid_equals_its_text():
    entity_id = uuid.UUID(int=7)
    stream = tabseq.Stream(fit_model("LagFeatures")).update(LOG.row(0, named=True) | {"id": entity_id})
    rows = [ROWS.row(0, named=True) | {"id": value} for value in (entity_id, str(entity_id))]
    assert stream.transform(rows)["lag_count"].to_list() == [1, 1]


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([1, 2.5, pd.NA, np.float32(3)], pl.Float64, [1, 2.5, None, 3]),
        (["a", float("nan")], pl.String, ["a", None]),
        ([np.datetime64(NOON, "ns"), pd.NaT, pd.Timestamp(NOON)], pl.Datetime, [NOON, None, NOON]),
        ([[[1, 2.5]], np.ones((1, 2))], pl.List, [[[1, 2.5]], [[1, 1]]]),
        ([2**53 + 1, 0.5], pl.Object, None),
        ([NOON, NOON.date()], pl.Object, None),
        ([NOON, NOON.replace(tzinfo=dt.UTC)], pl.Object, None),
    ],
)
def test_values_get_a_common_type_only_without_loss(values, dtype, expected):
    column = tabulate_records([{"x": value} for value in values], "X", [])["x"]
    assert column.dtype == dtype
    assert column.to_list() == (expected or values)


def test_threads_lose_no_event_and_apply_each_batch_once(tmp_path):
    model = fit_model("LagFeatures")
    stream = tabseq.Stream(model).update(LOG.filter(pl.col("id") >= 3))
    row = ROWS.row(0, named=True)

    def send_events(entity_id):
        for index, event in enumerate(LOG.filter(id=entity_id).to_dicts()):
            stream.update(event, batch_id=f"{entity_id}/{index}")
            assert stream.transform(row | {"id": entity_id})["lag_count"].item() > index
        stream.save(tmp_path / "state")

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(send_events, np.repeat(range(3), 2).tolist()))  # two threads send each entity's events
    assert_frame_equal(stream.transform(ROWS), model.transform(ROWS))
    assert_frame_equal(tabseq.Stream.load(tmp_path / "state", model).transform(ROWS), model.transform(ROWS))
