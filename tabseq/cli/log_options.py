"""Combines EVENTS, a log's path or a TOML file, with the options that describe logs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tabseq.cli.assignments import parse_assignments
from tabseq.cli.log_description import LogDescription, suggest_name
from tabseq.cli.option_groups import LogOptions, MultiLogOptions, format_option
from tabseq.cli.toml_logs import ARGUMENT_CONVERTERS, is_toml_path, read_toml_logs
from tabseq.errors import InputError
from tabseq.io.durations import parse_duration
from tabseq.io.events import LIST_ARGUMENTS, Events
from tabseq.io.list_arguments import list_values
from tabseq.io.names import match_name
from tabseq.io.overwrite import is_same_file
from tabseq.io.paths import expand_path

type Descriptions = dict[str, LogDescription]  # by name; a single log has the empty name


@dataclass(frozen=True)
class FittedLogs:
    """What the model of --load or --pretrained remembers. Without a model, this is empty."""

    logs: Mapping[str, Events] = field(default_factory=dict)
    source_names: Mapping[str, str] = field(default_factory=dict)  # for a log, the first one with the same source

    def list_same_source_names(self, name: str) -> list[str]:
        """The logs that had the source of the log `name`. Those without `key_by` come first."""
        source_name = self.source_names.get(name, name)
        names = [other for other in self.logs if self.source_names.get(other, other) == source_name]
        return sorted(names, key=lambda other: bool(self.logs[other].row_entity))


def list_log_paths(options: LogOptions) -> list[str]:
    """EVENTS, and every source and lookup."""
    logs = read_toml_logs(options.source).values() if is_toml_path(options.source) else []
    paths = [source for log in logs for source in log.list_sources()]
    return [options.source, *paths, *_parse_log_paths(options).values(), *_parse_lookup_paths(options).values()]


def describe_logs(options: LogOptions, fitted: FittedLogs) -> Descriptions:
    """Under the names of the `fitted` logs, and in their order, if there are any."""
    logs = _name_toml_logs(options, fitted) if is_toml_path(options.source) else _name_paths(options, fitted)
    logs = {name: _apply_argument_options(log, options) for name, log in logs.items()}
    if fitted.logs:
        logs = {name: logs.get(name) or _derive_omitted_log(name, logs, fitted, options) for name in fitted.logs}
    for column, path in _parse_lookup_paths(options).items():
        logs = _apply_lookup_option(logs, fitted, column, path)
    return _unify_sources(logs)


def _parse_log_paths(options: LogOptions) -> dict[str, str]:
    assignments = options.log if isinstance(options, MultiLogOptions) else None
    return parse_assignments("log", assignments, "NAME=FILE", has_paths=True)


def _parse_lookup_paths(options: LogOptions) -> dict[str, str]:
    return parse_assignments("lookup", options.lookup, "COLUMN=FILE", has_paths=True)


def _name_toml_logs(options: LogOptions, fitted: FittedLogs) -> Descriptions:
    options.refuse_given(["log"], f"can't be combined with {options.source!r}. Give the source in that file.")
    logs = read_toml_logs(options.source)
    if len(logs) > 1 and (not isinstance(options, MultiLogOptions) or "" in fitted.logs):
        reason = "the model was fitted on one" if "" in fitted.logs else "this command takes one"
        raise InputError(
            f"{options.source}: The file has {len(logs)} logs, {list(logs)}, but {reason}. Keep one table."
        )
    if len(logs) == 1 and (not fitted.logs or "" in fitted.logs):
        return {"": next(iter(logs.values()))}
    if fitted.logs:
        for name, log in logs.items():
            _check_fitted_name(name, fitted, log.location)
    return logs


def _name_paths(options: LogOptions, fitted: FittedLogs) -> Descriptions:
    """EVENTS is the one source that --log doesn't give."""
    if not fitted.logs or "" in fitted.logs:
        options.refuse_given(["log"], "needs a saved model of several logs. To fit one, list the logs in a TOML file.")
        return {"": LogDescription(options.source)}
    paths = _parse_log_paths(options)
    for name in paths:
        _check_fitted_name(name, fitted, "--log")
    groups = dict.fromkeys(tuple(fitted.list_same_source_names(name)) for name in fitted.logs)
    omitted_names = [names[0] for names in groups if paths.keys().isdisjoint(names)]
    if len(omitted_names) > 1:
        raise InputError(
            f"The model's logs {omitted_names} have separate sources, and {options.source!r} is only one of them. "
            "Add --log NAME=FILE for each other one, or list the sources in a TOML file."
        )
    if not omitted_names:
        raise InputError(f"--log gives every source of the model, so {options.source!r} is unused. Remove one --log.")
    paths[omitted_names[0]] = options.source
    return {name: LogDescription(path) for name, path in paths.items()}


