"""A matrix product for the small, tall shapes of a recurrent network, built from tiles that stay in registers."""

from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.registry import cpu_target
from numba.core.typing import Signature
from numba.extending import intrinsic

from tabseq.jit import compile_kernel
from tabseq.nn.ops.cpu.simd import (
    FLOAT,
    FLOAT_BYTES,
    FLOAT_VECTOR,
    LANES,
    TypedIntrinsic,
    emit_address,
    emit_broadcast,
    emit_call,
    emit_masked_load,
    emit_masked_store,
)

type _Matrix = tuple[types.Array, ir.Value]

_HAS_AVX512 = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]
# Six rows of accumulators must fit in the registers: 24 of 32 with AVX-512 or NEON, 12 of 16 with AVX2.
_PANEL_VECTORS = 4 if _HAS_AVX512 else 1
_PANEL_WIDTH = _PANEL_VECTORS * LANES
# The blocks of the operands that stay in cache.
_BLOCK_DEPTH = 192
_BLOCK_HEIGHT = 96
_INPUT_MATRIX = types.Array(types.float32, 2, "A", readonly=True)


class _MatrixAccess:
    """Emits loads and stores. Masked ones stop at the end of a row."""

    def __init__(self, context: BaseContext, builder: ir.IRBuilder, is_masked: bool) -> None:
        self.context = context
        self.builder = builder
        self.is_masked = is_masked

    def load_vector(self, matrix: _Matrix, row: ir.Value, column: ir.Value) -> ir.Value:
        pointer, remaining = emit_address(self.context, self.builder, *matrix, [row, column])
        if self.is_masked:
            return emit_masked_load(self.builder, pointer, remaining)
        return self.builder.load(pointer, align=FLOAT_BYTES)

    def broadcast_element(self, matrix: _Matrix, row: ir.Value, column: ir.Value) -> ir.Value:
        pointer, _ = emit_address(self.context, self.builder, *matrix, [row, column])
        return emit_broadcast(self.builder, self.builder.load(self.builder.bitcast(pointer, FLOAT.as_pointer())))

    def store_vector(self, matrix: _Matrix, row: ir.Value, column: ir.Value, value: ir.Value) -> None:
        pointer, remaining = emit_address(self.context, self.builder, *matrix, [row, column])
        if self.is_masked:
            emit_masked_store(self.builder, pointer, remaining, value)
        else:
            self.builder.store(value, pointer, align=FLOAT_BYTES)


def _define_tile(row_count: int, vector_count: int, is_masked: bool) -> Callable[..., None]:
    """An intrinsic that sets the tile of `out` at (row, column) to `base + a[:, start:stop] @ b[start:stop]`."""

    def emit_tile(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]) -> None:
        base, a, b, out = zip(signature.args[:4], args[:4], strict=True)
        first_row, first_column, start, stop = args[4:]
        rows = [builder.add(first_row, first_row.type(index)) for index in range(row_count)]
        columns = [builder.add(first_column, first_column.type(index * LANES)) for index in range(vector_count)]
        access = _MatrixAccess(context, builder, is_masked)

        accumulators = []
        for row in rows:
            initial_values = [access.load_vector(base, row, column) for column in columns]
            accumulators.append([cgutils.alloca_once_value(builder, value) for value in initial_values])

        with cgutils.for_range(builder, stop, start=start) as loop:
            b_vectors = [access.load_vector(b, loop.index, column) for column in columns]
            for row, row_accumulators in zip(rows, accumulators, strict=True):
                a_vector = access.broadcast_element(a, row, loop.index)
                for b_vector, accumulator in zip(b_vectors, row_accumulators, strict=True):
                    operands = (a_vector, b_vector, builder.load(accumulator))
                    builder.store(emit_call(builder, "llvm.fmuladd.v16f32", FLOAT_VECTOR, *operands), accumulator)

        for row, row_accumulators in zip(rows, accumulators, strict=True):
            for column, accumulator in zip(columns, row_accumulators, strict=True):
                access.store_vector(out, row, column, builder.load(accumulator))

    @intrinsic
    def multiply_tile(
        _typing_context: object,
        base: types.Array,
        a: types.Array,
        b: types.Array,
        out: types.Array,
        row: types.Integer,
        column: types.Integer,
        start: types.Integer,
        stop: types.Integer,
    ) -> TypedIntrinsic:
        return types.void(base, a, b, out, *[types.intp] * 4), emit_tile

    return multiply_tile


def _define_panel(vector_count: int, is_masked: bool) -> Callable[..., None]:
    """A function that covers rows `row` to `end_row` of one band of columns with the tallest tiles that fit."""
    multiply_6_rows = _define_tile(6, vector_count, is_masked)
    multiply_4_rows = _define_tile(4, vector_count, is_masked)
    multiply_2_rows = _define_tile(2, vector_count, is_masked)
    multiply_1_row = _define_tile(1, vector_count, is_masked)

    @njit(forceinline=True)
    def multiply_panel(
        base: np.ndarray,
        a: np.ndarray,
        b: np.ndarray,
        out: np.ndarray,
        row: int,
        end_row: int,
        column: int,
        start: int,
        stop: int,
    ) -> None:
        while end_row - row >= 6:
            multiply_6_rows(base, a, b, out, row, column, start, stop)
            row += 6
        if end_row - row >= 4:
            multiply_4_rows(base, a, b, out, row, column, start, stop)
            row += 4
        if end_row - row >= 2:
            multiply_2_rows(base, a, b, out, row, column, start, stop)
            row += 2
        if end_row > row:
            multiply_1_row(base, a, b, out, row, column, start, stop)

    return multiply_panel


_multiply_full_panel = _define_panel(_PANEL_VECTORS, is_masked=False)
_multiply_tail_panel = _define_panel(1, is_masked=True)


@compile_kernel(types.void(_INPUT_MATRIX, _INPUT_MATRIX, _INPUT_MATRIX, types.float32[:, :]))
def add_product(base: np.ndarray, a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """`out = base + a @ b`, as `torch.addmm`. Only `a` may have a strided last axis. `base` may be `out` itself."""
    row_count, depth = a.shape
    column_count = b.shape[1]
    for start in range(0, max(depth, 1), _BLOCK_DEPTH):
        stop = min(start + _BLOCK_DEPTH, depth)
        partial_sums = base if start == 0 else out
        for row in range(0, row_count, _BLOCK_HEIGHT):
            end_row = min(row + _BLOCK_HEIGHT, row_count)
            for column in range(0, column_count - _PANEL_WIDTH + 1, _PANEL_WIDTH):
                _multiply_full_panel(partial_sums, a, b, out, row, end_row, column, start, stop)
            for column in range(column_count - column_count % _PANEL_WIDTH, column_count, LANES):
                _multiply_tail_panel(partial_sums, a, b, out, row, end_row, column, start, stop)
