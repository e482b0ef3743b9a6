"""Decides whether writing a file would change what a source path reads."""

import fnmatch
import os
from pathlib import Path

from tabseq.io.paths import PathLike


def is_same_file(first: PathLike, second: PathLike) -> bool:
    """Either path may be absent. `samefile` covers hard links and case-insensitive file systems."""
    if os.path.exists(first) and os.path.exists(second):
        return os.path.samefile(first, second)
    return os.path.realpath(first) == os.path.realpath(second)


def is_in_directory(output_path: Path, directory: Path) -> bool:
    """Whether `output_path` is below `directory`, or is the target of a link that is."""
    if any(is_same_file(parent, directory) for parent in output_path.resolve().parents):
        return True
    return any(is_same_file(entry, output_path) for entry in directory.rglob("*"))


def matches_glob(output_path: Path, pattern: Path) -> bool:
    """Whether `pattern` matches `output_path` under any of its names, now or once the file exists."""
    if pattern.name == "**":
        pattern /= "*"
    if any(is_same_file(entry, output_path) for entry in _expand_glob(pattern)):
        return True
    target = output_path.resolve()
    if not fnmatch.fnmatch(target.name, pattern.name):
        return False
    return any(is_same_file(directory, target.parent) for directory in _expand_glob(pattern.parent))


def _expand_glob(pattern: Path) -> list[Path]:
    """The matches of a pattern. A relative one starts in the working directory, whose name is not a pattern."""
    root = Path(pattern.anchor)
    return [root] if pattern == root else list(root.glob(str(pattern.relative_to(root))))
