"""The user's handle on a log."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import duckdb
import polars as pl

from tabseq.errors import InputError
from tabseq.io.durations import Duration, normalize_duration
from tabseq.io.flags import is_flag_column
from tabseq.io.frames import Frame, wrap_frame
from tabseq.io.keys import EntityKey
from tabseq.io.list_arguments import list_column_names
from tabseq.io.names import match_name
from tabseq.io.paths import PathLike, is_path
from tabseq.io.readers import RawTable, open_table


@dataclass(frozen=True, eq=False)
class OpenedSource:
    """Stands for a source that is open and has its lookups joined, while several keys read it."""

    table: RawTable


@dataclass(frozen=True, eq=False)
class CachedSource:
    """Stands for the source of a static lookup, and keeps what was read from it at one `version`."""

    source: object
    version: Hashable
    lookups: dict[Hashable, Any] = field(default_factory=dict)  # by the arguments with which each was read


type Source = PathLike | duckdb.DuckDBPyRelation | pl.LazyFrame | Frame | OpenedSource | CachedSource

KEY_ARGUMENTS = ("time", "known_at", "order", "variable", "value", "grid")  # each names at most one column
LIST_ARGUMENTS = ("categorical", "text", "ignore")


@dataclass(frozen=True, eq=False)
class Events:
    """An immutable, lazy handle on a log of time-stamped events.

    Args:
        source: A Parquet or CSV path, glob or directory; a DuckDB relation; or a Polars, pandas or Arrow table.
        entity: The column that identifies the entity of each event, or a list of columns that do so together.
        time: The column with the time of each event: a date, a timestamp, a duration or a number.
        categorical: Columns to read as categories whatever their type. In a long log, also variables.
        text: Columns of short free text, such as merchant names, which networks read character by character.
        grid: A column that holds a grid of numbers in each event, as a list of rows.
        ignore: Columns, or variables, to leave out.
        variable: In a long log, the column that names what each row measures.
        value: In a long log, the column that holds the measurement.
        known_at: When each event became known, if later than `time`: a column, or a fixed delay such as "2d".
        order: A column that splits events of one time into steps. If X has it too, a row sees the ties before its own.
        drop_null_keys: Skip events with a null entity, time, `known_at` or `order`, instead of refusing them.
        lookups: For a column of the log, a table that has it as its unique key, and whose other columns are joined as
            `column.name`. If the table is an `Events`, each event gets the latest row that was known before its time.
        row_entity: X's names for the columns of `entity`. `key_by` sets it.
    """

    source: Source | None = field(repr=False)  # None in a model that was loaded without its log
    _: KW_ONLY
    entity: str | Sequence[str]
    time: str
    categorical: Sequence[str] = ()
    text: Sequence[str] = ()
    grid: str | None = None
    ignore: Sequence[str] = ()
    variable: str | None = None
    value: str | None = None
    known_at: str | Duration | None = None
    order: str | None = None
    drop_null_keys: bool = False
    lookups: Mapping[str, "Events | Source | None"] = field(default_factory=dict, repr=False)
    row_entity: Sequence[str] = ()

    def __post_init__(self) -> None:
        self._normalize_key()
        for argument in LIST_ARGUMENTS:
            object.__setattr__(self, argument, tuple(list_column_names(getattr(self, argument))))
        for argument in KEY_ARGUMENTS:
            if argument != "known_at" and getattr(self, argument) is not None:
                object.__setattr__(self, argument, str(getattr(self, argument)))
        object.__setattr__(self, "known_at", normalize_duration(self.known_at, "known_at"))
        if (self.variable is None) != (self.value is None):
            raise InputError(
                f"A long log needs both variable= and value=, but has variable={self.variable!r} "
                f"and value={self.value!r}."
            )
        _check_source(self.source, "the source of Events")
        self._normalize_lookups()

    def _normalize_key(self) -> None:
        log_columns = tuple(list_column_names(self.entity))
        row_columns = tuple(list_column_names(self.row_entity))
        if not log_columns:
            raise InputError(f"entity={self.entity!r} must name one or more columns.")
        if row_columns and len(row_columns) != len(log_columns):
            raise InputError(f"entity={self.entity!r} needs one column for each of X's key columns {row_columns!r}.")
        for names in (log_columns, row_columns):
            for index, name in enumerate(names):
                if match_name(name, names[:index]):
                    raise InputError(f"The key {names!r} has the column {name!r} twice. Name each column once.")
        object.__setattr__(self, "entity", log_columns[0] if len(log_columns) == 1 else log_columns)
        object.__setattr__(self, "row_entity", row_columns)

    def _normalize_lookups(self) -> None:
        if not isinstance(self.lookups, Mapping | None):
            raise InputError(f"lookups= must be a dict from a column to a table, not {type(self.lookups).__name__}.")
        object.__setattr__(self, "lookups", {str(column): source for column, source in (self.lookups or {}).items()})
        for column, source in self.lookups.items():
            if not isinstance(source, Events):
                _check_source(source, f"the lookup {column!r}")
                continue
            if len(source.key.log_columns) > 1 or source.variable or source.grid or source.lookups:
                raise InputError(
                    f"The lookup {column!r} is an Events, which needs one entity column, and can't have variable=, "
                    "grid= or lookups=."
                )
            non_features = [*source.list_key_columns(), *source.ignore]
            for argument in ("categorical", "text"):
                names = [f"{column}.{name}" for name in getattr(source, argument) if not match_name(name, non_features)]
                object.__setattr__(self, argument, tuple(dict.fromkeys([*getattr(self, argument), *names])))

    @property
    def key(self) -> EntityKey:
        log_columns = (self.entity,) if isinstance(self.entity, str) else tuple(self.entity)
        return EntityKey(tuple(self.row_entity) or log_columns, log_columns)

    @property
    def allows_null_key(self) -> bool:
        """Under `key_by`, an event with a null key belongs to no entity, and a row with one has an empty history."""
        return bool(self.row_entity)

    def key_by(self, /, *columns: str, **log_columns: str) -> Self:
        """The same log under another key. Its previous key is then an ordinary category.

        Args:
            columns: Columns of the key that have the same name in X and in the log.
            log_columns: For a column of X, the log's column that it matches, as in `home_team="team"`.
        """
        names = [name for column in columns for name in list_column_names(column)]
        if not names and not log_columns:
            raise InputError("key_by needs one or more columns, but has 0.")
        return replace(
            self,
            entity=[*names, *log_columns.values()],
            row_entity=[*names, *log_columns],
            categorical=list(dict.fromkeys([*self.categorical, *self.key.log_columns])),
        )

    def reorder_key(self, row_columns: Sequence[str]) -> Self:
        """With the key's columns in the order of `row_columns`, if those are the ones of X that it matches."""
        key = self.key
        names = [match_name(name, key.row_columns) for name in row_columns]
        if set(names) != set(key.row_columns) or tuple(names) == key.row_columns:
            return self
        entity = [key.log_columns[key.row_columns.index(name)] for name in names]
        return replace(self, entity=entity, row_entity=list_column_names(names) if self.row_entity else ())

    def replace_source(self, source: Source | None) -> Self:
        """The same arguments, which are not normalized again, for a `source` that is known to be valid."""
        log = object.__new__(type(self))  # `copy.copy` would convert relations, through `__getstate__`
        vars(log).update(vars(self), source=source)
        return log

    def detach_source(self) -> Self:
        """A handle that refers to no table, also in its lookups."""
        lookups = {
            column: source.detach_source() if isinstance(source, Events) else None
            for column, source in self.lookups.items()
        }
        return replace(self, source=None, lookups=lookups)

    def open_source(self, label: str, feature_names: Iterable[str] = ()) -> AbstractContextManager[RawTable]:
        """The log's own columns, without those of its lookups.

        `label` names the source in messages. An index is read only if an argument or `feature_names` names it.
        """
        if self.source is None:
            raise InputError(
                f"A saved model holds no events, so {label} has source=None. "
                "Open the model with tabseq.load(path, events=...)."
            )
        if isinstance(self.source, OpenedSource):
            return nullcontext(self.source.table)
        return open_table(
            self.source,
            label,
            opaque_names=[name for name in self.ignore if not is_flag_column(name)],
            period_end_names=self.list_time_columns(),
            required_names=[*self.list_named_columns(), *feature_names],
            keeps_named_index=False,
        )

    def list_key_columns(self) -> list[str]:
        """Those of `entity` and of `KEY_ARGUMENTS`."""
        names = [getattr(self, argument) for argument in KEY_ARGUMENTS]
        return [*self.key.log_columns, *(name for name in names if isinstance(name, str))]

    def list_named_columns(self) -> list[str]:
        return [*self.list_key_columns(), *self.categorical, *self.text, *self.ignore, *self.lookups]

    def list_non_numeric_columns(self) -> list[str]:
        id_names = [*self.key.log_columns, *filter(None, [self.variable])]
        return [*id_names, *self.categorical, *self.text, *self.ignore]

    def is_lookup_column(self, name: str) -> bool:
        """Whether `name` has the form of the columns that a lookup adds."""
        return any(has_lookup_prefix(name, column) for column in self.lookups)

    def list_time_columns(self) -> list[str]:
        return [name for name in (self.time, self.known_at) if isinstance(name, str)]

    def to_spec(self) -> dict[str, Any]:
        """Every argument but `source` and the sources of `lookups`."""
        return {
            "entity": self.entity if isinstance(self.entity, str) else list(self.entity),
            "time": self.time,
            "categorical": list(self.categorical),
            "text": list(self.text),
            "grid": self.grid,
            "ignore": list(self.ignore),
            "variable": self.variable,
            "value": self.value,
            "known_at": self.known_at,
            "order": self.order,
            "drop_null_keys": self.drop_null_keys,
            "lookups": [
                {"column": column, "events": source.to_spec() if isinstance(source, Events) else None}
                for column, source in self.lookups.items()
            ],
            "row_entity": list(self.row_entity),
        }

    @classmethod
    def from_spec(cls, spec: dict[str, Any]) -> Self:
        return cls(
            None,
            entity=spec["entity"],
            time=spec["time"],
            categorical=spec["categorical"],
            text=spec["text"],
            grid=spec["grid"],
            ignore=spec["ignore"],
            variable=spec["variable"],
            value=spec["value"],
            known_at=spec["known_at"],
            order=spec["order"],
            drop_null_keys=spec["drop_null_keys"],
            lookups={item["column"]: item["events"] and cls.from_spec(item["events"]) for item in spec["lookups"]},
            row_entity=spec["row_entity"],
        )

    def __sklearn_clone__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict) -> Self:
        return self

    def __getstate__(self) -> dict[str, object]:
        lookups = {column: _make_picklable(source) for column, source in self.lookups.items()}
        return vars(self) | {"source": _make_picklable(self.source), "lookups": lookups}


