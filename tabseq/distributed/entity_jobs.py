"""Runs a job on a log in batches of entire entities, on this machine or with Ray, and keeps the rows' order."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import polars as pl

from tabseq.distributed.partitions import Shuffle, Tables
from tabseq.io.entity_batches import compute_partition_size, partition_by_entity, restore_row_order, split_by_entity


class EntityJob(Protocol):
    """Each table has entire entities, and a `ROW_INDEX`."""

    def select_rows(self, partition: pl.DataFrame) -> pl.DataFrame:
        """The rows that `process_batch` needs."""

    def process_batch(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Any of the rows, with their `ROW_INDEX`."""


@dataclass(frozen=True)
class EntityJobRunner:
    job: EntityJob
    entity_names: list[str]
    step_cells: int  # from `count_step_cells`

    def iterate_outputs(
        self, tables: Iterable[pl.DataFrame], row_count: int, ray_workers: int | None = None
    ) -> Iterator[pl.DataFrame]:
        """Consecutive parts of the job's output, sorted by `ROW_INDEX`. There is at least one.

        Args:
            tables: The input. The first has all columns and no rows.
            row_count: More than the largest `ROW_INDEX`.
        """
        tables = iter(tables)
        empty_input = next(tables)
        partition_size = compute_partition_size(empty_input.width)
        inputs = (pl.concat([empty_input, table], how="diagonal") for table in tables)
        if ray_workers:
            sources = {"": (pl.concat([empty_input, *inputs]), self.entity_names)}
            outputs = Shuffle(sources, ray_workers).map_partitions(self._process_tables)
        else:
            partitions = partition_by_entity(inputs, self.entity_names, row_count, partition_size)
            outputs = map(self._process_partition, partitions)
        ordered_outputs = restore_row_order(outputs, row_count, partition_size)
        first_output = next(ordered_outputs, None)
        yield self.job.process_batch(empty_input) if first_output is None else first_output
        yield from ordered_outputs

    def _process_tables(self, tables: Tables) -> pl.DataFrame:
        return self._process_partition(tables[""])

    def _process_partition(self, partition: pl.DataFrame) -> pl.DataFrame:
        batches = split_by_entity(self.job.select_rows(partition), self.entity_names, self.step_cells)
        return pl.concat(map(self.job.process_batch, batches), how="diagonal_relaxed")
