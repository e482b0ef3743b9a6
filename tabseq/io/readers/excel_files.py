"""Reads the one worksheet of an Excel or OpenDocument file."""

import fastexcel
import polars as pl

from tabseq.errors import InputError
from tabseq.io.readers.column_options import ColumnOptions
from tabseq.io.readers.headers import SAMPLE_ROWS, find_header, name_columns
from tabseq.io.readers.tables import FrameTable, RawTable

MAX_EXACT_INTEGER = 2**53
TIMESTAMP_TEXT = r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d"  # a date cell in a column that also has text


def open_excel(path: str, label: str, options: ColumnOptions) -> RawTable:
    try:
        with open(path, "rb") as file:  # by path, the format would be chosen by the suffix
            workbook = fastexcel.read_excel(file.read())
        sheet_name, rows = _find_sheet(workbook, label)
        header_index = find_header(rows) or 0
        sheet = workbook.load_sheet(sheet_name, header_row=None, skip_rows=header_index + 1, schema_sample_rows=None)
        cells = pl.DataFrame(sheet)
    except fastexcel.FastExcelError as error:
        raise InputError(f"Can't read {label} as Excel: {str(error).splitlines()[0]}") from None
    cells = pl.DataFrame([_narrow_column(column) for column in cells]).filter(~pl.all_horizontal(pl.all().is_null()))
    return name_columns(FrameTable(cells), rows[header_index], label, options)


def _find_sheet(workbook: fastexcel.ExcelReader, label: str) -> tuple[str, list[tuple[str, ...]]]:
    """The name of the only visible sheet with cells, and its first rows as text."""
    samples = {}
    for name in workbook.sheet_names:
        sheet = workbook.load_sheet(name, header_row=None, skip_rows=0, n_rows=SAMPLE_ROWS, dtypes="string")
        if sheet.visible == "visible" and sheet.width:
            samples[name] = pl.DataFrame(sheet).fill_null("").rows()
    if len(samples) != 1:
        raise InputError(
            f"{label} must have one sheet with data, but has {len(samples)}: {list(samples)}. Save one sheet as a file "
            "of its own, or pass pandas.read_excel(path, sheet_name=...)."
        )
    return samples.popitem()


def _narrow_column(column: pl.Series) -> pl.Series:
    """A worksheet stores integers as floats, and dates as timestamps at midnight."""
    if column.null_count() == len(column):
        return column.cast(pl.String)
    if column.dtype == pl.String:
        text = column.str.strip_chars().replace("", None)
        has_only_dates = text.filter(text.str.contains(TIMESTAMP_TEXT)).str.ends_with(" 00:00:00").all()
        return text.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "${1}") if has_only_dates else text
    if column.dtype.is_float() and ((column == column.floor()) & (column.abs() <= MAX_EXACT_INTEGER)).all():
        return column.cast(pl.Int64)
    if column.dtype == pl.Datetime:
        return column.dt.date() if (column == column.dt.truncate("1d")).all() else column.dt.cast_time_unit("us")
    return column
