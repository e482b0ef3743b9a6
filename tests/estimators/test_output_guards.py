"""`save`, `write` and `Stream.save` never replace an input."""

import functools
import gzip
from pathlib import Path

import duckdb
import polars as pl
import pytest

import tabseq
from synthetic_logs import SMALL_SETTINGS, create_model, make_log, make_rows, wrap_log

LOG = make_log(0)
X = make_rows(0)[0]


@pytest.fixture(autouse=True)
def write_log_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("logs").mkdir()
    LOG.write_parquet("logs/part.parquet")
    LOG.write_csv("log.csv")


def assert_refused(write_output, path, message=None):
    expected_content = Path(path).read_bytes()
    with pytest.raises(tabseq.InputError, match=message):
        write_output(path)
    assert Path(path).read_bytes() == expected_content


@pytest.mark.parametrize(
    ("open_source", "path"),
    [
        (lambda: "log.csv", "log.csv"),
        (lambda: "logs", "logs/part.parquet"),
        (lambda: "logs/*.parquet", "logs/part.parquet"),
        (lambda: pl.scan_parquet("logs/part.parquet"), "logs/part.parquet"),
        (lambda: duckdb.connect().read_csv("log.csv"), "log.csv"),
    ],
    ids=["file", "directory", "glob", "lazy_frame", "relation"],
)
def test_log_is_never_overwritten(open_source, path):
    model = create_model("LagFeatures", {"orders": wrap_log(open_source())}).fit(X)
    assert_refused(model.save, path)
    assert_refused(functools.partial(model.write, X), path)
    assert_refused(tabseq.Stream(model).save, path)


def test_write_protects_training_log_and_current_log(monkeypatch):
    model = create_model("LagFeatures", wrap_log("log.csv")).fit(X)
    monkeypatch.chdir("logs")
    model.set_params(events=wrap_log("part.parquet"))
    for path in ("../log.csv", "part.parquet"):
        assert_refused(functools.partial(model.write, X), path)


def test_model_is_saved_beside_but_not_among_parquet_files():
    model = create_model("LagFeatures", wrap_log("logs")).fit(X)
    model.save("logs/model.tabseq")
    with pytest.raises(tabseq.InputError, match="input directory"):
        model.save("logs/model.parquet")
    assert tabseq.load("logs/model.tabseq", "logs").transform(X).equals(model.transform(X))


def test_earlier_outputs_are_replaced():
    rows = X.rename({"cutoff": "t"})  # so that the output has both of the log's key columns
    model = create_model("LagFeatures", wrap_log(pl.scan_csv("log.csv")), cutoff="t").fit(rows)
    Path("model").write_bytes(b"damaged")
    for row_count in (5, 7):
        model.save("model")
        model.write(rows[:row_count], "features.csv")
        tabseq.Stream(model).update(LOG.unique("id")[:row_count]).save("state")
    assert len(pl.read_csv("features.csv")) == 7
    assert len(tabseq.Stream.load("state", tabseq.load("model"))) == 7


def test_estimator_without_rows_protects_every_log():
    model = tabseq.AnomalyDetector(false_alarm_rate=0.1, **SMALL_SETTINGS).fit(wrap_log("log.csv"))
    Path("today.log").write_text(LOG.write_csv(separator=";"))
    Path("today.csv.gz").write_bytes(gzip.compress(LOG.write_csv().encode()))
    for path in ("today.log", "today.csv.gz", "logs/part.parquet"):
        model.transform(path)
        assert_refused(model.save, path, "holds a table")
    Path("log.csv").write_text("")  # only its path now identifies the training log
    assert_refused(model.save, "log.csv")
    assert_refused(tabseq.Stream(model).save, "log.csv")


def test_model_and_stream_state_do_not_replace_each_other():
    model = create_model("LagFeatures", wrap_log(LOG)).fit(X)
    stream = tabseq.Stream(model).update("log.csv")
    model.save("model")
    stream.save("state")
    assert_refused(stream.save, "model", "holds a model")
    assert_refused(stream.save, "log.csv", "holds a table")
    assert_refused(model.save, "state", "holds a stream's state")
