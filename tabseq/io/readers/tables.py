"""The interface of an opened source, and the tables that every reader builds on."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol

import polars as pl

from tabseq.io.frames import join_columns

BATCH_CELLS = 1 << 20  # for a pass whose batch size no caller chooses


class RawTable(Protocol):
    """A source's columns before any text is typed. Names are case-sensitive."""

    schema: pl.Schema
    row_count: int

    def iterate_batches(self, names: Sequence[str], batch_size: int) -> Iterator[pl.DataFrame]:
        """The columns `names` in source order, at most `batch_size` rows at a time. No rows give no batch."""


class FrameTable:
    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame = frame
        self.schema = frame.schema
        self.row_count = frame.height

    def iterate_batches(self, names: Sequence[str], batch_size: int) -> Iterator[pl.DataFrame]:
        if list(names) == self.frame.columns:
            return slice_frame(self.frame, batch_size)
        # `select` would read a name such as "^a$" as a pattern.
        return slice_frame(join_columns(self.frame.get_column(name) for name in names), batch_size)


class LazyTable:
    """A table whose columns are each loaded in full by `load_column`, when they are read."""

    def __init__(self, schema: pl.Schema, row_count: int, load_column: Callable[[str], pl.Series]) -> None:
        self.schema = schema
        self.row_count = row_count
        self.load_column = load_column

    def iterate_batches(self, names: Sequence[str], batch_size: int) -> Iterator[pl.DataFrame]:
        return slice_frame(join_columns(self.load_column(name).alias(name) for name in names), batch_size)


class ProjectedTable:
    """Some columns of `table`. `source_names` maps each one's new name to its name there."""

    def __init__(self, table: RawTable, source_names: Mapping[str, str]) -> None:
        self.table = table
        self.source_names = source_names
        self.schema = pl.Schema({name: table.schema[source_name] for name, source_name in source_names.items()})
        self.row_count = table.row_count

    def iterate_batches(self, names: Sequence[str], batch_size: int) -> Iterator[pl.DataFrame]:
        for batch in self.table.iterate_batches([self.source_names[name] for name in names], batch_size):
            yield join_columns(column.alias(name) for column, name in zip(batch, names, strict=True))


def slice_frame(frame: pl.DataFrame, batch_size: int) -> Iterator[pl.DataFrame]:
    return iter([frame]) if 0 < frame.height <= batch_size else frame.iter_slices(batch_size)


def get_batch_size(column_count: int) -> int:
    return max(BATCH_CELLS // max(column_count, 1), 1)


def collect_table(table: RawTable, names: Sequence[str] | None = None) -> pl.DataFrame:
    """The columns `names`, or all, in memory."""
    names = table.schema.names() if names is None else names
    batches = list(table.iterate_batches(names, max(table.row_count, 1)))
    if not batches:
        return pl.DataFrame(schema={name: table.schema[name] for name in names})
    return batches[0] if len(batches) == 1 else pl.concat(batches)
