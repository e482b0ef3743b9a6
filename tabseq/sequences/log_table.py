"""A log that is opened with all its columns, for the estimators that return its rows."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from tabseq.io.durations import convert_duration
from tabseq.io.entity_batches import compute_partition_size
from tabseq.io.events import Events
from tabseq.io.formats import TableFormat
from tabseq.io.frames import ROW_INDEX
from tabseq.io.log_columns import ColumnReader
from tabseq.io.log_scanner import LogScanner
from tabseq.io.log_view import LogView
from tabseq.io.time_zones import read_time_zone
from tabseq.io.types import Role
from tabseq.io.whole_log import open_whole_log
from tabseq.sequences.preprocessor import Preprocessor


@dataclass(frozen=True)
class LogTable:
    view: LogView
    preprocessor: Preprocessor  # with the formats of the entire table, which a batch may leave ambiguous

    @property
    def events(self) -> Events:
        """Without the source, which must not be sent to Ray's workers."""
        return self.view.events.detach_source()

    @property
    def table_format(self) -> TableFormat:
        return self.preprocessor.table_format

    @property
    def schema(self) -> pl.Schema:
        return self.view.table.raw.schema

    @property
    def time_zone(self) -> str | None:
        return read_time_zone(self.view)

    @property
    def batch_size(self) -> int:
        return compute_partition_size(len(self.schema))

    def create_empty_table(self) -> pl.DataFrame:
        return pl.DataFrame(schema={**self.schema, ROW_INDEX: pl.Int64})

    def iterate_rows(self) -> Iterator[pl.DataFrame]:
        """Batches in the source's order, with each row's `ROW_INDEX` in the source."""
        return number_rows(self.view.table.raw.iterate_batches(self.schema.names(), self.batch_size), 0)


def number_rows(tables: Iterable[pl.DataFrame], first_index: int) -> Iterator[pl.DataFrame]:
    """`tables`, with a consecutive `ROW_INDEX`."""
    for table in tables:
        yield table.with_columns(pl.Series(ROW_INDEX, first_index + np.arange(len(table))))
        first_index += len(table)


@contextmanager
def open_log_table(preprocessor: Preprocessor, log: Events) -> Iterator[LogTable]:
    """Invalid keys and missing columns raise here, so that errors describe the entire log and precede other work."""
    with open_whole_log(log.source, log, preprocessor.table_format, preprocessor.list_fields("")) as raw:
        view = LogView("", log, raw, preprocessor.table_format)
        preprocessor.check_time_type(LogScanner([view], preprocessor.log_format))
        view.dates_at_day_end = True
        if log.known_at is not None and "known_at" not in view.key_columns:  # an empty view has no delay
            view.delay = convert_duration(log.known_at, preprocessor.schema.time_type, "known_at")
        ColumnReader(view, preprocessor.schema.columns, pl.Int64)  # raises for a missing column
        for _ in view.iterate_events():
            pass
        for column in preprocessor.schema.columns:
            name = view.key_columns.get("value") if column.is_variable else column.field
            if column.role == Role.NUMBER and raw.schema.get(name or "") == pl.String:
                view.table.convert_numbers(column.field, pl.Series(dtype=pl.String))  # infers the decimal mark
        log_format = replace(preprocessor.log_format, tables={"": view.table.get_format()})
        yield LogTable(view, replace(preprocessor, log_format=log_format))
