"""Scans one or several logs as one history: the events that a set of rows may see, in order."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Protocol

import numpy as np
import polars as pl

from tabseq.errors import InputError
from tabseq.io.columns import ENTITY, KEYS, LOG_NAME_COLUMN, TIME, Column
from tabseq.io.entity_cutoffs import EntityCutoffs
from tabseq.io.events import Logs, align_keys, describe_log, get_named_logs, select_row_key
from tabseq.io.flags import warn_of_added_rows
from tabseq.io.formats import HistoryFormat
from tabseq.io.keys import NULL_ID, split_ids
from tabseq.io.log_columns import ColumnReader, infer_log_columns
from tabseq.io.log_view import EVENT_TIME, LogView, TimeObserver
from tabseq.io.lookups import open_with_lookups
from tabseq.io.sorting import sort_events
from tabseq.io.typed_table import compute_batch_size
from tabseq.io.types import Role, TimeType
from tabseq.io.typing.epochs import check_epoch_units


class RowCutoffs(Protocol):
    """Rows sorted by entity and `visible_before`. `last_rows` holds the index of each entity's last one."""

    @property
    def entity_ids(self) -> pl.Series: ...
    @property
    def visible_before(self) -> np.ndarray: ...
    @property
    def order(self) -> np.ndarray: ...
    @property
    def last_rows(self) -> np.ndarray: ...
    @property
    def time_type(self) -> TimeType | None: ...


