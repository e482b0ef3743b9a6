"""Reads the TOML file that describes a dict of logs. Each top-level table is one log."""

import glob
import json
import os
import re
import tomllib
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tabseq.cli.log_description import LogDescription, locate_errors, suggest_name
from tabseq.errors import InputError
from tabseq.io.durations import Duration, parse_duration
from tabseq.io.events import KEY_ARGUMENTS, LIST_ARGUMENTS
from tabseq.io.paths import expand_path, is_remote
from tabseq.io.readers.listing import WILDCARD, list_files

BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")
WIDE_BYTE_ORDER_MARKS = (b"\xff\xfe", b"\xfe\xff")


def is_toml_path(path: str) -> bool:
    return path.lower().endswith(".toml")


def read_toml_logs(path: str) -> dict[str, LogDescription]:
    """The logs by name, in the file's order."""
    tables = {}
    for name, values in _parse_toml(path).items():
        if not name or not isinstance(values, dict):
            raise InputError(
                f"{path}: The top-level key {name!r} must be a table with a name, but is {values!r}. "
                "Start each log with a header, such as [orders]."
            )
        tables[name] = _Table(path, (name,), values)
        tables[name].check_keys(LOG_KEYS)
    if not tables:
        raise InputError(f"{path}: The file has 0 tables. Add one for each log, such as [orders].")
    base_logs = {name: table.read_log() for name, table in tables.items() if "log" not in table.values}
    return {name: base_logs.get(name) or table.read_derived_log(base_logs) for name, table in tables.items()}


def _parse_toml(path: str) -> dict[str, Any]:
    try:
        content = Path(expand_path(path)).read_bytes()
    except OSError as error:
        raise InputError(f"Can't read {path!r}: {error.strerror}.") from None
    if content.startswith(WIDE_BYTE_ORDER_MARKS):
        raise InputError(f"{path}: The file starts with a UTF-16 byte order mark (BOM). Save it as UTF-8.")
    try:
        return tomllib.loads(content.decode("utf-8-sig"))  # Windows editors add a byte order mark
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: The byte at offset {error.start} is not UTF-8. Save the file as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: Invalid TOML: {error}.") from None


def _make_type_error(expected: str, value: object) -> InputError:
    return InputError(f"The value must be {expected}, not {value!r}.")


def _convert_text(value: object) -> str:
    if not isinstance(value, str) or not value:
        raise _make_type_error("a non-empty string", value)
    return value


def _convert_names(value: Any) -> list[str]:
    names = value if isinstance(value, list) else [value]
    if not all(isinstance(name, str) and name for name in names):
        raise _make_type_error("a column name or an array of them, as strings", value)
    return names


def _convert_boolean(value: object) -> bool:
    if not isinstance(value, bool):
        raise _make_type_error("true or false", value)
    return value


def _convert_known_at(value: object) -> Duration | None:
    if isinstance(value, bool) or not isinstance(value, str | int | float) or value == "":
        raise _make_type_error('a column name, a delay such as "2d", or a number', value)
    return parse_duration(value, "known_at")


