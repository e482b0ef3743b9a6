"""Parses a CSV file once, into batches of text."""

import csv
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import batched, islice

import duckdb
import polars as pl

from tabseq.errors import InputError
from tabseq.io.formulas import unescape_formulas
from tabseq.io.paths import escape_glob
from tabseq.io.readers.column_options import ColumnOptions
from tabseq.io.readers.concatenation import concatenate_tables
from tabseq.io.readers.csv_dialects import SAMPLE_CHARACTERS, Dialect, detect_dialect, iterate_rows
from tabseq.io.readers.encodings import UTF8, detect_encoding, detect_wide_encoding, make_decoding_error
from tabseq.io.readers.headers import measure_width, name_columns
from tabseq.io.readers.spool import Spool
from tabseq.io.readers.tables import FrameTable, RawTable, get_batch_size
from tabseq.io.sql import open_connection, quote_literal, reserve_column_memory

PYTHON_BATCH_ROWS = 20_000  # Python's strings take several times the memory of Arrow's


def open_csv(path: str, label: str, spool: Spool, options: ColumnOptions) -> RawTable:
    """DuckDB scans a regular file. It would refuse or misread any other, which Python's slower parser reads."""
    if detect_wide_encoding(path, label) is None:
        with suppress(UnicodeDecodeError, _IrregularFileError):
            dialect = _read_dialect(path, UTF8, label)
            return _store_table(_scan_regular_file(path, dialect), dialect, label, spool, options)
    encoding = detect_encoding(path, label)
    try:
        dialect = _read_dialect(path, encoding, label)
        return _store_table(_scan_irregular_file(path, encoding, dialect), dialect, label, spool, options)
    except UnicodeDecodeError as error:
        raise make_decoding_error(error, label) from None
    except csv.Error as error:
        raise InputError(f"Can't read {label} as CSV: {error}. Correct that line.") from None


class _IrregularFileError(Exception):
    """The file has a preamble, ragged rows, mixed line ends, stray quotes, or an encoding other than UTF-8."""


def _read_dialect(path: str, encoding: str, label: str) -> Dialect:
    with open(path, encoding=encoding, newline="") as file:
        return detect_dialect(file.read(SAMPLE_CHARACTERS), label)


def _get_text_schema(dialect: Dialect) -> pl.Schema:
    return pl.Schema({f"field{position}": pl.String for position in range(len(dialect.header))})


def _scan_regular_file(path: str, dialect: Dialect) -> Iterator[pl.DataFrame]:
    if dialect.header_index or not dialect.header:
        raise _IrregularFileError
    names = _get_text_schema(dialect).names()
    quote = quote_literal(dialect.quote)
    query = (
        f"FROM read_csv({quote_literal(escape_glob(path))}, auto_detect = false, header = true, strict_mode = true, "
        f"delim = {quote_literal(dialect.separator)}, quote = {quote}, escape = {quote}, compression = 'none', "
        f"hive_partitioning = false, columns = {dict.fromkeys(names, 'VARCHAR')})"
    )
    try:
        with open_connection() as connection, reserve_column_memory(len(names)):
            yield from map(pl.DataFrame, connection.sql(query).to_arrow_reader(get_batch_size(len(names))))
    except (InputError, OSError, duckdb.Error):  # in the middle of a result, an error arrives as an OSError
        raise _IrregularFileError from None


def _scan_irregular_file(path: str, encoding: str, dialect: Dialect) -> Iterator[pl.DataFrame]:
    schema = _get_text_schema(dialect)
    with open(path, encoding=encoding, newline="") as file:
        rows = islice(iterate_rows(file, dialect), dialect.header_index + bool(schema), None)
        batch_size = min(get_batch_size(len(schema)), PYTHON_BATCH_ROWS)
        for batch in batched(_pad_rows(rows, len(schema)), batch_size):
            yield pl.DataFrame(list(zip(*batch, strict=True)), schema, orient="col")


def _pad_rows(rows: Iterable[tuple[int, list[str]]], field_count: int) -> Iterator[list[str]]:
    for line_number, row in rows:
        if len(row) == field_count:
            yield row
            continue
        width = measure_width(row)
        if width > field_count:
            raise csv.Error(f"line {line_number} has {width} fields, but the header has {field_count}: {row[:12]}")
        if width:
            yield row[:field_count] + [""] * (field_count - len(row))


def _store_table(
    batches: Iterable[pl.DataFrame], dialect: Dialect, label: str, spool: Spool, options: ColumnOptions
) -> RawTable:
    parts = []
    untrimmed_parts = []
    for batch in batches:
        parts.append(spool.store_batch(_clean_batch(batch, dialect, is_verbatim=False)))
        if options.keeps_verbatim:
            untrimmed_parts.append(spool.store_batch(_clean_batch(batch, dialect, is_verbatim=True)))
    table = concatenate_tables(parts or [FrameTable(_get_text_schema(dialect).to_frame())])
    untrimmed_table = concatenate_tables(untrimmed_parts) if untrimmed_parts else None
    return name_columns(table, dialect.header, label, options, untrimmed_table)


def _clean_batch(batch: pl.DataFrame, dialect: Dialect, is_verbatim: bool) -> pl.DataFrame:
    """Trim and unescape the cells. Skip blank rows, and the headers of other files that were appended to this one."""
    trimmed = pl.DataFrame([_nullify_empty(column.str.strip_chars()) for column in batch])
    cells = pl.DataFrame([_nullify_empty(column) for column in batch]) if is_verbatim else trimmed
    last_column = trimmed.to_series(-1)
    if last_column.has_nulls() or (last_column == dialect.header[-1].strip()).any():
        is_blank = pl.all_horizontal(pl.all().is_null())
        is_header = pl.all_horizontal(
            pl.col(name).fill_null("").str.strip_prefix("\ufeff") == cell.strip()
            for name, cell in zip(batch.columns, dialect.header, strict=True)
        )
        cells = cells.filter(~trimmed.select(is_blank | (is_header & (batch.width > 1))).to_series())
    return pl.DataFrame([unescape_formulas(column) for column in cells])


def _nullify_empty(column: pl.Series) -> pl.Series:
    is_empty = column == ""
    return column.set(is_empty.fill_null(False), None) if is_empty.any() else column
