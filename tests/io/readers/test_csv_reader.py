"""A CSV file in any ordinary dialect gives the same cells, or an error that names the line."""

import csv
import gzip
import io
import json
import lzma
import zipfile

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tabseq import InputError
from tabseq.io.readers import open_table, read_frame, spool, tables

CLEAN = "id,at,cost\nNA,2025-03-01,1.5\n007,2025-03-02,\nCafé,2025-03-03,4\n"
EXPECTED = {"id": ["NA", "007", "Café"], "at": ["2025-03-01", "2025-03-02", "2025-03-03"], "cost": ["1.5", None, "4"]}
LINES = CLEAN.splitlines()
EQUIVALENT_TEXT = {
    "clean": CLEAN,
    "no final line end": CLEAN.rstrip(),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "Windows then Unix": CLEAN.replace("\n", "\r\n", 2),
    "Unix then Windows": CLEAN.replace("4\n", "4\r\n"),
    "doubled carriage returns": CLEAN.replace("\n", "\r\r\n"),
    "line of spaces": CLEAN.replace("\n007", "\n  \n007"),
    "blank rows": "\n" + CLEAN.replace("\n007", "\n\n,,\n , ,\n007") + "\x1a",
    "short row": CLEAN.replace(",\n", "\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in rows": LINES[0] + "\n" + ",\n".join(LINES[1:]),
    "padding": CLEAN.replace(",", " , "),
    "space before quotes": CLEAN.replace(",2025-03-02", ', "2025-03-02"').replace(",\n", "\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "declared separator": "sep=;\n" + CLEAN.replace(",", ";"),
    "single quotes": "".join("'" + line.replace(",", "','") + "'\n" for line in LINES),
    "title": "Sales, by day\n\n" + CLEAN,
    "title with another separator": "Sales, by day\n" + CLEAN.replace(",", ";"),
    "padded title": "Sales,,\n,,\n" + CLEAN,
    "title as wide as the header": "Sales,exported,2025-04-01\n\n" + CLEAN,
    "preamble": 'Statement for:,Account 12-345\nBalance,"1,020.50"\n\n' + CLEAN,
    "comment": "# sales, by day, in euros, before tax\n" + CLEAN,
    "appended file": CLEAN.replace("\n007", "\nid,at,cost\n007"),
    "pandas index": "".join(f"{index},{line}\n" for index, line in zip(["", 0, 5, 2], LINES, strict=True)),
    "R index": "".join(f'"{index}",{line}\n' for index, line in zip(["", 1, 2, 3], LINES, strict=True)),
}
INVALID_TEXT = {
    "line 3 has 4 fields, but the header has 3": CLEAN.replace("007", "Lee, A").replace(",\n", ",2\n"),
    "line 2 has 3 fields, but the header has 2": CLEAN.replace("id,", ""),
    "line 5 has 4 fields": CLEAN + "id,at,cost,shop\nb,2025-03-04,1,x\n",
    "quote on line 3 is not closed": CLEAN.replace(",\n", ',"2\n'),
    "quote on line 2 is not closed": CLEAN.replace("1.5", '"Big').replace(",4", ',"Small'),
    "'id' appears 2 times": CLEAN.replace("cost", "id"),
    "18,000 fields": json.dumps([{"id": index, "at": index, "cost": 1} for index in range(6000)]),
    "is no header": "x" * 3_000_000,
    "is empty": "",
}


def read_content(content, directory, name="log.csv"):
    (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_frame(directory / name, "the log").to_dict(as_series=False)


@pytest.mark.parametrize("variant", EQUIVALENT_TEXT)
def test_dialect_gives_same_cells(variant, tmp_path):
    assert read_content(EQUIVALENT_TEXT[variant], tmp_path) == EXPECTED


@pytest.mark.parametrize("message", INVALID_TEXT)
def test_invalid_file_is_refused(message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_content(INVALID_TEXT[message], tmp_path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id,genre\na,'80s\nb,kids'\n", {"id": ["a", "b"], "genre": ["'80s", "kids'"]}),
        ('id,size\na,5" disk\nb,3" disk\n', {"id": ["a", "b"], "size": ['5" disk', '3" disk']}),
        ('id,note\na,"x \\"y, z\\""\n', {"id": ["a"], "note": ['x "y, z"']}),
        ("id;cost, EUR\na;1,5\nb;2,5\n", {"id": ["a", "b"], "cost, EUR": ["1,5", "2,5"]}),
        ("id,0,tags\na,1,x|y|z\nb,2,x|y|z\n", {"id": ["a", "b"], "0": ["1", "2"], "tags": ["x|y|z", "x|y|z"]}),
        ("AT,at\n1,2\n", {"AT": ["1"], "at": ["2"]}),
        ("id\na\n\nid\n", {"id": ["a", "id"]}),
        ("id,at\n", {"id": [], "at": []}),
        (",cost\nann,1\n", {"column0": ["ann"], "cost": ["1"]}),
    ],
)
def test_cells_are_not_mistaken_for_syntax(text, expected, tmp_path):
    assert read_content(text, tmp_path) == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_encoding_gives_same_cells(encoding, tmp_path):
    assert read_content(CLEAN.encode(encoding), tmp_path) == EXPECTED


@pytest.mark.parametrize(
    ("encoding", "value"),
    [
        *[("cp1252", value) for value in ("São João", "promoção", "Hélène Noël", "£5", "€5", "°C µg", "Ærø", "Größe")],
        ("cp1250", "Příliš žluťoučký kůň"),
        ("cp1251", "Москва магазин"),
        ("cp932", "コンビニ 東京都"),
    ],
)
def test_windows_code_page_is_detected(encoding, value, tmp_path):
    assert read_content(f"id,name\n1,{value}\n2,{value}\n".encode(encoding), tmp_path)["name"] == [value] * 2


def test_mixed_encodings_are_refused(tmp_path):
    with pytest.raises(InputError, match="mixes text encodings"):
        read_content((CLEAN + LINES[-1] + "\n").encode() + LINES[-1].encode("cp1252"), tmp_path)


@pytest.mark.parametrize(
    ("last_line", "expected"), [(b'"Lee, A",1', "Lee, A"), (b"Caf\xe9,1", "Café"), (b"z", "z"), (b"z,1\r\n", "z")]
)
def test_late_irregularity_keeps_every_row(last_line, expected, tmp_path):
    actual = read_content(b"id,note\n" + (b"a," + b"x" * 100 + b"\n") * 22_000 + last_line, tmp_path)
    assert actual["id"] == ["a"] * 22_000 + [expected]


def test_compressed_files_give_same_cells(tmp_path):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        writer.writestr("log.csv", CLEAN)
    assert read_content(archive.getvalue(), tmp_path, "log.zip") == EXPECTED
    assert read_content(lzma.compress(CLEAN.encode()), tmp_path, "log.csv.xz") == EXPECTED
    assert read_content(gzip.compress(CLEAN.encode("utf-16")), tmp_path, "log.csv.gz") == EXPECTED


@settings(max_examples=60)
@given(st.lists(st.tuples(st.text('a,;"\n é', max_size=5), st.sampled_from(["\n", "\r\n", "\r"])), max_size=6))
def test_written_cells_are_read_back(tmp_path_factory, rows):
    text = io.StringIO(newline="")
    text.write("id,note,at\n")
    for index, (note, line_end) in enumerate(rows):
        csv.writer(text, lineterminator=line_end).writerow([index, note, 1])
    actual = read_content(text.getvalue(), tmp_path_factory.mktemp("csv"))
    assert actual["note"] == [note.strip() or None for note, _ in rows]


def test_required_index_column_is_kept(tmp_path):
    (tmp_path / "log.csv").write_text(EQUIVALENT_TEXT["pandas index"], encoding="utf-8")
    assert read_frame(tmp_path / "log.csv", "the log", required_names=["column0"])["column0"].to_list() == list("052")


def test_file_larger_than_memory_limit_is_scanned_repeatedly(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "MAX_MEMORY_BYTES", 100_000)
    monkeypatch.setattr(tables, "BATCH_CELLS", 4000)
    expected = pl.DataFrame({"id": range(10_000), "note": "text"}).cast(pl.String)
    expected.write_csv(tmp_path / "log.csv")
    with open_table(tmp_path / "log.csv", "the log") as table:
        assert table.row_count == len(expected)
        next(table.iterate_batches(["note"], 10))
        batches = list(table.iterate_batches(["note", "id"], 1500))
    assert max(map(len, batches)) <= 1500
    assert pl.concat(batches).equals(expected["note", "id"])
