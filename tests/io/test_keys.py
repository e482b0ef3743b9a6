"""Composite keys, `key_by`, and the grouping of a dict of logs into histories."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tabseq
from synthetic_logs import SMALL_SETTINGS, create_model, get_added_features, make_log, make_rows, wrap_log
from tabseq import cli
from tabseq.io.histories import group_histories
from tabseq.io.keys import EntityKey, join_ids, split_ids

LOG = make_log(0, entity_count=8, event_count=300).with_columns(shop=pl.int_range(pl.len()) % 3)
X = make_rows(0, entity_count=8, row_count=60)[0].select("id", "cutoff", shop=pl.int_range(pl.len()) % 4)
PAIRS = tabseq.Events(LOG, entity=["id", "shop"], time="t")


def add_pair_id(table):
    return table.with_columns(pair=pl.format("{}|{}", "id", "shop")).drop("id", "shop")


def compute_features(events, rows=X):
    return get_added_features(create_model("LagFeatures", events).fit_transform(rows), rows)


@given(st.lists(st.tuples(*[st.text("|%7C25a", min_size=1, max_size=4)] * 2), min_size=1, unique=True))
def test_distinct_tuples_get_distinct_ids(tuples):
    keys = pl.DataFrame([*tuples, ("a|b", "c"), ("a", "b|c"), ("a%7Cb", "c")], ["first", "second"], orient="row")
    ids = join_ids(keys.get_columns())
    assert ids.is_unique().all()
    assert split_ids(ids, keys.columns).equals(keys)


@pytest.mark.parametrize("dtype", [pl.Int32, pl.Float64, pl.String])
def test_composite_key_equals_one_column_of_pairs(dtype):
    expected = compute_features(tabseq.Events(add_pair_id(LOG), entity="pair", time="t"), add_pair_id(X))
    rows = X.with_columns(pl.col("shop").cast(pl.Float64).cast(dtype))
    np.testing.assert_array_equal(compute_features(PAIRS, rows), expected)


def test_errors_name_the_column_of_a_composite_key():
    null_shop = pl.col("shop").replace(1, None)
    with pytest.raises(tabseq.InputError, match="Column 'shop' of X is null in 15"):
        compute_features(PAIRS, X.with_columns(null_shop))
    with pytest.raises(tabseq.InputError, match="Column 'shop' of the log is null in 100"):
        compute_features(tabseq.Events(LOG.with_columns(null_shop), entity=["id", "shop"], time="t"))
    with pytest.raises(tabseq.InputError, match="no column 'shop' in X"):
        compute_features(PAIRS, X.drop("shop"))
    with pytest.raises(tabseq.InputError, match="like '00', and column 'shop' of the log has ids like '0'"):
        compute_features(PAIRS, X.with_columns(shop=pl.format("0{}", "shop")))
    with pytest.raises(tabseq.InputError, match=r"the key \('id', 'shop'\) of the log"):
        compute_features(PAIRS, X.with_columns(pl.col("shop") + 10))
    with pytest.raises(tabseq.InputError, match="'ID' twice"):
        PAIRS.key_by("id", "ID")


def test_key_by_makes_the_first_key_a_category():
    events = wrap_log(LOG).key_by(store="shop")
    assert events.key == EntityKey(row_columns=("store",), log_columns=("shop",))
    expected = compute_features(tabseq.Events(LOG, entity="shop", time="t", categorical="id"))
    np.testing.assert_array_equal(compute_features(events, X.rename({"shop": "store"})), expected)


@pytest.mark.parametrize("columns", [["shop"], ["id", "shop"]], ids=str)
def test_null_key_of_key_by_has_no_history(columns):
    log = LOG.with_columns(pl.col("shop").replace(1, None))
    rows = X.with_columns(pl.col("shop").replace(1, None), cutoff=99)
    model = create_model("LagFeatures", wrap_log(log).key_by(*columns))
    features = model.fit_transform(rows)
    expected = rows.join(log.group_by(columns).len(), on=columns, how="left", maintain_order="left")["len"]
    assert features["lag_count"].to_list() == expected.fill_null(0).to_list()
    assert tabseq.Stream(model).update(log).transform(rows)["lag_count"].equals(features["lag_count"])


def test_saved_model_inherits_its_key_and_refuses_another(tmp_path):
    rows = X.rename({"shop": "store"})
    model = create_model("LagFeatures", wrap_log(LOG).key_by("id", store="shop")).fit(rows)
    model.save(tmp_path / "model")
    for events in (LOG, PAIRS, wrap_log(LOG).key_by(store="shop", id="id")):
        assert tabseq.load(tmp_path / "model", events).transform(rows).equals(model.transform(rows))
    for events in (wrap_log(LOG), wrap_log(LOG).key_by("id", branch="shop")):
        with pytest.raises(tabseq.InputError, match="was fitted with"):
            tabseq.load(tmp_path / "model", events)


@pytest.mark.parametrize("entities", [(1, 2), [(1.0, "2")], pl.DataFrame({"shop": [2], "id": [1]})], ids=type)
def test_stream_resets_a_composite_key(entities):
    stream = tabseq.Stream(create_model("LagFeatures", PAIRS).fit(X)).update(LOG).reset(entities)
    counts = stream.transform(pl.DataFrame({"id": [1, 2], "shop": [2, 1], "cutoff": 99}))["lag_count"]
    assert counts.to_list() == [0, len(LOG.filter(id=2, shop=1))]
    with pytest.raises(tabseq.InputError, match="tuple of 2 values"):
        stream.reset(1)


def test_logs_are_grouped_by_the_columns_of_x():
    logs = {
        "shop": wrap_log(LOG).key_by("shop"),
        "card": wrap_log(LOG),
        "pair": PAIRS,
        "reversed": wrap_log(LOG).key_by("shop", "id"),
    }
    histories = group_histories(logs, X.columns)
    assert [history.row_columns for history in histories] == [("shop",), ("id",), ("id", "shop")]
    assert [log.key for log in histories[2].logs.values()] == [PAIRS.key] * 2
    with pytest.raises(tabseq.InputError, match=r"no column 'client' in X.*the log 'other'"):
        group_histories(logs | {"other": tabseq.Events(LOG, entity="client", time="t")}, X.columns)


def test_log_whose_key_is_not_in_x_joins_the_only_history():
    renamed = tabseq.Events(LOG.rename({"id": "client"}), entity="client", time="t")
    expected = compute_features({"a": wrap_log(LOG), "b": wrap_log(LOG)})
    np.testing.assert_array_equal(compute_features({"a": renamed, "b": wrap_log(LOG)}), expected)
    with pytest.raises(tabseq.InputError, match="no column 'shop' in X"):
        compute_features({"a": wrap_log(LOG), "b": wrap_log(LOG).key_by("shop")}, X.drop("shop"))


def test_order_of_key_columns_does_not_matter_within_a_history():
    model = create_model("LagFeatures", {"a": PAIRS, "b": PAIRS.key_by("shop", "id")}).fit(X)
    rows = X.with_columns(cutoff=99)
    counts = create_model("LagFeatures", PAIRS).fit_transform(rows)["lag_count"]
    assert model.transform(rows)["lag_count"].equals(2 * counts)
    assert tabseq.Stream(model).update({"b": LOG}).transform(rows)["lag_count"].equals(counts)


def assert_equal_by_pair(actual, expected):
    assert actual.select("id", "shop").schema == LOG.select("id", "shop").schema
    assert add_pair_id(actual).select(expected.columns).equals(expected)


def test_resampling_returns_the_key_columns():
    expected = tabseq.resample_events(tabseq.Events(add_pair_id(LOG), entity="pair", time="t"), 10)
    assert_equal_by_pair(tabseq.resample_events(PAIRS, 10), expected)


@pytest.mark.parametrize(
    ("class_name", "arguments", "method", "options"),
    [
        ("SequenceImputer", {}, "transform", {"every": 10}),
        ("AnomalyDetector", {}, "transform", {}),
        ("Forecaster", {"columns": "level", "steps": 2}, "predict", {}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*steps are too few")
def test_log_estimators_return_the_key_columns(class_name, arguments, method, options):
    model = getattr(tabseq, class_name)(**SMALL_SETTINGS | arguments | {"training": tabseq.Training(epochs=1)})
    single_key_events = tabseq.Events(add_pair_id(LOG), entity="pair", time="t")
    expected = getattr(model.fit(single_key_events), method)(single_key_events, **options)
    assert_equal_by_pair(getattr(model.fit(PAIRS), method)(PAIRS, **options), expected)


def test_encode_command_lists_the_key_columns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LOG.write_parquet("log.parquet")
    arguments = "encode log.parquet --entity id --entity shop --time t --set epochs=1 --save model -o out.parquet"
    cli.app(arguments.split(), standalone_mode=False)
    keys = LOG.select("id", "shop").unique().sort("id", "shop")
    assert pl.read_parquet("out.parquet").select("id", "shop").equals(keys)
    states = tabseq.load("model", LOG).states(keys)
    assert states.select("id", "shop").unique().sort("id", "shop").equals(keys.cast(pl.String))
