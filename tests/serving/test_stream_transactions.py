"""A stream applies each batch once, and completely or not at all."""

import copy
import datetime as dt
import functools
import tracemalloc
from unittest import mock

import numpy as np
import polars as pl
import pytest

import tabseq
from fault_injection import interrupt_at, list_interrupt_points
from related_logs import make_related_rows, make_tables
from synthetic_logs import SMALL_SETTINGS, create_model, make_log, make_rows, wrap_log
from tabseq.features.pair_state import is_table_array
from tabseq.io import typed_table
from tabseq.serving import batch_ids
from tabseq.serving.intake import MAX_OPEN_EVENTS
from tabseq.serving.store import OPEN_COUNT, OPEN_FIRST, StateStore

LOG = make_log(0, entity_count=12, event_count=240)
X, Y = make_rows(0, entity_count=12)
HISTORY = LOG.filter(pl.col("t") < 12, pl.col("id") < 8)
# Continues open steps, adds entities, and has gaps that exceed IDLE_TIMEOUT.
UPDATE = LOG.filter(pl.col("t") >= 11)
IDLE_TIMEOUT = 4
STREAM_FILES = ["serving/*.py"]


@functools.cache
def fit_model(class_name):
    if class_name == "AnomalyDetector":
        return tabseq.AnomalyDetector(false_alarm_rate=0.3, **SMALL_SETTINGS).fit(wrap_log(LOG))
    return create_model(class_name, wrap_log(LOG)).fit(X, Y)


def create_stream(class_name="LagFeatures"):
    stream = tabseq.Stream(fit_model(class_name), idle=IDLE_TIMEOUT)
    stream.update(HISTORY, batch_id="history")
    return stream.reset([2])  # leaves a slot on the free list


def copy_stream(stream):
    """The copy shares the model and the recurrence, which an update never modifies."""
    shared_objects = [stream.model]
    for history in stream._histories:
        shared_objects += [history.preprocessor, history.preprocessor.schema, history.recurrence]
    return copy.deepcopy(stream, {id(shared): shared for shared in shared_objects})


def capture_state(stream):
    """Return everything that later calls can observe, independent of the layout in memory."""
    len(stream)  # finishes an interrupted rollback
    applied_ids = {name: list(ids) for name, ids in stream._batch_ids.items()}
    return applied_ids, [(history.has_daily_visibility, *capture_store(history.store)) for history in stream._histories]


def capture_store(store):
    entity_ids = sorted(store.slot_by_id)
    slots = store.find_slots(entity_ids)
    assert sorted([*slots, *store.free_slots]) == list(range(1, store.slot_count)), "a slot is leaked or shared"
    assert np.count_nonzero(store.arrays[OPEN_COUNT]) == len(entity_ids)
    state_bytes = {
        name: array.tolist() if is_table_array(array) else array.tobytes()
        for name, array in store.copy_state(slots).items()
        if name != OPEN_FIRST
    }
    event_bytes = {name: array.tobytes() for name, array in vars(store.read_open_events(slots)).items()}
    return entity_ids, state_bytes, event_bytes


@pytest.mark.parametrize(
    ("class_name", "point_stride"), [("LagFeatures", 1), ("SequenceEncoder", 9), ("AnomalyDetector", 7)]
)
def test_interrupted_update_changes_nothing(class_name, point_stride, monkeypatch):
    monkeypatch.setattr(typed_table, "BATCH_EVENTS", 70)
    monkeypatch.setattr(batch_ids, "MAX_BATCH_IDS", 1)
    initial_stream = create_stream(class_name)
    initial_state = capture_state(initial_stream)
    expected_stream = copy_stream(initial_stream)
    points = list_interrupt_points(lambda: expected_stream.update(UPDATE, batch_id="update"), STREAM_FILES)
    assert len(points) > 100
    assert capture_state(expected_stream) != initial_state
    for point in points[::-point_stride]:
        stream = copy_stream(initial_stream)
        apply_update = functools.partial(stream.update, UPDATE, batch_id="update")
        interrupt_at(apply_update, STREAM_FILES, point)
        assert capture_state(stream) == initial_state, point
        if point in points[::-10]:
            apply_update()
            assert capture_state(stream) == capture_state(expected_stream), point


def test_interrupted_update_of_several_keys_changes_nothing():
    log = make_tables(0, 120)["payments"].with_columns(pl.col("t").cast(pl.Date))
    rows = make_related_rows(0)[0].with_columns(pl.col("cutoff").cast(pl.Date))
    events = wrap_log(log)
    model = create_model("LagFeatures", {"card": events, "shop": events.key_by("shop")}).fit(rows)
    stream = tabseq.Stream(model)
    initial_state = capture_state(stream)
    expected_stream = tabseq.Stream(model)
    # Each point is a line's last execution, so most are under the second key.
    points = list_interrupt_points(lambda: expected_stream.update(log, batch_id=1), STREAM_FILES)
    for point in points[::-12]:
        stream = tabseq.Stream(model)
        interrupt_at(functools.partial(stream.update, log, batch_id=1), STREAM_FILES, point)
        assert capture_state(stream) == initial_state, point
    assert capture_state(stream.update(log, batch_id=1)) == capture_state(expected_stream) != initial_state


