"""A duration is written the same way in every parameter."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone

import tabseq
from synthetic_logs import SMALL_SETTINGS, compute_lags, wrap_log
from tabseq.io.durations import convert_duration, parse_duration
from tabseq.io.types import TimeType

TWO_DAYS = ["2d", np.timedelta64(2, "D"), pd.Timedelta(days=2), dt.timedelta(days=2)]
LOG = pl.DataFrame({"id": "a", "t": [dt.datetime(2024, 1, day) for day in (1, 2, 6)], "amount": [1.0, 2.0, 3.0]})
X = pl.DataFrame({"id": ["a"], "cutoff": dt.datetime(2024, 1, 7)})


@pytest.mark.parametrize(
    ("duration", "expected"),
    [
        ("30D", dt.timedelta(days=30)),
        (" 30 days ", dt.timedelta(days=30)),
        ("1.5h", dt.timedelta(minutes=90)),
        ("90min", dt.timedelta(minutes=90)),
        ("1h30min", dt.timedelta(minutes=90)),
        ("1 hour, 30 minutes", dt.timedelta(minutes=90)),
        ("2w", dt.timedelta(days=14)),
        ("500ms", dt.timedelta(seconds=0.5)),
        ("1.1s", dt.timedelta(milliseconds=1100)),
        (np.timedelta64(90, "m"), dt.timedelta(minutes=90)),
        (np.timedelta64(2, "W"), dt.timedelta(days=14)),
        (np.timedelta64(1001, "ns"), dt.timedelta(microseconds=2)),
        (pd.Timedelta(1001), dt.timedelta(microseconds=2)),
        ("2.5", 2.5),
        ("received_at", "received_at"),
        ("2days_later", "2days_later"),
    ],
)
def test_parse_duration(duration, expected):
    assert parse_duration(duration, "horizon") == expected


@pytest.mark.parametrize(
    ("duration", "time_type", "message"),
    [
        ("1m", TimeType.NAIVE, "minutes or months"),
        ("1MS", TimeType.NAIVE, "month starts"),
        ("3 months", TimeType.NAIVE, "vary in length"),
        ("1Y", TimeType.NAIVE, "vary in length"),
        (np.timedelta64(1, "M"), TimeType.NAIVE, "no fixed length"),
        (np.timedelta64("NaT", "s"), TimeType.NAIVE, "no fixed length"),
        ("-2d", TimeType.NAIVE, "zero or more"),
        ("1e20d", TimeType.NAIVE, "exceeds the limit"),
        ("30", TimeType.NAIVE, "with a unit"),
        ("soon", TimeType.NAIVE, "with a unit"),
        ("30d", TimeType.NUMBER, "must be a number"),
        (np.timedelta64(1, "ns"), TimeType.NUMBER, "must be a number"),
    ],
)
def test_invalid_duration_is_refused(duration, time_type, message):
    with pytest.raises(tabseq.InputError, match=f"horizon=.*{message}"):
        convert_duration(duration, time_type, "horizon")


@pytest.mark.parametrize("delay", TWO_DAYS)
def test_known_at_delays_events(delay):
    assert compute_lags(LOG, X, known_at=delay)["lag_count"].to_list() == [2]


@pytest.mark.parametrize("idle", TWO_DAYS)
def test_saved_stream_keeps_idle_timeout(idle, tmp_path):
    model = tabseq.LagFeatures(wrap_log(LOG), cutoff="cutoff").fit(X)
    tabseq.Stream(model, idle=idle).save(tmp_path / "state")
    stream = tabseq.Stream.load(tmp_path / "state", model)
    stream.update(LOG)
    assert stream.transform(X)["lag_count"].to_list() == [1]


@pytest.mark.parametrize("horizon", TWO_DAYS[:2])
def test_horizon_survives_clone_and_save(horizon, tmp_path):
    events, rows, y = tabseq.make_events(60)
    settings = SMALL_SETTINGS | {"training": tabseq.Training(folds=2, epochs=1)}
    model = clone(tabseq.SequenceEncoder(events, cutoff="as_of", horizon=horizon, **settings))
    model.fit(rows, y).save(tmp_path / "model")
    assert tabseq.load(tmp_path / "model").get_params()["horizon"] == horizon


def test_imputer_grid_takes_text():
    imputer = tabseq.SequenceImputer(**SMALL_SETTINGS).fit(wrap_log(LOG))
    assert sorted(imputer.transform(LOG, every="1d")["t"].dt.day()) == [1, 2, 3, 4, 5, 6]
