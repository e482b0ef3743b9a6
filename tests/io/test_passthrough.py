"""Columns that only pass through an estimator or `write` come back with the same values and types."""

import datetime as dt
import decimal
import uuid

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal

import tabseq
from synthetic_logs import SMALL_SETTINGS, wrap_log
from tabseq.io.table_reading import read_table
from tabseq.io.table_writing import write_tables
from tabseq.io.whole_log import read_as_polars

ROW_COUNT = 120
LARGE = 2**60 + 1  # not a float64
LOG = pd.DataFrame(
    {
        "id": np.arange(ROW_COUNT) % 3,
        "t": np.arange(ROW_COUNT) // 3 * 2,
        "load": np.where(np.arange(ROW_COUNT) % 7, np.sin(np.arange(ROW_COUNT)), np.nan),
    }
)
OFFSET = dt.timezone(dt.timedelta(hours=5, minutes=30))
STORABLE_COLUMNS = {
    "nullable": pd.array([LARGE, None, LARGE + 2], "Int64"),
    "unsigned": pd.array([2**64 - 1, None, 1], "UInt64"),
    "arrow": pd.array([LARGE, None, 1], "int64[pyarrow]"),
    "plain": np.array([LARGE, 1, 2]),
    "flag": np.array([True, False, True]),
    "nullable_flag": pd.array([True, None, False], "boolean"),
    "ordered": pd.Categorical(["b", None, "a"], ["c", "b", "a"], ordered=True),
    "period": pd.period_range("2020", periods=3, freq="M"),
    "offset": pd.date_range("2020-01-01 00:00:00.000000001", periods=3, tz=OFFSET),
    "decimal": [decimal.Decimal("1.10"), None, decimal.Decimal("2.25")],
}
OTHER_COLUMNS = {
    "integer_category": pd.Categorical([LARGE, None, 1]),
    "interval": pd.cut([1, 2, 3], 2),
    "object_integer": np.array([LARGE, None, 1], object),
    "mixed": ["a", 1, 2.5],
    "huge": [2**70, 1, 2],
    "complex": [1j, 2j, 3j],
    "dictionary": [{"a": 1}, {"b": LARGE}, None],
    "list": [[LARGE, None], [], None],
    "uuid": [uuid.UUID(int=1), None, uuid.UUID(int=2)],
    "sparse": pd.arrays.SparseArray([0.0, 1.0, 0.0]),
}
ARROW_COLUMNS = {
    "integer": pa.array([LARGE, None, 1]),
    "wide_decimal": pa.array([1, None, 2], pa.decimal256(50, 2)),
    "interval": pa.array([(1, 2, 3), None, (4, 5, 6)], pa.month_day_nano_interval()),
    "map": pa.array([[("a", 1)], None, []], pa.map_(pa.string(), pa.int8())),
    "date64": pa.array([dt.date(2020, 1, 1), None, dt.date(2020, 1, 2)], pa.date64()),
    "time32": pa.array([1, None, 2], pa.time32("s")),
    "json": pa.array(["1", None, "{}"], pa.json_()),
    "dictionary": pa.DictionaryArray.from_arrays(pa.array([2, None, 0], pa.int8()), [7, 8, 9], ordered=True),
}


def add_columns(columns):
    return LOG.join(pd.DataFrame(columns).iloc[np.arange(ROW_COUNT) % 3].reset_index(drop=True))


@pytest.fixture(scope="module")
def imputer():
    return tabseq.SequenceImputer(**SMALL_SETTINGS).fit(wrap_log(LOG))


@pytest.fixture(scope="module")
def detector():
    return tabseq.AnomalyDetector(false_alarm_rate=0.3, **SMALL_SETTINGS).fit(wrap_log(LOG))


@pytest.mark.parametrize("name", ["imputer", "detector"])
def test_pandas_columns_are_preserved(name, request):
    columns = STORABLE_COLUMNS | OTHER_COLUMNS
    log = add_columns(columns).set_axis(np.arange(ROW_COUNT) % 50)
    log[7] = log["nullable"]
    actual = request.getfixturevalue(name).transform(wrap_log(log, ignore=list(columns)))
    assert_frame_equal(actual[[*columns, 7]], log[[*columns, 7]], check_exact=True)


def test_added_rows_leave_pandas_columns_exact(imputer):
    columns = STORABLE_COLUMNS | OTHER_COLUMNS
    log = add_columns(columns)
    expected = log[list(columns)].astype({"plain": "Int64", "flag": "boolean"})
    once = imputer.transform(wrap_log(log, ignore=list(columns)), every=1)
    assert len(once) > ROW_COUNT
    assert once[list(columns)][ROW_COUNT:].isna().all(axis=None)
    assert_frame_equal(once[list(columns)][:ROW_COUNT], expected, check_exact=True)
    twice = imputer.transform(wrap_log(once[::-1], ignore=list(columns)))
    assert_frame_equal(twice[list(columns)], expected[::-1].reset_index(drop=True), check_exact=True)


