"""DuckDB connections, and quoting that keeps users' text out of the grammar."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb

from tabseq.errors import InputError
from tabseq.io.databases import MEMORY_MEGABYTES, get_current_lease, lease_database
from tabseq.io.temporary import TemporarySpaceError

Connection = duckdb.DuckDBPyConnection
COLUMN_MEGABYTES = 6  # for each thread and column, which can't spill. Sorts fail at 3; this leaves a margin.


def quote_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def fetch_first_row(connection: Connection, query: str) -> tuple:
    return connection.execute(query).fetchall()[0]


@contextmanager
def open_connection() -> Iterator[Connection]:
    """A connection with temporary tables and limits of its own, whose errors about the data become `InputError`."""
    with lease_database() as lease, translate_errors(lease.spill_directory):
        yield lease.connection


@contextmanager
def translate_errors(spill_directory: str | None = None) -> Iterator[None]:
    """Raise DuckDB's errors about the data as `InputError`, and its interrupts as `KeyboardInterrupt`."""
    try:
        yield
    except Exception as error:
        translated = _translate_error(error, spill_directory)
        if translated is None:
            raise
        raise translated from None


def _translate_error(error: Exception, spill_directory: str | None) -> BaseException | None:
    """The exception to raise in place of one from DuckDB, or None to keep it."""
    message = str(error)
    reason = message.split("Error: ", 1)[-1].split("\n\n")[0]
    if _is_interrupt(error):
        return KeyboardInterrupt()
    # An error in the middle of a streamed result arrives through Arrow, as an OSError.
    is_about_spilling = spill_directory and (spill_directory in message or "max_temp_directory_size" in message)
    if isinstance(error, duckdb.Error | OSError) and is_about_spilling:
        return TemporarySpaceError(reason.splitlines()[0])
    if not isinstance(error, duckdb.Error):
        return None
    extension = re.search(r"\bINSTALL (\w+)", message)
    if extension and "extension" in message:
        return InputError(
            f"The source needs DuckDB's {extension[1]} extension, which tabseq does not download. Install it with "
            f"duckdb.install_extension({extension[1]!r}), or copy the data to a local file."
        )
    if isinstance(error, duckdb.InvalidInputException | duckdb.ConversionException | duckdb.IOException):
        return InputError(reason)
    if isinstance(error, duckdb.OutOfMemoryException):
        return InputError(
            f"DuckDB ran out of memory ({message.splitlines()[0]}). Give the log as Parquet with fewer columns or "
            "smaller row groups."
        )
    return None


def _is_interrupt(error: BaseException) -> bool:
    """DuckDB discards a signal handler's exception, or quotes it if it was raised in a callback. Numba chains it."""
    if isinstance(error, SystemError) and error.__cause__:
        return _is_interrupt(error.__cause__)
    if isinstance(error, duckdb.Error | OSError):
        return isinstance(error, duckdb.InterruptException) or "failed: KeyboardInterrupt:" in str(error)
    return isinstance(error, KeyboardInterrupt) or error.args == ("Query interrupted",)


@contextmanager
def reserve_column_memory(column_count: int) -> Iterator[None]:
    """A wide table gets fewer threads and, if even one would not fit, more memory.

    This changes only the innermost connection that the calling thread has open.
    """
    lease = get_current_lease()
    thread_megabytes = column_count * COLUMN_MEGABYTES
    if thread_megabytes * lease.thread_count <= MEMORY_MEGABYTES:
        yield
        return
    thread_count = max(MEMORY_MEGABYTES // thread_megabytes, 1)
    lease.set_limits(thread_count, max(MEMORY_MEGABYTES, thread_megabytes))
    yield
    # After an exception, the limits are left to the next lease, which sets its own.
    lease.set_limits(lease.thread_count, MEMORY_MEGABYTES)
