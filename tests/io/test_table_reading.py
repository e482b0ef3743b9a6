"""A file's text becomes numbers and times only where no cell is lost."""

import datetime as dt

import polars as pl
import pytest

from tabseq.io.table_reading import read_table
from tabseq.io.types import TimeType
from tabseq.io.typing.time_text import DayOrder
from tabseq.io.typing.times import TimeFormat


def read_column(cells, directory, **options):
    (directory / "log.csv").write_text("".join(f"a;{cell}\n" for cell in ["value", *cells]))
    return read_table(directory / "log.csv", **options)["value"]


@pytest.mark.parametrize(
    ("cells", "dtype", "expected"),
    [
        (["1", "NA", "-3"], pl.Int64, [1, None, -3]),
        (["1,5", "1.200,25"], pl.Float64, [1.5, 1200.25]),
        (["True", "false", ""], pl.Boolean, [True, False, None]),
    ],
)
def test_numbers_get_narrowest_type(cells, dtype, expected, tmp_path):
    actual = read_column(cells, tmp_path)
    assert actual.dtype == dtype
    assert actual.to_list() == expected


@pytest.mark.parametrize(
    "cells", [["1", "2", "not run"], ["007", "7"], [str(2**70), "1"], [str(2**60 + 1), "1.5", "2"]]
)
def test_numbers_with_other_cells_stay_text(cells, tmp_path):
    assert read_column(cells, tmp_path).to_list() == cells


@pytest.mark.parametrize("cells", [["2025-03-01", "2025-03-01 08:00"], ["2025-03-01 08:00:00.123456789"]])
def test_times_that_would_lose_precision_stay_text(cells, tmp_path):
    assert read_column(cells, tmp_path, time_names=["value"]).to_list() == cells


def test_fitted_formats_settle_ambiguous_file(tmp_path):
    time_formats = {"Value": TimeFormat(TimeType.NAIVE, DayOrder.DAY_FIRST)}
    actual = read_column(["03/04/2025"], tmp_path, time_names=["value"], time_formats=time_formats)
    assert actual.to_list() == [dt.date(2025, 4, 3)]
    assert read_column(["1.250"], tmp_path, decimal_mark=",").to_list() == [1250]


def test_parquet_strings_keep_their_type_unless_times(tmp_path):
    table = pl.DataFrame({"at": ["2025-03-01"], "version": ["1.10"]})
    table.write_parquet(tmp_path / "shop=7" / "part.parquet", mkdir=True)
    assert read_table(tmp_path, time_names=["at"]).rows() == [(dt.date(2025, 3, 1), "1.10", 7)]
