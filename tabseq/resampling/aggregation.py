"""Aggregates batches of events in DuckDB, which spills them to disk if they exceed its memory."""

from collections.abc import Sequence

import polars as pl

from tabseq.io.sorting import MAX_BUFFER_BYTES
from tabseq.io.sql import Connection

# Events are identified by these generated names, so a user's column name never appears in SQL.
ROW = "output_row"
VARIABLE = "variable_index"

_SQL_FUNCTIONS = {"mean": "avg", "sum": "sum", "min": "min", "max": "max"}
AGGREGATIONS = ("mean", "last", "sum", "min", "max")


def format_aggregate(aggregation: str, name: str, order_names: Sequence[str]) -> str:
    """The SQL expression. Among simultaneous values `last` is the largest, so that row order has no effect."""
    if aggregation in _SQL_FUNCTIONS:
        return f"{_SQL_FUNCTIONS[aggregation]}({name})"
    return f"arg_max({name}, ({', '.join(order_names)}, {name}))"


class EventTable:
    """Events, each with the number of its output row in `ROW`.

    DuckDB reads them from a buffer. They move to a temporary table only if that fills, as storing them takes longer
    than aggregating them.
    """

    def __init__(self, connection: Connection, name: str) -> None:
        self._connection = connection
        self._name = name
        self._buffer = pl.DataFrame()
        self._buffer_bytes = 0.0
        self._is_stored = False

    def append_batch(self, batch: pl.DataFrame) -> None:
        self._buffer = self._buffer.vstack(batch) if self._buffer.width else batch
        self._buffer_bytes += batch.estimated_size()
        if self._is_stored or self._buffer_bytes > MAX_BUFFER_BYTES:
            statement = f"INSERT INTO {self._name}" if self._is_stored else f"CREATE TEMP TABLE {self._name} AS"
            self._register_buffer(self._buffer)
            self._connection.execute(f"{statement} FROM buffer")
            self._buffer = self._buffer.clear()
            self._is_stored = True

    def sort_rows(self) -> None:
        """Afterwards, a query for a range of rows skips the rest of the temporary table."""
        if self._is_stored:
            self._connection.execute(f"CREATE OR REPLACE TEMP TABLE {self._name} AS FROM {self._name} ORDER BY {ROW}")

    def aggregate_rows(self, rows: range, keys: Sequence[str], aggregates: Sequence[str]) -> pl.DataFrame:
        """The `keys` and `aggregates` of each group in `rows` that has events."""
        if self._is_stored:
            source = f"{self._name} WHERE {ROW} >= {rows.start} AND {ROW} < {rows.stop}"
        else:
            source = "buffer"
            self._register_buffer(self._buffer.filter(pl.col(ROW).is_between(rows.start, rows.stop, "left")))
        outputs = [f"{aggregate} AS aggregate_{index}" for index, aggregate in enumerate(aggregates)]
        query = f"SELECT {', '.join([*keys, *outputs])} FROM {source} GROUP BY {', '.join(keys)}"
        return pl.DataFrame(self._connection.sql(query).to_arrow_table())

    def _register_buffer(self, events: pl.DataFrame) -> None:
        self._connection.register("buffer", events.to_arrow(compat_level=pl.CompatLevel.newest()))
