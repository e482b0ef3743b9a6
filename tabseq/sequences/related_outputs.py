"""What a model's other histories give to the rows of its first one."""

from dataclasses import dataclass, replace

import numpy as np

from tabseq.sequences.blocks import Blocks


@dataclass(frozen=True)
class RelatedOutputs:
    """A selection of rows shares the blocks, which may be larger than memory."""

    histories: list[Blocks]  # one for each history after the first
    indices: np.ndarray  # per row, its row in the blocks

    def __getitem__(self, selection: slice | np.ndarray) -> "RelatedOutputs":
        return replace(self, indices=self.indices[selection])

    def read_blocks(self, name: str) -> list[np.ndarray]:
        """Each history's block `name`."""
        return [blocks[name][self.indices] for blocks in self.histories]
