"""A network's gates over one history, and the half-life of each of its units."""

import numpy as np
import polars as pl
import torch

from tabseq.inference.gates import RESET_GATE, UPDATE_GATE, GateRecurrence, create_step_table
from tabseq.nn.backbone import Backbone
from tabseq.preprocess.schema import Schema
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.sequences.recurrence import compute_step_outputs

MAX_SHOWN_STEPS = 100
MAX_AVERAGED_STEPS = 20_000
MIN_SLOW_HALF_LIFE = 10  # in steps


def tabulate_gates(schema: Schema, backbone: Backbone, dataset: PointInTimeDataset, row_index: int) -> pl.DataFrame:
    """The state and the gates at the last steps of one row's history."""
    history = dataset.steps[dataset.starts[row_index] : dataset.ends[row_index]]
    return create_step_table(schema, backbone, PointInTimeDataset(dataset.rows, history)).tail(MAX_SHOWN_STEPS)


def tabulate_half_lives(schema: Schema, backbone: Backbone, dataset: PointInTimeDataset) -> pl.DataFrame:
    """A unit's half-life follows from its mean update gate, and from its decay over a typical gap."""
    blocks = compute_step_outputs(dataset.steps[:MAX_AVERAGED_STEPS], GateRecurrence(schema, backbone))
    update_gates = blocks[UPDATE_GATE].mean(0, dtype=np.float64)
    reset_gates = blocks[RESET_GATE].mean(0, dtype=np.float64)
    retention_per_step = (1 - update_gates) * _compute_decay_factors(backbone)
    half_lives = np.log(0.5) / np.log(retention_per_step.clip(1e-9, 1 - 1e-9))
    columns = {
        "unit": np.arange(len(half_lives)),
        "memory": np.where(half_lives >= MIN_SLOW_HALF_LIFE, "slow", "fast"),
        "half-life in steps": half_lives,
        "update gate": update_gates,
        "reset gate": reset_gates,
    }
    return pl.DataFrame(columns).sort("half-life in steps", descending=True)


@torch.no_grad()
def _compute_decay_factors(backbone: Backbone) -> np.ndarray:
    """Per unit of the top cell, the fraction of its state that remains after one typical gap."""
    cell = backbone.rnn.top_cell
    state = backbone.embeddings.new_ones(1, cell.state_width)
    log_gap = backbone.embeddings.new_ones(1).log1p()
    return cell.read_output(cell.decay_state(state, log_gap))[0].cpu().numpy()
