"""Exact aggregates over time windows, in a time that is nearly independent of the number of events in a window.

A history's events are in the order in which they became known, which need not be that of their times. A row reads the
events before its end in that order whose time is at least a window's start. The starts of all rows divide a history's
times into buckets, so a window is a suffix of the buckets.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from tabseq.jit import compile_kernel

TIME_COLUMN = 0  # of the events
NO_COLUMN = -1
MOMENT_STATISTICS = ("sum", "mean", "min", "max", "std")  # in the kernel's order

# The fields of a summary. The last two are the sums of the values' differences from the minimum, and of their squares.
_COUNT, _SUM, _SUM_ERROR, _MINIMUM, _MAXIMUM, _EXCESS, _SQUARED_EXCESS, _FIELD_COUNT = range(8)
_BOUND = 1e100  # exceeds every value; it is finite, so that an empty summary needs no branch
_EMPTY_SUMMARY = (0.0, 0.0, 0.0, _BOUND, -_BOUND, 0.0, 0.0)
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 divided by the golden ratio

type Summary = tuple[float, float, float, float, float, float, float]

kernel = compile_kernel(error_model="numpy")
inlined = njit(inline="always", error_model="numpy")


class Histories(NamedTuple):
    """The events and the rows of consecutive histories."""

    events: np.ndarray  # (event, column), NaN for null
    event_offsets: np.ndarray  # where each history's events start, and where the last ones end
    row_offsets: np.ndarray  # the same for the rows
    row_ends: np.ndarray  # per row, one past the last event that is known to it


class Buckets(NamedTuple):
    """Each history numbers its buckets from 1, in the order of time. Bucket 0 precedes all windows."""

    of_events: np.ndarray
    of_windows: np.ndarray  # (row, window): the first bucket of the window
    counts: np.ndarray  # per history, including bucket 0


class Series(NamedTuple):
    """Each series is a column's values, in the events that pass its filter. Each array has a row for each series."""

    columns: np.ndarray
    filter_columns: np.ndarray  # `NO_COLUMN` without a filter
    filter_values: np.ndarray


@kernel
def assign_buckets(histories: Histories, cutoffs: np.ndarray, windows: np.ndarray) -> Buckets:
    events, event_offsets, row_offsets, _ = histories
    event_buckets = np.zeros(len(events), np.int32)
    window_buckets = np.empty((len(cutoffs), len(windows)), np.int32)
    bucket_counts = np.zeros(len(event_offsets) - 1, np.int64)
    for history in range(len(bucket_counts)):
        rows = range(row_offsets[history], row_offsets[history + 1])
        if not len(rows):
            continue
        first_event = event_offsets[history]
        times = events[first_event : event_offsets[history + 1], TIME_COLUMN].copy()
        order = np.arange(len(times)) if _is_sorted(times) else np.argsort(times, kind="mergesort")
        times = times[order]

        is_window_start = np.zeros(len(times) + 1, np.int32)
        for window in range(len(windows)):
            rank = 0
            for row in rows:
                rank = _find_rank(times, cutoffs[row] - windows[window], rank)
                is_window_start[rank] = 1
                window_buckets[row, window] = rank

        bucket_by_rank = np.cumsum(is_window_start)
        for rank in range(len(times)):
            event_buckets[first_event + order[rank]] = bucket_by_rank[rank]
        for row in rows:
            for window in range(len(windows)):
                window_buckets[row, window] = bucket_by_rank[window_buckets[row, window]]
        bucket_counts[history] = bucket_by_rank[-1] + 1
    return Buckets(event_buckets, window_buckets, bucket_counts)


@inlined
def _is_sorted(times: np.ndarray) -> bool:
    return bool((times[1:] >= times[:-1]).all())


@inlined
def _find_rank(times: np.ndarray, start: float, rank: int) -> int:
    """The number of sorted `times` before `start`, searched from the previous row's `rank`."""
    while rank < len(times) and times[rank] < start:
        rank += 1
    while rank and times[rank - 1] >= start:  # in a log of dates, a day's rows are sorted by `order`, not by cutoff
        rank -= 1
    return rank


