"""Runs independent tasks in threads, within a time budget and behind a progress bar."""

import math
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from time import monotonic

from rich.console import Console
from rich.progress import Progress
from threadpoolctl import ThreadpoolController

POLL_SECONDS = 0.1
MAX_INLINE_SIZE = 256  # steps and rows; with so few, tasks mostly hold the GIL, and threads only add their start-up
OMP_PAUSE_SOFT = 1  # omp_pause_soft of the OpenMP 5.0 specification


class TimeBudget:
    """One task's time limit, number of cores and progress bar."""

    def __init__(
        self, seconds: float, core_count: int, cancelled: threading.Event, show_progress: Callable[[float], None]
    ) -> None:
        self.seconds = seconds
        self.core_count = core_count
        self.cancelled = cancelled
        self.show_progress = show_progress
        self.start_time = monotonic()

    def report_progress(self, completed_fraction: float) -> bool:
        """Update the progress bar, and return whether the task may continue."""
        elapsed_fraction = (monotonic() - self.start_time) / max(self.seconds, 1e-9)
        self.show_progress(max(completed_fraction, elapsed_fraction))
        return elapsed_fraction < 1 and not self.cancelled.is_set()


@dataclass(frozen=True)
class TaskRunner:
    """Threads within one small batch hardly help, so each task gets a thread of its own."""

    thread_count: int

    def create_pool(self, worker_count: int) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(worker_count)

    def run_task[T](self, index: int, task: Callable[[], T]) -> T:
        """Called in a worker thread."""
        return task()

    def run_sized_tasks[T](self, tasks: Sequence[Callable[[], T]], size: int) -> list[T]:
        """`run_tasks` for tasks that each read `size` steps and rows. Small ones run in the calling thread."""
        return self.run_inline(tasks) if size <= MAX_INLINE_SIZE else self.run_tasks(tasks)

    def run_inline[T](self, tasks: Sequence[Callable[[], T]]) -> list[T]:
        return [task() for task in tasks]

    def count_workers(self, task_count: int) -> int:
        return max(1, min(task_count, self.thread_count))

    def count_task_cores(self, index: int, task_count: int) -> int:
        """The tasks of an incomplete last round share all cores, as the others would be idle."""
        last_round_size = task_count % self.thread_count
        return self.thread_count // last_round_size if index >= task_count - last_round_size else 1

    def run_tasks[T](self, tasks: Sequence[Callable[[], T]], cancelled: threading.Event | None = None) -> list[T]:
        """After an error or Ctrl-C, `cancelled` is set, so that the running tasks can stop."""
        pool = self.create_pool(self.count_workers(len(tasks)))
        try:
            return _wait_for_results([pool.submit(self.run_task, index, task) for index, task in enumerate(tasks)])
        finally:
            if cancelled:
                cancelled.set()
            pool.shutdown(cancel_futures=True)

    def run_within_budget[T](
        self, tasks: Mapping[str, Callable[[TimeBudget], T]], max_seconds: float | None, verbose: bool
    ) -> dict[str, T]:
        """Each task gets an equal part of the seconds that remain when it starts."""
        deadline = monotonic() + (math.inf if max_seconds is None else max_seconds)
        cancelled = threading.Event()
        console = Console(stderr=True)
        progress = Progress(console=console, transient=True, disable=not (verbose and console.is_terminal))

        def run_with_budget(index: int, name: str) -> T:
            bar = progress.add_task(name, total=1)
            remaining_rounds = math.ceil((len(tasks) - index) / self.count_workers(len(tasks)))
            budget = TimeBudget(
                seconds=(deadline - monotonic()) / remaining_rounds,
                core_count=self.count_task_cores(index, len(tasks)),
                cancelled=cancelled,
                show_progress=lambda fraction: progress.update(bar, completed=fraction),
            )
            result = tasks[name](budget)
            budget.show_progress(1)
            return result

        with progress:
            results = self.run_tasks([partial(run_with_budget, *item) for item in enumerate(tasks)], cancelled)
        return dict(zip(tasks, results, strict=True))


def _wait_for_results[T](futures: Sequence[Future[T]]) -> list[T]:
    """Raises as soon as any future fails, or on Ctrl-C."""
    while True:
        # Polars installs its SIGINT handler with SA_RESTART, so a wait without a timeout would ignore Ctrl-C.
        done, pending = wait(futures, POLL_SECONDS, FIRST_EXCEPTION)
        results = [future.result() for future in futures if future in done]
        if not pending:
            return results


def _release_openmp_threads() -> None:
    """In a forked child, GNU OpenMP would wait forever for the parent's threads. It restarts them when needed."""
    for library in ThreadpoolController().select(prefix="libgomp").lib_controllers:
        library.dynlib.omp_pause_resource_all(OMP_PAUSE_SOFT)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_release_openmp_threads)