class LogScanner:
    """The opened logs of one history. Call `restrict_to_rows` before asking about visible events.

    An event with only a date is unknown until its day ends. Among events with times of day, it is therefore placed at
    the end of its day. In a history of dates alone it stays at midnight, and visibility moves in whole days instead.
    """

    rows: RowCutoffs
    cutoffs: EntityCutoffs
    observe_times: TimeObserver | None = None  # is called during sorted scans

    def __init__(self, views: list[LogView], fitted: HistoryFormat | None) -> None:
        self.views = views
        self.event_count = sum(view.event_count for view in views)
        labelled_views = {f"column {view.key_columns['time']!r} of {view.table.label}": view for view in views}
        self._time_types = {label: view.time_type for label, view in labelled_views.items() if view.event_count}
        self.numeric_time_ranges = {
            label: view.numeric_time_range for label, view in labelled_views.items() if view.numeric_time_range
        }
        if fitted is not None and fitted.numeric_time_range:
            self.numeric_time_ranges["the training log"] = fitted.numeric_time_range
        check_epoch_units(self.numeric_time_ranges)
        self.dates_at_day_end = fitted.dates_at_day_end if fitted else any(view.has_times_of_day for view in views)
        for view in views:
            view.dates_at_day_end = self.dates_at_day_end

    @property
    def has_daily_visibility(self) -> bool:
        """Whether a row sees only what it would at the preceding midnight."""
        return not self.dates_at_day_end and any(view.has_dates for view in self.views)

    @property
    def time_type(self) -> TimeType | None:
        """The type that the events' times and the cutoffs share; None if there are neither."""
        if len(set(self._time_types.values())) > 1:
            details = "; ".join(f"{label} holds {value.description}" for label, value in self._time_types.items())
            raise InputError(f"These times can't be compared: {details}. Convert them to one type.")
        return next(iter(self._time_types.values()), None)

    def get_format(self) -> HistoryFormat:
        """What has been found by the scans so far."""
        tables = {view.name: view.table.get_format() for view in self.views}
        return HistoryFormat(tables, self.dates_at_day_end, next(iter(self.numeric_time_ranges.values()), None))

    def restrict_to_rows(self, rows: RowCutoffs) -> None:
        """From now on, an event is visible if one of `rows` may see it."""
        self.rows = rows
        last_rows = rows.last_rows
        self.cutoffs = EntityCutoffs(rows.entity_ids, rows.visible_before[last_rows], rows.order[last_rows])
        if rows.time_type:
            self._time_types["the cutoff"] = rows.time_type

    def _iterate_keys(self) -> Iterator[pl.DataFrame]:
        return (batch.keys for view in self.views for batch in view.iterate_events())

    def read_entities(self) -> pl.DataFrame:
        """An X with one row for each entity, whose id is text."""
        ids = pl.concat(view.read_entity_ids() for view in self.views).unique()
        return split_ids(ids, select_row_key(view.events for view in self.views).row_columns)

    def compute_time_range(self) -> tuple[float, float]:
        """When the first event happened, and when the last one became known. NaN if there are no events."""
        first_time = np.nan
        last_time = np.nan
        for keys in self._iterate_keys():
            first_time = np.fmin(first_time, keys[EVENT_TIME].to_numpy().min())
            last_time = np.fmax(last_time, keys[TIME].to_numpy().max())
        return float(first_time), float(last_time)

    def match_event_times(self, ids: pl.Series, times: np.ndarray) -> np.ndarray:
        """A mask of the pairs of id and time at which there is an event."""
        pairs = pl.DataFrame({ENTITY: ids, EVENT_TIME: times}).with_row_index("pair")
        has_event = np.zeros(len(pairs), bool)
        for keys in self._iterate_keys():
            has_event[
                pairs.join(keys.cast({ENTITY: pl.String}), on=[ENTITY, EVENT_TIME], how="semi")["pair"].to_numpy()
            ] = True
        return has_event

    def count_visible_steps(self) -> np.ndarray:
        """How many visible steps each entity has."""
        step_counts = np.zeros(len(self.rows.entity_ids))
        for frame in self.scan_visible_events([]):
            step_counts += np.bincount(frame.unique()[ENTITY].to_numpy(), minlength=len(step_counts))
        return step_counts

    def infer_columns(self, names_single_log: bool = True) -> list[Column]:
        """The feature columns of every log. Without `names_single_log`, only several logs get a column of names."""
        columns = []
        for view in self.views:
            columns += infer_log_columns(view, self.cutoffs)
        if len(self.views) > 1 or (names_single_log and self.views[0].name):
            columns.append(Column("", LOG_NAME_COLUMN, Role.CATEGORY))
        return columns

    def make_no_events_error(self) -> InputError:
        """The error that explains why no event is visible."""
        view = self.views[0]
        log_ids = view.read_entity_ids()
        if log_ids.is_empty():
            return InputError(f"The log has no events to learn from: {view.describe_entity_columns()} has 0 values.")
        if self.cutoffs.contains_any_id(log_ids):
            return InputError(
                f"No event comes before the cutoff of any row of X ({len(self.rows.order):,} rows), going by column "
                f"{view.key_columns['time']!r} of {view.table.label}. Check the cutoffs and their unit."
            )
        row_ids = self.rows.entity_ids
        return InputError(
            f"None of X's entities is in the log: X has ids like {row_ids.filter(row_ids != NULL_ID).min()!r}, and "
            f"{view.describe_entity_columns()} has ids like {log_ids.min()!r}. Spell them the same way."
        )

    def scan_visible_events(self, columns: list[Column]) -> Iterator[pl.DataFrame]:
        """Sorted batches of `KEYS` and `columns` that never split a step. The entity key is the entity's number."""
        return self._scan_sorted(columns, self.cutoffs)

    def scan_all_events(self, columns: list[Column]) -> Iterator[pl.DataFrame]:
        """The same for every event, whatever the rows. The entity key is the entity's id."""
        return self._scan_sorted(columns, None)

    def _scan_sorted(self, columns: list[Column], cutoffs: EntityCutoffs | None) -> Iterator[pl.DataFrame]:
        batch_size = compute_batch_size(len(columns))
        readers = {view: ColumnReader(view, columns, pl.Int64 if cutoffs else pl.String) for view in self.views}
        frames = (
            reader.convert_batch(batch)
            for view, reader in readers.items()
            for batch in view.iterate_events(reader.source_names, cutoffs, batch_size, self.observe_times)
        )
        has_order = any(view.events.order for view in self.views)
        return sort_events(frames, KEYS if has_order else KEYS[:-1], batch_size)


@contextmanager
def open_logs(
    events: Logs, fitted: HistoryFormat | None = None, columns: Sequence[Column] = ()
) -> Iterator[LogScanner]:
    """`fitted` and `columns` are those of the training logs. A fit has neither."""
    with ExitStack() as stack:
        views = []
        for name, log in get_named_logs(align_keys(events)).items():
            feature_names = [column.field for column in columns if column.log == name]
            table_format = fitted.tables[name] if fitted else None
            table = stack.enter_context(open_with_lookups(log, describe_log(name), table_format, feature_names))
            warn_of_added_rows(table, describe_log(name))
            views.append(LogView(name, log, table, table_format))
        yield LogScanner(views, fitted)