@inlined
def _read_value(events: np.ndarray, event: int, column: int, filter_column: int, filter_value: float) -> float:
    """NaN unless the event passes the filter."""
    is_selected = filter_column == NO_COLUMN or events[event, filter_column] == filter_value
    return events[event, column] if is_selected else np.nan


@inlined
def _add_exactly(first: float, second: float) -> tuple[float, float]:
    """The rounded sum and its error, by Knuth's TwoSum."""
    total = first + second
    second_part = total - first
    return total, (first - (total - second_part)) + (second - second_part)


@inlined
def _merge_summaries(first: Summary, second: Summary) -> Summary:
    """All terms of the excesses are nonnegative and within the values' range, so large values don't cancel."""
    total, rounding_error = _add_exactly(first[_SUM], second[_SUM])
    minimum = min(first[_MINIMUM], second[_MINIMUM])
    first_shift = first[_MINIMUM] - minimum
    second_shift = second[_MINIMUM] - minimum
    first_excess = first[_EXCESS] + first[_COUNT] * first_shift
    second_excess = second[_EXCESS] + second[_COUNT] * second_shift
    first_squares = first[_SQUARED_EXCESS] + first_shift * (first[_EXCESS] + first_excess)
    second_squares = second[_SQUARED_EXCESS] + second_shift * (second[_EXCESS] + second_excess)
    return (
        first[_COUNT] + second[_COUNT],
        total,
        first[_SUM_ERROR] + second[_SUM_ERROR] + rounding_error,
        minimum,
        max(first[_MAXIMUM], second[_MAXIMUM]),
        first_excess + second_excess,
        first_squares + second_squares,
    )


@inlined
def _read_summary(tree: np.ndarray, node: int) -> Summary:
    return tree[node, 0], tree[node, 1], tree[node, 2], tree[node, 3], tree[node, 4], tree[node, 5], tree[node, 6]


@inlined
def _write_summary(tree: np.ndarray, node: int, summary: Summary) -> None:
    for field in range(_FIELD_COUNT):
        tree[node, field] = summary[field]


@inlined
def _insert_summary(tree: np.ndarray, bucket: int, summary: Summary) -> None:
    """`tree` is a Fenwick tree of suffixes: node `i` summarizes the buckets from `i` to before `i + (i & -i)`."""
    while bucket:
        _write_summary(tree, bucket, _merge_summaries(_read_summary(tree, bucket), summary))
        bucket &= bucket - 1


@inlined
def _summarize_suffix(tree: np.ndarray, bucket: int, last_bucket: int) -> Summary:
    summary = _EMPTY_SUMMARY
    while bucket <= last_bucket:
        summary = _merge_summaries(summary, _read_summary(tree, bucket))
        bucket += bucket & -bucket
    return summary


@inlined
def _compute_statistics(summary: Summary) -> tuple[float, float, float, float, float]:
    """As in SQL, all are null without a value, and the sample standard deviation also with one value."""
    count, total, total_error, minimum, maximum, excess, squared_excess = summary
    if not count:
        return np.nan, np.nan, np.nan, np.nan, np.nan
    total += total_error
    mean = min(max(total / count, minimum), maximum)
    variance = max(squared_excess - excess * excess / count, 0.0) / (count - 1)
    return total, mean, minimum, maximum, np.sqrt(variance)


@kernel
def compute_moments(
    histories: Histories, buckets: Buckets, series: Series, output_columns: np.ndarray, output: np.ndarray
) -> None:
    """Write the `MOMENT_STATISTICS`. Nothing is ever subtracted, so a value outside a window has no effect on it.

    `output_columns` has the shape (series, window, statistic), and is `NO_COLUMN` where there is no such feature.
    """
    events, event_offsets, row_offsets, row_ends = histories
    event_buckets, window_buckets, bucket_counts = buckets
    tree = np.empty((bucket_counts.max(), _FIELD_COUNT))
    for history in range(len(bucket_counts)):
        for index in range(len(series.columns)):
            column = series.columns[index]
            filter_column = series.filter_columns[index]
            filter_value = series.filter_values[index]
            for node in range(bucket_counts[history]):
                _write_summary(tree, node, _EMPTY_SUMMARY)
            event = event_offsets[history]
            last_bucket = 0
            for row in range(row_offsets[history], row_offsets[history + 1]):
                while event < row_ends[row]:
                    bucket = int(event_buckets[event])
                    summary = _EMPTY_SUMMARY
                    while event < row_ends[row] and event_buckets[event] == bucket:
                        value = _read_value(events, event, column, filter_column, filter_value)
                        if not np.isnan(value):
                            summary = _merge_summaries(summary, (1.0, value, 0.0, value, value, 0.0, 0.0))
                        event += 1
                    if summary[_COUNT]:
                        _insert_summary(tree, bucket, summary)
                        last_bucket = max(last_bucket, bucket)
                for window in range(window_buckets.shape[1]):
                    summary = _summarize_suffix(tree, np.int64(window_buckets[row, window]), last_bucket)
                    for statistic, value in enumerate(_compute_statistics(summary)):
                        if output_columns[index, window, statistic] != NO_COLUMN:
                            output[row, output_columns[index, window, statistic]] = value


