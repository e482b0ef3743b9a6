"""The network that reads histories: embeddings, a stack of cells, and a slowly decaying sum of the embeddings."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from tabseq.errors import InputError
from tabseq.nn.backward_rnn import BackwardRNN
from tabseq.nn.batch import Batch, Cutoffs
from tabseq.nn.cells import GridInputs
from tabseq.nn.char_encoder import CharEncoder, CharEncoderConfig
from tabseq.nn.config import Config
from tabseq.nn.initialization import EMBEDDING_SCALE, draw_normal, make_constant
from tabseq.nn.input_sizes import InputSizes
from tabseq.nn.noise import Noise
from tabseq.nn.ops.dispatch import select_ops
from tabseq.nn.ragged import select_final_state, select_state_before
from tabseq.nn.readouts import READOUT_TYPES, Readout, ReadoutConfig
from tabseq.nn.running_means import RunningMeans, RunningMeansConfig
from tabseq.nn.stacked_rnn import StackedRNN
from tabseq.settings import Network

type State = dict[str, Tensor]  # each tensor has one row for each history

TIMING_WIDTH = 2  # a step's inputs, and a summary, end with the logarithms of a duration and of an event count
_INITIAL_LOG_INPUT_DECAY_RATE = -6.0
_LOG_ZERO = -1e4  # its exponential is exactly zero


@dataclass(frozen=True)
class BackboneConfig(Config):
    memory_decay: float = 1 - 1 / 256  # the factor by which the category memory is multiplied at each step
    log_gap_center: float = 0.7  # subtracted from log(1 + gap); about its value at the typical gap
    log_count_center: float = 1.0  # subtracted from the logarithm of the root of a summary's event count
    readout: ReadoutConfig = field(default_factory=ReadoutConfig)
    char_encoder: CharEncoderConfig = field(default_factory=CharEncoderConfig)
    has_running_means: bool = False
    running_means: RunningMeansConfig = field(default_factory=RunningMeansConfig)


@dataclass(frozen=True)
class BackboneOutput:
    """The state after every step of a batch."""

    offsets: Tensor
    rnn_inputs: Tensor  # per step, what the first cell read
    log_gaps: Tensor
    rnn_outputs: Tensor  # per step, the top cell's output
    initial_state: State
    step_states: State  # one row for each step
    end_state: State  # the entries that are computed only at the end of each history

    def select_final_state(self) -> State:
        return self.end_state | {
            name: select_final_state(states, self.initial_state[name], self.offsets)
            for name, states in self.step_states.items()
        }

    def select_state_before(self, history: Tensor, end: Tensor) -> State:
        """The entries of `step_states` for each `history`, just before step `end`."""
        return {
            name: select_state_before(states, self.initial_state[name], self.offsets, history, end)
            for name, states in self.step_states.items()
        }


class Backbone(nn.Module):
    """The entries of its state are:

    - `layer_0`, `layer_1` and so on: each cell's state.
    - `memory`: the decayed sums of the embeddings and of the event counts.
    - `last_value`, `last_value_age`: each number's last observation, and the time since then.
    - `slow_sums`, `fast_sums`: those of the running means, if it has them.
    - `readout`: the read-out's state, unless that is "last".
    - `recent_steps`: the backward stack's buffer, if the network is bidirectional.
    """

    log_input_decay_rate: Tensor

    def __init__(self, inputs: InputSizes, network: Network, config: BackboneConfig) -> None:
        super().__init__()
        self.config = config
        self.text_columns = inputs.text_columns
        self.units = network.units
        self.embedded_width = len(inputs.cardinalities) * network.embedding  # of all category columns together
        self.readout_width = network.units * (2 if network.bidirectional else 1)
        self.running_means = RunningMeans(inputs, config.running_means) if config.has_running_means else None
        self.means_width = sum(self.running_means.widths) if self.running_means else 0
        self.summary_width = self.readout_width + self.embedded_width + TIMING_WIDTH + self.means_width
        self.recent_state_width = network.units + 1
        step_width = 2 * inputs.value_count + self.embedded_width + inputs.calendar_width + TIMING_WIDTH
        grid = _locate_grid_inputs(inputs) if network.cell == "conv-gru" else None

        self.embeddings = draw_normal(sum(inputs.cardinalities), network.embedding, scale=EMBEDDING_SCALE)
        self.rnn = StackedRNN(step_width, network, grid)
        self.readout: Readout | None = None
        if network.readout != "last":
            self.readout = READOUT_TYPES[network.readout](network.units, config.readout)
        self.backward_rnn = BackwardRNN(step_width, network, grid) if network.bidirectional else None
        self.char_encoder = CharEncoder(network.embedding, config.char_encoder) if inputs.text_columns else None
        if network.cell == "gru-d":
            log_rate = make_constant(inputs.value_count, value=_INITIAL_LOG_INPUT_DECAY_RATE)
            self.log_input_decay_rate = nn.Parameter(log_rate)
        else:  # the last value is carried forward unchanged
            self.register_buffer("log_input_decay_rate", make_constant(inputs.value_count, value=_LOG_ZERO))
        self.state_widths = self._compute_state_widths(inputs.value_count)

    def _compute_state_widths(self, value_count: int) -> dict[str, int]:
        widths = dict(self.rnn.state_widths)
        widths |= {"memory": self.embedded_width + 1, "last_value": value_count, "last_value_age": value_count}
        if self.running_means is not None:
            widths |= self.running_means.state_widths
        if self.readout is not None:
            widths["readout"] = self.readout.state_width
        if self.backward_rnn is not None:
            widths["recent_steps"] = self.backward_rnn.state_width
        return widths

    def create_state(self, history_count: int) -> State:
        """The state of empty histories."""
        return {name: self.embeddings.new_zeros(history_count, width) for name, width in self.state_widths.items()}

    def forward(
        self, batch: Batch, state: State | None = None, noise: Noise | None = None, train_embeddings: bool = True
    ) -> BackboneOutput:
        """Without `state`, histories start empty. Without `noise`, there is no dropout."""
        ops = select_ops(self.embeddings)
        offsets = batch.offsets
        if state is None:
            state = self.create_state(batch.history_count)

        input_decay_rate = self.log_input_decay_rate.exp()
        values_and_masks, last_value, last_value_age = ops.decay_inputs(
            batch.values, batch.gap, offsets, state["last_value"], state["last_value_age"], input_decay_rate
        )
        end_state = {"last_value": last_value, "last_value_age": last_value_age}
        embedded = self.embed_categories(batch, train_embeddings)
        counts = batch.event_counts[:, None]
        log_gaps = batch.gap.log1p()  # the state decays over these, so that one long gap doesn't erase it
        timing = [log_gaps[:, None] - self.config.log_gap_center, counts.log()]
        rnn_inputs = torch.cat([values_and_masks, embedded * counts.rsqrt(), batch.calendar, *timing], 1)

        step_states = self.rnn(rnn_inputs, log_gaps, offsets, state, noise)
        rnn_outputs = self.rnn.read_output(step_states)
        memory_inputs = torch.cat([embedded, counts], 1) if self.embedded_width else counts
        step_states["memory"] = ops.scan_decayed_sum(memory_inputs, offsets, state["memory"], self.config.memory_decay)
        if self.running_means is not None:
            step_states |= self.running_means(batch, state)
        if self.readout is not None:
            step_states["readout"] = self.readout(rnn_outputs, offsets, state["readout"])
        if self.backward_rnn is not None:
            histories = torch.arange(batch.history_count, device=offsets.device)
            end_state["recent_steps"] = self.backward_rnn.gather_recent_steps(
                rnn_inputs, log_gaps, offsets, state["recent_steps"], histories, offsets[1:]
            )
        return BackboneOutput(offsets, rnn_inputs, log_gaps, rnn_outputs, state, step_states, end_state)

    def embed_categories(self, batch: Batch, train_embeddings: bool = True) -> Tensor:
        """Per step, the sum of each column's embeddings, side by side."""
        table = self.embeddings if train_embeddings else self.embeddings.detach()
        sums = select_ops(table).sum_bags(table, batch.bags, batch.codes, batch.weights)
        if self.char_encoder is not None:
            # It replaces a text column's embeddings. Added to them, it would learn nothing from frequent strings.
            sums = sums.index_copy(1, batch.offsets.new_tensor(self.text_columns), self.char_encoder(batch))
        return sums.flatten(1)

    def summarize_cutoffs(self, output: BackboneOutput, cutoffs: Cutoffs, noise: Noise | None = None) -> Tensor:
        """`summarize_state` for the state at each cutoff."""
        state = output.select_state_before(cutoffs.history, cutoffs.end)
        if self.backward_rnn is not None:
            initial_buffer = output.initial_state["recent_steps"]
            state["recent_steps"] = self.backward_rnn.gather_recent_steps(
                output.rnn_inputs, output.log_gaps, output.offsets, initial_buffer, cutoffs.history, cutoffs.end
            )
        return self.summarize_state(state, cutoffs.idle_time, noise)

    def read_recent_state(self, output: BackboneOutput, cutoffs: Cutoffs) -> Tensor:
        """The top cell's output and the log of the idle time. Unlike the memory, they depend little on early steps."""
        name = self.rnn.top_name
        states = output.step_states[name]
        state = select_state_before(states, output.initial_state[name], output.offsets, cutoffs.history, cutoffs.end)
        log_idle_time = cutoffs.idle_time.log1p()
        readout = self.rnn.read_output({name: state}, log_idle_time)
        return torch.cat([readout, log_idle_time[:, None] - self.config.log_gap_center], 1)

    def summarize_state(self, state: State, idle_time: Tensor, noise: Noise | None = None) -> Tensor:
        """The read-out after `idle_time`, the memory, the logs of the event count and `idle_time`, and any `Means`."""
        log_idle_time = idle_time.log1p()
        if self.readout is None:
            readouts = [self.rnn.read_output(state, log_idle_time)]
        else:
            readouts = [self.readout.read_output(state["readout"])]
        if self.backward_rnn is not None:
            readouts.append(self.backward_rnn(state["recent_steps"], log_idle_time, noise))
        embedding_sums, count = state["memory"].split([self.embedded_width, 1], 1)
        count = count.detach() + 1
        timing = [count.log() / 2 - self.config.log_count_center, log_idle_time[:, None] - self.config.log_gap_center]
        means = self.running_means.compute_means(state, idle_time) if self.running_means else ()
        return torch.cat([*readouts, embedding_sums * count.rsqrt(), *timing, *means], 1)


def _locate_grid_inputs(inputs: InputSizes) -> GridInputs:
    """The grid has two channels among the first cell's inputs: its values, and their masks."""
    grid = inputs.grid
    if grid is None:
        raise InputError(
            f"Network(cell='conv-gru') needs events that carry a grid, but grid={grid!r}. "
            "Name its column with Events(grid=...)."
        )
    value_columns = range(grid.first_column, grid.first_column + grid.height * grid.width)
    mask_columns = [inputs.value_count + column for column in value_columns]
    return GridInputs([*value_columns, *mask_columns], grid.height, grid.width)
