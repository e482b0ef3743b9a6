"""The GRU-D recurrence, forward and backward, with one program for each history.

A batch has about as many histories as a GPU has multiprocessors, so the latency of one step sets the speed. Each
program multiplies one vector by weights that stay in its registers, in plain float32: no sorting, padding or TF32.
Weights that are too large for the registers are read in tiles at every step.
"""

import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional

# Inputs in a tile. Two threads share each output and load four weights each, so a product ends in one shuffle.
TILE = tl.constexpr(8)
# The most units whose weights fit in a multiprocessor's registers.
MAX_RESIDENT_UNITS = tl.constexpr(128)
# Reset, keep and candidate.
GATE_COUNT = tl.constexpr(3)
# The forward pass saves those three for each step, and then two more vectors.
SAVED_STATE_CANDIDATE = tl.constexpr(3)
SAVED_DECAYED_STATE = tl.constexpr(4)
SAVED_COUNT = tl.constexpr(5)

_UNITS_PER_WARP = 16
_MAX_WARPS = 16
_MAX_THREAD_REGISTERS = 255
_REGISTERS_PER_LANE = 2048  # a multiprocessor's 65,536 registers, over the 32 lanes of a warp


def compute_block_size(units: int) -> int:
    return max(_UNITS_PER_WARP, triton.next_power_of_2(units))


