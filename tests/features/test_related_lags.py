"""Lag features of several histories, and those across them."""

import functools

import numpy as np
import polars as pl
import pytest

import tabseq
from related_logs import make_related_rows, make_tables, wrap_tables
from synthetic_logs import assert_close, create_model, wrap_log
from tabseq.io.readers import opening

TABLES = make_tables(0)
PAYMENTS = TABLES["payments"]
X, Y = make_related_rows(0)


@functools.cache
def get_features():
    return create_model("LagFeatures", wrap_tables(TABLES)).fit_transform(X)


def aggregate_events(table, expression, **key):
    """For each row of X, by a plain join. `key` maps X's columns to the table's."""
    rows = X.select(*key, "cutoff").rename(key).with_row_index()
    pairs = rows.join(table, on=list(key.values())).filter(pl.col("t") < pl.col("cutoff"))
    values = pairs.group_by("index").agg(value=expression)
    return rows.join(values, on="index", how="left", maintain_order="left")["value"].fill_null(0).to_numpy()


@pytest.mark.parametrize(
    ("log_name", "table_name", "key"),
    [
        ("card", "payments", {"id": "id"}),
        ("shop", "payments", {"shop": "shop"}),
        ("reports", "reports", {"shop": "shop"}),
        ("friend", "payments", {"friend": "id"}),
        ("pair", "payments", {"id": "id", "shop": "shop"}),
    ],
)
def test_each_log_is_counted_under_its_own_key(log_name, table_name, key):
    assert_close(get_features()[f"lag_{log_name}_count"], aggregate_events(TABLES[table_name], pl.len(), **key))


def test_cross_features_equal_plain_joins():
    features = get_features()
    card_means = aggregate_events(PAYMENTS, pl.mean("amount"), id="id")
    friend_means = aggregate_events(PAYMENTS, pl.mean("amount"), friend="id")
    has_means = (card_means > 0) & (friend_means > 0)
    expected_with_means = {
        "amount_over_card_amount_mean_all": X["amount"].to_numpy()[has_means] / card_means[has_means],
        "card_amount_mean_all_minus_friend": (card_means - friend_means)[has_means],
        "card_amount_mean_all_over_friend": card_means[has_means] / friend_means[has_means],
    }
    for name, expected in expected_with_means.items():
        assert_close(features[f"lag_{name}"].filter(has_means), expected)

    shop_counts = aggregate_events(PAYMENTS, pl.len(), shop="shop")
    pair_counts = aggregate_events(PAYMENTS, pl.len(), id="id", shop="shop")
    report_counts = aggregate_events(TABLES["reports"], pl.len(), shop="shop")
    assert_close(features["lag_pair_count_fraction_of_shop"], pair_counts / shop_counts.clip(1))
    assert_close(features["lag_reports_count_per_shop"], report_counts / (shop_counts + 1))


def test_fractions_of_a_parent_lie_between_zero_and_one():
    fractions = get_features().select(pl.selectors.contains("_fraction_of_"))
    assert any("_events_sum_" in name for name in fractions.columns)
    assert 0 <= fractions.to_numpy().min() < fractions.to_numpy().max() <= 1 + 1e-9


def test_key_of_another_history_is_never_a_number():
    assert not [name for name in get_features().columns if name.startswith("lag_card_shop_mean")]
    assert "lag_card_shop_last" in get_features().columns


def test_file_is_opened_once_for_all_keys(tmp_path, monkeypatch):
    PAYMENTS.write_csv(tmp_path / "payments.csv")
    opened_files = []
    open_file = opening.open_file
    monkeypatch.setattr(opening, "open_file", lambda file, *rest: opened_files.append(file) or open_file(file, *rest))
    model = create_model("LagFeatures", wrap_tables(TABLES | {"payments": tmp_path / "payments.csv"}))
    fitted_features = model.fit_transform(X)
    assert len(opened_files) == 1
    assert_close(model.transform(X).to_numpy(), fitted_features.to_numpy())
    assert len(opened_files) == 2
    assert_close(fitted_features.to_numpy(), get_features().to_numpy())


def test_wide_logs_keep_main_statistics_and_key_lookups_keep_last_value():
    rng = np.random.default_rng(0)
    wide = PAYMENTS.with_columns(**{f"v{index}": rng.normal(size=len(PAYMENTS)) for index in range(12)})
    log = wrap_log(wide, lookups={"id": pl.DataFrame({"id": range(50), "limit": rng.random(50)})})
    names = create_model("LagFeatures", {"card": log, "shop": log.key_by("shop")}).fit(X).list_feature_names()
    assert {"lag_shop_v0_mean_all", "lag_shop_v0_std_all", "lag_shop_id_limit_mean_all"} <= set(names)
    assert not {"lag_shop_v0_excess_all", "lag_shop_id_limit_max_all"} & set(names)
    assert [name for name in names if name.startswith("lag_card_id_limit")] == ["lag_card_id_limit_last"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (X.drop("friend"), r"'friend'.*the log 'friend'"),
        (X.with_columns(pl.col("friend") + 500), r"None of X's entities.*'500'.*the log 'friend'"),
        (X.with_columns(pl.col("friend").cast(pl.String).str.zfill(4)), r"'00\d\d'.*the log 'friend'"),
    ],
)
def test_missing_or_unmatched_key_is_refused(rows, message):
    with pytest.raises(tabseq.InputError, match=message):
        create_model("LagFeatures", wrap_tables(TABLES)).fit(rows)


def test_fitted_model_refuses_missing_key_and_missing_log():
    logs = wrap_tables(TABLES)
    model = create_model("LagFeatures", logs).fit(X)
    with pytest.raises(tabseq.InputError, match="'friend'"):
        model.transform(X.drop("friend"))
    with pytest.raises(tabseq.InputError, match=r"fitted on the logs.*'reports'"):
        model.set_params(events={"card": logs["card"]}).transform(X)


def test_key_with_many_values_gets_no_codes_under_another_key():
    log = wrap_log(pl.DataFrame({"id": np.arange(3300) % 1100, "shop": np.arange(3300) % 7, "t": 0}))
    rows = pl.DataFrame({"id": range(1100), "shop": np.arange(1100) % 7, "cutoff": 1})
    model = create_model("LagFeatures", {"card": log, "shop": log.key_by("shop")}).fit(rows)
    assert len(model.histories_[0].schema.vocabularies["card.shop"].categories) == 7
    assert len(model.histories_[1].schema.vocabularies["shop.id"].categories) == 0
