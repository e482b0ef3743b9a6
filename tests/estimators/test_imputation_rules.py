"""`ImputationRule`, presence flags, and the distance to the nearest observation."""

import copy
import datetime as dt
import decimal
import pickle
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone

import tabseq
from synthetic_logs import SMALL_SETTINGS, compute_lags, wrap_log
from tabseq import ImputationRule
from tabseq.io.table_writing import write_tables

ROW_COUNT = 300
START_TIME = dt.datetime(2024, 1, 1)
KEY_COLUMNS = ["id", "t"]
SETTINGS = SMALL_SETTINGS | {"training": tabseq.Training(epochs=1)}


def make_ward_log(seed):
    """Unsorted, with ties. Entity 0 has no `score` and no `rhythm`, and odd entities are never ventilated."""
    rng = np.random.default_rng(seed)
    entity = rng.integers(10, size=ROW_COUNT)

    def mask_values(values, observed_fraction):
        return pl.when(pl.Series(rng.random(ROW_COUNT) < observed_fraction)).then(pl.Series(values))

    return pl.select(
        id=pl.Series(entity),
        t=START_TIME + pl.duration(hours=pl.Series(rng.integers(60, size=ROW_COUNT))),
        pulse=mask_values(rng.normal(80, 10, ROW_COUNT), 0.7),
        score=mask_values(rng.integers(3, 16, ROW_COUNT), 0.3 * (entity > 0)),
        rhythm=mask_values(rng.choice(["sinus", "paced"], ROW_COUNT), 0.3 * (entity > 0)),
        ventilated=mask_values(np.ones(ROW_COUNT), 0.6 * (entity % 2 == 0)),
        alert=mask_values(["yes"] * ROW_COUNT, 0.2),
        version=mask_values(np.full(ROW_COUNT, 2.5), 0.9),
    )


LOG = make_ward_log(0)


@cache
def fit_imputer(causal):
    return tabseq.SequenceImputer(causal=causal, **SETTINGS).fit(wrap_log(LOG))


def impute_log(rules, log=LOG, causal=False, **options):
    return copy.copy(fit_imputer(causal)).set_params(rules=rules).transform(log, **options)


def compute_distances(log, name, causal):
    """Per row, by comparing it with every observation of its entity."""
    observations = log.drop_nulls(name).select("id", observed_at="t")
    pairs = log.with_row_index().join(observations, on="id")
    if causal:
        pairs = pairs.filter(pl.col("observed_at") <= pl.col("t"))
    distances = pairs.group_by("index").agg(distance=(pl.col("t") - pl.col("observed_at")).abs().min())
    return log.with_row_index().join(distances, on="index", how="left", maintain_order="left")["distance"]


@pytest.mark.parametrize("causal", [False, True])
@given(seed=st.integers(1, 1000), hours=st.integers(0, 8))
@settings(max_examples=3)
def test_distance_max_gap_and_require_observation_match_a_join(causal, seed, hours):
    log = make_ward_log(seed)
    max_gap = dt.timedelta(hours=hours)
    for rule in (ImputationRule(), ImputationRule(max_gap=max_gap), ImputationRule(require_observation=True)):
        filled = impute_log({"score": rule, "rhythm": rule}, log, causal, distance=True, interval=True)
        for name in ("score", "rhythm"):
            distances = compute_distances(log, name, causal)
            expected = log[name].is_null()
            if rule.max_gap is not None:
                expected &= (distances <= max_gap).fill_null(False)
            if rule.require_observation:
                expected &= distances.is_not_null()
            assert filled[f"{name}__filled"].equals(expected)
            assert filled[name].is_not_null().equals(expected | log[name].is_not_null())
            assert filled[f"{name}__distance"].equals(pl.select(pl.when(expected).then(distances)).to_series())
        assert filled["score__low"].is_not_null().equals(filled["score__filled"])


@pytest.mark.parametrize("max_gap", ["2h", "120min", np.timedelta64(2, "h"), pd.Timedelta(hours=2)], ids=repr)
def test_max_gap_accepts_every_duration_type(max_gap):
    filled = impute_log({"score": ImputationRule(max_gap=max_gap)}, distance=True)
    assert filled["score__distance"].max() == dt.timedelta(hours=2)


