"""The same data gives the same roles and features from every source."""

import datetime as dt
import warnings

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import tabseq

START = dt.datetime(2025, 3, 13)
ID_SETS = [["MZ", "NA", "NB"], [501, 502, 503], ["007", "7", "x"]]


def make_log(seed, ids, has_dates):
    rng = np.random.default_rng(seed)
    times = [START + dt.timedelta(hours=int(hours)) for hours in rng.integers(0, 200, 40)]

    def add_nulls(values):
        return [value if rng.random() > 0.2 else None for value in values]

    return pl.DataFrame(
        {
            "user": [ids[index % len(ids)] for index in range(40)],
            "at": [time.date() for time in times] if has_dates else times,
            "amount": add_nulls((rng.integers(-4000, 4000, 40) / 4).tolist()),
            "units": add_nulls(rng.integers(0, 9, 40).tolist()),
            "is_paid": add_nulls((rng.random(40) < 0.5).tolist()),
            "shop": add_nulls(rng.choice(["north", "south"], 40).tolist()),
            "store_id": add_nulls(rng.integers(1, 3, 40).tolist()),
            "shipped_at": add_nulls([time + dt.timedelta(days=3) for time in times]),
        }
    )


def make_sources(log, directory):
    frame = log.to_pandas(date_as_object=True)
    log.write_csv(directory / "polars.csv")
    log.write_csv(directory / "r.csv", null_value="NA")
    log.write_csv(directory / "european.csv", separator=";", decimal_comma=True, date_format="%d.%m.%Y")
    log.write_ndjson(directory / "log.jsonl")
    log.write_ipc(directory / "log.feather")
    frame.to_csv(directory / "pandas.csv")  # with the index, and 1.0 for an integer among nulls
    frame.sample(frac=1, random_state=0).to_parquet(directory / "pandas.parquet")
    frame.rename_axis("event_number").to_parquet(directory / "named_index.parquet")
    arrow_table = log.to_arrow()
    return {
        **{path.name: path for path in directory.iterdir()},
        "lazy": log.lazy(),
        "text": log.cast(pl.String),
        "arrow": arrow_table,
        "duckdb": duckdb.connect().from_arrow(arrow_table),
        "pandas": frame,
        "nullable": frame.convert_dtypes(),
        "arrow-backed": log.to_pandas(use_pyarrow_extension_array=True),
        "narrow": frame.astype({"units": "float16", "shop": "category", "user": "category"}),
        "keys in the index": frame.set_index(["user", "at"]),
        "named index": frame.rename_axis("event_number"),
    }


def compute_features(source, X):
    events = tabseq.Events(source, entity="user", time="at", categorical=["store_id"])
    with pytest.warns(tabseq.TabseqWarning, match="'shipped_at' of the log .* is left out"):
        return tabseq.LagFeatures(events, cutoff="as_of").fit_transform(X)


@settings(max_examples=6)
@given(seed=st.integers(0, 1000), ids=st.sampled_from(ID_SETS), has_dates=st.booleans())
def test_every_source_gives_equal_features(tmp_path_factory, seed, ids, has_dates):
    log = make_log(seed, ids, has_dates)
    X = pl.DataFrame({"user": ids, "as_of": START + dt.timedelta(hours=150)})
    expected = compute_features(log, X)
    assert {"lag_amount_last", "lag_units_last", "lag_is_paid_last"} <= set(expected.columns)
    for name, source in make_sources(log, tmp_path_factory.mktemp("sources")).items():
        try:
            assert_frame_equal(compute_features(source, X), expected)
        except Exception as error:
            error.add_note(f"source: {name}")
            raise


def fit_static_roles(X):
    log = pl.DataFrame({"user": [1, 2, 3], "at": 0, "amount": [1.0, 2.0, 3.0]})
    model = tabseq.SequenceRegressor(
        tabseq.Events(log, entity="user", time="at"), cutoff=5, network=None, verbose=False
    )
    return model.fit(X, np.arange(len(X))).histories_[0].preprocessor.static_roles


def test_columns_of_x_are_typed_like_those_of_a_log():
    X = pd.DataFrame({"user": range(30), 0: np.arange(30.0), "age": "41", "code": "007", "born": "1980-01-31"})
    with pytest.warns(tabseq.TabseqWarning, match="'born' of X .* is left out"):
        assert fit_static_roles(X.rename_axis("row_number")) == {"0": "number", "age": "number", "code": "category"}


def test_keys_of_x_may_be_in_its_index():
    events = tabseq.Events(pl.DataFrame({"user": [1, 1, 2], "at": [1, 2, 3]}), entity="user", time="at")
    X = pd.DataFrame({"user": [1, 2], "as_of": [3, 3]}).set_index(["user", "as_of"])
    features = tabseq.LagFeatures(events, cutoff="as_of").fit_transform(X)
    assert features["lag_count"].to_dict() == {(1, 3): 2, (2, 3): 0}


def test_column_without_values_is_reported_and_may_hold_text_later():
    log = pl.DataFrame({"user": "a", "at": [1, 2], "amount": [5, 6], "outcome": None})
    X = pl.DataFrame({"user": ["a"]})
    with pytest.warns(tabseq.TabseqWarning, match="'outcome' has no value"):
        transformer = tabseq.LagFeatures(tabseq.Events(log, entity="user", time="at")).fit(X)
    later_events = tabseq.Events(log.with_columns(outcome=pl.lit("refunded")), entity="user", time="at")
    with warnings.catch_warnings(action="ignore"):
        assert transformer.set_params(events=later_events).transform(X)["lag_amount_last"].item() == 6


def test_roles_come_from_visible_events_only():
    log = pl.DataFrame({"user": "a", "at": range(9), "amount": ["1", "2", "3", *["void"] * 6]})
    transformer = tabseq.LagFeatures(tabseq.Events(log, entity="user", time="at"), cutoff=3)
    assert transformer.fit_transform(pl.DataFrame({"user": ["a"]}))["lag_amount_sum_all"].item() == 6


def test_stream_update_runs_no_query(monkeypatch):
    log = pl.DataFrame({"user": "a", "at": ["28/03/2025", "29/03/2025"], "amount": ["1,5", "2,25"]})
    X = pl.DataFrame({"user": ["a"]})
    stream = tabseq.Stream(tabseq.LagFeatures(tabseq.Events(log, entity="user", time="at")).fit(X))
    monkeypatch.setattr("tabseq.io.sql.lease_database", None)
    stream.update(pl.DataFrame({"user": "a", "at": ["01/04/2025"], "amount": ["1.250"]}))
    assert stream.transform(X)["lag_amount_last"].item() == 1250


def test_integer_labels_name_key_columns():
    events = tabseq.Events(pd.DataFrame([[7, 1, 2.5, 4], [7, 2, 3.5, 4]]), entity=0, time=1, ignore=[3])
    features = tabseq.LagFeatures(events).fit_transform(pd.DataFrame([[7]]))
    assert features["lag_2_last"].tolist() == [3.5]
    assert "lag_3_last" not in features


def test_shared_category_is_read_as_in_log():
    events = tabseq.Events(
        pl.DataFrame({"user": "a", "at": range(9), "region": ["NA", "EU", "US"] * 3}), entity="user", time="at"
    )
    features = tabseq.LagFeatures(events).fit_transform(pl.DataFrame({"user": ["a"], "region": ["NA"]}))
    assert features["lag_same_region_count"].item() == 3
