"""Ragged steps as flat arrays. A step is all the events of one entity at one time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from tabseq.io.disk_arrays import concatenate_on_disk
from tabseq.preprocess.coding import CodedEvents
from tabseq.preprocess.pooling import (
    TiedCells,
    collect_tied_cells,
    find_bag_modes,
    find_step_offsets,
    pool_categories,
    pool_numbers,
)
from tabseq.preprocess.schema import Schema

# Steps point into these, so a selection shares them.
_EVENT_FIELDS = ("text_bytes", "event_codes", "rare_hashes", "raw_values")
_INDIRECT_FIELDS = ("codes", "weights", *_EVENT_FIELDS, "tied_columns", "tied_values", "tied_events")


@dataclass(frozen=True)
class Steps:
    """Sorted by entity, time and order. Column `c` of step `s` holds `codes[bags[s, c] : bags[s, c + 1]]`."""

    entity: np.ndarray
    time: np.ndarray
    order: np.ndarray
    event_counts: np.ndarray
    gap: np.ndarray  # the time since the previous step; NaN at an entity's first
    values: np.ndarray  # (step, value) of the schema's `value_dtype`, NaN where missing
    bags: np.ndarray
    codes: np.ndarray
    weights: np.ndarray  # how often each code occurs in its step
    first_event: np.ndarray  # the index of the step's first event in the next four arrays
    text_bytes: np.ndarray  # (event, text column, byte)
    event_codes: np.ndarray  # (event, category column), -1 for null
    rare_hashes: np.ndarray  # (event, hashed column); zero unless the category is rare
    raw_values: np.ndarray  # (event, raw column)
    tied_ranges: np.ndarray  # this and the next three are the fields of `tied_cells`
    tied_columns: np.ndarray
    tied_values: np.ndarray
    tied_events: np.ndarray

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, selection: slice | np.ndarray) -> "Steps":
        arrays = {name: array[selection] for name, array in vars(self).items() if name not in _INDIRECT_FIELDS}
        return replace(self, **arrays)

    @property
    def entry_range(self) -> slice:
        """The part of `codes` and `weights` that these steps, which must be consecutive, point into."""
        return slice(self.bags[0, 0], self.bags[-1, -1]) if len(self) else slice(0, 0)

    @property
    def event_range(self) -> slice:
        """The part of `text_bytes` that these steps, which must be consecutive, point into."""
        if not len(self):
            return slice(0, 0)
        return slice(self.first_event[0], self.first_event[-1] + int(self.event_counts[-1]))

    @property
    def tied_cells(self) -> TiedCells:
        return TiedCells(self.tied_ranges, self.tied_columns, self.tied_values, self.tied_events)

    def list_event_steps(self) -> np.ndarray:
        """The index of each event's step."""
        return np.repeat(np.arange(len(self)), self.event_counts.astype(np.int64))

    def expand_event_values(self, number_count: int) -> np.ndarray:
        """Each event's own numbers, in the columns of `values`. Its sums are NaN. The steps must be consecutive."""
        event_values = self.values[self.list_event_steps()]
        event_values[:, number_count:] = np.nan
        event_values[np.repeat(self.event_counts > 1, self.event_counts.astype(np.int64))] = np.nan
        if len(self):
            cells = slice(self.tied_ranges[0, 0], self.tied_ranges[-1, 1])
            first_events = np.repeat(self.first_event - self.first_event[0], np.diff(self.tied_ranges)[:, 0])
            event_values[first_events + self.tied_events[cells], self.tied_columns[cells]] = self.tied_values[cells]
        return event_values

    def compute_modes(self) -> np.ndarray:
        """Per step and category column, the most frequent code: the lowest of equals, and -1 for an empty bag."""
        return find_bag_modes(self.bags, self.codes, self.weights)

    def draw_codes(self, rng: np.random.Generator) -> np.ndarray:
        """Per step and category column, the code of a random event that has one, or -1."""
        cumulative_weights = np.append(0, self.weights.cumsum(dtype=np.float64))
        codes = np.full((len(self), self.bags.shape[1] - 1), -1, np.int64)
        for column in range(codes.shape[1]):
            low, high = cumulative_weights[self.bags[:, column : column + 2]].T
            has_code = high > low
            draws = rng.integers(low[has_code], high[has_code])
            codes[has_code, column] = self.codes[np.searchsorted(cumulative_weights, draws, side="right") - 1]
        return codes

    def reduce_bags_to_modes(self) -> "Steps":
        """Every bag gets exactly one entry, its mode, whose weight is zero if the bag was empty."""
        modes = self.compute_modes()
        column_count = modes.shape[1]
        bags = np.arange(len(self))[:, None] * column_count + np.arange(column_count + 1)
        codes = modes.ravel()
        return replace(self, bags=bags, codes=codes.clip(0), weights=(codes >= 0).astype(np.float32))


def make_steps(events: CodedEvents, schema: Schema, latest_times: np.ndarray) -> Steps:
    """Pool sorted events. `latest_times` holds each entity's previous time, or NaN, and is updated in place."""
    offsets = find_step_offsets(events.entity, events.time, events.order)
    first_event = offsets[:-1]
    entity = events.entity[first_event]
    time = events.time[first_event]
    is_last = np.ones(len(entity), bool)
    is_last[:-1] = entity[1:] != entity[:-1]
    previous_time = latest_times[entity]
    previous_time[1:] = np.where(is_last[:-1], previous_time[1:], time[:-1])
    latest_times[entity[is_last]] = time[is_last]
    bags, codes, weights = pool_categories(events.codes, offsets, schema.code_offsets[-1])
    tied_cells = collect_tied_cells(events.numbers, offsets)
    values = pool_numbers(events.numbers, schema.summed_indices, offsets, tied_cells)
    return Steps(
        entity=entity,
        time=time,
        order=events.order[first_event],
        event_counts=np.diff(offsets).astype(np.float64),
        gap=time - previous_time,
        values=values.astype(schema.value_dtype, copy=False),
        bags=bags,
        codes=codes,
        weights=weights,
        first_event=first_event,
        text_bytes=events.text_bytes,
        event_codes=events.codes,
        rare_hashes=events.rare_hashes,
        raw_values=events.raw_values,
        tied_ranges=tied_cells.ranges,
        tied_columns=tied_cells.columns,
        tied_values=tied_cells.values,
        tied_events=tied_cells.events,
    )


def make_step_batches(frames: Iterable[pl.DataFrame], schema: Schema, entity_count: int) -> Iterator[Steps]:
    """The steps of each scanned batch of events. An empty batch comes first, so that there is always one."""
    latest_times = np.full(entity_count, np.nan)
    yield make_steps(CodedEvents.create_empty(schema), schema, latest_times)
    for frame in frames:
        yield make_steps(CodedEvents.from_frame(frame, schema), schema, latest_times)


def concatenate_steps(batches: Iterable[Steps]) -> Steps:
    """The result is memory-mapped from temporary files, so it may be larger than memory."""
    return Steps(**concatenate_on_disk(_shift_offsets(batches)))


def _shift_offsets(batches: Iterable[Steps]) -> Iterator[dict[str, np.ndarray]]:
    entry_count = 0
    event_count = 0
    cell_count = 0
    for steps in batches:
        yield vars(steps) | {
            "bags": steps.bags + entry_count,
            "first_event": steps.first_event + event_count,
            "tied_ranges": steps.tied_ranges + cell_count,
        }
        entry_count += len(steps.codes)
        event_count += len(steps.text_bytes)
        cell_count += len(steps.tied_values)
