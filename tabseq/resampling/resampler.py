"""`resample_events`, and the scan that produces its table in batches."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import polars as pl

from tabseq.forking import make_fork_safe
from tabseq.io.columns import ENTITY, ORDER, TIME
from tabseq.io.durations import Duration
from tabseq.io.events import Events, describe_log, require_single_log
from tabseq.io.flags import warn_of_added_rows
from tabseq.io.frames import Frame, join_columns
from tabseq.io.log_view import EVENT_TIME, EventBatch, LogView
from tabseq.io.lookups import open_with_lookups
from tabseq.io.sql import open_connection, reserve_column_memory
from tabseq.io.whole_log import convert_like, select_typed_columns
from tabseq.resampling.aggregation import ROW, EventTable
from tabseq.resampling.layout import BinRange, build_layout
from tabseq.resampling.plan import ResamplingPlan
from tabseq.resampling.time_axis import TimeAxis
from tabseq.resampling.values import ColumnGroup, StoredColumns, VariableColumns

OUTPUT_BATCH_CELLS = 1 << 23  # bounds the size of DuckDB's hash table
MIN_BATCHES_FOR_SORT = 8  # with fewer batches, scanning all events for each takes less time than sorting them


@make_fork_safe
def resample_events(
    events: Events,
    frequency: Duration,
    *,
    aggregations: Mapping[str, str] | None = None,
    start: object = None,
    end: object = None,
) -> Frame:
    """A table with one row for each entity and time bin, stamped at the bin's end. An empty bin's values are null.

    A bin holds the events that became known after the previous bin's end, up to and including its own. Each variable
    of a long log becomes a column. The table has the frame type of the source, or is in Polars for a file or relation.

    Args:
        frequency: The length of a bin, such as "1h", or a number for numeric times. Bins follow the log's time zone.
        aggregations: For some columns or variables, "mean" (the default for numbers), "last" (for categories), "sum",
            "min" or "max".
        start: Every entity gets the bins that end after this time. By default, its rows start with its first event.
        end: Every entity gets the bins that end by this time. By default, they run to the last event of the entire log.
    """
    with open_view(events) as view:
        resampler = Resampler(view, ResamplingPlan.from_log(view, frequency, aggregations), BinRange(start, end))
        table = pl.concat(resampler.iterate_batches())
        source = select_typed_columns(view, table, {name: name for name in table.columns})
        return convert_like(source, table, same_rows=False)


@contextmanager
def open_view(events: Events, plan: ResamplingPlan | None = None) -> Iterator[LogView]:
    """The log, read as that of `plan` was."""
    feature_names = [column.field for column in plan.aggregations] if plan else []
    table_format = plan.table_format if plan else None
    with open_with_lookups(require_single_log(events), describe_log(""), table_format, feature_names) as table:
        warn_of_added_rows(table, describe_log(""))
        view = LogView("", events, table, table_format)
        view.dates_at_day_end = True
        yield view


class Resampler:
    """Applies a plan to an open log."""

    def __init__(self, view: LogView, plan: ResamplingPlan, bin_range: BinRange) -> None:
        self._view = view
        self._column_names = [column.field for column in plan.aggregations]
        self._order_names = {TIME: "known_time"}  # the keys that decide which value is last, with their names in SQL
        if "order" in view.key_columns:
            self._order_names[ORDER] = "event_order"
        if "known_at" in view.key_columns:
            self._order_names[EVENT_TIME] = "event_time"
        variables = {column: name for column, name in plan.aggregations.items() if column.is_variable or column.is_code}
        stored = {column: name for column, name in plan.aggregations.items() if column not in variables}
        self._groups: list[ColumnGroup] = [StoredColumns(view, stored)] if stored else []
        if variables:
            self._groups.append(VariableColumns(view, variables))
        self._source_names = [name for group in self._groups for name in group.source_names]
        self.axis = TimeAxis(view, plan.frequency, plan.time_zone)
        self.layout = build_layout(view, self.axis, bin_range)

    def iterate_batches(self) -> Iterator[pl.DataFrame]:
        """Consecutive parts of the table, of which there is at least one."""
        layout = self.layout
        bin_times = self.axis.convert_bin_ends(layout.bin_ends)
        batch_size = OUTPUT_BATCH_CELLS // (len(self._column_names) + 2)
        with open_connection() as connection, reserve_column_memory(len(self._source_names)):
            tables = {group: EventTable(connection, f"events_{index}") for index, group in enumerate(self._groups)}
            self._load_events(tables)
            if layout.row_count > MIN_BATCHES_FOR_SORT * batch_size:
                for table in tables.values():
                    table.sort_rows()
            for first_row in range(0, max(layout.row_count, 1), batch_size):
                rows = range(first_row, min(first_row + batch_size, layout.row_count))
                entities, bins = layout.locate_rows(rows)
                columns = {
                    column.name: column
                    for group, table in tables.items()
                    for column in group.aggregate_rows(table, rows, list(self._order_names.values()))
                }
                values = [columns[name] for name in self._column_names]
                yield join_columns([*layout.source_keys[entities], bin_times[bins], *values])

    def _load_events(self, tables: dict[ColumnGroup, EventTable]) -> None:
        for keys, cells in self._iterate_binned_events():
            for group, table in tables.items():
                table.append_batch(keys.with_columns(**group.convert_cells(cells)))

    def _iterate_binned_events(self) -> Iterator[EventBatch]:
        """The events that some row holds, with their keys as DuckDB gets them. An empty batch gives the types."""
        layout = self.layout
        names = self._source_names
        key_schema = {ROW: pl.Int64} | dict.fromkeys(self._order_names.values(), pl.Float64)
        yield EventBatch(pl.DataFrame(schema=key_schema), pl.DataFrame(schema=self._view.table.select_schema(names)))
        if not layout.row_count:
            return
        for keys, cells in self._view.iterate_events(names):
            times = self.axis.position_events(keys[TIME])
            rows = pl.Series(ROW, layout.find_rows(keys[ENTITY], times))
            binned_keys = pl.DataFrame([rows, *(keys[key].alias(name) for key, name in self._order_names.items())])
            is_in_table = pl.Series((times > layout.previous_end) & (times <= layout.bin_ends[-1]))
            yield EventBatch(binned_keys.filter(is_in_table), cells.filter(is_in_table))
