"""Seasonal lag features as a recurrence: a ring buffer of a channel's latest bins, read at each cutoff.

A bin of a total holds the sum of its steps' values, and is zero if empty. Any other holds their mean, or NaN.
"""

import numpy as np

from tabseq.features.lag_kernels import inlined, kernel
from tabseq.preprocess.pooling import TiedCells

# A history's state is a header, and then the ring buffer. The step count is that of the last bin.
STEP_COUNT, FIRST_BIN, LAST_BIN, HEADER_SIZE = range(4)
SEASONAL_STATISTICS = ("latest", "last", "mean", "change", "mean_change", "excess", "forecast")
_STATISTIC_COUNT = len(SEASONAL_STATISTICS)


@kernel
def sum_step_values(means: np.ndarray, cells: TiedCells, column: int) -> np.ndarray:
    """Each step's sum of the number `column`, whose `means` are given; NaN where it has no value."""
    ranges, columns, values, _ = cells
    sums = means.copy()
    for step in range(len(sums)):
        if ranges[step, 1] > ranges[step, 0] and not np.isnan(sums[step]):
            sums[step] = 0
            for cell in range(ranges[step, 0], ranges[step, 1]):
                if columns[cell] == column:
                    sums[step] += values[cell]
    return sums


@inlined
def _add_value(state: np.ndarray, slot: int, bin_index: int, value: float, is_total: bool) -> None:
    ring_size = state.shape[1] - HEADER_SIZE
    if not state[slot, STEP_COUNT]:
        state[slot, FIRST_BIN] = state[slot, LAST_BIN] = bin_index
    last_bin = int(state[slot, LAST_BIN])
    if bin_index > last_bin:
        for skipped_bin in range(max(last_bin + 1, bin_index - ring_size), bin_index):
            state[slot, HEADER_SIZE + skipped_bin % ring_size] = 0.0 if is_total else np.nan
        state[slot, LAST_BIN] = last_bin = bin_index
        state[slot, STEP_COUNT] = 0
    index = HEADER_SIZE + last_bin % ring_size  # `bin_index` is lower while a local hour repeats
    state[slot, STEP_COUNT] += 1
    if state[slot, STEP_COUNT] == 1:
        state[slot, index] = value
    elif is_total:
        state[slot, index] += value
    else:
        state[slot, index] += (value - state[slot, index]) / state[slot, STEP_COUNT]


@inlined
def _read_window(state: np.ndarray, slot: int, head: int, end_bin: int, length: int, is_total: bool) -> float:
    """The sum or the mean of the `length` bins up to `end_bin`, or NaN. `head` is the ring index of the last bin."""
    ring_size = state.shape[1] - HEADER_SIZE
    last_bin = int(state[slot, LAST_BIN])
    if end_bin - length + 1 < state[slot, FIRST_BIN]:
        return np.nan
    total = 0.0
    count = 0
    for age in range(max(last_bin - end_bin, 0), last_bin - end_bin + length):
        value = state[slot, HEADER_SIZE + head - age + (ring_size if age > head else 0)]
        if not np.isnan(value):
            total += value
            count += 1
    return total if is_total else total / count


@inlined
def _read_statistics(
    state: np.ndarray,
    slot: int,
    head: int,
    target_bin: int,
    latest_bin: int,
    season: np.ndarray,
    is_total: bool,
    statistics: np.ndarray,
) -> None:
    """A change is between the latest value's phase and the target's, in a cycle that has a value at both."""
    period, cycle_count, lead, length = season[0], season[1], season[2], season[3]
    latest_length = length if is_total else 1
    latest = _read_window(state, slot, head, latest_bin, latest_length, is_total)
    end_bin = latest_bin - (latest_bin - (target_bin + lead + length - 1)) % period
    last = latest
    change = value_sum = change_sum = excess_sum = 0.0
    value_count = change_count = excess_count = 0
    for cycle in range(cycle_count):
        value = _read_window(state, slot, head, end_bin - cycle * period, length, is_total)
        reference = _read_window(state, slot, head, latest_bin - (cycle + 1) * period, latest_length, is_total)
        if not np.isnan(value):
            last = last if value_count else value
            value_sum += value
            value_count += 1
        if not np.isnan(reference):
            excess_sum += latest - reference
            excess_count += 1
        if not np.isnan(value - reference):
            change = change if change_count else value - reference
            change_sum += value - reference
            change_count += 1
    mean_change = change_sum / max(change_count, 1)
    statistics[0] = latest
    statistics[1] = last
    statistics[2] = value_sum / value_count if value_count else latest
    statistics[3] = change
    statistics[4] = mean_change
    statistics[5] = excess_sum / max(excess_count, 1)
    statistics[6] = latest + mean_change


@kernel
def summarize_seasons(
    step_bins: np.ndarray,
    step_values: np.ndarray,
    step_slots: np.ndarray,
    row_ends: np.ndarray,
    row_slots: np.ndarray,
    has_cutoff: np.ndarray,
    target_bins: np.ndarray,
    complete_bins: np.ndarray,
    is_regular: bool,
    is_total: bool,
    seasons: np.ndarray,
    state: np.ndarray,
) -> np.ndarray:
    """Advance one channel's `state`, and return statistics of shape (row, season, statistic), NaN without a value.

    Each row of `seasons` holds the fields of a `Season`. A row's leads count from its `target_bins`, and its
    `complete_bins` is the last bin that ended by its cutoff. If `is_regular`, a bin is complete once it has a step.
    """
    output = np.full((len(row_ends), len(seasons), _STATISTIC_COUNT), np.nan)
    step = 0
    for row in range(len(row_ends) + 1):
        end = row_ends[row] if row < len(row_ends) else len(step_bins)
        while step < end:
            if not np.isnan(step_values[step]):
                _add_value(state, step_slots[step], step_bins[step], step_values[step], is_total)
            step += 1
        if row == len(row_ends) or not state[row_slots[row], STEP_COUNT]:
            continue
        slot = row_slots[row]
        last_bin = int(state[slot, LAST_BIN])
        target_bin = target_bins[row] if has_cutoff[row] else last_bin
        complete_bin = max(complete_bins[row], last_bin - 1) if has_cutoff[row] else last_bin - 1
        if is_regular:
            target_bin = max(target_bin, last_bin + 1)
            complete_bin = target_bin - 1
        latest_bin = complete_bin if is_total else last_bin
        head = last_bin % (state.shape[1] - HEADER_SIZE)
        for index in range(len(seasons)):
            _read_statistics(state, slot, head, target_bin, latest_bin, seasons[index], is_total, output[row, index])
    return output
