"""Runs PyTorch tasks in parallel, each on one core or one CUDA stream, without changing the process's settings."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache

import torch

from tabseq.errors import InputError
from tabseq.parallel import TaskRunner

MAX_CUDA_WORKERS = 8

_thread_count_lock = threading.Lock()


def select_device(name: str | None) -> torch.device:
    """The device for an estimator's `device` argument. None selects the GPU, if there is one."""
    default_name = "cuda" if not name and torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name or default_name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise InputError(f"device={name!r} must be 'cpu', 'cuda' or 'cuda:N'.")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device={name!r}, but PyTorch finds no such GPU. Use 'cpu'.")
    return device


def get_thread_count() -> int:
    """PyTorch's thread count for the calling thread."""
    with _thread_count_lock:  # a thread's first call adopts the process-wide default
        return torch.get_num_threads()


def _initialize_worker() -> None:
    # torch.set_num_threads sets both this thread's count and the default for new threads, so another thread has to
    # restore the default.
    with _thread_count_lock:
        default_count = torch.get_num_threads()
        if default_count > 1:
            torch.set_num_threads(1)
            restorer = threading.Thread(target=torch.set_num_threads, args=(default_count,))
            restorer.start()
            restorer.join()
    torch.set_flush_denormal(True)  # vanishing gradients would otherwise hit the slow path for denormals


def create_thread_pool(worker_count: int) -> ThreadPoolExecutor:
    """A pool in each of whose workers PyTorch uses one core."""
    return ThreadPoolExecutor(worker_count, initializer=_initialize_worker)


@dataclass(frozen=True)
class TorchTaskRunner(TaskRunner):
    def create_pool(self, worker_count: int) -> ThreadPoolExecutor:
        return create_thread_pool(worker_count)

    def run_inline[T](self, tasks: Sequence[Callable[[], T]]) -> list[T]:
        with torch.autocast("cpu", enabled=False):  # as in a new thread
            return super().run_inline(tasks)


@cache
def _get_stream(device: torch.device, index: int) -> torch.cuda.Stream:
    """Streams are reused, since each gets its own cuBLAS workspace and its own cache of memory."""
    return torch.cuda.Stream(device)


@dataclass(frozen=True)
class CudaTaskRunner(TorchTaskRunner):
    device: torch.device

    def count_task_cores(self, index: int, task_count: int) -> int:
        return 1

    def run_tasks[T](self, tasks: Sequence[Callable[[], T]], cancelled: threading.Event | None = None) -> list[T]:
        torch.cuda.current_stream(self.device).synchronize()  # the tasks' streams read what the caller's wrote
        return super().run_tasks(tasks, cancelled)

    def run_inline[T](self, tasks: Sequence[Callable[[], T]]) -> list[T]:
        with torch.cuda.device(self.device), torch.autocast("cuda", enabled=False):
            return super().run_inline(tasks)

    def run_task[T](self, index: int, task: Callable[[], T]) -> T:
        with torch.cuda.device(self.device):
            stream = _get_stream(self.device, index % self.thread_count)
            with torch.cuda.stream(stream):
                result = task()
                stream.synchronize()
                return result


def create_task_runner(device: torch.device) -> TaskRunner:
    """On the CPU, the runner has as many threads as PyTorch has in the calling thread."""
    if device.type == "cuda":
        return CudaTaskRunner(MAX_CUDA_WORKERS, device)
    return TorchTaskRunner(get_thread_count())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_thread_count_lock.acquire,
        after_in_parent=_thread_count_lock.release,
        after_in_child=_thread_count_lock.release,
    )
