"""The vectors of all of a model's histories as one block."""

from dataclasses import dataclass

import numpy as np

from tabseq.sequences.blocks import VECTOR, Blocks
from tabseq.sequences.recurrence import Chunk, Recurrence, State


@dataclass(frozen=True)
class JoinedVectors:
    """Appends the related histories' vectors, which the rows hold, to the `VECTOR` of the first one's recurrence."""

    inner: Recurrence
    width: int  # of all vectors together

    @property
    def block_widths(self) -> dict[str, int]:
        return self.inner.block_widths | {VECTOR: self.width}

    def create_state(self, history_count: int) -> State:
        return self.inner.create_state(history_count)

    def advance_state(self, chunk: Chunk, state: State) -> Blocks:
        blocks = self.inner.advance_state(chunk, state)
        if not len(chunk.rows):  # the rows of a stream's update hold no related outputs
            return blocks | {VECTOR: np.empty((0, self.width), np.float32)}
        return blocks | {VECTOR: np.hstack([blocks[VECTOR], *chunk.rows.read_related_blocks(VECTOR)])}
