"""Reproducible samples, for statistics that don't need every row."""

import numpy as np

SAMPLE_SIZE = 20_000


def sample_indices(length: int, size: int = SAMPLE_SIZE) -> np.ndarray:
    """Up to `size` ascending indices. They are random, as a fixed stride could alias with a cycle in the data."""
    if length <= size:
        return np.arange(length)
    return np.sort(np.random.default_rng(0).choice(length, size, replace=False))
