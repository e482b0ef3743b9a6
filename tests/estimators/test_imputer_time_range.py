"""`start` and `end`: consecutive ranges concatenate to one run, also if each log ends with its range."""

import datetime as dt
import functools
import itertools
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from polars.testing import assert_frame_equal as assert_polars_equal

import tabseq
from synthetic_logs import SMALL_SETTINGS, make_log, wrap_log
from tabseq.nn.models.imputation import ImputationNet

END_TIME = 60
DELAY = 3
LAYOUTS = {
    "wide": {},
    "known_at column": {"known_at": "received"},
    "known_at delay": {"known_at": DELAY},
    "long with order": {"variable": "variable", "value": "value", "order": "position"},
}
ZONE = "Europe/Berlin"
FIRST_HOUR = dt.datetime(2024, 3, 29)  # two days before the clocks of `ZONE` advance


def make_layout_log(layout, seed):
    """Ties are frequent. Entities start at different times, and each is idle for a while."""
    rng = np.random.default_rng(seed)
    log = make_log(seed, 6, 300).fill_nan(None)
    start_times, idle_times = (pl.Series(rng.integers(limit, size=6)[log["id"]]) for limit in (15, 40))
    log = log.filter(pl.col("t") >= start_times, ~pl.col("t").is_between(idle_times, idle_times + 12))
    if layout == "long with order":
        log = log.drop("kind").unpivot(index=["id", "t"]).sample(fraction=0.6, seed=seed)
        return log.with_columns(position=pl.Series(rng.integers(3, size=len(log))))
    if layout == "known_at column":
        return log.with_columns(received=pl.col("t") + pl.Series(rng.choice([0, 0, 2, 9], len(log))))
    return log


def get_known_time(layout):
    return {"known_at column": pl.col("received"), "known_at delay": pl.col("t") + DELAY}.get(layout, pl.col("t"))


def fit_on(log, causal, **roles):
    training = tabseq.Training(epochs=1, window=8)  # histories span several windows
    return tabseq.SequenceImputer(causal=causal, **SMALL_SETTINGS | {"training": training}).fit(wrap_log(log, **roles))


@functools.cache
def fit_imputer(layout, causal):
    return fit_on(make_layout_log(layout, 0), causal, **LAYOUTS[layout])


def assert_same_rows(actual, expected):
    keys = expected.select(~pl.selectors.float()).columns
    actual, expected = (table.sort(keys, maintain_order=True) for table in (actual, expected))
    assert_polars_equal(actual, expected, abs_tol=1e-3, rel_tol=1e-3)


bound_lists = st.lists(st.integers(1, END_TIME - 1), min_size=2, max_size=3, unique=True).map(sorted)


@pytest.mark.parametrize("layout", LAYOUTS)
@given(seed=st.integers(1, 10_000), bounds=bound_lists)
@settings(max_examples=3)
def test_causal_ranges_of_growing_log_equal_one_run(layout, seed, bounds):
    log = make_layout_log(layout, seed)
    imputer = fit_imputer(layout, causal=True)
    times = make_log(seed + 1, 8, 30)["id", "t"]
    known_time = get_known_time(layout)
    parts = []
    for start, end in itertools.pairwise([None, *bounds, END_TIME]):
        range_times = times if layout == "known_at delay" else times.filter(pl.col("t").is_between(start or 0, end))
        known_log = log.filter(known_time < end)
        parts.append(imputer.transform(known_log, interval=True, every=2, times=range_times, start=start, end=end))
    later_event = log[:1].with_columns(pl.col("id") + 99, pl.col("^(t|received)$") * 0 + END_TIME)
    one_run = imputer.transform(pl.concat([log, later_event]), interval=True, every=2, times=times)
    assert_same_rows(pl.concat(parts), one_run.filter(known_time < END_TIME))


@given(seed=st.integers(1, 10_000), bounds=bound_lists)
@settings(max_examples=3)
def test_range_of_entire_log_equals_those_rows_of_one_run(seed, bounds):
    log = make_layout_log("wide", seed)
    imputer = fit_imputer("wide", causal=False)
    expected = imputer.transform(log, interval=True).filter(pl.col("t").is_between(*bounds[:2], closed="left"))
    actual = imputer.transform(log, interval=True, start=bounds[0], end=bounds[1])
    assert_polars_equal(actual, expected, abs_tol=1e-3, rel_tol=1e-3)


def test_grid_has_no_holes_while_an_entity_is_idle():
    log = pl.DataFrame({"id": 1, "t": [3, 31], "amount": 1.0, "level": 1.0, "kind": "k2"})
    imputer = fit_imputer("wide", causal=False)
    parts = [
        imputer.transform(log.filter(pl.col("t") < end), every=5, start=end - 10, end=end) for end in (10, 20, 30, 40)
    ]
    assert pl.concat(parts)["t"].to_list() == [3, 5, 10, 15, 20, 25, 31, 30, 35]


