"""Truncates histories to windows, and groups the windows into batches."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tabseq.nn.batch import Batch
from tabseq.nn.ragged import compute_offsets, concatenate_ranges, find_row_histories
from tabseq.splitting import has_few_entities, limit_segment_length, select_validation_segments
from tabseq.training.segments import Segments, split_into_segments

FIRST_STEP, LENGTH, FIRST_ROW, ROW_COUNT = range(4)  # the rows of a window table, which has a column for each window
WARMUP_DIVISOR = 4  # a row sees at least a window's length, divided by this, to warm the state up


@dataclass(frozen=True)
class Sample:
    """A batch of windows, and the rows whose losses are computed from it."""

    batch: Batch
    rows: Tensor  # indices into the objective's per-row tensors
    row_history: Tensor  # per row, the index of its window in the batch
    row_end: Tensor  # per row, one past the last step of the batch that it sees


def compute_window_costs(table: np.ndarray) -> np.ndarray:
    """Per window, its number of steps and rows. Batch sizes and training budgets are in this unit."""
    return table[LENGTH] + table[ROW_COUNT]


@dataclass(frozen=True)
class Windows:
    """Ranges of steps, each of which serves rows of one entity whose cutoffs are close together."""

    steps: Batch  # of the entire log
    table: np.ndarray
    rows: Tensor  # what `FIRST_ROW` and `ROW_COUNT` point into
    row_ends: Tensor  # for each of `rows`, one past the last of `steps` that it sees

    @classmethod
    def from_rows(
        cls, steps: Batch, rows: np.ndarray, entity: np.ndarray, starts: np.ndarray, ends: np.ndarray, length: int
    ) -> Self:
        """Windows of about `length` steps. Row `rows[i]` of `entity[i]` sees the steps `starts[i]` to `ends[i]`."""
        position = np.maximum(ends - starts - 1, 0) // length
        is_first_row = (np.diff(entity, prepend=-1) != 0) | (np.diff(position, prepend=-1) != 0)
        first_rows = np.flatnonzero(is_first_row)
        row_counts = np.diff(first_rows, append=len(rows))
        window_ends = ends[first_rows + row_counts - 1]
        warmup_starts = ends[first_rows] - length // WARMUP_DIVISOR
        window_starts = np.maximum(starts[first_rows], np.minimum(warmup_starts, window_ends - length))
        table = np.stack([window_starts, window_ends - window_starts, first_rows, row_counts])
        device = steps.gap.device
        return cls(steps, table, torch.from_numpy(rows).to(device), torch.from_numpy(ends).to(device))

    @classmethod
    def from_segments(
        cls, steps: Batch, selected: np.ndarray, starts: np.ndarray, ends: np.ndarray, length: int
    ) -> Self:
        """One window, with one row, for each of the `selected` indices into `starts` and `ends`."""
        return cls.from_rows(steps, selected, selected, starts[selected], ends[selected], length)

    def __len__(self) -> int:
        return self.table.shape[1]

    @property
    def device(self) -> torch.device:
        return self.rows.device

    @cached_property
    def total_cost(self) -> int:
        return int(compute_window_costs(self.table).sum())

    def select_shard(self, rank: int, shard_count: int) -> Self:
        """One of every `shard_count` windows, or all of them if there are fewer than `shard_count`."""
        if shard_count > len(self):
            return self
        return replace(self, table=self.table[:, rank::shard_count])

    def draw_epoch(self, batch_size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Every window once, as the window tables of random batches that cost about `batch_size`."""
        order = rng.permutation(len(self))
        batch_count = max(1, round(self.total_cost / batch_size))
        cumulative_costs = compute_window_costs(self.table)[order].cumsum()
        boundaries = np.searchsorted(cumulative_costs, np.arange(1, batch_count) * self.total_cost / batch_count)
        return (self.table[:, selected] for selected in np.split(order, boundaries) if len(selected))

    def build_sample(self, table: np.ndarray) -> Sample:
        device_table = torch.from_numpy(table).to(self.device)
        return self.gather_sample(device_table, int(table[LENGTH].sum()), int(table[ROW_COUNT].sum()))

    def gather_sample(self, table: Tensor, step_count: int, row_count: int) -> Sample:
        """`step_count` and `row_count` are the sums of `table`, which a GPU would otherwise have to send back."""
        first_steps, lengths, first_rows, row_counts = table
        batch = self.steps.select_windows(first_steps, lengths, step_count)
        index = concatenate_ranges(first_rows, row_counts, row_count)
        index = index.clamp(max=len(self.rows) - 1)  # padding may pass the last row
        row_history = find_row_histories(compute_offsets(row_counts), row_count)
        step_shifts = batch.offsets[:-1] - first_steps
        return Sample(batch, self.rows[index], row_history, self.row_ends[index] + step_shifts[row_history])


@dataclass(frozen=True)
class WindowSplit:
    train: Windows
    validation: Windows
    validation_steps: np.ndarray  # a mask of the steps that `validation` scores
    segments: Segments  # the windows' rows are indices into these


def split_log_windows(steps: Batch, entity: np.ndarray, length: int) -> WindowSplit:
    """Windows that cover every step, for an objective without labels. `entity` holds each step's."""
    entity_count = int(np.count_nonzero(np.diff(entity))) + 1
    length = limit_segment_length(length, len(entity), entity_count)
    segments = split_into_segments(entity, length)
    is_validation = select_validation_segments(entity[segments.starts], segments.positions, entity_count)
    # Where a history's segments go to both sets, a window must not extend into the preceding segment.
    starts = segments.starts if has_few_entities(entity_count) else segments.history_starts
    return WindowSplit(
        train=Windows.from_segments(steps, np.flatnonzero(~is_validation), starts, segments.ends, length),
        validation=Windows.from_segments(steps, np.flatnonzero(is_validation), starts, segments.ends, length),
        validation_steps=np.repeat(is_validation, segments.lengths),
        segments=segments,
    )
