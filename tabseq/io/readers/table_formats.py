"""Refuses the files of table formats, which would be read without an error, but with deleted rows."""

import os
from collections.abc import Iterable
from pathlib import Path

from tabseq.errors import InputError
from tabseq.io.paths import PathLike, expand_path, is_remote

# Patterns below a table's root directory. These formats keep deleted rows on disk, and list the live ones elsewhere.
TABLE_FORMAT_MARKERS = {
    "_delta_log": "Delta Lake",
    "metadata/v[0-9]*.metadata.json": "Iceberg",
    "metadata/[0-9]*-*.metadata.json": "Iceberg",
    ".hoodie": "Hudi",
    "snapshot/snapshot-[0-9]*": "Paimon",
}


def check_plain_files(source: PathLike, files: Iterable[str]) -> None:
    """Refuse a directory or glob `source` if any of its `files` belongs to a table format such as Delta Lake."""
    parents = {Path(expand_path(file)).parent for file in files if not is_remote(file)}
    resolved_parents = {parent.resolve() for parent in parents}
    directories = resolved_parents.union(*(parent.parents for parent in resolved_parents))
    for directory in sorted(directories):
        for pattern, table_format in TABLE_FORMAT_MARKERS.items():
            if any(directory.glob(pattern)):
                raise InputError(
                    f"{os.fspath(source)!r} includes files of the {table_format} table {str(directory)!r}, which may "
                    f"hold deleted or replaced rows. Read the table with a {table_format} reader and pass the frame "
                    "or DuckDB relation, or export its current version to Parquet."
                )