@inlined
def _find_slot(keys: np.ndarray, bit_count: int, value: float) -> int:
    """Linear probing among the first `2 ** bit_count` of `keys`, in which NaN marks an empty slot."""
    bits = np.float64(value + 0.0).view(np.uint64)  # the addition converts -0.0 to 0.0
    slot = np.int64((bits * _HASH_MULTIPLIER) >> np.uint64(64 - bit_count))
    while keys[slot] != value and not np.isnan(keys[slot]):
        slot = (slot + 1) & ((1 << bit_count) - 1)
    return int(slot)


@kernel
def count_values(
    histories: Histories,
    buckets: Buckets,
    series: Series,
    output_columns: np.ndarray,
    is_distinct: bool,
    output: np.ndarray,
) -> None:
    """Write each series' number of values. With `is_distinct`, a value counts only in its latest bucket.

    `output_columns` is as for `compute_moments`, with one statistic.
    """
    events, event_offsets, row_offsets, row_ends = histories
    event_buckets, window_buckets, bucket_counts = buckets
    window_count = window_buckets.shape[1]
    histogram = np.empty(bucket_counts.max(), np.int64)
    first_buckets = np.empty(window_count, np.int64)
    totals = np.empty(window_count, np.int64)  # per window, of the histogram from its first bucket on
    keys = np.empty(4 * np.diff(event_offsets).max() + 2 if is_distinct else 0)
    latest_buckets = np.empty(len(keys), np.int32)
    for history in range(len(bucket_counts)):
        bit_count = 1
        while 1 << bit_count < 2 * (event_offsets[history + 1] - event_offsets[history]):
            bit_count += 1
        for index in range(len(series.columns) if bucket_counts[history] else 0):
            column = series.columns[index]
            filter_column = series.filter_columns[index]
            filter_value = series.filter_values[index]
            histogram[: bucket_counts[history]] = 0
            first_buckets[:] = 1
            totals[:] = 0
            keys[: 1 << bit_count] = np.nan
            next_event = event_offsets[history]
            for row in range(row_offsets[history], row_offsets[history + 1]):
                for event in range(next_event, row_ends[row]):
                    value = _read_value(events, event, column, filter_column, filter_value)
                    if np.isnan(value):
                        continue
                    bucket = event_buckets[event]
                    old_bucket = 0
                    if is_distinct:
                        slot = _find_slot(keys, bit_count, value)
                        old_bucket = latest_buckets[slot] if keys[slot] == value else 0
                        bucket = max(bucket, old_bucket)
                        keys[slot] = value
                        latest_buckets[slot] = bucket
                        histogram[old_bucket] -= 1
                    histogram[bucket] += 1
                    for window in range(window_count):
                        totals[window] += (bucket >= first_buckets[window]) & (old_bucket < first_buckets[window])
                next_event = row_ends[row]
                for window in range(window_count):
                    totals[window] += _sum_range(histogram, window_buckets[row, window], first_buckets[window])
                    first_buckets[window] = window_buckets[row, window]
                    if output_columns[index, window, 0] != NO_COLUMN:
                        output[row, output_columns[index, window, 0]] = totals[window]


@inlined
def _sum_range(histogram: np.ndarray, start: int, end: int) -> int:
    """The sum is negated if `start` is after `end`."""
    total = 0
    for bucket in range(min(start, end), max(start, end)):
        total += histogram[bucket]
    return total if start < end else -total
