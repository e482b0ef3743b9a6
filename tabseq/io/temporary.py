"""Temporary files, with errors that name the directory when it is full."""

import errno
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

TEMPORARY_PREFIX = "tabseq-"
NO_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class TemporarySpaceError(OSError):
    """A write to the temporary directory failed. The argument is the reason that the system or DuckDB gave."""

    def __str__(self) -> str:
        return (
            f"Can't write to the temporary directory {tempfile.gettempdir()!r}: {self.args[0]}. Free space there, "
            "or set TMPDIR to a directory with more."
        )


@contextmanager
def translate_space_errors() -> Iterator[None]:
    """For a block that writes only to the temporary directory."""
    try:
        yield
    except OSError as error:
        if error.errno not in NO_SPACE_ERRNOS:
            raise
        raise TemporarySpaceError(error.strerror) from error


@contextmanager
def open_temporary_file() -> Iterator[IO[bytes]]:
    """An unnamed file. Write with its `write` method, as NumPy's `tofile` raises errors without an errno."""
    with translate_space_errors(), tempfile.TemporaryFile(prefix=TEMPORARY_PREFIX) as file:
        yield file
