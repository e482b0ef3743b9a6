"""Computes a model's outputs for X's rows on Ray, with one shuffle for each key.

The related histories come first. Their outputs are partitioned by the first history's key, and join its shuffle.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from tabseq.distributed.partitions import KeyedSources, Shuffle, Tables
from tabseq.distributed.sources import RaySource, create_ray_source
from tabseq.io.events import Events, Logs, describe_log, get_named_logs
from tabseq.io.frames import ROW_INDEX, Frame, join_columns, wrap_frame
from tabseq.io.lookups import open_with_lookups
from tabseq.io.readers import collect_table, open_table
from tabseq.sequences.blocks import Blocks, PositionedBlocks, gather_blocks
from tabseq.sequences.cutoffs import Cutoff
from tabseq.sequences.histories import HistoryReader, get_related_cutoff
from tabseq.sequences.preprocessor import Preprocessor, check_log_names
from tabseq.sequences.recurrence import Recurrence
from tabseq.sequences.row_reading import find_key_columns, select_input_columns

ROWS_TABLE = "tabseq.X"  # X's name among those of the logs
RELATED_TABLE = "tabseq.related_{}"  # by the history's index
BLOCK_COLUMN = "tabseq.block_{}"  # by the block's name
VALUES_PER_EVENT = 10  # to size a partition, this many values of a related history's output count as one event


@dataclass(frozen=True)
class RowJob:
    """What each worker needs. It holds no table."""

    reader: HistoryReader
    logs: dict[str, Events]  # without sources and lookups, as a partition's tables are already joined
    cutoff: Cutoff
    create_recurrences: Callable[[], list[Recurrence]]  # one for each history

    def select_logs(self, history_index: int) -> dict[str, Events]:
        return {name: self.logs[name] for name in self.reader.preprocessors[history_index].logs}

    def compute_partition(self, history_index: int, copied_names: list[str], tables: Tables) -> pl.DataFrame:
        """X's columns `copied_names`, and a column for each of the history's blocks."""
        rows = tables[ROWS_TABLE].sort(ROW_INDEX)
        logs = {name: replace(log, source=tables[name]) for name, log in self.select_logs(history_index).items()}
        recurrences = self.create_recurrences()
        recurrence = recurrences[history_index]
        preprocessor = self.reader.preprocessors[history_index]
        if history_index:
            parts = preprocessor.iterate_outputs(logs, rows, get_related_cutoff(self.cutoff), recurrence)
        else:
            related = [_read_related_blocks(tables, index, recurrences[index]) for index in range(1, len(recurrences))]
            parts = preprocessor.iterate_outputs(logs, rows, self.cutoff, recurrence, related)
        blocks = gather_blocks(parts, len(rows), recurrence.block_widths)
        block_columns = [pl.Series(BLOCK_COLUMN.format(name), block) for name, block in blocks.items() if block.size]
        return join_columns([*(rows[name] for name in copied_names), *block_columns])


def _read_blocks(table: pl.DataFrame, widths: dict[str, int]) -> Blocks:
    """A block without values has no column."""
    return {
        name: table[BLOCK_COLUMN.format(name)].to_numpy()
        if len(table) and width
        else np.empty((len(table), width), np.float32)
        for name, width in widths.items()
    }


def _read_related_blocks(tables: Tables, history_index: int, recurrence: Recurrence) -> Blocks:
    """In the order of `ROW_INDEX`. A partition without rows of X has no such table."""
    table = tables.get(RELATED_TABLE.format(history_index), tables[ROWS_TABLE])
    return _read_blocks(table.sort(ROW_INDEX), recurrence.block_widths)


def iterate_ray_outputs(job: RowJob, events: Logs, X: Frame, worker_count: int) -> PositionedBlocks:
    """The outputs of the first history's recurrence. `events` holds the resolved logs of `job`, with their sources."""
    check_log_names(job.reader.log_names, list(job.logs), require_all_logs=True)
    recurrence, *related = job.create_recurrences()
    with job.reader.open_histories(events) as parts, open_table(wrap_frame(X, "X").to_native(), "X") as table:
        names = list(table.schema)
        first_keys = find_key_columns(names, job.select_logs(0), job.cutoff)
        copied_names = [ROW_INDEX, *first_keys.entity]

        def create_shuffle(history_index: int, added_event_count: int) -> Shuffle:
            preprocessor = job.reader.preprocessors[history_index]
            keys = find_key_columns(names, job.select_logs(history_index), job.cutoff)
            input_names = [*select_input_columns(names, keys, preprocessor.static_roles), *first_keys.entity]
            rows = collect_table(table, list(dict.fromkeys(input_names))).with_row_index(ROW_INDEX)
            log_sources = _create_log_sources(preprocessor, events, parts[history_index])
            return Shuffle({ROWS_TABLE: (rows, keys.entity), **log_sources}, worker_count, added_event_count)

        sizes = [math.ceil(table.row_count * sum(item.block_widths.values()) / VALUES_PER_EVENT) for item in related]
        shuffle = create_shuffle(0, sum(sizes))
        for index, size in enumerate(sizes, 1):
            related_job = partial(job.compute_partition, index, copied_names)
            shuffle.add_results(
                RELATED_TABLE.format(index), first_keys.entity, create_shuffle(index, size), related_job
            )
    for part in shuffle.map_partitions(partial(job.compute_partition, 0, [ROW_INDEX])):
        if len(part):
            yield part[ROW_INDEX].to_numpy(), _read_blocks(part, recurrence.block_widths)


def _create_log_sources(preprocessor: Preprocessor, events: Logs, opened_logs: Logs) -> KeyedSources:
    """In `opened_logs`, which are one history's part of `events`, a table of several keys is already open."""
    sources: dict[str, tuple[RaySource, tuple[str, ...]]] = {}
    for name, opened_log in get_named_logs(opened_logs).items():
        log = get_named_logs(events)[name]
        fields = preprocessor.list_fields(name)
        with open_with_lookups(opened_log, describe_log(name), preprocessor.log_format.tables[name], fields) as table:
            sources[name] = (create_ray_source(log, table, fields), log.key.log_columns)
    return sources
