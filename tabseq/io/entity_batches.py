"""Regroups a log's rows into tables of entire entities, and restores their order afterwards."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from tabseq.io.buckets import iterate_buckets
from tabseq.io.columns import Column
from tabseq.io.frames import ROW_INDEX
from tabseq.io.keys import format_ids
from tabseq.io.names import find_column
from tabseq.io.types import Role

PARTITION_CELLS = 1 << 22  # of the table itself
MAX_PARTITION_ROWS = 1 << 18
BATCH_CELLS = 1 << 21  # of a model's dense arrays, which have a column for each variable of a long log
KEY_CELLS = 16  # a step's keys and temporary arrays take about as much memory as this many of its numbers
CATEGORY_CELLS = 4  # and each of its categories as this many


def count_step_cells(columns: Iterable[Column]) -> int:
    """The memory of one step or event in a model's dense arrays, as a multiple of that of one number."""
    return KEY_CELLS + sum(CATEGORY_CELLS if column.role == Role.CATEGORY else 1 for column in columns)


def compute_partition_size(column_count: int) -> int:
    """In rows."""
    return min(MAX_PARTITION_ROWS, PARTITION_CELLS // column_count)


def hash_entities(table: pl.DataFrame, entity_names: Sequence[str]) -> np.ndarray:
    """Ids that some model reads as one entity get one hash, since they are converted with the coarsest format."""
    return format_ids((table[find_column(table, name)] for name in entity_names), {}).hash().to_numpy()


def partition_by_entity(
    tables: Iterable[pl.DataFrame], entity_names: Sequence[str], row_count: int, partition_size: int
) -> Iterator[pl.DataFrame]:
    """Tables of entire entities, with about `partition_size` rows each if `tables` have `row_count` in all."""
    partition_count = _count_buckets(row_count, partition_size)
    parts = ((table, hash_entities(table, entity_names) % partition_count) for table in tables)
    return iterate_buckets(parts, partition_count)


def split_by_entity(table: pl.DataFrame, entity_names: Sequence[str], step_cells: int) -> Iterator[pl.DataFrame]:
    """Batches of entire entities, which exceed `BATCH_CELLS` by at most one entity. There is at least one."""
    batch_size = BATCH_CELLS // step_cells
    if len(table) <= batch_size:
        yield table
        return
    hashes = hash_entities(table, entity_names)
    order = np.argsort(hashes, kind="stable")
    entity_starts = np.flatnonzero(np.diff(hashes[order])) + 1
    batch_starts = entity_starts[np.diff(entity_starts // batch_size, prepend=0) > 0]
    for row_indices in np.split(order, batch_starts):
        yield table[row_indices]


def restore_row_order(tables: Iterable[pl.DataFrame], row_count: int, batch_size: int) -> Iterator[pl.DataFrame]:
    """Consecutive parts of the rows of `tables`, sorted by `ROW_INDEX`, which is below `row_count`."""
    parts = ((table, table[ROW_INDEX].to_numpy() // batch_size) for table in tables)
    return (bucket.sort(ROW_INDEX) for bucket in iterate_buckets(parts, _count_buckets(row_count, batch_size)))


def _count_buckets(row_count: int, bucket_size: int) -> int:
    return max(math.ceil(row_count / bucket_size), 1)
