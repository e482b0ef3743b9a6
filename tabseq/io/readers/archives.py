"""Gives a local, uncompressed, seekable copy of a file that is remote, compressed or a pipe."""

import io
import lzma
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import PurePath
from typing import IO

import pyarrow as pa

from tabseq.errors import InputError
from tabseq.io.paths import is_remote
from tabseq.io.sql import fetch_first_row, open_connection, quote_literal
from tabseq.io.temporary import NO_SPACE_ERRNOS, TEMPORARY_PREFIX, translate_space_errors

ARROW_CODECS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2", ".lz4": "lz4"}
COMPRESSION_SUFFIXES = (*ARROW_CODECS, ".xz", ".zip")
BUFFER_BYTES = 1 << 20


@contextmanager
def open_local_copy(file: str) -> Iterator[str]:
    """The path of the copy, whose suffix is that of the content. A plain local file is its own copy."""
    name = PurePath(file.partition("?")[0] if is_remote(file) else file)
    suffix = name.suffix.lower()
    if os.path.isfile(file) and suffix not in COMPRESSION_SUFFIXES:
        yield file
        return
    with translate_space_errors(), tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX) as directory:
        with _download_file(file) if is_remote(file) else open(file, "rb") as source, ExitStack() as stack:
            stream = source
            try:
                if suffix in COMPRESSION_SUFFIXES:
                    stream, name = _decompress_stream(stream, name, stack)
                path = os.path.join(directory, "content" + name.suffix)
                with open(path, "wb") as copy:
                    shutil.copyfileobj(stream, copy, BUFFER_BYTES)
            except (OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
                if getattr(error, "errno", None) in NO_SPACE_ERRNOS:
                    raise
                raise InputError(
                    f"{file!r} is truncated or corrupt ({error}). Copy or export it again, or leave it out of the "
                    "source."
                ) from None
        yield path


def _download_file(url: str) -> IO[bytes]:
    with open_connection() as connection:
        (content,) = fetch_first_row(connection, f"SELECT content FROM read_blob({quote_literal(url)})")
    return io.BytesIO(content)


def _decompress_stream(stream: IO[bytes], name: PurePath, stack: ExitStack) -> tuple[IO[bytes], PurePath]:
    """The content and its name. Reading it to the end verifies it, which DuckDB's own decompression does not."""
    suffix = name.suffix.lower()
    if not stream.seek(0, os.SEEK_END):
        raise EOFError("the file is empty")
    stream.seek(0)
    if suffix in ARROW_CODECS:
        return stack.enter_context(pa.CompressedInputStream(stream, ARROW_CODECS[suffix])), name.with_suffix("")
    if suffix == ".xz":
        return stack.enter_context(lzma.open(stream)), name.with_suffix("")
    archive = stack.enter_context(zipfile.ZipFile(stream))
    members = [member for member in archive.namelist() if not member.endswith("/") and "__MACOSX" not in member]
    if len(members) != 1:
        raise InputError(f"{str(name)!r} has {len(members)} files, not one. Extract it, and give the directory.")
    return stack.enter_context(archive.open(members[0])), PurePath(members[0])
