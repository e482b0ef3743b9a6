"""A row without an observation changes no other cell, in `transform` or in `fit`."""

import datetime as dt
import functools
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import tabseq
from format_cases import CASES
from synthetic_logs import SMALL_SETTINGS, make_log, wrap_log

FORMAT_2_DIRECTORY = Path(__file__).parents[1] / "formats" / "2" / "cases"
ENTITY_COUNT = 6
LAYOUTS = {
    "wide": {},
    "long": {"variable": "variable", "value": "value"},
    "known_at and order": {"known_at": "received", "order": "position"},
}


def arrange_log(log, layout):
    if layout == "long":
        return log.drop("kind").unpivot(index=["id", "t"])
    if layout == "known_at and order":
        return log.with_columns(received=pl.col("t") + pl.col("id") % 3, position=pl.int_range(pl.len()) % 2)
    return log


def make_observed_log(layout, seed):
    """With ties, an entity at another level, and a column that is mostly zero."""
    log = make_log(seed, ENTITY_COUNT, 200).fill_nan(None)
    level = pl.col("level") + 1000 * (pl.col("id") == 1)
    rain = pl.when(pl.col("amount").is_not_null()).then((pl.col("level") - 1.6).clip(0))
    return arrange_log(log.with_columns(pl.col("t").cast(pl.Float64), level=level, rain=rain), layout)


def make_empty_rows(layout, seed):
    """At, between, before and after the events' times, and for an entity without events."""
    rng = np.random.default_rng(seed)
    keys = pl.DataFrame({"id": rng.integers(ENTITY_COUNT + 1, size=300), "t": rng.integers(-20, 120, size=300) / 2})
    numbers = dict.fromkeys(["amount", "level", "rain"], pl.lit(None, pl.Float64))
    return arrange_log(keys.with_columns(**numbers, kind=pl.lit(None, pl.String)), layout)


def append_rows(log, rows):
    return pl.concat([log, rows.select(log.columns)])


def fit_imputer(log, layout, causal):
    training = tabseq.Training(epochs=3, window=8)  # histories span several windows
    imputer = tabseq.SequenceImputer(causal=causal, **SMALL_SETTINGS | {"training": training})
    return imputer.fit(wrap_log(log, **LAYOUTS[layout]))


@functools.cache
def get_imputer(layout, causal):
    return fit_imputer(make_observed_log(layout, 0), layout, causal)


def assert_same_leading_rows(actual, expected):
    assert_frame_equal(actual.head(len(expected)).select(expected.columns), expected, rel_tol=1e-5, abs_tol=1e-5)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
@given(seed=st.integers(1, 10_000))
@settings(max_examples=2)
def test_empty_rows_change_no_other_cell(layout, causal, seed):
    """The first output has empty rows too, so they must not affect one another."""
    impute_log = functools.partial(get_imputer(layout, causal).transform, interval=True)
    log = make_observed_log(layout, seed)
    padded_log = append_rows(log, make_empty_rows(layout, seed))
    expected = impute_log(padded_log)
    assert_same_leading_rows(expected, impute_log(log))
    longer_log = append_rows(padded_log, make_empty_rows(layout, seed + 1))
    times = make_empty_rows("wide", seed + 2)["id", "t"]
    assert_same_leading_rows(impute_log(longer_log, every=0.75, times=times), expected)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_empty_rows_do_not_change_the_fit(layout):
    log = make_observed_log(layout, 0)
    imputer = fit_imputer(append_rows(log, make_empty_rows(layout, 0)), layout, causal=False)
    expected = get_imputer(layout, False).transform(log, interval=True)
    assert_frame_equal(imputer.transform(log, interval=True), expected)


@pytest.mark.parametrize("causal", [False, True])
def test_log_of_only_empty_rows_is_filled_but_not_fitted(causal):
    log = make_empty_rows("wide", 0)
    filled = get_imputer("wide", causal).transform(log)
    assert filled["amount"].is_finite().all(ignore_nulls=False)
    with pytest.raises(tabseq.InputError, match="None of the log's 300 rows has a value"):
        fit_imputer(log, "wide", causal)


@pytest.mark.parametrize("name", ["imputer", "imputer-causal", "imputer-long-log"])
def test_added_rows_change_no_output_of_a_format_2_imputer(name):
    imputer = tabseq.load(FORMAT_2_DIRECTORY / f"{name}.tabseq")
    events = CASES[name].wrap_events(pl.read_parquet(FORMAT_2_DIRECTORY / "log.parquet").filter(pl.col("id") < 5))
    if events.variable:  # so that `every` adds rows to steps that have an observation
        events = tabseq.Events(
            events.source.gather_every(2), entity="id", time="at", variable=events.variable, value=events.value
        )
    expected = imputer.transform(events, interval=True)
    assert_same_leading_rows(imputer.transform(events, interval=True, every=dt.timedelta(hours=3)), expected)
