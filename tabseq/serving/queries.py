"""Computes the outputs for X's rows from a stream's states, without modifying them."""

import itertools

import numpy as np

from tabseq.errors import InputError
from tabseq.preprocess.schema import Schema
from tabseq.sequences.blocks import Blocks, PositionedBlocks, gather_blocks
from tabseq.sequences.dataset import find_history_ends
from tabseq.sequences.recurrence import ExistingState, Recurrence, State, run_recurrence
from tabseq.sequences.rows import Rows
from tabseq.sequences.steps import Steps, make_steps
from tabseq.serving.store import CLOSED_ORDER, CLOSED_TIME, StateStore


def describe_entity(entity_id: str, key_label: str) -> str:
    """How messages refer to an entity. `key_label` is empty if the model has only one key."""
    return f"{entity_id!r} of {key_label}" if key_label else repr(entity_id)


def query_store(
    store: StateStore, rows: Rows, schema: Schema, recurrence: Recurrence, idle_timeout: float, key_label: str
) -> Blocks:
    """The recurrence's outputs in X's order. A row sees its entity's newest step only if its cutoff is later."""
    slots = store.find_slots(rows.entity_ids.to_list())
    state = store.copy_state(slots)  # one row for each entity of `rows`
    open_steps = make_steps(store.read_open_events(slots), schema, state[CLOSED_TIME].copy())
    _refuse_early_cutoffs(rows, open_steps, state, key_label)
    existing = ExistingState(state, np.arange(len(slots)), is_temporary=True)
    idle_times = rows.cutoff - _find_latest_times(rows, open_steps, state[CLOSED_TIME])
    is_expired = np.isfinite(rows.cutoff) & (idle_times > idle_timeout)
    outputs: PositionedBlocks
    if is_expired.any():
        outputs = itertools.chain(
            run_recurrence([open_steps], rows[np.flatnonzero(~is_expired)], recurrence, existing),
            run_recurrence([open_steps[:0]], rows[np.flatnonzero(is_expired)], recurrence),
        )
    else:
        outputs = run_recurrence([open_steps], rows, recurrence, existing)
    return gather_blocks(outputs, len(rows), recurrence.block_widths)


def _find_second_newest_keys(open_steps: Steps, state: State) -> tuple[np.ndarray, np.ndarray]:
    """Per entity, the time and the order of its second-newest step; NaN if there is none."""
    entity_count = len(state[CLOSED_TIME])
    offsets = np.searchsorted(open_steps.entity, np.arange(entity_count + 1))
    is_open = offsets[1:] - offsets[:-1] > 1
    step_indices = offsets[1:][is_open] - 2
    times = state[CLOSED_TIME].copy()
    orders = state[CLOSED_ORDER].copy()
    times[is_open] = open_steps.time[step_indices]
    orders[is_open] = open_steps.order[step_indices]
    return times, orders


def _refuse_early_cutoffs(rows: Rows, open_steps: Steps, state: State, key_label: str) -> None:
    """A closed step can't be removed from the state, so every row must see each step that may be closed."""
    times, orders = _find_second_newest_keys(open_steps, state)
    closed_time = times[rows.entity]
    closed_order = orders[rows.entity]
    is_early = (rows.visible_before < closed_time) | (
        (rows.visible_before == closed_time) & (rows.order <= closed_order)
    )
    if is_early.any():
        row = is_early.argmax()
        entity = describe_entity(rows.entity_ids[int(rows.entity[row])], key_label)
        raise InputError(
            f"Row {rows.position[row]} has a cutoff before events of entity {entity} that the stream has already "
            "applied. Use the model itself for earlier cutoffs."
        )


def _find_latest_times(rows: Rows, open_steps: Steps, closed_times: np.ndarray) -> np.ndarray:
    """Per row, the time of the last step that it sees; NaN if there is none."""
    last_steps = find_history_ends(open_steps, rows) - 1  # -1 selects the appended sentinel
    sees_open_step = np.append(open_steps.entity, -1)[last_steps] == rows.entity
    return np.where(sees_open_step, np.append(open_steps.time, np.nan)[last_steps], closed_times[rows.entity])
