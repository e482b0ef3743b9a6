"""A stream's memory: a slot of recurrent state for each entity, and the events of its open steps."""

import itertools
from collections.abc import Iterable

import numpy as np
import polars as pl

from tabseq.features.pair_state import is_table_array
from tabseq.preprocess.coding import CodedEvents
from tabseq.preprocess.schema import Schema
from tabseq.sequences.recurrence import Recurrence, State
from tabseq.serving.snapshot import HistorySnapshot
from tabseq.serving.undo_log import UndoLog

# The store's own per-slot arrays, beside those of the recurrence.
CLOSED_TIME = "closed.time"  # of the last step that is in the state
CLOSED_ORDER = "closed.order"
OPEN_FIRST = "open.first"  # the index in `event_buffer` of the first open event; not saved
OPEN_COUNT = "open.count"  # the number of open events, and zero in an unallocated slot; not saved

EMPTY_SLOT = 0  # unknown entities read it. It is never written.
SLOT_GROWTH_FACTOR = 2
BUFFER_GROWTH_FACTOR = 3


def _grow_array(array: np.ndarray, row_count: int) -> np.ndarray:
    grown = np.zeros((row_count, *array.shape[1:]), array.dtype)  # pages are committed only when they are written
    grown[: len(array)] = array
    return grown


def _compute_start_offsets(counts: np.ndarray) -> np.ndarray:
    return counts.cumsum() - counts


