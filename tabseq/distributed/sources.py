"""Decides whether Ray's workers or the driver read a log."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from tabseq.io.events import Events
from tabseq.io.lookups import JoinedTable, Lookup
from tabseq.io.parquet_source import ParquetSource
from tabseq.io.paths import is_parquet, is_path
from tabseq.io.readers import RawTable, collect_table
from tabseq.io.readers.tables import FrameTable


@dataclass(frozen=True)
class JoinedParquet:
    """Files that the workers read, with the static lookups that they join to each batch."""

    parquet: ParquetSource
    lookups: dict[str, Lookup]  # by column, in the order of the joins

    @property
    def empty_table(self) -> pl.DataFrame:
        return self._join_lookups(self.parquet.empty_table)

    def drop_file_list(self) -> Self:
        return replace(self, parquet=replace(self.parquet, files=[]))

    def read_file(self, path: str) -> Iterator[pl.DataFrame]:
        return map(self._join_lookups, self.parquet.read_file(path))

    def _join_lookups(self, batch: pl.DataFrame) -> pl.DataFrame:
        table: RawTable = FrameTable(batch)
        for column, lookup in self.lookups.items():
            table = JoinedTable(table, column, lookup)
        return collect_table(table)


type RaySource = pl.DataFrame | JoinedParquet


def create_ray_source(events: Events, table: RawTable, feature_names: Collection[str]) -> RaySource:
    """Workers read Parquet, unless a lookup changes over time. `table` is `events`, opened with its lookups."""
    source = events.source
    has_as_of_lookup = any(isinstance(lookup, Events) for lookup in events.lookups.values())
    if has_as_of_lookup or not (is_path(source) and is_parquet(source)):
        return collect_table(table)
    required_names = [*events.list_named_columns(), *feature_names]
    parquet = ParquetSource.from_path(
        source, period_end_names=events.list_time_columns(), required_names=required_names
    )
    return JoinedParquet(parquet, table.lookups if isinstance(table, JoinedTable) else {})