def test_network_reads_only_the_range_and_its_context(monkeypatch):
    log = pl.DataFrame({"id": 1, "t": range(2000), "amount": [1.0, None] * 1000, "level": 1.0, "kind": "k2"})
    imputer = fit_imputer("wide", causal=True)
    step_counts = []
    create_predictor = ImputationNet.create_predictor

    def count_steps(network, context):
        step_counts.append(len(context.steps))
        return create_predictor(network, context)

    monkeypatch.setattr(ImputationNet, "create_predictor", count_steps)
    assert len(imputer.transform(log, start=1000, end=1010)) == 10
    assert 10 <= sum(step_counts) <= 40


def make_hourly_log():
    hours = pl.Series([FIRST_HOUR + dt.timedelta(hours=hour, minutes=10) for hour in range(0, 96, 4)])
    return pl.DataFrame({"id": 1, "t": hours, "load": [1.5, None, 2.5] * 8})


@functools.cache
def fit_hourly_imputer(time_zone):
    return fit_on(make_hourly_log().with_columns(pl.col("t").dt.replace_time_zone(time_zone)), causal=True)


@pytest.mark.parametrize(
    "start",
    [
        "2024-03-30",
        "2024-03-29T23:00:00Z",
        dt.date(2024, 3, 30),
        dt.datetime(2024, 3, 30),
        np.datetime64("2024-03-30"),
        pd.Timestamp("2024-03-30 08:00", tz="Asia/Tokyo"),
    ],
    ids=repr,
)
def test_bounds_and_daily_bins_follow_the_zone_of_the_log(start):
    log = make_hourly_log().with_columns(pl.col("t").dt.replace_time_zone(ZONE))
    filled = fit_hourly_imputer(ZONE).transform(log, every="1d", start=start, end="2024-04-02")
    assert filled.schema["t"] == log.schema["t"]
    assert filled.filter(~pl.col("row__added"))["t"].equals(log["t"][6:])
    expected = [dt.datetime(2024, 3, 30), dt.datetime(2024, 3, 31), dt.datetime(2024, 4, 1)]
    assert filled.filter("row__added")["t"].dt.replace_time_zone(None).to_list() == expected


def test_a_date_belongs_to_the_range_in_which_it_ends():
    log = make_hourly_log().gather_every(12).cast({"t": pl.Date})
    filled = fit_hourly_imputer(None).transform(log, every="1d", start="2024-03-29 12:00", end="2024-03-31 12:00")
    assert filled["t"].to_list() == [dt.date(2024, 3, 29), dt.date(2024, 3, 30)]


@pytest.mark.parametrize(
    ("times", "every", "expected"),
    [
        (["30/03/2024 10:00", "30/03/2024 12:00"], "1h", ["2024-03-30 11:00:00"]),
        (["2024-03-30T10:00+01:00", "2024-03-30T12:00+01:00"], "1h", ["2024-03-30 10:00:00+00:00"]),
        (["2024-03-28", "2024-03-30"], "1d", ["2024-03-29"]),
        (["20240328", "20240330"], "1d", ["20240329"]),
        (["0 days 01:00:00", "0 days 03:00:00"], "1h", ["PT2H"]),
        (["0.1", "0.3"], 0.1, ["0.2"]),
    ],
)
def test_grid_of_text_times_is_text(times, every, expected):
    log = pl.DataFrame({"id": 1, "t": times, "load": [1.5, 2.5]})
    added_rows = fit_on(log, causal=False).transform(log, every=every).filter("row__added")
    assert added_rows["t"].to_list() == expected
    assert added_rows["load__filled"].all()


def test_range_keeps_the_index_and_the_ignored_columns_of_the_source():
    log = make_hourly_log().to_pandas().set_axis(range(100, 124))
    log["note"] = [{"row": index} if index % 2 else index for index in range(24)]
    imputer = fit_hourly_imputer(None)
    filled = imputer.transform(wrap_log(log, ignore="note"), start="2024-03-30", end="2024-03-31")
    assert_frame_equal(filled[["id", "t", "note"]], log[["id", "t", "note"]][6:12])
    filled = imputer.transform(wrap_log(log, ignore="note"), every="1d", start="2024-03-30", end="2024-03-31")
    assert filled["note"][:6].tolist() == log["note"][6:12].tolist()

    table = pa.table(make_hourly_log()).append_column("note", pa.array([str(index) for index in range(24)], pa.json_()))
    filled = imputer.transform(wrap_log(table, ignore="note"), start="2024-03-30")
    assert filled["note"].equals(table["note"][6:])


def test_empty_range_has_all_columns():
    imputer = fit_hourly_imputer(None)
    filled = imputer.transform(make_hourly_log(), interval=True, every="1h", end="2020-01-01")
    assert filled.equals(imputer.transform(make_hourly_log(), interval=True, every="1h").clear())


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ({"start": 5}, "start=5 must be one of the log's times"),
        ({"end": "2024-03-30T00:00Z"}, "end='2024-03-30T00:00Z' must be one of the log's times"),
        ({"start": "2024-03-30", "end": "2024-03-30"}, "start='2024-03-30' must be before end='2024-03-30'"),
    ],
)
def test_invalid_bounds_are_refused(bounds, message):
    with pytest.raises(tabseq.InputError, match=re.escape(message)):
        fit_hourly_imputer(None).transform(make_hourly_log(), **bounds)
