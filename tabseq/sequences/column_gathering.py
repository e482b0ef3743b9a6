"""Gathers a block in X's order as contiguous columns, which a frame takes without a copy."""

import threading
from functools import partial
from itertools import pairwise

import numpy as np

from tabseq.io.databases import get_thread_count
from tabseq.parallel import TaskRunner
from tabseq.sequences.blocks import PositionedBlocks
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.sequences.recurrence import Recurrence, run_recurrence

ROWS_PER_TASK = 1 << 16


class ColumnGatherer:
    """Stores rows as they arrive, and then reorders one column at a time, which fits the cache."""

    def __init__(self, block_name: str, row_count: int, width: int) -> None:
        self._block_name = block_name
        self._columns = np.empty((width, row_count))
        self._arrival_indices = np.empty(row_count, np.int64)  # per position in X
        self._stored_count = 0
        self._lock = threading.Lock()
        self._runner = TaskRunner(get_thread_count())

    def add_outputs(self, outputs: PositionedBlocks) -> None:
        """Several threads may call this at once."""
        for positions, blocks in outputs:
            with self._lock:
                start = self._stored_count
                self._stored_count += len(positions)
            end = start + len(positions)
            self._columns[:, start:end] = blocks[self._block_name].T
            self._arrival_indices[positions] = np.arange(start, end)

    def run_recurrence(self, dataset: PointInTimeDataset, recurrence: Recurrence) -> None:
        """Add the outputs of a thread-safe `recurrence`, which runs on several ranges of entities at once."""
        rows = dataset.rows
        steps = dataset.steps
        entity_bounds = np.append(np.unique(rows.entity[::ROWS_PER_TASK]), rows.entity_count)
        row_ranges = pairwise(rows.entity_offsets[entity_bounds])
        step_ranges = pairwise(np.searchsorted(steps.entity, entity_bounds))
        outputs = [
            run_recurrence([steps[slice(*step_range)]], rows[slice(*row_range)], recurrence)
            for row_range, step_range in zip(row_ranges, step_ranges, strict=True)
        ]
        self._runner.run_tasks([partial(self.add_outputs, part) for part in outputs])

    def restore_order(self) -> np.ndarray:
        """Returns the float64 matrix, of shape (row, column). Call it once, after all rows are added."""

        def reorder_column(column: np.ndarray) -> None:
            column[:] = column.take(self._arrival_indices)

        self._runner.run_tasks([partial(reorder_column, column) for column in self._columns])
        return self._columns.T
