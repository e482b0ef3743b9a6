"""One pass over sorted steps that computes every row's features, carrying state from chunk to chunk."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from tabseq.io.types import Role
from tabseq.sequences.blocks import Blocks, PositionedBlocks, gather_blocks
from tabseq.sequences.dataset import find_history_ends
from tabseq.sequences.rows import Rows
from tabseq.sequences.steps import Steps

type State = dict[str, np.ndarray]  # each array has one row, or slot, for each history

MAX_CHUNK_STEPS = 1 << 15
MAX_CHUNK_ROWS = 1 << 13


@dataclass(frozen=True)
class Chunk:
    """Consecutive steps of a few histories, and the rows whose cutoffs fall among them."""

    steps: Steps
    offsets: np.ndarray  # where each history's steps start, and where the last ones end
    slots: np.ndarray  # each history's row of the state
    rows: Rows
    row_history: np.ndarray  # per row, the index of its history in `offsets` and `slots`
    row_end: np.ndarray  # per row, one past the last step that it sees
    first_retained_history: int  # the states of the histories before this index are discarded after the chunk

    @property
    def size(self) -> int:
        return len(self.steps) + len(self.rows)

    @property
    def step_slots(self) -> np.ndarray:
        return np.repeat(self.slots, np.diff(self.offsets))

    @property
    def row_slots(self) -> np.ndarray:
        return self.slots[self.row_history]

    def find_latest_times(self, slot_times: np.ndarray) -> np.ndarray:
        """Per row, the time of the last step that it sees. `slot_times` holds each slot's, before this chunk."""
        sees_chunk_step = self.row_end > self.offsets[self.row_history]
        chunk_times = np.append(self.steps.time, 0)[self.row_end - 1]
        return np.where(sees_chunk_step, chunk_times, slot_times[self.row_slots])


class Recurrence(Protocol):
    """A fitted computation over histories. A file in chunks and a live stream both run it."""

    @property
    def block_widths(self) -> dict[str, int]:
        """The blocks that `advance_state` returns, with the number of columns of each."""

    def create_state(self, history_count: int) -> State:
        """The state of empty histories."""

    def advance_state(self, chunk: Chunk, state: State) -> Blocks:
        """The outputs for the chunk's rows, or its steps. Its slots of `state` move past all its steps, in place."""


@dataclass(frozen=True)
class CombinedRecurrence:
    """Several recurrences in one pass. Their blocks and their state arrays have different names."""

    parts: list[Recurrence]

    @property
    def block_widths(self) -> dict[str, int]:
        return {name: width for part in self.parts for name, width in part.block_widths.items()}

    def create_state(self, history_count: int) -> State:
        return {name: array for part in self.parts for name, array in part.create_state(history_count).items()}

    def advance_state(self, chunk: Chunk, state: State) -> Blocks:
        return {name: block for part in self.parts for name, block in part.advance_state(chunk, state).items()}


class ExistingState(NamedTuple):
    """A state to continue from, which is updated in place."""

    state: State
    slots: np.ndarray  # per entity
    is_temporary: bool = False  # whether it is discarded afterward, so that only the rows' outputs matter


def _split_into_chunks(batches: Iterable[Steps], rows: Rows) -> Iterator[tuple[Steps, Rows, np.ndarray]]:
    """Steps and rows in their merged order, with each row's history end. There must be at least one batch."""
    next_row = 0
    last_batch_index = len(batches) - 1 if isinstance(batches, Sequence) else None
    for batch_index, batch in enumerate(batches):
        next_step = 0
        while next_step < len(batch):
            steps = batch[next_step : next_step + MAX_CHUNK_STEPS]
            pending_rows = rows[next_row : next_row + MAX_CHUNK_ROWS]
            ends = find_history_ends(steps, pending_rows)
            if batch_index != last_batch_index or next_step + len(steps) < len(batch):
                ends = ends[ends < len(steps)]  # a row that sees all these steps may see later ones too
            if len(ends) == MAX_CHUNK_ROWS:
                steps = steps[: ends[-1]]
            yield steps, pending_rows[: len(ends)], ends
            next_step += len(steps)
            next_row += len(ends)
    for first_row in range(next_row, len(rows), MAX_CHUNK_ROWS):
        pending_rows = rows[first_row : first_row + MAX_CHUNK_ROWS]
        yield batch[:0], pending_rows, np.zeros(len(pending_rows), np.int64)


def _carry_last_history(recurrence: Recurrence, state: State, history_count: int) -> State:
    """A new state whose first history continues the last one of `state`."""
    new_state = recurrence.create_state(history_count)
    for name, array in new_state.items():
        array[0] = state[name][-1]
    return new_state


def run_recurrence(
    batches: Iterable[Steps], rows: Rows, recurrence: Recurrence, existing: ExistingState | None = None
) -> PositionedBlocks:
    """Yields the positions in X of a few sorted rows at a time, with their outputs. Histories start empty."""
    first_entity = 0
    remaining_row_count = len(rows)
    state = existing.state if existing else recurrence.create_state(1)
    for steps, chunk_rows, ends in _split_into_chunks(batches, rows):
        last_entity = int(max([first_entity, *steps.entity[-1:], *chunk_rows.entity[-1:]]))
        if existing:
            slots = existing.slots[first_entity : last_entity + 1]
        else:
            slots = np.arange(last_entity - first_entity + 1)
            state = _carry_last_history(recurrence, state, len(slots))
        offsets = np.searchsorted(steps.entity, np.arange(first_entity, last_entity + 2))
        remaining_row_count -= len(chunk_rows)
        first_retained_history = 0 if existing and not existing.is_temporary else len(slots) - 1
        is_final = existing is not None and existing.is_temporary and not remaining_row_count
        if is_final:
            first_retained_history = len(slots)
        chunk = Chunk(steps, offsets, slots, chunk_rows, chunk_rows.entity - first_entity, ends, first_retained_history)
        yield chunk_rows.position, recurrence.advance_state(chunk, state)
        if is_final:
            return
        first_entity = last_entity


def compute_row_outputs(steps: Steps, rows: Rows, recurrence: Recurrence) -> Blocks:
    """The outputs in the order of `rows`, not of X."""
    parts = run_recurrence([steps], replace(rows, position=np.arange(len(rows))), recurrence)
    return gather_blocks(parts, len(rows), recurrence.block_widths)


def compute_step_outputs(
    steps: Steps,
    recurrence: Recurrence,
    existing: ExistingState | None = None,
    static_roles: Mapping[str, Role] | None = None,
    chunk_size: int = MAX_CHUNK_STEPS,
) -> Blocks:
    """Run without rows. A recurrence with outputs for rows gives none, and needs its `static_roles`."""
    batches = (steps[start : start + chunk_size] for start in range(0, max(len(steps), 1), chunk_size))
    rows = Rows.create_empty(static_roles or {})
    parts = [blocks for _, blocks in run_recurrence(batches, rows, recurrence, existing)]
    return {
        name: np.vstack([np.empty((0, width), np.float32), *(blocks[name] for blocks in parts)])
        for name, width in recurrence.block_widths.items()
    }
