"""Assigns a chunk's events and rows to groups of accumulators: one for each history, or (history, category) pair."""

from typing import NamedTuple

import numpy as np

from tabseq.jit import compile_kernel
from tabseq.preprocess.pooling import TiedCells
from tabseq.sequences.recurrence import Chunk
from tabseq.sequences.steps import Steps

NO_GROUP = -1
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # of Fibonacci hashing


class Updates(NamedTuple):
    """An update adds the events of one step that belong to one group. Updates are in the order of their steps."""

    steps: np.ndarray
    groups: np.ndarray
    event_counts: np.ndarray
    tied_cells: TiedCells  # with one range for each update


class Routing(NamedTuple):
    updates: Updates
    row_ends: np.ndarray  # per row, one past the last update that it sees
    row_groups: np.ndarray


class PairGroups(NamedTuple):
    """Each array has an item for each group. The groups that need a write are sorted by history."""

    slots: np.ndarray
    keys: np.ndarray
    needs_write: np.ndarray  # whether the chunk updates it, and its state is read after the chunk


def _expand_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The concatenated indices of these ranges."""
    return np.repeat(starts - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())


def list_events(steps: Steps) -> np.ndarray:
    """The indices of the steps' events in `steps.event_codes`. The steps need not be consecutive."""
    return _expand_ranges(steps.first_event, steps.event_counts.astype(np.int64))


def route_histories(chunk: Chunk) -> Routing:
    """A history's group is its slot."""
    steps = chunk.steps
    updates = Updates(np.arange(len(steps)), chunk.step_slots, steps.event_counts, steps.tied_cells)
    return Routing(updates, chunk.row_end, chunk.row_slots)


@compile_kernel()
def _number_pairs(owners: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct (owner, key) pairs as they occur. Returns each item's number and each pair's first item.

    This hash table is several times faster than the sorts of `np.unique`.
    """
    bit_count = int(np.log2(len(keys) + 1)) + 2
    buckets = np.full(1 << bit_count, -1)  # each holds the first item of a pair
    numbers = np.empty(len(keys), np.int64)
    first_items = np.empty(len(keys), np.int64)
    pair_count = 0
    for item in range(len(keys)):
        pair_hash = np.uint64(keys[item] + (owners[item] << 32)) * _HASH_MULTIPLIER
        bucket = np.int64(pair_hash >> np.uint64(64 - bit_count))
        first = buckets[bucket]
        while first >= 0 and (keys[first] != keys[item] or owners[first] != owners[item]):
            bucket = (bucket + 1) % len(buckets)
            first = buckets[bucket]
        if first >= 0:
            numbers[item] = numbers[first]
        else:
            buckets[bucket] = item
            first_items[pair_count] = item
            numbers[item] = pair_count
            pair_count += 1
    return numbers, first_items[:pair_count]


def route_pairs(chunk: Chunk, event_keys: np.ndarray, row_keys: np.ndarray) -> tuple[Routing, PairGroups]:
    """A pair gets a group only if a row reads it, or if its state is read after the chunk.

    Args:
        event_keys: The category key of each of `list_events(chunk.steps)`. A key below 1 belongs to no pair.
        row_keys: The same for each row.
    """
    event_steps = chunk.steps.list_event_steps()
    step_histories = np.repeat(np.arange(len(chunk.slots)), np.diff(chunk.offsets))
    histories = np.append(step_histories[event_steps], chunk.row_history)
    keys = np.append(event_keys, row_keys)
    pair_numbers, first_items = _number_pairs(histories, keys)
    pair_histories = histories[first_items]
    pair_keys = keys[first_items]
    event_pairs, row_pairs = np.split(pair_numbers, [len(event_keys)])

    is_updated = first_items < len(event_keys)
    is_read = np.bincount(row_pairs, minlength=len(first_items)) > 0
    needs_write = is_updated & (pair_histories >= chunk.first_retained_history)
    has_group = (pair_keys > 0) & (is_read | needs_write)
    pair_groups = np.where(has_group, has_group.cumsum() - 1, NO_GROUP)

    updates = _split_steps(chunk.steps, event_steps, pair_groups[event_pairs])
    routing = Routing(updates, np.searchsorted(updates.steps, chunk.row_end), pair_groups[row_pairs])
    return routing, PairGroups(chunk.slots[pair_histories[has_group]], pair_keys[has_group], needs_write[has_group])


def _split_steps(steps: Steps, event_steps: np.ndarray, event_groups: np.ndarray) -> Updates:
    events = np.flatnonzero(event_groups != NO_GROUP)
    update_numbers, first_items = _number_pairs(event_steps[events], event_groups[events])
    event_updates = np.full(len(event_steps), -1)
    event_updates[events] = update_numbers
    first_events = events[first_items]
    event_counts = np.bincount(update_numbers).astype(np.float64)
    tied_cells = _split_tied_cells(steps, event_steps, event_updates, len(first_events))
    return Updates(event_steps[first_events], event_groups[first_events], event_counts, tied_cells)


def _split_tied_cells(steps: Steps, event_steps: np.ndarray, event_updates: np.ndarray, update_count: int) -> TiedCells:
    """`event_updates` is negative for an event in no update. An update's cells stay sorted by column and value."""
    tied_steps = np.flatnonzero(steps.event_counts > 1)
    starts, ends = steps.tied_ranges[tied_steps].T
    cells = _expand_ranges(starts, ends - starts)
    first_events = np.repeat(np.searchsorted(event_steps, tied_steps), ends - starts)
    cell_updates = event_updates[first_events + steps.tied_events[cells]]
    has_update = cell_updates >= 0
    cell_updates = cell_updates[has_update]
    cells = cells[has_update][np.argsort(cell_updates, kind="stable")]
    offsets = np.append(0, np.bincount(cell_updates, minlength=update_count).cumsum())
    ranges = np.column_stack([offsets[:-1], offsets[1:]])
    return TiedCells(ranges, steps.tied_columns[cells], steps.tied_values[cells], steps.tied_events[cells])
