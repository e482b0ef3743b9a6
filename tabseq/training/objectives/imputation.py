"""The imputer's loss: masks observed cells, and scores the quantiles and categories that are predicted for them.

The numbers that remain are scored too, since the network predicts each without reading it.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from tabseq.nn.batch import Batch
from tabseq.nn.constants import get_constant
from tabseq.nn.models.imputation import ImputationNet
from tabseq.nn.noise import Noise
from tabseq.nn.queries import Cells, separate_queries
from tabseq.nn.ragged import find_row_histories
from tabseq.training.windows import Sample

RUN_LENGTHS = (3, 8, 14, 24)  # in steps
MAX_TARGETS_PER_STEP = 12  # on average, of masked numbers and again of the others; bounds a wide log's time and memory

QUANTILES = (0.1, 0.5, 0.9)
QUANTILE_WEIGHTS = (0.3, 1.0, 0.3)
CATEGORY_WEIGHT = 0.3


@dataclass(frozen=True)
class MaskProbabilities:
    """That a cell is masked on its own, in a run of steps, or in its entire history."""

    cell: float
    run: float
    history: float


COLUMN_MASKS = MaskProbabilities(cell=0.04, run=0.12, history=0.04)  # drawn for each column
STEP_MASKS = MaskProbabilities(cell=0.015, run=0.015, history=0.002)  # drawn for all columns together


def draw_mask(batch: Batch, column_count: int, probabilities: MaskProbabilities, noise: Noise) -> Tensor:
    """(step, column)."""
    step_count = len(batch)
    is_masked = noise.draw_uniform(step_count, column_count) < probabilities.cell
    for length in RUN_LENGTHS:
        draws = noise.draw_uniform(step_count // length + 2, 1, column_count)
        is_run_masked = draws < probabilities.run / len(RUN_LENGTHS)
        offset = noise.rng.integers(length)
        is_masked |= is_run_masked.expand(-1, length, -1).flatten(0, 1)[offset : offset + step_count]
    is_history_masked = noise.draw_uniform(batch.history_count, column_count) < probabilities.history
    return is_masked | is_history_masked[find_row_histories(batch.offsets, step_count)]


def count_columns(batch: Batch) -> list[int]:
    """Of numbers, and of categories."""
    return [batch.values.shape[1], batch.bags.shape[1] - 1]


def apply_masks(batch: Batch, value_mask: Tensor, category_mask: Tensor) -> Batch:
    """Each of the batch's bags must have one entry."""
    codes = batch.get_single_codes().masked_fill(category_mask, -1)
    return replace(batch, values=batch.values.masked_fill(value_mask, torch.nan)).replace_single_codes(codes)


def compute_imputation_loss(
    network: ImputationNet, sample: Sample, noise: Noise, is_training: bool
) -> tuple[Tensor, Tensor]:
    batch = sample.batch
    column_counts = count_columns(batch)
    mask = draw_mask(batch, sum(column_counts), COLUMN_MASKS, noise) | draw_mask(batch, 1, STEP_MASKS, noise)
    value_mask, category_mask = mask.split(column_counts, 1)
    context, queries = separate_queries(apply_masks(batch, value_mask, category_mask))
    cells = _draw_targets(~batch.values.isnan(), value_mask, noise)
    output = network.create_predictor(context)(queries, cells)

    loss_sum = _compute_pinball_loss(output.quantiles, cells.select_values(batch.values))
    codes = batch.get_single_codes()
    is_category_target = category_mask & (codes >= 0)
    for column, is_target in enumerate(is_category_target.T):
        distribution = network.category_head(output.hidden[is_target], output.neighbor_codes[is_target, column], column)
        loss_sum = loss_sum - CATEGORY_WEIGHT * distribution.compute_probability(codes[is_target, column]).log().sum()
    return loss_sum, (len(cells.query) + is_category_target.sum()).float()


def _draw_targets(is_observed: Tensor, mask: Tensor, noise: Noise) -> Cells:
    """All observed numbers, or a sample of the masked and of the unmasked ones."""
    max_count = MAX_TARGETS_PER_STEP * len(mask)
    counts = torch.where(mask, (is_observed & mask).sum(), (is_observed & ~mask).sum())
    return Cells.from_mask(is_observed & (noise.draw_uniform(*mask.shape) * counts < max_count))


def _compute_pinball_loss(predictions: Tensor, values: Tensor) -> Tensor:
    """The sum over the cells. `predictions` is (cell, quantile)."""
    residuals = values[:, None] - predictions
    slopes = (get_constant(QUANTILES, values) - (residuals < 0).float()) * get_constant(QUANTILE_WEIGHTS, values)
    return (residuals * slopes).sum()
