"""Scales a trained imputer's intervals so that they have their nominal coverage in each stratum of each column.

A stratum groups cells by their distance to the nearest observation, so single cells, outages, unobserved variables
and empty rows are calibrated apart. Cells are masked before the baselines are tracked, as real gaps are.
"""

import itertools
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
import torch
from torch import Tensor

from tabseq.nn.batch import Batch
from tabseq.nn.models.imputation import ImputationNet
from tabseq.nn.noise import Noise
from tabseq.nn.queries import Cells, separate_queries
from tabseq.nn.ragged import concatenate_ranges
from tabseq.preprocess.local_scaling import LocalScaler
from tabseq.sequences.steps import Steps
from tabseq.training.local_values import write_local_values
from tabseq.training.objectives.imputation import MaskProbabilities, apply_masks, count_columns, draw_mask
from tabseq.training.runner import create_task_runner
from tabseq.training.windows import FIRST_STEP, LENGTH, Windows, WindowSplit

COVERAGE = 0.8
ROUND_COUNT = 6  # each column of each window is masked entirely in one of these
COLUMN_MASKS = MaskProbabilities(cell=0.06, run=0.06, history=0)
STEP_MASKS = MaskProbabilities(cell=0.03, run=0.02, history=0)
BATCH_CELLS = 1 << 17
MAX_BATCH_SIZE = 8192  # steps
MAX_BATCHES = 6  # of validation windows, and again of training windows
MIN_CELL_COUNT = 50  # in a stratum; with fewer, its scale is not estimated
MIN_COLUMN_WINDOW_COUNT = 20  # with fewer windows in a stratum, a column gets the scale of all columns together
CONFIDENCE_MULTIPLIER = 1.5  # of the standard error of the validation coverage
MIN_HALF_WIDTH = 1e-6


def calibrate_intervals(network: ImputationNet, scaler: LocalScaler, steps: Steps, split: WindowSplit) -> None:
    """Set the network's `interval_scale`. `steps` are those of the windows."""
    batch_size = min(MAX_BATCH_SIZE, BATCH_CELLS // max(network.inputs.value_count, 1))
    rng = np.random.default_rng(0)
    tasks = [
        partial(_measure_batch, network, scaler, steps, windows, table, is_validation=windows is split.validation)
        for windows in (split.train, split.validation)
        for table in itertools.islice(windows.draw_epoch(batch_size, rng), MAX_BATCHES)
    ]
    cells = pl.concat(create_task_runner(split.train.device).run_tasks(tasks))
    constant_columns = [column.value_index for column in scaler.columns if not column.scale]
    cells = cells.filter(~pl.col("column").is_in(constant_columns))  # the scaler sets their intervals
    scales = network.value_head.interval_scale
    for (stratum,), stratum_cells in cells.group_by("stratum"):
        if len(stratum_cells) < MIN_CELL_COUNT:
            continue
        scales[stratum] = estimate_scale(stratum_cells)
        for (column,), column_cells in stratum_cells.group_by("column"):
            if len(column_cells) >= MIN_CELL_COUNT and column_cells["window"].n_unique() >= MIN_COLUMN_WINDOW_COUNT:
                scales[stratum, column] = estimate_scale(column_cells)


def estimate_scale(cells: pl.DataFrame) -> float:
    """The scale that covers `COVERAGE` of `cells`, clipped to the confidence interval that the validation cells give.

    An unobserved variable's errors are alike within a window, so a few validation windows alone give a noisy scale.
    The training windows are many, but their errors are too small if the network has overfitted.
    """
    scale = float(np.quantile(cells["required_scale"], COVERAGE))
    validation = cells.filter("is_validation")
    if validation["window"].n_unique() < 2:
        return scale
    validation_scale = np.quantile(validation["required_scale"], COVERAGE)
    deviation = (pl.col("required_scale") <= validation_scale) - COVERAGE
    window_deviations = validation.group_by("window", maintain_order=True).agg(deviation.sum())["required_scale"]
    count_variance = max(np.square(window_deviations.to_numpy()).sum(), COVERAGE * (1 - COVERAGE) * len(validation))
    margin = CONFIDENCE_MULTIPLIER * np.sqrt(count_variance) / len(validation)
    bounds = np.quantile(validation["required_scale"], np.clip([COVERAGE - margin, COVERAGE + margin], 0, 1))
    return float(np.clip(scale, *bounds))


@torch.no_grad()
def _measure_batch(
    network: ImputationNet, scaler: LocalScaler, steps: Steps, windows: Windows, table: np.ndarray, is_validation: bool
) -> pl.DataFrame:
    """Per masked cell, the scale at which its interval just contains its value."""
    batch = windows.build_sample(table).batch
    step_indices = concatenate_ranges(*torch.from_numpy(table[[FIRST_STEP, LENGTH]])).numpy()
    step_windows = np.repeat(np.arange(table.shape[1]), table[LENGTH])
    window_steps = replace(steps[step_indices], entity=step_windows)
    noise = Noise(int(step_indices[0]), windows.device)
    column_counts = count_columns(batch)
    column_rounds = noise.rng.integers(ROUND_COUNT, size=(table.shape[1], sum(column_counts)))[step_windows]

    rounds = []
    for round_index in range(ROUND_COUNT):
        mask = draw_mask(batch, sum(column_counts), COLUMN_MASKS, noise) | draw_mask(batch, 1, STEP_MASKS, noise)
        mask |= torch.from_numpy(column_rounds == round_index).to(windows.device)
        value_mask, category_mask = mask.split(column_counts, 1)
        rescaled = _scale_against_masked_baselines(batch, scaler, window_steps, value_mask)
        rounds.append(_measure_masked_cells(network, rescaled, value_mask, category_mask))
    cells = pl.concat(rounds)
    return cells.with_columns(window=table[FIRST_STEP][cells["history"]], is_validation=is_validation)


def _scale_against_masked_baselines(batch: Batch, scaler: LocalScaler, steps: Steps, mask: Tensor) -> Batch:
    """`batch`, which holds `steps`, with all its values scaled by baselines that have not seen the masked ones."""
    masked_steps = replace(steps, values=np.where(mask.cpu().numpy(), np.nan, steps.values))
    rescaled = replace(batch, values=torch.empty_like(batch.values))
    for column in scaler.columns:
        write_local_values(rescaled, scaler, column, steps, scaler.compute_baselines(column, masked_steps))
    return rescaled


def _measure_masked_cells(
    network: ImputationNet, batch: Batch, value_mask: Tensor, category_mask: Tensor
) -> pl.DataFrame:
    cells = Cells.from_mask(value_mask & ~batch.values.isnan())
    context, queries = separate_queries(apply_masks(batch, value_mask, category_mask))
    output = network.create_predictor(context)(queries, cells)
    values = cells.select_values(batch.values)
    lower, median, upper = output.quantiles.unbind(1)
    half_widths = torch.where(values < median, median - lower, upper - median).clamp(min=MIN_HALF_WIDTH)
    columns = {
        "required_scale": (values - median).abs() / half_widths,
        "stratum": output.strata,
        "column": cells.column,
        "history": queries.history[cells.query],
    }
    return pl.DataFrame({name: tensor.cpu().numpy() for name, tensor in columns.items()})