class StateStore:
    """The states of one history's entities.

    An entity's newest step is open: more events may arrive for it, so it is kept as events and not yet in the state.
    A few steps before it may be open too.
    Arrays grow geometrically, so an update's cost doesn't depend on the number of entities.

    The methods that modify the store must run inside `undo_log.run_transaction`.
    """

    def __init__(self, recurrence: Recurrence, schema: Schema, undo_log: UndoLog) -> None:
        self.arrays: State = recurrence.create_state(1) | {
            CLOSED_TIME: np.full(1, np.nan),
            CLOSED_ORDER: np.full(1, np.nan),
            OPEN_FIRST: np.zeros(1, np.int64),
            OPEN_COUNT: np.zeros(1, np.int64),
        }
        self.slot_by_id: dict[str, int] = {}
        self.free_slots: list[int] = []
        self.slot_count = 1  # the slots from this index on have never been allocated
        self.event_buffer = CodedEvents.create_empty(schema)  # append-only between compactions
        self.buffered_event_count = 0
        self._undo_log = undo_log
        # In an unallocated slot, these arrays must be empty: it has no open events, and retains no pair's memory.
        self._cleared_names = [OPEN_COUNT, *(name for name, array in self.arrays.items() if is_table_array(array))]

    def find_slots(self, entity_ids: list[str]) -> np.ndarray:
        """An unknown entity gets `EMPTY_SLOT`."""
        slots = map(self.slot_by_id.get, entity_ids, itertools.repeat(EMPTY_SLOT))
        return np.fromiter(slots, np.int64, len(entity_ids))

    def list_entity_ids(self) -> pl.Series:
        return pl.Series(list(self.slot_by_id), dtype=pl.String)

    def copy_state(self, slots: np.ndarray) -> State:
        return {name: array[slots] for name, array in self.arrays.items()}

    def back_up_slots(self, slots: np.ndarray, array_names: Iterable[str]) -> None:
        """Record the values of `slots` in these arrays, before they are modified."""
        values = {name: self.arrays[name].take(slots, axis=0) for name in array_names}
        self._undo_log.record_action(self._write_slots, slots, values)

    def _write_slots(self, slots: np.ndarray, values: State) -> None:
        for name, array in values.items():
            self.arrays[name][slots] = array

    def _back_up_attributes(self, *names: str) -> None:
        self._undo_log.record_action(vars(self).update, {name: getattr(self, name) for name in names})

    def _replace_free_slots(self, start_index: int, slots: list[int]) -> None:
        """Replace the end of the free list, from `start_index` on, with `slots`."""
        tail = slice(start_index, None)
        self._undo_log.record_action(self.free_slots.__setitem__, tail, self.free_slots[tail])
        self.free_slots[tail] = slots

    def _reserve_capacity(self, slot_count: int) -> None:
        """A rollback keeps the added capacity."""
        for name, array in self.arrays.items():
            if len(array) < slot_count:
                self.arrays[name] = _grow_array(array, SLOT_GROWTH_FACTOR * slot_count)

    def allocate_slots(self, count: int) -> np.ndarray:
        """Return `count` slots that hold the state of an empty history. Free slots are used first."""
        start_index = max(len(self.free_slots) - count, 0)
        reused_slots = self.free_slots[start_index:]
        slot_count = self.slot_count + count - len(reused_slots)
        self._reserve_capacity(slot_count)
        slots = np.array([*reused_slots, *range(self.slot_count, slot_count)], np.int64)
        self._replace_free_slots(start_index, [])
        self._back_up_attributes("slot_count")
        self.slot_count = slot_count
        self.back_up_slots(slots, self._cleared_names)
        for array in self.arrays.values():
            array[slots] = array[EMPTY_SLOT]
        return slots

    def release_slots(self, slots: np.ndarray) -> None:
        self.back_up_slots(slots, self._cleared_names)
        for name in self._cleared_names:
            self.arrays[name][slots] = self.arrays[name][EMPTY_SLOT]
        self._replace_free_slots(len(self.free_slots), slots.tolist())

    def assign_slots(self, entity_ids: list[str], slots: np.ndarray) -> None:
        """Map each of `entity_ids` to its slot. `EMPTY_SLOT` removes the id."""
        self._undo_log.record_action(self._write_mapping, entity_ids, self.find_slots(entity_ids))
        self._write_mapping(entity_ids, slots)

    def _write_mapping(self, entity_ids: list[str], slots: np.ndarray) -> None:
        self.slot_by_id.update(zip(entity_ids, slots.tolist(), strict=True))
        for index in np.flatnonzero(slots == EMPTY_SLOT):
            del self.slot_by_id[entity_ids[index]]

    def remove_entities(self, entity_ids: list[str]) -> None:
        """`entity_ids` must be distinct, and may include unknown entities."""
        slots = self.find_slots(entity_ids)
        self.release_slots(slots[slots != EMPTY_SLOT])
        self.assign_slots(entity_ids, np.full(len(entity_ids), EMPTY_SLOT))

    def get_newest_step_keys(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The time and the order of each slot's newest step. `slots` must be allocated."""
        last_events = self.arrays[OPEN_FIRST][slots] + self.arrays[OPEN_COUNT][slots] - 1
        return self.event_buffer.time[last_events], self.event_buffer.order[last_events]

    def read_open_events(self, slots: np.ndarray) -> CodedEvents:
        """Each event's `entity` is the index of its slot in `slots`."""
        counts = self.arrays[OPEN_COUNT][slots]
        shifts = self.arrays[OPEN_FIRST][slots] - _compute_start_offsets(counts)
        indices = shifts.repeat(counts) + np.arange(counts.sum())
        return self.event_buffer.take_events(indices, entity=np.arange(len(slots)).repeat(counts))

    def write_open_events(self, slots: np.ndarray, events: CodedEvents) -> None:
        """Replace the open steps of `slots`. `events` is numbered as `read_open_events` numbers them."""
        self.back_up_slots(slots, [OPEN_FIRST, OPEN_COUNT])
        self._back_up_attributes("event_buffer", "buffered_event_count")
        self.arrays[OPEN_COUNT][slots] = 0
        if self.buffered_event_count + len(events) > len(self.event_buffer):
            self._compact_buffer(len(events))
        start = self.buffered_event_count
        counts = np.bincount(events.entity, minlength=len(slots))
        self.arrays[OPEN_FIRST][slots] = start + _compute_start_offsets(counts)
        self.arrays[OPEN_COUNT][slots] = counts
        for name, array in vars(events).items():
            getattr(self.event_buffer, name)[start : start + len(events)] = array
        self.buffered_event_count += len(events)

    def _compact_buffer(self, added_event_count: int) -> None:
        """Move the events that are still open to a new buffer, with capacity for `added_event_count` and more."""
        slots = np.flatnonzero(self.arrays[OPEN_COUNT])
        self.back_up_slots(slots, [OPEN_FIRST])
        open_events = self.read_open_events(slots)
        capacity = BUFFER_GROWTH_FACTOR * (len(open_events) + added_event_count)
        self.arrays[OPEN_FIRST][slots] = _compute_start_offsets(self.arrays[OPEN_COUNT][slots])
        self.event_buffer = CodedEvents(*(_grow_array(array, capacity) for array in vars(open_events).values()))
        self.buffered_event_count = len(open_events)

    def _list_saved_arrays(self) -> list[str]:
        return [name for name in self.arrays if name not in (OPEN_FIRST, OPEN_COUNT)]

    def create_snapshot(self, has_daily_visibility: bool) -> HistorySnapshot:
        slots = np.array(list(self.slot_by_id.values()), np.int64)
        return HistorySnapshot(
            has_daily_visibility=has_daily_visibility,
            entity_ids=self.list_entity_ids(),
            arrays={name: self.arrays[name][slots] for name in self._list_saved_arrays()},
            open_events=self.read_open_events(slots),
        )

    def restore_snapshot(self, snapshot: HistorySnapshot) -> None:
        """The store must be empty."""
        slots = self.allocate_slots(len(snapshot.entity_ids))
        self.assign_slots(snapshot.entity_ids.to_list(), slots)
        self._write_slots(slots, {name: snapshot.arrays[name] for name in self._list_saved_arrays()})
        self.write_open_events(slots, snapshot.open_events)
