"""Protects existing files: an output replaces one only when it is complete, and never changes an input."""

import os
import stat
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tabseq.errors import InputError
from tabseq.io.overwrite import is_in_directory, is_same_file, matches_glob
from tabseq.io.paths import PathLike, expand_path
from tabseq.io.temporary import NO_SPACE_ERRNOS


@contextmanager
def replace_atomically(path: PathLike) -> Iterator[Path]:
    """A temporary file beside `path`, which is renamed to `path` if the block succeeds."""
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"Can't write {os.fspath(path)!r}: it is not a plain file. Give a file's name.")
    if not target.parent.is_dir():
        raise InputError(f"Can't write {os.fspath(path)!r}: there is no directory {str(target.parent)!r}. Create it.")
    temporary_path = target.with_name(f".tabseq-{uuid.uuid4().hex}.tmp")
    try:
        _create_temporary_file(temporary_path, target)
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            _copy_permissions(target, temporary_path)
        temporary_path.replace(target)
    except OSError as error:
        if error.errno not in NO_SPACE_ERRNOS:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        temporary_path.unlink(missing_ok=True)


def _create_temporary_file(temporary_path: Path, target: Path) -> None:
    """The replacement of an existing file is private until it is complete. A new file gets the umask's mode."""
    try:
        temporary_path.touch(0o600 if target.exists() else 0o666, exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target)) from None


def _copy_permissions(target: Path, temporary_path: Path) -> None:
    status = target.stat()
    mode = status.st_mode
    if temporary_path.stat().st_gid != status.st_gid:
        try:
            os.chown(temporary_path, -1, status.st_gid)
        except PermissionError:  # the group's permissions must not pass to another group
            mode &= ~stat.S_IRWXG
    temporary_path.chmod(mode)


def check_output_path(path: PathLike, inputs: Iterable[PathLike | None]) -> None:
    """Refuse an output `path` that would replace one of `inputs`, or become part of a directory or glob among them."""
    output_path = Path(path).expanduser()
    for source in filter(None, inputs):
        source_path = Path(expand_path(source))
        if is_same_file(output_path, source_path):
            raise InputError(
                f"{str(path)!r} is named twice, and writing it would destroy {os.fspath(source)!r}. Choose a new name."
            )
        if source_path.is_dir() and is_in_directory(output_path, source_path):
            raise InputError(
                f"The output {str(path)!r} is in the input directory {os.fspath(source)!r}, so writing it would "
                "change the input. Choose a path outside that directory."
            )
        if not source_path.exists() and matches_glob(output_path, source_path):
            raise InputError(
                f"The output {str(path)!r} matches the input pattern {os.fspath(source)!r}, so writing it would "
                "change the input. Choose a path that the pattern does not match."
            )
