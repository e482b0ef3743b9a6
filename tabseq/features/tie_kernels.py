"""Statistics of the events of one step, for the lag kernels."""

import numpy as np
from numba import njit

from tabseq.preprocess.pooling import TiedCells

# The fields of one numeric column's summary.
TIE_COUNT, TIE_SUM, TIE_MEAN, TIE_VARIANCE, TIE_MINIMUM, TIE_MAXIMUM, TIE_FIELD_COUNT = range(7)


@njit(error_model="numpy")
def summarize_tied_events(cells: TiedCells, range_index: int, summaries: np.ndarray) -> None:
    """Fill `summaries`, of shape (numeric column, field), from one range of `cells`.

    A column without a value in that range gets a count of zero, and its other fields are undefined.
    """
    ranges, columns, values, _ = cells
    summaries[:, TIE_COUNT] = 0
    range_end = ranges[range_index, 1]
    start = ranges[range_index, 0]
    while start < range_end:
        column = columns[start]
        total = 0.0
        end = start
        while end < range_end and columns[end] == column:
            total += values[end]
            end += 1
        count = end - start
        minimum = values[start]  # the values are ascending
        maximum = values[end - 1]
        mean = min(max(total / count, minimum), maximum)
        squared_deviation_sum = 0.0
        for cell in range(start, end):
            squared_deviation_sum += (values[cell] - mean) ** 2
        summaries[column, TIE_COUNT] = count
        summaries[column, TIE_SUM] = total
        summaries[column, TIE_MEAN] = mean
        summaries[column, TIE_VARIANCE] = squared_deviation_sum / count
        summaries[column, TIE_MINIMUM] = minimum
        summaries[column, TIE_MAXIMUM] = maximum
        start = end
