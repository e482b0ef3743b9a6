"""Parses JSON records: one on each line, or an array of them."""

import json
from collections.abc import Iterator
from itertools import batched
from typing import IO

import polars as pl

from tabseq.errors import InputError
from tabseq.io.frames import PLACEHOLDER_TYPE
from tabseq.io.readers.column_options import ColumnOptions
from tabseq.io.readers.concatenation import concatenate_tables
from tabseq.io.readers.encodings import detect_encoding, make_decoding_error
from tabseq.io.readers.spool import Spool
from tabseq.io.readers.tables import FrameTable, RawTable, collect_table

BATCH_RECORDS = 20_000


def open_json(path: str, label: str, spool: Spool) -> RawTable:
    """Values are converted like pandas' objects. Other parsers guess dates, or refuse NaN or mixed types."""
    try:
        with open(path, encoding=detect_encoding(path, label)) as file:
            batches = batched(_iterate_records(file, label), BATCH_RECORDS)
            parts = [spool.store_batch(_convert_records(records, label)) for records in batches]
    except UnicodeDecodeError as error:
        raise make_decoding_error(error, label) from None
    return concatenate_tables(parts or [FrameTable(pl.DataFrame())])


def _iterate_records(file: IO[str], label: str) -> Iterator[object]:
    is_array = file.read(1024).lstrip().startswith("[")
    file.seek(0)
    for line_index, text in enumerate([file.read()] if is_array else file):
        if text.isspace():
            continue
        try:
            value = json.loads(text.rstrip())
        except json.JSONDecodeError as error:
            raise InputError(
                f"Can't read {label} as JSON: {error.msg} on line {line_index + error.lineno}. It must have one object "
                "on each line, or one array of objects."
            ) from None
        yield from value if is_array else [value]


def _convert_records(records: tuple[object, ...], label: str) -> pl.DataFrame:
    import pandas as pd

    from tabseq.io.readers.pandas_tables import open_pandas_table

    for record in records:
        if not isinstance(record, dict):
            raise InputError(f"Can't read {label}: each record must be a JSON object, not {str(record)[:80]}.")
    frame = pd.DataFrame(list(records), dtype=object)
    table = open_pandas_table(frame, label, ColumnOptions())
    # A column whose nested values have no common type keeps their JSON text.
    for name in [name for name, dtype in table.schema.items() if dtype == PLACEHOLDER_TYPE]:
        frame[name] = frame[name].map(json.dumps, na_action="ignore").astype(object)
        table = open_pandas_table(frame, label, ColumnOptions())
    return collect_table(table)
