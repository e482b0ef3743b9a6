"""`make_rows` equals a plain loop, for every type of source, time and key."""

import datetime as dt
import re

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import tabseq
from related_logs import make_tables, wrap_tables
from synthetic_logs import wrap_log
from tabseq.cli import app
from tabseq.io import typed_table

START = dt.datetime(2025, 3, 1)

# Each label, and its value for a cutoff and the (time, amount) pairs of the events in the horizon.
LABELS = {
    "count(*) = 0": lambda cutoff, events: not events,
    "sum(amount)": lambda cutoff, events: sum(amounts) if (amounts := list_amounts(events)) else None,
    "count(DISTINCT amount) FILTER (WHERE t < cutoff + 2)": lambda cutoff, events: len(
        set(list_amounts(event for event in events if event[0] < cutoff + 2))
    ),
    "coalesce(min(t - cutoff), CASE WHEN cutoff > 5 THEN 2 * cutoff ELSE -1 END)": lambda cutoff, events: min(
        (time - cutoff for time, _ in events), default=2 * cutoff if cutoff > 5 else -1
    ),
}


def list_amounts(events):
    return [amount for _, amount in events if amount is not None]


def compute_expected_rows(events, label, horizon, cutoffs, activity_window, log_end):
    """`events` holds tuples of entity, time, known time and amount."""
    rows = []
    for cutoff in sorted(set(cutoffs)):
        window_start = -np.inf if activity_window is None else cutoff - activity_window
        for entity in sorted({entity for entity, _, known, _ in events if window_start <= known < cutoff}):
            in_horizon = [
                (time, amount) for key, time, _, amount in events if key == entity and cutoff <= time < cutoff + horizon
            ]
            value = LABELS[label](cutoff, in_horizon)
            if value is not None and cutoff + horizon <= log_end:
                rows.append((entity, cutoff, value))
    return rows


def list_rows(X, y):
    return [(*row, value) for row, value in zip(X.rows(), y, strict=True)]


@pytest.mark.filterwarnings("ignore::tabseq.TabseqWarning")
@settings(max_examples=50)
@given(
    seed=st.integers(0, 10_000),
    label=st.sampled_from(list(LABELS)),
    horizon=st.integers(1, 6),
    frequency=st.none() | st.integers(1, 7),
    activity_window=st.none() | st.integers(1, 8),
    known_at=st.sampled_from([None, 2, "known"]),
)
def test_rows_equal_plain_loop(seed, label, horizon, frequency, activity_window, known_at):
    rng = np.random.default_rng(seed)
    times = rng.integers(-5, 20, size=rng.integers(1, 50))
    log = pl.DataFrame({"id": rng.integers(5, size=len(times)), "t": times})
    log = log.with_columns(amount=rng.integers(4, size=len(log)), known=times + rng.integers(-1, 4, size=len(log)))
    log = log.with_columns(pl.col("amount").replace(0, None))
    known_times = np.maximum(times, log["known"].to_numpy()) if known_at == "known" else times + (known_at or 0)
    log_end = times.max()
    if known_at == "known":
        log_end = min(log_end, known_times.max() - (known_times - times)[times > known_times.min()].max(initial=0))
    cutoffs = rng.integers(-7, 23, size=8).tolist() if frequency is None else range(-7 * frequency, 30, frequency)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(typed_table, "BATCH_EVENTS", 20)
        X, y = tabseq.make_rows(
            wrap_log(log, known_at=known_at),
            label=label,
            horizon=horizon,
            frequency=frequency,
            cutoffs=None if frequency else cutoffs,
            activity_window=activity_window,
        )
    events = list(zip(log["id"], times, known_times, log["amount"], strict=True))
    assert list_rows(X, y) == compute_expected_rows(events, label, horizon, cutoffs, activity_window, log_end)


