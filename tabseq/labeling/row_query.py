"""Finds the rows and aggregates their labels in DuckDB, which spills to disk.

Entities and cutoffs are indices here. Each event is stored once, with the range of cutoffs that it matters to, so no
query compares it with any other cutoff. The columns' names have a prefix, so that a label can't name them by accident.
"""

import re
from collections.abc import Iterator, Sequence

import duckdb
import numpy as np
import polars as pl

from tabseq.io.sql import Connection, fetch_first_row
from tabseq.labeling.expression import LabelExpression, Reference

ENTITY_INDEX = "tabseq_entity"
CUTOFF_INDEX = "tabseq_cutoff"
START = "tabseq_start"  # the index of a range's first cutoff
STOP = "tabseq_stop"  # the index after that of its last cutoff
LABEL_COLUMN = "label"
OUTPUT_BATCH_ROWS = 1 << 20

_ROW_KEY = f"{ENTITY_INDEX}, {CUTOFF_INDEX}"
_EXPAND_RANGE = f"unnest(range({START}, {STOP})) AS {CUTOFF_INDEX}"
_ANY_CUTOFF = "(SELECT min(cutoff) FROM cutoffs)"
# By the id of a label's type, the expression that converts it to one that a model takes. NaN is missing.
_LABEL_CONVERSIONS = {
    **dict.fromkeys(["boolean", "varchar"], "label"),
    **dict.fromkeys(["tinyint", "smallint", "integer", "bigint", "hugeint"], "label::BIGINT"),
    **dict.fromkeys(["utinyint", "usmallint", "uinteger", "ubigint"], "label::BIGINT"),
    **dict.fromkeys(["float", "double", "decimal"], "nullif(label::DOUBLE, 'NaN'::DOUBLE)"),
    "enum": "label::VARCHAR",
}


def _run_on_frame(connection: Connection, statement: str, frame: pl.DataFrame) -> None:
    connection.register("batch", frame.to_arrow(compat_level=pl.CompatLevel.newest()))
    connection.execute(statement)
    connection.unregister("batch")


def _unnest_cutoffs(column: str) -> str:
    return f"unnest((SELECT list({column} ORDER BY {CUTOFF_INDEX}) FROM cutoffs))"


