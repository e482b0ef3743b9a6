"""The GRU-D recurrence and its backward pass over ragged histories.

A few histories of similar length advance together, so each weight that is loaded serves several rows. One step of
such a group is a tick. Inputs are projected, and weight gradients accumulated, for a block of ticks at a time, so the
working set stays in cache. A step's slot is its index in the order of execution.
"""

import numpy as np

from tabseq.nn.ops.cpu.matmul import add_product
from tabseq.nn.ops.cpu.simd import (
    FLOAT_BYTES,
    LANES,
    compile_simd_kernel,
    compute_exp,
    compute_sigmoid,
    compute_tanh,
    load_vector,
    store_vector,
)

GROUP_SIZE = 12  # the most histories in a tick
BLOCK_SIZE = 96  # the most steps in a block

# The blocks of the weights' columns. They also index what the forward pass saves for each step.
RESET = 0
KEEP = 1
CANDIDATE = 2
GATE_COUNT = 3
STATE_CANDIDATE = 3  # saved too: the recurrent product's part of the candidate, before the reset gate
SAVED_COUNT = 4


@compile_simd_kernel
def _allocate_aligned(row_count: int, column_count: int) -> np.ndarray:
    """Zeros that start on a cache line. Numba aligns to only half of one."""
    size = row_count * column_count
    buffer = np.zeros(size + LANES, np.float32)
    padding = (-np.int64(buffer.ctypes.data) // FLOAT_BYTES) % LANES
    return buffer[padding : padding + size].reshape(row_count, column_count)


@compile_simd_kernel
def _schedule_steps(
    offsets: np.ndarray, longest_first: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each slot's step, each slot's history, each tick's first slot, and each block's first tick."""
    step_count = offsets[-1]
    slot_steps = np.empty(step_count, np.int64)
    slot_histories = np.empty(step_count, np.int64)
    tick_offsets = np.zeros(step_count + 1, np.int64)
    block_offsets = np.zeros(step_count + 2, np.int64)
    slot = 0
    tick = 0
    block = 0
    for group_start in range(0, len(longest_first), GROUP_SIZE):
        group = longest_first[group_start : group_start + GROUP_SIZE]
        for position in range(offsets[group[0] + 1] - offsets[group[0]]):
            for history in group:
                step = offsets[history] + position
                if step < offsets[history + 1]:
                    slot_steps[slot] = step
                    slot_histories[slot] = history
                    slot += 1
            if slot - tick_offsets[block_offsets[block]] > BLOCK_SIZE:  # this tick starts a new block
                block += 1
                block_offsets[block] = tick
            tick += 1
            tick_offsets[tick] = slot
    block_offsets[block + 1] = tick
    return slot_steps, slot_histories, tick_offsets, block_offsets[: block + 2]


@compile_simd_kernel
def _gather_rows(source: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """`out[: len(rows)] = source[rows]`."""
    for index in range(len(rows)):
        for column in range(0, source.shape[1], LANES):
            store_vector(out, (index, column), load_vector(source, (rows[index], column)))


@compile_simd_kernel
def _scatter_rows(source: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """`out[rows] = source[: len(rows), : out.shape[1]]`."""
    for index in range(len(rows)):
        for column in range(0, out.shape[1], LANES):
            store_vector(out, (rows[index], column), load_vector(source, (index, column)))


@compile_simd_kernel
def _accumulate_rows(source: np.ndarray, total: np.ndarray) -> None:
    """`total += source.sum(0)`."""
    for row in range(len(source)):
        for column in range(0, len(total), LANES):
            store_vector(total, (column,), load_vector(total, (column,)) + load_vector(source, (row, column)))


@compile_simd_kernel
def run_forward(
    inputs: np.ndarray,
    gaps: np.ndarray,
    offsets: np.ndarray,
    longest_first: np.ndarray,
    initial_state: np.ndarray,
    input_weight: np.ndarray,
    recurrent_weight: np.ndarray,
    bias: np.ndarray,
    decay_rate: np.ndarray,
    states: np.ndarray,
    saved: np.ndarray,
) -> None:
    """Fill `states` and, unless it is empty, `saved`, which is (slot, SAVED_COUNT, unit), for `run_backward`."""
    units = recurrent_weight.shape[0]
    slot_steps, slot_histories, tick_offsets, block_offsets = _schedule_steps(offsets, longest_first)
    block_inputs = _allocate_aligned(BLOCK_SIZE, input_weight.shape[0])
    decayed = _allocate_aligned(GROUP_SIZE, units)
    projected = _allocate_aligned(BLOCK_SIZE, GATE_COUNT * units)
    recurrent = _allocate_aligned(GROUP_SIZE, GATE_COUNT * units)
    projected_by_gate = projected.reshape(BLOCK_SIZE, GATE_COUNT, units)
    recurrent_by_gate = recurrent.reshape(GROUP_SIZE, GATE_COUNT, units)
    biases = np.broadcast_to(bias, projected.shape)
    zeros = np.broadcast_to(np.zeros_like(bias), projected.shape)

    for block in range(len(block_offsets) - 1):
        block_start = tick_offsets[block_offsets[block]]
        block_end = tick_offsets[block_offsets[block + 1]]
        _gather_rows(inputs, slot_steps[block_start:block_end], block_inputs)
        add_product(biases, block_inputs[: block_end - block_start], input_weight, projected)

        for tick in range(block_offsets[block], block_offsets[block + 1]):
            tick_start = tick_offsets[tick]
            tick_size = tick_offsets[tick + 1] - tick_start

            # Decay the previous states, and multiply them by the recurrent weights.
            for member in range(tick_size):
                step = slot_steps[tick_start + member]
                history = slot_histories[tick_start + member]
                for unit in range(0, units, LANES):
                    if step == offsets[history]:
                        previous = load_vector(initial_state, (history, unit))
                    else:
                        previous = load_vector(states, (step - 1, unit))
                    decay = compute_exp(load_vector(decay_rate, (unit,)) * -gaps[step])
                    store_vector(decayed, (member, unit), previous * decay)
            add_product(zeros, decayed[:tick_size], recurrent_weight, recurrent)

            # Compute the reset and keep gates in place. Two short loops pipeline better than one long one would.
            for member in range(tick_size):
                block_row = tick_start - block_start + member
                for gate in range(CANDIDATE):
                    for unit in range(0, units, LANES):
                        input_part = load_vector(projected_by_gate, (block_row, gate, unit))
                        state_part = load_vector(recurrent_by_gate, (member, gate, unit))
                        store_vector(recurrent_by_gate, (member, gate, unit), compute_sigmoid(input_part + state_part))

            # Compute the candidates and the new states.
            for member in range(tick_size):
                slot = tick_start + member
                for unit in range(0, units, LANES):
                    reset = load_vector(recurrent_by_gate, (member, RESET, unit))
                    keep = load_vector(recurrent_by_gate, (member, KEEP, unit))
                    state_candidate = load_vector(recurrent_by_gate, (member, CANDIDATE, unit))
                    input_candidate = load_vector(projected_by_gate, (slot - block_start, CANDIDATE, unit))
                    candidate = compute_tanh(input_candidate + reset * state_candidate)
                    state = candidate + keep * (load_vector(decayed, (member, unit)) - candidate)
                    store_vector(states, (slot_steps[slot], unit), state)
                    if len(saved):
                        store_vector(saved, (slot, RESET, unit), reset)
                        store_vector(saved, (slot, KEEP, unit), keep)
                        store_vector(saved, (slot, CANDIDATE, unit), candidate)
                        store_vector(saved, (slot, STATE_CANDIDATE, unit), state_candidate)


@compile_simd_kernel
def run_backward(
    inputs: np.ndarray,
    gaps: np.ndarray,
    offsets: np.ndarray,
    longest_first: np.ndarray,
    initial_state: np.ndarray,
    input_weight_t: np.ndarray,
    recurrent_weight_t: np.ndarray,
    decay_rate: np.ndarray,
    states: np.ndarray,
    saved: np.ndarray,
    grad_states: np.ndarray,
    grad_inputs: np.ndarray,
    grad_carried: np.ndarray,
    grad_input_weight: np.ndarray,
    grad_recurrent_weight: np.ndarray,
    grad_bias: np.ndarray,
    grad_decay_rate: np.ndarray,
) -> None:
    """Fill `grad_inputs`, unless it is empty, and add to the gradients after it. The `_t` weights are transposed.

    `grad_carried` carries each history's gradient from step to step, and ends as that of `initial_state`.
    """
    units = states.shape[1]
    slot_steps, slot_histories, tick_offsets, block_offsets = _schedule_steps(offsets, longest_first)
    block_inputs = _allocate_aligned(BLOCK_SIZE, inputs.shape[1])
    block_decayed = _allocate_aligned(BLOCK_SIZE, units)
    grad_block_inputs = _allocate_aligned(BLOCK_SIZE, input_weight_t.shape[1])
    grad_tick_decayed = _allocate_aligned(GROUP_SIZE, units)
    tick_decays = _allocate_aligned(GROUP_SIZE, units)
    grad_projected = _allocate_aligned(BLOCK_SIZE, GATE_COUNT * units)
    grad_recurrent = _allocate_aligned(BLOCK_SIZE, GATE_COUNT * units)
    grad_projected_by_gate = grad_projected.reshape(BLOCK_SIZE, GATE_COUNT, units)
    grad_recurrent_by_gate = grad_recurrent.reshape(BLOCK_SIZE, GATE_COUNT, units)
    zeros = np.broadcast_to(np.zeros(input_weight_t.shape[1], np.float32), grad_block_inputs.shape)

    for block in range(len(block_offsets) - 2, -1, -1):
        block_start = tick_offsets[block_offsets[block]]
        block_end = tick_offsets[block_offsets[block + 1]]

        for tick in range(block_offsets[block + 1] - 1, block_offsets[block] - 1, -1):
            tick_start = tick_offsets[tick]
            tick_size = tick_offsets[tick + 1] - tick_start
            first_row = tick_start - block_start

            # Backpropagate through the gates, to their preactivations.
            for member in range(tick_size):
                slot = tick_start + member
                block_row = first_row + member
                step = slot_steps[slot]
                history = slot_histories[slot]
                for unit in range(0, units, LANES):
                    decay = compute_exp(load_vector(decay_rate, (unit,)) * -gaps[step])
                    if step == offsets[history]:
                        previous = load_vector(initial_state, (history, unit))
                    else:
                        previous = load_vector(states, (step - 1, unit))
                    decayed = decay * previous
                    reset = load_vector(saved, (slot, RESET, unit))
                    keep = load_vector(saved, (slot, KEEP, unit))
                    candidate = load_vector(saved, (slot, CANDIDATE, unit))
                    grad_state = load_vector(grad_states, (step, unit)) + load_vector(grad_carried, (history, unit))
                    grad_candidate = grad_state * (1.0 - keep) * (1.0 - candidate * candidate)
                    grad_keep = grad_state * (decayed - candidate) * keep * (1.0 - keep)
                    state_candidate = load_vector(saved, (slot, STATE_CANDIDATE, unit))
                    grad_reset = grad_candidate * state_candidate * reset * (1.0 - reset)
                    store_vector(grad_projected_by_gate, (block_row, RESET, unit), grad_reset)
                    store_vector(grad_projected_by_gate, (block_row, KEEP, unit), grad_keep)
                    store_vector(grad_projected_by_gate, (block_row, CANDIDATE, unit), grad_candidate)
                    store_vector(grad_recurrent_by_gate, (block_row, RESET, unit), grad_reset)
                    store_vector(grad_recurrent_by_gate, (block_row, KEEP, unit), grad_keep)
                    store_vector(grad_recurrent_by_gate, (block_row, CANDIDATE, unit), grad_candidate * reset)
                    store_vector(block_decayed, (block_row, unit), decayed)
                    store_vector(tick_decays, (member, unit), decay)
                    store_vector(grad_tick_decayed, (member, unit), grad_state * keep)

            # Backpropagate through the recurrent product and the decay, to the previous states.
            grad_tick_recurrent = grad_recurrent[first_row : first_row + tick_size]
            add_product(grad_tick_decayed, grad_tick_recurrent, recurrent_weight_t, grad_tick_decayed)
            for member in range(tick_size):
                slot = tick_start + member
                for unit in range(0, units, LANES):
                    grad_decayed = load_vector(grad_tick_decayed, (member, unit))
                    grad_rate = load_vector(grad_decay_rate, (unit,))
                    decayed = load_vector(block_decayed, (first_row + member, unit))
                    store_vector(grad_decay_rate, (unit,), grad_rate - grad_decayed * decayed * gaps[slot_steps[slot]])
                    decay = load_vector(tick_decays, (member, unit))
                    store_vector(grad_carried, (slot_histories[slot], unit), grad_decayed * decay)

        # Accumulate the block's contribution to the gradients of the weights and the inputs.
        block_steps = slot_steps[block_start:block_end]
        row_count = len(block_steps)
        _gather_rows(inputs, block_steps, block_inputs)
        _accumulate_rows(grad_projected[:row_count], grad_bias)
        add_product(grad_input_weight, block_inputs[:row_count].T, grad_projected, grad_input_weight)
        add_product(grad_recurrent_weight, block_decayed[:row_count].T, grad_recurrent, grad_recurrent_weight)
        if len(grad_inputs):
            add_product(zeros, grad_projected[:row_count], input_weight_t, grad_block_inputs)
            _scatter_rows(grad_block_inputs, block_steps, grad_inputs)
