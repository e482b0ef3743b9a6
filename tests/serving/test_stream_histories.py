"""A stream of a model with several keys equals the batch path."""

import datetime as dt
import functools
import pickle
import warnings
from unittest import mock

import numpy as np
import polars as pl
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import tabseq
from related_logs import make_related_rows, make_tables, wrap_tables
from synthetic_logs import assert_close, create_model, get_added_features, wrap_log
from tabseq.io import lookups

pytestmark = pytest.mark.filterwarnings("ignore:The history before the cutoffs is sparse")  # rows follow the log's end
TABLES = make_tables(0)
PAYMENTS = TABLES["payments"]
X, Y = make_related_rows(0)
END_TIME = 45
LATER_ROWS = make_related_rows(1, 80)[0].with_columns(cutoff=END_TIME)
SHOPS = pl.DataFrame({"shop": range(12), "area": np.arange(12.0)})


@functools.cache
def fit_model(class_name="LagFeatures"):
    arguments = {} if class_name == "LagFeatures" else {"training": tabseq.Training(folds=2, epochs=1)}
    return create_model(class_name, wrap_tables(TABLES), **arguments).fit(X, Y)


def create_stream(**arguments):
    return tabseq.Stream(fit_model(), **arguments).update({"card": PAYMENTS, "reports": TABLES["reports"]})


def compute_output(model, rows):
    """`model` may be a stream."""
    if hasattr(getattr(model, "model", None), "predict_proba") or not hasattr(model, "transform"):
        return model.predict_proba(rows)
    return get_added_features(model.transform(rows), rows)


def count_events(stream, **keys):
    """By history, the event count of one row."""
    features = stream.transform(LATER_ROWS[:1].with_columns(**keys))
    return {name: features[f"lag_{name}_count"].item() for name in ("card", "by_shop", "friend", "pair")}


@pytest.mark.parametrize("class_name", ["LagFeatures", "SequenceEncoder", "SequenceClassifier"])
@given(st.integers(0, 1000))
@settings(max_examples=2, phases=[Phase.generate])
def test_stream_equals_batch_path_across_save_and_load(class_name, tmp_path_factory, seed):
    tables = make_tables(seed, 500)
    directory = tmp_path_factory.mktemp("stream")
    fit_model(class_name).save(directory / "model")
    model = tabseq.load(directory / "model")
    batch_model = tabseq.load(directory / "model", wrap_tables(tables))
    rng = np.random.default_rng(seed)
    # A fraction of the events at the boundary arrives with each batch, so the boundary splits steps.
    boundary = int(rng.integers(5, 38))
    masks = {name: table["t"] + rng.random(len(table)) < boundary + 0.5 for name, table in tables.items()}
    stream = tabseq.Stream(model)
    for is_first, cutoff in [(True, boundary), (False, END_TIME)]:
        parts = {name: table.filter(masks[name] == is_first) for name, table in tables.items()}
        stream.update({"card": parts["payments"], "reports": parts["reports"]}).save(directory / "state")
        stream = tabseq.Stream.load(directory / "state", model)
        rows = LATER_ROWS.with_columns(cutoff=cutoff)
        assert_close(compute_output(stream, rows), compute_output(batch_model, rows))
    assert len(stream) == tables["payments"]["id"].n_unique()
    assert len(compute_output(stream, LATER_ROWS[:0])) == 0


def test_late_event_under_second_key_changes_nothing():
    stream = create_stream()
    expected = stream.transform(LATER_ROWS)
    late_payment = PAYMENTS[:1].with_columns(id=54, shop=3, t=5)  # the card's first event
    with pytest.raises(tabseq.InputError, match="Entity '3' of column 'shop' has an event from before"):
        stream.update({"card": late_payment}, batch_id=1)
    assert len(stream) == 50
    assert stream.transform(LATER_ROWS).equals(expected)
    stream.update({"card": late_payment.with_columns(t=44)}, batch_id=1)
    assert count_events(stream, id=54, shop=3, friend=54)["pair"] == 1
    with pytest.raises(tabseq.InputError, match="cutoff before events of entity '3' of column 'shop'"):
        stream.transform(LATER_ROWS[:1].with_columns(id=99, shop=3, cutoff=20))


