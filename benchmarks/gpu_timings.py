"""Times the fused scan against cuDNN's packed `nn.GRU` and the stepwise reference, forward and backward."""

import statistics
import time
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pack_sequence

from benchmarks.gpu_checks import make_arguments
from tabseq.nn.ops import reference
from tabseq.nn.ops.gpu import functions as gpu_ops

INPUT_WIDTH = 64


class Timings(NamedTuple):
    """In milliseconds."""

    fused: float
    cudnn: float
    stepwise: float


def make_length_distributions(history_count: int, mean_length: int) -> dict[str, list[int]]:
    lognormal = torch.randn(history_count, generator=torch.Generator().manual_seed(0)).exp()
    return {
        "even": [mean_length] * history_count,
        "skewed": (lognormal / lognormal.mean() * mean_length).ceil().int().tolist(),
        "few long": [mean_length * 8] * max(1, history_count // 16),
    }


def _measure_milliseconds(function: Callable[[], object], device: torch.device, repeat_count: int) -> float:
    """The median wall time, which includes launch overhead. The first call compiles, and is not counted."""
    durations = []
    for _ in range(repeat_count + 1):
        start_time = time.perf_counter()
        function()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        durations.append(1000 * (time.perf_counter() - start_time))
    return statistics.median(durations[1:])


def _prepare_scan(ops: ModuleType, args: list[Tensor], grad_output: Tensor, autocast: bool) -> Callable[[], None]:
    leaves = [arg for arg in args if arg.requires_grad]

    def run_scan() -> None:
        with torch.autocast(grad_output.device.type, torch.bfloat16, enabled=autocast):
            states = ops.scan_gru_d(*args)
        torch.autograd.grad(states, leaves, grad_output)

    return run_scan


def _prepare_cudnn(inputs: Tensor, lengths: list[int], grad_output: Tensor, autocast: bool) -> Callable[[], object]:
    # With weights that are already in half precision, cuDNN need not convert and repack them in every call.
    dtype = torch.float16 if autocast and inputs.is_cuda else torch.float32
    gru = torch.nn.GRU(INPUT_WIDTH, grad_output.shape[1]).to(inputs.device, dtype)
    packed = pack_sequence(list(inputs.detach().to(dtype).split(lengths)), enforce_sorted=False)
    leaves = [packed.data.requires_grad_(), *gru.parameters()]
    grad_output = grad_output.to(dtype)
    return lambda: torch.autograd.grad(gru(packed)[0].data, leaves, grad_output)


def time_implementations(
    lengths: list[int], units: int, autocast: bool, device: torch.device, repeat_count: int
) -> Timings:
    """Packing the sequences for `nn.GRU` is not timed."""
    strided_args = make_arguments("scan_gru_d", lengths, units, device, INPUT_WIDTH)
    args = [arg.detach().contiguous().requires_grad_(arg.requires_grad) for arg in strided_args]
    grad_output = torch.randn(sum(lengths), units, device=device)
    return Timings(
        fused=_measure_milliseconds(_prepare_scan(gpu_ops, args, grad_output, autocast), device, repeat_count),
        cudnn=_measure_milliseconds(_prepare_cudnn(args[0], lengths, grad_output, autocast), device, repeat_count),
        stepwise=_measure_milliseconds(_prepare_scan(reference, args, grad_output, autocast), device, repeat_count),
    )
