"""Selects the rows that an imputer reads and returns, so that it can fill a log in batches of entities."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from tabseq.inference.table_filling import TableFiller
from tabseq.io.entity_batches import hash_entities
from tabseq.io.events import Events
from tabseq.io.filling import remove_imputations
from tabseq.io.flags import ADDED_COLUMN
from tabseq.io.frames import ROW_INDEX
from tabseq.resampling.added_rows import RequestedRows, drop_redundant_rows
from tabseq.sequences.log_table import LogTable, number_rows
from tabseq.sequences.time_range import TimeRange

IS_RETURNED = "tabseq.is_returned"  # a temporary column; the other rows are only context


def iterate_input_rows(
    log: LogTable, requested_rows: RequestedRows | None, time_range: TimeRange, causal: bool
) -> Iterator[pl.DataFrame]:
    """The log's rows and then the requested ones, with `ROW_INDEX` and `IS_RETURNED`. An empty table comes first."""
    log_tables = itertools.chain([log.create_empty_table()], log.iterate_rows())
    tables: Iterator[pl.DataFrame] = map(remove_imputations, log_tables)
    if requested_rows:
        added_tables = number_rows(requested_rows.iterate_rows(causal), log.view.event_count)
        tables = itertools.chain(_flag_rows(tables, is_added=False), _flag_rows(added_tables, is_added=True))
    for table in tables:
        if not time_range.is_bounded:
            yield table.with_columns(pl.lit(True).alias(IS_RETURNED))
            continue
        known_times = log.view.read_known_times(table)
        table = table.with_columns(pl.Series(IS_RETURNED, time_range.mark_times(known_times)))
        if causal:
            table = table.filter(TimeRange(end=time_range.end).mark_times(known_times))
        # An added row is no context, as it has no observation.
        yield table.filter(pl.col(IS_RETURNED) | ~pl.col(ADDED_COLUMN)) if requested_rows else table


def _flag_rows(tables: Iterator[pl.DataFrame], is_added: bool) -> Iterator[pl.DataFrame]:
    return (table.with_columns(pl.lit(is_added).alias(ADDED_COLUMN)) for table in tables)


@dataclass(frozen=True)
class BatchFiller:
    """An `EntityJob`."""

    filler: TableFiller
    log: Events
    interval: bool

    def select_rows(self, table: pl.DataFrame) -> pl.DataFrame:
        """Of entire entities of `iterate_input_rows`, the rows that are returned, and their context."""
        if ADDED_COLUMN in table.columns:
            table_format = self.filler.preprocessor.table_format
            table = drop_redundant_rows(table.sort(ROW_INDEX), self.log, table_format, self.filler.network.causal)
        if table[IS_RETURNED].all():
            return table
        entities = pl.Series(hash_entities(table, self.log.key.log_columns))
        return table.filter(pl.col(IS_RETURNED).any().over(entities))

    def process_batch(self, batch: pl.DataFrame) -> pl.DataFrame:
        """The rows that are returned, with their `ROW_INDEX`."""
        table = batch.drop(ROW_INDEX, IS_RETURNED)
        has_added_rows = ADDED_COLUMN in table.columns
        if has_added_rows:  # flagged rows are not read
            table = table.with_columns(pl.lit(False).alias(ADDED_COLUMN))
        is_added = batch[ADDED_COLUMN].to_numpy() if has_added_rows else np.zeros(len(batch), bool)
        filled = self.filler.fill_table(self.log, table, self.interval, batch[IS_RETURNED].to_numpy(), is_added)
        if has_added_rows:
            filled = filled.with_columns(batch[ADDED_COLUMN])
        return filled.with_columns(batch[ROW_INDEX]).filter(batch[IS_RETURNED])