def test_bare_table_needs_model_with_one_source():
    logs = {name: log for name, log in wrap_tables(TABLES).items() if name != "reports"}
    model = create_model("LagFeatures", logs).fit(X)
    expected = model.transform(LATER_ROWS)
    for events in (PAYMENTS, logs["card"], logs["shop"], {"pair": PAYMENTS}):
        assert tabseq.Stream(model).update(events).transform(LATER_ROWS).equals(expected)
    with pytest.raises(tabseq.InputError, match=r"logs \['card', 'reports'\] have separate sources"):
        tabseq.Stream(fit_model()).update(PAYMENTS)
    with pytest.raises(tabseq.InputError, match=r"but events= holds the logs \['cards'\]"):
        tabseq.Stream(model).update({"cards": PAYMENTS})


def test_update_extends_both_sides_of_one_history():
    payments = wrap_log(PAYMENTS)
    model = create_model("LagFeatures", {"sent": payments, "received": payments.key_by(id="shop")}).fit(X)
    stream = tabseq.Stream(model).update({"sent": PAYMENTS})
    assert stream.transform(LATER_ROWS).equals(model.transform(LATER_ROWS))


def test_batch_id_is_remembered_for_each_log(tmp_path):
    payments = {"card": PAYMENTS.with_columns(t=1)}
    reports = {"reports": TABLES["reports"].with_columns(t=1)}
    expected = tabseq.Stream(fit_model()).update(payments | reports).transform(LATER_ROWS)
    tabseq.Stream(fit_model()).update(payments, batch_id="day 1").save(tmp_path / "state")
    stream = tabseq.Stream.load(tmp_path / "state", fit_model())
    for events in (payments | reports, reports, {"pair": payments["card"]}):
        assert stream.update(events, batch_id="day 1").transform(LATER_ROWS).equals(expected)


def test_idle_timeout_applies_under_each_key():
    stream = tabseq.Stream(fit_model(), idle=10)
    stream.update(
        {"card": PAYMENTS[:4].with_columns(id=pl.Series([1, 2, 1, 2]), shop=3, t=pl.Series([20, 28, 36, 37]))}
    )
    assert count_events(stream, id=1, shop=3, friend=2) == {"card": 1, "by_shop": 4, "friend": 2, "pair": 1}


@pytest.mark.parametrize(
    ("entities", "log", "cleared_names"),
    [
        (7, "card", {"card", "friend", "pair"}),
        ([7], "friend", {"card", "friend", "pair"}),
        (3, "reports", {"by_shop", "pair"}),
        ((7, 3), "pair", {"pair"}),
        (pl.DataFrame({"shop": [3, None]}), None, {"by_shop", "pair"}),
        (pl.DataFrame({"id": [7], "shop": [3]}), None, {"card", "by_shop", "friend", "pair"}),
        (pl.DataFrame({"id": [7], "shop": [3]}), "pair", {"pair"}),
    ],
)
def test_reset_clears_every_key_that_contains_the_id(entities, log, cleared_names):
    stream = create_stream().update(
        {"card": PAYMENTS[:2].with_columns(id=pl.Series([7, 3]), shop=pl.Series([3, 7]), t=44)}
    )
    other_counts = count_events(stream, id=3, shop=7, friend=3)
    stream.reset(entities, log=log)
    assert {name for name, count in count_events(stream, id=7, shop=3, friend=7).items() if not count} == cleared_names
    assert count_events(stream, id=3, shop=7, friend=3) == other_counts


