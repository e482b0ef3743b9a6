"""Runs a fitted imputation network over histories of any length, in overlapping windows.

Windows count only the steps that have an observation, from the start of each history. Their placement therefore
depends neither on empty rows nor on later steps.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from tabseq.nn.batch import Batch
from tabseq.nn.models.imputation_base import BaseImputationNet, Predictor
from tabseq.nn.queries import Cells, Context, Queries
from tabseq.nn.ragged import concatenate_ranges
from tabseq.preprocess.schema import Schema
from tabseq.sequences.empty_events import mark_nonempty_steps
from tabseq.sequences.steps import Steps
from tabseq.training.objectives.imputation import QUANTILES
from tabseq.training.runner import create_task_runner
from tabseq.training.tensors import to_tensor
from tabseq.training.wide_logs import limit_batch_size

BATCH_SIZE = 8192  # steps of context
CHUNK_CELLS = 1 << 15  # that are predicted at once
MAX_CHUNK_SIZE = 8192  # steps


class Imputations(NamedTuple):
    quantiles: np.ndarray  # (step, quantile, value), scaled
    codes: np.ndarray  # (step, category column): the most probable code, or -1 for none


class _Windows(NamedTuple):
    """Each window reads a range of the nonempty steps, and predicts a range of all steps."""

    context_starts: np.ndarray
    context_lengths: np.ndarray
    query_starts: np.ndarray
    query_lengths: np.ndarray

    def select_windows(self, selection: np.ndarray) -> "_Windows":
        return _Windows(*(array[selection] for array in self))


def impute_steps(
    network: BaseImputationNet,
    schema: Schema,
    steps: Steps,
    batch: Batch,
    window_length: int,
    margin: int,
    is_requested: np.ndarray,
) -> Imputations:
    """Predict the cells that any event of a step in the mask `is_requested` may lack. The other outputs are arbitrary.

    Each segment of `window_length - margin` nonempty steps is read with the `margin` steps before it and, unless the
    network is causal, with as many after it. `batch` holds `steps`, on the network's device.
    """
    outputs = Imputations(
        quantiles=np.zeros((len(steps), len(QUANTILES), batch.values.shape[1]), np.float32),
        codes=np.full((len(steps), len(network.inputs.cardinalities)), -1, np.int64),
    )
    is_nonempty = mark_nonempty_steps(steps, schema)
    preceding_counts = np.append(0, is_nonempty.cumsum())
    windows = _place_windows(steps.entity, preceding_counts, window_length - margin, margin, network.causal)
    windows = windows.select_windows(np.logical_or.reduceat(is_requested, windows.query_starts))
    job = _ImputationJob(network, schema, steps, batch, is_requested, is_nonempty, preceding_counts, outputs)
    batch_indices = (windows.context_lengths + 1).cumsum() // limit_batch_size(BATCH_SIZE, batch)
    groups = np.split(np.arange(len(batch_indices)), np.flatnonzero(np.diff(batch_indices)) + 1)
    tasks = [partial(job.impute_windows, windows.select_windows(group)) for group in groups if len(group)]
    create_task_runner(batch.gap.device).run_tasks(tasks)
    return outputs


def _place_windows(
    entity: np.ndarray, preceding_counts: np.ndarray, segment_length: int, margin: int, causal: bool
) -> _Windows:
    """`preceding_counts[i]` is the number of nonempty steps before step `i`. An empty step joins the previous one."""
    history_starts = preceding_counts[np.searchsorted(entity, entity)]
    history_ends = preceding_counts[np.searchsorted(entity, entity, side="right")]
    positions = np.maximum(preceding_counts[1:] - history_starts - 1, 0) // segment_length
    query_starts = np.flatnonzero((np.diff(entity, prepend=-1) != 0) | (np.diff(positions, prepend=-1) != 0))
    query_lengths = np.diff(query_starts, append=len(entity))
    starts = np.maximum(preceding_counts[query_starts] - margin, history_starts[query_starts])
    ends = preceding_counts[query_starts + query_lengths] + (0 if causal else margin)
    return _Windows(starts, np.minimum(ends, history_ends[query_starts]) - starts, query_starts, query_lengths)


def _list_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return concatenate_ranges(torch.from_numpy(starts), torch.from_numpy(lengths)).numpy()


@dataclass(frozen=True)
class _ImputationJob:
    network: BaseImputationNet
    schema: Schema
    steps: Steps
    batch: Batch
    is_requested: np.ndarray
    is_nonempty: np.ndarray
    preceding_counts: np.ndarray
    outputs: Imputations

    @torch.no_grad()
    def impute_windows(self, windows: _Windows) -> None:
        context, origins = self._create_context(windows)
        predict_cells = self.network.create_predictor(context)
        indices = _list_ranges(windows.query_starts, windows.query_lengths)
        window_indices = np.repeat(np.arange(len(origins)), windows.query_lengths)
        context_shifts = context.steps.offsets[:-1].cpu().numpy() - windows.context_starts
        chunk_size = int(np.clip(CHUNK_CELLS // max(self.batch.values.shape[1], 1), 1, MAX_CHUNK_SIZE))
        # Empty steps get chunks of their own, so that not even the rounding errors of the others depend on them.
        for is_selected in (self.is_nonempty[indices], ~self.is_nonempty[indices]):
            selected = np.flatnonzero(is_selected & self.is_requested[indices])
            for start in range(0, len(selected), chunk_size):
                chunk = selected[start : start + chunk_size]
                history = window_indices[chunk]
                queries = self._create_queries(indices[chunk], history, origins[history], context_shifts[history])
                self._impute_queries(predict_cells, queries, indices[chunk])

    def _create_context(self, windows: _Windows) -> tuple[Context, np.ndarray]:
        """The context, and the time from which each window's times are counted."""
        ranks = _list_ranges(windows.context_starts, windows.context_lengths)
        indices = self._find_nonempty_steps(ranks)
        times = self.steps.time[indices]
        previous_indices = self._find_nonempty_steps(np.maximum(ranks - 1, 0))
        has_previous = self.steps.entity[previous_indices] == self.steps.entity[indices]
        gaps = self.schema.normalize_gaps(np.where(has_previous, times - self.steps.time[previous_indices], np.nan))
        offsets = np.append(0, windows.context_lengths.cumsum())
        origins = np.append(times, 0)[offsets[:-1]]

        device = self.batch.gap.device
        batch = self.batch.select_steps(to_tensor(indices, device))
        batch = replace(batch, offsets=to_tensor(offsets, device), gap=to_tensor(gaps, device))
        return Context(batch, self._normalize_times(indices, np.repeat(origins, windows.context_lengths))), origins

    def _find_nonempty_steps(self, ranks: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.preceding_counts, ranks, side="right") - 1

    def _normalize_times(self, indices: np.ndarray, origins: np.ndarray) -> torch.Tensor:
        times = (self.steps.time[indices] - origins) / self.schema.typical_gap
        return torch.from_numpy(times).to(self.batch.gap.device)

    def _create_queries(
        self, indices: np.ndarray, history: np.ndarray, origins: np.ndarray, context_shifts: np.ndarray
    ) -> Queries:
        device = self.batch.gap.device
        return Queries(
            steps=self.batch.select_steps(to_tensor(indices, device)),
            times=self._normalize_times(indices, origins),
            history=to_tensor(history, device),
            start=to_tensor(self.preceding_counts[indices] + context_shifts, device),
            end=to_tensor(self.preceding_counts[indices + 1] + context_shifts, device),
        )

    def _impute_queries(self, predict_cells: Predictor, queries: Queries, indices: np.ndarray) -> None:
        has_ties = to_tensor(self.steps.event_counts[indices] > 1, queries.times.device)
        cells = Cells.from_mask(queries.steps.values.isnan() | has_ties[:, None])
        output = predict_cells(queries, cells)
        cell_steps = indices[cells.query.cpu().numpy()]
        self.outputs.quantiles[cell_steps, :, cells.column.cpu().numpy()] = output.quantiles.cpu().numpy()
        for column in range(self.outputs.codes.shape[1]):
            distribution = self.network.category_head(output.hidden, output.neighbor_codes[:, column], column)
            self.outputs.codes[indices, column] = distribution.find_mode().cpu()
