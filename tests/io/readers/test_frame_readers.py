"""A pandas column has one meaning, in memory or after pandas has stored it in Arrow, Parquet or Feather."""

import datetime as dt
import decimal
import uuid

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dateutil import tz
from pandas.testing import assert_frame_equal

from tabseq import InputError
from tabseq.io.frames import PLACEHOLDER_TYPE
from tabseq.io.passthrough import restore_arrow, restore_pandas
from tabseq.io.readers import collect_table, open_table, read_frame

DAY = dt.date(2024, 2, 1)
NOON = dt.datetime(2024, 2, 1, 12)
INSTANT = NOON.replace(tzinfo=dt.UTC)
OFFSET = dt.timezone(dt.timedelta(hours=5, minutes=30))
UUID = uuid.UUID(int=7)
# The column, whose second cell is missing, with the expected dtype and first value.
STORABLE_COLUMNS = {
    "nullable": (pd.array([2**60 + 1, None], "Int64"), pl.Int64, 2**60 + 1),
    "arrow": (pd.array(["a", None], "string[pyarrow]"), pl.String, "a"),
    "boolean": (pd.array([True, None], "boolean"), pl.Boolean, True),
    "float16": (np.array([1.5, np.nan], np.float16), pl.Float32, 1.5),
    "category": (pd.Categorical(["a", None]), pl.Categorical, "a"),
    "integer_category": (pd.Categorical([7, None]), pl.Categorical, "7"),
    "float_category": (pd.Categorical(np.array([7.0, np.nan])), pl.Categorical, "7"),
    "date_category": (pd.Categorical([DAY, None]), pl.Date, DAY),
    "date": ([DAY, None], pl.Date, DAY),
    "decimal": ([decimal.Decimal("1.10"), None], pl.Decimal, decimal.Decimal("1.10")),
    "uuid": ([UUID, None], pl.String, str(UUID)),
    "duration": (pd.to_timedelta(["36h", None]), pl.Duration, dt.timedelta(hours=36)),
    "offset": (pd.DatetimeIndex([INSTANT, None]).tz_convert(OFFSET), pl.Datetime("us", "UTC"), INSTANT),
    "zone": (pd.DatetimeIndex([INSTANT, None]).tz_convert("Asia/Tokyo"), pl.Datetime("us", "Asia/Tokyo"), INSTANT),
    "month": (pd.PeriodIndex(["2024-02", None], freq="M"), pl.Date, DAY),
    "hour": (pd.PeriodIndex([NOON, None], freq="h"), pl.Datetime("us"), NOON),
    "interval": (pd.arrays.IntervalArray.from_tuples([(0.5, 1.5), None]), pl.String, "(0.5, 1.5]"),
}
COLUMNS = STORABLE_COLUMNS | {
    "sparse": (pd.arrays.SparseArray([1.5, np.nan]), pl.Float64, 1.5),
    "bins": (pd.cut([1, np.nan], [0, 2]), pl.Categorical, "(0, 2]"),
    "huge": (np.array([2**70, None], object), pl.String, str(2**70)),
    "dateutil": (pd.DatetimeIndex([INSTANT, None]).tz_convert(tz.gettz("Europe/Paris")), pl.Datetime, INSTANT),
    "dateutil_offset": (pd.DatetimeIndex([INSTANT, None]).tz_convert(tz.tzoffset(None, 60)), pl.Datetime, INSTANT),
    "object_timestamp": (pd.Series([NOON, None], dtype=object), pl.Datetime("us"), NOON),
    "object_period": (pd.Series([pd.Period("2024-02"), None], dtype=object), pl.Date, DAY),
}


def store_frame(frame, storage, directory):
    if storage == "arrow":
        return pa.Table.from_pandas(frame)
    if storage == "pandas":
        return frame
    getattr(frame, f"to_{storage}")(directory / f"log.{storage}")
    return directory / f"log.{storage}"


@pytest.mark.parametrize("storage", ["pandas", "arrow", "parquet", "feather"])
def test_pandas_dtype_keeps_meaning(storage, tmp_path):
    columns = COLUMNS if storage == "pandas" else STORABLE_COLUMNS
    frame = pd.DataFrame({name: values for name, (values, _, _) in columns.items()})
    with open_table(store_frame(frame, storage, tmp_path), "the log") as table:
        actual = collect_table(table)
        assert actual.schema == table.schema
    for name, (_, dtype, value) in columns.items():
        assert actual[name].dtype == dtype, name
        assert actual[name].to_list() == [value, None], name


