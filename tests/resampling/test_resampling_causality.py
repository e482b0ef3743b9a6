"""Promise 11 for `resample_events`, alone and followed by a causal imputer and an encoder."""

import functools

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import tabseq
from synthetic_logs import SMALL_SETTINGS, assert_close, compute_output, create_model, make_log, wrap_log

ENTITY_COUNT = 12
END_TIME = 50
LAYOUTS = {
    "wide": {},
    "long": {"variable": "variable", "value": "value"},
    "known_at column": {"known_at": "received"},
    "known_at delay": {"known_at": 3},
    "order": {"order": "position"},
}


def make_events(seed):
    """Entities start and end at different times. Another entity's event fixes the end of the log."""
    rng = np.random.default_rng(seed)
    log = make_log(seed, ENTITY_COUNT, 400).fill_nan(None)
    start_times = pl.Series(rng.integers(25, size=ENTITY_COUNT)[log["id"]])
    log = log.filter(pl.col("t").is_between(start_times, start_times + 18))
    log = pl.concat([log, log[:1].with_columns(pl.col("id") * 0 + 99, pl.col("t") * 0 + END_TIME)])
    delays = pl.Series(np.append(rng.choice([0, 0, 2, 6], len(log) - 1), 0))
    return log.with_columns(received=pl.col("t") + delays, position=rng.integers(3, size=len(log)))


def replace_later_events(log, layout, time, seed):
    """Half of the entities get other events after `time`, and the others get none."""
    known_at = LAYOUTS[layout].get("known_at", 0)
    is_later = (pl.col(known_at) if isinstance(known_at, str) else pl.col("t") + known_at) > time
    keeps_events = (pl.col("id") % 2 == 0) | (pl.col("t") == END_TIME)
    return pl.concat([log.filter(~is_later), make_events(seed).filter(is_later & keeps_events)])


def resample_log(log, layout, frequency):
    roles = LAYOUTS[layout]
    log = log.drop({"received", "position"} - set(roles.values()))
    if layout == "long":
        log = log.unpivot(index=["id", "t"]).drop_nulls()
    table = tabseq.resample_events(wrap_log(log, **roles), frequency, aggregations={"amount": "sum"})
    return table["id", "t", "amount", "level", "kind"]


@functools.cache
def fit_models():
    table = resample_log(make_events(0), "wide", 2)
    imputer = tabseq.SequenceImputer(causal=True, **SMALL_SETTINGS).fit(wrap_log(table))
    rows = pl.DataFrame({"id": range(ENTITY_COUNT), "cutoff": END_TIME})
    return imputer, create_model("SequenceEncoder", wrap_log(table)).fit(rows)


def compute_features(log, layout, rows):
    """The imputer's flags are dropped, so the encoder reads the filled values."""
    imputer, encoder = fit_models()
    table = resample_log(log, layout, 2)
    return compute_output(encoder, rows, imputer.transform(table).select(table.columns))


@pytest.mark.parametrize("layout", LAYOUTS)
@given(seed=st.integers(1, 10_000), time=st.integers(10, 35), frequency=st.integers(1, 5))
@settings(max_examples=5)
def test_bins_up_to_a_time_ignore_later_events(layout, seed, time, frequency):
    log = make_events(seed)
    before = resample_log(log, layout, frequency)
    after = resample_log(replace_later_events(log, layout, time, seed + 1), layout, frequency)
    assert not after.equals(before)
    assert_frame_equal(after.filter(pl.col("t") <= time), before.filter(pl.col("t") <= time))


@given(layout=st.sampled_from(list(LAYOUTS)), seed=st.integers(1, 10_000), cutoff=st.integers(10, 35))
@settings(max_examples=6)
def test_features_of_imputed_bins_ignore_events_from_cutoff_on(layout, seed, cutoff):
    log = make_events(seed)
    rows = pl.DataFrame({"id": range(ENTITY_COUNT), "cutoff": cutoff})
    other_log = replace_later_events(log, layout, cutoff - 1, seed + 1)
    assert_close(compute_features(other_log, layout, rows), compute_features(log, layout, rows), 1e-3)
