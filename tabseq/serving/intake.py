"""Advances a stream's states, in place, past newly arrived events.

A batch passes through four stages:

1. Its events are coded, and refused if one is earlier than its entity's newest step.
2. They are merged with those entities' open events.
3. Each entity's events are split into sessions wherever it was idle too long. Each session gets a slot.
4. An entity's newest step stays open, and so do all its steps while they have at most `MAX_OPEN_EVENTS` events. Every
   other step is closed, and advances its session's state.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from tabseq.errors import InputError
from tabseq.io.columns import ENTITY
from tabseq.io.types import Role
from tabseq.preprocess.coding import CodedEvents
from tabseq.preprocess.schema import Schema
from tabseq.sequences.blocks import Blocks
from tabseq.sequences.recurrence import ExistingState, Recurrence, compute_step_outputs
from tabseq.sequences.steps import make_steps
from tabseq.serving.queries import describe_entity
from tabseq.serving.store import CLOSED_ORDER, CLOSED_TIME, EMPTY_SLOT, OPEN_COUNT, StateStore

# Advancing a state costs about as much for a few steps as for one, and a query reads the open steps in any case.
MAX_OPEN_EVENTS = 8


class Arrivals(NamedTuple):
    """A batch of new events. Its entities are numbered from zero."""

    events: CodedEvents
    entity_ids: list[str]  # per entity
    slots: np.ndarray  # per entity, its slot before this batch; `EMPTY_SLOT` for a new one


class MergedEvents(NamedTuple):
    """The open events of a batch's entities and the batch's own. All but `unsorted` are per event, in sorted order."""

    unsorted: CodedEvents  # sorted only on selection, which saves a copy
    unsorted_indices: np.ndarray
    entity: np.ndarray
    time: np.ndarray
    order: np.ndarray
    is_new: np.ndarray

    def select_events(self, mask: np.ndarray, entity: np.ndarray) -> CodedEvents:
        """`entity` numbers the selected events."""
        return self.unsorted.take_events(self.unsorted_indices[mask], entity)


class Sessions(NamedTuple):
    """Runs of one entity's events with no gap above the idle timeout. Each is a history of its own."""

    event_session: np.ndarray  # per event, the index of its session
    slots: np.ndarray  # per session
    is_latest: np.ndarray  # per session, whether it is its entity's last
    is_new: np.ndarray  # per session, whether its slot was just allocated


def _mark_run_boundaries(indices: np.ndarray) -> np.ndarray:
    """Element `i` is whether a run starts at index `i`, or ends just before it."""
    is_boundary = np.ones(len(indices) + 1, bool)
    is_boundary[1:-1] = indices[1:] != indices[:-1]
    return is_boundary


def _mark_run_starts(indices: np.ndarray) -> np.ndarray:
    return _mark_run_boundaries(indices)[:-1]


def _mark_run_ends(indices: np.ndarray) -> np.ndarray:
    return _mark_run_boundaries(indices)[1:]


def _mark_open_events(merged: MergedEvents, sessions: Sessions, max_open_events: int) -> np.ndarray:
    session = sessions.event_session
    event_counts = np.bincount(session)
    last_events = (event_counts.cumsum() - 1)[session]
    is_in_last_step = (merged.time == merged.time[last_events]) & (merged.order == merged.order[last_events])
    return sessions.is_latest[session] & (is_in_last_step | (event_counts <= max_open_events)[session])


def _merge_outputs(is_open: np.ndarray, closed_outputs: np.ndarray, open_outputs: np.ndarray) -> np.ndarray:
    """The outputs of all merged events."""
    outputs = np.empty((len(is_open), open_outputs.shape[1]), np.float32)
    outputs[~is_open] = closed_outputs
    outputs[is_open] = open_outputs
    return outputs


