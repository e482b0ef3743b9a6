"""With `cutoff=None`, which columns of X are taken for a forgotten cutoff."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest

import tabseq
from synthetic_logs import make_log, make_rows, wrap_log

pytestmark = pytest.mark.filterwarnings("error::tabseq.TabseqWarning")

ENTITY_COUNT = 50
START = dt.datetime(2025, 1, 1)
SNAPSHOT = dt.datetime(2025, 1, 5)
EPOCH = int(SNAPSHOT.replace(tzinfo=dt.UTC).timestamp())
LOG = make_log(0)
LABELS = np.arange(ENTITY_COUNT) % 2
DATED_LOG = LOG.with_columns(t=START + pl.duration(days="t"))
LOGS = {
    "numeric": LOG,
    "dated": DATED_LOG,
    "zoned": DATED_LOG.with_columns(pl.col("t").dt.replace_time_zone("Asia/Tokyo")),
    "epoch": DATED_LOG.with_columns(pl.col("t").dt.epoch("ms")),
    "compact": DATED_LOG.with_columns(pl.col("t").dt.strftime("%Y%m%d").cast(pl.Int64)),
    "duration": LOG.with_columns(t=pl.duration(days="t")),
    "day number": LOG.with_columns(pl.col("t") + 45_000),
}
# The log, and the name and values of X's column. The name `x` does not suggest a time.
TIME_COLUMNS = [
    ("dated", "x", SNAPSHOT),
    ("dated", "x", SNAPSHOT.date()),
    ("dated", "x", pd.Timestamp(SNAPSHOT, tz="America/Lima")),
    ("dated", "x", pd.Period("2025-01")),
    ("dated", "x", pd.Period("2025-01-15", "W")),
    ("dated", "x", pd.Categorical([pd.Period("2025Q1")] * ENTITY_COUNT)),
    ("dated", "x", pd.Series([SNAPSHOT] * ENTITY_COUNT, dtype=object)),
    ("dated", "x", [SNAPSHOT, None] * (ENTITY_COUNT // 2)),
    ("dated", "x", [SNAPSHOT] + [dt.datetime(2030, 1, 1)] * (ENTITY_COUNT - 1)),
    ("dated", "x", [SNAPSHOT.isoformat()] * (ENTITY_COUNT - 1) + ["unknown"]),
    *(("dated", "x", text) for text in ("2025-01-05", "2025-01-05T10:00:00+02:00", "05/01/2025", "01/20/2025")),
    *(("dated", "x", text) for text in ("5 Jan 2025", "05-Jan-25", "2025-01", "2025Q1", "2025-W02", "20250105")),
    *(("dated", "x", number) for number in (EPOCH, EPOCH * 10**3, EPOCH * 10**9, float(EPOCH), 20250105, 202501)),
    ("dated", "year", 2025),
    ("dated", "as_of", dt.date(2020, 1, 1)),
    ("dated", 0, SNAPSHOT),
    ("zoned", "x", SNAPSHOT.date()),
    ("epoch", "x", SNAPSHOT),
    ("epoch", "x", EPOCH),
    ("compact", "x", "2025-01-05"),
    ("duration", "x", dt.timedelta(days=4)),
    ("day number", "x", 45_004),
    *(("numeric", name, 10) for name in ("t", "T", "cutoff", "asOf", "snapshot", "prediction_time", "signup_day")),
    ("numeric", "cutoff", "10"),
]
ORDINARY_COLUMNS = [
    *(("numeric", name, np.arange(ENTITY_COUNT) % 40) for name in ("age", "size", "day_of_week", "response_time")),
    ("numeric", "size", 5),
    ("numeric", "tenure_days", np.linspace(0, 39, ENTITY_COUNT)),
    ("numeric", "cutoff", 40),
    ("dated", "birth_date", dt.date(1990, 1, 1)),
    ("dated", "as_of", dt.date(2026, 1, 1)),
    ("dated", "revenue", np.linspace(1e9, 2e9, ENTITY_COUNT)),
    ("dated", "as_of", "2025-02-09 00:00:01"),
    ("zoned", "as_of", "2025-02-09T00:00:01+09:00"),
    ("dated", "units", 2025),
    ("dated", "month", 1),
    ("dated", "tenure", dt.timedelta(days=4)),
    ("dated", "plan", "May"),
    ("dated", "model", "Civic 2025"),
    ("dated", "tags", [[1, 2]] * ENTITY_COUNT),
    ("dated", "empty", None),
    ("day number", "salary", np.linspace(20_000, 90_000, ENTITY_COUNT).round()),
]


def make_rows_with_column(name, values):
    return pd.DataFrame({"id": range(ENTITY_COUNT), name: values})


@pytest.mark.parametrize(("log_name", "name", "values"), TIME_COLUMNS)
def test_time_column_is_refused_with_labels_and_warned_of_without(log_name, name, values):
    model = tabseq.LagFeatures(wrap_log(LOGS[log_name]))
    rows = make_rows_with_column(name, values)
    with pytest.raises(tabseq.InputError, match=f"cutoff={name!r}.*FULL_HISTORY"):
        model.fit(rows, LABELS)
    with pytest.warns(tabseq.TabseqWarning, match=f"cutoff={name!r}"):
        model.fit(rows)


@pytest.mark.parametrize(("log_name", "name", "values"), ORDINARY_COLUMNS)
def test_ordinary_column_is_accepted(log_name, name, values):
    model = tabseq.LagFeatures(wrap_log(LOGS[log_name]))
    features = model.fit_transform(make_rows_with_column(name, values), LABELS)
    assert features["lag_count"].sum() == len(LOG)


def test_renamed_event_times_are_refused():
    log = LOG.with_columns(pl.col("t") + pl.col("level").abs() % 1)
    _, y = make_rows(0)
    rows = log.select("id", x="t")[: len(y)]
    with pytest.raises(tabseq.InputError, match="cutoff='x'"):
        tabseq.LagFeatures(wrap_log(log)).fit(rows, y)


def test_dates_that_cannot_be_compared_with_log_are_warned_of():
    with pytest.warns(tabseq.TabseqWarning, match="cutoff='x'"):
        tabseq.LagFeatures(wrap_log(LOG)).fit(make_rows_with_column("x", SNAPSHOT), LABELS)