@pytest.mark.parametrize(
    ("name", "bounds", "expected"),
    [
        ("pulse", (79.5, 80.5), (79.5, 80.5)),
        ("pulse", (200, None), (200, 200)),
        ("score", (7.5, 10.5), (8, 10)),
        ("score", (20, None), (20, 20)),
        ("score", (None, 1), (1, 1)),
    ],
)
def test_bounds_hold_even_if_observations_are_outside(name, bounds, expected):
    filled = impute_log({name: ImputationRule(bounds=bounds)}, interval=True)
    assert filled.filter(~pl.col(f"{name}__filled"))[name].equals(LOG[name].drop_nulls())
    low, values, high = filled.filter(f"{name}__filled")[f"{name}__low", name, f"{name}__high"]
    assert (low.min(), high.max()) == expected
    assert ((low <= values) & (values <= high)).all()


def test_fill_value_fills_numbers_and_categories():
    values = {"ventilated": 0, "score": 0, "alert": "no", "rhythm": "N/A"}
    filled = impute_log({name: ImputationRule(fill_value=value) for name, value in values.items()}, interval=True)
    for name, value in values.items():
        assert filled[name].equals(LOG[name].fill_null(value), check_dtypes=True)
        assert filled[f"{name}__filled"].equals(LOG[name].is_null())
    assert filled.filter("score__filled")["score__low", "score__high"].unique().rows() == [(0, 0)]


def test_fill_value_applies_only_where_the_other_fields_allow_a_fill():
    filled = impute_log({"score": ImputationRule(fill_value=0, require_observation=True)})
    assert filled["score"].equals(LOG.select(pl.when(pl.col("id") > 0).then(pl.col("score").fill_null(0)))["score"])


def test_fill_value_extends_a_pandas_categorical_and_null_cells_make_integers_nullable():
    log = LOG.to_pandas().astype({"alert": "category"}).dropna(subset="score").astype({"score": "uint8"})
    rules = {"alert": ImputationRule(fill_value="no"), "score": ImputationRule(max_gap="1h")}
    filled = impute_log(rules, log, every="1h")
    assert filled["alert"].cat.categories.tolist() == ["yes", "no"]
    assert filled["score"].dtype == "UInt8"


def test_fill_value_fills_a_column_without_training_values():
    log = LOG.select(*KEY_COLUMNS, "pulse", dose=pl.lit(None, pl.Float64))
    with pytest.warns(tabseq.TabseqWarning, match="'dose' has no value"):
        imputer = tabseq.SequenceImputer(rules={"dose": ImputationRule(fill_value=0)}, **SETTINGS).fit(wrap_log(log))
    assert imputer.transform(log)["dose"].to_list() == [0] * ROW_COUNT


def test_presence_flags_stay_null_by_default():
    filled = impute_log(None, every="1h", interval=True)
    for name in ("ventilated", "alert"):
        assert filled[name].count() == LOG[name].count()
        assert not filled[f"{name}__filled"].any()
    assert filled["ventilated__low"].count() == 0


def test_presence_flag_is_filled_with_a_rule_or_for_an_entity_with_another_value():
    filled = impute_log({"ventilated": ImputationRule(require_observation=True)})
    assert filled["ventilated"].to_list() == [None if entity % 2 else 1 for entity in LOG["id"]]
    filled = impute_log(None, LOG.with_columns(pl.col("ventilated") * (pl.col("id") > 0)))
    assert filled.filter("ventilated__filled")["id", "ventilated"].unique().rows() == [(0, 0)]


def test_constant_with_few_gaps_is_filled_only_for_entities_that_have_it():
    log = LOG.with_columns(version=pl.when(pl.col("id") > 0).then("version"))
    assert impute_log(None, log)["version"].to_list() == [2.5 if entity else None for entity in LOG["id"]]


