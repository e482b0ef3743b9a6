"""What a source path means: its format, its local name, and whether it is remote."""

import os
from typing import TypeGuard

type PathLike = str | os.PathLike

PARQUET_SUFFIXES = (".parquet", ".pq")


def is_path(source: object) -> TypeGuard[PathLike]:
    return isinstance(source, str | os.PathLike)


def is_parquet(path: PathLike) -> bool:
    """By its suffix. A directory counts as Parquet, although its files may have any format."""
    return os.path.isdir(expand_path(path)) or os.fspath(path).lower().endswith(PARQUET_SUFFIXES)


def is_remote(path: PathLike) -> bool:
    return "://" in expand_path(path)


def expand_path(path: PathLike) -> str:
    """Expand `~`, and turn a `file://` URL into the path that DuckDB reads for it."""
    name = os.fspath(path)
    if name.startswith(("file:///", "file://localhost/")):
        return name.removeprefix("file://").removeprefix("localhost")
    return os.path.expanduser(name)


def escape_glob(name: str) -> str:
    """DuckDB takes every path as a glob, so the wildcards in the name of a real file are escaped."""
    if "://" in name:
        return name
    return "".join(f"[{character}]" if character in "*?[" else character for character in name)
