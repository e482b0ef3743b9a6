"""Selects the fastest implementation of the operations in `reference` for a tensor's device."""

import importlib.util
from functools import cache
from importlib import import_module
from types import ModuleType

import torch
from torch import Tensor

from tabseq.errors import emit_warning
from tabseq.nn.ops import reference, single_step
from tabseq.nn.ops.cpu import functions as cpu_ops


@cache
def _load_cuda_ops(device: torch.device) -> ModuleType:
    # ROCm builds also call their devices "cuda", but the kernels assume NVIDIA's warps and registers.
    if torch.version.hip or not importlib.util.find_spec("triton"):
        return reference
    try:
        gpu_ops = import_module("tabseq.nn.ops.gpu.functions")
        gpu_ops.launch_test_kernel(device)
    except Exception as error:  # Triton has no common base class for a missing compiler, header or GPU feature
        emit_warning(f"Triton can't run on {device} ({error!s:.200}), so tabseq uses plain PyTorch, which is slower.")
        return reference
    return gpu_ops


def select_ops(tensor: Tensor) -> ModuleType:
    """A module with the functions that `reference.__all__` lists."""
    if torch.compiler.is_exporting():
        return single_step
    if tensor.is_cpu:
        return cpu_ops
    return _load_cuda_ops(tensor.device) if tensor.is_cuda else reference
