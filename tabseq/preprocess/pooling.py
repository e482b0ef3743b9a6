"""Pools the events of one entity and time into a step, independently of their order."""

from typing import NamedTuple

import numpy as np
from numba import njit

from tabseq.jit import compile_kernel


class TiedCells(NamedTuple):
    """The non-null numbers of the steps that have several events, sorted by step, column and value.

    A sum in this order has the same rounding error for any order of the events.
    """

    ranges: np.ndarray  # per step, the start and the end of its cells
    columns: np.ndarray
    values: np.ndarray
    events: np.ndarray  # the index of the cell's event within its step


def find_step_offsets(entity: np.ndarray, time: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Step `s` holds the sorted events from `offsets[s]` to `offsets[s + 1]`."""
    is_start = np.ones(len(time) + 1, bool)
    is_start[1:-1] = (entity[1:] != entity[:-1]) | (time[1:] != time[:-1]) | (order[1:] != order[:-1])
    return np.flatnonzero(is_start)


@njit(inline="always")
def _sort_cells(values: np.ndarray, events: np.ndarray, start: int, end: int) -> None:
    """Shellsort, which is in place and reduces to an insertion sort for the usual small step."""
    stride = 1
    while stride < (end - start) // 9:
        stride = 3 * stride + 1
    while stride:
        for cell in range(start + stride, end):
            value = values[cell]
            event = events[cell]
            index = cell
            while index >= start + stride and values[index - stride] > value:
                values[index] = values[index - stride]
                events[index] = events[index - stride]
                index -= stride
            values[index] = value
            events[index] = event
        stride //= 3


@compile_kernel()
def collect_tied_cells(numbers: np.ndarray, offsets: np.ndarray) -> TiedCells:
    """`numbers` has shape (event, column)."""
    cell_count = 0
    for step in range(len(offsets) - 1):
        if offsets[step + 1] - offsets[step] > 1:
            for event in range(offsets[step], offsets[step + 1]):
                for column in range(numbers.shape[1]):
                    cell_count += not np.isnan(numbers[event, column])
    ranges = np.empty((len(offsets) - 1, 2), np.int64)
    columns = np.empty(cell_count, np.int32)
    values = np.empty(cell_count)
    events = np.empty(cell_count, np.int32)
    cell = 0
    for step in range(len(ranges)):
        ranges[step, 0] = cell
        if offsets[step + 1] - offsets[step] > 1:
            for column in range(numbers.shape[1]):
                column_start = cell
                for event in range(offsets[step], offsets[step + 1]):
                    if not np.isnan(numbers[event, column]):
                        columns[cell] = column
                        values[cell] = numbers[event, column]
                        events[cell] = event - offsets[step]
                        cell += 1
                _sort_cells(values, events, column_start, cell)
        ranges[step, 1] = cell
    return TiedCells(ranges, columns, values, events)


def pool_numbers(numbers: np.ndarray, summed_indices: np.ndarray, offsets: np.ndarray, cells: TiedCells) -> np.ndarray:
    """Per step, each column's mean, and then the sums of the `summed_indices`. NaN where no event has a value."""
    step_count = len(offsets) - 1
    if step_count == len(numbers) and not len(summed_indices):
        return numbers  # without ties, a wide log needs no copy
    # NumPy's allocator requests huge pages, so it causes fewer page faults than Numba's.
    pooled = np.empty((step_count, numbers.shape[1] + len(summed_indices)))
    _fill_pooled_numbers(numbers, summed_indices, offsets, cells, pooled)
    return pooled


@compile_kernel()
def _fill_pooled_numbers(
    numbers: np.ndarray, summed_indices: np.ndarray, offsets: np.ndarray, cells: TiedCells, pooled: np.ndarray
) -> None:
    ranges, columns, values, _ = cells
    column_count = numbers.shape[1]
    sums = np.empty(column_count)
    for step in range(len(pooled)):
        for column in range(column_count):  # final, unless the column has tied cells
            pooled[step, column] = sums[column] = numbers[offsets[step], column]
        cell = ranges[step, 0]
        while cell < ranges[step, 1]:
            start = cell
            column = columns[start]
            total = 0.0
            while cell < ranges[step, 1] and columns[cell] == column:
                total += values[cell]
                cell += 1
            sums[column] = total
            # Clipping to the range makes the mean of equal values exact.
            pooled[step, column] = min(max(total / (cell - start), values[start]), values[cell - 1])
        for index, column in enumerate(summed_indices):
            total = sums[column]
            pooled[step, column_count + index] = total if np.isnan(total) else min(max(total, -1e30), 1e30)


@compile_kernel()
def pool_categories(
    event_codes: np.ndarray, offsets: np.ndarray, code_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Per step and column, a bag of its distinct codes, ascending. Returns the bag offsets, codes and counts."""
    bag_offsets = np.empty((len(offsets) - 1, event_codes.shape[1] + 1), np.int64)
    codes = np.empty(event_codes.size, np.int32)
    weights = np.empty(event_codes.size, np.float32)
    counts_by_code = np.zeros(code_count, np.int64)
    entry_count = 0
    for step in range(len(bag_offsets)):
        for column in range(event_codes.shape[1]):
            bag_start = entry_count
            bag_offsets[step, column] = bag_start
            for event in range(offsets[step], offsets[step + 1]):
                code = event_codes[event, column]
                if code < 0:
                    continue
                if counts_by_code[code] == 0:  # insertion sort, as bags are small
                    entry = entry_count
                    while entry > bag_start and codes[entry - 1] > code:
                        codes[entry] = codes[entry - 1]
                        entry -= 1
                    codes[entry] = code
                    entry_count += 1
                counts_by_code[code] += 1
            for entry in range(bag_start, entry_count):
                weights[entry] = counts_by_code[codes[entry]]
                counts_by_code[codes[entry]] = 0
        bag_offsets[step, -1] = entry_count
    return bag_offsets, codes[:entry_count].copy(), weights[:entry_count].copy()


@compile_kernel()
def find_bag_modes(bag_offsets: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    modes = np.full((len(bag_offsets), bag_offsets.shape[1] - 1), -1, np.int32)
    for step in range(len(modes)):
        for column in range(modes.shape[1]):
            max_weight = 0.0
            for entry in range(bag_offsets[step, column], bag_offsets[step, column + 1]):
                if weights[entry] > max_weight:
                    max_weight = weights[entry]
                    modes[step, column] = codes[entry]
    return modes
