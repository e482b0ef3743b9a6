"""Finds the files of a path, directory, glob or URL, with their formats and partition values."""

import fnmatch
import glob
import os
import re
from collections.abc import Sequence
from enum import StrEnum
from pathlib import PurePath
from urllib.parse import unquote

from tabseq.errors import InputError, emit_warning
from tabseq.io.paths import PARQUET_SUFFIXES, PathLike, expand_path, is_remote
from tabseq.io.readers.archives import COMPRESSION_SUFFIXES
from tabseq.io.readers.table_formats import check_plain_files
from tabseq.io.sql import open_connection, quote_literal


class FileFormat(StrEnum):
    PARQUET = "Parquet"
    CSV = "CSV"
    JSON = "JSON"
    ARROW = "Arrow"
    EXCEL = "Excel"
    ORC = "ORC"
    AVRO = "Avro"


SUFFIXES = {
    FileFormat.PARQUET: (*PARQUET_SUFFIXES, ".parq"),
    FileFormat.CSV: (".csv", ".tsv", ".txt"),
    FileFormat.JSON: (".jsonl", ".ndjson", ".json"),
    FileFormat.ARROW: (".feather", ".arrow", ".arrows", ".ipc"),
    FileFormat.EXCEL: (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    FileFormat.ORC: (".orc",),
    FileFormat.AVRO: (".avro",),
}
SIGNATURES = {
    b"PAR1\x15": FileFormat.PARQUET,
    b"ARROW1\0": FileFormat.ARROW,
    b"PK\x03\x04": FileFormat.EXCEL,
    b"\xd0\xcf\x11\xe0": FileFormat.EXCEL,
}
SIDECAR_SUFFIXES = (".json", ".txt")  # beside other data files, these are usually notes or metadata
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
WILDCARD = re.compile(r"[*?\[]")


def list_files(path: PathLike) -> list[str]:
    """The files that `path` names, in order. Those of a table format such as Delta Lake are refused."""
    name = expand_path(path)
    if is_remote(name):
        with open_connection() as connection:
            matches = connection.execute(f"FROM glob({quote_literal(name)})").fetchall()
        files = [file for (file,) in matches if not _is_hidden(file, name)]
    elif os.path.isdir(name):
        pattern = os.path.join(glob.escape(name), "**")
        candidates = _expand_glob(pattern, name)
        check_plain_files(path, candidates)
        files = _select_data_files(name, candidates)
    elif os.path.exists(name):
        return [name]
    elif WILDCARD.search(name):
        files = _expand_glob(name, name)
        check_plain_files(path, files)
    else:
        raise InputError(f"There is no file {name!r}.")
    if not files:
        raise InputError(
            f"No file matches {os.fspath(path)!r}. Check the path; a directory needs data files, such as *.parquet."
        )
    return files


def select_untyped_names(path: PathLike, names: Sequence[str]) -> list[str]:
    """The string columns, of `names`, whose type no schema declares: partition keys, and those of text formats."""
    files = list_files(path)
    formats = {
        (read_signature_format(file) if os.path.isfile(file) else None) or get_suffix_format(file) for file in files
    }
    if not formats <= {FileFormat.PARQUET, FileFormat.ARROW}:
        return list(names)
    partition_keys = {key for file in files for key in parse_partition_values(file)}
    return [name for name in names if name in partition_keys]


def get_suffix_format(file: PathLike) -> FileFormat | None:
    """The format that the file's name states, before any compression suffix."""
    path = PurePath(os.fspath(file).partition("?")[0] if is_remote(file) else file)
    suffix = (path.with_suffix("") if path.suffix.lower() in COMPRESSION_SUFFIXES else path).suffix.lower()
    return next((file_format for file_format, suffixes in SUFFIXES.items() if suffix in suffixes), None)


def read_signature_format(file: str) -> FileFormat | None:
    with open(file, "rb") as stream:
        head = stream.read(8)
    return next((file_format for signature, file_format in SIGNATURES.items() if head.startswith(signature)), None)


def parse_partition_values(file: str) -> dict[str, str | None]:
    """The values of the directories named `key=value`."""
    path = PurePath(file.partition("?")[0] if is_remote(file) else file)
    pairs = [part.split("=") for part in path.parent.parts if part.count("=") == 1]
    values = {unquote(key): None if value in ("", NULL_PARTITION) else unquote(value) for key, value in pairs if key}
    return dict(sorted(values.items()))


def _expand_glob(pattern: str, source: str) -> list[str]:
    matches = glob.glob(pattern, recursive=True)
    files = sorted(file for file in matches if os.path.isfile(file) and not _is_hidden(file, source))
    files_by_target = {
        os.path.realpath(file): file for file in reversed(files)
    }  # a link such as `latest` repeats files
    return sorted(files_by_target.values())


def _is_hidden(file: str, source: str) -> bool:
    """Whether a part of `file` that `source` doesn't spell out is hidden, or is Spark's metadata or Excel's lock."""
    prefixes = (".", "_", "~$")
    explicit_parts = [part for part in PurePath(source).parts if part.startswith(prefixes)]
    return any(
        part.startswith(prefixes)
        and not (part.startswith("_") and "=" in part)  # a partition key may start with an underscore
        and not any(part == explicit or fnmatch.fnmatchcase(part, explicit) for explicit in explicit_parts)
        for part in PurePath(file).parts
    )


def _select_data_files(directory: str, files: list[str]) -> list[str]:
    formats = {file: file_format for file in files if (file_format := _get_data_format(file))}
    data_files = [file for file in formats if not file.lower().endswith(SIDECAR_SUFFIXES)] or list(formats)
    examples = {formats[file]: file for file in data_files}
    if len(examples) > 1:
        first, second, *_ = examples.values()
        raise InputError(
            f"The directory {directory!r} has files of several formats, such as {first!r} and {second!r}. Give a glob "
            f"of those to read, such as {os.path.join(directory, '**', '*' + PurePath(first).suffix)!r}."
        )
    skipped_files = sorted(set(formats) - set(data_files))
    if skipped_files:
        emit_warning(
            f"Skipped {len(skipped_files)} .json or .txt files in {directory!r}, such as {skipped_files[0]!r}, as its "
            "other files have another suffix. Give a glob to choose the files to read."
        )
    return data_files


def _get_data_format(file: str) -> FileFormat | None:
    """Hive and Hadoop write part files without a suffix."""
    path = PurePath(file)
    if path.suffix and path.suffix.lower() not in COMPRESSION_SUFFIXES:
        return get_suffix_format(file)
    if not path.suffix and read_signature_format(file) == FileFormat.PARQUET:
        return FileFormat.PARQUET
    return get_suffix_format(file) or (FileFormat.CSV if path.name.startswith("part-") else None)
