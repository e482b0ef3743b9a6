"""The cells of --rows reach the output as they went in, and the label gets its type."""

from pathlib import Path

import pandas as pd
import polars as pl
import pytest

import tabseq
from tabseq.cli.inputs import read_rows_file
from tabseq.io.table_writing import write_tables

EVENTS = tabseq.Events(None, entity="id", time="at")
LINES = [
    '"",id,as_of,phone,version,code,rate,zip,cost,note',
    "0,007,13/01/2025,+447700900123,1.10,12E3,5%,01234,2.50, NA ",
    "1,8,14/01/2025,+447700900456,1.1,7E1,9%,12345,NA,'=1+1",
]


@pytest.fixture(autouse=True)
def enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_lines(lines, label=None):
    Path("rows.csv").write_text("\n".join(lines))
    return read_rows_file("rows.csv", EVENTS, "as_of", label=label)[0]


def write_output(rows, name):
    tables = rows.restore_cells(rows.table.with_columns(feature=1).iter_slices(1), Path(name), None)
    write_tables(tables, Path(name), Path(name), rows.pandas_source)
    return Path(name)


def test_csv_output_repeats_cells():
    rows = read_lines(LINES)
    assert rows.table.columns[0] == "id"
    expected = [LINES[0] + ",feature", LINES[1] + ",1", LINES[2] + ",1"]
    assert write_output(rows, "out.csv").read_text().splitlines() == expected


def test_csv_output_does_not_read_rows_again():
    for day in (1, 2):
        Path(f"day={day}").mkdir()
        Path(f"day={day}/rows.csv").write_text("\n".join([LINES[0], LINES[day]]))
    rows, _ = read_rows_file("day=*/rows.csv", EVENTS, "as_of")
    for path in Path().glob("day=*/rows.csv"):
        path.unlink()
    assert rows.table["note"].to_list() == ["NA", "=1+1"]
    expected = [LINES[0] + ",day,feature", LINES[1] + ",1,1", LINES[2] + ",2,1"]
    assert write_output(rows, "out.csv").read_text().splitlines() == expected


def test_parquet_output_has_types_where_nothing_is_lost():
    actual = pl.read_parquet(write_output(read_lines(LINES), "out.parquet"))
    assert actual.schema["as_of"] == pl.Date
    assert actual["cost"].to_list() == [2.5, None]
    assert actual.drop("as_of", "cost").row(0) == ("007", "+447700900123", "1.10", "12E3", "5%", "01234", "NA", 1)


def test_pandas_types_pass_through_parquet():
    frame = pd.DataFrame({"id": [1], "as_of": pd.PeriodIndex(["2025-01"], freq="M"), "code": ["1"]}, index=[5])
    frame.to_parquet("rows.parquet")
    rows, _ = read_rows_file("rows.parquet", EVENTS, "as_of")
    actual = pd.read_parquet(write_output(rows, "out.parquet"))
    pd.testing.assert_frame_equal(actual.drop(columns="feature"), frame.reset_index(drop=True))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "0", "NA"], [1, 0, None]),
        (["1,5", "2,25"], [1.5, 2.25]),
        (["TRUE", "FALSE"], [True, False]),
        (["01", "02"], ["01", "02"]),
        (["None", "Mild", "N/A"], ["None", "Mild", None]),
    ],
)
def test_label_is_typed(cells, expected):
    _, y = read_lines(["id;y", *(f"a;{cell}" for cell in cells)], "y").split_label("y")
    assert y.equals(pl.Series(expected), check_dtypes=True)


def test_numeric_label_with_remark_is_refused():
    with pytest.raises(tabseq.InputError, match="also 'unknown'"):
        read_lines(["id,y", "a,1", "b,0", "c,unknown"], "y").split_label("y")


def test_decimal_mark_of_label_applies_to_features():
    X, _ = read_lines(["id;income;y", "a;1.250;0,5", "b;2.500;1,75", "c;3;2,5"], "y").split_label("y")
    assert X["income"].to_list() == [1250, 2500, 3]
