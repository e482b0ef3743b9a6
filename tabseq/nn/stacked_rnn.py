"""Layers of recurrent cells, with dropout between them."""

from collections.abc import Mapping

from torch import Tensor, nn

from tabseq.nn.cells import CELL_TYPES, Cell, ConvGRU, GridInputs
from tabseq.nn.noise import Noise, apply_dropout
from tabseq.settings import Network


class StackedRNN(nn.Module):
    """Its state has one entry for each layer: `layer_0`, `layer_1` and so on."""

    def __init__(self, input_width: int, network: Network, grid: GridInputs | None = None) -> None:
        super().__init__()
        cell_type = CELL_TYPES[network.cell]
        units = network.units
        cells = [ConvGRU(input_width, units, grid) if grid else cell_type(input_width, units)]
        cells += [cell_type(units, units) for _ in range(1, network.layers)]
        self.cells = {f"layer_{index}": cell for index, cell in enumerate(cells)}
        for name, cell in self.cells.items():
            self.add_module(name, cell)
        self.top_name = list(self.cells)[-1]
        self.state_widths = {name: cell.state_width for name, cell in self.cells.items()}
        self.dropout = network.dropout

    @property
    def top_cell(self) -> Cell:
        return self.cells[self.top_name]

    def forward(
        self, inputs: Tensor, gaps: Tensor, offsets: Tensor, state: Mapping[str, Tensor], noise: Noise | None
    ) -> dict[str, Tensor]:
        """Each layer's state after every step."""
        step_states = {}
        for name, cell in self.cells.items():
            step_states[name] = cell(inputs, gaps, offsets, state[name])
            if name != self.top_name:
                inputs = apply_dropout(cell.read_output(step_states[name]), self.dropout, noise)
        return step_states

    def read_output(self, state: Mapping[str, Tensor], gap: Tensor | None = None) -> Tensor:
        """The top layer's output, after a `gap` without events if one is given."""
        top_state = state[self.top_name]
        if gap is not None:
            top_state = self.top_cell.decay_state(top_state, gap)
        return self.top_cell.read_output(top_state)