def _check_source(source: object, label: str) -> None:
    is_lazy = is_path(source) or isinstance(
        source, duckdb.DuckDBPyRelation | pl.LazyFrame | OpenedSource | CachedSource
    )
    if source is not None and not is_lazy:
        wrap_frame(source, label, other_types="a path, a DuckDB relation or ")


def _make_picklable(source: object) -> object:
    """A relation is bound to its connection, so its rows are pickled."""
    return source.to_arrow_table() if isinstance(source, duckdb.DuckDBPyRelation) else source


def has_lookup_prefix(name: str, column: str) -> bool:
    """Whether `name` has the form of the columns that the lookup `column` adds."""
    return match_name(name[: len(column) + 1], [f"{column}."]) is not None


type Logs = Events | Mapping[str, Events]


def get_named_logs(events: Logs | None) -> dict[str, Events]:
    """The logs, sorted by name. A single log has the empty name."""
    logs = dict(sorted(events.items())) if isinstance(events, Mapping) else {"": events}
    valid_logs = {name: log for name, log in logs.items() if isinstance(log, Events)}
    if not logs or len(valid_logs) < len(logs):
        raise InputError(f"events must be a tabseq.Events or a dict of them, not {type(events).__name__}.")
    return valid_logs


def align_keys(events: Logs | None) -> Logs:
    """`events`, with composite keys of the same columns in one order: that of the first log by name."""
    logs = get_named_logs(events)
    for row_columns in [log.key.row_columns for log in reversed(logs.values())]:
        logs = {name: log.reorder_key(row_columns) for name, log in logs.items()}
    return logs[""] if isinstance(events, Events) else logs


