"""Decides which of a model's logs the argument of `Stream.update` extends."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import polars as pl

from tabseq.errors import InputError
from tabseq.estimators.base import Estimator, LogsOrSources
from tabseq.io.events import Events, get_named_logs, merge_lookups
from tabseq.io.names import match_name
from tabseq.io.records import Records, is_record_list, tabulate_records
from tabseq.sequences.preprocessor import check_log_names

MAX_CACHED_LAYOUTS = 64

type Layout = tuple[tuple[str | None, tuple[str, ...]], ...]  # each table's log, if it is named, and its columns
type Templates = dict[str, tuple[Events, str | None]]  # by log, its arguments and the name of the table that it reads


class UpdateResolver:
    """`resolve_update_logs` for one model, which also takes records.

    For Polars tables, the result depends only on their column names, so it is computed once for each layout.
    """

    def __init__(self, model: Estimator) -> None:
        self._model = model
        self._preprocessors = model.create_reader().preprocessors
        self._fitted_logs = {name: log for item in self._preprocessors for name, log in item.logs.items()}
        self._templates: dict[Layout, Templates] = {}

    @cached_property
    def own_logs(self) -> dict[str, Events]:
        return get_named_logs(self._model.resolve_events(None))

    @cached_property
    def _key_columns(self) -> list[str]:
        logs = [*self._fitted_logs.values(), *self.own_logs.values()]
        return [name for log in logs for name in log.list_key_columns()]

    def resolve_logs(self, events: LogsOrSources | Records) -> dict[str, Events]:
        is_named = isinstance(events, Mapping) and not self._is_event(events)
        given: Any = events if is_named else {None: events}
        sources = {name: self._tabulate_source(name, source) for name, source in given.items()}
        if not all(isinstance(source, pl.DataFrame) for source in sources.values()):
            return self._resolve_sources(sources)
        layout = tuple((name, tuple(table.columns)) for name, table in sources.items())
        if layout not in self._templates:
            if len(self._templates) == MAX_CACHED_LAYOUTS:
                self._templates.clear()
            self._templates[layout] = self._create_templates(sources)
        return {name: log.replace_source(sources[table]) for name, (log, table) in self._templates[layout].items()}

    def _is_event(self, mapping: Mapping) -> bool:
        """Unlike a dict of logs, an event has a column of a key or a time."""
        return any(name not in self._fitted_logs and match_name(name, self._key_columns) for name in mapping)

    def _tabulate_source(self, log_name: str | None, source: Any) -> Any:
        if isinstance(source, Mapping) or is_record_list(source):
            return tabulate_records(source, "events", self._iterate_columns(log_name))
        return source

    def _iterate_columns(self, log_name: str | None) -> Iterator[str]:
        """Those that the model reads from the table of the log `log_name`, or else from that of any log."""
        for preprocessor in self._preprocessors:
            for name in preprocessor.logs:
                log = self.own_logs.get(name, self._fitted_logs[name])
                if log_name is None or preprocessor.source_names.get(name) == preprocessor.source_names.get(log_name):
                    columns = [*log.list_named_columns(), *preprocessor.list_fields(name)]
                    yield from (column for column in columns if not log.is_lookup_column(column))

    def _resolve_sources(self, sources: dict) -> dict[str, Events]:
        return resolve_update_logs(self._model, sources.get(None, sources))

    def _create_templates(self, tables: dict[str | None, Any]) -> Templates:
        empty_tables = {name: table.clear() for name, table in tables.items()}  # distinct, even for one table
        table_names = {id(table): name for name, table in empty_tables.items()}
        logs = self._resolve_sources(empty_tables)
        return {name: (log, table_names[id(log.source)]) for name, log in logs.items()}


def resolve_update_logs(model: Estimator, events: LogsOrSources) -> dict[str, Events]:
    """The logs of `events` by name, and those that have the same source under another key."""
    own_logs = get_named_logs(model.resolve_events(None))
    log_names = model.create_reader().log_names
    if log_names == [""]:
        return get_named_logs(model.resolve_events(events))
    sources = events if isinstance(events, Mapping) else _name_only_source(model, events)
    check_log_names(log_names, list(sources), require_all_logs=False)
    logs = get_named_logs(model.resolve_events(sources))
    for name in (logs.keys() & own_logs.keys()) - sources.keys():
        # The derived log has the fit's arguments, but the model's log may have renamed columns, and has its lookups.
        lookups = merge_lookups(own_logs[name], _select_new_lookups(logs[name], own_logs))
        logs[name] = replace(own_logs[name], source=logs[name].source, lookups=lookups)
    return logs


def _name_only_source(model: Estimator, source: object) -> dict:
    """A bare table is the source of every log. An `Events` is the log that has its key and its time column."""
    preprocessors = model.create_reader().preprocessors
    logs = {name: log for preprocessor in preprocessors for name, log in preprocessor.logs.items()}
    source_names = {item.source_names.get(name, name) for item in preprocessors for name in item.logs}
    if len(source_names) > 1:
        raise InputError(
            f"The model's logs {sorted(source_names)} have separate sources, so events= must name the log of this "
            f"{type(source).__name__}, as in update({{{min(source_names)!r}: events}})."
        )
    if not isinstance(source, Events):
        return dict.fromkeys(logs, source)
    return {max(logs, key=lambda name: (logs[name].key == source.key, logs[name].time == source.time)): source}


def _select_new_lookups(log: Events, own_logs: Mapping[str, Events]) -> dict[str, object]:
    """The lookups of `log` whose table the update passed, instead of inheriting it from the model."""
    own_tables = [_get_lookup_table(source) for own_log in own_logs.values() for source in own_log.lookups.values()]
    return {
        column: source
        for column, source in log.lookups.items()
        if not any(_get_lookup_table(source) is table for table in [None, *own_tables])
    }


def _get_lookup_table(source: object) -> object:
    return source.source if isinstance(source, Events) else source
