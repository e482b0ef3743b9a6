"""Makes public calls work in a forked child.

Polars starts one thread pool for each process and can't restart it, so it hangs in a child that is forked after it
has been used. There, each call is pickled and run in a freshly started worker process instead.
"""

import io
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import wraps
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle
import polars as pl

MUTATING_METHODS = ("__init__", "fit", "fit_transform", "partial_fit", "update", "reset")


@dataclass
class _ProcessState:
    has_used_polars: bool = False
    has_lost_polars_threads: bool = False
    worker: "_Worker | None" = None
    lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass(frozen=True)
class _Call:
    function: Callable
    arguments: tuple
    keywords: dict[str, Any]
    working_directory: str
    sklearn_config: dict[str, Any]


@dataclass
class _Outcome:
    result: Any = None
    error: Exception | None = None
    warnings: list[Warning | str] = field(default_factory=list)
    changed_object: Any = None


_state = _ProcessState()


def _reset_after_fork() -> None:
    global _state
    if _state.worker:  # it belongs to the parent
        _state.worker.connection.close()
    _state = _ProcessState(_state.has_used_polars, has_lost_polars_threads=_state.has_used_polars)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


def make_fork_safe[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Decorates a public function or method."""

    @wraps(function)
    def call_function(*args: P.args, **kwargs: P.kwargs) -> T:
        if _state.has_lost_polars_threads:
            return _call_in_worker(call_function, args, kwargs)
        _state.has_used_polars = True
        return function(*args, **kwargs)

    return call_function


def _call_in_worker(function: Callable, arguments: tuple, keywords: dict[str, Any]) -> Any:
    import sklearn

    with _state.lock:  # until the changes are copied, since another thread's call may read the same object
        request = _serialize_value(_Call(function, arguments, keywords, os.getcwd(), sklearn.get_config()))
        worker = _state.worker or _Worker()
        _state.worker = None  # after an interrupt, its reply would answer the next call
        outcome = worker.send_request(request)
        _state.worker = worker
        for warning in outcome.warnings:
            warnings.warn(warning, stacklevel=3)
        if outcome.error:
            raise outcome.error
        if outcome.changed_object is None:
            return outcome.result
        _copy_changes(outcome.changed_object, arguments[0])
    return arguments[0] if outcome.result is outcome.changed_object else outcome.result


def _copy_changes(source: object, target: object) -> None:
    """Copy fitted, private and new attributes. The constructor's arguments keep their identity."""
    for name, value in vars(source).items():
        if name.endswith("_") or name.startswith("_") or name not in vars(target):
            vars(target)[name] = value


class _Worker:
    """It is not a `multiprocessing.Process`, which the daemonic workers of a `Pool` may not start."""

    def __init__(self) -> None:
        self.connection, worker_end = Pipe()
        with worker_end:
            command = [sys.executable, "-c", f"import {__name__} as m; m.serve_calls({worker_end.fileno()})"]
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
            self.process = subprocess.Popen(command, env=environment, pass_fds=[worker_end.fileno()])

    def send_request(self, request: bytes) -> _Outcome:
        try:
            self.connection.send_bytes(request)
            while not self.connection.poll(0.1):  # Polars' SIGINT handler would restart a blocking read
                pass
            return pickle.loads(self.connection.recv_bytes())
        except BaseException:
            self.process.send_signal(signal.SIGINT)  # it removes its temporary files
            self.connection.close()
            self.process.wait()
            raise


class _Pickler(cloudpickle.Pickler):
    """Polars' own pickling merges chunks in its thread pool, so each chunk is pickled by itself."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, pl.DataFrame) and max(value.n_chunks("all"), default=0) > 1:
            return pl.DataFrame, (value.get_columns(),)
        if isinstance(value, pl.Series) and value.n_chunks() > 1:
            return pl.concat, (value.get_chunks(),)
        return super().reducer_override(value)


def _serialize_value(value: object) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()


def serve_calls(file_descriptor: int) -> None:
    """The worker's main loop. It ends when the forked child does."""
    with Connection(file_descriptor) as connection, suppress(EOFError, KeyboardInterrupt):
        while True:
            connection.send_bytes(_serialize_value(_run_call(pickle.loads(connection.recv_bytes()))))


def _run_call(call: _Call) -> _Outcome:
    import sklearn

    outcome = _Outcome()
    with warnings.catch_warnings(record=True) as records, sklearn.config_context(**call.sklearn_config):
        try:
            os.chdir(call.working_directory)
            outcome.result = call.function(*call.arguments, **call.keywords)
            if call.function.__name__ in MUTATING_METHODS:
                outcome.changed_object = call.arguments[0]
        except Exception as error:
            error.add_note(f"In the worker process:\n{traceback.format_exc()}")
            outcome.error = error
    outcome.warnings = [record.message for record in records]
    return outcome