def select_row_key(logs: Iterable[Events]) -> EntityKey:
    """The key of one history's `logs` whose X columns all of them accept. One of `key_by` accepts only its own."""
    return min(logs, key=lambda log: not log.row_entity).key


def describe_log(name: str) -> str:
    """How messages refer to the log `name`."""
    return f"the log {name!r}" if name else "the log"


def require_single_log(events: object) -> Events:
    if not isinstance(events, Events) or events.source is None:
        given = "Events without a source" if isinstance(events, Events) else type(events).__name__
        raise InputError(f"events: this job takes one log, as a tabseq.Events with a source, not {given}.")
    return events


def detach_sources(events: Logs) -> dict[str, Events]:
    """Each log by name, without its source."""
    return {name: log.detach_source() for name, log in get_named_logs(events).items()}


def attach_sources(template: Logs | None, sources: Logs | Source | Mapping[str, Source] | None) -> Any:
    """`sources`, with each bare source wrapped in the corresponding `Events` of `template`.

    An `Events` gets the lookups that it omits from `template`.
    Without `sources`, this returns `template`. An invalid argument passes through, for `get_named_logs` to report.
    """
    if sources is None:
        return template
    if isinstance(template, Mapping) and isinstance(sources, Mapping):
        return {name: attach_sources(template.get(name), source) for name, source in sources.items()}
    if isinstance(template, Events) and not isinstance(sources, Events | Mapping):
        return replace(template, source=sources)
    if isinstance(template, Events) and isinstance(sources, Events) and template.lookups:
        return replace(sources, lookups=merge_lookups(template, sources.lookups))
    return sources


def merge_lookups(template: Events, lookups: Mapping[str, Events | Source | None]) -> dict[str, Any]:
    """The lookups of `template`, in its order and spelling, replaced and extended by `lookups`."""
    merged: dict[str, Any] = dict(template.lookups)
    for name, source in lookups.items():
        column = match_name(name, merged) or name
        merged[column] = attach_sources(merged[column], source) if isinstance(merged.get(column), Events) else source
    return merged
