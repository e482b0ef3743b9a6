"""The module that is exported to ONNX: one step of an encoder, from unscaled inputs to its vector."""

import copy

import torch
from torch import Tensor, nn

from tabseq.nn.backbone import State
from tabseq.nn.batch import Batch
from tabseq.nn.models.self_supervised import SelfSupervisedEncoder
from tabseq.preprocess.schema import Schema


class EncoderStep(nn.Module):
    """Every input has one row for each entity. The arguments of `forward` are the graph's documented inputs."""

    def __init__(self, network: SelfSupervisedEncoder, schema: Schema, vector_indices: list[int]) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).cpu()
        self.schema = schema
        self.vector_indices = vector_indices  # the vector's columns that are returned
        self.state_widths = {name: width for name, width in network.backbone.state_widths.items() if width}

    def forward(
        self,
        time: Tensor,
        gap: Tensor,
        idle: Tensor,
        count: Tensor,
        values: Tensor,
        codes: Tensor,
        weights: Tensor,
        state: State,
    ) -> tuple[Tensor, ...]:
        """The vector, and then each entry of the next state."""
        scaled_values = self.schema.scaler.transform(values, array_module=torch)
        unused = codes  # the single-step operations read no offsets and no text
        batch = Batch(
            offsets=unused,
            values=torch.where(values.isnan(), values, scaled_values),  # a runtime's Clip need not propagate NaN
            gap=self.schema.normalize_gaps(gap, array_module=torch),
            event_counts=count.clamp(min=1),
            calendar=self.schema.encode_calendar(time, array_module=torch),
            bags=unused,
            codes=codes,
            weights=weights,
            first_event=unused,
            text_bytes=unused,
        )
        next_state = self._advance_state(batch, state, has_events=count[:, None] > 0)
        idle_time = self.schema.normalize_gaps(idle, array_module=torch)
        vector = self.network.compute_vector(self.network.backbone.summarize_state(next_state, idle_time))
        return vector[:, self.vector_indices], *next_state.values()

    def _advance_state(self, batch: Batch, state: State, has_events: Tensor) -> State:
        backbone = self.network.backbone
        # The graph omits entries of zero width. They occur only without numbers, when `values` has zero width too.
        full_state = {name: state.get(name, batch.values) for name in backbone.state_widths}
        output = backbone(batch, full_state)
        advanced_state = output.step_states | output.end_state
        return {name: torch.where(has_events, advanced_state[name], state[name]) for name in state}