class RowQuery:
    """Creates the view `rows`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        connection.execute(f"CREATE TEMP TABLE activity ({ENTITY_INDEX} BIGINT, {START} BIGINT, {STOP} BIGINT)")

    def append_activity(self, ranges: pl.DataFrame) -> None:
        """Each event gives its entity a row at each cutoff in its range."""
        query = f"SELECT {ENTITY_INDEX}, {START}, max({STOP}) FROM batch WHERE {START} < {STOP} GROUP BY ALL"
        _run_on_frame(self._connection, f"INSERT INTO activity {query}", ranges)

    def merge_activity(self) -> int:
        """Returns the number of rows."""
        # Both ends of an entity's ranges increase together, so ending each at the next one's start leaves their union.
        self._connection.execute(f"""
            CREATE TEMP TABLE row_ranges AS
            SELECT {ENTITY_INDEX}, {START},
                least(max({STOP}), lead({START}) OVER (PARTITION BY {ENTITY_INDEX} ORDER BY {START})) AS {STOP}
            FROM activity GROUP BY {ENTITY_INDEX}, {START};
            CREATE TEMP VIEW rows AS SELECT {ENTITY_INDEX}, {_EXPAND_RANGE} FROM row_ranges
        """)
        return fetch_first_row(self._connection, f"SELECT coalesce(sum({STOP} - {START}), 0) FROM row_ranges")[0]

    def iterate_rows(self, table_name: str = "rows") -> Iterator[pl.DataFrame]:
        """Batches in the order of cutoff and entity. The first is empty, and gives the types."""
        relation = self._connection.sql(f"FROM {table_name} ORDER BY {CUTOFF_INDEX}, {ENTITY_INDEX}")
        reader = relation.to_arrow_reader(OUTPUT_BATCH_ROWS)
        yield pl.DataFrame(reader.schema.empty_table())
        yield from map(pl.DataFrame, reader)


class LabelQuery:
    """Adds labels to the view `rows`.

    Args:
        templates: For each log, an empty batch for `append_events`.
        references: Those that name a column of a log.
        cutoff_references: Those that name the row's cutoff.
    """

    table_name = "labelled_rows"

    def __init__(
        self,
        connection: Connection,
        expression: LabelExpression,
        templates: Sequence[pl.DataFrame],
        references: Sequence[Reference],
        cutoff_references: Sequence[Reference],
    ) -> None:
        self._connection = connection
        self._expression = expression
        self._label = expression.render_sql([*references, *cutoff_references])
        self._cutoff_names = [expression.get_column_name(reference) for reference in cutoff_references]
        for index, template in enumerate(templates):
            _run_on_frame(connection, f"CREATE TEMP TABLE events_{index} AS FROM batch", template)
        self._events = " UNION ALL BY NAME ".join(f"FROM events_{index}" for index in range(len(templates)))

    def prepare_labels(self, cutoffs: pl.Series) -> None:
        """Call this before `append_events`, so that an invalid expression is refused before any event is stored."""
        table = pl.DataFrame({CUTOFF_INDEX: np.arange(len(cutoffs)), "cutoff": cutoffs})
        _run_on_frame(self._connection, "CREATE TEMP TABLE cutoffs AS FROM batch", table)
        with self._expression.translate_errors():
            self._create_label_view()
            self._compute_empty_labels()

    def _create_label_view(self) -> None:
        aliases = ", ".join(f"cutoff AS {name}" for name in self._cutoff_names)
        cutoff_join = f"JOIN (SELECT {CUTOFF_INDEX}, {aliases} FROM cutoffs) USING ({CUTOFF_INDEX})" if aliases else ""
        self._connection.execute(f"""
            CREATE TEMP VIEW labels AS
            SELECT {_ROW_KEY}, {self._label} AS label
            FROM (SELECT *, {_EXPAND_RANGE} FROM ({self._events})) {cutoff_join}
            GROUP BY {", ".join([_ROW_KEY, *self._cutoff_names])}
        """)
        _, _, label_type = self._connection.sql("FROM labels").types
        if label_type.id not in _LABEL_CONVERSIONS:
            raise self._expression.make_error(
                f"Its type is {label_type}, but a label is a number, a boolean or text. For a length of time, use "
                "date_diff or epoch"
            )
        self._conversion = _LABEL_CONVERSIONS[label_type.id]

    def _compute_empty_labels(self) -> None:
        """The aggregate of no events, at each cutoff. The event tables are still empty.

        Grouping no events by cutoff gives no rows. So the aggregates are computed once, and wherever the label has the
        cutoff outside of them, it gets the list of all cutoffs, which `unnest` turns into rows.
        """
        parts = (
            re.split(rf"\b(?:{'|'.join(self._cutoff_names)})\b", self._label) if self._cutoff_names else [self._label]
        )
        label = parts[0]
        for index, part in enumerate(parts[1:], 1):
            label += (_ANY_CUTOFF if self._is_in_aggregate(parts, index) else _unnest_cutoffs("cutoff")) + part
        if not self._connection.execute(f"SELECT ({_ANY_CUTOFF.join(parts)}) IS NULL FROM ({self._events})").fetchall():
            raise self._expression.make_error("It is not an aggregate, such as count(*) or sum(amount)")
        self._connection.execute(f"""
            CREATE TEMP TABLE empty_labels AS
            SELECT {_unnest_cutoffs(CUTOFF_INDEX)} AS {CUTOFF_INDEX}, {label} AS label FROM ({self._events})
        """)

    def _is_in_aggregate(self, parts: list[str], index: int) -> bool:
        """Whether the cutoff before `parts[index]` is inside an aggregate, where alone an ungrouped column is valid."""
        label = f"{_ANY_CUTOFF.join(parts[:index])} cutoffs.cutoff {_ANY_CUTOFF.join(parts[index:])}"
        try:
            self._connection.sql(f"SELECT count(*), {label} FROM ({self._events}), cutoffs")
        except duckdb.BinderException:
            return False
        return True

    def append_events(self, log_index: int, events: pl.DataFrame) -> None:
        """Each event is in its entity's label at each cutoff in its range."""
        _run_on_frame(self._connection, f"INSERT INTO events_{log_index} FROM batch WHERE {START} < {STOP}", events)

    def compute_labels(self) -> int:
        """Fill the table `table_name`. Returns the number of rows that it lacks because their label is null."""
        with self._expression.translate_errors():
            self._connection.execute(f"""
                CREATE TEMP TABLE {self.table_name} AS
                SELECT {_ROW_KEY}, {self._conversion} AS {LABEL_COLUMN} FROM (
                    SELECT rows.*, if(labels.{ENTITY_INDEX} IS NULL, empty_labels.label, labels.label) AS label
                    FROM rows LEFT JOIN labels USING ({_ROW_KEY}) JOIN empty_labels USING ({CUTOFF_INDEX})
                )
            """)
        return fetch_first_row(self._connection, f"DELETE FROM {self.table_name} WHERE {LABEL_COLUMN} IS NULL")[0]
