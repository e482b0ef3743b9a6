"""Edge cases, through each interface that applies a model: `transform`, `write`, a stream and the command line."""

import datetime as dt
import functools

import numpy as np
import polars as pl
import pytest

import tabseq
from synthetic_logs import compute_output, create_model, make_log, make_rows, wrap_log
from tabseq import cli


def make_march_times(*days, time_zone="UTC"):
    times = pl.Series([dt.datetime(2024, 3, day) for day in days])
    return times.dt.replace_time_zone("UTC").dt.convert_time_zone(time_zone)


LOG = pl.DataFrame({"id": [7, 7, 7, 8], "t": make_march_times(1, 2, 3, 1), "x": [1.0, 2, 4, 8], "kind": "a"})
ROWS = pl.DataFrame({"id": [7, 8, 7, 9, 8], "cutoff": make_march_times(4, 2, 4, 4, 1)})
CHECKED_COLUMNS = ["lag_count", "lag_x_last", "lag_kind_last"]
EXPECTED = [(3, 4, 1), (1, 8, 1), (3, 4, 1), (0, 4, -1), (0, 4, -1)]  # an empty history gets the median


@functools.cache
def fit_lag_features():
    return tabseq.LagFeatures(wrap_log(LOG), cutoff="cutoff").fit(ROWS)


def apply_transform(log, rows):
    return tabseq.load("model", log).transform(rows)


def apply_write(log, rows):
    tabseq.load("model", log).write(rows, "out.parquet")
    return pl.read_parquet("out.parquet")


def apply_stream(log, rows):
    return tabseq.Stream(tabseq.load("model", log)).update(log).transform(rows)


def apply_command(log, rows):
    log.write_parquet("it's; a log.parquet")
    rows.write_parquet("rows.parquet")
    options = ["--load", "model", "--rows", "rows.parquet", "-o", "out.parquet"]
    cli.app(["encode", "it's; a log.parquet", *options], standalone_mode=False)
    return pl.read_parquet("out.parquet")


@pytest.fixture(params=[apply_transform, apply_write, apply_stream, apply_command])
def apply_model(request, tmp_path, monkeypatch):
    """A function from a log and rows to each row's `CHECKED_COLUMNS`."""
    monkeypatch.chdir(tmp_path)
    fit_lag_features().save("model")
    feature_count = len(fit_lag_features().get_feature_names_out()) - ROWS.width

    def apply_and_check(log=LOG, rows=ROWS):
        output = request.param(log, rows)
        features = output.drop(rows.columns)
        assert output[rows.columns].equals(rows)
        assert features.width == feature_count
        assert np.isfinite(features.to_numpy()).all()
        return features[CHECKED_COLUMNS].rows()

    return apply_and_check


def test_only_earlier_events_are_read(apply_model):
    assert apply_model(LOG[:2], pl.DataFrame({"id": 7, "cutoff": make_march_times(2)})) == [(1, 1, 1)]


def test_duplicate_rows_and_empty_histories(apply_model):
    assert apply_model() == EXPECTED


def test_output_ignores_id_types_zones_order_and_extra_columns(apply_model):
    log = LOG.reverse().select("kind", "x", "t", pl.col("id").cast(pl.Int32), extra=pl.lit("?"))
    rows = ROWS.with_columns(
        pl.col("id").cast(pl.String).cast(pl.Categorical),
        cutoff=make_march_times(4, 2, 4, 4, 1, time_zone="Asia/Tokyo"),
    )
    assert apply_model(log, rows) == EXPECTED


def test_infinity_and_unseen_category_affect_only_their_entity(apply_model):
    log = LOG.with_columns(x=pl.Series([1.0, 2, 4, float("inf")]), kind=pl.Series(["a", "a", "a", "new"]))
    assert apply_model(log) == [EXPECTED[0], (1, pytest.approx(1e30), 0), *EXPECTED[2:]]


def test_one_row_no_rows_and_no_events(apply_model):
    assert apply_model(rows=ROWS[:1]) == EXPECTED[:1]
    assert apply_model(rows=ROWS[:0]) == []
    assert apply_model(LOG[:0]) == EXPECTED[-1:] * len(ROWS)


def test_errors_name_cause(apply_model):
    with pytest.raises(tabseq.InputError, match="no column 'x' in the log"):
        apply_model(LOG.drop("x"))
    with pytest.raises(tabseq.InputError, match=r"null in 2 event.*drop_null_keys=True"):
        apply_model(LOG.with_columns(id=pl.Series([7, None, None, 8])))


@pytest.mark.parametrize("class_name", ["SequenceEncoder", "SequenceClassifier"])
def test_network_trains_on_single_entity(class_name):
    rows, y = make_rows(0, entity_count=1)
    model = create_model(class_name, wrap_log(make_log(0, entity_count=1))).fit(rows, y)
    assert compute_output(model, rows[:1]) == pytest.approx(compute_output(model, rows)[:1], abs=1e-5)
    assert len(compute_output(model, rows[:0])) == 0
