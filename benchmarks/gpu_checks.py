"""Checks of the GPU kernels against the reference. They need no test runner, so they run on any machine with a GPU."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Barrier
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from tabseq.nn.ops import reference
from tabseq.nn.ops.gpu import functions as gpu_ops
from tabseq.nn.ragged import compute_offsets

INPUT_OPERATIONS = ("decay_inputs", "sum_bags", "scan_decayed_sum")
OPERATIONS = ("scan_gru_d", *INPUT_OPERATIONS)
FLOAT32_TOLERANCE = 1e-4
AUTOCAST_TOLERANCE = 3e-2
MISSING_FRACTION = 0.6
CODE_COUNT = 9
THREAD_COUNT = 3
BARRIER_TIMEOUT_SECONDS = 60


def make_arguments(
    operation: str, lengths: list[int], width: int, device: torch.device, input_width: int = 7
) -> list[Any]:
    """Seeded arguments for `operation`. `width` is its number of units or columns."""
    generator = torch.Generator().manual_seed(width)
    step_count = sum(lengths)
    history_count = len(lengths)
    offsets = compute_offsets(torch.tensor(lengths, dtype=torch.int64)).to(device)

    def draw_uniform(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator).to(device)

    def draw_leaf(*shape: int, scale: float = 1.0) -> Tensor:
        # In column-major order, since kernels must not assume their arguments' strides.
        return (torch.randn(shape[::-1], generator=generator).t() * scale).to(device).requires_grad_()

    gaps = draw_uniform(step_count) * 2
    state = draw_leaf(history_count, width)
    decay_rate = draw_uniform(width).requires_grad_()
    if operation == "scan_gru_d":
        input_weight = draw_leaf(input_width, 3 * width, scale=input_width**-0.5)
        recurrent_weight = draw_leaf(width, 3 * width, scale=width**-0.5)
        inputs = draw_leaf(step_count, input_width)
        return [inputs, gaps, offsets, state, input_weight, recurrent_weight, draw_leaf(3 * width), decay_rate]
    if operation == "decay_inputs":
        values = draw_leaf(step_count, width).detach()
        values = values.masked_fill(draw_uniform(step_count, width) < MISSING_FRACTION, math.nan)
        return [values, gaps, offsets, state.detach(), draw_uniform(history_count, width), decay_rate]
    if operation == "sum_bags":
        # Each of `lengths` is the size of two bags. A step has two bags, and the steps are in reverse order.
        bag_offsets = torch.cat([offsets, step_count + offsets[1:]])
        first_bags = 2 * torch.arange(history_count, device=device).flip(0)
        bags = bag_offsets[first_bags[:, None] + torch.arange(3, device=device)]
        table = draw_leaf(CODE_COUNT, width)
        codes = (draw_uniform(2 * step_count) * CODE_COUNT).int()
        return [table, bags, codes, draw_uniform(2 * step_count) * 4 - 2]
    return [draw_leaf(step_count, width), offsets, state.detach(), 0.9]


def evaluate_operation(ops: ModuleType, operation: str, args: list[Any], autocast: bool = False) -> list[Tensor]:
    """The outputs, and then the gradient of every argument that requires one."""
    device = args[0].device
    with torch.autocast(device.type, torch.bfloat16, enabled=autocast):
        result = getattr(ops, operation)(*args)
    outputs = result if isinstance(result, tuple) else (result,)
    leaves = [arg for arg in args if torch.is_tensor(arg) and arg.requires_grad]
    if not outputs[0].requires_grad:  # the reference, given no steps
        return [*outputs, *map(torch.zeros_like, leaves)]
    grad_output = torch.arange(outputs[0].numel(), device=device).sin().view_as(outputs[0])
    return [*outputs, *torch.autograd.grad(outputs[0], leaves, grad_output)]


def assert_all_close(actual_tensors: list[Tensor], expected_tensors: list[Tensor], tolerance: float) -> None:
    """`tolerance` is relative to each expected tensor's largest magnitude, where that exceeds 1."""
    for actual, expected in zip(actual_tensors, expected_tensors, strict=True):
        scale = max(1, expected.abs().max().item()) if expected.numel() else 1
        torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance * scale)


def check_against_reference(
    operation: str, lengths: list[int], width: int, device: torch.device, autocast: bool = False
) -> None:
    args = make_arguments(operation, lengths, width, device)
    actual = evaluate_operation(gpu_ops, operation, args, autocast)
    expected = evaluate_operation(reference, operation, args)
    assert_all_close(actual, expected, AUTOCAST_TOLERANCE if autocast else FLOAT32_TOLERANCE)


