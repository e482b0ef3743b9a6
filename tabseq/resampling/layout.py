"""Which entities and bins get a row. Rows are numbered by entity and then by time."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from tabseq.errors import InputError, emit_warning
from tabseq.io.columns import ENTITY, TIME
from tabseq.io.durations import format_duration
from tabseq.io.keys import split_ids
from tabseq.io.log_view import LogView
from tabseq.resampling.entity_grid import MAX_GRID_ROWS
from tabseq.resampling.time_axis import TimeAxis


class BinRange(NamedTuple):
    """The bins that end after `start`, and no later than `end`. Both are in the user's form."""

    start: object = None
    end: object = None
    keeps_context: bool = False  # whether the log's bins outside the range get rows too
    pads_entities: bool = True  # whether an entity gets the range's bins from before its first event


@dataclass(frozen=True)
class RowLayout:
    """Every entity's rows run to the last bin: stopping at its own last event would reveal that none follows."""

    source_keys: pl.DataFrame  # each entity's key columns in the source's types, in the order of the output
    sorted_keys: pl.Series  # the ids as a scan has them
    key_entities: np.ndarray  # for each of `sorted_keys`, an index into `source_keys`
    bin_ends: np.ndarray
    previous_end: float  # of the bin before the first
    first_bins: np.ndarray  # for each entity, an index into `bin_ends`
    offsets: np.ndarray  # each entity's first row, followed by the number of rows

    @property
    def row_count(self) -> int:
        return int(self.offsets[-1])

    def find_rows(self, keys: pl.Series, times: np.ndarray) -> np.ndarray:
        """Each event's row, which is valid if its time is after `previous_end` and no later than the last bin's end."""
        distinct_keys = keys.unique()
        distinct_entities = self.key_entities[self.sorted_keys.search_sorted(distinct_keys, "left").to_numpy()]
        entities = keys.replace_strict(distinct_keys, pl.Series(distinct_entities)).to_numpy()
        return self.offsets[entities] - self.first_bins[entities] + np.searchsorted(self.bin_ends, times)

    def locate_rows(self, rows: range) -> tuple[np.ndarray, np.ndarray]:
        """The index of each row's entity, and that of its bin."""
        row_counts = np.diff(self.offsets.clip(rows.start, rows.stop))
        entities = np.repeat(np.arange(len(row_counts)), row_counts)
        return entities, np.arange(rows.start, rows.stop) - self.offsets[entities] + self.first_bins[entities]


def build_layout(view: LogView, axis: TimeAxis, bin_range: BinRange) -> RowLayout:
    """Reads only the log's keys, so a table with too many rows is refused before any value is read."""
    start, end = axis.convert_range(bin_range.start, bin_range.end)
    entities, last_time = _scan_entities(view, axis)
    first_times = entities[TIME].to_numpy()
    if start is not None:
        first_times = _apply_start(first_times, start, bin_range)
    is_cut_at_end = end is not None and not bin_range.keeps_context
    if end is not None:
        last_time = end if is_cut_at_end else max(last_time, end)
    # An estimate comes first, because even the list of bins may not fit in memory.
    _check_row_count(((last_time - first_times) // axis.bins.width).clip(0).sum(), len(entities), axis)

    previous_end, bin_ends = axis.list_bin_ends(first_times.min(initial=np.inf), last_time)
    if is_cut_at_end:
        bin_ends = bin_ends[bin_ends <= last_time]
    first_bins = np.searchsorted(bin_ends, first_times)
    offsets = np.append(0, np.cumsum(len(bin_ends) - first_bins))
    _check_row_count(offsets[-1], len(entities), axis)
    key_order = entities[ENTITY].arg_sort()
    return RowLayout(
        source_keys=entities.drop(ENTITY, TIME),
        sorted_keys=entities[ENTITY].gather(key_order),
        key_entities=key_order.to_numpy(),
        bin_ends=bin_ends,
        previous_end=previous_end,
        first_bins=first_bins,
        offsets=offsets,
    )


def _apply_start(first_times: np.ndarray, start: float, bin_range: BinRange) -> np.ndarray:
    """For each entity, a time in its first bin."""
    time_in_first_bin = np.nextafter(start, np.inf)
    if first_times.min(initial=np.inf) == start:
        emit_warning(
            f"The log's first events are exactly at start={bin_range.start!r}, but the output has only the bins that "
            "end after start. To include every event, make start one bin earlier."
        )
    if not bin_range.keeps_context:
        first_times = np.maximum(first_times, time_in_first_bin)
    return np.minimum(first_times, time_in_first_bin) if bin_range.pads_entities else first_times


def _check_row_count(row_count: float, entity_count: int, axis: TimeAxis) -> None:
    if row_count > MAX_GRID_ROWS:
        frequency = format_duration(axis.bins.width, axis.bins.time_type)
        raise InputError(
            f"frequency={frequency} would make about {row_count:,.0f} rows for {entity_count:,} entities; the limit "
            f"is {MAX_GRID_ROWS:,}. Use a longer frequency, a shorter time range, or fewer entities."
        )


def _scan_entities(view: LogView, axis: TimeAxis) -> tuple[pl.DataFrame, float]:
    """Each entity with the time of its first event, sorted by id, and the time of the log's last event."""
    key_schema = view.table.select_schema(view.entity_columns)
    parts = []
    last_time = -np.inf
    for batch in view.iterate_events():
        times = axis.position_events(batch.keys[TIME])
        last_time = max(last_time, times.max())
        columns = {ENTITY: batch.keys[ENTITY], TIME: times} | {name: batch.cells[name] for name in key_schema}
        parts.append(_merge_entities([pl.DataFrame(columns)]))
        if sum(map(len, parts)) > 3 * len(parts[0]):  # keeps time linear, and memory near the number of entities
            parts = [_merge_entities(parts)]
    if not parts:
        return pl.DataFrame(schema={ENTITY: pl.String, TIME: pl.Float64} | key_schema), last_time
    entities = _merge_entities(parts)
    text_keys = split_ids(entities[ENTITY].cast(pl.String), view.entity_columns)
    entities = entities.with_columns(column for column in text_keys if key_schema[column.name] == pl.String)
    # Integer ids have the same order in a CSV file, where they are text.
    sort_keys = [key for column in text_keys for key in (column.cast(pl.Int128, strict=False), column)]
    return entities.sort(sort_keys), last_time


def _merge_entities(parts: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(parts).group_by(ENTITY).agg(pl.min(TIME), pl.exclude(TIME).first())
