"""The times of the imputer's `every`: for each entity, a range of consecutive bin ends."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from tabseq.errors import InputError
from tabseq.io.durations import Duration, convert_duration
from tabseq.io.frames import join_columns
from tabseq.io.log_view import EVENT_TIME
from tabseq.io.times import compute_known_times
from tabseq.io.types import DAY, TimeType
from tabseq.resampling.bins import Bins
from tabseq.sequences.log_table import LogTable
from tabseq.sequences.time_range import TimeRange

MAX_GRID_ROWS = 50_000_000
BIN_TOLERANCE = 1e-9  # in bins; keeps rounding errors from moving a numeric time on a bin's end into the next bin


class EntityGrid:
    """The end of each bin, from the one that holds an entity's first event to the one that holds its last.

    A `causal` grid starts once the first event is known, and runs to the end of the entire log: one that stopped at
    the entity's last event would reveal whether a later event exists. With the end of a `time_range`, every grid runs
    to it, since an idle entity may return. The grid may exceed `time_range`, by less than a day and a bin.
    """

    def __init__(self, log: LogTable, every: Duration, causal: bool, time_range: TimeRange) -> None:
        view = log.view
        self._bins = Bins(convert_duration(every, view.time_type, "every"), view.time_type, log.time_zone)
        if not self._bins.width:
            raise InputError(f"every= must be more than zero, not {every!r}.")
        # As in `resample_events`, a bin of dates has its last date.
        self._date_shift = DAY if view.has_only_dates and not self._bins.width % DAY else 0
        spans = _measure_spans(log, causal)
        self._keys = spans["id"].struct.unnest()

        tolerance = BIN_TOLERANCE * self._bins.width if view.time_type == TimeType.NUMBER else 0
        first_times = spans["first_time"].to_numpy() - (0 if causal else tolerance)
        last_times = spans["last_time"].to_numpy() - tolerance
        if time_range.start is not None:
            max_lag = view.delay + (DAY if view.has_dates or view.has_only_dates else 0)  # until a row is known
            first_times = first_times.clip(time_range.start - max_lag - tolerance)
        if time_range.end is not None:
            last_times = np.full(len(spans), time_range.end)
        elif causal:
            last_times = np.full(len(spans), last_times.max(initial=-np.inf))
        self._first_bins = self._bins.find_indices(first_times + self._date_shift)
        row_counts = (self._bins.find_indices(last_times + self._date_shift) - self._first_bins + 1).clip(0)
        if row_counts.sum() > MAX_GRID_ROWS:
            raise InputError(
                f"every={every} would make {row_counts.sum():,.0f} rows; the limit is {MAX_GRID_ROWS:,}. "
                "Use longer bins."
            )
        self._offsets = np.append(0, row_counts.cumsum()).astype(np.int64)
        self.row_count = int(self._offsets[-1])

    def iterate_keys(self, batch_size: int) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
        """The key columns and times of the rows, in the order in which the entities first occur in the log."""
        for first_row in range(0, self.row_count, batch_size):
            rows = np.arange(first_row, min(first_row + batch_size, self.row_count))
            entities = np.searchsorted(self._offsets, rows, side="right") - 1
            bin_indices = self._first_bins[entities] + (rows - self._offsets[entities])
            yield self._keys[entities], self._bins.compute_ends(bin_indices) - self._date_shift


def _measure_spans(log: LogTable, causal: bool) -> pl.DataFrame:
    """Each entity's `id` struct, `first_time` and `last_time`. Parts are merged whenever their size has doubled."""
    names = log.view.entity_columns
    id_type = pl.Struct(log.view.table.select_schema(names))
    spans = pl.DataFrame(schema={"id": id_type, "first_time": pl.Float64, "last_time": pl.Float64})
    entity_count = 0
    for keys, cells in log.view.iterate_events():
        times = compute_known_times(cells, log.events, log.table_format) if causal else keys[EVENT_TIME]
        ids = join_columns(cells[name] for name in names).to_struct()
        spans.vstack(pl.DataFrame({"id": ids, "first_time": times, "last_time": times}), in_place=True)
        if len(spans) > 2 * entity_count:
            spans = _merge_spans(spans)
            entity_count = len(spans)
    return _merge_spans(spans)


def _merge_spans(spans: pl.DataFrame) -> pl.DataFrame:
    return spans.group_by("id", maintain_order=True).agg(pl.min("first_time"), pl.max("last_time"))
