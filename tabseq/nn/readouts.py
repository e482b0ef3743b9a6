"""Pools a history's outputs. Each read-out is a recurrence too, so it streams in constant memory."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tabseq.nn.config import Config
from tabseq.nn.layers import Linear
from tabseq.nn.ops.dispatch import select_ops

_EPSILON = 1e-6


@dataclass(frozen=True)
class ReadoutConfig(Config):
    attention_sharpness: float = 5.0  # attention logits stay within ± this, so their running sums need no rescaling
    max_offset: float = 2.0  # makes every output exceed zero, which is the state of an empty history


class Readout(nn.Module):
    """`forward(outputs, offsets, state)` returns the state after every step."""

    state_width: int

    def read_output(self, state: Tensor) -> Tensor:
        """The pooled outputs, or zeros for an empty history."""
        raise NotImplementedError


class MeanReadout(Readout):
    """The state is the weighted sum of the outputs, and then the sum of the weights."""

    def __init__(self, units: int, config: ReadoutConfig) -> None:
        super().__init__()
        self.state_width = units + 1

    def compute_weights(self, outputs: Tensor) -> Tensor:
        return torch.ones_like(outputs[:, :1])

    def forward(self, outputs: Tensor, offsets: Tensor, state: Tensor) -> Tensor:
        weights = self.compute_weights(outputs)
        return select_ops(outputs).scan_decayed_sum(torch.cat([weights * outputs, weights], 1), offsets, state, 1.0)

    def read_output(self, state: Tensor) -> Tensor:
        return state[:, :-1] / state[:, -1:].clamp(min=_EPSILON)


class AttentionReadout(MeanReadout):
    """A softmax over the steps, with a learned query."""

    def __init__(self, units: int, config: ReadoutConfig) -> None:
        super().__init__(units, config)
        self.query = Linear(units, 1, zero_init=True)
        self.sharpness = config.attention_sharpness

    def compute_weights(self, outputs: Tensor) -> Tensor:
        return torch.exp(self.sharpness * self.query(outputs).float().tanh())


class MaxReadout(Readout):
    def __init__(self, units: int, config: ReadoutConfig) -> None:
        super().__init__()
        self.state_width = units
        self.offset = config.max_offset

    def forward(self, outputs: Tensor, offsets: Tensor, state: Tensor) -> Tensor:
        return select_ops(outputs).scan_max(outputs + self.offset, offsets, state)

    def read_output(self, state: Tensor) -> Tensor:
        return torch.where(state > 0, state - self.offset, 0)


# The read-out "last" is the top cell's own output, and needs no module.
READOUT_TYPES: dict[str, type[MeanReadout | MaxReadout]] = {
    "mean": MeanReadout,
    "max": MaxReadout,
    "attention": AttentionReadout,
}
