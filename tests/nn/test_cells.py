"""Each cell and read-out against PyTorch's own, or against its equations written out for one history.

The equations use the papers' symbols: input x, state h, weights w and u, bias b, and the suffixes r (reset), z (keep),
f (forget) and n (candidate). Each returns the next state, the reset gate and the keep gate.
"""

import pytest
import torch
from torch import nn, sigmoid, tanh
from torch.nn.functional import conv2d, layer_norm

from tabseq.nn.backward_rnn import BackwardRNN
from tabseq.nn.cells import CELL_TYPES, GridInputs
from tabseq.nn.noise import Noise
from tabseq.nn.ragged import compute_offsets
from tabseq.nn.readouts import READOUT_TYPES, ReadoutConfig
from tabseq.nn.stacked_rnn import StackedRNN
from tabseq.settings import CELLS, Network

LENGTHS = [5, 0, 1, 9]
OFFSETS = compute_offsets(torch.tensor(LENGTHS))
INPUT_WIDTH = 8
UNITS = 6
GRID = GridInputs(columns=[1, 2, 3, 4, 5, 6], height=2, width=3)


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def draw_steps(width=INPUT_WIDTH):
    """Inputs and gaps."""
    return torch.randn(sum(LENGTHS), width), torch.rand(sum(LENGTHS))


def split_blocks(cell):
    """Each gate's (w, u, b)."""
    weights = (cell.input_weight, cell.recurrent_weight, cell.bias)
    return zip(*(weight.chunk(cell.block_count, -1) for weight in weights), strict=True)


def advance_gru_d(cell, x, gap, h):
    (wr, ur, br), (wz, uz, bz), (wn, un, bn) = split_blocks(cell)
    h = h * torch.exp(-cell.log_decay_rate.exp() * gap)
    r = sigmoid(x @ wr + h @ ur + br)
    z = sigmoid(x @ wz + h @ uz + bz)
    return z * h + (1 - z) * tanh(x @ wn + r * (h @ un) + bn), r, z


def advance_original_gru(cell, x, gap, h):
    (wr, ur, br), (wz, uz, bz), (wn, un, bn) = split_blocks(cell)
    r = sigmoid(x @ wr + h @ ur + br)
    z = sigmoid(x @ wz + h @ uz + bz)
    return z * h + (1 - z) * tanh(x @ wn + (r * h) @ un + bn), r, z


def advance_minimal_gated_unit(cell, x, gap, h):
    (wn, un, bn), (wf, uf, bf) = split_blocks(cell)
    f = sigmoid(-(x @ wf + h @ uf + bf))
    return (1 - f) * h + f * tanh(x @ wn + (f * h) @ un + bn), f, 1 - f


def advance_light_gru(cell, x, gap, h):
    (wn, _, bn), (wz, _, bz) = split_blocks(cell)
    hn, hz = layer_norm(h @ cell.recurrent_weight, [2 * UNITS]).chunk(2)
    z = sigmoid(x @ wz + hz + bz)
    return z * h + (1 - z) * (x @ wn + hn + bn).relu(), torch.ones(UNITS), z


def advance_layer_norm_gru(cell, x, gap, h):
    blocks = zip(split_blocks(cell), cell.input_gain, cell.recurrent_gain, strict=True)
    (xr, hr), (xz, hz), (xn, hn) = (
        (layer_norm(x @ w, [UNITS], input_gain, b), layer_norm(h @ u, [UNITS], recurrent_gain))
        for (w, u, b), input_gain, recurrent_gain in blocks
    )
    r = sigmoid(xr + hr)
    z = sigmoid(xz + hz)
    return z * h + (1 - z) * tanh(xn + r * hn), r, z


def advance_conv_gru(cell, x, gap, h):
    grid = x[1:7].view(1, 2, 3)
    h = h.view(-1, 2, 3)
    xr, xz, xn = conv2d(grid, cell.input_kernel, x[[0, 7]] @ cell.input_weight + cell.bias, padding=1).chunk(3)
    hr, hz, hn = conv2d(h, cell.recurrent_weight, padding=1).chunk(3)
    r = sigmoid(xr + hr)
    z = sigmoid(xz + hz)
    pooled_gates = [torch.cat([gate.mean((1, 2)), gate.amax((1, 2))]) for gate in (r, z)]
    return (z * h + (1 - z) * tanh(xn + r * hn)).flatten(), *pooled_gates


EQUATIONS = {
    "gru-d": advance_gru_d,
    "gru-2014": advance_original_gru,
    "mgu": advance_minimal_gated_unit,
    "light-gru": advance_light_gru,
    "ln-gru": advance_layer_norm_gru,
    "conv-gru": advance_conv_gru,
}


def run_equations(advance_state, cell, inputs, gaps, initial_states):
    """Per step: the state before it, the state after it, the reset gate and the keep gate."""
    results = []
    histories = zip(initial_states, inputs.split(LENGTHS), gaps.split(LENGTHS), strict=True)
    for state, history_inputs, history_gaps in histories:
        for step_inputs, gap in zip(history_inputs, history_gaps, strict=True):
            next_state, reset, keep = advance_state(cell, step_inputs, gap, state)
            results.append((state, next_state, reset, keep))
            state = next_state
    return [torch.stack(column) for column in zip(*results, strict=True)]