def check_inference_scan(lengths: list[int], units: int, device: torch.device) -> None:
    """Without gradients, the scan compiles to another kernel, which saves nothing for a backward pass."""
    args = make_arguments("scan_gru_d", lengths, units, device)
    with torch.no_grad():
        assert_all_close([gpu_ops.scan_gru_d(*args)], [reference.scan_gru_d(*args)], FLOAT32_TOLERANCE)


def check_bag_order_invariance(device: torch.device) -> None:
    """The table's gradient is bitwise the same in whatever order the bags are added."""
    table, bags, codes, weights = make_arguments("sum_bags", [9, 4, 7, 8], 16, device)
    grad_output = torch.arange(len(bags) * 32, device=device).sin().view(-1, 2, 16)
    weights = (weights * 64).round() / 64  # so that the gradient's bound, a float sum, is exact in any order too
    (expected,) = torch.autograd.grad(gpu_ops.sum_bags(table, bags, codes, weights), table, grad_output)
    (actual,) = torch.autograd.grad(gpu_ops.sum_bags(table, bags.flip(0), codes, weights), table, grad_output.flip(0))
    assert_all_close([actual], [expected], 0)


def check_concurrent_threads(operation: str, lengths: list[int], device: torch.device) -> None:
    """Threads that launch an uncompiled kernel at once, each on its own stream, get exactly one thread's results."""

    def evaluate_on_stream(thread_index: int, barrier: Barrier) -> list[Tensor]:
        with torch.cuda.stream(torch.cuda.Stream(device) if device.type == "cuda" else None):
            args = make_arguments(operation, [*lengths, thread_index], 24, device)
            barrier.wait(BARRIER_TIMEOUT_SECONDS)
            return [tensor.cpu() for tensor in evaluate_operation(gpu_ops, operation, args)]

    evaluate_concurrently = partial(evaluate_on_stream, barrier=Barrier(THREAD_COUNT))
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        concurrent_results = list(pool.map(evaluate_concurrently, range(THREAD_COUNT)))
    for thread_index, actual in enumerate(concurrent_results):
        assert_all_close(actual, evaluate_on_stream(thread_index, Barrier(1)), 0)


def check_no_synchronization(operation: str, device: torch.device) -> None:
    args = make_arguments(operation, [5, 0, 3], 64, device)
    torch.cuda.set_sync_debug_mode("error")
    try:
        evaluate_operation(gpu_ops, operation, args)
    finally:
        torch.cuda.set_sync_debug_mode("default")


def collect_checks(device: torch.device) -> dict[str, Callable[[], None]]:
    """Each raises an exception if it fails. The interpreter is slow, so on a CPU the histories are few and short."""
    is_cuda = device.type == "cuda"
    lengths = [0, 300, 1, 0, *range(200), 0] if is_cuda else [0, 9, 1, 0, 4, 0]
    tiled_lengths = lengths if is_cuda else [3, 0, 1]  # for more than 128 units, whose weights are read in tiles
    compare = partial(check_against_reference, device=device)

    checks: dict[str, Callable[[], None]] = {}
    for units in (1, 16, 37, 64, 100, 128, 130, 256):
        scan_lengths = tiled_lengths if units > 128 else lengths
        label = f"scan_gru_d, {units} units"
        checks[label] = partial(compare, "scan_gru_d", scan_lengths, units)
        if units in (64, 130):
            checks[f"{label}, autocast"] = partial(compare, "scan_gru_d", scan_lengths, units, autocast=True)
            checks[f"{label}, no gradients"] = partial(check_inference_scan, scan_lengths, units, device)
    for operation in INPUT_OPERATIONS:
        for width in (1, 37):
            checks[f"{operation}, {width} columns"] = partial(compare, operation, lengths, width)
        checks[f"{operation}, autocast"] = partial(compare, operation, lengths, 16, autocast=True)
    checks["sum_bags, any order"] = partial(check_bag_order_invariance, device)
    for operation in OPERATIONS:
        checks[f"{operation}, no steps"] = partial(compare, operation, [0, 0], 16)
        checks[f"{operation}, no histories"] = partial(compare, operation, [], 16)
        checks[f"{operation}, threads"] = partial(check_concurrent_threads, operation, lengths, device)
        if is_cuda:
            checks[f"{operation}, no synchronization"] = partial(check_no_synchronization, operation, device)
    if is_cuda:
        checks["scan_gru_d, 100k steps"] = partial(check_inference_scan, [100_000, 70_000], 64, device)
    return checks
