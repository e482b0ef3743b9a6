"""Centers large values in float64, so that a cast to float32 keeps their small differences."""

import numpy as np

from tabseq.preprocess.sampling import sample_indices

SAMPLE_ROW_COUNT = 4096
MIN_CENTER_TO_RANGE_RATIO = 1024  # beyond this, a value's 24 bits leave fewer than 14 for its differences
MIN_DISTINCT_VALUE_GAIN = 1.05  # a ratio of counts


def choose_centers(values: np.ndarray) -> np.ndarray:
    """Per column, its median if subtracting that keeps more information in float32, and otherwise zero.

    Subtracting every median would merge the small values of a column whose median is large.

    Args:
        values: Finite numbers of shape (row, column), with at least one row.
    """
    sample = np.sort(values[sample_indices(len(values), SAMPLE_ROW_COUNT)], axis=0)
    medians = sample[len(sample) // 2].astype(np.float64)
    is_narrow = np.abs(medians) > MIN_CENTER_TO_RANGE_RATIO * np.ptp(values, axis=0)
    separates_values = _count_distinct(sample - medians) > MIN_DISTINCT_VALUE_GAIN * _count_distinct(sample)
    return np.where(is_narrow | separates_values, medians, 0)


def _count_distinct(sorted_values: np.ndarray) -> np.ndarray:
    """Per column, after a cast to float32."""
    return 1 + np.count_nonzero(np.diff(sorted_values.astype(np.float32), axis=0), axis=0)
