"""Limits the steps in a batch of a wide log, for the networks that have several outputs for each step and value."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tabseq.nn.batch import Batch
from tabseq.training.windows import Windows

MAX_BATCH_VALUES = 1 << 19  # a network's intermediate tensors take some hundred bytes for each


def limit_batch_size(batch_size: int, steps: Batch) -> int:
    """At most `batch_size`, in steps."""
    return min(batch_size, MAX_BATCH_VALUES // max(steps.values.shape[1], 1))


@dataclass(frozen=True)
class BoundedWindows(Windows):
    def draw_epoch(self, batch_size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        return super().draw_epoch(limit_batch_size(batch_size, self.steps), rng)


def bound_windows(windows: Windows) -> BoundedWindows:
    return BoundedWindows(windows.steps, windows.table, windows.rows, windows.row_ends)
