"""The logs, the rows and the labels that the options name."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import polars as pl

from tabseq.cli.input_rows import InputRows
from tabseq.cli.log_options import FittedLogs, describe_logs
from tabseq.cli.option_groups import LogOptions, RowOptions
from tabseq.errors import InputError
from tabseq.estimators.base import Estimator
from tabseq.io.events import Events, Logs, get_named_logs, require_single_log
from tabseq.io.frames import join_columns
from tabseq.io.histories import group_histories
from tabseq.io.keys import describe_columns
from tabseq.io.names import match_name
from tabseq.io.types import Role
from tabseq.io.typing.text import TextFormat, convert_text
from tabseq.io.whole_log import read_entities, read_log_columns
from tabseq.sequences.cutoffs import FULL_HISTORY, Cutoff
from tabseq.sequences.preprocessor import Preprocessor


class LabelledRows(NamedTuple):
    events: Logs
    X: pl.DataFrame
    y: pl.Series


def get_cutoff(options: RowOptions) -> Cutoff:
    if not options.full_history:
        return options.cutoff
    options.refuse_given(["cutoff"], "contradicts --full-history. Give only one of them.")
    return FULL_HISTORY


def get_fitted_logs(model: Estimator) -> FittedLogs:
    preprocessors = model.create_reader().preprocessors
    source_names = {name: first for preprocessor in preprocessors for name, first in preprocessor.source_names.items()}
    return FittedLogs(_name_logs(model.resolve_events(None)), source_names)


def _name_logs(events: Logs) -> dict[str, Events]:
    """Unlike `get_named_logs`, this keeps the order, in which the first key assigns folds."""
    return {"": events} if isinstance(events, Events) else dict(events)


def create_logs(options: LogOptions, fitted: FittedLogs | None = None) -> Logs:
    """The logs that the options describe. The arguments that they omit come from `fitted` or --pretrained."""
    if fitted is None and isinstance(options, RowOptions) and options.pretrained:
        fitted = _load_pretrained_logs(options.pretrained)
    fitted = fitted or FittedLogs()
    logs = {name: log.create_events(fitted.logs.get(name)) for name, log in describe_logs(options, fitted).items()}
    return logs.get("", logs)


def create_events(options: LogOptions, fitted_events: Events | None = None) -> Events:
    """`create_logs` for a command that takes one log."""
    fitted = FittedLogs({"": fitted_events}) if fitted_events else None
    return require_single_log(create_logs(options, fitted))


def _load_pretrained_logs(path: Path) -> FittedLogs:
    from tabseq.estimators.pretrained import copy_pretrained  # loads torch

    return get_fitted_logs(copy_pretrained(path))


def read_entity_rows(events: Logs, fitted: Sequence[Preprocessor] = ()) -> InputRows:
    """One row for each entity of any log, in place of --rows."""
    row_names = [name for log in get_named_logs(events).values() for name in log.key.row_columns]
    history, *others = group_histories(events, row_names)
    if others:
        keys = " and ".join(describe_columns(other.row_columns) for other in (history, *others))
        raise InputError(f"The logs are keyed by {keys}, so --rows is needed: a table with those columns.")
    formats = {name: table for preprocessor in fitted for name, table in preprocessor.log_format.tables.items()}
    parts = [read_entities(log, formats.get(name)) for name, log in history.logs.items()]
    if len(parts) == 1:
        return InputRows(parts[0])
    if any(part.dtypes != parts[0].dtypes for part in parts):
        parts = [join_columns(convert_text(column, TextFormat()) for column in part) for part in parts]
    keys_table = pl.concat(pl.DataFrame(dict(zip(history.row_columns, part, strict=True))) for part in parts)
    return InputRows(keys_table.unique().sort(pl.all()))


def read_rows_file(
    path: str, events: Logs, cutoff: Cutoff, *, label: str | None = None, fitted: Sequence[Preprocessor] = ()
) -> tuple[InputRows, Logs]:
    """The table of --rows, and `events` without the categorical columns that only this table has.

    Args:
        fitted: Of each history of a loaded model.
    """
    logs = _name_logs(events)
    static_roles = {name: role for preprocessor in fitted for name, role in preprocessor.static_roles.items()}
    key_names = [name for log in logs.values() for name in log.key.row_columns]
    text_names = [*key_names, *(name for log in logs.values() for name in log.categorical)]
    text_names += [name for name, role in static_roles.items() if role == Role.CATEGORY]
    required_names = [*static_roles, label] if label else [*static_roles]
    fitted_mark = fitted[0].row_format.decimal_mark if fitted else None
    rows = InputRows.from_path(path, text_names, cutoff, required_names, fitted_mark)
    if label and not fitted:
        rows = rows.apply_label_decimal_mark(label)

    static_names = [name for name in rows.table.columns if not match_name(name, key_names)]
    row_only_names = _find_row_only_categoricals(logs, static_names)
    for name, log in logs.items():
        log_categoricals = [column for column in log.categorical if column not in row_only_names[name]]
        logs[name] = replace(log, categorical=log_categoricals)
    rows = rows.mark_categorical([column for columns in row_only_names.values() for column in columns])
    return rows, logs.get("", logs)


def _find_row_only_categoricals(logs: dict[str, Events], static_names: list[str]) -> dict[str, list[str]]:
    """For each log, its categorical columns that are among `static_names`, but not in its source."""
    logs_by_source = {str(log.source): log for log in logs.values()}

    @cache
    def read_source_columns(source: str) -> list[str]:  # once for all keys of a file
        return read_log_columns(logs_by_source[source])

    def is_row_only(column: str, log: Events) -> bool:
        if log.variable or log.is_lookup_column(column):  # a long log's variables are not among its column names
            return False
        return bool(match_name(column, static_names)) and not match_name(column, read_source_columns(str(log.source)))

    return {name: [column for column in log.categorical if is_row_only(column, log)] for name, log in logs.items()}


def require_rows_and_label(options: RowOptions) -> tuple[str, str]:
    """The values of --rows and --label."""
    if not options.rows or not options.label:
        raise InputError(
            f"To fit a model, give both --rows and --label; they are {options.rows!r} and {options.label!r}."
        )
    return options.rows, options.label


def read_labelled_rows(options: RowOptions) -> LabelledRows:
    path, label = require_rows_and_label(options)
    rows, events = read_rows_file(path, create_logs(options), options.cutoff, label=label)
    return LabelledRows(events, *rows.split_label(label))
