"""`resample_events` against a plain reference, and its handling of types and of invalid arguments."""

import datetime as dt
import math
import statistics
from collections import defaultdict
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import tabseq
from synthetic_logs import make_log, wrap_log
from tabseq.io import typed_table
from tabseq.resampling import aggregation, resampler

REDUCERS = {"mean": statistics.fmean, "sum": sum, "min": min, "max": max, "last": lambda values: values[-1]}
LAYOUTS = [{}, {"order": "position"}, {"known_at": "received"}, {"known_at": 3}]
LONG_FORMAT = {"variable": "variable", "value": "value"}


def resample_log(log, frequency, roles=None, **arguments):
    return tabseq.resample_events(wrap_log(log, **roles or {}), frequency, **arguments)


def make_layout_log(seed, roles):
    rng = np.random.default_rng(seed)
    log = make_log(seed, 5, 60).fill_nan(None).filter(pl.col("t") > 3 * pl.col("id"))
    if "order" in roles:
        log = log.with_columns(position=rng.integers(3, size=len(log)))
    if roles.get("known_at") == "received":
        log = log.with_columns(received=pl.col("t") + rng.choice([-2, 0, 1, 9], len(log)))
    return log


def get_known_time(event, roles):
    known_at = roles.get("known_at", 0)
    return max(event["t"], event[known_at]) if isinstance(known_at, str) else event["t"] + known_at