@dataclass(frozen=True)
class Intake:
    schema: Schema
    static_roles: Mapping[str, Role]
    recurrence: Recurrence
    store: StateStore
    idle_timeout: float  # in the schema's unit of time; infinite for none
    key_label: str  # names the key in messages; empty if the model has only one

    def ingest_events(self, frame: pl.DataFrame, *, with_outputs: bool = False) -> Blocks:
        """Apply a scanned batch, which is grouped by id and sorted by time. This must run inside a transaction.

        Args:
            with_outputs: Return the outputs of each event, and not an empty dict. The recurrence must have
                outputs for events.
        """
        arrivals = self._code_arrivals(frame)
        self._refuse_late_events(arrivals)
        # Each update would compute the outputs of all open steps again, so few should be open.
        return self._apply_arrivals(arrivals, 0 if with_outputs else MAX_OPEN_EVENTS, with_outputs)

    def close_older_steps(self) -> None:
        """Leave only each entity's newest step open. This must run inside a transaction."""
        entity_ids = list(self.store.slot_by_id)
        slots = self.store.find_slots(entity_ids)
        entities = np.flatnonzero(self.store.arrays[OPEN_COUNT][slots] > 1)
        if len(entities):
            events = CodedEvents.create_empty(self.schema)
            self._apply_arrivals(Arrivals(events, [entity_ids[index] for index in entities], slots[entities]), 0, False)

    def _apply_arrivals(self, arrivals: Arrivals, max_open_events: int, with_outputs: bool) -> Blocks:
        merged = self._merge_open_events(arrivals)
        sessions = self._allocate_sessions(arrivals, merged)
        is_open = _mark_open_events(merged, sessions, max_open_events)
        closed_blocks = self._close_steps(merged, sessions, ~is_open) if with_outputs or not is_open.all() else {}
        open_events = merged.select_events(is_open, sessions.event_session[is_open])
        self._store_sessions(arrivals, sessions, open_events)
        if not with_outputs:
            return {}
        open_blocks = self._compute_open_outputs(open_events, sessions.slots)
        return {
            name: _merge_outputs(is_open, closed_blocks[name], open_blocks[name])[merged.is_new] for name in open_blocks
        }

    def _code_arrivals(self, frame: pl.DataFrame) -> Arrivals:
        ids = frame[ENTITY]
        starts_entity = np.ones(len(ids), bool)
        if len(ids) > 1:
            starts_entity[1:] = (ids[1:] != ids[:-1]).to_numpy()
            ids = ids.filter(starts_entity)
        events = CodedEvents.from_frame(frame, self.schema, entity=starts_entity.cumsum() - 1)
        entity_ids = ids.to_list()
        return Arrivals(events, entity_ids, self.store.find_slots(entity_ids))

    def _refuse_late_events(self, arrivals: Arrivals) -> None:
        known_entities = (arrivals.slots != EMPTY_SLOT).nonzero()[0]
        open_time, open_order = self.store.get_newest_step_keys(arrivals.slots[known_entities])
        first_events = _mark_run_starts(arrivals.events.entity).nonzero()[0][known_entities]
        time = arrivals.events.time[first_events]
        order = arrivals.events.order[first_events]
        late_entities = known_entities[(time < open_time) | ((time == open_time) & (order < open_order))]
        if not len(late_entities):
            return
        entity = describe_entity(arrivals.entity_ids[int(late_entities[0])], self.key_label)
        remedy = (
            "send the events in time order for every key"
            if self.key_label
            else "reset the entity and send its history again"
        )
        raise InputError(
            f"Entity {entity} has an event from before its newest one, so the batch was not applied. "
            f"For events that arrive late, fit the model with known_at=; or {remedy}."
        )

    def _merge_open_events(self, arrivals: Arrivals) -> MergedEvents:
        open_events = self.store.read_open_events(arrivals.slots)
        events = open_events + arrivals.events
        indices = events.entity.argsort(kind="stable")  # no event is late, so this sorts by time too
        return MergedEvents(
            unsorted=events,
            unsorted_indices=indices,
            entity=events.entity[indices],
            time=events.time[indices],
            order=events.order[indices],
            is_new=indices >= len(open_events),
        )

    def _allocate_sessions(self, arrivals: Arrivals, merged: MergedEvents) -> Sessions:
        """A known entity's first session continues in its slot. Any other starts in a new one."""
        starts_entity = _mark_run_starts(merged.entity)
        starts_session = starts_entity.copy()
        starts_session[1:] |= merged.time[1:] - merged.time[:-1] > self.idle_timeout
        session_entity = merged.entity[starts_session]
        slots = np.where(starts_entity[starts_session], arrivals.slots[session_entity], EMPTY_SLOT)
        is_new = slots == EMPTY_SLOT
        if is_new.any():
            slots[is_new] = self.store.allocate_slots(int(is_new.sum()))
        return Sessions(starts_session.cumsum() - 1, slots, _mark_run_ends(session_entity), is_new)

    def _close_steps(self, merged: MergedEvents, sessions: Sessions, is_closed: np.ndarray) -> Blocks:
        """Only the slots of sessions with closed events are backed up and advanced."""
        event_session = sessions.event_session[is_closed]
        starts_session = _mark_run_starts(event_session)
        advanced_sessions = event_session[starts_session]
        slots = sessions.slots[advanced_sessions]
        self.store.back_up_slots(slots[~sessions.is_new[advanced_sessions]], self.store.arrays)
        events = merged.select_events(is_closed, starts_session.cumsum() - 1)
        return self._advance_state(events, ExistingState(self.store.arrays, slots))

    def _advance_state(self, events: CodedEvents, existing: ExistingState) -> Blocks:
        state = existing.state
        slots = existing.slots
        latest_times = state[CLOSED_TIME][slots]
        steps = make_steps(events, self.schema, latest_times)
        is_last_step = _mark_run_ends(steps.entity)
        state[CLOSED_TIME][slots] = latest_times
        state[CLOSED_ORDER][slots[steps.entity[is_last_step]]] = steps.order[is_last_step]
        return compute_step_outputs(steps, self.recurrence, existing, self.static_roles)

    def _store_sessions(self, arrivals: Arrivals, sessions: Sessions, open_events: CodedEvents) -> None:
        """Keep each entity's latest session, with its open steps, and release the slots of the others."""
        self.store.write_open_events(sessions.slots, open_events)
        if not sessions.is_new.any():
            return
        self.store.release_slots(sessions.slots[~sessions.is_latest])
        entity_slots = sessions.slots[sessions.is_latest]
        moved_entities = np.flatnonzero(entity_slots != arrivals.slots)
        moved_ids = [arrivals.entity_ids[index] for index in moved_entities.tolist()]
        self.store.assign_slots(moved_ids, entity_slots[moved_entities])

    def _compute_open_outputs(self, open_events: CodedEvents, slots: np.ndarray) -> Blocks:
        """An open step may still grow, so it advances only a copy of the state."""
        return self._advance_state(open_events, ExistingState(self.store.copy_state(slots), np.arange(len(slots))))
