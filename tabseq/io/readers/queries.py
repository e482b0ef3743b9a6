"""Reads the results of DuckDB queries: a user's relation, or a scan of a Parquet file."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import duckdb
import polars as pl
import pyarrow as pa

from tabseq.io.names import check_unique_names
from tabseq.io.paths import escape_glob
from tabseq.io.readers.arrow_tables import open_arrow_table
from tabseq.io.readers.column_options import ColumnOptions
from tabseq.io.readers.concatenation import concatenate_tables
from tabseq.io.readers.spool import Spool
from tabseq.io.readers.tables import RawTable, collect_table, get_batch_size
from tabseq.io.sql import open_connection, quote_literal, reserve_column_memory, translate_errors


def open_relation(relation: duckdb.DuckDBPyRelation, label: str, spool: Spool, options: ColumnOptions) -> RawTable:
    """The query runs once, as a second run might give other rows or another order."""
    names = relation.columns
    check_unique_names(names, label)
    type_ids = [sql_type.id for sql_type in relation.types]
    interval_names = [name for name, type_id in zip(names, type_ids, strict=True) if type_id == "interval"]
    if interval_names:  # Polars can't import them. Columns are chosen by position, as SQL ignores letter case.
        columns = [
            f"epoch_us(#{position})" if type_id == "interval" else f"#{position}"
            for position, type_id in enumerate(type_ids, start=1)
        ]
        relation = relation.project(", ".join(columns))

    def store_batch(batch: pa.Table) -> RawTable:
        frame = collect_table(open_arrow_table(batch.rename_columns(names), label, options))
        return spool.store_batch(frame.with_columns(frame[name].cast(pl.Duration("us")) for name in interval_names))

    with translate_errors():
        reader = relation.to_arrow_reader(get_batch_size(len(names)))
        parts = [store_batch(pa.table(batch)) for batch in reader]
    return concatenate_tables(parts or [store_batch(reader.schema.empty_table())])


class ParquetQuery:
    """A Parquet file that DuckDB scans once, when it is first read."""

    def __init__(self, path: str, label: str, spool: Spool, options: ColumnOptions) -> None:
        self.query = f"FROM read_parquet({quote_literal(escape_glob(path))}, hive_partitioning = false)"
        self.open_relation = partial(open_relation, label=label, spool=spool, options=options)
        with open_connection() as connection:
            relation = connection.sql(self.query)
            self.row_count = relation.count("*").fetchall()[0][0]
            self.schema = self.open_relation(relation.limit(0)).schema

    @cached_property
    def table(self) -> RawTable:
        with open_connection() as connection, reserve_column_memory(len(self.schema)):
            return self.open_relation(connection.sql(self.query))

    def iterate_batches(self, names: Sequence[str], batch_size: int) -> Iterator[pl.DataFrame]:
        return self.table.iterate_batches(names, batch_size)
