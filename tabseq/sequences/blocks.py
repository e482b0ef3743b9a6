"""Features travel as named blocks: float matrices that have one row for each row of X, or for each step."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from tabseq.io.disk_arrays import allocate_on_disk

type Blocks = dict[str, np.ndarray]
type PositionedBlocks = Iterable[tuple[np.ndarray, Blocks]]  # positions in X with their blocks, in any order

LAGS = "lags"
WINDOWS = "windows"
VECTOR = "vector"  # from the self-supervised encoder
STATES = "states"  # of a related history, as the supervised networks read them, fold after fold
NETWORK_SCORES = "network_scores"  # raw scores of the supervised networks
BAG_SCORES = "bag_scores"  # raw scores of the linear model on the bag of categories
PROBE_SCORES = "probe_scores"  # raw scores of the linear model on a pretrained vector
MODEL_SCORES = "model_scores"  # raw scores of the blend
FEATURES = "features"  # the columns that a transformer adds to X

MAX_MEMORY_CELLS = 1 << 26  # of a block that may be on disk


@dataclass(frozen=True)
class FeatureColumn:
    """Describes one column of a block."""

    name: str
    source: str  # the user's column that it summarizes
    cardinality: int | None = None  # if it holds category codes, how many there are besides -1 for none
    is_target_encoded: bool = False  # whether a new ensemble treats it as a category
    group: str = ""  # validation may drop the columns of a named group together


def gather_blocks(
    parts: PositionedBlocks, row_count: int, widths: Mapping[str, int], may_use_disk: bool = False
) -> Blocks:
    """The blocks that `widths` names, in their own dtypes, with each row at its position."""
    gathered = {}
    for positions, blocks in parts:
        for name, width in widths.items():
            if name not in gathered:
                allocate = allocate_on_disk if may_use_disk and row_count * width > MAX_MEMORY_CELLS else np.empty
                gathered[name] = allocate((row_count, width), blocks[name].dtype)
            gathered[name][positions] = blocks[name]
    return gathered or {name: np.empty((row_count, width), np.float32) for name, width in widths.items()}
