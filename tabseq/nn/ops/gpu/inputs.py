"""The kernels around the GRU-D scan: decayed inputs, bags of embeddings, and decayed sums.

A program is one warp. It handles `BLOCK` columns of one history or bag.
"""

import triton
import triton.language as tl

BLOCK = tl.constexpr(32)
# How many steps' loads are in flight at once.
PIPELINE_STAGES = tl.constexpr(8)
# The integer that represents the largest possible sum in `backpropagate_bags`.
FIXED_POINT_SCALE = tl.constexpr(2.0**60)
MIN_GRADIENT_BOUND = tl.constexpr(1e-30)


@triton.jit
def decay_inputs(
    values: tl.tensor,
    gaps: tl.tensor,
    offsets: tl.tensor,
    initial_values: tl.tensor,
    initial_ages: tl.tensor,
    decay_rates: tl.tensor,
    out: tl.tensor,
    rate_derivatives: tl.tensor,
    final_values: tl.tensor,
    final_ages: tl.tensor,
    WIDTH: tl.constexpr,
) -> None:
    """Fill `out` with values and masks, and `rate_derivatives` with the values' derivatives by `decay_rates`."""
    history = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    state_index = history * WIDTH + column
    in_bounds = column < WIDTH
    last_value = tl.load(initial_values + state_index, in_bounds, 0.0)
    age = tl.load(initial_ages + state_index, in_bounds, 0.0)
    decay_rate = tl.load(decay_rates + column, in_bounds, 0.0)
    for step in tl.range(tl.load(offsets + history), tl.load(offsets + history + 1), num_stages=PIPELINE_STAGES):
        value = tl.load(values + step * WIDTH + column, in_bounds, 0.0)
        is_observed = value == value  # false for NaN
        last_value = tl.where(is_observed, value, last_value)
        age = tl.where(is_observed, 0.0, age + tl.load(gaps + step))
        decayed = last_value * tl.exp(-decay_rate * age)
        tl.store(out + step * 2 * WIDTH + column, decayed, in_bounds)
        tl.store(out + step * 2 * WIDTH + WIDTH + column, is_observed.to(tl.float32), in_bounds)
        tl.store(rate_derivatives + step * WIDTH + column, -age * decayed, in_bounds)
    tl.store(final_values + state_index, last_value, in_bounds)
    tl.store(final_ages + state_index, age, in_bounds)


@triton.jit
def sum_bags(
    table: tl.tensor,
    bags: tl.tensor,
    codes: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    weight_norms: tl.tensor,
    BAGS_PER_STEP: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Fill `out` with each bag's sum, and `weight_norms` with the sum of its absolute weights."""
    bag = tl.program_id(0).to(tl.int64)
    unit = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    bounds = bags + bag + bag // BAGS_PER_STEP  # each step has one offset more than it has bags
    total = tl.zeros((BLOCK,), tl.float32)
    weight_norm = 0.0
    for entry in range(tl.load(bounds), tl.load(bounds + 1)):
        weight = tl.load(weights + entry)
        code = tl.load(codes + entry).to(tl.int64)
        total += weight * tl.load(table + code * WIDTH + unit, unit < WIDTH, 0.0)
        weight_norm += tl.abs(weight)
    tl.store(out + bag * WIDTH + unit, total, unit < WIDTH)
    tl.store(weight_norms + bag, weight_norm, tl.program_id(1) == 0)


@triton.jit
def backpropagate_bags(
    grad_out: tl.tensor,
    bags: tl.tensor,
    codes: tl.tensor,
    weights: tl.tensor,
    gradient_bound: tl.tensor,
    grad_table: tl.tensor,
    BAGS_PER_STEP: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Accumulate the table's gradient as integers, in units of `gradient_bound / FIXED_POINT_SCALE`.

    Atomic additions run in any order. Integer sums don't depend on that order, so training stays deterministic.
    """
    bag = tl.program_id(0).to(tl.int64)
    unit = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    bounds = bags + bag + bag // BAGS_PER_STEP
    grad_bag = tl.load(grad_out + bag * WIDTH + unit, unit < WIDTH, 0.0)
    bound = tl.maximum(tl.load(gradient_bound), MIN_GRADIENT_BOUND)
    for entry in range(tl.load(bounds), tl.load(bounds + 1)):
        term = (grad_bag * tl.load(weights + entry) / bound * FIXED_POINT_SCALE).to(tl.int64)
        code = tl.load(codes + entry).to(tl.int64)
        tl.atomic_add(grad_table + code * WIDTH + unit, term, unit < WIDTH, sem="relaxed")


@triton.jit
def scan_decayed_sum(
    inputs: tl.tensor,
    offsets: tl.tensor,
    state: tl.tensor,
    decay: float,
    out: tl.tensor,
    REVERSE: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """With `REVERSE`, which starts from zero instead of `state`, this is its own backward pass."""
    history = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    start = tl.load(offsets + history)
    end = tl.load(offsets + history + 1)
    in_bounds = column < WIDTH
    total = tl.zeros((BLOCK,), tl.float32) if REVERSE else tl.load(state + history * WIDTH + column, in_bounds, 0.0)
    for position in tl.range(end - start, num_stages=PIPELINE_STAGES):
        step = end - 1 - position if REVERSE else start + position
        index = step * WIDTH + column
        total = total * decay + tl.load(inputs + index, in_bounds, 0.0)
        tl.store(out + index, total, in_bounds)