def _convert_lookups(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise _make_type_error('a table such as { product = "products.parquet" }', value)
    return value


def _convert_key(value: Any) -> dict[str, str]:
    """For each of X's columns, the log's."""
    columns = {}
    for item in value if isinstance(value, list) else [value]:
        for row_column, log_column in item.items() if isinstance(item, dict) else [(item, item)]:
            if not isinstance(log_column, str) or not log_column:
                raise _make_type_error('a column name, a table such as { home_team = "team" }, or an array', value)
            if row_column in columns:
                raise InputError(f"The key {value!r} has the column {row_column!r} twice. Name each column once.")
            columns[row_column] = log_column
    if not columns:
        raise _make_type_error("one or more columns", value)
    return columns


ARGUMENT_CONVERTERS: dict[str, Callable[[object], object]] = {
    "entity": _convert_names,
    **dict.fromkeys(KEY_ARGUMENTS, _convert_text),
    "known_at": _convert_known_at,
    **dict.fromkeys(LIST_ARGUMENTS, _convert_names),
    "drop_null_keys": _convert_boolean,
}
LOOKUP_KEYS = ("source", *ARGUMENT_CONVERTERS)
LOG_KEYS = (*LOOKUP_KEYS, "lookups", "key_by", "log")


@dataclass(frozen=True)
class _Table:
    path: str  # of the TOML file
    keys: tuple[str, ...]  # from the file's root to this table
    values: dict[str, Any]

    @property
    def location(self) -> str:
        quoted_keys = (key if BARE_KEY.fullmatch(key) else json.dumps(key, ensure_ascii=False) for key in self.keys)
        return f"{self.path}, table [{'.'.join(quoted_keys)}]"

    def check_keys(self, valid_keys: Collection[str], hint: str = "") -> None:
        for key in self.values:
            if key not in valid_keys:
                raise InputError(f"{self.location}: Unknown key {key!r}. {suggest_name(key, valid_keys)}{hint}")

    def read_log(self) -> LogDescription:
        """Of a table with a source of its own."""
        if "source" not in self.values:
            raise InputError(f"{self.location}: The key 'source' is needed: give the path of the table's file.")
        return self._extend_log(LogDescription(self._read_value("source", self._resolve_source)))

    def read_derived_log(self, base_logs: dict[str, LogDescription]) -> LogDescription:
        """Of a table whose `log` names one of `base_logs`."""
        if "source" in self.values:
            raise InputError(f"{self.location}: The keys 'log' and 'source' both give the source. Remove one.")
        name = self._read_value("log", _convert_text)
        if name not in base_logs:
            remedy = suggest_name(name, base_logs) if base_logs else "Add one."
            raise InputError(f"{self.location}, key 'log': There is no table [{name}] with a 'source'. {remedy}")
        if "key_by" not in self.values:
            raise InputError(f"{self.location}: The key 'key_by' is needed: name another key of the log {name!r}.")
        return self._extend_log(base_logs[name])

    def _extend_log(self, base: LogDescription) -> LogDescription:
        arguments = {
            name: self._read_value(name, convert)
            for name, convert in ARGUMENT_CONVERTERS.items()
            if name in self.values
        }
        return replace(
            base,
            arguments={**base.arguments, **arguments},
            lookups={**base.lookups, **self._read_lookups()},
            key_by=self._read_value("key_by", _convert_key) if "key_by" in self.values else {},
            location=self.location,
        )

    def _read_lookups(self) -> dict[str, LogDescription]:
        if "lookups" not in self.values:
            return {}
        table = _Table(self.path, (*self.keys, "lookups"), self._read_value("lookups", _convert_lookups))
        return {column: table.read_lookup(column) for column in table.values}

    def read_lookup(self, column: str) -> LogDescription:
        """Of a log's `lookups` table."""
        if not isinstance(self.values[column], dict):
            return LogDescription(self._read_value(column, self._resolve_source))
        table = _Table(self.path, (*self.keys, column), self.values[column])
        table.check_keys(LOOKUP_KEYS, hint="" if "source" in table.values else " A column with a dot needs quotes.")
        return table.read_log()

    def _read_value[Value](self, key: str, convert: Callable[[object], Value]) -> Value:
        with locate_errors(f"{self.location}, key {key!r}"):
            return convert(self.values[key])

    def _resolve_source(self, value: object) -> str:
        """A relative path starts in the TOML file's directory, whose own name is never a pattern."""
        source = expand_path(_convert_text(value))
        if is_remote(source):
            return source
        directory = os.path.dirname(expand_path(self.path))
        if WILDCARD.search(source) and not os.path.exists(os.path.join(directory, source)):
            directory = glob.escape(directory)
        source = os.path.join(directory, source)
        list_files(source)  # refuses a path without files
        return source