def make_orders():
    rng = np.random.default_rng(0)
    times = [START + dt.timedelta(hours=int(hours)) for hours in rng.integers(24 * 60, size=150)]
    columns = {"customer": rng.integers(12, size=150), "at": times, "amount": rng.integers(1, 20, size=150) / 4}
    return pl.DataFrame(columns).with_columns(item=rng.choice(["tea", "it's"], 150))


def wrap_orders(source, **arguments):
    return tabseq.Events(source, **{"entity": "customer", "time": "at"} | arguments)


ARGUMENTS = {"label": "coalesce(sum(amount) FILTER (WHERE item = 'it''s'), 0)", "horizon": "10d", "frequency": "1w"}


def test_every_source_gives_same_rows(tmp_path):
    orders = make_orders()
    X, y = tabseq.make_rows(wrap_orders(orders), **ARGUMENTS)
    assert X.schema == {"customer": pl.Int64, "cutoff": pl.Datetime("us")}
    assert set(X["cutoff"].dt.weekday()) == {1}
    assert y.sum() > 0

    orders.write_parquet(tmp_path / "orders.parquet")
    orders.write_csv(tmp_path / "orders.csv", separator=";", decimal_comma=True, datetime_format="%d.%m.%Y %H:%M")
    relation = duckdb.connect().from_arrow(orders.to_arrow())
    for source in (tmp_path / "orders.parquet", tmp_path / "orders.csv", orders.lazy(), relation):
        actual_X, actual_y = tabseq.make_rows(wrap_orders(source), **ARGUMENTS)
        assert list_rows(actual_X.cast({"customer": pl.Int64}), actual_y) == list_rows(X, y)


@pytest.mark.parametrize("time_type", ["datetime64[s]", "datetime64[ns, Europe/Paris]", "datetime64[us, +05:30]"])
def test_pandas_and_arrow_keep_their_types(time_type):
    orders = make_orders().to_pandas().astype({"customer": "category"})
    orders["at"] = pd.to_datetime(orders["at"], utc="," in time_type).astype(time_type)
    X, y = tabseq.make_rows(wrap_orders(orders.set_index("customer")), **ARGUMENTS)
    assert X.dtypes.to_dict() == {"customer": orders["customer"].dtype, "cutoff": orders["at"].dtype}
    assert isinstance(y, pd.Series)
    assert set(X["cutoff"].dt.hour) == {0}  # also after the clocks change on 30 March
    assert tabseq.make_rows(wrap_orders(orders))["cutoff"].min() == orders["at"].max() + pd.Timedelta("1s")

    table = pa.Table.from_pandas(orders)
    arrow_X, arrow_y = tabseq.make_rows(wrap_orders(table), **ARGUMENTS)
    assert arrow_X.schema.types == [table["customer"].type, table["at"].type]
    assert arrow_y.to_pylist() == y.tolist()


@pytest.mark.parametrize("known_at", [None, "30h"])
@pytest.mark.parametrize(
    "times",
    [
        pl.col("at").dt.cast_time_unit("ms"),
        pl.col("at").dt.date(),
        pl.col("at").dt.to_string("%Y%m%d").cast(pl.Int64),
        pl.col("at").dt.to_string("%d/%m/%Y"),
        pl.col("at") - START,
    ],
)
def test_scoring_rows_see_every_event(times, known_at):
    orders = make_orders().with_columns(times)
    events = wrap_orders(orders, known_at=known_at)
    X = tabseq.make_rows(events)
    assert X["cutoff"].dtype == (pl.Date if orders["at"].dtype == pl.String else orders["at"].dtype)
    assert tabseq.LagFeatures(events, cutoff="cutoff").fit_transform(X)["lag_count"].sum() == len(orders)


@pytest.mark.parametrize(("dtype", "scale"), [(pl.Float32, 0.1), (pl.Float64, 0.1), (pl.Int8, 127), (pl.Int64, 2**60)])
def test_scoring_cutoff_follows_last_numeric_time(dtype, scale):
    log = pl.DataFrame({"id": [1, 1], "t": pl.Series([0, scale], strict=False).cast(dtype)})
    assert tabseq.make_rows(wrap_log(log))["cutoff"].item() > log["t"].max()


