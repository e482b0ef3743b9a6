"""The kernels around the GRU-D scan: decayed inputs, bags of embeddings, and decayed sums."""

import numpy as np

from tabseq.nn.ops.cpu.simd import (
    LANES,
    compile_simd_kernel,
    compute_exp,
    fill_nan,
    load_vector,
    mark_observed,
    store_vector,
)


@compile_simd_kernel
def decay_inputs(
    values: np.ndarray,
    gaps: np.ndarray,
    offsets: np.ndarray,
    last_values: np.ndarray,
    ages: np.ndarray,
    decay_rate: np.ndarray,
    out: np.ndarray,
    rate_derivatives: np.ndarray,
) -> None:
    """Fill `out`, as (step, value or mask, column), and `rate_derivatives`. Update `last_values` and `ages`."""
    for history in range(len(offsets) - 1):
        for column in range(0, values.shape[1], LANES):
            last_value = load_vector(last_values, (history, column))
            age = load_vector(ages, (history, column))
            for step in range(offsets[history], offsets[history + 1]):
                value = load_vector(values, (step, column))
                mask = mark_observed(value, 1.0)
                last_value = fill_nan(value, last_value)
                age = (age + gaps[step]) * (1.0 - mask)
                decayed = last_value * compute_exp(0.0 - age * load_vector(decay_rate, (column,)))
                store_vector(out, (step, 0, column), decayed)
                store_vector(out, (step, 1, column), mask)
                store_vector(rate_derivatives, (step, column), 0.0 - age * decayed)
            store_vector(last_values, (history, column), last_value)
            store_vector(ages, (history, column), age)


@compile_simd_kernel
def sum_bags(table: np.ndarray, bags: np.ndarray, codes: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """Add each bag's weighted embeddings to `out`."""
    for step in range(len(bags)):
        for column in range(bags.shape[1] - 1):
            for unit in range(0, table.shape[1], LANES):
                total = load_vector(out, (step, column, unit))
                for entry in range(bags[step, column], bags[step, column + 1]):
                    total = total + load_vector(table, (codes[entry], unit)) * weights[entry]
                store_vector(out, (step, column, unit), total)


@compile_simd_kernel
def backpropagate_bags(
    grad_table: np.ndarray, bags: np.ndarray, codes: np.ndarray, weights: np.ndarray, grad_out: np.ndarray
) -> None:
    """Add the gradient of `sum_bags` to `grad_table`."""
    for step in range(len(bags)):
        for column in range(bags.shape[1] - 1):
            for unit in range(0, grad_table.shape[1], LANES):
                grad_bag = load_vector(grad_out, (step, column, unit))
                for entry in range(bags[step, column], bags[step, column + 1]):
                    index = (codes[entry], unit)
                    store_vector(grad_table, index, load_vector(grad_table, index) + grad_bag * weights[entry])


@compile_simd_kernel
def scan_decayed_sum(
    inputs: np.ndarray, offsets: np.ndarray, state: np.ndarray, decay: float, reverse: bool, out: np.ndarray
) -> None:
    """With `reverse` and a `state` of zeros, this is its own backward pass."""
    for history in range(len(offsets) - 1):
        start = offsets[history]
        end = offsets[history + 1]
        for column in range(0, inputs.shape[1], LANES):
            total = load_vector(state, (history, column))
            for position in range(end - start):
                step = end - 1 - position if reverse else start + position
                total = total * decay + load_vector(inputs, (step, column))
                store_vector(out, (step, column), total)