def make_launch_options(units: int) -> dict[str, int]:
    block_size = compute_block_size(units)
    warp_count = min(block_size // _UNITS_PER_WARP, _MAX_WARPS)
    # Without `maxnreg`, ptxas may spill registers to make room for more programs.
    register_count = min(_MAX_THREAD_REGISTERS, _REGISTERS_PER_LANE // warp_count)
    return {"UNITS": units, "BLOCK": block_size, "num_warps": warp_count, "maxnreg": register_count}


def pack_weights(weights: Tensor) -> Tensor:
    """(gate, output, input) as (gate, tile, output, input in the tile), padded with zeros."""
    units = weights.shape[1]
    padding = compute_block_size(units) - units
    if padding:
        weights = functional.pad(weights, (0, padding, 0, padding))
    return weights.unflatten(2, (-1, TILE.value)).transpose(1, 2)


@triton.jit
def _load_weights(packed_weights: tl.tensor, BLOCK: tl.constexpr) -> tuple:
    """The three gates' weights as (tile, output, input in the tile). This order keeps all tiles in one thread."""
    output = tl.arange(0, BLOCK)
    tile = tl.arange(0, BLOCK // TILE)
    tile_input = tl.arange(0, TILE)
    pointer = packed_weights + (tile[:, None, None] * BLOCK + output[None, :, None]) * TILE + tile_input[None, None, :]
    return tl.load(pointer), tl.load(pointer + BLOCK * BLOCK), tl.load(pointer + 2 * BLOCK * BLOCK)


@triton.jit
def _multiply_resident(weights: tl.tensor, vector: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    # Reshaped directly to three axes, the vector would impose its layout on the weights, which would then spill.
    tiles = tl.reshape(vector, (BLOCK // TILE, TILE))
    return tl.sum(tl.sum(weights * tiles[:, None, :], 0), 1)


@triton.jit
def _multiply_tiled(
    packed_weights: tl.tensor,
    vector: tl.tensor,
    scratch: tl.tensor,
    GATE: tl.constexpr,
    UNITS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """Registers cannot be sliced, so `vector` passes through this program's row of `scratch`."""
    gate_weights = packed_weights + GATE * BLOCK * BLOCK
    output = tl.arange(0, BLOCK)
    tile_input = tl.arange(0, TILE)[None, :]
    scratch += tl.program_id(0).to(tl.int64) * BLOCK
    tl.debug_barrier()
    tl.store(scratch + output, vector)
    tl.debug_barrier()
    total = tl.zeros((BLOCK, TILE), tl.float32)
    for tile_start in tl.range(0, UNITS, TILE, loop_unroll_factor=4):
        pointer = gate_weights + tile_start * BLOCK + output[:, None] * TILE + tile_input
        tile = tl.load(pointer, output[:, None] < UNITS, 0.0)
        total += tile * tl.load(scratch + tile_start + tile_input)
    return tl.sum(total, 1)


@triton.jit
def _mask_units(unit: tl.tensor, step_exists: tl.tensor, UNITS: tl.constexpr) -> tl.tensor:
    """`step_exists & (unit < UNITS)`, which Triton 3.9's interpreter rejects as a mask."""
    return unit < tl.where(step_exists, UNITS, 0)


@triton.jit
def _load_gates(pointer: tl.tensor, mask: tl.tensor, UNITS: tl.constexpr) -> tuple:
    return tl.load(pointer, mask, 0.0), tl.load(pointer + UNITS, mask, 0.0), tl.load(pointer + 2 * UNITS, mask, 0.0)


@triton.jit
def _store_gates(
    pointer: tl.tensor, reset: tl.tensor, keep: tl.tensor, candidate: tl.tensor, mask: tl.tensor, UNITS: tl.constexpr
) -> None:
    tl.store(pointer, reset, mask)
    tl.store(pointer + UNITS, keep, mask)
    tl.store(pointer + 2 * UNITS, candidate, mask)


@triton.jit
def _load_projected(
    projected: tl.tensor, step: tl.tensor, unit: tl.tensor, step_exists: tl.tensor, UNITS: tl.constexpr
) -> tuple:
    return _load_gates(projected + step * GATE_COUNT * UNITS + unit, _mask_units(unit, step_exists, UNITS), UNITS)


@triton.jit
def run_forward(
    projected: tl.tensor,
    gaps: tl.tensor,
    offsets: tl.tensor,
    initial_state: tl.tensor,
    packed_weights: tl.tensor,
    decay_rates: tl.tensor,
    scratch: tl.tensor,
    states: tl.tensor,
    saved: tl.tensor,
    NEEDS_BACKWARD: tl.constexpr,
    UNITS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Fill `states` and, with `NEEDS_BACKWARD`, `saved`, which is (step, SAVED_COUNT, unit)."""
    history = tl.program_id(0).to(tl.int64)
    unit = tl.arange(0, BLOCK)
    start = tl.load(offsets + history)
    end = tl.load(offsets + history + 1)
    in_bounds = unit < UNITS
    state = tl.load(initial_state + history * UNITS + unit, in_bounds, 0.0)
    decay_rate = tl.load(decay_rates + unit, in_bounds, 0.0)
    if UNITS <= MAX_RESIDENT_UNITS:
        reset_weights, keep_weights, candidate_weights = _load_weights(packed_weights, BLOCK)
    # Each step's inputs are loaded one step early, which hides the memory latency.
    gap = tl.load(gaps + start, start < end, 0.0)
    input_reset, input_keep, input_candidate = _load_projected(projected, start, unit, start < end, UNITS)
    for step in range(start, end):
        next_gap = tl.load(gaps + step + 1, step + 1 < end, 0.0)
        next_projected = _load_projected(projected, step + 1, unit, step + 1 < end, UNITS)
        decayed = state * tl.exp(-decay_rate * gap)
        if UNITS <= MAX_RESIDENT_UNITS:
            state_reset = _multiply_resident(reset_weights, decayed, BLOCK)
            state_keep = _multiply_resident(keep_weights, decayed, BLOCK)
            state_candidate = _multiply_resident(candidate_weights, decayed, BLOCK)
        else:
            state_reset = _multiply_tiled(packed_weights, decayed, scratch, 0, UNITS, BLOCK)
            state_keep = _multiply_tiled(packed_weights, decayed, scratch, 1, UNITS, BLOCK)
            state_candidate = _multiply_tiled(packed_weights, decayed, scratch, 2, UNITS, BLOCK)
        reset = tl.sigmoid(input_reset + state_reset)
        keep = tl.sigmoid(input_keep + state_keep)
        candidate = 2 * tl.sigmoid(2 * (input_candidate + reset * state_candidate)) - 1  # tanh
        state = keep * decayed + (1 - keep) * candidate
        tl.store(states + step * UNITS + unit, state, in_bounds)
        if NEEDS_BACKWARD:
            pointer = saved + step * SAVED_COUNT * UNITS + unit
            _store_gates(pointer, reset, keep, candidate, in_bounds, UNITS)
            tl.store(pointer + SAVED_STATE_CANDIDATE * UNITS, state_candidate, in_bounds)
            tl.store(pointer + SAVED_DECAYED_STATE * UNITS, decayed, in_bounds)
        gap = next_gap
        input_reset, input_keep, input_candidate = next_projected


@triton.jit
def _load_saved(
    saved: tl.tensor,
    grad_states: tl.tensor,
    step: tl.tensor,
    unit: tl.tensor,
    step_exists: tl.tensor,
    UNITS: tl.constexpr,
) -> tuple:
    """A step's saved vectors, and then its row of `grad_states`."""
    pointer = saved + step * SAVED_COUNT * UNITS + unit
    mask = _mask_units(unit, step_exists, UNITS)
    reset, keep, candidate = _load_gates(pointer, mask, UNITS)
    state_candidate = tl.load(pointer + SAVED_STATE_CANDIDATE * UNITS, mask, 0.0)
    decayed = tl.load(pointer + SAVED_DECAYED_STATE * UNITS, mask, 0.0)
    return reset, keep, candidate, state_candidate, decayed, tl.load(grad_states + step * UNITS + unit, mask, 0.0)


@triton.jit
def run_backward(
    grad_states: tl.tensor,
    gaps: tl.tensor,
    offsets: tl.tensor,
    saved: tl.tensor,
    packed_weights: tl.tensor,
    decay_rates: tl.tensor,
    scratch: tl.tensor,
    grad_projected: tl.tensor,
    grad_recurrent: tl.tensor,
    grad_initial_state: tl.tensor,
    grad_decay_rates: tl.tensor,
    UNITS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Fill the gradients of both products for each step, and of the initial state and the rates for each history."""
    history = tl.program_id(0).to(tl.int64)
    unit = tl.arange(0, BLOCK)
    start = tl.load(offsets + history)
    end = tl.load(offsets + history + 1)
    in_bounds = unit < UNITS
    decay_rate = tl.load(decay_rates + unit, in_bounds, 0.0)
    if UNITS <= MAX_RESIDENT_UNITS:
        reset_weights, keep_weights, candidate_weights = _load_weights(packed_weights, BLOCK)
    grad_state = tl.zeros((BLOCK,), tl.float32)
    grad_rate = tl.zeros((BLOCK,), tl.float32)
    prefetched = _load_saved(saved, grad_states, end - 1, unit, start < end, UNITS)
    for position in range(end - start):
        step = end - 1 - position
        reset, keep, candidate, state_candidate, decayed, grad_output = prefetched
        gap = tl.load(gaps + step)
        prefetched = _load_saved(saved, grad_states, step - 1, unit, step > start, UNITS)
        grad_state += grad_output
        grad_candidate = grad_state * (1 - keep) * (1 - candidate * candidate)
        grad_reset = grad_candidate * state_candidate * reset * (1 - reset)
        grad_keep = grad_state * (decayed - candidate) * keep * (1 - keep)
        step_offset = step * GATE_COUNT * UNITS
        _store_gates(grad_projected + step_offset + unit, grad_reset, grad_keep, grad_candidate, in_bounds, UNITS)
        grad_state_candidate = grad_candidate * reset
        _store_gates(grad_recurrent + step_offset + unit, grad_reset, grad_keep, grad_state_candidate, in_bounds, UNITS)
        grad_decayed = grad_state * keep
        if UNITS <= MAX_RESIDENT_UNITS:
            grad_decayed += _multiply_resident(reset_weights, grad_reset, BLOCK)
            grad_decayed += _multiply_resident(keep_weights, grad_keep, BLOCK)
            grad_decayed += _multiply_resident(candidate_weights, grad_state_candidate, BLOCK)
        else:
            grad_decayed += _multiply_tiled(packed_weights, grad_reset, scratch, 0, UNITS, BLOCK)
            grad_decayed += _multiply_tiled(packed_weights, grad_keep, scratch, 1, UNITS, BLOCK)
            grad_decayed += _multiply_tiled(packed_weights, grad_state_candidate, scratch, 2, UNITS, BLOCK)
        grad_rate -= grad_decayed * decayed * gap
        grad_state = grad_decayed * tl.exp(-decay_rate * gap)
    tl.store(grad_initial_state + history * UNITS + unit, grad_state, in_bounds)
    tl.store(grad_decay_rates + history * UNITS + unit, grad_rate, in_bounds)