@pytest.mark.parametrize("options", [{}, {"every": 1}])
def test_arrow_columns_are_preserved(imputer, options):
    log = pa.Table.from_pandas(LOG)
    for name, values in ARROW_COLUMNS.items():
        log = log.append_column(name, pa.chunked_array([values] * (ROW_COUNT // 3)))
    actual = imputer.transform(wrap_log(log, ignore=list(ARROW_COLUMNS)), **options)
    assert actual.select(list(ARROW_COLUMNS))[:ROW_COUNT].equals(log.select(list(ARROW_COLUMNS)))
    assert actual["load"].null_count == 0


def test_polars_columns_are_preserved(imputer):
    columns = {
        "wide": pl.Series([2**100, None] * 60, dtype=pl.Int128),
        "enum": pl.Series(["b", None] * 60, dtype=pl.Enum(["c", "b"])),
        "nan": pl.Series([np.nan, None] * 60),
    }
    log = pl.from_pandas(LOG).with_columns(**columns)
    actual = imputer.transform(wrap_log(log, ignore=list(columns)), every=1)
    assert actual.select(list(columns))[:ROW_COUNT].equals(log.select(list(columns)))
    assert actual.schema["enum"] == log.schema["enum"]


@pytest.mark.parametrize("dtype", ["Int64", "int64[pyarrow]", "category", object])
def test_observed_cells_of_filled_column_are_exact(dtype):
    log = LOG.assign(code=pd.Series([LARGE, LARGE + 2, None] * 40, dtype=object).astype(dtype))
    actual = tabseq.SequenceImputer(**SMALL_SETTINGS).fit_transform(wrap_log(log, categorical=["code"]))
    assert actual["code"].dtype == log["code"].dtype
    assert actual["code"][log["code"].notna()].tolist() == log["code"].dropna().tolist()
    assert set(actual["code"].dropna()) == {LARGE, LARGE + 2}


IDS = {
    "nullable": pd.array([LARGE, LARGE + 2, LARGE + 4], "Int64"),
    "unsigned": np.array([2**64 - 1, 2**64 - 2, 1], np.uint64),
    "category": pd.Categorical(["b", "a", "c"], ["z", "c", "b", "a"], ordered=True),
    "uuid": [uuid.UUID(int=number) for number in (1, 2, 3)],
}


@pytest.mark.parametrize("convert", [pd.DataFrame, pa.Table.from_pandas])
@pytest.mark.parametrize("name", IDS)
def test_forecast_keeps_ids_and_fractions(name, convert):
    frame = add_columns({"key": IDS[name]}).assign(id=lambda log: log.pop("key"), load=np.arange(ROW_COUNT) % 5)
    log = convert(frame)
    actual = tabseq.Forecaster("load", steps=2, **SMALL_SETTINGS).fit(wrap_log(log)).predict(log)
    if isinstance(log, pa.Table):
        assert actual["id"].type == log["id"].type
        assert set(actual["id"].to_pylist()) == set(log["id"].to_pylist())
    else:
        assert actual["id"].dtype == log["id"].dtype
        assert set(actual["id"]) == set(log["id"])
    assert (np.asarray(actual["load"]) % 1 != 0).any()


def test_parquet_directory_keeps_column_types(tmp_path):
    table = pl.DataFrame(
        {
            "zoned": pl.Series([1, 2]).cast(pl.Datetime("ns", "Europe/Paris")),
            "duration": pl.Series([1, None]).cast(pl.Duration("ms")),
            "enum": pl.Series(["b", "a"], dtype=pl.Enum(["b", "a"])),
            "integer": [LARGE, None],
        }
    )
    table[:1].write_parquet(tmp_path / "a.parquet")
    table[1:].drop("duration").write_parquet(tmp_path / "b.parquet")
    actual = read_table(tmp_path)
    assert actual.schema == table.schema
    assert actual.equals(table)


def test_relation_intervals_become_durations():
    relation = duckdb.connect().sql("SELECT 1 AS id, 2 AS t, INTERVAL 36 HOUR AS wait")
    assert read_as_polars(relation, wrap_log(relation))["wait"].to_list() == [dt.timedelta(hours=36)]


def test_write_keeps_values(tmp_path):
    X = add_columns(STORABLE_COLUMNS).drop(columns="load")
    model = tabseq.LagFeatures(wrap_log(LOG), cutoff="t").fit(X[["id", "t"]])
    model.write(X, tmp_path / "out.parquet")
    actual = pq.read_table(tmp_path / "out.parquet")
    for name, expected in zip(X, pa.Table.from_pandas(X).columns, strict=True):
        assert actual[name].to_pylist() == expected.to_pylist(), name


def test_write_keeps_polars_types(tmp_path):
    X = pl.from_pandas(LOG[["id", "t"]]).with_columns(
        enum=pl.lit("b", pl.Enum(["c", "b"])), category=pl.lit("a", pl.Categorical), wide=pl.lit(2**100, pl.Int128)
    )
    model = tabseq.LagFeatures(wrap_log(LOG), cutoff="t").fit(X["id", "t"])
    model.write(X, tmp_path / "out.parquet")
    actual = pl.read_parquet(tmp_path / "out.parquet", columns=X.columns)
    assert actual.schema == {**X.schema, "wide": pl.Decimal(38, 0)}
    assert actual.rows() == X.rows()


def test_parquet_output_keeps_pandas_dtypes(tmp_path):
    X = add_columns(STORABLE_COLUMNS)
    table = read_as_polars(X, wrap_log(LOG)).with_columns(feature=1.0)
    write_tables(table.iter_slices(50), tmp_path / "out.parquet", tmp_path / "out.parquet", X)
    assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), X.assign(feature=1.0), check_exact=True)
