"""Promise 11 of docs/leakage.md: whether a row exists at time t, and what it holds, depends only on events up to t."""

import datetime as dt
import functools

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tabseq
from synthetic_logs import SMALL_SETTINGS, assert_close, create_model, get_added_features, make_log, wrap_log

ENTITY_COUNT = 12
END_TIME = 45
LAYOUTS = {
    "wide": {},
    "long": {"variable": "variable", "value": "value"},
    "known_at column": {"known_at": "received"},
    "known_at delay": {"known_at": 3},
    "order": {"order": "position"},
    "long with order": {"variable": "variable", "value": "value", "order": "position"},
}


def make_layout_log(layout, seed):
    """Ties are frequent, and entities start and end at different times."""
    rng = np.random.default_rng(seed)
    log = make_log(seed, ENTITY_COUNT, 400).fill_nan(None)
    start_times = rng.integers(25, size=ENTITY_COUNT)[log["id"]]
    log = log.filter(pl.col("t").is_between(pl.Series(start_times), pl.Series(start_times + 18)))
    if "variable" in LAYOUTS[layout]:
        log = log.drop("kind").unpivot(index=["id", "t"]).sample(fraction=0.6, seed=seed)
    if layout == "known_at column":
        log = log.with_columns(received=pl.col("t") + pl.Series(rng.choice([0, 0, 2, 6], len(log))))
    if "order" in LAYOUTS[layout]:
        log = log.with_columns(position=pl.Series(rng.integers(3, size=len(log)) + seed % 7 - 3))
    # Another entity's event fixes the end of the log.
    return pl.concat([log, log[:1].with_columns(pl.col("id") + 99, pl.col("^(t|received)$") * 0 + END_TIME)])


def get_known_time(layout):
    return pl.col("received" if layout == "known_at column" else "t")


def replace_later_events(log, layout, is_later, seed):
    """Half of the entities get other later events, and the others get none."""
    keeps_events = (pl.col("id") % 2 == 0) | (pl.col("t") == END_TIME)
    return pl.concat([log.filter(~is_later), make_layout_log(layout, seed).filter(is_later & keeps_events)])


@functools.cache
def fit_imputer(layout):
    training = tabseq.Training(epochs=2, window=8)  # histories span several windows
    imputer = tabseq.SequenceImputer(causal=True, **SMALL_SETTINGS | {"training": training})
    return imputer.fit(wrap_log(make_layout_log(layout, 0), **LAYOUTS[layout]))


@functools.cache
def fit_transformer(class_name, layout):
    rows = pl.DataFrame({"id": range(ENTITY_COUNT), "cutoff": END_TIME})
    return create_model(class_name, wrap_log(make_layout_log(layout, 0), **LAYOUTS[layout])).fit(rows)


def compute_imputed_features(class_name, layout, log, rows):
    """The imputer's flags are dropped, so the transformer reads the filled values."""
    imputed_log = fit_imputer(layout).transform(log, every=2).select(log.columns)
    transformer = fit_transformer(class_name, layout).set_params(events=wrap_log(imputed_log, **LAYOUTS[layout]))
    return get_added_features(transformer.transform(rows), rows)


def assert_same_rows(actual, expected):
    floats = pl.selectors.float()
    keys = expected.select(~floats).columns
    actual = actual.sort(keys, maintain_order=True)
    expected = expected.sort(keys, maintain_order=True)
    assert actual[keys].equals(expected[keys])
    assert_close(actual.select(floats), expected.select(floats), 1e-3)


@pytest.mark.parametrize("layout", LAYOUTS)
@given(seed=st.integers(1, 10_000), time=st.integers(10, 35))
@settings(max_examples=5)
def test_rows_up_to_a_time_ignore_later_events(layout, seed, time):
    log = make_layout_log(layout, seed)
    is_later = get_known_time(layout) > time
    times = make_log(seed + 1, ENTITY_COUNT + 2, 40)["id", "t"]
    impute_log = functools.partial(fit_imputer(layout).transform, interval=True, every=2, times=times)
    before = impute_log(log)
    after = impute_log(replace_later_events(log, layout, is_later, seed + 1))
    assert before.filter(~is_later)["row__added"].any()
    assert not before.filter(is_later).equals(after.filter(is_later))
    assert_same_rows(after.filter(~is_later), before.filter(~is_later))


@pytest.mark.parametrize("layout", LAYOUTS)
@given(seed=st.integers(1, 10_000), time=st.integers(5, 17).map(lambda time: 2 * time))
@settings(max_examples=3)
def test_features_of_imputed_log_ignore_events_from_cutoff_on(layout, seed, time):
    """The cutoff ties with events and with grid rows."""
    log = make_layout_log(layout, seed)
    delay = LAYOUTS[layout]["known_at"] if layout == "known_at delay" else 0
    rows = pl.DataFrame({"id": range(ENTITY_COUNT), "cutoff": time + delay})
    is_later = get_known_time(layout) >= time
    if "order" in LAYOUTS[layout]:
        row_position = seed % 7 - 2
        rows = rows.with_columns(position=row_position)
        is_later = is_later & ((pl.col("t") > time) | (pl.col("position") >= row_position))
    other_log = replace_later_events(log, layout, is_later, seed + 7)
    for class_name in ("LagFeatures", "SequenceEncoder"):
        before = compute_imputed_features(class_name, layout, log, rows)
        after = compute_imputed_features(class_name, layout, other_log, rows)
        assert_close(after, before, 1e-3)


def test_causal_grid_runs_from_first_event_to_end_of_log():
    log = pl.DataFrame({"id": [1, 2, 2], "t": [3, 11, 24], "amount": 1.0, "level": 1.0, "kind": "k2"})
    grid = fit_imputer("wide").transform(log, every=10).filter("row__added")
    assert grid["id", "t"].rows() == [(1, 10), (1, 20), (1, 30), (2, 20), (2, 30)]


def test_causal_grid_has_no_row_just_before_first_event():
    log = pl.DataFrame({"id": 1, "t": [10 + 1e-10, 15], "amount": 1.0, "level": 1.0, "kind": "k2"})
    assert fit_imputer("wide").transform(log, every=10).filter("row__added")["t"].to_list() == [20]


@pytest.mark.parametrize(
    "dtype",
    [pl.UInt8, pl.Float32, pl.Decimal(6, 2), pl.Date, pl.Datetime("ns", "Asia/Tokyo"), pl.Duration("ns")],
    ids=str,
)
def test_added_rows_follow_all_ties(dtype):
    log = make_layout_log("order", 3).with_columns(pl.col("position").cast(dtype))
    filled = fit_imputer("order").transform(log, every=5)
    assert filled.filter("row__added")["position"].min() > log["position"].max()


def test_causal_cannot_be_changed_after_fit():
    log = pl.DataFrame({"id": 1, "t": [dt.date(2024, 1, day) for day in (1, 2, 3)], "x": [1.0, None, 3]})
    imputer = tabseq.SequenceImputer(**SMALL_SETTINGS).fit(wrap_log(log)).set_params(causal=True)
    with pytest.raises(tabseq.InputError, match="causal=True was set after a fit with causal=False"):
        imputer.transform(log)