def test_date_is_in_label_until_its_day_ends():
    log = pl.DataFrame({"id": "a", "t": [dt.date(2025, 3, day) for day in (1, 2, 3)]})
    cutoffs = ["2025-03-01 12:00", "2025-03-02 12:00", "2025-03-03", "2025-03-03 12:00"]
    with pytest.warns(tabseq.TabseqWarning, match="1 of 4 cutoffs are left out.*2025-03-04 00:00:00"):
        X, y = tabseq.make_rows(wrap_log(log), label="max(day(t))", horizon="1d", cutoffs=cutoffs)
    assert list_rows(X, y) == [("a", dt.datetime(2025, 3, 2, 12), 2), ("a", dt.datetime(2025, 3, 3), 3)]


def test_initial_backfill_does_not_shorten_log():
    log = pl.DataFrame({"id": 1, "t": [0, 50, 101, 109], "known": [100, 100, 102, 110]})
    X, y = tabseq.make_rows(wrap_log(log, known_at="known"), label="count(*)", horizon=4, cutoffs=[101, 105])
    assert list_rows(X, y) == [(1, 101, 1), (1, 105, 0)]


def test_label_reads_lookups_ignored_columns_and_any_name():
    name = 'a"); DROP TABLE rows; --'
    log = pl.DataFrame({"id": 1, "t": [0, 1, 2, 3], "sku": [1, 1, 2, 2], "Is Fraud": [False, True, True, False]})
    log = log.with_columns(pl.Series(name, [1.0, 2.0, np.nan, 8.0]), shipped=pl.lit("31/01/2025"))
    products = pl.DataFrame({"sku": [1, 2], "group": ["tea", "coffee"]})
    events = wrap_log(log, ignore=["Is Fraud", "shipped"], lookups={"sku": products})
    expected_labels = {
        "count(*) FILTER (WHERE sku.group = 'tea')": 1,
        'arg_max("sku.group", t)': "coffee",
        "count_if(is_fraud)": 2,
        "max(month(shipped)) + max(id)": 2,
        'sum("{}")'.format(name.replace('"', '""')): 2,
        "list_sum(list_transform(list(t), lambda item: item * 2)) AS total -- a comment": 6,
        "count(*) FILTER (WHERE sku IN (SELECT sku FROM (VALUES (2)) AS skus(sku)))": 1,
        "min(t) - any_value(cutoff)": 0,
    }
    labels = {label: tabseq.make_rows(events, label=label, horizon=2, cutoffs=1)[1].item() for label in expected_labels}
    assert labels == expected_labels


@pytest.mark.parametrize(
    ("label", "reason"),
    [
        ("amount", 'column "amount" must appear in the GROUP BY clause'),
        ("1", "not an aggregate"),
        ("cutoff > '2025-04-01'", "not an aggregate"),
        ("sum(amont)", 'column "amont" not found'),
        ("sum(amount", "syntax error"),
        ("total(amount)", "total does not exist"),
        ("sum(item)", "sum(VARCHAR)"),
        ("sum(item::INTEGER)", "Could not convert string"),
        ("count(*); SELECT 1", "more than one statement"),
        ("max(COLUMNS(*))", "Name each column"),
        ("min(at)", "Its type is TIMESTAMP"),
    ],
)
def test_invalid_label_gets_reason_in_one_line(label, reason):
    with pytest.raises(tabseq.InputError, match=re.escape(reason)) as error:
        tabseq.make_rows(wrap_orders(make_orders()), label=label, horizon="7d")
    assert "\n" not in str(error.value)
    assert repr(label) in str(error.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"label": "count(*)"}, "needs horizon="),
        ({"label": 1, "horizon": "1d"}, "label=1 must be"),
        ({"label": "count(*)", "horizon": "0d"}, "horizon='0d' must be more than zero"),
        ({"horizon": "1d"}, "Add label="),
        ({"frequency": "1d", "cutoffs": START}, "Give only one"),
        ({"frequency": "1mo"}, "vary in length"),
        ({"frequency": "1ms"}, "cutoffs; the limit"),
        ({"cutoffs": [START, None]}, "cutoffs=None must be one of the log's times"),
        ({"activity_window": 3}, "activity_window=3 must be a duration"),
    ],
)
def test_invalid_arguments_are_refused(arguments, message):
    with pytest.raises(tabseq.InputError, match=re.escape(message)):
        tabseq.make_rows(wrap_orders(make_orders()), **arguments)


