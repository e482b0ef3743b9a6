"""Batches whose values are scaled against each entity's baseline."""

from dataclasses import replace

import numpy as np
import torch

from tabseq.nn.batch import Batch
from tabseq.preprocess.baselines import Baselines, ColumnStatistics
from tabseq.preprocess.local_scaling import LocalScaler
from tabseq.preprocess.schema import Schema
from tabseq.sequences.steps import Steps
from tabseq.training.tensors import create_log_batch


def write_local_values(
    batch: Batch, scaler: LocalScaler, column: ColumnStatistics, steps: Steps, baselines: Baselines
) -> None:
    """Overwrite one column of `batch`, which holds `steps`."""
    if column.is_empty:  # the weights that would read it are untrained
        batch.values[:, column.value_index] = torch.nan
        return
    scaled = scaler.scale_values(steps.values[:, column.value_index], baselines)
    batch.values[:, column.value_index] = torch.from_numpy(scaled)


def create_local_batch(
    schema: Schema, scaler: LocalScaler | None, steps: Steps, device: torch.device, keep_baselines: bool = False
) -> Batch:
    """`create_log_batch` for entire histories, with one code in each bag and the scaler's columns scaled by it."""
    batch = create_log_batch(schema, steps.reduce_bags_to_modes(), device)
    if scaler is None:
        return batch
    kept_baselines = []
    for column in scaler.columns:
        baselines = scaler.compute_baselines(column, steps)
        write_local_values(batch, scaler, column, steps, baselines)
        if keep_baselines:
            kept_baselines.append(np.column_stack(baselines))
    if not keep_baselines:
        return batch
    return replace(batch, baselines=torch.from_numpy(np.stack(kept_baselines, 2)).to(device))