def test_interrupted_reset_changes_nothing():
    stream = create_stream()
    initial_state = capture_state(stream)
    initial_entity_count = len(stream)
    expected_stream = create_stream()
    points = list_interrupt_points(lambda: expected_stream.reset([1, 3, 3, 99]), STREAM_FILES)
    for point in points:
        interrupt_at(lambda: stream.reset([1, 3, 3, 99]), STREAM_FILES, point)
        assert capture_state(stream) == initial_state, point
    assert len(stream.reset([1, 3, 3, 99])) == initial_entity_count - 2
    assert capture_state(stream) == capture_state(expected_stream)


@pytest.mark.parametrize("next_call", ["transform", "save", "update"])
def test_next_call_finishes_interrupted_rollback(next_call, tmp_path):
    stream = create_stream()
    expected_stream = create_stream()
    write_slots = StateStore._write_slots
    failures = [KeyboardInterrupt]

    def write_slots_or_fail(*arguments):
        if failures:
            raise failures.pop()
        write_slots(*arguments)

    with (
        mock.patch.object(StateStore, "assign_slots", side_effect=MemoryError),
        mock.patch.object(StateStore, "_write_slots", write_slots_or_fail),
        pytest.raises(KeyboardInterrupt),
    ):
        stream.update(UPDATE)
    if next_call == "save":
        stream.save(tmp_path / "state")
        stream = tabseq.Stream.load(tmp_path / "state", stream.model)
    elif next_call == "update":
        stream.update(UPDATE)
        expected_stream.update(UPDATE)
    rows = X.with_columns(cutoff=40 if next_call == "update" else 12)
    assert stream.transform(rows).equals(expected_stream.transform(rows))


def test_update_and_rollback_allocate_only_for_updated_entities():
    log = pl.DataFrame({"id": np.arange(20_000), "t": 0, "level": np.linspace(0, 1, 20_000)})
    model = tabseq.LagFeatures(wrap_log(log)).fit(log[:100].select("id"))
    stream = tabseq.Stream(model).update(log).update(log[:3].with_columns(t=1))
    update = pl.concat(log[:3].with_columns(t=time) for time in range(2, 2 + MAX_OPEN_EVENTS))  # closes steps
    tracemalloc.start()
    try:
        with mock.patch.object(StateStore, "write_open_events", side_effect=MemoryError), pytest.raises(MemoryError):
            stream.update(update)
        stream.update(update)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 8 * len(log), "less than one float64 for each entity"


@pytest.mark.parametrize("batch_id", ["day-3", 0, np.int64(7), dt.date(2024, 3, 1)])
def test_applied_batch_is_skipped_also_after_load(batch_id, tmp_path):
    stream = create_stream().update(UPDATE, batch_id=batch_id)
    stream.save(tmp_path / "state")  # closes all steps but the newest
    expected_state = capture_state(stream)
    assert stream.update(UPDATE, batch_id=batch_id) is stream
    assert capture_state(stream) == expected_state
    stream = tabseq.Stream.load(tmp_path / "state", stream.model)
    assert capture_state(stream.update(UPDATE, batch_id=str(batch_id))) == expected_state


def test_equal_events_are_ties_unless_batch_id_repeats(monkeypatch):
    monkeypatch.setattr(batch_ids, "MAX_BATCH_IDS", 2)
    stream = tabseq.Stream(fit_model("LagFeatures"))
    row = X[:1].with_columns(id=LOG["id"][0], cutoff=99)
    event_counts = [
        stream.update(LOG[:1], batch_id=batch_id).transform(row)["lag_count"].item()
        for batch_id in (None, None, "a", "a", "b", "a", "c", "b", "a")  # "c" evicts "a"
    ]
    assert event_counts == [1, 2, 3, 3, 4, 4, 5, 5, 6]


@pytest.mark.parametrize("batch_id", ["", True, 1.5, object(), ["a"]], ids=lambda value: type(value).__name__)
def test_unsupported_batch_id_is_refused(batch_id):
    with pytest.raises(tabseq.InputError, match=r"batch_id=.* must be a non-empty string"):
        create_stream().update(UPDATE, batch_id=batch_id)


@pytest.mark.parametrize("convert_frame", [pl.DataFrame.clone, pl.DataFrame.to_pandas, pl.DataFrame.to_arrow])
def test_detector_returns_no_rows_for_skipped_batch(convert_frame):
    stream = create_stream("AnomalyDetector")
    scored = stream.update(convert_frame(UPDATE), batch_id=1)
    expected_state = capture_state(stream)
    skipped = stream.update(convert_frame(UPDATE), batch_id=1)
    assert type(skipped) is type(scored)
    assert len(scored) == len(UPDATE)
    assert len(skipped) == 0
    assert pl.DataFrame(skipped).schema == pl.DataFrame(scored).schema
    assert capture_state(stream) == expected_state
