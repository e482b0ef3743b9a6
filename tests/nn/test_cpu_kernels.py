"""The reference operations against their equations, and the fused CPU kernels against the reference."""

import math
import os
import platform
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tabseq.nn.ops import reference
from tabseq.nn.ops.cpu import functions as cpu_ops
from tabseq.nn.ragged import compute_offsets, select_final_state

HISTORY_LENGTHS = st.lists(st.integers(0, 40), min_size=1, max_size=30).filter(sum)
WIDTHS = st.sampled_from([1, 5, 16, 37, 64, 80])


def draw_leaf(*shape, scale=1.0):
    return (torch.randn(shape) * scale).requires_grad_()


def draw_gaps_and_offsets(lengths):
    """It also seeds the draws that follow."""
    torch.manual_seed(sum(lengths))
    return torch.rand(sum(lengths)) * 3, compute_offsets(torch.tensor(lengths))


def compute_outputs_and_gradients(ops, operation, args):
    result = getattr(ops, operation)(*args)
    outputs = result if isinstance(result, tuple) else (result,)
    leaves = [arg for arg in args if torch.is_tensor(arg) and arg.requires_grad]
    grad_output = torch.randn(outputs[0].shape, generator=torch.Generator().manual_seed(0))
    return [*outputs, *torch.autograd.grad(outputs[0], leaves, grad_output)]


def assert_matches_reference(operation, *args):
    actual_tensors = compute_outputs_and_gradients(cpu_ops, operation, args)
    expected_tensors = compute_outputs_and_gradients(reference, operation, args)
    for actual, expected in zip(actual_tensors, expected_tensors, strict=True):
        torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4 * max(1, expected.abs().max().item()))


@pytest.mark.parametrize("ops", [reference, cpu_ops])
@pytest.mark.parametrize(("state", "gap"), [(0.6, 0.0), (1.2, math.log(2))])
def test_keep_gate_mixes_decayed_state_with_candidate(ops, state, gap):
    bias = torch.tensor([0, math.log(0.75 / 0.25), math.atanh(-0.2)])  # keep is 0.75, and the candidate is -0.2
    zero_weight = torch.zeros(1, 3)
    step = (torch.zeros(1, 1), torch.tensor([gap]), torch.tensor([0, 1]))
    next_state = ops.scan_gru_d(*step, torch.tensor([[state]]), zero_weight, zero_weight, bias, torch.ones(1))
    assert next_state.item() == pytest.approx(0.4, 1e-5)


def test_gru_d_without_decay_matches_torch_gru():
    torch.manual_seed(0)
    gru = torch.nn.GRU(3, 8)
    gru.bias_hh_l0.data.zero_()
    inputs = torch.randn(9, 3)
    weights = (gru.weight_ih_l0.T, gru.weight_hh_l0.T, gru.bias_ih_l0, torch.zeros(8))
    states = reference.scan_gru_d(inputs, torch.rand(9), torch.tensor([0, 9]), torch.zeros(1, 8), *weights)
    torch.testing.assert_close(states, gru(inputs)[0])


def test_last_observed_values_and_ages():
    gaps = torch.tensor([0, 0.1, 0.6, 1.6, 2.2, 2.5, 3.1]).diff(prepend=torch.zeros(1))
    values = torch.tensor([1, 2, math.nan, 4, math.nan, 6, 7])[:, None]
    zero = torch.zeros(1, 1)
    last_values, ages = reference.find_last_observed(values, gaps, torch.tensor([0, 7]), zero, zero)
    assert ages.flatten().tolist() == pytest.approx([0, 0.1, 0.5, 1.5, 0.6, 0.9, 0.6])
    assert last_values.flatten().tolist() == [0, 1, 2, 2, 4, 4, 6]


