"""Finds each event's entity among those of X, and whether one of its rows may see the event."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from tabseq.jit import compile_kernel

UNKNOWN_ENTITY = -1
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 divided by the golden ratio
_INT64_TYPES = (pl.Int64, pl.Int32, pl.Int16, pl.Int8, pl.UInt32, pl.UInt16, pl.UInt8)


class _Keys(NamedTuple):
    """128 bits for each id: an integer twice, or two independent hashes of a text."""

    first: np.ndarray
    second: np.ndarray


def fits_int64(dtype: pl.DataType) -> bool:
    return dtype in _INT64_TYPES


def _make_keys(ids: pl.Series) -> _Keys:
    if ids.dtype == pl.String:
        return _Keys(*(ids.hash(seed).to_numpy(writable=True) for seed in (1, 2)))
    integers = ids.cast(pl.Int64).to_numpy(writable=True).view(np.uint64)
    return _Keys(integers, integers)


@compile_kernel()
def _find_slot(table: np.ndarray, first: np.uint64, second: np.uint64) -> int:
    """Linear probing. A row of `table` holds a key, and one more than its entity's number, or zero if it is empty."""
    mask = len(table) - 1
    slot = np.int64((first * _HASH_MULTIPLIER) >> np.uint64(32)) & mask
    while table[slot, 2] and (table[slot, 0] != first or table[slot, 1] != second):
        slot = (slot + 1) & mask
    return int(slot)


@compile_kernel()
def _insert_keys(table: np.ndarray, first: np.ndarray, second: np.ndarray, entities: np.ndarray) -> None:
    for index in range(len(entities)):
        slot = _find_slot(table, first[index], second[index])
        table[slot, 0] = first[index]
        table[slot, 1] = second[index]
        table[slot, 2] = entities[index] + 1


@compile_kernel()
def _look_up_keys(table: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    entities = np.empty(len(first), np.int64)
    for index in range(len(entities)):
        entities[index] = np.int64(table[_find_slot(table, first[index], second[index]), 2]) - 1
    return entities


def _build_table(ids: pl.Series, entities: np.ndarray) -> np.ndarray:
    """Unlike a join's, this hash table is built once for all batches. It is at most half full."""
    table = np.zeros((2 << len(ids).bit_length(), 3), np.uint64)
    _insert_keys(table, *_make_keys(ids), entities)
    return table


class IdIndex:
    """Finds ids among the distinct text `ids`."""

    def __init__(self, ids: pl.Series) -> None:
        self._ids = ids

    @cached_property
    def _text_table(self) -> np.ndarray:
        return _build_table(self._ids, np.arange(len(self._ids)))

    @cached_property
    def _integer_table(self) -> np.ndarray:
        """Of the ids that are an integer's text, which `007` is not."""
        integers = self._ids.cast(pl.Int64, strict=False)
        is_integer = (integers.cast(pl.String) == self._ids).fill_null(False)
        return _build_table(integers.filter(is_integer), np.flatnonzero(is_integer.to_numpy()))

    def number_entities(self, ids: pl.Series) -> np.ndarray:
        """The index of each id, or `UNKNOWN_ENTITY`. `ids` holds text or integers, and no nulls."""
        table = self._text_table if ids.dtype == pl.String else self._integer_table
        return _look_up_keys(table, *_make_keys(ids))

    def contains_any_id(self, ids: pl.Series) -> bool:
        return bool((self.number_entities(ids) != UNKNOWN_ENTITY).any())


class EntityCutoffs(IdIndex):
    """For each of the text `ids`, the first time and order that none of its rows may see."""

    def __init__(self, ids: pl.Series, times: np.ndarray, orders: np.ndarray) -> None:
        super().__init__(ids)
        self._times = np.append(times, -np.inf)  # `UNKNOWN_ENTITY` selects the last item
        self._orders = np.append(orders, -np.inf)

    def find_visible_events(self, entities: np.ndarray, times: np.ndarray, orders: np.ndarray) -> np.ndarray:
        """A mask."""
        cutoffs = self._times[entities]
        is_visible = times < cutoffs
        ties = np.flatnonzero(times == cutoffs)
        is_visible[ties] = orders[ties] < self._orders[entities[ties]]
        return is_visible
