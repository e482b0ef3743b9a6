"""Measures how often a log gets new categories, which a sample of its own events underestimates."""

import numpy as np

from tabseq.preprocess.schema import Schema
from tabseq.sequences.steps import Steps

LATE_FRACTION = 1 / 3  # of the steps, by time


def measure_category_turnover(schema: Schema, steps: Steps) -> np.ndarray:
    """Per category column, the fraction of the latest events whose category is rare or in no earlier event."""
    if not schema.category_names or not len(steps):
        return np.zeros(len(schema.category_names))
    is_late_step = steps.time > np.quantile(steps.time, 1 - LATE_FRACTION)
    is_late = np.repeat(is_late_step, steps.bags[:, -1] - steps.bags[:, 0])
    codes = steps.codes[steps.entry_range]
    weights = steps.weights[steps.entry_range]
    early_counts = np.bincount(codes, weights * ~is_late, schema.code_offsets[-1])
    late_counts = np.bincount(codes, weights * is_late, schema.code_offsets[-1])
    rare_codes = schema.code_offsets[:-1]
    early_counts[rare_codes] = 0
    new_counts = np.add.reduceat(late_counts * (early_counts == 0), rare_codes)
    return new_counts / np.add.reduceat(late_counts, rare_codes).clip(1)
