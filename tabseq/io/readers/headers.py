"""Finds the header among the first rows of a CSV file or a worksheet, and turns its cells into column names."""

import re
from collections.abc import Sequence

import polars as pl

from tabseq.errors import InputError
from tabseq.io.formulas import unescape_formulas
from tabseq.io.names import check_unique_names
from tabseq.io.readers.column_options import ColumnOptions
from tabseq.io.readers.tables import ProjectedTable, RawTable, get_batch_size

type Row = Sequence[str]

MAX_PREAMBLE_ROWS = 50
SAMPLE_ROWS = 2 * MAX_PREAMBLE_ROWS
MAX_HEADER_FIELDS = 10_000
NUMBER_OR_TIME = re.compile(r"[-+$€£(]*\.?\d[\d\s.,:/+\-TZ%)]*|.*\d[-/.:]\d+[-/.:]\d.*|\d+\W\w+\W\d+")
UNNAMED_COLUMN = re.compile(r"|Unnamed: \d+")  # pandas writes the latter after it has read an empty header cell


def find_header(rows: Sequence[Row]) -> int | None:
    """The index of the header, below any title or preamble. None if every row is blank."""
    widths = [measure_width(row) for row in rows]
    indices = [index for index, width in enumerate(widths) if width]
    if not indices:
        return None
    header = indices[0]
    for position, index in enumerate(indices[1:MAX_PREAMBLE_ROWS], start=1):
        if len(set(filter(None, rows[header])) & set(rows[index])) > 1 and not has_values(rows[header]):
            break  # the header of an appended file, so the rows above it are data
        body = indices[position + 1 :]
        wider_count = sum(widths[other] > widths[header] for other in body)
        if has_values(rows[index]):  # names such as 0 or 2024 are believed only below a title
            is_header = widths[header] == 1 < widths[index] and len(rows[header]) != 2 and wider_count > len(body) / 2
        elif widths[index] > widths[header]:
            is_header = wider_count > 0 or (not body and widths[header] == 1)
        else:
            is_separated = not widths[index - 1] or rows[header][0].startswith("#")
            is_header = is_separated and _is_better_header(rows[index], rows[header], [rows[other] for other in body])
        if is_header:
            header = index
    return header


def measure_width(row: Row) -> int:
    """The number of cells up to the last one that is not blank."""
    return next((index + 1 for index in reversed(range(len(row))) if row[index].strip(" \t\xa0\x1a\0")), 0)


def has_values(row: Row) -> bool:
    return any(NUMBER_OR_TIME.fullmatch(cell.strip()) for cell in row)


def _is_better_header(row: Row, title: Row, body: list[Row]) -> bool:
    """For a title that has as many cells as the row below it, or more."""
    if not body or measure_width(row) < 2 or not all(map(has_values, body)):
        return False
    return has_values(title) or all(len(title) != len(other) for other in body)


class TableWithVerbatim(ProjectedTable):
    """`table`, with the view of it that `get_verbatim_view` returns."""

    def __init__(self, table: ProjectedTable, verbatim: RawTable) -> None:
        super().__init__(table.table, table.source_names)
        self.verbatim = verbatim


def name_columns(
    table: RawTable, header: Row, label: str, options: ColumnOptions, untrimmed_table: RawTable | None = None
) -> RawTable:
    """`table` with the names in `header`, less the unnamed columns that are empty or are a stored row index."""
    named_table = _apply_header(table, header, label, options, is_verbatim=False)
    if not options.keeps_verbatim:
        return named_table
    verbatim = _apply_header(untrimmed_table or table, header, label, options, is_verbatim=True)
    return TableWithVerbatim(named_table, verbatim)


def _apply_header(
    table: RawTable, header: Row, label: str, options: ColumnOptions, is_verbatim: bool
) -> ProjectedTable:
    names = unescape_formulas(pl.Series([cell.strip() for cell in header], dtype=pl.String)).to_list()
    digit_count = len(str(len(names) - 1))
    columns = []
    is_leading = True
    for position, (name, source_name) in enumerate(zip(names, table.schema, strict=True)):
        is_unnamed = bool(UNNAMED_COLUMN.fullmatch(name))
        is_leading &= is_unnamed
        if not is_unnamed:
            columns.append((name, source_name))
            continue
        if not name and not (is_verbatim and position == 0):
            name = f"column{position:0{digit_count}}"
        if _matches_all_cells(table, source_name, r"^\s*$"):
            continue
        is_index = is_leading and _matches_all_cells(table, source_name, r"^\s*\d+\s*$")
        if not is_index or is_verbatim or options.keeps_index(name):
            columns.append((name, source_name))
    check_unique_names([name for name, _ in columns], label)
    return ProjectedTable(table, dict(columns))


def check_header_size(field_count: int, label: str) -> None:
    if field_count > MAX_HEADER_FIELDS:
        raise InputError(
            f"The header of {label} has {field_count:,} fields, and the limit is {MAX_HEADER_FIELDS:,}. If the file is "
            "not CSV, give it the suffix of its format, such as .json."
        )


def _matches_all_cells(table: RawTable, name: str, pattern: str) -> bool:
    batches = table.iterate_batches([name], get_batch_size(1))
    return all(batch.to_series().cast(pl.String).str.contains(pattern).all() for batch in batches)
