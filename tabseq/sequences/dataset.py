"""The point-in-time join: which steps each row may see."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tabseq.jit import compile_kernel
from tabseq.sequences.rows import Rows
from tabseq.sequences.steps import Steps


def find_history_ends(steps: Steps, rows: Rows) -> np.ndarray:
    """Per row, the first step that belongs to a later entity or is not strictly before its cutoff."""
    return _merge_keys(steps.entity, steps.time, steps.order, rows.entity, rows.visible_before, rows.order)


@compile_kernel()
def _merge_keys(
    step_entity: np.ndarray,
    step_time: np.ndarray,
    step_order: np.ndarray,
    row_entity: np.ndarray,
    row_cutoff: np.ndarray,
    row_order: np.ndarray,
) -> np.ndarray:
    ends = np.empty(len(row_entity), np.int64)
    step = 0
    for row in range(len(row_entity)):
        row_key = (row_entity[row], row_cutoff[row], row_order[row])
        while step < len(step_time) and (step_entity[step], step_time[step], step_order[step]) < row_key:
            step += 1
        ends[row] = step
    return ends


@dataclass(frozen=True)
class PointInTimeDataset:
    """Rows, and all the steps that they may see. Row `i` sees the steps from `starts[i]` to `ends[i]`."""

    rows: Rows
    steps: Steps

    @cached_property
    def starts(self) -> np.ndarray:
        return np.searchsorted(self.steps.entity, self.rows.entity)

    @cached_property
    def ends(self) -> np.ndarray:
        return find_history_ends(self.steps, self.rows)

    @cached_property
    def idle_times(self) -> np.ndarray:
        """Per row, the time from the last step that it sees to its cutoff; zero for an empty history."""
        return np.where(self.ends > self.starts, self.rows.cutoff - self.steps.time[self.ends - 1], 0)

    @property
    def event_count(self) -> int:
        return len(self.steps.text_bytes)