def _check_fitted_name(name: str, fitted: FittedLogs, location: str) -> None:
    if name not in fitted.logs:
        raise InputError(f"{location}: The model has no log {name!r}. {suggest_name(name, fitted.logs)}")


def _apply_argument_options(log: LogDescription, options: LogOptions) -> LogDescription:
    """An option adds to a list of columns, and must otherwise agree with the file."""
    arguments = dict(log.arguments)
    for name in ARGUMENT_CONVERTERS:
        value = getattr(options, name)
        if not value:
            continue
        if name == "known_at":
            value = parse_duration(value, name)
        if name in LIST_ARGUMENTS:
            arguments[name] = list(dict.fromkeys([*arguments.get(name, ()), *value]))
        elif not _is_same_value(arguments.setdefault(name, value), value):
            raise _make_contradiction_error(log, name, arguments[name], name, getattr(options, name))
    return replace(log, arguments=arguments)


def _is_same_value(first: Any, second: Any) -> bool:
    first_items = list_values(first)
    second_items = list_values(second)
    return len(first_items) == len(second_items) and all(
        match_name(item, [other]) is not None for item, other in zip(first_items, second_items, strict=True)
    )


def _make_contradiction_error(
    log: LogDescription, key: str, value: object, option: str, option_value: object
) -> InputError:
    return InputError(
        f"{log.location}, key {key!r}: The value is {value!r}, but {format_option(option)} is {option_value!r}. "
        "Remove one of them."
    )


def _derive_omitted_log(name: str, logs: Descriptions, fitted: FittedLogs, options: LogOptions) -> LogDescription:
    """From a log that had the same source, with the arguments, such as a renamed column, that the two shared."""
    base_name = next((other for other in fitted.list_same_source_names(name) if other in logs), None)
    if base_name is None:
        raise InputError(
            f"{options.source}: The model also reads the log {name!r}. Add a table [{name}] with its source."
        )
    base = logs[base_name]
    fitted_log = fitted.logs[name]
    arguments = {
        argument: value
        for argument, value in base.arguments.items()
        if getattr(fitted_log, argument) == getattr(fitted.logs[base_name], argument)
        and not (argument == "entity" and base.key_by)
    }
    lookups = {column: lookup for column, lookup in base.lookups.items() if match_name(column, fitted_log.lookups)}
    return LogDescription(base.source, arguments, lookups, location=base.location)


def _apply_lookup_option(logs: Descriptions, fitted: FittedLogs, column: str, path: str) -> Descriptions:
    """To the logs that have the lookup `column`, or to all if none has it."""
    fitted_columns = {name: list(log.lookups) for name, log in fitted.logs.items()}
    names = [name for name, log in logs.items() if match_name(column, [*log.lookups, *fitted_columns.get(name, ())])]
    logs = dict(logs)
    for name in names or list(logs):
        log = logs[name]
        described_column = match_name(column, log.lookups)
        if described_column is None:
            logs[name] = replace(log, lookups={**log.lookups, column: LogDescription(path)})
        elif not _is_same_source(log.lookups[described_column].source, path):
            source = log.lookups[described_column].source
            raise _make_contradiction_error(log, f"lookups.{described_column}", source, "lookup", f"{column}={path}")
    return logs


def _is_same_source(first: str, second: str) -> bool:
    return is_same_file(expand_path(first), expand_path(second))


def _unify_sources(logs: Descriptions) -> Descriptions:
    """Give each file its first spelling, as the library recognizes a shared source by its path."""
    sources = [source for log in logs.values() for source in log.list_sources()]

    def replace_sources(log: LogDescription) -> LogDescription:
        source = next(other for other in sources if _is_same_source(other, log.source))
        lookups = {column: replace_sources(lookup) for column, lookup in log.lookups.items()}
        return replace(log, source=source, lookups=lookups)

    return {name: replace_sources(log) for name, log in logs.items()}
