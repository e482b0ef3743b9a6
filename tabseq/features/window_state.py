"""State that holds events: an object array with one immutable buffer of float64 rows for each slot."""

from itertools import pairwise

import numpy as np

from tabseq.jit import compile_kernel


def create_buffers(slot_count: int) -> np.ndarray:
    return np.full(slot_count, b"", object)


def is_buffer_array(array: np.ndarray) -> bool:
    return array.dtype == object and all(isinstance(item, bytes) for item in array[:1])


def read_buffers(buffers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The concatenated values, and the offsets at which each buffer's start and the last ones end."""
    values = np.frombuffer(b"".join(buffers))
    byte_counts = np.fromiter(map(len, buffers), np.int64, len(buffers))
    return values, np.append(0, byte_counts.cumsum()) // values.itemsize


def split_into_buffers(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The inverse of `read_buffers`. `offsets` are along the first axis of `values`."""
    return np.array([values[start:end].tobytes() for start, end in pairwise(offsets.tolist())], object)


def prepend_buffers(buffers: np.ndarray, events: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Insert each buffer before its history's `events`. Also returns the offsets of the buffers, in events."""
    values, value_offsets = read_buffers(buffers)
    if not len(values):
        return events, value_offsets
    return _interleave_values(values, value_offsets, events, offsets), value_offsets // events.shape[1]


@compile_kernel()
def _interleave_values(
    values: np.ndarray, value_offsets: np.ndarray, events: np.ndarray, event_offsets: np.ndarray
) -> np.ndarray:
    new_values = events.ravel()
    new_offsets = event_offsets * events.shape[1]
    merged = np.empty(len(values) + len(new_values))
    for history in range(len(event_offsets) - 1):
        for index in range(value_offsets[history], value_offsets[history + 1]):
            merged[new_offsets[history] + index] = values[index]
        for index in range(new_offsets[history], new_offsets[history + 1]):
            merged[value_offsets[history + 1] + index] = new_values[index]
    return merged.reshape(-1, events.shape[1])
