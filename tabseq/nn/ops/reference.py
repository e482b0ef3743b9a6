"""Every operation of the networks in plain PyTorch, for any device. The fused kernels must agree with these.

Tensors are ragged: history `i` has rows `offsets[i]` to `offsets[i + 1]`. `gaps` holds each step's time since the
previous step. Weights are stored as (input, output). A `scan_` function returns the state after every step, and
starts each history from its row of `state`.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from tabseq.nn.ragged import (
    accumulate_gaps,
    compute_offsets,
    concatenate_ranges,
    find_row_histories,
    select_final_state,
)

# Every implementation has these. The other functions here are the same on all devices.
__all__ = ["apply_linear", "decay_inputs", "scan_cell", "scan_decayed_sum", "scan_gru_d", "scan_max", "sum_bags"]

type StepFunction = Callable[[Tensor, Tensor, Tensor], Tensor]  # from inputs, gaps and states to the next states


def apply_linear(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.addmm(bias, inputs, weight)


def scan_cell(advance_state: StepFunction, inputs: Tensor, gaps: Tensor, offsets: Tensor, state: Tensor) -> Tensor:
    """Steps run in time-major order, as in a `PackedSequence`, so no padding is computed."""
    if not len(inputs):
        return state.new_zeros(0, state.shape[1])
    lengths, longest_first = offsets.diff().sort(descending=True)
    is_active = torch.arange(int(lengths[0]), device=inputs.device)[:, None] < lengths  # (position, sorted history)
    position, history_rank = is_active.nonzero(as_tuple=True)
    packed_rows = offsets[longest_first][history_rank] + position
    batch_sizes = is_active.sum(1).tolist()

    state = state[longest_first]
    input_batches = inputs.index_select(0, packed_rows).split(batch_sizes)
    gap_batches = gaps[packed_rows].split(batch_sizes)
    packed_states = []
    for step_inputs, step_gaps in zip(input_batches, gap_batches, strict=True):
        if len(step_gaps) < len(state):  # some histories have ended
            state = state[: len(step_gaps)]
        state = advance_state(step_inputs, step_gaps, state)
        packed_states.append(state)
    return torch.cat(packed_states).index_select(0, packed_rows.argsort())


def advance_gru_d(
    projected: Tensor, gap: Tensor, state: Tensor, recurrent_weight: Tensor, decay_rate: Tensor
) -> Tensor:
    """Decay the state over the gap, then take a GRU step. As in `nn.GRU`, the reset gate follows the product."""
    state = state * torch.exp(-decay_rate * gap[:, None])
    input_reset, input_keep, input_candidate = projected.chunk(3, 1)
    state_reset, state_keep, state_candidate = (state @ recurrent_weight).chunk(3, 1)
    reset = torch.sigmoid(input_reset + state_reset)
    keep = torch.sigmoid(input_keep + state_keep)
    return keep * state + (1 - keep) * torch.tanh(input_candidate + reset * state_candidate)


def scan_gru_d(
    inputs: Tensor,
    gaps: Tensor,
    offsets: Tensor,
    state: Tensor,
    input_weight: Tensor,
    recurrent_weight: Tensor,
    bias: Tensor,
    decay_rate: Tensor,
) -> Tensor:
    advance_state = partial(advance_gru_d, recurrent_weight=recurrent_weight, decay_rate=decay_rate)
    return scan_cell(advance_state, apply_linear(inputs, input_weight, bias), gaps, offsets, state)


def find_last_observed(
    values: Tensor, gaps: Tensor, offsets: Tensor, initial_value: Tensor, initial_age: Tensor
) -> tuple[Tensor, Tensor]:
    """Per step and column, the last value before that step that is not NaN, and the time since then."""
    history = find_row_histories(offsets, len(values))
    history_start = offsets[history]
    rows = torch.arange(len(values), device=values.device)[:, None]
    latest_row = torch.where(values.isnan(), -1, rows).cummax(0).values
    previous_row = torch.cat([torch.full_like(latest_row[:1], -1), latest_row[:-1]])
    is_in_history = previous_row >= history_start[:, None]
    previous_row = previous_row.clamp(min=0)

    times = accumulate_gaps(gaps)
    time_since_previous = (times[:, None] - times[previous_row]).float()
    time_since_initial = (times - (times - gaps)[history_start])[:, None].float()
    value = torch.where(is_in_history, values.gather(0, previous_row), initial_value[history])
    age = torch.where(is_in_history, time_since_previous, initial_age[history] + time_since_initial)
    return value, age


def fill_missing_values(
    values: Tensor, previous_value: Tensor, previous_age: Tensor, decay_rate: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The values and masks of `decay_inputs`, and the last values and their ages after each step."""
    is_observed = ~values.isnan()
    last_value = torch.where(is_observed, values, previous_value)
    age = torch.where(is_observed, 0, previous_age)
    return torch.cat([last_value * torch.exp(-decay_rate * age), is_observed.float()], 1), last_value, age


def decay_inputs(
    values: Tensor, gaps: Tensor, offsets: Tensor, initial_value: Tensor, initial_age: Tensor, decay_rate: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """GRU-D's input decay: a missing value is the last observed one, decayed toward zero.

    Returns:
        Each step's values beside their masks; then each history's final last values, and their ages.
    """
    previous_value, previous_age = find_last_observed(values, gaps, offsets, initial_value, initial_age)
    values_and_masks, last_value, age = fill_missing_values(values, previous_value, previous_age, decay_rate)
    final_value = select_final_state(last_value, initial_value, offsets)
    return values_and_masks, final_value, select_final_state(age, initial_age, offsets)


def sum_bags(table: Tensor, bags: Tensor, codes: Tensor, weights: Tensor) -> Tensor:
    """Weighted sums of embeddings. Column `c` of step `s` holds `codes[bags[s, c] : bags[s, c + 1]]`."""
    bag_sizes = bags.diff().flatten()
    entries = concatenate_ranges(bags[:, :-1].flatten(), bag_sizes)
    sums = functional.embedding_bag(
        codes[entries].long(), table, compute_offsets(bag_sizes)[:-1], mode="sum", per_sample_weights=weights[entries]
    )
    return sums.view(len(bags), bags.shape[1] - 1, table.shape[1])


def _plan_parallel_scan(offsets: Tensor, row_count: int) -> tuple[Tensor, Tensor, list[int]]:
    """Each row's history and its position in it, and the strides of a Hillis–Steele scan."""
    history = find_row_histories(offsets, row_count)
    position = (torch.arange(row_count, device=offsets.device) - offsets[history])[:, None]
    max_position = int(position.max()) if row_count else 0
    return history, position, [1 << power for power in range(max_position.bit_length())]


def scan_decayed_sum(inputs: Tensor, offsets: Tensor, state: Tensor, decay: float) -> Tensor:
    """The recurrence `state = decay * state + inputs`. No gradient reaches the initial `state`."""
    history, position, strides = _plan_parallel_scan(offsets, len(inputs))
    sums = inputs + torch.where(position == 0, decay * state.detach()[history], 0)
    for stride in strides:
        sums = sums + torch.where(position >= stride, decay**stride * sums.roll(stride, 0), 0)
    return sums


def scan_max(inputs: Tensor, offsets: Tensor, state: Tensor) -> Tensor:
    """The recurrence `state = max(state, inputs)`."""
    history, position, strides = _plan_parallel_scan(offsets, len(inputs))
    maxima = inputs.maximum(state[history])
    for stride in strides:
        maxima = torch.where(position >= stride, maxima.maximum(maxima.roll(stride, 0)), maxima)
    return maxima
