"""Reads a Parquet source one file at a time, with the columns and types that `open_table` gives the whole source."""

import os
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Self

import polars as pl

from tabseq.io.paths import PathLike, is_remote
from tabseq.io.readers import open_table
from tabseq.io.readers.column_options import ColumnOptions
from tabseq.io.readers.concatenation import ConcatenatedTable
from tabseq.io.readers.listing import list_files
from tabseq.io.readers.opening import open_file
from tabseq.io.readers.spool import Spool

BATCH_CELLS = 1 << 23


@dataclass(frozen=True)
class ParquetSource:
    files: list[str]  # absolute paths or URLs
    row_count: int
    empty_table: pl.DataFrame
    options: ColumnOptions

    @classmethod
    def from_path(
        cls, path: PathLike, *, period_end_names: Collection[str] = (), required_names: Collection[str] = ()
    ) -> Self:
        """The keywords are those of `open_table`."""
        files = [file if is_remote(file) else os.path.join(os.getcwd(), file) for file in list_files(path)]
        with open_table(path, "the log", period_end_names=period_end_names, required_names=required_names) as table:
            options = ColumnOptions(table.schema.names(), period_end_names, required_names)
            return cls(files, table.row_count, table.schema.to_frame(), options)

    def read_file(self, path: str) -> Iterator[pl.DataFrame]:
        """The rows of one of `files`, in batches. A column that the file lacks is null."""
        schema = self.empty_table.schema
        with ExitStack() as stack, closing(Spool()) as spool:
            table = ConcatenatedTable([open_file(path, stack, spool, self.options)], schema)
            yield from table.iterate_batches(schema.names(), BATCH_CELLS // len(schema))
