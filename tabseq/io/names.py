"""Matches column names regardless of letter case, and of spaces or underscores."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import polars as pl

from tabseq.errors import InputError

MAX_LISTED_NAMES = 12  # in an error message


def match_name(name: str, names: Collection[str]) -> str | None:
    """The entry of `names` that matches `name`, preferring an exact match. pandas labels need not be strings."""
    if name in names:
        return name
    normalized_name = _normalize_name(name)
    return next((other for other in names if _normalize_name(other) == normalized_name), None)


def _normalize_name(name: object) -> str:
    return str(name).strip().casefold().replace(" ", "_")


def find_column(table: pl.DataFrame, name: str, label: str = "the log") -> str:
    """The table's own name for the column `name`. `label` names the table in the error."""
    matched_name = match_name(name, table.columns)
    if matched_name is None:
        raise make_missing_column_error(name, label, table.columns, "Check its spelling.")
    return matched_name


def check_unique_names(names: Iterable[str], label: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"The column name {name!r} appears {count} times in {label}. Rename or drop the others.")


def make_missing_column_error(name: str, label: str, names: Sequence[object], remedy: str) -> InputError:
    """The error for a table that is called `label` and has the columns `names`, but not `name`."""
    listed_names = ", ".join(map(repr, names[:MAX_LISTED_NAMES]))
    if len(names) > MAX_LISTED_NAMES:
        listed_names += ", …"
    return InputError(f"There is no column {name!r} in {label}, which has {listed_names}. {remedy}")
