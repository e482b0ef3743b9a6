"""Makes a new `Events` read its log as the fitted one did: omitted arguments are inherited, contradictions refused."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from tabseq.errors import InputError
from tabseq.io.columns import Column
from tabseq.io.events import LIST_ARGUMENTS, Events, has_lookup_prefix, merge_lookups
from tabseq.io.names import match_name
from tabseq.io.types import Role
from tabseq.io.whole_log import read_log_columns

VISIBILITY_ARGUMENTS = ("time", "known_at", "order")  # these and the key decide which events a row sees
LAYOUT_ARGUMENTS = ("variable", "value", "grid")  # these may be omitted for a log that is already wide


def inherit_arguments(fitted: Events, given: Events, features: list[Column]) -> Events:
    """Return `given` with the arguments that it omits taken from `fitted`. The model reads `features` of this log."""

    @cache
    def get_own_column_names() -> list[str]:  # opens the source, so only if an argument differs
        return read_log_columns(given)

    def get_column_names() -> list[str]:
        return [*get_own_column_names(), *filter(fitted.is_lookup_column, fitted.list_key_columns())]

    given = given.reorder_key(fitted.key.row_columns)
    arguments: dict[str, Any] = {
        "drop_null_keys": fitted.drop_null_keys or given.drop_null_keys,
        "row_entity": _inherit_row_entity(fitted, given, get_column_names),
        "lookups": _inherit_lookups(fitted, given, features, get_own_column_names),
    }
    for name in VISIBILITY_ARGUMENTS + LAYOUT_ARGUMENTS:
        fitted_value = getattr(fitted, name)
        given_value = getattr(given, name)
        if given_value is not None:
            if _is_contradiction(fitted_value, given_value, get_column_names):
                raise _make_contradiction_error(name, fitted_value, given_value)
        elif fitted_value is None:
            continue
        elif name in VISIBILITY_ARGUMENTS or match_name(fitted_value, get_column_names()):
            arguments[name] = fitted_value
    _check_feature_roles(fitted, given, features)
    for name in LIST_ARGUMENTS:
        arguments[name] = list(dict.fromkeys([*getattr(fitted, name), *getattr(given, name)]))
    return replace(given, **arguments)


def _inherit_row_entity(fitted: Events, given: Events, get_column_names: Callable[[], list[str]]) -> Sequence[str]:
    fitted_key = fitted.key
    given_key = given.key
    pairs = zip(fitted_key.log_columns, given_key.log_columns, strict=False)
    if len(fitted_key.log_columns) != len(given_key.log_columns) or any(
        _is_contradiction(fitted_name, given_name, get_column_names) for fitted_name, given_name in pairs
    ):
        raise _make_contradiction_error("entity", fitted.entity, given.entity)
    if given_key.row_columns == given_key.log_columns:  # it doesn't say what X's columns are called
        return fitted.row_entity or given.row_entity
    row_pairs = zip(fitted_key.row_columns, given_key.row_columns, strict=True)
    if not all(match_name(given_name, [fitted_name]) for fitted_name, given_name in row_pairs):
        raise InputError(
            f"The model was fitted with X's key {fitted_key.row_columns!r}, but key_by matches the log to "
            f"{given_key.row_columns!r}. Pass the fitted key, or fit again."
        )
    return given.row_entity


def _inherit_lookups(
    fitted: Events, given: Events, features: list[Column], get_column_names: Callable[[], list[str]]
) -> dict[str, Any]:
    """An omitted lookup stays without a source, which is an error once the log is read."""
    lookups = merge_lookups(fitted, given.lookups)
    read_names = [*fitted.list_key_columns(), *(column.field for column in features)]
    for column, fitted_source in fitted.lookups.items():
        source = lookups[column]
        if isinstance(source, Events):
            if not isinstance(fitted_source, Events):
                raise InputError(
                    f"The model was fitted with a table as the lookup {column!r}, but it is given as an Events. "
                    "Pass a table, or fit again."
                )
            lookups[column] = inherit_arguments(fitted_source, source, [])
        if not match_name(column, given.lookups):
            joined_names = [name for name in read_names if has_lookup_prefix(name, column)]
            if all(match_name(name, get_column_names()) for name in joined_names):  # the log is already joined
                del lookups[column]
    return lookups


def _is_contradiction(fitted_value: object, given_value: object, get_column_names: Callable[[], list[str]]) -> bool:
    if isinstance(fitted_value, str) and isinstance(given_value, str):
        # Another name is a renamed column, unless the log still has the fitted one.
        return not match_name(given_value, [fitted_value]) and bool(match_name(fitted_value, get_column_names()))
    return (given_value or None) != (fitted_value or None)  # a delay of zero is no delay


def _check_feature_roles(fitted: Events, given: Events, features: list[Column]) -> None:
    for column in features:
        if match_name(column.field, given.ignore):
            raise _make_contradiction_error("ignore", list(fitted.ignore), list(given.ignore))
        for name in ("categorical", "text"):
            if column.role == Role.NUMBER and match_name(column.field, getattr(given, name)):
                raise _make_contradiction_error(name, list(getattr(fitted, name)), list(getattr(given, name)))


def _make_contradiction_error(name: str, fitted_value: object, given_value: object) -> InputError:
    return InputError(
        f"The model was fitted with {name}={fitted_value!r}, but the log is given with {name}={given_value!r} "
        f"(--{name.replace('_', '-')}), which would change what the model reads. Pass the fitted value, or fit again."
    )
