"""A pool of in-memory DuckDB databases, each leased to one caller at a time.

DuckDB's thread count, memory limit and spill directory belong to a database, so concurrent callers can't share one.
Starting a database costs more than a small call does, so idle ones are reused. They hold no tables and no files.
"""

import ctypes
import os
import shutil
import tempfile
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import duckdb
from joblib import cpu_count

from tabseq.io.temporary import TEMPORARY_PREFIX, translate_space_errors

MEMORY_MEGABYTES = 1000  # larger sorts spill to the temporary directory
MAX_THREADS = 8
MAX_IDLE_DATABASES = 8


@dataclass(eq=False)
class Database:
    connection: duckdb.DuckDBPyConnection
    limits: tuple[int, int] | None = None  # the thread count and the megabytes of memory


@dataclass(eq=False)
class Lease:
    database: Database
    connection: duckdb.DuckDBPyConnection  # owns the caller's temporary tables
    spill_directory: str
    thread_count: int
    thread_id: int = field(default_factory=threading.get_ident)

    def set_limits(self, thread_count: int, memory_megabytes: int) -> None:
        limits = (thread_count, memory_megabytes)
        if self not in _leases or self.database.limits == limits:  # a suspended scan can outlive its lease
            return
        self.database.limits = None  # unknown, if the statement is interrupted
        self.database.connection.execute(f"SET threads = {thread_count}; SET memory_limit = '{memory_megabytes}MB'")
        self.database.limits = limits


_idle_databases: deque[Database] = deque(maxlen=MAX_IDLE_DATABASES)
_leases: list[Lease] = []


def get_thread_count() -> int:
    """OMP_NUM_THREADS, which joblib's workers set, lists a count for each nesting level. An invalid one is ignored."""
    try:
        requested_count = int(os.environ.get("OMP_NUM_THREADS", "").split(",")[0])
    except ValueError:
        requested_count = 0
    return min(cpu_count(), MAX_THREADS, requested_count if requested_count > 0 else MAX_THREADS)


def get_current_lease() -> Lease:
    """The calling thread's innermost lease."""
    return [lease for lease in _leases.copy() if lease.thread_id == threading.get_ident()][-1]


@contextmanager
def lease_database() -> Iterator[Lease]:
    """A database for the caller alone, with default limits and a spill directory that is removed afterwards."""
    process_id = os.getpid()
    database = _acquire_database()
    with translate_space_errors():
        spill_directory = tempfile.mkdtemp(prefix=TEMPORARY_PREFIX)
    try:
        lease = Lease(database, database.connection.cursor(), spill_directory, get_thread_count())
        try:
            _leases.append(lease)
            lease.set_limits(lease.thread_count, MEMORY_MEGABYTES)
            database.connection.execute("SET temp_directory = ?", [spill_directory])
            lease.connection.execute("SET enable_progress_bar = false")
            yield lease
        finally:
            if lease in _leases:  # in a forked child, it is the parent's
                _leases.remove(lease)
                lease.connection.interrupt()  # after Ctrl-C, the query is still running
                lease.connection.close()
                _release_database(database)
    finally:
        if os.getpid() == process_id:
            shutil.rmtree(spill_directory, ignore_errors=True)


def _acquire_database() -> Database:
    with suppress(IndexError):
        return _idle_databases.pop()
    return Database(_start_database())


def _start_database() -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(
        config={
            "threads": get_thread_count(),
            "autoinstall_known_extensions": False,  # an install is a download
            "enable_external_file_cache": False,  # a log is read afresh each time
            "scheduler_process_partial": True,  # or Ctrl-C waits until the workers have finished their tasks
            # On a wide table these take minutes: one reorders our only join, and the other makes a join of each IN.
            "disabled_optimizers": "join_order,in_clause",
        }
    )
    return database.execute("SET GLOBAL TimeZone = 'UTC'")


def _release_database(database: Database) -> None:
    try:
        database.connection.execute("SET temp_directory = ''")
    except duckdb.Error:  # a database that has spilled can't change its directory
        database.connection.close()
    else:
        _idle_databases.append(database)


def _abandon_inherited_databases() -> None:
    """Never use or destroy the parent's databases, even at exit.

    Their destructors would join threads that a forked child doesn't have, and delete the parent's spill files.
    """
    ctypes.pythonapi.Py_IncRef(ctypes.py_object([*_idle_databases, *_leases]))
    _idle_databases.clear()
    _leases.clear()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_abandon_inherited_databases)
