"""Finds the separator, the quoting and the header of a CSV file, and splits its text into rows."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from tabseq.errors import InputError
from tabseq.io.readers.headers import SAMPLE_ROWS, Row, check_header_size, find_header, measure_width

SAMPLE_CHARACTERS = 1 << 21
MAX_FIELD_CHARACTERS = 1 << 24
SEPARATORS = "\t;,|`"  # a tie goes to the earlier one, as commas are also decimal marks
SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t]*[\r\n]', re.IGNORECASE)  # Excel's convention


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str = '"'
    header: Row = ()
    header_index: int = 0  # the number of rows above the header


def detect_dialect(sample: str, label: str) -> Dialect:
    """`sample` is the first `SAMPLE_CHARACTERS` of a file. An empty file gives an empty header."""
    lines = list(islice(io.StringIO(sample, newline=""), 10 * SAMPLE_ROWS))
    if len(sample) == SAMPLE_CHARACTERS and len(lines) == 1:
        raise InputError(
            f"The first line of {label} has over {SAMPLE_CHARACTERS:,} characters, so it is no header. If the file is "
            "not CSV, give it the suffix of its format, such as .json."
        )
    declaration = SEPARATOR_LINE.match(sample)
    if declaration:
        lines[0] = "\n"
    separators = declaration[1] if declaration else [mark for mark in SEPARATORS if any(mark in line for line in lines)]
    candidates = [_score_dialect(lines, Dialect(separator)) for separator in separators]
    score, dialect = max(candidates, key=lambda candidate: candidate[0], default=((0, 0), Dialect(",")))
    if not score[0] and not declaration:
        _, dialect = _score_dialect(lines, Dialect(","))
    if _has_single_quotes(lines, dialect):
        _, dialect = _score_dialect(lines, replace(dialect, quote="'"))
    check_header_size(len(dialect.header), label)
    return dialect


def iterate_rows(lines: Iterable[str], dialect: Dialect) -> Iterator[tuple[int, list[str]]]:
    """Each row with the number of its first line. A quote that would swallow other lines raises `csv.Error`."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD_CHARACTERS))
    row_lines: list[str] = []

    def record_lines() -> Iterator[str]:
        for line in lines:
            row_lines.append(line)
            yield line

    reader = csv.reader(record_lines(), delimiter=dialect.separator, quotechar=dialect.quote, strict=True)
    padded_quote = f"{dialect.separator} {dialect.quote}"
    while True:
        line_number = reader.line_num + 1
        row_lines.clear()
        try:
            row = next(reader)
            if padded_quote in row_lines[0] and any(cell.startswith(padded_quote[1:]) for cell in row):
                row = _split_irregular_line("".join(row_lines), dialect)
        except StopIteration:
            return
        except csv.Error as error:
            if len(row_lines) > 1 or "end of data" in str(error):
                raise csv.Error(f"a quote on line {line_number} is not closed: {row_lines[0][:80]!r}") from None
            row = _split_irregular_line(row_lines[0], dialect)
        yield line_number, row


def _split_irregular_line(line: str, dialect: Dialect) -> list[str]:
    """A line with spaces or other text beside its quotes, or with quotes that a backslash escapes, as Spark's are."""
    escape = "\\" if "\\" + dialect.quote in line else None
    reader = csv.reader(
        [line], delimiter=dialect.separator, quotechar=dialect.quote, escapechar=escape, skipinitialspace=True
    )
    row = next(reader)
    if row[-1].endswith(("\n", "\r")):
        raise csv.Error(f"a quote is not closed: {line[:80]!r}")
    return row


def _read_sample_rows(lines: list[str], dialect: Dialect) -> list[list[str]]:
    rows = []
    with suppress(csv.Error):  # the sample may end inside quotes, and the full scan reports real errors
        for _, row in islice(iterate_rows(lines, dialect), SAMPLE_ROWS):
            rows.append(row)
    return rows


def _score_dialect(lines: list[str], dialect: Dialect) -> tuple[tuple[int, int], Dialect]:
    """The number of rows that the separator splits and the header's width, with the dialect and its header."""
    rows = _read_sample_rows(lines, dialect)
    index = find_header(rows)
    if index is None:
        return (0, 0), dialect
    header = rows[index]
    split_count = sum(len(row) > 1 for row in rows[index:]) if len(header) > 1 else 0
    return (split_count, measure_width(header)), replace(dialect, header=header, header_index=index)


def _has_single_quotes(lines: list[str], dialect: Dialect) -> bool:
    """Apostrophes are quotes only if they enclose every cell of some column."""
    if any('"' in line for line in lines):
        return False
    body = [row for row in _read_sample_rows(lines, dialect)[dialect.header_index + 1 :] if measure_width(row)]
    return any(all(re.fullmatch("'.*'", cell) for cell in column) for column in zip(*body, strict=False))
