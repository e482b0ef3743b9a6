"""The default lag features against their definitions."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tabseq
from synthetic_logs import compute_lags, make_log, make_rows, wrap_log
from tabseq.io import typed_table
from tabseq.sequences import log_sampling

MEAN_PREFIX = "lag_amount_mean_"


def compute_expected_statistics(times, values, cutoff, half_life_names):
    step_means = [values[times == time].mean() for time in np.unique(times)]
    expected = {
        "last": step_means[-1],
        "second_last": step_means[-2],
        "first": step_means[0],
        "since": cutoff - times[-1],
        "max_all": values.max(),
        "min_all": values.min(),
        "std_all": values.std(),
        "slope_all": np.polyfit(times, values, 1)[0],
    }
    for name in half_life_names:
        half_life = np.inf if name == "all" else float(name.replace("_", "."))
        weights = 0.5 ** ((cutoff - times) / half_life)
        expected[f"count_{name}"] = weights.sum()
        expected[f"sum_{name}"] = weights @ values
        expected[f"mean_{name}"] = np.average(values, weights=weights)
    return expected


@given(st.integers(0, 1000))
def test_statistics_match_direct_sums(seed):
    log = make_log(seed, entity_count=5, event_count=150).sort("t").fill_nan(None)
    X, _ = make_rows(seed, entity_count=5, row_count=10)
    features = compute_lags(log, X.with_columns(pl.col("cutoff") + 20, kind=pl.lit("k2")))
    half_life_names = [name.removeprefix(MEAN_PREFIX) for name in features.columns if name.startswith(MEAN_PREFIX)]
    assert len(half_life_names) >= 4
    compared_row_count = 0
    for row in features.iter_rows(named=True):
        history = log.filter(pl.col("id") == row["id"], pl.col("t") < row["cutoff"])
        same_kind = history.filter(kind=row["kind"])
        assert row["lag_same_kind_count"] == len(same_kind)
        if len(same_kind):
            assert row["lag_same_kind_level_mean_all"] == pytest.approx(same_kind["level"].mean(), abs=1e-5)
        assert row["lag_kind_k2_count"] == len(history.filter(kind="k2"))
        times, amounts = history.drop_nulls("amount")["t", "amount"].to_numpy().T
        if len(set(times)) < 3:
            continue
        expected = compute_expected_statistics(times, amounts, row["cutoff"], half_life_names)
        assert {name: row[f"lag_amount_{name}"] for name in expected} == pytest.approx(expected, rel=1e-3, abs=1e-4)
        compared_row_count += 1
    assert compared_row_count > 0


def test_constant_column_keeps_features_and_reports_later_changes():
    log = pl.DataFrame({"id": 1, "t": range(30), "fee": 0.1, "empty": pl.Series([None] * 30, dtype=pl.Float64)})
    X = pl.DataFrame({"id": [1]})
    model = tabseq.LagFeatures(wrap_log(pl.concat([log] * 3)))
    with pytest.warns(UserWarning, match="'empty' has no value"):
        features = model.fit_transform(X)
    assert features["lag_fee_last", "lag_fee_mean_all", "lag_fee_std_all"].row(0) == (0.1, 0.1, 0)
    assert "lag_empty_last" not in features
    later_log = log.with_columns(fee=pl.when(t=29).then(500).otherwise("fee"))
    assert model.set_params(events=wrap_log(later_log)).transform(X)["lag_fee_max_all"].item() == 500


def test_values_outside_schema_sample_are_kept(monkeypatch):
    monkeypatch.setattr(typed_table, "BATCH_EVENTS", 100)
    monkeypatch.setattr(log_sampling, "MAX_SCHEMA_SAMPLE_CELLS", 1)  # only the first batch is sampled
    log = pl.DataFrame({"id": 1, "t": range(400)}).with_columns(
        fee=pl.when(t=350).then(500.0), refund=pl.when(t=350).then(-20.0).when(pl.col("t") > 5).then(0.0)
    )
    model = tabseq.LagFeatures(wrap_log(log))
    features = model.fit_transform(pl.DataFrame({"id": [1]}))
    assert features["lag_fee_sum_all", "lag_refund_sum_all"].row(0) == (500, -20)
    schema = model.get_only_history().schema
    assert schema.observed_fractions.tolist() == [1 / 400, 394 / 400]
    assert schema.has_negatives.tolist() == [False, True]


def test_row_category_features_prefer_columns_that_varied():
    log = make_log(0).with_columns(**{f"a{index}": 1.0 for index in range(4)})
    features = compute_lags(log, make_rows(0)[0])
    assert {"lag_same_kind_amount_last", "lag_same_kind_level_last"} <= set(features.columns)


def test_informative_labels_select_rare_category_and_random_labels_none():
    rng = np.random.default_rng(0)
    entities, times = np.divmod(np.arange(30_000), 30)
    items = rng.integers(300, size=30_000)
    log = pl.DataFrame({"id": entities, "t": times, "item": np.where(times < 10, items % 20, items)})
    rows = pl.DataFrame({"id": np.arange(1000)})
    model = tabseq.LagFeatures(wrap_log(log, categorical="item"))
    unsupervised_names = set(model.fit_transform(rows).columns)

    y = rows["id"].is_in(log.filter(item=250)["id"].implode())
    assert "lag_item_250_count" in set(model.fit_transform(rows, y).columns) - unsupervised_names
    assert set(model.fit_transform(rows, rng.integers(2, size=1000)).columns) == unsupervised_names
