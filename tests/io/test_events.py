"""What the arguments of `Events` mean, and how they are saved."""

import dataclasses
import datetime as dt

import polars as pl
import pytest

import tabseq
from synthetic_logs import assert_close, compute_lags, create_model, make_log, make_rows, wrap_log

LOG = make_log(0)
X, _ = make_rows(0)
START = dt.datetime(2024, 3, 1)
DAILY_LOG = pl.DataFrame({"id": 1, "t": [dt.date(2024, 3, day) for day in (1, 2, 3)], "x": [1.0, 2, 4]})
LONG_FORMAT = {"variable": "variable", "value": "value"}


def test_spec_holds_every_argument_but_source():
    arguments = {
        "entity": "id",
        "time": "t",
        "categorical": ["shop"],
        "text": ["merchant"],
        "grid": "heat",
        "ignore": ["note", "receipt"],
        "variable": "name",
        "value": "reading",
        "known_at": dt.timedelta(hours=1),
        "order": "position",
        "drop_null_keys": True,
        "row_entity": ["customer"],
    }
    events = tabseq.Events("log.parquet", **arguments)
    arguments["lookups"] = []
    assert {field.name for field in dataclasses.fields(events)} == {"source", *arguments}
    assert events.to_spec() == arguments
    assert vars(tabseq.Events.from_spec(arguments)) == vars(events) | {"source": None}


@pytest.mark.parametrize("dtype", [pl.Int32, pl.UInt8, pl.Float64, pl.String, pl.Categorical])
def test_ids_match_across_types(dtype):
    rows = X.with_columns(pl.col("id").cast(pl.String).cast(dtype))
    assert compute_lags(LOG, rows).drop("id").equals(compute_lags(LOG, X).drop("id"))


def test_long_log_infers_role_of_each_variable():
    wide_log = LOG.unique(["id", "t"], keep="first").with_columns(shop=pl.col("t") % 3)
    long_log = wide_log.with_columns(pl.exclude("id", "t").cast(pl.String)).unpivot(index=["id", "t"])
    actual = compute_lags(long_log, X, categorical=["shop"], **LONG_FORMAT)
    expected = compute_lags(wide_log, X, categorical=["shop"])
    for name in ("amount_last", "amount_mean_all", "level_max_all", "kind_k2_count", "shop_1_since"):
        assert_close(actual[f"lag_{name}"], expected[f"lag_{name}"])


def test_variable_may_be_absent_after_fit():
    long_log = LOG.drop("kind").unpivot(index=["id", "t"])
    model = create_model("LagFeatures", wrap_log(long_log, **LONG_FORMAT)).fit(X)
    model.set_params(events=wrap_log(long_log.filter(variable="level"), **LONG_FORMAT))
    assert model.transform(X)["lag_amount_count_all"].max() == 0


def test_named_logs_form_one_history(tmp_path):
    tickets = pl.DataFrame({"who": ["1", "1"], "opened": [START, START + dt.timedelta(5)], "x": [70, 90]})
    events = {"orders": wrap_log(DAILY_LOG), "tickets": tabseq.Events(tickets, entity="who", time="opened")}
    rows = pl.DataFrame({"id": 1, "cutoff": [dt.date(2024, 3, 3), dt.date(2024, 4, 1)]})
    tabseq.LagFeatures(events, cutoff="cutoff").fit(rows).save(tmp_path / "model")
    features = tabseq.load(tmp_path / "model", {"orders": DAILY_LOG, "tickets": tickets}).transform(rows)
    actual = features["lag_count", "lag_orders_x_last", "lag_tickets_x_last", "lag_log_orders_count"]
    assert actual.rows() == [(3, 2, 70, 2), (5, 4, 90, 3)]


def test_event_is_visible_once_known():
    log = DAILY_LOG.with_columns(received=pl.Series([dt.date(2024, 3, 9), dt.date(2024, 3, 2), dt.date(2024, 1, 1)]))
    rows = pl.DataFrame({"id": 1, "cutoff": [dt.date(2024, 3, day) for day in (2, 3, 9, 10)]})
    actual = compute_lags(log, rows, known_at="received")
    assert actual["lag_count"].to_list() == [0, 1, 2, 3]
    assert actual["lag_x_last", "lag_known_after_last"].row(-1) == (1, 8 * 86_400)
    assert compute_lags(DAILY_LOG, rows, known_at=dt.timedelta(days=1))["lag_count"].to_list() == [0, 1, 3, 3]


def test_order_splits_ties():
    log = pl.DataFrame({"id": 1, "t": [1, 2, 2, 2], "n": [9, 3, 1, 2], "x": [5, 30, 10, 20]})
    rows = pl.DataFrame({"id": 1, "cutoff": [2, 2, 2, 3], "n": [1, 2, 3, 0]})
    assert compute_lags(log, rows, order="n")["lag_x_last"].to_list() == [5, 10, 20, 30]
    assert compute_lags(log, rows.drop("n"), order="n")["lag_x_last"].to_list() == [5, 5, 5, 30]
    assert compute_lags(log, rows, ignore="n")["lag_x_last", "lag_x_total_last"].row(-1) == (20, 60)


def test_id_column_emits_warning():
    log = LOG.with_columns(receipt=pl.format("r{}", pl.int_range(pl.len())))
    with pytest.warns(tabseq.TabseqWarning, match="'receipt' looks like an id"):
        compute_lags(log, X)


def test_date_column_is_left_out_with_warning():
    with pytest.warns(tabseq.TabseqWarning, match="'shipped'.*left out"):
        actual = compute_lags(LOG.with_columns(shipped=START), X)
    assert actual.equals(compute_lags(LOG, X))


def test_unused_cutoff_column_emits_warning():
    with pytest.warns(tabseq.TabseqWarning, match="cutoff='cutoff'"):
        compute_lags(LOG, X, cutoff=None)
