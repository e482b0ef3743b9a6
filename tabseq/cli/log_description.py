"""What the command line, or a table of a TOML file, states about one log."""

import difflib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from tabseq.cli.option_groups import format_option
from tabseq.errors import InputError
from tabseq.io.events import Events, merge_lookups
from tabseq.io.names import match_name


@dataclass(frozen=True)
class LogDescription:
    """It may omit arguments, which a saved model then supplies."""

    source: str
    arguments: Mapping[str, Any] = field(default_factory=dict)  # of `Events`, except for `lookups`
    lookups: Mapping[str, "LogDescription"] = field(default_factory=dict)  # one without arguments is a bare source
    key_by: Mapping[str, str] = field(default_factory=dict)  # for a column of X, the log's column
    location: str = ""  # the TOML table, for error messages; empty on the command line

    def list_sources(self) -> list[str]:
        return [self.source, *(lookup.source for lookup in self.lookups.values())]

    def create_events(self, fitted: Events | None) -> Events:
        lookups = {column: self._create_lookup(column, fitted) for column in self.lookups}
        with locate_errors(self.location):
            if fitted is None:
                self._check_required_arguments()
                events = Events(self.source, **self.arguments, lookups=lookups)
            else:
                events = replace(
                    fitted,
                    source=self.source,
                    **self.arguments,
                    lookups=merge_lookups(fitted, lookups),
                    row_entity=() if self.key_by else fitted.row_entity,
                )
            return events.key_by(**self.key_by) if self.key_by else events

    def _create_lookup(self, column: str, fitted: Events | None) -> Events | str:
        lookup = self.lookups[column]
        if not lookup.arguments:
            return lookup.source
        fitted_lookups = fitted.lookups if fitted else {}
        fitted_lookup = fitted_lookups.get(match_name(column, fitted_lookups) or column)
        return lookup.create_events(fitted_lookup if isinstance(fitted_lookup, Events) else None)

    def _check_required_arguments(self) -> None:
        for name in ("entity", "time"):
            if name not in self.arguments:
                subject = f"The key {name!r}" if self.location else format_option(name)
                raise InputError(f"{subject} is needed: name the {name} column of {self.source!r}.")


@contextmanager
def locate_errors(location: str) -> Iterator[None]:
    """Start the message of an `InputError` with `location`, unless that is empty."""
    try:
        yield
    except InputError as error:
        if not location:
            raise
        raise InputError(f"{location}: {error}") from None


def suggest_name(name: str, valid_names: Collection[str]) -> str:
    """The last sentence of the error for an unknown `name`."""
    matches = difflib.get_close_matches(name.lower(), valid_names, n=1)
    return f"Did you mean {matches[0]!r}?" if matches else f"Use one of {list(valid_names)}."
