"""The columns of a scanned batch of events, as arrays."""

import numpy as np
import polars as pl

from tabseq.io.columns import KEYS


def get_key_arrays(events: pl.DataFrame) -> list[np.ndarray]:
    """The entity, the time and the order."""
    return [events[key].to_numpy() for key in KEYS]


def get_number_matrix(events: pl.DataFrame, names: list[str]) -> np.ndarray:
    if not names:
        return np.empty((len(events), 0))
    if len(events) == 1:  # a conversion in Polars' thread pool takes several times as long
        row = events.row(0, named=True)
        return np.array([[row[name] for name in names]], np.float64)
    return events[names].to_numpy(order="c", writable=True)
