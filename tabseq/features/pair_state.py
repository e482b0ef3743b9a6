"""State for each (history, category) pair that occurs.

An object array holds one `PairTable` for each slot. A table is replaced, never modified, so a copy of the array is an
independent copy of the state, and an update copies the accumulators of only the pairs that it changes.
"""

from collections.abc import Iterable
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

type PairTable = dict[int, bytes]  # by category key, the pair's accumulators as float64


class Pairs(NamedTuple):
    """Each array has one row for each pair. The pairs of one slot are consecutive."""

    slots: np.ndarray
    keys: np.ndarray
    accumulators: np.ndarray  # (pair, field)


def create_tables(slot_count: int) -> np.ndarray:
    return np.full(slot_count, {}, object)


def is_table_array(array: np.ndarray) -> bool:
    return array.dtype == object


def _join_accumulators(accumulators: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(accumulators))


def read_accumulators(tables: np.ndarray, slots: np.ndarray, keys: np.ndarray, field_count: int) -> np.ndarray:
    """A new array of shape (pair, field), with zeros for a pair that has not occurred."""
    accumulators = np.zeros((len(keys), field_count))
    pair_tables = tables[slots]
    indices = np.flatnonzero(pair_tables)  # the loop skips the pairs of empty tables
    zeros = bytes(accumulators.itemsize * field_count)
    stored = (table.get(key, zeros) for table, key in zip(pair_tables[indices], keys[indices].tolist(), strict=True))
    accumulators[indices] = _join_accumulators(stored).reshape(-1, field_count)
    return accumulators


def write_pairs(tables: np.ndarray, pairs: Pairs) -> None:
    """Replace the table of each of `pairs.slots` with one that also has these pairs."""
    items = zip(pairs.keys.tolist(), map(np.ndarray.tobytes, pairs.accumulators), strict=True)
    starts = np.flatnonzero(np.diff(pairs.slots, prepend=-1))
    pair_counts = np.diff(starts, append=len(pairs.slots))
    for slot, pair_count in zip(pairs.slots[starts].tolist(), pair_counts.tolist(), strict=True):
        tables[slot] = tables[slot] | dict(islice(items, pair_count))


def flatten_tables(tables: np.ndarray) -> Pairs:
    """The inverse of `write_pairs` on empty tables."""
    slots = np.repeat(np.arange(len(tables)), np.fromiter(map(len, tables), np.int64))
    keys = np.fromiter(chain.from_iterable(tables), np.int64)
    fields = _join_accumulators(chain.from_iterable(map(dict.values, tables)))
    return Pairs(slots, keys, fields.reshape(len(keys), -1 if len(keys) else 0))
