"""What a network's top cell does at each step: its state and its gates."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl
import torch
from torch import Tensor

from tabseq.inference.state import convert_state, read_state, write_state
from tabseq.io.keys import split_ids
from tabseq.io.times import convert_to_time_type
from tabseq.nn.backbone import Backbone, BackboneOutput
from tabseq.nn.ragged import find_row_histories
from tabseq.preprocess.schema import Schema
from tabseq.sequences.blocks import Blocks
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.sequences.recurrence import Chunk, State, compute_step_outputs
from tabseq.training.tensors import create_batch

# The blocks, each of which has a column for each unit. Their names start the columns of `create_step_table`.
CELL_STATE = "state"
UPDATE_GATE = "update"  # the fraction of a unit that the step overwrites
RESET_GATE = "reset"


@dataclass(frozen=True)
class GateRecurrence:
    """A recurrence that has an output for each step."""

    schema: Schema
    backbone: Backbone

    @property
    def block_widths(self) -> dict[str, int]:
        return dict.fromkeys((CELL_STATE, UPDATE_GATE, RESET_GATE), self.backbone.units)

    def create_state(self, history_count: int) -> State:
        return convert_state(0, self.backbone.create_state(history_count))

    @torch.no_grad()
    def advance_state(self, chunk: Chunk, state: State) -> Blocks:
        backbone = self.backbone
        device = backbone.embeddings.device
        batch = create_batch(self.schema, chunk.steps, chunk.offsets, device)
        output = backbone(batch, read_state(state, 0, backbone.state_widths, chunk.slots, device))
        write_state(state, 0, output.select_final_state(), chunk.slots)

        cell = backbone.rnn.top_cell
        history = find_row_histories(batch.offsets, len(batch))
        previous_states = output.select_state_before(history, torch.arange(len(batch), device=device))
        decayed_state = cell.decay_state(previous_states[backbone.rnn.top_name], output.log_gaps)
        gates = cell.compute_gates(cell.project_inputs(self._get_top_inputs(output)), decayed_state)
        blocks = {CELL_STATE: output.rnn_outputs, UPDATE_GATE: 1 - gates.keep, RESET_GATE: gates.reset}
        return {name: block.cpu().numpy() for name, block in blocks.items()}

    def _get_top_inputs(self, output: BackboneOutput) -> Tensor:
        """Per step, what the top cell read: the output of the layer below it, if there is one."""
        cells = self.backbone.rnn.cells
        if len(cells) == 1:
            return output.rnn_inputs
        lower_name = list(cells)[-2]
        return cells[lower_name].read_output(output.step_states[lower_name])


def create_step_table(
    schema: Schema, backbone: Backbone, dataset: PointInTimeDataset, key_names: Sequence[str] = ("entity",)
) -> pl.DataFrame:
    """A row for each step: its entity and time, and each unit's state, update gate and reset gate."""
    steps = dataset.steps
    columns = [
        *split_ids(dataset.rows.entity_ids, key_names)[steps.entity],
        convert_to_time_type(steps.time, schema.time_type).alias("time"),
    ]
    for name, block in compute_step_outputs(steps, GateRecurrence(schema, backbone)).items():
        columns += [pl.Series(f"{name}_{unit}", values) for unit, values in enumerate(block.T)]
    return pl.DataFrame(columns)
