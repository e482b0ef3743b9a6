"""Sorts by entity number and time, in linear time where each entity's times are in order, as in most logs."""

import numpy as np

from tabseq.jit import compile_kernel


def argsort_by_entity(entities: np.ndarray, *keys: np.ndarray) -> np.ndarray:
    """The stable order by `entities`, which are numbered from 0, and then by each of the float64 `keys`."""
    offsets = np.append(0, np.bincount(entities).cumsum())
    order = _group_by_entity(entities, offsets)
    for key in reversed(keys):
        _sort_groups(order, offsets, key)
    return order


@compile_kernel()
def _group_by_entity(entities: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    order = np.empty(len(entities), np.int64)
    next_indices = offsets.copy()
    for index, entity in enumerate(entities):
        order[next_indices[entity]] = index
        next_indices[entity] += 1
    return order


@compile_kernel()
def _sort_groups(order: np.ndarray, offsets: np.ndarray, key: np.ndarray) -> None:
    """Sort each group of `order` by `key`, stably and in place."""
    for group in range(len(offsets) - 1):
        indices = order[offsets[group] : offsets[group + 1]]
        for index in range(1, len(indices)):
            if key[indices[index]] < key[indices[index - 1]]:
                indices[:] = indices[np.argsort(key[indices], kind="mergesort")]
                break
