"""The GPU kernels as differentiable PyTorch operations. None of them synchronizes the host with the device.

Under autocast, the products over all steps run in low precision. Recurrences and their outputs are always float32.
`tabseq.nn.ops.reference` documents the arguments.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from tabseq.nn.ops.gpu import gru_d
from tabseq.nn.ops.gpu import inputs as input_kernels
from tabseq.nn.ops.gpu.launch import Kernel, launch_kernel
from tabseq.nn.ops.reference import apply_linear, scan_cell, scan_max

__all__ = ["apply_linear", "decay_inputs", "scan_cell", "scan_decayed_sum", "scan_gru_d", "scan_max", "sum_bags"]

type _Gradients = tuple[Tensor | None, ...]


def _launch_by_columns(kernel: Kernel, item_count: int, width: int, *args: object, **options: object) -> None:
    """Launch one warp for each block of columns of each item, which is a history or a bag."""
    grid = (item_count, math.ceil(width / input_kernels.BLOCK.value))
    launch_kernel(kernel, grid, *args, **options, WIDTH=width, num_warps=1)


class _GRUDScan(Function):
    @staticmethod
    def forward(
        ctx: Any,
        needs_backward: bool,
        projected: Tensor,
        gaps: Tensor,
        offsets: Tensor,
        initial_state: Tensor,
        recurrent_weight: Tensor,
        decay_rate: Tensor,
    ) -> Tensor:
        step_count = len(projected)
        history_count, units = initial_state.shape
        states = recurrent_weight.new_empty(step_count, units)
        saved = recurrent_weight.new_empty(step_count if needs_backward else 0, gru_d.SAVED_COUNT.value, units)
        scratch = recurrent_weight.new_empty(history_count, gru_d.compute_block_size(units))
        packed_weights = gru_d.pack_weights(recurrent_weight.T.unflatten(0, (-1, units)))
        args = (projected, gaps, offsets, initial_state, packed_weights, decay_rate, scratch, states, saved)
        options = gru_d.make_launch_options(units)
        launch_kernel(gru_d.run_forward, (history_count,), *args, NEEDS_BACKWARD=needs_backward, **options)
        ctx.save_for_backward(gaps, offsets, recurrent_weight, decay_rate, saved)
        ctx.product_dtype = projected.dtype
        return states

    @staticmethod
    def backward(ctx: Any, grad_states: Tensor) -> _Gradients:
        gaps, offsets, recurrent_weight, decay_rate, saved = ctx.saved_tensors
        step_count, units = grad_states.shape
        history_count = len(offsets) - 1
        grad_projected = recurrent_weight.new_empty(step_count, recurrent_weight.shape[1], dtype=ctx.product_dtype)
        grad_recurrent = torch.empty_like(grad_projected)
        grad_initial_state = recurrent_weight.new_empty(history_count, units)
        grad_decay_rates = torch.empty_like(grad_initial_state)
        scratch = recurrent_weight.new_empty(history_count, gru_d.compute_block_size(units))
        packed_weights = gru_d.pack_weights(recurrent_weight.unflatten(1, (-1, units)).transpose(0, 1))
        args = (grad_states, gaps, offsets, saved, packed_weights, decay_rate, scratch)
        grads = (grad_projected, grad_recurrent, grad_initial_state, grad_decay_rates)
        launch_kernel(gru_d.run_backward, (history_count,), *args, *grads, **gru_d.make_launch_options(units))
        decayed_states = saved[:, gru_d.SAVED_DECAYED_STATE.value].to(ctx.product_dtype)
        grad_recurrent_weight = decayed_states.T @ grad_recurrent
        return None, grad_projected, None, None, grad_initial_state, grad_recurrent_weight, grad_decay_rates.sum(0)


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
        step_count, width = values.shape
        out = values.new_empty(step_count, 2 * width)
        ctx.rate_derivatives = values.new_empty(step_count, width)
        final_value = initial_value.new_empty(initial_value.shape)
        final_age = initial_age.new_empty(initial_age.shape)
        args = (values, gaps, offsets, initial_value, initial_age, decay_rate)
        outputs = (out, ctx.rate_derivatives, final_value, final_age)
        _launch_by_columns(input_kernels.decay_inputs, len(initial_value), width, *args, *outputs)
        ctx.mark_non_differentiable(final_value, final_age)
        return out, final_value, final_age

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor, *_: Tensor) -> _Gradients:
        grad_values = grad_out[:, : ctx.rate_derivatives.shape[1]]
        return None, None, None, None, None, (grad_values * ctx.rate_derivatives).sum(0)


class _SumBags(Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, bags: Tensor, codes: Tensor, weights: Tensor) -> Tensor:
        bags_per_step = bags.shape[1] - 1
        bag_count = len(bags) * bags_per_step
        width = table.shape[1]
        out = table.new_empty(len(bags), bags_per_step, width)
        weight_norms = table.new_empty(bag_count)
        args = (table, bags, codes, weights, out, weight_norms)
        _launch_by_columns(input_kernels.sum_bags, bag_count, width, *args, BAGS_PER_STEP=bags_per_step)
        ctx.save_for_backward(bags, codes, weights, weight_norms)
        ctx.table_shape = table.shape
        return out

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> _Gradients:
        if not grad_out.numel():
            return grad_out.new_zeros(ctx.table_shape), None, None, None
        bags, codes, weights, weight_norms = ctx.saved_tensors
        _, bags_per_step, width = grad_out.shape
        bag_count = len(weight_norms)
        gradient_bound = torch.linalg.vector_norm(grad_out, torch.inf) * weight_norms.sum()
        fixed_point_grad = grad_out.new_zeros(ctx.table_shape, dtype=torch.int64)
        args = (grad_out, bags, codes, weights, gradient_bound, fixed_point_grad)
        _launch_by_columns(input_kernels.backpropagate_bags, bag_count, width, *args, BAGS_PER_STEP=bags_per_step)
        return fixed_point_grad / input_kernels.FIXED_POINT_SCALE.value * gradient_bound, None, None, None


class _DecayedSumScan(Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, offsets: Tensor, state: Tensor, decay: float) -> Tensor:
        ctx.offsets = offsets
        ctx.decay = decay
        out = inputs.new_empty(inputs.shape)
        args = (inputs, offsets, state, decay, out)
        _launch_by_columns(input_kernels.scan_decayed_sum, len(state), inputs.shape[1], *args, REVERSE=False)
        return out

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> _Gradients:
        history_count = len(ctx.offsets) - 1
        grad_inputs = grad_out.new_empty(grad_out.shape)
        args = (grad_out, ctx.offsets, None, ctx.decay, grad_inputs)
        _launch_by_columns(input_kernels.scan_decayed_sum, history_count, grad_out.shape[1], *args, REVERSE=True)
        return grad_inputs, None, None, None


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
    projected = apply_linear(inputs, input_weight, bias)
    needs_backward = torch.is_grad_enabled()  # gradients are always disabled inside `forward`
    weights = (recurrent_weight.float(), decay_rate.float())
    return _GRUDScan.apply(needs_backward, projected, gaps, offsets, state.float(), *weights)


def scan_decayed_sum(inputs: Tensor, offsets: Tensor, state: Tensor, decay: float) -> Tensor:
    return _DecayedSumScan.apply(inputs.float(), offsets, state.float(), float(decay))


def launch_test_kernel(device: torch.device) -> None:
    """Raises an exception if Triton can't compile and launch a kernel on `device`."""
    zeros = torch.zeros(1, 1, dtype=torch.float32, device=device)
    scan_decayed_sum(zeros, torch.arange(2, device=device), zeros, 1.0)


decay_inputs = _DecayInputs.apply
sum_bags = _SumBags.apply
