"""Joins lookup tables to a log. Each lookup is held in memory, and the log is still read in batches."""

import copy
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import polars as pl

from tabseq.errors import InputError, emit_warning
from tabseq.io import flags
from tabseq.io.columns import ENTITY, ORDER, TIME
from tabseq.io.entity_cutoffs import UNKNOWN_ENTITY, IdIndex, fits_int64
from tabseq.io.events import CachedSource, Events, OpenedSource, Source, has_lookup_prefix
from tabseq.io.formats import TableFormat
from tabseq.io.frames import PLACEHOLDER_TYPE, join_columns
from tabseq.io.log_view import EVENT_TIME, LogView, find_numeric_range
from tabseq.io.names import match_name
from tabseq.io.readers import RawTable, open_table
from tabseq.io.readers.tables import FrameTable
from tabseq.io.typed_table import TypedTable
from tabseq.io.types import Role
from tabseq.io.typing.epochs import check_epoch_units
from tabseq.io.typing.text import TextFormat, convert_text

MIN_SUSPICIOUS_VALUES = 20  # after a fit, fewer unmatched values than this are taken for new ones


class Lookup:
    """A table in memory, with one row for each id.

    Attributes:
        ids: The distinct keys, as text.
        values: The columns to join, under the lookup's own names.
        source_names: The log's columns that select a row. The first holds the ids.
    """

    def __init__(self, ids: pl.Series, id_format: TextFormat, values: pl.DataFrame, source_names: list[str]) -> None:
        self.ids = ids
        self.values = values
        self.source_names = source_names
        self._id_format = id_format
        self._index = IdIndex(ids)

    def format_ids(self, column: pl.Series) -> pl.Series:
        return convert_text(column, self._id_format)

    def find_ids(self, column: pl.Series) -> np.ndarray:
        """For each value, an index into `ids`, or `UNKNOWN_ENTITY`."""
        ids = column if fits_int64(column.dtype) else self.format_ids(column)
        indices = np.full(len(ids), UNKNOWN_ENTITY)
        indices[ids.is_not_null().to_numpy()] = self._index.number_entities(ids.drop_nulls())
        return indices

    def find_rows(self, cells: pl.DataFrame) -> np.ndarray:
        """For each event, a row of `values`, or `UNKNOWN_ENTITY`."""
        return self.find_ids(cells[self.source_names[0]])


