"""Restores X's order through a temporary file, so that only one batch of features is ever in memory."""

from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np
from numpy.typing import DTypeLike

from tabseq.io.temporary import open_temporary_file
from tabseq.sequences.blocks import FEATURES, gather_blocks

type PositionedFeatures = Iterable[tuple[np.ndarray, np.ndarray]]  # positions in X with their rows, in any order

MAX_BATCH_CELLS = 1 << 23


def iterate_ordered_batches(
    parts: PositionedFeatures, row_count: int, width: int, dtype: DTypeLike = np.float32
) -> Iterator[tuple[slice, np.ndarray]]:
    """Consecutive slices of X with their features. There is always at least one."""
    batch_size = max(1, MAX_BATCH_CELLS // width)
    if row_count <= batch_size:
        blocks = ((positions, {FEATURES: features}) for positions, features in parts)
        yield slice(row_count), gather_blocks(blocks, row_count, {FEATURES: width})[FEATURES]
        return
    record_dtype = np.dtype([("position", np.int64), ("features", dtype, (width,))])
    with open_temporary_file() as file:
        _write_records(file, parts, record_dtype, row_count, batch_size)
        file.seek(0)
        for start in range(0, row_count, batch_size):
            records = np.frombuffer(file.read(batch_size * record_dtype.itemsize), record_dtype)
            yield slice(start, start + batch_size), records["features"][np.argsort(records["position"])]


def _write_records(
    file: IO[bytes], parts: PositionedFeatures, record_dtype: np.dtype, row_count: int, batch_size: int
) -> None:
    """Each batch has its own region of the file, to which its records are appended in their order of arrival."""
    write_offsets = np.arange(0, row_count, batch_size)  # per batch, in records
    for positions, features in parts:
        order = np.argsort(positions)
        records = np.empty(len(order), record_dtype)
        records["position"] = positions[order]
        records["features"] = features[order]
        batches, starts = np.unique(records["position"] // batch_size, return_index=True)
        # Without records, `split` still returns one array.
        for batch, batch_records in zip(batches, np.split(records, starts[1:]), strict=False):
            file.seek(write_offsets[batch] * record_dtype.itemsize)
            file.write(batch_records.tobytes())
            write_offsets[batch] += len(batch_records)
