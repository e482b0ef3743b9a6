"""Chooses the periods that a backtest scores, and the rows that train the model for each."""

import numpy as np

from tabseq.errors import InputError
from tabseq.io.durations import format_duration
from tabseq.sequences.rows import Rows
from tabseq.splitting import TEST_TIME_BLOCKS, Split, has_few_entities, rank_densely, split_at_cutoff

# Within both limits, the cutoffs are snapshots, and each one is a period.
MAX_SNAPSHOT_COUNT = 60
MIN_MEAN_SNAPSHOT_ROWS = 20
# Otherwise a period has this fraction of the rows, unless all periods together would exceed the second.
PERIOD_ROW_FRACTION = 0.1
MAX_SCORED_ROW_FRACTION = 0.5


def split_periods(rows: Rows, is_labelled: np.ndarray, period_count: int, gap: float) -> list[Split]:
    """For each period, oldest first: the rows whose labels are known at its start, and its own labelled rows."""
    cutoffs = rows.cutoff[is_labelled]
    if not np.isfinite(cutoffs).all() or not np.ptp(cutoffs):
        raise InputError(
            f"A backtest needs rows from several periods, but all {len(cutoffs):,} labelled rows of X have the same "
            "cutoff. Pass a column of X as cutoff=, or use compare, which can hold out entities."
        )
    starts = _find_period_starts(cutoffs, period_count)
    splits = []
    for start, end in zip(starts, [*starts[1:], np.inf], strict=True):
        split = split_at_cutoff(rows.cutoff, start, gap)
        splits.append(Split(split.train, split.validation & (rows.cutoff < end) & is_labelled))
    usable_count = sum(bool(is_labelled[split.train].any()) for split in splits)
    if usable_count < period_count:
        remedy = "Lower period_count, add" if usable_count else "Add"
        raise InputError(
            f"period_count={period_count}, but X's {len(np.unique(cutoffs)):,} distinct cutoffs give {usable_count} "
            f"period(s) with earlier rows to train on, after a gap of {format_duration(gap, rows.time_type)}. "
            f"{remedy} earlier rows, or pass a shorter horizon= if the labels allow it."
        )
    return splits


def _find_period_starts(cutoffs: np.ndarray, period_count: int) -> list[float]:
    """At most `period_count`, ascending. Rows with equal cutoffs are in one period."""
    cutoffs = np.sort(cutoffs)
    cutoff_count = len(np.unique(cutoffs))
    has_snapshots = cutoff_count <= min(MAX_SNAPSHOT_COUNT, len(cutoffs) / MIN_MEAN_SNAPSHOT_ROWS)
    row_fraction = min(PERIOD_ROW_FRACTION, MAX_SCORED_ROW_FRACTION / period_count)
    min_row_count = 1 if has_snapshots else max(1, int(row_fraction * len(cutoffs)))
    starts: list[float] = []
    end_index = len(cutoffs)
    while len(starts) < period_count and end_index >= min_row_count:
        starts.insert(0, float(cutoffs[end_index - min_row_count]))
        end_index = int(np.searchsorted(cutoffs, starts[0]))
    return starts


def assign_resampling_units(rows: Rows, entity_groups: np.ndarray | None) -> np.ndarray:
    """Each row's entity or group. Where those are few, its block of time, if there are more blocks."""
    units = rank_densely(rows.entity if entity_groups is None else entity_groups[rows.entity])
    if not has_few_entities(units.max() + 1):
        return units
    cutoff_ranks = rank_densely(rows.cutoff)
    blocks = rank_densely(cutoff_ranks * TEST_TIME_BLOCKS // (cutoff_ranks.max() + 1))
    return blocks if blocks.max() > units.max() else units
