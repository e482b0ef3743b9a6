"""Reads the keys by which X's rows are held out, before any model is fitted."""

import numpy as np
import polars as pl

from tabseq.io.events import Logs
from tabseq.io.frames import Frame, wrap_with_index
from tabseq.io.histories import HistoryLogs, group_histories
from tabseq.io.log_scanner import open_logs
from tabseq.io.readers import collect_table, open_table
from tabseq.sequences.cutoffs import Cutoff
from tabseq.sequences.row_checks import check_rows
from tabseq.sequences.row_reading import find_key_columns, open_row_reader
from tabseq.sequences.rows import Rows
from tabseq.splitting import check_split_type, estimate_horizon, find_holdout_start, split_at_cutoff

MIN_FOLD_UNITS = 3  # the entities or groups that folds by entity need


def _list_column_names(X: Frame) -> list[str]:
    return [str(name) for name in wrap_with_index(X).columns]


def list_histories(events: Logs, X: Frame) -> list[HistoryLogs]:
    return group_histories(events, _list_column_names(X))


def read_row_keys(events: Logs, X: Frame, cutoff: Cutoff) -> Rows:
    """The entities are those of the first history, which also assigns a model's folds."""
    logs = list_histories(events, X)[0].logs
    with open_logs(logs) as scanner, open_row_reader(X, logs, cutoff, scanner.get_format()) as reader:
        rows = reader.read_keys().sort_rows()
        if cutoff is None:  # each fit looks for an unused time column in its training rows only
            scanner.restrict_to_rows(rows)
            check_rows(scanner, rows, X, cutoff, has_labels=True)
    return rows


def read_key_columns(events: Logs, X: Frame, cutoff: Cutoff) -> pl.DataFrame:
    """X's own values of every history's key and, in the last column, of `cutoff`, which must be a column."""
    histories = list_histories(events, X)
    cutoff_name = find_key_columns(_list_column_names(X), histories[0].logs, cutoff).times["cutoff"]
    key_names = [name for history in histories for name in history.row_columns if name != cutoff_name]
    names = [*dict.fromkeys(key_names), cutoff_name]
    with open_table(X, "X", required_names=names) as table:
        return collect_table(table, names)[names]


def choose_model_split(train_rows: Rows, split: str, entity_groups: np.ndarray | None, horizon: float | None) -> str:
    """`split` if the rows that remain after the test split can be split in that way, and otherwise "auto"."""
    check_split_type(split)
    if split == "time":
        gap = estimate_horizon(train_rows) if horizon is None else horizon
        is_possible = bool(split_at_cutoff(train_rows.cutoff, find_holdout_start(train_rows.cutoff), gap).train.any())
    else:
        units = train_rows.entity if entity_groups is None else entity_groups[train_rows.entity]
        is_possible = len(np.unique(units)) >= MIN_FOLD_UNITS
    return split if is_possible else "auto"
