"""Recurrent cells behind one interface. Each weight holds its gates' blocks side by side; block 1 is the keep gate."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from tabseq.nn.initialization import draw_uniform, make_constant, make_ramp
from tabseq.nn.ops.dispatch import select_ops

_KEEP_BIAS_RANGE = (0, 5)  # across the units, so that initial time constants range from one step to over a hundred
_LOG_DECAY_RATE_RANGE = (-2, -7)  # the units with the longest time constants decay least
_INITIAL_NORM_GAIN = 0.5
_KERNEL_SIZE = 3


class Gates(NamedTuple):
    reset: Tensor  # the fraction of the previous state that the candidate reads
    keep: Tensor  # the fraction of the previous state that is kept: z in `nn.GRU`


class GridInputs(NamedTuple):
    columns: list[int]  # the inputs that form the grid's channels, each channel in row-major order
    height: int
    width: int


def _interpolate_state(keep: Tensor, state: Tensor, candidate: Tensor) -> Tensor:
    return candidate + keep * (state - candidate)  # torch.lerp rejects the mixed dtypes that autocast gives it


class Cell(nn.Module):
    """A subclass defines `advance_state`, or overrides `forward` with a fused scan."""

    block_count = 3

    def __init__(self, input_width: int, units: int) -> None:
        super().__init__()
        self.units = units  # the width of the output
        self.state_width = units
        self.input_weight = draw_uniform(input_width, self.block_count * units, fan_in=input_width)
        self.recurrent_weight = draw_uniform(units, self.block_count * units, fan_in=units)
        bias = make_constant(self.block_count, units, value=0)
        bias[1] = make_ramp(*_KEEP_BIAS_RANGE, units)
        self.bias = nn.Parameter(bias.flatten())

    def project_inputs(self, inputs: Tensor) -> Tensor:
        """The part of a step that doesn't depend on the state, for all steps at once."""
        return select_ops(inputs).apply_linear(inputs, self.input_weight, self.bias)

    def advance_state(self, projected: Tensor, gap: Tensor, state: Tensor) -> Tensor:
        """The state after one step of each history."""
        raise NotImplementedError

    def compute_gates(self, projected: Tensor, state: Tensor) -> Gates:
        gate_columns = slice(2 * self.units)
        logits = projected[:, gate_columns] + self.read_output(state) @ self.recurrent_weight[:, gate_columns]
        return Gates(*logits.sigmoid().chunk(2, 1))

    def decay_state(self, state: Tensor, gap: Tensor) -> Tensor:
        """The state after a `gap` without events."""
        return state

    def read_output(self, state: Tensor) -> Tensor:
        return state

    def forward(self, inputs: Tensor, gaps: Tensor, offsets: Tensor, state: Tensor) -> Tensor:
        """The state after every step, starting each history from its row of `state`."""
        return select_ops(inputs).scan_cell(self.advance_state, self.project_inputs(inputs), gaps, offsets, state)


class FusedCell(Cell):
    """A cell that runs in the GRU-D kernels."""

    def compute_decay_rate(self) -> Tensor:
        raise NotImplementedError

    def forward(self, inputs: Tensor, gaps: Tensor, offsets: Tensor, state: Tensor) -> Tensor:
        weights = (self.input_weight, self.recurrent_weight, self.bias, self.compute_decay_rate())
        return select_ops(inputs).scan_gru_d(inputs, gaps, offsets, state, *weights)


class GRUD(FusedCell):
    """Che et al., 2018: the state decays over each gap."""

    def __init__(self, input_width: int, units: int) -> None:
        super().__init__(input_width, units)
        self.log_decay_rate = nn.Parameter(make_ramp(*_LOG_DECAY_RATE_RANGE, units))

    def compute_decay_rate(self) -> Tensor:
        return self.log_decay_rate.exp()

    def decay_state(self, state: Tensor, gap: Tensor) -> Tensor:
        return state * torch.exp(-self.compute_decay_rate() * gap[:, None])


class GRU(FusedCell):
    """PyTorch's form, which applies the reset gate after the recurrent product: GRU-D without decay."""

    def compute_decay_rate(self) -> Tensor:
        return self.recurrent_weight.new_zeros(self.units)