def convert_to_pytorch(rnn, cell_name):
    pytorch_rnn = {"gru": nn.GRU, "lstm": nn.LSTM}[cell_name](INPUT_WIDTH, UNITS, len(rnn.cells))
    for layer, cell in enumerate(rnn.cells.values()):
        weights = {
            f"weight_ih_l{layer}": cell.input_weight.T,
            f"weight_hh_l{layer}": cell.recurrent_weight.T,
            f"bias_ih_l{layer}": cell.bias,
            f"bias_hh_l{layer}": torch.zeros_like(cell.bias),
        }
        pytorch_rnn.load_state_dict(weights, strict=False)
    return pytorch_rnn


@pytest.mark.parametrize("cell_name", EQUATIONS)
def test_cell_matches_equations(cell_name):
    grid = GRID if cell_name == "conv-gru" else None
    cell = StackedRNN(INPUT_WIDTH, Network(units=UNITS, cell=cell_name), grid).top_cell
    inputs, gaps = draw_steps()
    initial_states = torch.randn(len(LENGTHS), cell.state_width)
    previous_states, expected_states, *expected_gates = run_equations(
        EQUATIONS[cell_name], cell, inputs, gaps, initial_states
    )

    states = cell(inputs, gaps, OFFSETS, initial_states)
    torch.testing.assert_close(states, expected_states)
    gates = cell.compute_gates(cell.project_inputs(inputs), cell.decay_state(previous_states, gaps))
    torch.testing.assert_close(list(gates), expected_gates)
    gradients = torch.autograd.grad(states.square().sum(), list(cell.parameters()))
    expected_gradients = torch.autograd.grad(expected_states.square().sum(), list(cell.parameters()))
    torch.testing.assert_close(gradients, expected_gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("cell_name", ["gru", "lstm"])
def test_two_layers_match_pytorch(cell_name):
    rnn = StackedRNN(INPUT_WIDTH, Network(units=UNITS, cell=cell_name, layers=2, dropout=0.5))
    inputs, gaps = draw_steps()
    initial_state = {name: torch.zeros(len(LENGTHS), width) for name, width in rnn.state_widths.items()}
    states = rnn(inputs, gaps, OFFSETS, initial_state, None)
    pytorch_rnn = convert_to_pytorch(rnn, cell_name)
    expected = torch.cat([pytorch_rnn(history)[0] for history in inputs.split(LENGTHS) if len(history)])
    torch.testing.assert_close(rnn.read_output(states), expected)

    dropout_states = rnn(inputs, gaps, OFFSETS, initial_state, Noise(0, inputs.device))
    assert torch.equal(dropout_states["layer_0"], states["layer_0"])
    assert not torch.allclose(dropout_states["layer_1"], states["layer_1"])


def test_backward_rnn_reads_last_steps_newest_first():
    backward_rnn = BackwardRNN(INPUT_WIDTH, Network(units=UNITS, cell="gru", lookback=4))
    inputs, gaps = draw_steps()
    history = torch.tensor([0, 1, 3, 3])
    end = torch.tensor([3, 5, 7, 14])
    empty_buffers = torch.zeros(len(LENGTHS), backward_rnn.state_width)
    buffers = backward_rnn.gather_recent_steps(inputs, gaps, OFFSETS, empty_buffers, history, end)
    pytorch_rnn = convert_to_pytorch(backward_rnn.rnn, "gru")

    def read_reversed(steps):
        return pytorch_rnn(steps.flip(0))[0][-1]

    expected = [read_reversed(inputs[:3]), torch.zeros(UNITS), read_reversed(inputs[6:7]), read_reversed(inputs[10:14])]
    torch.testing.assert_close(backward_rnn(buffers, torch.zeros(4), None), torch.stack(expected))


@pytest.mark.parametrize("readout_name", READOUT_TYPES)
def test_readout_pools_every_prefix(readout_name):
    config = ReadoutConfig()
    readout = READOUT_TYPES[readout_name](UNITS, config)
    outputs = draw_steps(UNITS)[0].tanh()
    for weight in readout.parameters():
        nn.init.normal_(weight)

    def pool_prefix(prefix):
        if readout_name == "attention":
            logits = config.attention_sharpness * tanh(prefix @ readout.query.weight + readout.query.bias)
            return logits[:, 0].softmax(0) @ prefix
        return prefix.mean(0) if readout_name == "mean" else prefix.amax(0)

    expected = []
    for history in outputs.split(LENGTHS):
        expected += [pool_prefix(history[: index + 1]) for index in range(len(history))]
    empty_state = torch.zeros(len(LENGTHS), readout.state_width)
    torch.testing.assert_close(readout.read_output(readout(outputs, OFFSETS, empty_state)), torch.stack(expected))
    assert not readout.read_output(empty_state).any()


def test_every_cell_setting_has_a_type():
    assert list(CELL_TYPES) == list(CELLS)


@pytest.mark.parametrize(("cell_name", "expected_count"), [("gru", 14_016), ("lstm", 18_688), ("mgu", 9_344)])
def test_cell_has_standard_weight_count(cell_name, expected_count):
    assert sum(weight.numel() for weight in CELL_TYPES[cell_name](8, 64).parameters()) == expected_count