@pytest.mark.parametrize("ops", [reference, cpu_ops])
def test_missing_input_decays_from_last_value(ops):
    values = torch.tensor([[2.0], [math.nan], [math.nan]])
    zero = torch.zeros(1, 1)
    decay_rate = torch.tensor([math.log(2)])
    values_and_masks, _, _ = ops.decay_inputs(values, torch.ones(3), torch.tensor([0, 3]), zero, zero, decay_rate)
    torch.testing.assert_close(values_and_masks, torch.tensor([[2, 1], [1, 0], [0.5, 0]]))


@given(HISTORY_LENGTHS, WIDTHS, WIDTHS)
def test_gru_d_matches_reference(lengths, input_width, units):
    gaps, offsets = draw_gaps_and_offsets(lengths)
    inputs = draw_leaf(sum(lengths), input_width)
    state = draw_leaf(len(lengths), units)
    input_weight = draw_leaf(input_width, 3 * units, scale=0.2)
    recurrent_weight = draw_leaf(units, 3 * units, scale=0.2)
    weights = (input_weight, recurrent_weight, draw_leaf(3 * units), torch.rand(units, requires_grad=True))
    assert_matches_reference("scan_gru_d", inputs, gaps, offsets, state, *weights)


@given(st.integers(2, 60), st.data())
def test_gru_d_resumes_at_any_step(length, data):
    split_index = data.draw(st.integers(0, length))
    gaps, _ = draw_gaps_and_offsets([length])
    inputs = torch.randn(length, 4)
    weights = (torch.randn(4, 24), torch.randn(8, 24) / 3, torch.randn(24), torch.rand(8))

    def advance_state(steps, state):
        offsets = torch.tensor([0, len(inputs[steps])])
        states = cpu_ops.scan_gru_d(inputs[steps], gaps[steps], offsets, state, *weights)
        return select_final_state(states, state, offsets)

    initial_state = torch.zeros(1, 8)
    intermediate_state = advance_state(slice(split_index), initial_state)
    final_state = advance_state(slice(split_index, None), intermediate_state)
    torch.testing.assert_close(final_state, advance_state(slice(None), initial_state))


@given(st.integers(1, 300), st.sampled_from([1, 7, 200]), WIDTHS)
def test_linear_matches_reference(row_count, input_width, output_width):
    inputs = draw_leaf(row_count, input_width)
    assert_matches_reference("apply_linear", inputs, draw_leaf(input_width, output_width), draw_leaf(output_width))


@given(HISTORY_LENGTHS, WIDTHS)
def test_input_decay_matches_reference(lengths, width):
    gaps, offsets = draw_gaps_and_offsets(lengths)
    values = torch.randn(sum(lengths), width)
    values[torch.rand(values.shape) < 0.6] = math.nan
    initial_value = torch.randn(len(lengths), width)
    initial_age = torch.rand(len(lengths), width)
    decay_rate = torch.rand(width, requires_grad=True)
    assert_matches_reference("decay_inputs", values, gaps, offsets, initial_value, initial_age, decay_rate)


@given(HISTORY_LENGTHS, WIDTHS)
def test_bag_sums_match_reference(bag_sizes, width):
    weights, bag_offsets = draw_gaps_and_offsets(bag_sizes * 2)
    codes = torch.randint(9, weights.shape, dtype=torch.int32)
    bags = bag_offsets.unfold(0, 3, 2).flip(0)  # two for each step, with the steps in reverse order
    assert_matches_reference("sum_bags", draw_leaf(9, width), bags, codes, weights)


@given(HISTORY_LENGTHS, WIDTHS)
def test_decayed_sum_matches_reference(lengths, width):
    _, offsets = draw_gaps_and_offsets(lengths)
    inputs = draw_leaf(sum(lengths), width)
    assert_matches_reference("scan_decayed_sum", inputs, offsets, torch.randn(len(lengths), width), 0.9)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 processor")
def test_kernels_run_without_wide_vectors(tmp_path):
    """Four lanes and no masked moves, as on Arm. The tiles are those that are used with AVX2."""
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    test_ids = [f"{__file__}::{name}" for name in ("test_gru_d_matches_reference", "test_linear_matches_reference")]
    command = [sys.executable, "-m", "pytest", *test_ids]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "2 passed" in process.stdout, process.stdout