def resample_with_loops(log, frequency, roles, aggregations, start, end):
    bins = defaultdict(list)
    for event in log.rows(named=True):
        bins[event["id"], math.ceil(get_known_time(event, roles) / frequency) * frequency].append(event)
    last_time = max(time for _, time in bins) if end is None else end
    rows = []
    for entity in sorted(set(log["id"])):
        first_time = min(time for other, time in bins if other == entity)
        if start is not None:
            first_time = (start // frequency + 1) * frequency
        for time in range(first_time, last_time + 1, frequency):
            row = {"id": entity, "t": time}
            for name, function in aggregations.items():
                keyed_values = sorted(
                    (get_known_time(event, roles), event.get("position"), event["t"], event[name])
                    for event in bins.get((entity, time), [])
                    if event[name] is not None
                )
                row[name] = REDUCERS[function]([item[-1] for item in keyed_values]) if keyed_values else None
            rows.append(row)
    return pl.DataFrame(rows, log.select("id", "t", *aggregations).schema)


@given(
    seed=st.integers(0, 1000),
    frequency=st.integers(1, 9),
    roles=st.sampled_from(LAYOUTS),
    function=st.sampled_from(list(REDUCERS)),
    start=st.none() | st.integers(-9, 15),
    end=st.none() | st.integers(16, 60),
    is_long=st.booleans(),
)
@settings(max_examples=40)
@pytest.mark.filterwarnings("ignore:The log's first events")
def test_table_equals_reference(seed, frequency, roles, function, start, end, is_long):
    log = make_layout_log(seed, roles)
    aggregations = {"amount": function, "level": "mean", "kind": "last"}
    expected = resample_with_loops(log, frequency, roles, aggregations, start, end)
    if is_long:
        log = log.unpivot(list(aggregations), index=log.drop(aggregations).columns)
        roles = roles | LONG_FORMAT
    shuffled_log = log.sample(fraction=1, shuffle=True, seed=seed)
    actual = resample_log(shuffled_log, frequency, roles, aggregations={"amount": function}, start=start, end=end)
    assert_frame_equal(actual, expected, check_column_order=not is_long)


@pytest.mark.parametrize("is_long", [False, True])
def test_batches_and_temporary_table_give_same_result(is_long, monkeypatch):
    log = make_log(0, 20, 300)
    roles = LONG_FORMAT if is_long else {}
    if is_long:
        log = log.unpivot(["amount", "level"], index=["id", "t", "kind"])
    expected = resample_log(log, 4, roles)
    monkeypatch.setattr(typed_table, "BATCH_EVENTS", 50)
    monkeypatch.setattr(resampler, "OUTPUT_BATCH_CELLS", 100)
    assert_frame_equal(resample_log(log, 4, roles), expected)
    monkeypatch.setattr(aggregation, "MAX_BUFFER_BYTES", 3000)
    assert_frame_equal(resample_log(log, 4, roles), expected)


def test_long_log_keeps_codes_and_omits_ignored_variables():
    log = pl.DataFrame(
        {
            "id": 1,
            "t": [1, 2, 3, 4, 12, 13],
            "variable": ["dose", "dose", "ward", "note", "sepsis", "pulse"],
            "value": [2, 3, 7, 1, None, 80],
        }
    )
    roles = LONG_FORMAT | {"categorical": "ward", "ignore": "note"}
    table = resample_log(log, 10, roles, aggregations={"value": "sum", "pulse": "mean"})
    assert table.columns == ["id", "t", "variable", "dose", "pulse", "ward"]
    assert table.rows() == [(1, 10, None, 5, None, 7), (1, 20, "sepsis", None, 80.0, None)]
    assert table["dose"].dtype == table["ward"].dtype == pl.Int64


@pytest.mark.parametrize(
    ("values", "function", "expected"),
    [
        (pl.Series([1, 2], dtype=pl.Int8), "mean", pl.Series([1.5])),
        (pl.Series([100, 100], dtype=pl.Int8), "sum", pl.Series([200])),
        (pl.Series([1, 2**60 + 1]), "max", pl.Series([2**60 + 1])),
        (pl.Series([1, 2], dtype=pl.Float32), "mean", pl.Series([1.5], dtype=pl.Float32)),
        (pl.Series([1, math.nan], dtype=pl.Float64), "last", pl.Series([1.0])),
        (pl.Series([True, False]), "max", pl.Series([True])),
        (pl.Series([True, True]), "sum", pl.Series([2])),
        (pl.Series([Decimal("0.10"), Decimal("0.20")]), "sum", pl.Series([Decimal("0.30")])),
        (pl.Series([1, 3]).cast(pl.Duration("ms")), "mean", pl.Series([2]).cast(pl.Duration("ms"))),
        (pl.Series([1, 3]).cast(pl.Duration("ms")), "sum", pl.Series([4]).cast(pl.Duration("ms"))),
        (pl.Series(["b", "a"], dtype=pl.Enum(["b", "a"])), "last", pl.Series(["a"], dtype=pl.Enum(["b", "a"]))),
        (pl.Series(["b", "N/A"]), "last", pl.Series(["b"])),
    ],
)
def test_aggregate_keeps_dtype_where_it_fits(values, function, expected):
    table = resample_log(pl.DataFrame({"id": 1, "t": [1, 2], "x": values}), 5, aggregations={"x": function})
    assert table["x"].dtype == expected.dtype
    assert table["x"].to_list() == expected.to_list()


def test_integer_sum_that_overflows_is_refused():
    with pytest.raises(tabseq.InputError, match="sum of 'x' exceeds 64 bits"):
        resample_log(pl.DataFrame({"id": 1, "t": [1, 2], "x": 2**62}), 5, aggregations={"x": "sum"})


def test_output_has_frame_type_and_dtypes_of_source():
    log = pd.DataFrame(
        {
            "id": pd.Categorical([30, 4]),
            "t": pd.to_datetime(["2024-01-01 00:30", "2024-01-01 02:00"]).as_unit("s").tz_localize("Asia/Tokyo"),
            "ward": pd.Categorical([7, 9]),
            "score": np.array([3, 15], np.int8),
            "price": ["1.5", "2"],
        }
    )
    table = resample_log(log, "1h", aggregations={"score": "min"})
    assert table.dtypes.tolist() == [*log.dtypes[:3], pd.Int8Dtype(), np.float64]
    assert table["id"].tolist() == [4, 30, 30]
    assert table["t"].dt.hour.tolist() == [2, 1, 2]
    pd.testing.assert_frame_equal(resample_log(log.set_index(["id", "t"]), "1h", aggregations={"score": "min"}), table)

    polars_log = make_log(0, 5, 40)
    expected = resample_log(polars_log, 5)
    assert resample_log(polars_log.to_arrow(), 5).equals(expected.to_arrow())
    assert_frame_equal(resample_log(duckdb.from_arrow(polars_log.to_arrow()), 5), expected)


def test_messy_csv_gives_values_of_clean_table(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text(
        "ID;T;dose;ward\n10;13.01.2024 08:30;1.000,5;a\n10;13.01.2024 09:00;n/a;\n9;13.01.2024 09:10;2,5;b\n"
    )
    assert resample_log(path, "1h").rows() == [
        ("9", dt.datetime(2024, 1, 13, 10), 2.5, "b"),
        ("10", dt.datetime(2024, 1, 13, 9), 1000.5, "a"),
        ("10", dt.datetime(2024, 1, 13, 10), None, None),
    ]


def test_column_names_are_only_text():
    names = ['a"); DROP TABLE events_0; --', "^.*$", "*", "output_row", "x", "X"]
    log = pl.DataFrame({"id": [1], "t": [1]} | {name: [float(index)] for index, name in enumerate(names)})
    assert resample_log(log, 1).to_dict(as_series=False) == log.to_dict(as_series=False)


@pytest.mark.filterwarnings("error")
def test_imputed_cells_and_added_rows_are_not_aggregated():
    log = pl.DataFrame(
        {"id": 1, "t": [1, 2, 3], "x": [1.0, 5, 9], "x__filled": [False, True, False], "row__added": [0, 0, 1]}
    )
    assert resample_log(log, 5).rows() == [(1, 5, 1.0)]


def test_empty_log_gives_empty_table():
    log = make_log(0)
    assert_frame_equal(resample_log(log.clear().drop("kind"), 5), log.clear().drop("kind"))
    assert resample_log(log, 5, end=-10).schema == log.schema


def test_start_at_first_event_warns():
    with pytest.warns(tabseq.TabseqWarning, match="exactly at start=0"):
        resample_log(make_log(0), 5, start=0, end=40)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"frequency": 0}, "frequency=0 must be more than zero"),
        ({"frequency": "1h"}, "frequency=.* must be a number"),
        ({"frequency": "1mo"}, "frequency='1mo' is ambiguous"),
        ({"frequency": 0.5}, "'t' has type Int64, which can't hold 0.5"),
        ({"frequency": 1e-9}, "the limit is 50,000,000"),
        ({"start": 0.5, "end": 10**15}, "rows for 50 entities"),
        ({"aggregations": "sum"}, "aggregations='sum' must be a dict"),
        ({"aggregations": {"amount": "median"}}, "'median' for 'amount'"),
        ({"aggregations": {"amout": "sum"}}, "no column 'amout'"),
        ({"aggregations": {"kind": "mean"}}, "'kind', but that column is categorical"),
        ({"start": 9, "end": 3}, "start=9 must be before end=3"),
        ({"end": dt.date(2024, 1, 1)}, "end=.*numbers"),
    ],
)
def test_invalid_argument_is_refused(arguments, message):
    with pytest.raises(tabseq.InputError, match=message):
        resample_log(make_log(0), **{"frequency": 5} | arguments)
