"""Shuffles tables with Ray Data into partitions of entire entities, and runs a local job on each partition.

A partition's rows travel as one serialized cell, so that tables with different columns can share a shuffle.
"""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from tabseq.distributed.cluster import connect_to_ray
from tabseq.distributed.sources import JoinedParquet, RaySource
from tabseq.errors import InputError
from tabseq.io.buckets import deserialize_table, serialize_table
from tabseq.io.events import describe_log
from tabseq.io.hashing import hash_ids
from tabseq.io.keys import NULL_ID, format_ids
from tabseq.io.names import find_column

if TYPE_CHECKING:
    from ray.data import Dataset

type Tables = dict[str, pl.DataFrame]
type PartitionJob = Callable[[Tables], pl.DataFrame]
type KeyedSources = Mapping[str, tuple[RaySource, Sequence[str]]]  # by name, each table's source and key columns

PARTITION_EVENTS = 2_000_000
MIN_PARTITIONS_PER_WORKER = 2
SLICE_ROWS = 1 << 20  # of a table in memory, which the driver partitions
ERROR_TABLE = "tabseq.error"  # a cell of this name holds a message instead of rows


class Shuffle:
    """Tables that are to be partitioned by one key.

    Args:
        added_event_count: The size of the tables of `add_results`, as a number of events.
    """

    def __init__(self, sources: KeyedSources, worker_count: int, added_event_count: int = 0) -> None:
        connect_to_ray(worker_count)
        event_count = added_event_count + sum(_count_rows(table) for table, _ in sources.values())
        min_partition_count = MIN_PARTITIONS_PER_WORKER * worker_count
        self._partition_count = max(min_partition_count, math.ceil(event_count / PARTITION_EVENTS))
        self._worker_count = worker_count
        self._empty_tables: Tables = {}
        self._datasets: list[Dataset] = []
        for name, (table, entity_names) in sources.items():
            partitioner = _Partitioner(name, entity_names, self._partition_count)
            self._empty_tables[name] = table.empty_table if isinstance(table, JoinedParquet) else table[:0]
            partitioner.split_table(self._empty_tables[name])  # reports a missing column without a remote traceback
            if _count_rows(table):
                self._datasets.append(_create_dataset(table, partitioner))

    def add_results(self, name: str, entity_names: Sequence[str], other: "Shuffle", job: PartitionJob) -> None:
        """Run `job` on the partitions of `other`, and add its results, which stay in the cluster, as a table.

        The results have this shuffle's key in the columns `entity_names`. A partition without any lacks the table.
        """
        partitioner = _Partitioner(name, entity_names, self._partition_count)
        results = other.create_results(job, partitioner.split_table)
        if results is None:
            return
        cells = results.materialize()  # so that only one job at a time uses the workers
        for cell in cells.map_batches(_select_errors, batch_format="pyarrow", batch_size=None).iter_rows():
            _raise_cell_error(cell)
        self._datasets.append(cells)

    def map_partitions(self, job: PartitionJob) -> Iterator[pl.DataFrame]:
        """The job's result for each partition."""
        results = self.create_results(job, _pack_result)
        for cell in () if results is None else results.iter_rows():
            _raise_cell_error(cell)
            yield deserialize_table(cell["rows"])

    def create_results(self, job: PartitionJob, pack_result: Callable[[pl.DataFrame], pa.Table]) -> "Dataset | None":
        """A lazy dataset of the cells that `pack_result` makes of each result; None if no table has a row."""
        if not self._datasets:
            return None
        run_job = partial(_run_job, job, pack_result, self._empty_tables)
        return _shuffle_and_map(self._datasets, run_job, self._partition_count, self._worker_count)


@dataclass(frozen=True)
class _Partitioner:
    """Assigns the rows of the table `name` to partitions, by a hash of their entity."""

    name: str
    entity_names: Sequence[str]
    partition_count: int

    def split_table(self, table: pl.DataFrame) -> pa.Table:
        """One row for each partition that is not empty."""
        # Ids that some model reads as one entity must share a partition, so they get the coarsest format.
        ids = format_ids((table[find_column(table, name, describe_log(self.name))] for name in self.entity_names), {})
        partitions = (hash_ids(ids.fill_null(NULL_ID)) % self.partition_count).cast(pl.Int64).alias("tabseq.partition")
        groups = table.group_by(partitions)
        return _tabulate_cells([(partition, self.name, serialize_table(rows)) for (partition,), rows in groups])


def _tabulate_cells(cells: list[tuple[int, str, bytes]]) -> pa.Table:
    schema = {"partition": pl.Int64, "name": pl.String, "rows": pl.Binary}
    return pl.DataFrame(cells, schema, orient="row").to_arrow()


def _pack_result(table: pl.DataFrame) -> pa.Table:
    return _tabulate_cells([(0, "", serialize_table(table))])


def _select_errors(cells: pa.Table) -> pa.Table:
    return cells.filter(pc.field("name") == ERROR_TABLE)


def _raise_cell_error(cell: Mapping) -> None:
    if cell["name"] == ERROR_TABLE:
        raise InputError(cell["rows"].decode())


def _count_rows(table: RaySource) -> int:
    return table.parquet.row_count if isinstance(table, JoinedParquet) else len(table)


def _create_dataset(table: RaySource, partitioner: _Partitioner) -> "Dataset":
    import ray.data

    if isinstance(table, pl.DataFrame):
        return ray.data.from_arrow([partitioner.split_table(rows) for rows in table.iter_slices(SLICE_ROWS)])
    files = ray.data.from_items([{"path": path} for path in table.parquet.files])
    split_files = partial(_split_files, table.drop_file_list(), partitioner)  # a task needs only its own paths
    return files.map_batches(split_files, batch_format="pyarrow", batch_size=None)


def _split_files(source: JoinedParquet, partitioner: _Partitioner, files: pa.Table) -> Iterator[pa.Table]:
    for path in files["path"].to_pylist():
        yield from map(partitioner.split_table, source.read_file(path))


def _shuffle_and_map(
    datasets: list["Dataset"], run_job: Callable[[pa.Table], pa.Table], partition_count: int, worker_count: int
) -> "Dataset":
    import ray.data
    from ray.data.context import ShuffleStrategy

    cells, *other_datasets = datasets
    if other_datasets:
        cells = cells.union(*other_datasets)
    # This shuffle is made of tasks, which Ray runs again if a worker dies. The default one holds state in actors.
    cells.context.shuffle_strategy = ShuffleStrategy.SORT_SHUFFLE_PULL_BASED
    partitions = cells.repartition(partition_count).groupby("partition")
    return partitions.map_groups(run_job, batch_format="pyarrow", compute=ray.data.TaskPoolStrategy(worker_count))


def _run_job(
    job: PartitionJob, pack_result: Callable[[pl.DataFrame], pa.Table], empty_tables: Tables, partition: pa.Table
) -> pa.Table:
    tables = dict(empty_tables)
    for name, cells in pl.DataFrame(partition).group_by("name").agg("rows").rows():
        tables[name] = pl.concat(map(deserialize_table, cells), how="diagonal_relaxed")
    job = copy.deepcopy(job)  # Ray's arrays are read-only, which PyTorch doesn't support
    try:
        return pack_result(job(tables))
    except InputError as error:  # Ray would wrap it in a remote traceback
        return _tabulate_cells([(0, ERROR_TABLE, str(error).encode())])
