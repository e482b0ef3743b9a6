"""The CPU kernels as differentiable PyTorch operations. `tabseq.nn.ops.reference` documents their arguments."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import Function
from torch.nn import functional

from tabseq.nn.ops.cpu import gru_d
from tabseq.nn.ops.cpu import inputs as input_kernels
from tabseq.nn.ops.cpu.matmul import add_product
from tabseq.nn.ops.cpu.simd import LANES
from tabseq.nn.ops.reference import scan_cell, scan_max

__all__ = ["apply_linear", "decay_inputs", "scan_cell", "scan_decayed_sum", "scan_gru_d", "scan_max", "sum_bags"]

type _Gradients = tuple[Tensor | None, ...]

_CACHE_LINE_BYTES = 64


def _convert_to_arrays(*tensors: Tensor) -> list[np.ndarray]:
    """The array of a contiguous tensor shares its memory, so a kernel can write to it."""
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


def _align_weight(weight: Tensor) -> Tensor:
    """In training, a weight is a view into a larger tensor. If unaligned, every load would span two cache lines."""
    return weight.clone() if weight.data_ptr() % _CACHE_LINE_BYTES else weight


def _multiply_matrices(a: np.ndarray, b: np.ndarray, bias: np.ndarray | None = None) -> Tensor:
    out = torch.empty(len(a), b.shape[1], dtype=torch.float32)
    if bias is None:
        bias = np.zeros(b.shape[1], np.float32)
    # As `np.broadcast_to`, which takes longer than the product of one row.
    base = np.ndarray((len(a), len(bias)), bias.dtype, bias, strides=(0, bias.itemsize))
    add_product(base, a, b, out.numpy())
    return out


class _Linear(Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return _multiply_matrices(*_convert_to_arrays(inputs, _align_weight(weight), bias))

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> _Gradients:
        inputs, weight = ctx.saved_tensors
        input_array, grad_array = _convert_to_arrays(inputs, grad_out)
        grad_inputs = None
        if ctx.needs_input_grad[0]:
            grad_inputs = _multiply_matrices(grad_array, *_convert_to_arrays(weight.T))
        return grad_inputs, _multiply_matrices(input_array.T, grad_array), grad_out.sum(0)


class _GRUDScan(Function):
    @staticmethod
    def forward(
        ctx: Any,
        needs_backward: bool,
        inputs: Tensor,
        gaps: Tensor,
        offsets: Tensor,
        initial_state: Tensor,
        input_weight: Tensor,
        recurrent_weight: Tensor,
        bias: Tensor,
        decay_rate: Tensor,
    ) -> Tensor:
        units = len(recurrent_weight)
        longest_first = offsets.diff().argsort(descending=True, stable=True)
        states = inputs.new_empty(len(inputs), units)
        saved = inputs.new_empty(len(inputs) if needs_backward else 0, gru_d.SAVED_COUNT, units)
        histories = (inputs, gaps, offsets, longest_first, initial_state)
        weights = (_align_weight(input_weight), _align_weight(recurrent_weight), bias, decay_rate)
        gru_d.run_forward(*_convert_to_arrays(*histories, *weights, states, saved))
        ctx.save_for_backward(*histories, input_weight, recurrent_weight, decay_rate, states, saved)
        return states

    @staticmethod
    def backward(ctx: Any, grad_states: Tensor) -> _Gradients:
        *histories, input_weight, recurrent_weight, decay_rate, states, saved = ctx.saved_tensors
        inputs, *_, initial_state = histories
        needs_grad_inputs = ctx.needs_input_grad[1]
        grad_inputs = inputs.new_empty(len(inputs) if needs_grad_inputs else 0, inputs.shape[1])
        bias_shape = input_weight.shape[1:]
        shapes = (initial_state.shape, input_weight.shape, recurrent_weight.shape, bias_shape, decay_rate.shape)
        other_grads = [inputs.new_zeros(shape) for shape in shapes]
        input_weight_t = functional.pad(input_weight.T, (0, -len(input_weight) % LANES))  # to full, aligned vectors
        weights = (input_weight_t, recurrent_weight.T, decay_rate)
        arrays = _convert_to_arrays(*histories, *weights, states, saved, grad_states, grad_inputs, *other_grads)
        gru_d.run_backward(*arrays)
        return None, grad_inputs if needs_grad_inputs else None, None, None, *other_grads


class _DecayInputs(Function):
    @staticmethod
    def forward(
        ctx: Any,
        values: Tensor,
        gaps: Tensor,
        offsets: Tensor,
        initial_value: Tensor,
        initial_age: Tensor,
        decay_rate: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        last_value = initial_value.clone(memory_format=torch.contiguous_format)
        age = initial_age.clone(memory_format=torch.contiguous_format)
        out = values.new_empty(len(values), 2, values.shape[1])
        ctx.rate_derivatives = values.new_empty(values.shape)
        arrays = _convert_to_arrays(values, gaps, offsets, last_value, age, decay_rate, out, ctx.rate_derivatives)
        input_kernels.decay_inputs(*arrays)
        ctx.mark_non_differentiable(last_value, age)
        return out.flatten(1), last_value, age

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor, *_: Tensor) -> _Gradients:
        grad_values = grad_out[:, : ctx.rate_derivatives.shape[1]]
        return None, None, None, None, None, (grad_values * ctx.rate_derivatives).sum(0)


class _SumBags(Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, bags: Tensor, codes: Tensor, weights: Tensor) -> Tensor:
        ctx.table_shape = table.shape
        ctx.bag_arrays = _convert_to_arrays(bags, codes, weights)
        out = table.new_zeros(len(bags), bags.shape[1] - 1, table.shape[1])
        input_kernels.sum_bags(*_convert_to_arrays(table), *ctx.bag_arrays, out.numpy())
        return out

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> _Gradients:
        grad_table = grad_out.new_zeros(ctx.table_shape)
        input_kernels.backpropagate_bags(grad_table.numpy(), *ctx.bag_arrays, *_convert_to_arrays(grad_out))
        return grad_table, None, None, None


class _DecayedSumScan(Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, offsets: Tensor, state: Tensor, decay: float) -> Tensor:
        ctx.offsets = offsets
        ctx.decay = decay
        out = inputs.new_empty(inputs.shape)
        input_kernels.scan_decayed_sum(*_convert_to_arrays(inputs, offsets, state), decay, False, out.numpy())
        return out

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> _Gradients:
        grad_inputs = grad_out.new_empty(grad_out.shape)
        zero_state = grad_out.new_zeros(len(ctx.offsets) - 1, grad_out.shape[1])
        arrays = _convert_to_arrays(grad_out, ctx.offsets, zero_state)
        input_kernels.scan_decayed_sum(*arrays, ctx.decay, True, grad_inputs.numpy())
        return grad_inputs, None, None, None


def scan_gru_d(*args: Tensor) -> Tensor:
    return _GRUDScan.apply(torch.is_grad_enabled(), *args)  # gradients are always disabled inside `forward`


apply_linear = _Linear.apply
decay_inputs = _DecayInputs.apply
sum_bags = _SumBags.apply
scan_decayed_sum = _DecayedSumScan.apply