class OriginalGRU(Cell):
    """Cho et al., 2014: the reset gate is applied before the recurrent product."""

    def advance_state(self, projected: Tensor, gap: Tensor, state: Tensor) -> Tensor:
        reset, keep = self.compute_gates(projected, state)
        columns = slice(2 * self.units, None)
        candidate = torch.tanh(projected[:, columns] + (reset * state) @ self.recurrent_weight[:, columns])
        return _interpolate_state(keep, state, candidate)


class MinimalGatedUnit(Cell):
    """Zhou et al., 2016: one gate both resets and updates."""

    block_count = 2

    def compute_gates(self, projected: Tensor, state: Tensor) -> Gates:
        columns = slice(self.units, None)
        keep = torch.sigmoid(projected[:, columns] + state @ self.recurrent_weight[:, columns])
        return Gates(reset=1 - keep, keep=keep)

    def advance_state(self, projected: Tensor, gap: Tensor, state: Tensor) -> Tensor:
        reset, keep = self.compute_gates(projected, state)
        columns = slice(self.units)
        candidate = torch.tanh(projected[:, columns] + (reset * state) @ self.recurrent_weight[:, columns])
        return _interpolate_state(keep, state, candidate)


class LightGRU(Cell):
    """Ravanelli et al., 2018: no reset gate, and ReLU instead of tanh.

    Its batch norm would let rows affect one another. A layer norm on the recurrent product bounds the state instead.
    """

    block_count = 2

    def _compute_preactivations(self, projected: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        recurrent = functional.layer_norm(state @ self.recurrent_weight, self.recurrent_weight.shape[1:])
        return (projected + recurrent).chunk(2, 1)

    def compute_gates(self, projected: Tensor, state: Tensor) -> Gates:
        _, keep_logits = self._compute_preactivations(projected, state)
        return Gates(reset=torch.ones_like(state), keep=keep_logits.sigmoid())

    def advance_state(self, projected: Tensor, gap: Tensor, state: Tensor) -> Tensor:
        candidate, keep_logits = self._compute_preactivations(projected, state)
        return _interpolate_state(keep_logits.sigmoid(), state, candidate.relu())


class LayerNormGRU(Cell):
    """After Ba et al., 2016: each gate's two products are normalized, with learned gains."""

    def __init__(self, input_width: int, units: int) -> None:
        super().__init__(input_width, units)
        self.input_gain = nn.Parameter(make_constant(self.block_count, units, value=_INITIAL_NORM_GAIN))
        self.recurrent_gain = nn.Parameter(make_constant(self.block_count, units, value=_INITIAL_NORM_GAIN))

    def _normalize_blocks(self, product: Tensor, gain: Tensor) -> Tensor:
        return functional.layer_norm(product.unflatten(1, (self.block_count, self.units)), [self.units]) * gain

    def project_inputs(self, inputs: Tensor) -> Tensor:
        normalized = self._normalize_blocks(inputs @ self.input_weight, self.input_gain)
        return normalized + self.bias.view(self.block_count, -1)

    def _compute_gates_and_candidate(self, projected: Tensor, state: Tensor) -> tuple[Gates, Tensor]:
        recurrent = self._normalize_blocks(state @ self.recurrent_weight, self.recurrent_gain)
        reset, keep, _ = (projected + recurrent).sigmoid().unbind(1)
        return Gates(reset, keep), torch.tanh(projected[:, 2] + reset * recurrent[:, 2])

    def compute_gates(self, projected: Tensor, state: Tensor) -> Gates:
        gates, _ = self._compute_gates_and_candidate(projected, state)
        return gates

    def advance_state(self, projected: Tensor, gap: Tensor, state: Tensor) -> Tensor:
        gates, candidate = self._compute_gates_and_candidate(projected, state)
        return _interpolate_state(gates.keep, state, candidate)


class LSTM(Cell):
    """The state is the output, then the cell state. The input and forget gates are reported as reset and keep."""

    block_count = 4

    def __init__(self, input_width: int, units: int) -> None:
        super().__init__(input_width, units)
        self.state_width = 2 * units
        # A unit with a high forget bias would saturate if its input gate were open too.
        self.bias.data[:units] = -self.bias.data[units : 2 * units]

    def read_output(self, state: Tensor) -> Tensor:
        return state[:, : self.units]

    def advance_state(self, projected: Tensor, gap: Tensor, state: Tensor) -> Tensor:
        output, cell_state = state.chunk(2, 1)
        preactivations = torch.addmm(projected, output, self.recurrent_weight)
        input_logits, forget_logits, candidate, output_logits = preactivations.chunk(4, 1)
        cell_state = forget_logits.sigmoid() * cell_state + input_logits.sigmoid() * candidate.tanh()
        return torch.cat([output_logits.sigmoid() * cell_state.tanh(), cell_state], 1)


class ConvGRU(Cell):
    """Ballas et al., 2016: the state is a grid with several channels, and convolutions replace the products.

    The inputs outside the grid are added at every position. The output is the mean and the maximum of each channel.
    """

    def __init__(self, input_width: int, units: int, grid: GridInputs) -> None:
        channel_count = math.ceil(units / 2)
        position_count = grid.height * grid.width
        input_channel_count = len(grid.columns) // position_count
        super().__init__(input_width - len(grid.columns), channel_count)
        self.units = units
        self.state_width = channel_count * position_count
        self.grid = grid
        self.non_grid_columns = sorted(set(range(input_width)) - set(grid.columns))
        self.input_kernel = self._draw_kernel(channel_count, input_channel_count, _KERNEL_SIZE * input_channel_count)
        self.recurrent_weight = self._draw_kernel(channel_count, channel_count, _KERNEL_SIZE**2 * channel_count)

    def _draw_kernel(self, channel_count: int, input_channel_count: int, fan_in: int) -> nn.Parameter:
        shape = (self.block_count * channel_count, input_channel_count, _KERNEL_SIZE, _KERNEL_SIZE)
        return draw_uniform(*shape, fan_in=fan_in)

    def project_inputs(self, inputs: Tensor) -> Tensor:
        return inputs  # the projected grids of all steps would take too much memory

    def _unflatten_grids(self, rows: Tensor) -> Tensor:
        return rows.unflatten(1, (-1, self.grid.height, self.grid.width))

    def _convolve_grids(self, rows: Tensor, kernel: Tensor) -> Tensor:
        return functional.conv2d(self._unflatten_grids(rows), kernel, padding=_KERNEL_SIZE // 2)

    def _compute_gates_and_candidate(self, inputs: Tensor, state: Tensor) -> tuple[Gates, Tensor]:
        shared = torch.addmm(self.bias, inputs[:, self.non_grid_columns], self.input_weight)[..., None, None]
        projected = self._convolve_grids(inputs[:, self.grid.columns], self.input_kernel) + shared
        recurrent = self._convolve_grids(state, self.recurrent_weight)
        input_reset, input_keep, input_candidate = projected.chunk(3, 1)
        state_reset, state_keep, state_candidate = recurrent.chunk(3, 1)
        reset = torch.sigmoid(input_reset + state_reset)
        keep = torch.sigmoid(input_keep + state_keep)
        candidate = (input_candidate + reset * state_candidate).flatten(1).tanh()
        return Gates(reset.flatten(1), keep.flatten(1)), candidate

    def compute_gates(self, projected: Tensor, state: Tensor) -> Gates:
        gates, _ = self._compute_gates_and_candidate(projected, state)
        return Gates(self.read_output(gates.reset), self.read_output(gates.keep))

    def advance_state(self, projected: Tensor, gap: Tensor, state: Tensor) -> Tensor:
        gates, candidate = self._compute_gates_and_candidate(projected, state)
        return _interpolate_state(gates.keep, state, candidate)

    def read_output(self, state: Tensor) -> Tensor:
        grids = self._unflatten_grids(state)
        return torch.cat([grids.mean((2, 3)), grids.amax((2, 3))], 1)[:, : self.units]


CELL_TYPES: dict[str, type[Cell]] = {
    "gru-d": GRUD,
    "gru": GRU,
    "gru-2014": OriginalGRU,
    "mgu": MinimalGatedUnit,
    "light-gru": LightGRU,
    "ln-gru": LayerNormGRU,
    "lstm": LSTM,
    "conv-gru": GRU,  # for the layers above the first, which is a ConvGRU and pools the grid
}
