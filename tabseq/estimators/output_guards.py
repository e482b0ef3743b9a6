"""Checks that keep `save` and `write` from replacing an input, also one whose path is not known."""

import glob
import os
import re
import zipfile
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path

import duckdb
import polars as pl

from tabseq.errors import InputError
from tabseq.io.events import Events, Logs, get_named_logs
from tabseq.io.files import check_output_path
from tabseq.io.names import match_name
from tabseq.io.paths import is_parquet
from tabseq.io.readers.listing import get_suffix_format
from tabseq.io.sql import open_connection
from tabseq.persistence import archive

# The types of a file's content, as error messages name them.
MODEL = "a model"
STREAM_STATE = "a stream's state"
TABLE = "a table"
TABLE_SIGNATURES = (b"PAR1", b"\x1f\x8b", b"\x28\xb5\x2f\xfd")  # Parquet, gzip and Zstandard
HEADER_BYTES = 1 << 16


def list_source_paths(events: object) -> list[str]:
    """Return the absolute paths, globs and URLs of an `Events` and its lookups, a bare source, or a dict of either."""
    if isinstance(events, Mapping):
        return [path for log in events.values() for path in list_source_paths(log)]
    if isinstance(events, Events):
        return [*list_source_paths(events.source), *list_source_paths(events.lookups)]
    if not isinstance(events, str | os.PathLike):
        return []
    path = os.path.expanduser(events)
    return [path if "://" in path else str(Path(path).absolute())]


def check_save_path(path: str | os.PathLike, content_type: str, input_paths: Collection[str]) -> None:
    """Refuse to save `content_type` over one of `input_paths`, over a table, or over the other type of saved file.

    The content is examined because a lazy frame, a relation or an earlier process may have read any file.
    """
    # A directory is read as its data files, so a saved file of another name can lie beside them.
    is_data_name = get_suffix_format(path) is not None
    check_output_path(path, [source for source in input_paths if is_data_name or not os.path.isdir(source)])
    existing_type = _detect_content_type(Path(path).expanduser())
    if existing_type not in (None, content_type):
        raise InputError(
            f"path={os.fspath(path)!r} holds {existing_type}, which saving {content_type} would destroy. "
            "Choose another path, or delete the file first."
        )


def _detect_content_type(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        header = file.read(HEADER_BYTES)
    is_delimited_text = b"\0" not in header and re.search(rb"[,;|\t]", header) and re.search(rb"[\r\n]", header)
    if header.startswith(TABLE_SIGNATURES) or is_delimited_text:
        return TABLE
    try:
        return STREAM_STATE if archive.holds_stream_state(path) else MODEL
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError):  # a damaged file may be replaced
        return None


def check_lazy_sources(path: Path, events: Logs, feature_names: Collection[str]) -> None:
    """Refuse to write features over a table that a lazy frame or a relation in `events` may read.

    Neither exposes its paths, so a log is recognised by having its key columns and none of `feature_names`.
    """
    lazy_sources = [source for log in get_named_logs(events).values() for source in _list_lazy_sources(log, "the log")]
    column_names = _read_column_names(path.expanduser()) if lazy_sources else []
    if set(column_names) & set(feature_names):
        return
    for label, source, key_names in lazy_sources:
        if all(match_name(name, column_names) for name in key_names):
            raise InputError(
                f"path={str(path)!r} has {label}'s columns {' and '.join(map(repr, key_names))} and no features, so it "
                f"may be what {label}'s {type(source).__name__} reads. Choose another path, or delete the file first."
            )


def _list_lazy_sources(log: Events, label: str) -> list[tuple[str, object, list[str]]]:
    """The label, the source and the key columns of each lazy frame or relation that `log` reads."""
    own_key_names = [name for name in (*log.key.log_columns, log.time) if not log.is_lookup_column(name)]
    sources: list[tuple[str, object, list[str]]] = [(label, log.source, own_key_names)]
    for column, source in log.lookups.items():
        if isinstance(source, Events):
            sources += _list_lazy_sources(source, "a lookup")
        else:
            sources.append(("a lookup", source, [column.rpartition(".")[2]]))
    return [item for item in sources if isinstance(item[1], pl.LazyFrame | duckdb.DuckDBPyRelation)]


def _read_column_names(path: Path) -> list[str]:
    if not path.is_file():
        return []
    with open_connection() as connection:
        read_file = connection.read_parquet if is_parquet(path) else connection.read_csv
        try:
            return read_file(glob.escape(str(path))).columns
        except duckdb.Error:  # a file that can't be read is not a source
            return []
