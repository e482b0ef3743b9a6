"""Ids and categories have one spelling, whatever their dtype."""

import datetime as dt
import json
from decimal import Decimal

import duckdb
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tabseq.io.typing.text import TextFormat, convert_text, infer_category_format, infer_id_format

TIMESTAMPS = pl.Series([dt.datetime(2024, 1, 10), dt.datetime(2024, 1, 1, 1, 1, 10, 500), None])
TYPED_COLUMNS = [
    pl.Series([1.5, 1e-5, 1.234e-7, 1.5e20, 1e15 + 0.5, float("-inf"), None]),
    pl.Series([0.1, 1e-5, 1234567.5], dtype=pl.Float32),
    pl.Series([Decimal("1.50"), Decimal("-0.05"), None]),
    pl.Series([True, False, None]),
    pl.Series([2**64 - 1], dtype=pl.UInt64),
    pl.Series(["a", None], dtype=pl.Categorical),
    TIMESTAMPS,
    TIMESTAMPS.dt.date(),
    TIMESTAMPS.dt.time(),
    TIMESTAMPS.dt.replace_time_zone("Asia/Tokyo"),
    pl.Series([1234567890123456780]).cast(pl.Datetime("ns")),
    pl.Series([dt.timedelta(hours=26), dt.timedelta(seconds=-1.5), dt.timedelta(0), None]),
    pl.Series([b"ab\x00\xff\\\"'"]),
    pl.Series([[1, None], None]),
    pl.Series([{"a": True, "b": "x"}]),
]


@pytest.mark.parametrize("column", TYPED_COLUMNS, ids=lambda column: str(column.dtype))
def test_text_equals_sql_cast(column):
    with duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'UTC'")
        relation = connection.from_arrow(column.to_frame("value").to_arrow())
        expected = [text for (text,) in relation.select("value::VARCHAR").fetchall()]
    assert convert_text(column, TextFormat()).to_list() == expected


@given(st.lists(st.none() | st.integers(-(2**53), 2**53), min_size=1), st.sampled_from([1, 70]))
def test_integers_have_one_spelling(integers, repeat_count):
    column = pl.Series("id", integers * repeat_count, dtype=pl.Int64)
    text = column.cast(pl.String)
    floats = column.cast(pl.Float64).fill_null(float("nan"))
    for variant in (column.cast(pl.Int128), floats, column.cast(pl.Decimal(38, 2)), (text + ".0").fill_null("")):
        assert convert_text(variant, TextFormat()).equals(text, check_names=True, check_dtypes=True)


def test_other_text_is_unchanged():
    values = ["007", "007.0", " 7 ", "1.50", "v1.0", "NA"]
    assert convert_text(pl.Series(values), TextFormat()).to_list() == values


def test_half_floats_are_converted():
    assert convert_text(pl.Series([2, 0.1, None], dtype=pl.Float16), TextFormat()).to_list() == ["2", "0.1", None]


@pytest.mark.parametrize(
    ("infer_format", "values", "expected"),
    [
        (infer_id_format, ["MZ", "NA", "NB"], ["MZ", "NA", "NB"]),
        (infer_id_format, ["NA"], ["NA"]),
        (infer_id_format, ["501.0", "NA", "501", r"\N"], ["501", None, "501", None]),
        (infer_category_format, ["EU", "NA", "APAC", "NULL"], ["EU", "NA", "APAC", None]),
        (infer_category_format, ["M", "F", "NA"], ["M", "F", None]),
        (infer_category_format, ["mild", "None", "none", "<NA>"], ["mild", "None", "none", None]),
        (infer_category_format, ["1", "None"], ["1", None]),
        (infer_category_format, ["250.0", "250.00", "250"], ["250.0", "250.00", "250"]),
    ],
)
def test_inferred_format_decides_missing_values(infer_format, values, expected):
    text_format = infer_format(pl.Series(values))
    restored_format = TextFormat.from_spec(json.loads(json.dumps(text_format.to_spec())))
    assert restored_format == text_format
    assert convert_text(pl.Series(values * 70), restored_format).to_list() == expected * 70
    assert convert_text(pl.Series(values), restored_format).to_list() == expected