@pytest.mark.parametrize("storage", ["pandas", "arrow", "parquet"])
def test_only_named_index_levels_are_columns(storage, tmp_path):
    frame = pd.DataFrame({"id": [10, 20, 30], "at": [5, 3, 4], "cost": 1.5})
    sources = [
        frame.set_axis([9, 2, 4]),
        frame.set_index(["id", "at"], append=True),
        frame.set_index("at", drop=False),
        frame.drop(columns="id").set_axis(pd.RangeIndex(10, 40, 10, name="id")),
    ]
    for source in sources:
        actual = read_frame(store_frame(source, storage, tmp_path), "the log")
        assert actual.to_dict(as_series=False) == frame.to_dict("list")


@pytest.mark.parametrize("storage", ["pandas", "parquet"])
def test_period_end_is_last_day_or_instant(storage, tmp_path):
    frame = pd.DataFrame({name: COLUMNS[name][0] for name in ("month", "hour")})
    actual = read_frame(store_frame(frame, storage, tmp_path), "the log", period_end_names=["MONTH", "hour"])
    assert actual.row(0) == (dt.date(2024, 2, 29), dt.datetime(2024, 2, 1, 12, 59, 59, 999999))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([1, "a", 2.5], ["1", "a", "2.5"]),
        ([DAY, NOON], ["2024-02-01", "2024-02-01 12:00:00"]),
        ([INSTANT, NOON], ["2024-02-01 12:00:00+00:00", "2024-02-01 12:00:00"]),
        ([NOON, INSTANT], ["2024-02-01 12:00:00", "2024-02-01 12:00:00+00:00"]),
        ([INSTANT, INSTANT.astimezone(OFFSET)], [INSTANT, INSTANT]),
        ([np.eye(2), None], [[[1, 0], [0, 1]], None]),
    ],
)
def test_mixed_objects_lose_nothing(cells, expected):
    assert read_frame(pd.DataFrame({0: pd.Series(cells, dtype=object)}), "the log")["0"].to_list() == expected


def test_arrow_encodings_are_decoded():
    columns = {
        "view": pa.array(["a"], pa.string_view()),
        "list_view": pa.array([[1]], pa.list_view(pa.int8())),
        "runs": pa.RunEndEncodedArray.from_arrays([1], [1.5]),
        "json": pa.array(["{}"], pa.json_()),
        "date64": pa.array([DAY], pa.date64()),
        "wide": pa.array([1], pa.decimal256(50, 2)),
    }
    assert read_frame(pa.table(columns), "the log").rows() == [("a", [1], 1.5, "{}", DAY, "1.00")]


def test_unsupported_column_is_an_error_only_if_read():
    frame = pd.DataFrame({"id": [1], "handle": [object()]})
    with open_table(frame, "the log") as table:
        assert collect_table(table, ["id"]).item() == 1
        with pytest.raises(InputError, match="'handle' has the unsupported type object"):
            collect_table(table)
    assert read_frame(frame, "the log", opaque_names=["Handle"]).schema["handle"] == PLACEHOLDER_TYPE


def test_duplicate_names_are_refused():
    for source in (pd.DataFrame({1: [1], "1": [2]}), duckdb.connect().sql('SELECT 1 AS "1", 2 AS "1"')):
        with pytest.raises(InputError, match="'1' appears 2 times in the log"):
            read_frame(source, "the log")


@pytest.mark.parametrize("name", sorted(set(COLUMNS) - {"object_period"}))
def test_keys_return_to_index_in_their_dtype(name):
    values = pd.Series(COLUMNS[name][0])
    frame = pd.DataFrame({"key": values, "at": [1, 2], "cost": 1.5})
    if name != "float16":  # pandas has no such index
        frame = frame.set_index(["key", "at"])
    table = read_frame(frame, "the log", period_end_names=["key"])
    assert_frame_equal(restore_pandas(frame, table, same_rows=True), frame)
    appended = restore_pandas(frame, pl.concat([table, table[:1]]), same_rows=True)
    assert appended.index.names == frame.index.names
    assert appended.reset_index()["key"].dtype == frame.reset_index()["key"].dtype
    assert appended.reset_index()["key"][2] == values[0]


def test_new_arrow_rows_keep_source_types():
    frame = pd.DataFrame({name: COLUMNS[name][0] for name in ("integer_category", "month", "offset", "uuid")})
    source = pa.Table.from_pandas(frame)
    assert restore_arrow(source, read_frame(source, "the log"), same_rows=False).to_pylist() == source.to_pylist()
