"""Keeps the batches of a source that is parsed once and scanned several times."""

import io
import os
import tempfile
import threading
from functools import partial
from typing import IO

import polars as pl

from tabseq.io.readers.tables import FrameTable, LazyTable, RawTable
from tabseq.io.temporary import TEMPORARY_PREFIX, translate_space_errors

MAX_MEMORY_BYTES = 1 << 26


class Spool:
    """Holds batches in memory up to `MAX_MEMORY_BYTES`, and later ones in an unnamed temporary file."""

    def __init__(self) -> None:
        self.byte_count = 0
        self.file: IO[bytes] | None = None
        self.lock = threading.Lock()

    def store_batch(self, batch: pl.DataFrame) -> RawTable:
        # Polars' estimate leaves out the 16-byte view of each string.
        self.byte_count += int(batch.estimated_size()) + 16 * batch.height * batch.dtypes.count(pl.String())
        if self.byte_count <= MAX_MEMORY_BYTES:
            return FrameTable(batch)
        with translate_space_errors():
            if self.file is None:
                self.file = tempfile.TemporaryFile(prefix=TEMPORARY_PREFIX, buffering=0)  # noqa: SIM115
            byte_ranges = {column.name: self._write_column(self.file, column) for column in batch}
        return LazyTable(batch.schema, batch.height, partial(self._read_column, self.file, byte_ranges))

    def close(self) -> None:
        if self.file is not None:
            self.file.close()

    def _write_column(self, file: IO[bytes], column: pl.Series) -> tuple[int, int]:
        buffer = io.BytesIO()
        column.to_frame().write_ipc(buffer, compression="lz4")
        remaining = buffer.getbuffer()
        with self.lock:
            offset = file.seek(0, os.SEEK_END)
            while remaining:
                remaining = remaining[file.write(remaining) :]
        return offset, buffer.getbuffer().nbytes

    def _read_column(self, file: IO[bytes], byte_ranges: dict[str, tuple[int, int]], name: str) -> pl.Series:
        offset, size = byte_ranges[name]
        with self.lock:
            file.seek(offset)
            content = file.read(size)
        return pl.read_ipc(content).to_series()
