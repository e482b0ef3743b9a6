"""Arrays that are memory-mapped from temporary files, so that they may be larger than memory."""

from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from typing import IO

import numpy as np

from tabseq.io.temporary import open_temporary_file

ALLOCATION_ROWS = 1 << 10


def concatenate_on_disk(batches: Iterable[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Concatenate the arrays of each name along their first axis. There must be at least one batch."""
    with ExitStack() as stack:
        files: dict[str, IO[bytes]] = {}
        row_counts: Counter[str] = Counter()
        for batch in batches:
            for name, array in batch.items():
                if name not in files:
                    files[name] = stack.enter_context(open_temporary_file())
                files[name].write(np.ascontiguousarray(array).data)
                row_counts[name] += len(array)
        return {
            name: _map_file(files[name], array.dtype, (row_counts[name], *array.shape[1:]))
            for name, array in batch.items()
        }


def allocate_on_disk(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Zeros. Writing them reports a full disk, which would otherwise kill the process at a later store."""
    zeros = np.zeros((ALLOCATION_ROWS, *shape[1:]), dtype)
    starts = range(0, max(shape[0], 1), ALLOCATION_ROWS)
    return concatenate_on_disk({"zeros": zeros[: shape[0] - start]} for start in starts)["zeros"]


def _map_file(file: IO[bytes], dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    if not all(shape):  # an empty file can't be mapped
        return np.empty(shape, dtype)
    return np.asarray(np.memmap(file, dtype, "r+", shape=shape))
