"""Numbers have the same value in every dtype and spelling."""

import datetime as dt
import math
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tabseq import InputError
from tabseq.io.typing.numbers import convert_numbers, infer_decimal_mark

LABEL = "Column 'cost' of the log"
SPELLINGS = [
    lambda number: f"{number}",
    lambda number: f" {number:+,} ",
    lambda number: f"${number:,}",
    lambda number: f"{number:,} €".replace(",", "\u00a0").replace("-", "\u2212"),
    lambda number: f"{number:,}".replace(",", "'"),
    lambda number: f"(${-number:,})" if number < 0 else f"{number:,}",
    lambda number: f"{-number:,}-" if number < 0 else f"{number:,}",
    lambda number: f"{number:E}",
    lambda number: f"{number}".translate({ord(digit): ord(digit) + 0xFEE0 for digit in "0123456789"}),  # full width
]


@given(st.lists(st.decimals(-(10**9), 10**9, places=2), min_size=1, max_size=5), st.sampled_from(".,"))
def test_text_equals_typed_column(numbers, decimal_mark):
    texts = [spell(number) for spell in SPELLINGS for number in numbers]
    if decimal_mark == ",":
        texts = [text.translate(str.maketrans(".,", ",.")) for text in texts]
    column = pl.Series(texts)
    assert infer_decimal_mark({LABEL: column}, None) == decimal_mark
    values, remarks = convert_numbers(column, decimal_mark, LABEL)
    assert values.to_list() == convert_numbers(pl.Series(numbers * len(SPELLINGS)), None, LABEL).values.to_list()
    assert len(remarks) == 0


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pl.Series([math.nan, math.inf, -1e300, None]), [None, 1e30, -1e30, None]),
        (pl.Series(["NaN", "inf", "NA", " ", "None", None]), [None, 1e30, None, None, None, None]),
        (pl.Series(["5%", "(5 %)", "TRUE", "false", "$.50", "1,23,456"]), [0.05, -0.05, 1, 0, 0.5, 123456]),
        (pl.Series(["1 days 02:00:00", "-1 days +23:59:59.5", "P0DT0H1M0S"]), [93600, -0.5, 60]),
        (pl.Series([dt.timedelta(milliseconds=1500), None], dtype=pl.Duration("ns")), [1.5, None]),
        (pl.Series([True, False]), [1, 0]),
        (pl.Series([1.5], dtype=pl.Float16), [1.5]),
        (pl.Series([2**80], dtype=pl.Int128), [2.0**80]),
        (pl.Series([Decimal("0.10")]), [0.1]),
        (pl.Series(["7"], dtype=pl.Categorical), [7]),
        (pl.Series([None]), [None]),
        (pl.Series([None], dtype=pl.Date), [None]),
    ],
)
def test_column_is_converted(column, expected):
    values, remarks = convert_numbers(column.alias("cost"), None, LABEL)
    assert values.equals(pl.Series("cost", expected, dtype=pl.Float64), check_names=True, check_dtypes=True)
    assert len(remarks) == 0


def test_clip_can_be_disabled():
    assert convert_numbers(pl.Series([1e300, math.nan]), None, LABEL, clip=False).values.to_list() == [1e300, None]


def test_remarks_are_null_and_reported():
    expected = ["not run", "<0.5", "--5", "1,5", "1-2", "(5", "12 kg", "not run"]
    values, remarks = convert_numbers(pl.Series(["1.5", "NA", *expected]), ".", LABEL)
    assert values.drop_nulls().to_list() == [1.5]
    assert remarks.to_list() == expected


def test_dates_are_refused():
    with pytest.raises(InputError, match="'cost' of the log has type Date"):
        convert_numbers(pl.Series([dt.date(2025, 3, 1)]), None, LABEL)


@pytest.mark.parametrize(
    ("values", "fitted", "expected"),
    [
        (["1.250"], ",", ","),
        (["1.250"], None, None),
        (["1.5"], ",", "."),
        (["0,125"], ".", ","),
        (["1,234"], ".", "."),
        (["1,234", "1.234,5"], None, ","),
        (["1,5", "a", "b"], None, None),
        (["7", "NA"], ",", ","),
    ],
)
def test_evidence_wins_over_fitted_mark(values, fitted, expected):
    assert infer_decimal_mark({LABEL: pl.Series(values)}, fitted) == expected


def test_ambiguous_comma_needs_another_column():
    samples = {LABEL: pl.Series(["2", "1,200"])}
    with pytest.raises(InputError, match=r"'cost' of the log holds '1,200'.*decimals or thousands"):
        infer_decimal_mark(samples, None)
    assert infer_decimal_mark(samples | {"other": pl.Series(["0,5"])}, None) == ","
