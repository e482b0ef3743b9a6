"""Promise 10: plain SQL gives the same window features, in a batch and in a stream."""

import datetime as dt
from typing import NamedTuple

import duckdb
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tabseq
from synthetic_logs import wrap_log
from tabseq.io import typed_table
from tabseq.sequences import column_gathering, recurrence

pytestmark = pytest.mark.filterwarnings("ignore:features= has 'where")

ENTITY_LEVELS = np.array([0, 1e8, -1.7e12])
KINDS = ["a", "A", " a", "refund", None]  # a vocabulary would match the first three with each other
WINDOW_DAYS = (1, 3, 10)
START_TIME = dt.datetime(2025, 3, 1)
SQL_AGGREGATES = {
    "count": "count(t)",
    "count(amount)": "count(amount)",
    "count(kind)": "count(kind)",
    "sum(amount)": "sum(amount)",
    "mean(amount)": "avg(amount)",
    "min(amount)": "min(amount)",
    "max(amount)": "max(amount)",
    "std(amount)": "stddev(amount - level)",  # DuckDB's own rounding error grows with the level
    "distinct(amount)": "count(DISTINCT amount)",
    "distinct(kind)": "count(DISTINCT kind)",
    "distinct(product)": "count(DISTINCT product)",
    "count where kind=refund": "count(t) FILTER (kind = 'refund')",
    "count where kind=A": "count(t) FILTER (kind = 'A')",
    "sum(amount) where kind=refund": "sum(amount) FILTER (kind = 'refund')",
    "max(amount) where is_online=true": "max(amount) FILTER (is_online)",
    "distinct(product) where kind=a": "count(DISTINCT product) FILTER (kind = 'a')",
}


class Case(NamedTuple):
    time_type: str  # of the log; cutoffs have a time of day unless it is "number"
    is_known: str  # the SQL condition under which a row sees an event
    roles: dict = {}  # noqa: RUF012


CASES = {
    "numbers": Case("number", "t < cutoff"),
    "timestamps": Case("timestamp", "t < cutoff"),
    "order": Case("number", "(t, log.position) < (cutoff, X.position)", {"order": "position"}),
    "known_at column": Case("timestamp", "t < cutoff AND known < cutoff", {"known_at": "known"}),
    "known_at delay": Case("number", "t + 2 < cutoff", {"known_at": 2}),
    "dates": Case("date", "t < cutoff::DATE"),
    "dates and order": Case("date", "(t, log.position) < (cutoff::DATE, X.position)", {"order": "position"}),
}


def convert_days(days, time_type):
    if time_type == "number":
        return pl.Series(days)
    timestamps = pl.Series([START_TIME + dt.timedelta(days=float(day)) for day in days])
    return timestamps.dt.date() if time_type == "date" else timestamps


def make_events(rng, case, day_count, event_count=150):
    """Amounts are multiples of 1/4, so that sums are exact in any order. Most products are rare."""
    entity = rng.integers(len(ENTITY_LEVELS), size=event_count)
    days = rng.integers(2 * day_count, size=event_count) / 2
    amount = ENTITY_LEVELS[entity] + rng.integers(-8, 9, event_count) / 4
    log = pl.DataFrame(
        {
            "id": entity,
            "t": convert_days(days, case.time_type),
            "known": convert_days(days + rng.integers(-1, 8, event_count), case.time_type),
            "position": rng.integers(3, size=event_count),
            "level": ENTITY_LEVELS[entity],
            "amount": pl.Series(np.where(rng.random(event_count) < 0.4, np.nan, amount), nan_to_null=True),
            "kind": pl.Series(rng.choice(KINDS, event_count).tolist()),
            "product": [f"p{rank}" for rank in rng.zipf(1.3, event_count)],
            "is_online": rng.random(event_count) < 0.5,
        }
    )
    return log.sort("t", "position")


def make_queries(rng, case, day_count, row_count=40):
    """One entity has no events. Cutoffs fall on the times of events, and so do the starts of their windows."""
    days = rng.integers(2 * day_count + 8, size=row_count) / 2
    return pl.DataFrame(
        {
            "id": rng.integers(len(ENTITY_LEVELS) + 1, size=row_count),
            "cutoff": convert_days(days, "number" if case.time_type == "number" else "timestamp"),
            "position": rng.integers(4, size=row_count),
        }
    )


