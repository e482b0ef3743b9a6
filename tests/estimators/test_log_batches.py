"""The imputer and the detector read and write a log in batches of entities, with the result of a single batch."""

import datetime as dt
import functools

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tabseq
from synthetic_logs import SMALL_SETTINGS, make_log, wrap_log
from tabseq.io import entity_batches, table_reading
from tabseq.nn.backbone import Backbone
from tabseq.sequences import large_logs
from tabseq.training import interval_calibration, wide_logs

LOG = make_log(0, 20, 300).fill_nan(None)
SETTINGS = SMALL_SETTINGS | {"training": tabseq.Training(epochs=1)}
OPTIONS = {
    "SequenceImputer": {"interval": True, "every": 7, "times": make_log(1, 25, 30)["id", "t"]},
    "AnomalyDetector": {},
}


@functools.cache
def fit_model(class_name):
    return getattr(tabseq, class_name)(**SETTINGS).fit(wrap_log(LOG))


def use_small_batches(monkeypatch):
    monkeypatch.setattr(entity_batches, "MAX_PARTITION_ROWS", 120)
    monkeypatch.setattr(entity_batches, "BATCH_CELLS", 2000)


def assert_similar(actual, expected):
    assert_frame_equal(actual, expected, abs_tol=1e-3, rel_tol=1e-3)


@pytest.mark.parametrize("class_name", OPTIONS)
def test_written_batches_equal_one_batch(class_name, tmp_path, monkeypatch):
    model = fit_model(class_name)
    expected = model.transform(LOG, **OPTIONS[class_name])
    LOG.write_csv(tmp_path / "log.csv")
    use_small_batches(monkeypatch)
    model.write(tmp_path / "log.csv", tmp_path / "output.parquet", **OPTIONS[class_name])
    assert_similar(pl.read_parquet(tmp_path / "output.parquet").cast({"id": pl.Int64}), expected)
    assert max(map(len, model.transform_in_batches(LOG))) <= 120


def test_batches_keep_the_types_of_ignored_columns(monkeypatch):
    columns = {
        "wide": pl.Series([2**100, None] * 150, dtype=pl.Int128),
        "category": pl.Series(["b", "a", None] * 100, dtype=pl.Categorical),
        "object": pl.Series([{"row": index} for index in range(300)], dtype=pl.Object),
    }
    use_small_batches(monkeypatch)
    for name, column in columns.items():
        scored = fit_model("AnomalyDetector").transform(wrap_log(LOG.with_columns(column.alias(name)), ignore=name))
        assert scored[name].dtype == column.dtype
        assert scored[name].to_list() == column.to_list()


