"""Every file format, and every directory of part files, gives the table that was written."""

import datetime as dt
import json

import duckdb
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tabseq import InputError, TabseqWarning
from tabseq.io.readers import json_files, read_frame

LOG = pl.DataFrame({"id": ["007", "b"], "at": [1, 2], "AT": [0.1234567890123, None]})
WRITERS = {
    "log.parquet": LOG.write_parquet,
    "parquet_without_suffix": LOG.write_parquet,
    "log.feather": lambda path: LOG.write_ipc(path, compression="zstd"),
    "log.arrows": LOG.write_ipc_stream,
    "log.jsonl": LOG.write_ndjson,
    "lines.json": LOG.write_ndjson,
    "array.json": lambda path: path.write_text(json.dumps(LOG.to_dicts(), indent=2), encoding="utf-16"),
    "log.XLSX": lambda path: LOG.to_pandas().to_excel(path, engine="openpyxl"),
}


def read_columns(source):
    return read_frame(source, "the log").to_dict(as_series=False)


def write_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


@pytest.mark.parametrize("name", WRITERS)
def test_format_gives_same_table(name, tmp_path):
    WRITERS[name](tmp_path / name)
    for source in (tmp_path / name, tmp_path):
        actual = read_frame(source, "the log")
        assert actual.schema == LOG.schema
        assert actual.equals(LOG)


@pytest.mark.parametrize("name", ["log.parquet", "log.feather", "log.jsonl", "array.json", "log.XLSX"])
def test_truncated_file_is_refused(name, tmp_path):
    path = tmp_path / name
    WRITERS[name](path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=f"Can't read .*{name}"):
        read_columns(path)


def test_json_keys_and_types_may_change_late(tmp_path, monkeypatch):
    monkeypatch.setattr(json_files, "BATCH_RECORDS", 2)
    records = [{"id": 1, "at": "2025-03-01", "x": 1}, {"id": 2, "x": float("nan")}, {"id": "c", "x": 1.5, "late": True}]
    (tmp_path / "log.ndjson").write_text("\n\n".join(map(json.dumps, records)))
    expected = {"id": list("12c"), "at": ["2025-03-01", None, None], "x": [1, None, 1.5], "late": [None, None, True]}
    assert read_columns(tmp_path / "log.ndjson") == expected


def test_worksheet_keeps_dates_below_title(tmp_path):
    day = dt.date(2025, 3, 1)
    evening = dt.datetime(2025, 3, 1, 18)
    table = [["id", "day", "at", "shipped"], [1, day, evening, day], [], [2, day, day, "pending"]]
    rows = [[], [None, "Sales"], [], *([None, *row] for row in table)]
    assert read_columns(write_workbook(tmp_path / "log.xlsx", sales=rows)) == {
        "id": [1, 2],
        "day": [day, day],
        "at": [evening, dt.datetime(2025, 3, 1)],
        "shipped": ["2025-03-01", "pending"],
    }


def test_worksheet_without_rows_has_its_columns(tmp_path):
    assert read_columns(write_workbook(tmp_path / "log.xlsx", sales=[["id", "at"]])) == {"id": [], "at": []}


def test_several_worksheets_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"has 2: \['March', 'April'\]"):
        read_columns(write_workbook(tmp_path / "log.xlsx", March=[["id"], [1]], April=[["id"], [2]]))


def test_parquet_of_other_writers_keeps_meaning(tmp_path):
    duckdb.connect().sql("SELECT INTERVAL 36 HOUR AS wait").write_parquet(str(tmp_path / "duckdb.parquet"))
    assert read_columns(tmp_path / "duckdb.parquet") == {"wait": [dt.timedelta(hours=36)]}
    spark_columns = {"at": [dt.datetime(9999, 12, 31)], "a.b": [1], "a": [{"b": 2}]}
    pq.write_table(pa.table(spark_columns), tmp_path / "spark.parquet", use_deprecated_int96_timestamps=True)
    assert read_columns(tmp_path / "spark.parquet") == spark_columns


@pytest.mark.parametrize("suffix", [".snappy.parquet", ".csv", ".json"])
def test_spark_directory_gives_partition_columns(suffix, tmp_path):
    writer = {".snappy.parquet": "write_parquet", ".csv": "write_csv", ".json": "write_ndjson"}[suffix]
    root = tmp_path / "_exports"
    names = ["id=x/shop=007/part-0", "id=x/shop=__HIVE_DEFAULT_PARTITION__/part-0", "id=x/shop=a%2Fb/part-0"]
    for index, name in enumerate([*names, "_temporary/0/part-0", ".staging/part-0", "id=x/.part-0", "_metadata"]):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        getattr(pl.DataFrame({"id": [f"c{index}"]}), writer)(root / (name + suffix))
    (root / "_SUCCESS").touch()
    for source in (root, root / "**" / "*", root / "**" / f"*{suffix}"):
        assert read_columns(source) == {"id": ["c0", "c1", "c2"], "shop": ["007", None, "a/b"]}
    assert read_columns(root / "_temporary") == {"id": ["c3"]}


def test_other_formats_in_directory_are_reported(tmp_path):
    LOG.write_parquet(tmp_path / "a.parquet")
    (tmp_path / "README.md").write_text("Notes")
    (tmp_path / "schema.json").write_text("{}")
    with pytest.warns(TabseqWarning, match="schema.json"):
        assert read_columns(tmp_path)["id"] == ["007", "b"]
    LOG.write_csv(tmp_path / "b.csv")
    with pytest.raises(InputError, match="several formats"):
        read_columns(tmp_path)
    assert read_columns(tmp_path / "[ab].*")["at"] == ["1", "2", "1", "2"]


def test_linked_directory_is_read_once(tmp_path):
    LOG.write_parquet(tmp_path / "2025" / "part.parquet", mkdir=True)
    (tmp_path / "latest").symlink_to(tmp_path / "2025")
    assert read_frame(tmp_path, "the log").equals(LOG)


def test_dates_and_timestamps_of_different_files_stay_distinct(tmp_path):
    pl.DataFrame({"at": [dt.date(2025, 3, 1)]}).write_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"at": [dt.datetime(2025, 3, 2)]}).to_parquet(tmp_path / "b.parquet")
    assert read_columns(tmp_path) == {"at": ["2025-03-01", "2025-03-02 00:00:00.000000"]}