class AsOfLookup(Lookup):
    """A log in memory. An event gets the last of its id's rows that were known strictly before the event's time."""

    def __init__(self, view: LogView, log_table: TypedTable, source_names: list[str]) -> None:
        keys, values = _read_sorted_events(view)
        id_format = view.table.find_id_format("entity", view.entity_columns[0])
        super().__init__(keys[ENTITY].unique(maintain_order=True), id_format, values, source_names)
        self._log_table = log_table
        self._label = view.table.label
        self._time_type = view.time_type
        self._numeric_time_range = view.numeric_time_range
        self._row_entities = keys[ENTITY].rle_id().to_numpy().astype(np.int64)
        self._distinct_times = np.unique(keys[TIME].to_numpy())
        self._sort_keys = self._compute_sort_keys(self._row_entities, keys[TIME].to_numpy())

    def _compute_sort_keys(self, entities: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Integers that sort by entity and then by time, so that one binary search finds a row."""
        return entities * (len(self._distinct_times) + 1) + np.searchsorted(self._distinct_times, times)

    def find_rows(self, cells: pl.DataFrame) -> np.ndarray:
        entities = super().find_rows(cells)
        if self.ids.is_empty():
            return entities
        times = self._read_event_times(cells[self.source_names[1]])
        rows = np.searchsorted(self._sort_keys, self._compute_sort_keys(entities, times)) - 1
        is_found = (rows >= 0) & (self._row_entities[rows] == entities) & ~np.isnan(times)
        return np.where(is_found, rows, UNKNOWN_ENTITY)

    def _read_event_times(self, column: pl.Series) -> np.ndarray:
        """A date stays at midnight, as the event may have happened at any time of its day."""
        times = self._log_table.convert_times("time", column)
        label = self._log_table.describe_column(column.name)
        if times.time_type != self._time_type and times.values.count():
            raise InputError(
                f"{label} holds {times.time_type.description}, but the times of {self._label} are "
                f"{self._time_type.description}. Convert them to one type."
            )
        time_range = find_numeric_range(times)
        if time_range and self._numeric_time_range:
            check_epoch_units({label: time_range, self._label: self._numeric_time_range})
        return times.values.to_numpy()


class JoinedTable:
    """`table`, followed by the columns of its lookup `column`."""

    def __init__(self, table: RawTable, column: str, lookup: Lookup) -> None:
        self._table = table
        self._lookup = lookup
        self.lookups: dict[str, Lookup] = (table.lookups if isinstance(table, JoinedTable) else {}) | {column: lookup}
        self._joined_columns = {f"{column}.{values.name}": values for values in lookup.values}
        for name in self._joined_columns:
            if match_name(name, table.schema):
                raise InputError(f"The log already has a column {name!r}, which {describe_lookup(column)} would add.")
        joined_schema = {name: values.dtype for name, values in self._joined_columns.items()}
        self.schema = pl.Schema({**table.schema, **joined_schema})
        self.row_count = table.row_count

    def iterate_batches(self, names: Sequence[str], batch_size: int) -> Iterator[pl.DataFrame]:
        own_names = [name for name in names if name not in self._joined_columns]
        if len(own_names) == len(names):
            yield from self._table.iterate_batches(names, batch_size)
            return
        source_names = list(dict.fromkeys(own_names + self._lookup.source_names))
        for cells in self._table.iterate_batches(source_names, batch_size):
            rows = pl.Series(self._lookup.find_rows(cells)).replace(UNKNOWN_ENTITY, None)
            yield join_columns(
                cells[name] if name in own_names else self._joined_columns[name].gather(rows).alias(name)
                for name in names
            )


def describe_lookup(column: str) -> str:
    return f"the lookup {column!r}"


@contextmanager
def open_with_lookups(
    events: Events, label: str, fitted: TableFormat | None = None, feature_names: Iterable[str] = ()
) -> Iterator[RawTable]:
    """`events.open_source`, with the columns of its lookups. `fitted` is the format of the training log, if any."""
    if isinstance(events.source, OpenedSource):
        yield events.source.table
        return
    feature_names = list(feature_names)
    with events.open_source(label, feature_names) as table:
        for column, source in events.lookups.items():
            log_table = TypedTable(table, label, fitted, events.list_non_numeric_columns())
            required_names = [*events.list_named_columns(), *feature_names]
            lookup = _read_lookup(events, column, source, log_table, _strip_prefix(required_names, column))
            _check_matches(column, lookup, log_table, is_fitting=fitted is None)
            non_numeric_names = [*events.list_non_numeric_columns(), *(fitted.category_formats if fitted else ())]
            lookup.values = _reconcile_decimal_mark(column, lookup.values, log_table, non_numeric_names)
            table = JoinedTable(table, column, lookup)
        yield table


def _strip_prefix(names: Iterable[str], column: str) -> list[str]:
    """The lookup's own names for those of `names` that it adds."""
    return [name[len(column) + 1 :] for name in names if has_lookup_prefix(name, column)]


def _read_lookup(
    events: Events, column: str, source: Events | Source | None, log_table: TypedTable, required_names: list[str]
) -> Lookup:
    label = describe_lookup(column)
    if (source.source if isinstance(source, Events) else source) is None:
        raise InputError(
            f"The model reads {label}, which has no source: a saved model holds no tables. "
            f"Pass Events(..., lookups={{{column!r}: ...}}) as the log (--lookup {column}=FILE)."
        )
    id_name = log_table.find_column(column, "Check lookups=.")
    if isinstance(source, Events):
        time_name = log_table.find_column(events.time, "Check time=.")
        with source.open_source(label, required_names) as raw:
            view = LogView("", source, raw, None, label)
            view.dates_at_day_end = True
            return AsOfLookup(view, log_table, [id_name, time_name])

    opaque_names = _strip_prefix(events.ignore, column)
    if not isinstance(source, CachedSource):
        return _open_static_lookup(source, column, id_name, opaque_names, required_names)
    arguments = (column, id_name, frozenset(opaque_names), frozenset(required_names))
    if arguments not in source.lookups:
        source.lookups[arguments] = _open_static_lookup(source.source, *arguments)
    return copy.copy(source.lookups[arguments])  # the caller replaces its `values`


def _open_static_lookup(
    source: object, column: str, id_name: str, opaque_names: Collection[str], required_names: Collection[str]
) -> Lookup:
    label = describe_lookup(column)
    short_name = column.rpartition(".")[2]  # for a column that an earlier lookup added
    required_names = [column, short_name, *required_names]
    with open_table(
        source, label, opaque_names=opaque_names, required_names=required_names, keeps_named_index=False
    ) as raw:
        table = TypedTable(raw, label, None)
        key_name = match_name(column, table.names) or table.find_column(short_name, "It must be the lookup's key.")
        return _read_static_lookup(table, key_name, id_name)


def _read_static_lookup(table: TypedTable, key_name: str, id_name: str) -> Lookup:
    value_names = _list_value_names(table, [key_name])
    cells = table.read_columns([key_name, *_select_readable_names(table, value_names)])
    ids = table.convert_ids("entity", cells[key_name])
    values = _select_values(table, cells.filter(ids.is_not_null()), value_names)
    ids = ids.drop_nulls()
    repeated_ids = ids.filter(ids.is_duplicated())
    if len(repeated_ids):
        raise InputError(
            f"{table.describe_column(key_name)} must be unique, but has {repeated_ids[0]!r} in "
            f"{(repeated_ids == repeated_ids[0]).sum():,} rows. Keep one row for each key. If the rows change over "
            "time, pass the table as a tabseq.Events."
        )
    return Lookup(ids, table.find_id_format("entity", key_name), values, [id_name])


def _read_sorted_events(view: LogView) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The keys and the values of a lookup that is a log, sorted by id and by the time at which they became known."""
    table = view.table
    value_names = _list_value_names(table, [*view.list_key_columns(), *view.events.ignore])
    readable_names = _select_readable_names(table, value_names)
    key_schema = {ENTITY: pl.String, TIME: pl.Float64, ORDER: pl.Float64, EVENT_TIME: pl.Float64}
    parts = [pl.DataFrame(schema=key_schema | table.select_schema(readable_names))]
    for keys, cells in view.iterate_events(readable_names):
        keys = keys.select(list(key_schema)).cast({ENTITY: pl.String})
        parts.append(keys.hstack([cells[name] for name in readable_names]))
    frame = pl.concat(parts)
    keys = frame.select(list(key_schema))
    if keys.is_duplicated().any():
        keys = keys.hstack(_make_tie_breakers(frame[name] for name in sorted(readable_names)))
    frame = frame[keys.select(pl.arg_sort_by(keys.columns)).to_series()]
    return frame.select(list(key_schema)), _select_values(table, frame, value_names)


def _make_tie_breakers(columns: Iterable[pl.Series]) -> list[pl.Series]:
    """Sort keys that depend neither on the order of the source nor on whether it holds numbers as text."""
    texts = [convert_text(column, TextFormat()) for column in columns if not column.dtype.is_nested()]
    keys = [key for text in texts for key in (text.cast(pl.Float64, strict=False), text)]
    return [key.alias(f"tabseq.tie_{index}") for index, key in enumerate(keys)]


def _list_value_names(table: TypedTable, excluded_names: list[str]) -> list[str]:
    excluded = {match_name(name, table.names) for name in excluded_names} | flags.find_imputer_columns(table.names)
    return [name for name in table.names if name not in excluded]


def _select_readable_names(table: TypedTable, names: list[str]) -> list[str]:
    return [name for name in names if table.raw.schema[name] != PLACEHOLDER_TYPE]


def _select_values(table: TypedTable, cells: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    """A column that Polars can't hold is null. It keeps its type, so a fit leaves it out as it would the log's."""
    placeholder = pl.Series(dtype=PLACEHOLDER_TYPE).extend_constant(None, len(cells))
    return join_columns(cells[name] if name in cells.columns else placeholder.alias(name) for name in names)


def _reconcile_decimal_mark(
    column: str, values: pl.DataFrame, log_table: TypedTable, non_numeric_names: list[str]
) -> pl.DataFrame:
    """The joined table is read with one decimal mark, so a lookup that has another one is converted to numbers here."""
    excluded_names = _strip_prefix(non_numeric_names, column)
    table = TypedTable(FrameTable(values), describe_lookup(column), None, excluded_names)
    if table.decimal_mark is None or log_table.decimal_mark in (None, table.decimal_mark):
        return values
    names = [text.name for text in values if text.dtype == pl.String and not match_name(text.name, excluded_names)]
    return values.with_columns(
        table.convert_numbers(name, values[name]).alias(name)
        for name, sample in table.sample_columns(names).items()
        if table.infer_role(name, sample) == Role.NUMBER
    )


def _check_matches(column: str, lookup: Lookup, log_table: TypedTable, is_fitting: bool) -> None:
    """The scan stops at the first match. After a fit, a short log may rightly have only new values."""
    name = lookup.source_names[0]
    examples = pl.Series(dtype=pl.String)
    for values in log_table.iterate_column(name):
        if (lookup.find_ids(values) != UNKNOWN_ENTITY).any():
            return
        examples = examples.append(lookup.format_ids(values).drop_nulls()).unique().sort().head(MIN_SUSPICIOUS_VALUES)
    if examples.is_empty():
        return
    keys = f"keys like {lookup.ids.min()!r}" if len(lookup.ids) else "0 keys"
    message = (
        f"No value of column {name!r} of {log_table.label} is in {describe_lookup(column)}: the log has values like "
        f"{examples[0]!r}, and the lookup has {keys}. Spell them the same way."
    )
    if is_fitting:
        raise InputError(message)
    if len(examples) >= MIN_SUSPICIOUS_VALUES:
        emit_warning(message)
