"""The second direction of a bidirectional network. It reads backward from the cutoff, so it sees no future either."""

import torch
from torch import Tensor, nn

from tabseq.nn.cells import GridInputs
from tabseq.nn.noise import Noise
from tabseq.nn.ragged import compute_offsets, select_final_state, select_rows
from tabseq.nn.stacked_rnn import StackedRNN
from tabseq.settings import Network

# A buffered step holds its inputs, and then these two columns.
_GAP_COLUMN = -2
_IS_FILLED_COLUMN = -1


class BackwardRNN(nn.Module):
    """Its state is a buffer of each history's last `network.lookback` steps, newest first."""

    def __init__(self, input_width: int, network: Network, grid: GridInputs | None = None) -> None:
        super().__init__()
        self.rnn = StackedRNN(input_width, network, grid)
        self.lookback = network.lookback
        self.step_width = input_width + 2
        self.state_width = self.lookback * self.step_width

    def gather_recent_steps(
        self, inputs: Tensor, gaps: Tensor, offsets: Tensor, initial: Tensor, history: Tensor, end: Tensor
    ) -> Tensor:
        """Each `history`'s buffer just before step `end`. Steps before this batch come from the `initial` buffers."""
        batch_steps = torch.cat([inputs, gaps[:, None], torch.ones_like(gaps)[:, None]], 1)
        all_steps = torch.cat([batch_steps, initial.reshape(-1, self.step_width)])
        lag = torch.arange(self.lookback, device=inputs.device)
        batch_step_count = (end - offsets[history])[:, None]
        batch_index = end[:, None] - 1 - lag
        buffer_index = len(inputs) + history[:, None] * self.lookback + lag - batch_step_count
        index = torch.where(lag < batch_step_count, batch_index, buffer_index)
        return select_rows(all_steps, index.flatten()).view(len(end), self.state_width)

    def forward(self, buffer: Tensor, gap_to_cutoff: Tensor, noise: Noise | None) -> Tensor:
        """The output after each buffer's oldest step."""
        steps = buffer.unflatten(1, (self.lookback, self.step_width))
        is_filled = steps[..., _IS_FILLED_COLUMN] > 0
        # In reverse, the gap before a step is the one that was stored with the next newer step.
        gaps = torch.cat([gap_to_cutoff[:, None], steps[:, :-1, _GAP_COLUMN]], 1).detach()
        offsets = compute_offsets(is_filled.sum(1))
        initial = {name: buffer.new_zeros(len(buffer), width) for name, width in self.rnn.state_widths.items()}
        step_states = self.rnn(steps[..., :_GAP_COLUMN][is_filled], gaps[is_filled], offsets, initial, noise)
        top_name = self.rnn.top_name
        return self.rnn.read_output({top_name: select_final_state(step_states[top_name], initial[top_name], offsets)})
