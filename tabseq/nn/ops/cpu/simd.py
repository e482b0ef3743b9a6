"""A vector of 16 floats for Numba code. LLVM maps it onto AVX-512, AVX2 or NEON registers.

Functions that take a `builder` emit LLVM IR while a kernel is compiled. The others are called from kernels.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Signature
from numba.extending import intrinsic, models, overload, register_model

from tabseq.jit import compile_kernel

type Vector = Any  # exists only inside compiled code
type TypedIntrinsic = tuple[Signature, Callable[..., ir.Value | None]]  # a signature, and the function that emits it

LANES = 16
FLOAT_BYTES = 4
FLOAT = ir.FloatType()
INT = ir.IntType(32)
FLOAT_VECTOR = ir.VectorType(FLOAT, LANES)
INT_VECTOR = ir.VectorType(INT, LANES)

_MANTISSA_BITS = 23
_ROUNDING_OFFSET = np.float32(1.5 * 2**_MANTISSA_BITS)  # adding this rounds to an integer, left in the low bits
_MAX_EXPONENT = 60.0
_LOG2_E = 1.4426950408889634
_LN_2 = 0.6931471805599453

compile_simd_kernel = compile_kernel(error_model="numpy")
compile_inline = njit(forceinline=True, error_model="numpy")


class _VectorType(types.Type):
    pass


_VECTOR_TYPE = _VectorType("tabseq.vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, numba_type: types.Type) -> None:
        super().__init__(manager, numba_type, FLOAT_VECTOR)


def emit_call(builder: ir.IRBuilder, name: str, return_type: ir.Type, *args: ir.Value) -> ir.Value:
    function_type = ir.FunctionType(return_type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), args)


def emit_broadcast(builder: ir.IRBuilder, scalar: ir.Value) -> ir.Value:
    undefined = ir.VectorType(scalar.type, LANES)(ir.Undefined)
    first_lane = builder.insert_element(undefined, scalar, INT(0))
    return builder.shuffle_vector(first_lane, undefined, INT_VECTOR([0] * LANES))


def emit_address(
    context: BaseContext, builder: ir.IRBuilder, array_type: types.Array, array: ir.Value, index: list[ir.Value]
) -> tuple[ir.Value, ir.Value]:
    """A pointer to the vector at `index`, and the number of floats left in its row, which must be contiguous."""
    array_struct = context.make_array(array_type)(context, builder, array)
    item_pointer = cgutils.get_item_pointer(context, builder, array_type, array_struct, index)
    vector_pointer = builder.bitcast(item_pointer, FLOAT_VECTOR.as_pointer())
    row_length = builder.extract_value(array_struct.shape, array_type.ndim - 1)
    return vector_pointer, builder.sub(row_length, index[-1])


def _emit_lane_mask(builder: ir.IRBuilder, lane_count: ir.Value) -> ir.Value:
    lanes = INT_VECTOR(list(range(LANES)))
    return builder.icmp_signed("<", lanes, emit_broadcast(builder, builder.trunc(lane_count, INT)))


def emit_masked_load(builder: ir.IRBuilder, pointer: ir.Value, lane_count: ir.Value) -> ir.Value:
    mask = _emit_lane_mask(builder, lane_count)
    zeros = FLOAT_VECTOR(None)
    return emit_call(builder, "llvm.masked.load.v16f32.p0", FLOAT_VECTOR, pointer, INT(FLOAT_BYTES), mask, zeros)


def emit_masked_store(builder: ir.IRBuilder, pointer: ir.Value, lane_count: ir.Value, value: ir.Value) -> None:
    mask = _emit_lane_mask(builder, lane_count)
    emit_call(builder, "llvm.masked.store.v16f32.p0", ir.VoidType(), value, pointer, INT(FLOAT_BYTES), mask)


def _emit_indexing(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]
) -> tuple[ir.Value, ir.Value, ir.Value]:
    """For the arguments `(array, index, ...)`, the results of `emit_address`, and whether a full vector fits."""
    array_type, index_types = signature.args[:2]
    typed_index = zip(cgutils.unpack_tuple(builder, args[1]), index_types, strict=True)
    index = [context.cast(builder, value, value_type, types.intp) for value, value_type in typed_index]
    pointer, remaining = emit_address(context, builder, array_type, args[0], index)
    return pointer, remaining, builder.icmp_signed(">=", remaining, remaining.type(LANES))


@intrinsic
def load_vector(_typing_context: object, array: types.Array, index: types.BaseTuple) -> TypedIntrinsic:
    """The 16 floats from `array[index]` on. Lanes past the end of the row are zero."""

    def emit_load(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]) -> ir.Value:
        pointer, remaining, is_full = _emit_indexing(context, builder, signature, args)
        result = cgutils.alloca_once(builder, FLOAT_VECTOR)
        # Masked moves are slow without AVX-512, so only a row's tail uses them.
        with builder.if_else(is_full, likely=True) as (full_branch, tail_branch):
            with full_branch:
                builder.store(builder.load(pointer, align=FLOAT_BYTES), result)
            with tail_branch:
                builder.store(emit_masked_load(builder, pointer, remaining), result)
        return builder.load(result)

    return _VECTOR_TYPE(array, index), emit_load


@intrinsic
def store_vector(
    _typing_context: object, array: types.Array, index: types.BaseTuple, value: types.Type
) -> TypedIntrinsic:
    """Write `value` from `array[index]` on, but not past the end of the row."""

    def emit_store(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]) -> None:
        pointer, remaining, is_full = _emit_indexing(context, builder, signature, args)
        with builder.if_else(is_full, likely=True) as (full_branch, tail_branch):
            with full_branch:
                builder.store(args[2], pointer, align=FLOAT_BYTES)
            with tail_branch:
                emit_masked_store(builder, pointer, remaining, args[2])

    return types.void(array, index, _VECTOR_TYPE), emit_store


def _define_lanewise(
    emit_operation: Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value],
) -> Callable[[Vector, Vector], Vector]:
    """An intrinsic of two vectors. A scalar argument is broadcast to every lane."""

    def emit_body(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]) -> ir.Value:
        operands = []
        for value, value_type in zip(args, signature.args, strict=True):
            if value_type != _VECTOR_TYPE:
                value = emit_broadcast(builder, context.cast(builder, value, value_type, types.float32))
            operands.append(value)
        return emit_operation(builder, *operands)

    @intrinsic
    def apply_lanewise(_typing_context: object, left: types.Type, right: types.Type) -> TypedIntrinsic:
        return _VECTOR_TYPE(left, right), emit_body

    return apply_lanewise


def _overload_operator(python_operator: Callable, instruction: str) -> None:
    @_define_lanewise
    def apply_instruction(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
        return getattr(builder, instruction)(left, right, flags=["contract"])

    # Numba requires both lambdas to have the same signature.
    overload(python_operator, jit_options={"forceinline": True})(
        lambda left, right: (
            (lambda left, right: apply_instruction(left, right)) if _VECTOR_TYPE in (left, right) else None
        )
    )


_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")
_overload_operator(operator.truediv, "fdiv")


@_define_lanewise
def _clamp_min(builder: ir.IRBuilder, values: ir.Value, minimum: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered("<", values, minimum), minimum, values)


@_define_lanewise
def _clamp_max(builder: ir.IRBuilder, values: ir.Value, maximum: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", values, maximum), maximum, values)


@_define_lanewise
def fill_nan(builder: ir.IRBuilder, values: ir.Value, fallback: ir.Value) -> ir.Value:
    """`values`, with `fallback` where they are NaN."""
    return builder.select(builder.fcmp_ordered("ord", values, values), values, fallback)


@_define_lanewise
def mark_observed(builder: ir.IRBuilder, values: ir.Value, marker: ir.Value) -> ir.Value:
    """Zero where `values` are NaN, and `marker` elsewhere."""
    return builder.select(builder.fcmp_ordered("ord", values, values), marker, FLOAT_VECTOR(None))


@_define_lanewise
def _add_exponent(builder: ir.IRBuilder, values: ir.Value, exponent: ir.Value) -> ir.Value:
    """`values * 2**n`, where the low bits of `exponent` hold the integer n."""
    value_bits = builder.bitcast(values, INT_VECTOR)
    exponent_bits = builder.shl(builder.bitcast(exponent, INT_VECTOR), INT_VECTOR([_MANTISSA_BITS] * LANES))
    return builder.bitcast(builder.add(value_bits, exponent_bits), FLOAT_VECTOR)


@compile_inline
def compute_exp(x: Vector) -> Vector:
    """The relative error is under 1e-5. It saturates at e**±60, which keeps later products from being denormal."""
    x = _clamp_max(_clamp_min(x, -_MAX_EXPONENT), _MAX_EXPONENT)
    # With x = n ln 2 + r for an integer n, e**x = 2**n * e**r, and a polynomial approximates e**r.
    offset_n = x * _LOG2_E + _ROUNDING_OFFSET
    r = x - (offset_n - _ROUNDING_OFFSET) * _LN_2
    exp_r = 1.0 + r * (1.0 + r * (0.49999231 + r * (0.16667114 + r * (0.04189012 + r * 0.00831252))))
    return _add_exponent(exp_r, offset_n)


@compile_inline
def compute_sigmoid(x: Vector) -> Vector:
    return 1.0 / (1.0 + compute_exp(0.0 - x))


@compile_inline
def compute_tanh(x: Vector) -> Vector:
    return 2.0 / (1.0 + compute_exp(x * -2.0)) - 1.0
