"""Filled values and intervals are valid and have the input's dtypes, even when the network is barely trained."""

import datetime as dt
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tabseq
from synthetic_logs import SMALL_SETTINGS, wrap_log

ROW_COUNT = 600
STEP_COUNT = 30
KEY_COLUMNS = ["id", "t"]
LONG_ROLES = {"variable": "variable", "value": "value"}
VALID_VALUES = {
    "score": np.arange(3.0, 16),
    "dose": np.array([0.0, 5, 10]),
    "stars": np.arange(1, 11) / 2,
    "is_open": np.array([0.0, 1]),
    "sign": np.array([-1.0, 1]),
    "oxygen": np.array([0.21, 0.35, 1]),
}


def make_complete_log():
    rng = np.random.default_rng(0)
    entity, step = np.divmod(np.arange(ROW_COUNT), STEP_COUNT)
    columns = {name: rng.choice(values, ROW_COUNT) for name, values in VALID_VALUES.items()}
    columns["units"] = rng.normal(300, 40, ROW_COUNT).round()
    columns["saturation"] = rng.normal(100, 3, ROW_COUNT).clip(max=100)
    columns["trend"] = step + rng.normal(0, 0.1, ROW_COUNT)
    return pl.DataFrame({"id": entity, "t": 2 * step} | columns)


def mask_cells(log):
    rng = np.random.default_rng(1)
    names = log.drop(KEY_COLUMNS).columns
    return log.with_columns(pl.when(pl.Series(rng.random(len(log)) > 0.3)).then(name).alias(name) for name in names)


LOG = mask_cells(make_complete_log())


def fit_imputer(log, causal=False, **roles):
    settings = SMALL_SETTINGS | {"training": tabseq.Training(epochs=1)}
    return tabseq.SequenceImputer(causal=causal, **settings).fit(wrap_log(log, **roles))


@cache
def get_imputer(causal=False):
    return fit_imputer(LOG, causal)


def assert_valid_values(name, low, values, high):
    assert len(values)
    assert ((low <= values) & (values <= high)).all(), name
    numbers = np.concatenate([low, values, high])
    if name in VALID_VALUES:
        assert np.isin(numbers, VALID_VALUES[name]).all(), name
    elif name == "units":
        assert (numbers % 1 == 0).all()
    elif name == "saturation":
        assert numbers.max() == 100
    else:
        assert (numbers % 1 != 0).any()


def get_filled_arrays(table, name):
    return table.filter(f"{name}__filled").select(f"{name}__low", name, f"{name}__high").to_numpy().T


@pytest.mark.parametrize("causal", [False, True])
def test_values_and_intervals_are_in_their_domain(causal):
    filled = get_imputer(causal).transform(LOG, interval=True, every=1)
    for name in LOG.drop(KEY_COLUMNS).columns:
        assert not filled[name].has_nulls()
        assert_valid_values(name, *get_filled_arrays(filled, name))


def test_each_variable_of_a_long_log_has_its_own_domain_despite_ties():
    log = pl.concat([LOG, LOG.with_columns(pl.exclude(KEY_COLUMNS).reverse())]).unpivot(index=KEY_COLUMNS)
    filled = fit_imputer(log, **LONG_ROLES).transform(log, interval=True)
    for (name,), rows in filled.group_by("variable"):
        assert_valid_values(name, *get_filled_arrays(rows, "value"))


def test_constraint_is_lifted_only_for_an_entity_that_violates_it():
    shifts = {"score": 100, "dose": 101, "units": 0.5, "trend": 100}
    log = LOG.with_columns(pl.col(name) + shift * (pl.col("id") == 0) for name, shift in shifts.items())
    filled = get_imputer().transform(log)
    assert filled.filter(pl.col("id") > 0).equals(get_imputer().transform(LOG).filter(pl.col("id") > 0))
    shifted = filled.filter(id=0)
    for name in ("score", "dose", "trend"):
        assert shifted.filter(f"{name}__filled")[name].median() > 90
    assert (shifted["dose"] % 1 == 0).all()
    assert (shifted.filter("units__filled")["units"] % 1 != 0).all()


def test_one_averaged_observation_leaves_the_fills_integers():
    log = LOG.with_columns(score=pl.when(pl.col("t") == 0).then(7.5).otherwise("score"))
    assert_valid_values("score", *get_filled_arrays(get_imputer().transform(log, interval=True), "score"))


def test_causal_imputer_lifts_a_constraint_only_after_its_violation():
    is_later = pl.col("t") >= STEP_COUNT
    log = LOG.with_columns(pl.col("score", "units", "saturation") + 100.5 * is_later)
    before, after = (get_imputer(True).transform(table, interval=True) for table in (LOG, log))
    assert after.filter(~is_later).equals(before.filter(~is_later))
    assert after.filter(is_later, "score__filled")["score"].max() > 50


