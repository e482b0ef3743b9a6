"""Text in CSV output never becomes a spreadsheet formula, and tabseq reads it back unchanged."""

import csv

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from synthetic_logs import compute_lags
from tabseq.io.table_reading import read_table
from tabseq.io.table_writing import write_tables

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", " =1", "\n=1", "-inf", "\uff1d1", '=T("a,b")', "'=1"]
PLAIN_TEXT = ["-5", "+1.5", "-.5", "-1e-3", "-1,200.50", "-5%", "-$5", "a=1", "'a", "1-2"]


def write_table(table, path):
    write_tables(table.iter_slices(5), path, path)
    return path


def read_cells(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(FORMULAS + PLAIN_TEXT)])
def test_formulas_are_escaped_and_numbers_are_not(dtype, tmp_path):
    table = pl.DataFrame({"=name": pl.Series([*FORMULAS, *PLAIN_TEXT, None], dtype=dtype), "-1": -2.5})
    header, *rows = read_cells(write_table(table, tmp_path / "out.csv"))
    assert header == ["'=name", "-1"]
    escaped_formulas = ["'" + formula for formula in FORMULAS]
    assert rows == [[text, "-2.5"] for text in [*escaped_formulas, *PLAIN_TEXT, ""]]
    assert pl.read_parquet(write_table(table, tmp_path / "out.parquet")).equals(table)


@given(st.lists(st.text("'=-@1a,\"", min_size=1, max_size=5), min_size=1, max_size=8))
def test_reading_reverses_escaping(tmp_path_factory, values):
    table = pl.DataFrame({"@text": values, "'=other": values[::-1], "number": -1})
    path = write_table(table, tmp_path_factory.mktemp("csv") / "out.csv")
    assert read_table(path, text_names=["@text", "'=other"]).to_dict(as_series=False) == table.to_dict(as_series=False)


def test_ids_and_categories_match_after_round_trip(tmp_path):
    log = pl.DataFrame({"id": ["=a", "-b", "'=a"] * 4, "t": range(12), "+kind": ["@x", "=y"] * 6})
    X = pl.DataFrame({"id": ["=a", "-b", "'=a"], "cutoff": 20})
    actual = compute_lags(write_table(log, tmp_path / "log.csv"), X)
    assert actual["lag_count"].to_list() == [4, 4, 4]
    assert actual.equals(compute_lags(log, X))