def test_rules_of_a_long_log_name_variables_and_numeric_time_gives_numeric_distances():
    log = pl.DataFrame({"id": 1, "t": np.arange(6) / 10, "Heart Rate": [60.0, 70, *[None] * 4]})
    log = log.with_columns(dose=pl.Series([None, 1.0, None, 2, None, None])).unpivot(index=KEY_COLUMNS)
    rules = {"heart_rate": ImputationRule(max_gap=0.3), "dose": ImputationRule(fill_value=0)}
    imputer = tabseq.SequenceImputer(rules=rules, **SETTINGS)
    filled = imputer.fit_transform(wrap_log(log, variable="variable", value="value"), distance=True)
    assert filled.filter(variable="dose")["value"].to_list() == [0, 1, 0, 2, 0, 0]
    distances = filled.filter(variable="Heart Rate")["value__distance"]
    assert distances.round(9).to_list() == [None, None, 0.1, 0.2, 0.3, None]


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_distance_is_never_a_feature(suffix, tmp_path):
    filled = impute_log(None, distance=True)
    path = tmp_path / f"filled.{suffix}"
    write_tables([filled], path, path)
    X = pl.DataFrame({"id": range(10), "cutoff": START_TIME + dt.timedelta(days=2)})
    assert compute_lags(path, X).equals(compute_lags(LOG, X))
    assert impute_log(None, filled).equals(impute_log(None))


def test_rules_and_domains_survive_saving_cloning_and_pickling(tmp_path):
    rules = {
        "pulse": ImputationRule(bounds=[np.float32(75), np.inf], max_gap=dt.timedelta(hours=3)),
        "score": ImputationRule(max_gap="2h", require_observation=True),
        "ventilated": ImputationRule(fill_value=decimal.Decimal(0)),
        "alert": ImputationRule(fill_value="no"),
    }
    imputer = copy.copy(fit_imputer(False)).set_params(rules=rules)
    imputer.save(tmp_path / "model")
    assert clone(imputer).rules == rules
    for restored in (tabseq.load(tmp_path / "model"), pickle.loads(pickle.dumps(imputer))):
        assert restored.rules == rules
        assert restored.transform(LOG, interval=True).equals(imputer.transform(LOG, interval=True))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"bounds": (5, 3)}, r"bounds=\(5, 3\)"),
        ({"bounds": 5}, "bounds=5"),
        ({"bounds": ("3", "5")}, "pair"),
        ({"bounds": (np.nan, 5)}, "nan"),
        ({"max_gap": "-1h"}, "max_gap='-1h' must be zero or more"),
        ({"max_gap": "6m"}, "max_gap='6m' is ambiguous"),
        ({"max_gap": "soon"}, "max_gap='soon'"),
        ({"max_gap": True}, "max_gap=True"),
        ({"fill_value": np.nan}, "fill_value=nan"),
        ({"fill_value": [0]}, r"fill_value=\[0\]"),
        ({"fill_value": 0, "bounds": (3, 15)}, "outside bounds"),
        ({"require_observation": "no"}, "require_observation='no'"),
    ],
)
def test_invalid_argument_is_refused(arguments, message):
    with pytest.raises(tabseq.InputError, match=message):
        ImputationRule(**arguments)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ([ImputationRule()], "must be a dict"),
        ({"score": {"bounds": (3, 15)}}, r"rules\['score'\] is .* must be an ImputationRule"),
        ({"scroe": ImputationRule()}, r"rules\['scroe'\] names no column.*'score'"),
        ({"t": ImputationRule()}, r"rules\['t'\] names no column"),
        ({"score": ImputationRule(), "Score": ImputationRule()}, "second rule for 'score'"),
        ({"rhythm": ImputationRule(bounds=(0, 1))}, r"rules\['rhythm'\] has bounds=\(0, 1\)"),
        ({"score": ImputationRule(fill_value="low")}, r"rules\['score'\] has fill_value='low'"),
        ({"score": ImputationRule(max_gap=6)}, r"rules\['score'\].max_gap=6 must be a duration"),
    ],
)
def test_rule_that_does_not_match_the_log_is_refused_by_fit_and_transform(rules, message):
    with pytest.raises(tabseq.InputError, match=message):
        tabseq.SequenceImputer(rules=rules, **SETTINGS).fit(wrap_log(LOG))
    with pytest.raises(tabseq.InputError, match=message):
        impute_log(rules)


@pytest.mark.parametrize(
    ("name", "dtype", "value"),
    [
        ("score", pl.Int64, 0.5),
        ("score", pl.UInt8, -1),
        ("ventilated", pl.Boolean, 2),
        ("alert", pl.Enum(["yes"]), "no"),
    ],
)
def test_fill_value_that_the_dtype_cannot_hold_is_refused(name, dtype, value):
    with pytest.raises(tabseq.InputError, match=f"'{name}' has fill_value={value!r}"):
        impute_log({name: ImputationRule(fill_value=value)}, LOG.cast({name: dtype}))