def test_omitted_rows_are_counted():
    events = wrap_log(pl.DataFrame({"id": [1, 2, 3, 1, 2, 1], "t": [0, 0, 0, 1, 1, 2], "x": [1, 1, 1, 2, 0, 1]}))
    with pytest.warns(tabseq.TabseqWarning, match="2 of 3 rows are left out"):
        X, y = tabseq.make_rows(events, label="sum(x) / sum(x)", horizon=1)
    assert list_rows(X, y) == [(1, 1, 1.0)]
    with pytest.warns(tabseq.TabseqWarning, match="0 rows, as horizon=5 passes the end of the log, 2,"):
        assert tabseq.make_rows(events, label="count(*)", horizon=5)[0].shape == (0, 2)


def test_dict_gives_rows_of_first_history():
    tables = make_tables(0, 300)
    logs = wrap_tables(tables)
    logs = {name: logs[name] for name in ("shop", "card", "reports")}
    arguments = {"horizon": 5, "cutoffs": 20}
    expected = tables["reports"].filter(pl.col("t").is_between(20, 24)).group_by("shop").len()
    for label in ("count(reports.t)", "count(*) FILTER (WHERE log = 'reports')"):
        X, y = tabseq.make_rows(logs, label=label, **arguments)
        assert X.rows() == [(shop, 20) for shop in range(12)]
        assert y.to_list() == X.join(expected, "shop", "left", maintain_order="left")["len"].fill_null(0).to_list()

    X = tabseq.make_rows({"pair": logs["card"].key_by("shop", card="id"), "shop": logs["shop"]})
    assert X.drop("cutoff").rows() == sorted(set(tables["payments"].select("shop", "id").drop_nulls().rows()))
    assert X.columns == ["shop", "card", "cutoff"]


def test_horizon_must_end_within_each_log_that_label_reads():
    logs = {
        "orders": wrap_log(pl.DataFrame({"id": 1, "t": [0, 9], "amount": 1})),
        "calls": wrap_log(pl.DataFrame({"id": "1", "t": [0, 4]})),
    }
    last_cutoffs = {"count(orders.t)": 8, "count(amount)": 8, "count(calls.t)": 3, "count(amount) + count(*)": 3}
    for label, expected in last_cutoffs.items():
        assert tabseq.make_rows(logs, label=label, horizon=1)[0].row(-1) == ("1", expected)


def test_command_writes_rows_from_flags_or_toml(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_orders().write_parquet("orders.parquet")
    (tmp_path / "logs.toml").write_text('[orders]\nsource = "orders.parquet"\nentity = "customer"\ntime = "at"\n')
    options = [item for name, value in ARGUMENTS.items() for item in (f"--{name}", value)]
    X, y = tabseq.make_rows(wrap_orders(make_orders()), **ARGUMENTS)
    for log_options in (["logs.toml"], ["orders.parquet", "--entity", "customer", "--time", "at"]):
        CliRunner().invoke(app, ["rows", *log_options, *options, "-o", "rows.parquet"], catch_exceptions=False)
        assert pl.read_parquet("rows.parquet").equals(X.with_columns(y))

    CliRunner().invoke(app, ["rows", "logs.toml", "--cutoff", "2025-04-01", "-o", "today.csv"], catch_exceptions=False)
    assert pl.read_csv("today.csv").rows() == [(customer, "2025-04-01 00:00:00") for customer in range(12)]
