"""Reads the arguments that take one value or several."""

from collections.abc import Iterable, Set
from typing import TypeGuard

import numpy as np
import pyarrow as pa


def is_list_like(value: object) -> TypeGuard[Iterable]:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def list_values(values: object) -> list:
    """The items of a list, set, array, index or column. None has none, and any other value is one item."""
    if values is None:
        return []
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values.to_pylist()
    if isinstance(values, np.ndarray):
        return list(values.ravel())
    if not is_list_like(values):
        return [values]
    # A set's own order differs between processes.
    return sorted(values, key=str) if isinstance(values, Set) else list(values)


def list_column_names(labels: object) -> list[str]:
    """A pandas column may have any label, and is read under the label's text."""
    return [str(label) for label in list_values(labels)]