@pytest.mark.parametrize(
    ("entities", "log", "message"),
    [
        ([7], None, "doesn't say which key"),
        ([7], "cards", "no log named log='cards'"),
        (pl.DataFrame({"card": [7]}), None, "no column 'id'"),
    ],
)
def test_ambiguous_reset_is_refused(entities, log, message):
    with pytest.raises(tabseq.InputError, match=message):
        tabseq.Stream(fit_model()).reset(entities, log=log)


def test_unknown_pairs_give_no_warning_but_unknown_keys_do():
    stream = create_stream()
    new_pairs = LATER_ROWS.drop_nulls().join(PAYMENTS, on=["id", "shop"], how="anti")
    new_pairs = pl.concat([new_pairs, LATER_ROWS.with_columns(id=pl.int_range(100, 180, dtype=pl.Int64))])
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "None of X's")
        stream.transform(new_pairs)
    with pytest.warns(tabseq.TabseqWarning, match="has an event under column 'shop'"):
        stream.transform(LATER_ROWS.with_columns(shop=pl.int_range(100, 180)))
    with pytest.raises(tabseq.InputError, match="column 'shop' of the stream has ids like"):
        stream.transform(LATER_ROWS.with_columns(pl.col("shop").cast(pl.String).str.zfill(4)))


def test_daily_visibility_is_kept_for_each_history(tmp_path):
    noon = dt.datetime(2024, 3, 2, 12)
    visits = pl.DataFrame({"id": 1, "t": [noon - dt.timedelta(hours=hours) for hours in (30, 1)]})
    closings = pl.DataFrame({"shop": 1, "t": [dt.date(2024, 3, 1), dt.date(2024, 3, 2)]})
    logs = {"visits": wrap_log(visits), "closings": tabseq.Events(closings, entity="shop", time="t")}
    rows = pl.DataFrame({"id": 1, "shop": 1, "cutoff": [noon]})
    model = create_model("LagFeatures", logs).fit(rows)
    tabseq.Stream(model).update(logs).save(tmp_path / "state")
    features = tabseq.Stream.load(tmp_path / "state", model).transform(rows)
    assert features.select("lag_visits_count", "lag_closings_count").row(0) == (2, 1)
    assert features.equals(model.transform(rows))


def test_derived_log_keeps_its_own_lookup():
    other_shops = SHOPS.with_columns(-pl.col("area"))
    logs = {
        "card": wrap_log(PAYMENTS, lookups={"shop": SHOPS}),
        "shop": wrap_log(PAYMENTS, lookups={"shop": other_shops, "id": SHOPS.rename({"shop": "id"})}).key_by("shop"),
    }
    model = create_model("LagFeatures", logs).fit(X)
    stream = tabseq.Stream(model).update({"card": PAYMENTS})
    assert stream.transform(LATER_ROWS).equals(model.transform(LATER_ROWS))


@pytest.mark.parametrize("is_file", [False, True])
def test_static_lookup_is_read_again_only_when_it_changes(is_file, tmp_path):
    shops = SHOPS.to_pandas()
    shops.to_csv(tmp_path / "shops.csv", index=False)
    events = wrap_log(PAYMENTS, lookups={"shop": tmp_path / "shops.csv" if is_file else shops})
    stream = tabseq.Stream(create_model("LagFeatures", {"card": events, "shop": events.key_by("shop")}).fit(X))
    row = LATER_ROWS[:1].with_columns(id=1)
    with mock.patch.object(lookups, "_read_static_lookup", wraps=lookups._read_static_lookup) as read_lookup:
        for shop in range(3):
            stream.update(PAYMENTS[:1].with_columns(id=1, shop=shop, t=shop))
        assert read_lookup.call_count == 1
        assert stream.transform(row)["lag_card_shop_area_last"].item() == 2
        shops.loc[12] = [12, 99]
        shops.to_csv(tmp_path / "shops.csv", index=False)
        stream.update(PAYMENTS[:1].with_columns(id=1, shop=12, t=9))
        assert read_lookup.call_count == 2
    assert pickle.loads(pickle.dumps(stream)).transform(row)["lag_card_shop_area_last"].item() == 99