def query_features(log, X, case):
    """In the order of the transformer's columns."""
    columns = ", ".join(f"{aggregate} AS c{index}" for index, aggregate in enumerate(SQL_AGGREGATES.values()))
    window = "days" if case.time_type == "number" else "to_days(days)"
    with duckdb.connect() as connection:
        connection.register("log", log.to_arrow())
        connection.register("X", X.with_row_index("row_index").to_arrow())
        table = connection.sql(
            f"""SELECT {columns} FROM X CROSS JOIN unnest({list(WINDOW_DAYS)}) windows(days)
            LEFT JOIN log ON X.id = log.id AND t >= cutoff - {window} AND {case.is_known}
            GROUP BY row_index, days ORDER BY row_index, days"""
        ).pl()
    return [column.gather_every(len(WINDOW_DAYS), index) for column in table for index in range(len(WINDOW_DAYS))]


def create_transformer(log, case):
    windows = WINDOW_DAYS if case.time_type == "number" else [f"{days}d" for days in WINDOW_DAYS]
    events = wrap_log(log, **case.roles)
    return tabseq.WindowFeatures(events, cutoff="cutoff", windows=windows, features=list(SQL_AGGREGATES))


def assert_matches_sql(table, log, X, case):
    for column, expected in zip(table.drop(X.columns), query_features(log, X, case), strict=True):
        assert column.dtype == expected.dtype, column.name
        assert column.is_null().equals(expected.is_null()), column.name
        tolerance = 1e-12 if "_std_" in column.name or "_mean_" in column.name else 0
        np.testing.assert_allclose(column, expected, rtol=tolerance, err_msg=column.name)


@pytest.mark.parametrize("case_name", CASES)
@settings(max_examples=4)
@given(seed=st.integers(0, 10**6), day_count=st.sampled_from([25, 3]), chunk_size=st.sampled_from([7, 10_000]))
def test_features_equal_sql(case_name, seed, day_count, chunk_size):
    """The second log has categories that the fit has not seen."""
    case = CASES[case_name]
    rng = np.random.default_rng(seed)
    log = make_events(rng, case, day_count)
    new_log = make_events(rng, case, day_count).sample(fraction=1, shuffle=True, seed=seed)
    X = make_queries(rng, case, day_count)
    transformer = create_transformer(log, case)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recurrence, "MAX_CHUNK_STEPS", chunk_size)
        patch.setattr(recurrence, "MAX_CHUNK_ROWS", chunk_size)
        patch.setattr(column_gathering, "ROWS_PER_TASK", chunk_size)
        patch.setattr(typed_table, "BATCH_EVENTS", 10 * chunk_size)
        assert_matches_sql(transformer.fit_transform(X), log, X, case)
        transformer.set_params(events=wrap_log(new_log))
        assert_matches_sql(transformer.transform(X), new_log, X, case)


@pytest.mark.parametrize("case_name", ["order", "known_at column", "dates"])
def test_stream_equals_sql_after_each_batch(case_name, tmp_path):
    case = CASES[case_name]
    rng = np.random.default_rng(0)
    log = make_events(rng, case, 25)
    arrival_times = pl.max_horizontal("t", "known") if "known_at" in case.roles else pl.col("t")
    log = log.with_columns(arrival=arrival_times).sort("arrival", "position")
    X = make_queries(rng, case, 25, row_count=100)
    transformer = create_transformer(log.drop("arrival"), case).fit(X)
    stream = tabseq.Stream(transformer)
    for start in range(0, len(log), 50):
        stream.update(log[start : start + 50].drop("arrival")).save(tmp_path / "state")
        stream = tabseq.Stream.load(tmp_path / "state", transformer)
        applied = log[: start + 50]
        latest_time = applied["arrival"].max()
        rows = X.filter(pl.col("cutoff").cast(log["t"].dtype) > latest_time).head(10)
        assert_matches_sql(stream.transform(rows), applied, rows, case)
        assert len(rows) or start > 50


def test_large_values_do_not_cancel_small_ones():
    log = pl.DataFrame({"id": 1, "t": range(6), "amount": [1e25, 0.1, 0.2, 0.3, -1e25, 0.4]})
    X = pl.DataFrame({"id": 1, "cutoff": range(7)})
    table = tabseq.WindowFeatures(wrap_log(log), cutoff="cutoff", windows=[3, 6]).fit_transform(X)
    assert table["window_amount_sum_3"][4] == pytest.approx(0.6, rel=1e-14)
    assert table["window_amount_sum_6"][6] == pytest.approx(1, rel=1e-14)
    assert table["window_amount_std_3"][4] == pytest.approx(0.1, rel=1e-14)