def test_float32_observations_match_a_float64_domain():
    filled = get_imputer().transform(LOG.cast({"oxygen": pl.Float32}), interval=True)
    assert filled["oxygen"].dtype == pl.Float32
    assert np.isin(get_filled_arrays(filled, "oxygen"), VALID_VALUES["oxygen"].astype(np.float32)).all()


@pytest.mark.parametrize(
    ("dtype", "maximum"), [(pl.UInt8, 255), (pl.Int8, 127), (pl.Decimal(3, 1), 99.9), (pl.Boolean, 1)], ids=str
)
def test_prediction_beyond_the_dtype_is_filled_with_its_limit(dtype, maximum):
    log = LOG.with_columns(units=pl.lit(None, dtype))
    filled = get_imputer().transform(log, interval=True)
    assert filled["units"].dtype == dtype
    low, values, high = get_filled_arrays(filled.cast({"units": pl.Float64}), "units")
    assert set(values) == set(high) == {maximum}
    assert low.max() <= maximum
    assert filled["units__filled"].all()


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Decimal(38, 20)], ids=str)
def test_filled_numbers_are_written_like_the_observed_ones(dtype):
    log = LOG.with_columns(pl.col("dose", "oxygen").cast(pl.String).str.strip_suffix(".0").cast(dtype))
    filled = get_imputer().transform(log)
    for name in ("dose", "oxygen"):
        assert filled[name].dtype == dtype
        assert set(filled[name]) <= set(log[name].drop_nulls())


def test_temporal_categories_are_filled():
    time = dt.datetime(2024, 7, 1) + pl.duration(hours=pl.col("dose").cast(pl.Int64) * 5)
    columns = {
        "date": time.dt.date(),
        "clock": time.dt.time(),
        "naive": time,
        "zoned": time.dt.replace_time_zone("Europe/Paris"),
        "period": time - time.min(),
    }
    log = LOG.select(KEY_COLUMNS, **columns)
    filled = fit_imputer(log, categorical=list(columns)).transform(log)
    for name in columns:
        assert filled[name].dtype == log[name].dtype
        assert set(filled[name]) <= set(log[name].drop_nulls()), name


def make_typed_log():
    score = pl.col("score")
    start_time = dt.datetime(2024, 3, 30, tzinfo=dt.UTC)  # the log spans a change to daylight saving time
    return LOG.head(5 * STEP_COUNT).select(
        id=pl.col("id").cast(pl.UInt16),
        t=(start_time + pl.duration(hours="t")).cast(pl.Datetime("ms", "Europe/Paris")),
        narrow=score.cast(pl.Int8),
        unsigned=score.cast(pl.UInt64),
        single=(score / 10).cast(pl.Float32),
        price=(score / 4).cast(pl.Decimal(6, 2)),
        flag=pl.col("is_open") > 0,
        wait=pl.duration(seconds=score.cast(pl.Int64), time_unit="ms"),
        store=pl.col("dose").cast(pl.Int32),
        rate=pl.col("oxygen"),
        size=pl.col("sign").replace_strict({-1: "small", 1: "large"}).cast(pl.Enum(["small", "large"])),
    )


@pytest.mark.parametrize("library", ["polars", "arrow", "pandas", "pandas_nullable", "pandas_arrow"])
def test_dtypes_and_time_zone_are_kept_in_original_and_added_rows(library):
    table = make_typed_log()
    categories = {"store": "category", "rate": "category"}
    log = {
        "polars": table,
        "arrow": table.to_arrow(),
        "pandas": table.to_pandas().astype(categories),
        "pandas_nullable": table.to_pandas().convert_dtypes().astype(categories),
        "pandas_arrow": table.to_pandas(use_pyarrow_extension_array=True),
    }[library]
    filled = fit_imputer(log, categorical=list(categories)).transform(log, every="1h", interval=True)
    if isinstance(log, pd.DataFrame):
        assert filled.dtypes[log.columns].to_dict() == log.dtypes.to_dict()
        filled = pa.Table.from_pandas(filled.astype(dict.fromkeys(categories, float)))
    else:
        assert filled.select(table.columns).schema == log.schema
    filled = pl.DataFrame(filled)
    assert filled["row__added"].any()
    assert not any(column.has_nulls() for column in filled[table.columns])
    for name in ("narrow", "unsigned", "single", "price", "flag", "wait", "store", "rate", "size"):
        assert set(filled[name]) <= set(table[name]), name
