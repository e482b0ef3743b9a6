"""Chooses the columns of X, besides its keys, that a fit reads."""

from dataclasses import dataclass, replace

from tabseq.io.columns import Column
from tabseq.io.formats import HistoryFormat
from tabseq.io.names import match_name
from tabseq.io.types import Role
from tabseq.io.typing.text import TextFormat
from tabseq.sequences.row_reading import RowReader
from tabseq.sequences.rows import Rows

MIN_ROWS_PER_KEY_VALUE = 100  # with fewer, a model would memorize the ids of a related key


@dataclass(frozen=True)
class RelatedColumns:
    """What the first history must know about the others."""

    keys: list[str]  # their key columns in X
    log_keys: list[str]  # the key columns of all logs
    fields: list[str]  # the columns of all logs; a number of X that has such a name is compared with their means


@dataclass(frozen=True)
class StaticColumns:
    roles: dict[str, Role]
    shared_columns: dict[str, str]  # those that are categories of the log too, with the log's names for them
    related_keys: list[str]
    reads_all: bool

    def drop_sort_keys(self, rows: Rows) -> tuple["StaticColumns", Rows]:
        """Without the columns that were read only to sort `rows`, or to find their roles."""

        def is_feature(name: str) -> bool:
            if name in self.related_keys:
                return self.reads_all and len(rows) >= MIN_ROWS_PER_KEY_VALUE * rows.static[name].n_unique()
            return self.reads_all or name in self.shared_columns or self.roles[name] == Role.NUMBER

        roles = {name: role for name, role in self.roles.items() if is_feature(name)}
        return replace(self, roles=roles), replace(rows, static={name: rows.static[name] for name in roles})


def infer_static_columns(
    reader: RowReader, columns: list[Column], log_format: HistoryFormat, reads_all: bool, related: RelatedColumns | None
) -> StaticColumns:
    """Columns that X shares with the log are read as the log's are. Without `reads_all`, lag features need the rest."""
    related = related or RelatedColumns([], [], [])
    names = reader.list_static_columns()
    shared_columns = _find_shared_columns(columns, [name for name in names if name not in related.keys])
    log_formats = {
        Column(log, field, Role.CATEGORY).name: text_format
        for log, table in log_format.tables.items()
        for field, text_format in table.category_formats.items()
    }
    category_formats = {name: log_formats.get(log_column, TextFormat()) for name, log_column in shared_columns.items()}
    category_formats |= dict.fromkeys(related.keys, TextFormat())
    if not reads_all:
        names = sorted(name for name in names if name in category_formats or match_name(name, related.fields))
    return StaticColumns(reader.infer_static_roles(names, category_formats), shared_columns, related.keys, reads_all)


def _find_shared_columns(columns: list[Column], row_column_names: list[str]) -> dict[str, str]:
    """The columns of X that are categories of the log too, with the log's names for them. The first log wins."""
    shared_columns = {}
    for column in reversed(columns):
        is_coded = column.role == Role.CATEGORY and not column.is_raw
        row_column = match_name(column.field, row_column_names) if is_coded else None
        if row_column:
            shared_columns[row_column] = column.name
    return shared_columns
