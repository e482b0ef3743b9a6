"""Scans one history's logs into the queries that make its rows and their labels."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import polars as pl

from tabseq.errors import InputError, emit_warning
from tabseq.io.columns import ENTITY, TIME, Column
from tabseq.io.entity_cutoffs import IdIndex
from tabseq.io.events import Logs, align_keys, get_named_logs
from tabseq.io.frames import join_columns
from tabseq.io.histories import HistoryLogs, group_histories
from tabseq.io.log_period import mark_dates
from tabseq.io.log_scanner import LogScanner, open_logs
from tabseq.io.log_view import EVENT_TIME, EventBatch, LogView
from tabseq.io.names import match_name
from tabseq.io.sql import Connection, open_connection
from tabseq.io.types import DAY, Role
from tabseq.labeling.cutoffs import CUTOFF_COLUMN, CutoffArguments, CutoffPlan
from tabseq.labeling.entities import read_sorted_entities
from tabseq.labeling.expression import LabelExpression
from tabseq.labeling.label_columns import (
    LabelColumns,
    find_cutoff_references,
    include_label_columns,
    list_candidate_names,
)
from tabseq.labeling.row_query import CUTOFF_INDEX, ENTITY_INDEX, LABEL_COLUMN, START, STOP, LabelQuery, RowQuery
from tabseq.resampling.entity_grid import MAX_GRID_ROWS
from tabseq.sequences.rows import floor_to_day


@contextmanager
def open_row_builder(events: Logs, label: str | None, arguments: CutoffArguments) -> Iterator["RowBuilder"]:
    _check_arguments(label, arguments)
    history = _select_first_history(events)
    for name in [CUTOFF_COLUMN] if label is None else [CUTOFF_COLUMN, LABEL_COLUMN]:
        if match_name(name, history.row_columns):
            raise InputError(f"The key has a column {name!r}, which the rows need to add. Rename it with key_by.")
    with open_connection() as connection:
        time_names = [name for log in history.logs.values() for name in log.list_time_columns()]
        expression = None if label is None else LabelExpression(connection, label, time_names)
        logs = {}
        columns = []
        for log_name, log in history.logs.items():
            references = expression.references if expression else []
            names = [name for reference in references for name in list_candidate_names(reference, log_name)]
            logs[log_name] = include_label_columns(log, names)
            columns += [Column(log_name, name, Role.NUMBER) for name in names]  # these may be levels of an index
        with open_logs(logs, columns=columns) as scanner:
            if scanner.time_type is None:
                raise InputError(f"There are no rows to make: {scanner.views[0].table.label} has 0 events.")
            yield RowBuilder(connection, scanner, history.row_columns, expression, arguments)


def _check_arguments(label: str | None, arguments: CutoffArguments) -> None:
    if label is not None and arguments.horizon is None:
        raise InputError(f"label={label!r} needs horizon=, the length of time after the cutoff that it covers.")
    if arguments.frequency is not None and arguments.cutoffs is not None:
        raise InputError(f"frequency={arguments.frequency!r} and cutoffs= both choose the cutoffs. Give only one.")
    if label is None and arguments.horizon is not None and arguments.frequency is None and arguments.cutoffs is None:
        raise InputError(
            f"horizon={arguments.horizon!r} leaves no row at the end of the log. Add label= for training rows, or "
            "leave out horizon= for rows to score."
        )


def _select_first_history(events: Logs) -> HistoryLogs:
    row_names = [name for log in get_named_logs(align_keys(events)).values() for name in log.key.row_columns]
    return group_histories(events, row_names)[0]


class RowBuilder:
    def __init__(
        self,
        connection: Connection,
        scanner: LogScanner,
        row_columns: tuple[str, ...],
        expression: LabelExpression | None,
        arguments: CutoffArguments,
    ) -> None:
        self._connection = connection
        self._expression = expression
        self._arguments = arguments
        self.views = scanner.views
        self._label_columns = [LabelColumns(view, expression) for view in self.views] if expression else []
        self.cutoffs = CutoffPlan(scanner, self._select_label_views(), arguments)
        times = self.cutoffs.times
        self._visible_before = floor_to_day(times) if scanner.has_daily_visibility else times
        self._row_query = RowQuery(connection)
        self._label_query = self._create_label_query(expression) if expression else None
        ids, self._keys = read_sorted_entities([view for view in self.views if view.event_count], row_columns)
        self._id_index = IdIndex(ids)

    def _select_label_views(self) -> list[LogView]:
        """The logs that the label reads: those with a column that it names, or all if it counts events."""
        if self._expression is None or self._expression.counts_all_events:
            return self.views
        return [columns.view for columns in self._label_columns if columns.references] or self.views

    def _create_label_query(self, expression: LabelExpression) -> LabelQuery:
        ranges = pl.DataFrame(schema=dict.fromkeys([ENTITY_INDEX, START, STOP], pl.Int64))
        templates = [ranges.hstack(columns.create_empty_columns()) for columns in self._label_columns]
        references = [reference for columns in self._label_columns for reference in columns.references]
        query = LabelQuery(self._connection, expression, templates, references, find_cutoff_references(expression))
        query.prepare_labels(self.cutoffs.create_sql_column())
        return query

    def iterate_batches(self) -> Iterator[pl.DataFrame]:
        """Consecutive parts of the table, of which there is at least one: the key, the cutoff and any label."""
        for log_index in range(len(self.views)):
            self._load_events(log_index)
        row_count = self._row_query.merge_activity()
        self._check_row_count(row_count)
        batches = self._row_query.iterate_rows()
        if self._label_query:
            self._warn_of_null_labels(self._label_query.compute_labels(), row_count)
            batches = self._row_query.iterate_rows(self._label_query.table_name)
        cutoffs = self.cutoffs.create_output_column()
        for batch in batches:
            labels = [batch[LABEL_COLUMN]] if self._label_query else []
            yield join_columns([*self._keys[batch[ENTITY_INDEX]], cutoffs.gather(batch[CUTOFF_INDEX]), *labels])

    def _load_events(self, log_index: int) -> None:
        view = self.views[log_index]
        names = self._label_columns[log_index].source_names.values() if self._label_query else ()
        window_starts = self._visible_before - self.cutoffs.activity_window
        horizon_ends = self.cutoffs.times + self.cutoffs.horizon
        for batch in view.iterate_events(names):
            entities = self._id_index.number_entities(batch.keys[ENTITY])
            known_times = batch.keys[TIME].to_numpy()
            first_visible = np.searchsorted(self._visible_before, known_times, "right")
            first_inactive = np.searchsorted(window_starts, known_times, "right")
            self._row_query.append_activity(_tabulate_ranges(entities, first_visible, first_inactive))
            if self._label_query:
                times = _position_events(view, batch)
                starts = np.searchsorted(horizon_ends, times, "right")
                # An event with only a date can be known before its day ends. A row that sees it must not predict it.
                stops = np.minimum(np.searchsorted(self.cutoffs.times, times, "right"), first_visible)
                columns = self._label_columns[log_index].convert_cells(batch.cells)
                self._label_query.append_events(log_index, _tabulate_ranges(entities, starts, stops).hstack(columns))

    def _check_row_count(self, row_count: int) -> None:
        arguments = self._arguments
        cutoff_count = len(self.cutoffs.times)
        if row_count > MAX_GRID_ROWS:
            raise InputError(
                f"{len(self._keys):,} entities at {cutoff_count:,} cutoffs make {row_count:,} rows; the limit is "
                f"{MAX_GRID_ROWS:,}. Use fewer cutoffs, or a shorter activity_window=."
            )
        if not cutoff_count and arguments.horizon is not None:
            emit_warning(
                f"There are 0 rows, as horizon={arguments.horizon!r} passes the end of the log, "
                f"{self.cutoffs.describe_log_end()}, at every cutoff."
            )
        elif not row_count:
            emit_warning(
                f"There are 0 rows, as no entity has an event before any of the {cutoff_count:,} cutoff(s), with "
                f"activity_window={arguments.activity_window!r}."
            )

    def _warn_of_null_labels(self, null_count: int, row_count: int) -> None:
        if null_count and self._expression:
            emit_warning(
                f"{null_count:,} of {row_count:,} rows are left out, as label={self._expression.text!r} is null for "
                "them. A sum of no events is null; to keep such rows, write coalesce(..., 0)."
            )


def _tabulate_ranges(entities: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> pl.DataFrame:
    return pl.DataFrame({ENTITY_INDEX: entities, START: starts, STOP: stops})


def _position_events(view: LogView, batch: EventBatch) -> np.ndarray:
    """When each event happened. One with only a date is at the last microsecond of its day."""
    return batch.keys[EVENT_TIME].to_numpy() + (DAY - 1) * mark_dates(view, batch, "time")
