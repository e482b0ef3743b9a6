"""Logs and cutoffs may hold dates, timestamps, durations, numbers or text."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest

import tabseq
from synthetic_logs import compute_lags, make_log, make_rows, wrap_log

LOG = make_log(0)
X, _ = make_rows(0)
DAILY_LOG = pl.DataFrame({"id": 1, "t": [dt.date(2024, 3, day) for day in (1, 2, 3)], "x": [1.0, 2, 4]})


def convert_to_timestamps(days):
    return dt.datetime(2024, 3, 1) + pl.duration(days=days)


TIME_CONVERSIONS = {
    "float": lambda days: days / 3,
    "date": lambda days: convert_to_timestamps(days).dt.date(),
    "nanoseconds": lambda days: convert_to_timestamps(days).dt.cast_time_unit("ns"),
    "zoned": lambda days: convert_to_timestamps(days).dt.replace_time_zone("Europe/Paris").dt.cast_time_unit("ns"),
    "duration": lambda days: pl.duration(days=days),
    "text": lambda days: convert_to_timestamps(days).dt.strftime("%d %b %Y"),
}


@pytest.mark.parametrize("time_type", TIME_CONVERSIONS)
def test_every_time_type_counts_earlier_events(time_type):
    convert_days = TIME_CONVERSIONS[time_type]
    log = LOG.with_columns(t=convert_days(pl.col("t")))
    rows = X.with_columns(cutoff=convert_days(pl.col("cutoff")))
    expected = [
        len(LOG.filter(pl.col("id") == entity_id, pl.col("t") < cutoff))
        for entity_id, cutoff in X["id", "cutoff"].rows()
    ]
    assert compute_lags(log, rows)["lag_count"].to_list() == expected


@pytest.mark.parametrize(
    ("cutoff", "expected_count"),
    [
        (dt.date(2024, 3, 2), 1),
        ("2024-03-02", 1),
        (pd.Timestamp("2024-03-02 00:00:01"), 1),
        (np.datetime64("2024-03-03"), 2),
        (None, 3),
    ],
)
def test_fixed_cutoff_applies_to_all_rows(cutoff, expected_count, tmp_path):
    rows = pl.DataFrame({"id": [1, 2]})
    tabseq.LagFeatures(wrap_log(DAILY_LOG), cutoff=cutoff).fit(rows).save(tmp_path / "model")
    actual = tabseq.load(tmp_path / "model", DAILY_LOG).transform(rows)
    assert actual["lag_count"].to_list() == [expected_count, 0]


def test_zoned_times_are_compared_as_instants():
    log = DAILY_LOG.with_columns(pl.col("t").cast(pl.Datetime).dt.replace_time_zone("UTC"))
    rows = pl.DataFrame({"id": 1, "cutoff": [dt.datetime(2024, 3, 2, 9), dt.datetime(2024, 3, 2, 9, 1)]})
    rows = rows.with_columns(pl.col("cutoff").dt.replace_time_zone("Asia/Tokyo"))
    assert compute_lags(log, rows)["lag_count"].to_list() == [1, 2]
