"""Launches a Triton kernel safely from any thread."""

import threading
from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

# Triton compiles and loads a kernel on first use without a lock, so a second thread could launch it half loaded.
# A launch only enqueues work, so kernels on different streams still overlap.
_launch_lock = threading.Lock()


class Kernel(Protocol):
    def __getitem__(self, grid: tuple[int, ...], /) -> Callable[..., object]: ...


def launch_kernel(kernel: Kernel, grid: tuple[int, ...], *args: object, **options: object) -> None:
    """Enqueue `kernel` on this thread's stream. Strided tensors are copied, so outputs must be contiguous."""
    contiguous_args = [arg.contiguous() if isinstance(arg, Tensor) else arg for arg in args]
    if all(grid):
        with _launch_lock, torch.cuda.device_of(args[0]):
            kernel[grid](*contiguous_args, **options)