def test_batches_have_the_day_order_of_the_entire_log(monkeypatch):
    """Only the last event shows that this log, unlike the training log, has the month first."""
    log = LOG.with_columns(pl.date(2024, 1 + pl.col("t") // 12, 1 + pl.col("t") % 12).alias("t"))
    log = pl.concat([log, log[:1].with_columns(t=dt.date(2024, 5, 30))])
    imputer = tabseq.SequenceImputer(**SETTINGS).fit(wrap_log(log.with_columns(pl.col("t").dt.to_string("%d/%m/%Y"))))
    expected = imputer.transform(log)
    use_small_batches(monkeypatch)
    assert_similar(
        imputer.transform(log.with_columns(pl.col("t").dt.to_string("%m/%d/%Y"))).drop("t"), expected.drop("t")
    )


@pytest.mark.parametrize(
    ("cells", "dtype"),
    [
        (["1", "2", "3", "4.5"], pl.Float64),
        (["NA", "NA", "3", "4"], pl.Int64),
        (["1", "2", "3", "007"], pl.String),
        ([str(2**60 + 1), "2", "3", "4.5"], pl.String),
        (["2024-01-01", "2024-01-02", "2024-01-03 10:00", "2024-01-04 10:00"], pl.String),
    ],
)
def test_column_type_holds_every_batch_of_a_file(cells, dtype, tmp_path, monkeypatch):
    (tmp_path / "log.csv").write_text("id,cell\n" + "".join(f"a,{cell}\n" for cell in cells))
    time_names = ["cell"] if "-" in cells[0] else []
    expected = table_reading.read_table(tmp_path / "log.csv", time_names=time_names)
    monkeypatch.setattr(table_reading, "compute_batch_size", lambda column_count: 2)
    actual = table_reading.read_table(tmp_path / "log.csv", time_names=time_names)
    assert actual["cell"].dtype == dtype
    assert actual.equals(expected)


def test_write_refuses_to_replace_an_input(tmp_path):
    imputer = fit_model("SequenceImputer")
    path = tmp_path / "log.parquet"
    LOG.write_parquet(path)
    for source, options in [(path, {}), (tmp_path, {}), (pl.scan_parquet(path), {}), (LOG, {"times": path})]:
        with pytest.raises(tabseq.InputError, match="Choose"):
            imputer.write(source, path, **options)
    assert pl.read_parquet(path).equals(LOG)


def test_failed_write_leaves_the_earlier_output(tmp_path):
    detector = fit_model("AnomalyDetector")
    path = tmp_path / "scores.csv"
    detector.write(LOG, path)
    with pytest.raises(tabseq.InputError, match="'t' of the log is null in 300 event"):
        detector.write(LOG.with_columns(t=pl.lit(None, pl.Int64)), path)
    assert list(tmp_path.iterdir()) == [path]
    assert pl.read_csv(path)["id", "t"].equals(LOG["id", "t"])


@pytest.fixture
def small_budget(monkeypatch):
    """About 1,000 steps of three columns."""
    constants = {
        "MAX_SMALL_LOG_CELLS": 10_000,
        "BUCKET_CELLS": 4000,
        "RUN_CELLS": 500,
        "STEP_CELL_BUDGET": 0.004,
        "EVENT_CELL_BUDGET": 0.004,
    }
    for name, value in constants.items():
        monkeypatch.setattr(large_logs, name, value)


@pytest.mark.usefixtures("small_budget")
@pytest.mark.parametrize("entity_count", [1, 400])
def test_training_sample_is_bounded_and_spans_the_log(entity_count):
    log = make_log(0, entity_count, 6000).with_columns(t=pl.int_range(6000))

    def read_steps(source):
        data, sampled_from_count = large_logs.read_bounded_training_data(
            wrap_log(source), tabseq.Training(), counts_events=False, drops_empty_events=False
        )
        assert sampled_from_count == 6000
        return data.dataset.steps

    steps = read_steps(log)
    assert 700 < len(steps) < 1500
    assert np.ptp(steps.time) > 4000
    np.testing.assert_array_equal(steps.values[:, 1], log["level"][steps.time.astype(int)])
    np.testing.assert_array_equal(read_steps(log.reverse().cast({"id": pl.String})).time, steps.time)
    if entity_count == 1:  # a run skips no event
        assert np.nanmax(steps.gap) == 1


@pytest.mark.usefixtures("small_budget")
@pytest.mark.parametrize("class_name", OPTIONS)
def test_model_of_a_sample_reads_the_entire_log(class_name, tmp_path):
    log = make_log(0, 400, 6000).cast({"level": pl.String})
    log[5999, "level"] = "see note"
    with pytest.warns(tabseq.TabseqWarning, match="see note"):
        model = getattr(tabseq, class_name)(**SETTINGS).fit(wrap_log(log))
        model.save(tmp_path / "model.tabseq")
        output = tabseq.load(tmp_path / "model.tabseq").transform(log)
    assert model.events_read_ < 2000
    assert output["surprise" if class_name == "AnomalyDetector" else "amount"].is_finite().all()


def test_network_batches_of_a_wide_log_are_bounded(monkeypatch):
    monkeypatch.setattr(wide_logs, "MAX_BATCH_VALUES", 100)
    monkeypatch.setattr(interval_calibration, "BATCH_CELLS", 100)
    value_counts = []
    forward = Backbone.forward

    def count_values(backbone, batch, *arguments, **options):
        value_counts.append(batch.values.numel())
        return forward(backbone, batch, *arguments, **options)

    monkeypatch.setattr(Backbone, "forward", count_values)
    tabseq.SequenceImputer(**SETTINGS).fit_transform(wrap_log(make_log(0, 100, 500)))
    assert max(value_counts) < 200
