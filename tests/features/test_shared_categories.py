"""`lag_same_*` features keep state for each (entity, category) pair that occurs."""

import tracemalloc

import numpy as np
import polars as pl
import pytest

import tabseq
from synthetic_logs import wrap_log
from tabseq.io import hashing
from tabseq.persistence.archive import open_archive
from tabseq.sequences import recurrence

pytestmark = pytest.mark.filterwarnings("ignore:.*looks like an id")


def make_item_log(entity_count, event_count, category_count, time_count):
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "id": rng.integers(entity_count, size=event_count),
            "t": np.sort(rng.integers(time_count, size=event_count)),
            "item": [f"item{index}" for index in rng.integers(category_count, size=event_count)],
            "amount": rng.integers(100, size=event_count).astype(float),
        }
    )


def fit_lags(log):
    X = log.select("id", "item", cutoff=pl.col("t").max() + 1)
    return tabseq.LagFeatures(wrap_log(log), cutoff="cutoff").fit(X)


def assert_equals_join(features, log, X):
    matches = X.with_row_index().join(log, on=["id", "item"]).filter(pl.col("t") < pl.col("cutoff"))
    totals = matches.group_by("index").agg(lag_same_item_count=pl.len(), lag_same_item_amount_sum_all=pl.sum("amount"))
    expected = X.with_row_index().join(totals, "index", "left", maintain_order="left").drop("index").fill_null(0)
    assert expected["lag_same_item_count"].max() > 1
    np.testing.assert_array_equal(features[expected.columns].drop(X.columns), expected.drop(X.columns))


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def count_saved_pairs(stream, path):
    stream.save(path)
    with open_archive(path) as spec:
        return len(spec["histories"][0]["pairs"][0]["keys"])


@pytest.mark.parametrize("time_count", [5, 3000], ids=["tied", "untied"])
def test_frequent_rare_and_unseen_categories_are_counted(time_count, tmp_path, monkeypatch):
    log = make_item_log(3, 4000, 700, time_count)
    training_log = log[::2]
    fit_lags(training_log).save(tmp_path / "model")
    log = log.with_columns(pl.col("item").replace({"item0": "unseen", "item1": None}))
    model = tabseq.load(tmp_path / "model", wrap_log(log))
    assert 256 < len(model.get_only_history().schema.vocabularies["item"].categories) < 600

    monkeypatch.setattr(recurrence, "MAX_CHUNK_ROWS", 500)
    monkeypatch.setattr(hashing, "MIN_QUERY_IDS", 1000)  # the log's hashes come from DuckDB, the rows' from hashlib
    X = log.select("id", "item", cutoff="t")
    assert_equals_join(model.transform(X), log, X)

    tabseq.Stream(model).update(log[:2100]).save(tmp_path / "state")
    stream = tabseq.Stream.load(tmp_path / "state", model).update(log[2100:])
    X = X.with_columns(cutoff=time_count)
    features = stream.transform(X)
    assert_equals_join(features, log, X)
    assert features.equals(model.transform(X))


def test_memory_is_proportional_to_pair_count():
    log = make_item_log(1000, 4000, 256, 50)
    model = fit_lags(log)
    X = pl.DataFrame({"id": range(1000), "item": "item1", "cutoff": 50})
    tabseq.Stream(model).update(log).transform(X)  # loads the kernels
    # A dense state would have 256 categories of 688 bytes for each entity, or 176 MB.
    assert measure_peak_bytes(lambda: fit_lags(log).transform(X)) < 30e6
    assert measure_peak_bytes(lambda: tabseq.Stream(model).update(log).transform(X)) < 30e6


def test_update_of_one_event_does_not_copy_other_pairs():
    log = make_item_log(1, 12_000, 3000, 10**6)
    stream = tabseq.Stream(fit_lags(log)).update(log[:-2]).update(log[-2])
    assert measure_peak_bytes(lambda: stream.update(log[-1])) < 500e3  # the entity's pairs have 2 MB


def test_reset_and_idle_timeout_remove_pairs(tmp_path):
    log = make_item_log(2, 200, 20, 50)
    stream = tabseq.Stream(fit_lags(log), idle=100).update(log)
    assert count_saved_pairs(stream, tmp_path / "state") == 40
    stream.reset(0).update(pl.DataFrame({"id": 1, "t": [500], "item": "item1", "amount": 1.0}))
    assert count_saved_pairs(stream, tmp_path / "state") == 0
    assert not any(stream._histories[0].store.arrays["lags.same.item"]), "a released slot retains its pairs"
    stream = tabseq.Stream.load(tmp_path / "state", stream.model)
    X = pl.DataFrame({"id": [0, 1, 1], "item": ["item1", "item1", "item2"], "cutoff": 501})
    assert stream.transform(X)["lag_same_item_count"].to_list() == [0, 1, 0]
