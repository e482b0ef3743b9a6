"""Every rule that holds data out: cross-fitting folds, validation sets for early stopping, and test sets."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from tabseq.errors import InputError

MIN_HOLDOUT_ENTITIES = 40  # fewer entities tend to be correlated, so periods of time are held out instead
VALIDATION_STRIDE = 8  # one unit in this many is held out for early stopping
TEST_STRIDE = 5  # one unit in this many is held out by `compare`, and one row in this many by a split in time
TEST_TIME_BLOCKS = 20  # resampling units of a test period, where entities are few
NO_FOLD = -1
# Of the range of cutoffs, by the type of folds. A fold by time drops rows on both of its sides.
MAX_HORIZON_FRACTIONS = {"time": 0.05, "entity": 0.2}


class RowKeys(Protocol):
    """Rows sorted by entity and cutoff. Entities are numbered in the order of their hashes."""

    @property
    def entity(self) -> np.ndarray: ...
    @property
    def cutoff(self) -> np.ndarray: ...
    @property
    def entity_hashes(self) -> np.ndarray: ...


@dataclass(frozen=True)
class Split:
    """Two disjoint masks."""

    train: np.ndarray
    validation: np.ndarray

    def restrict_to(self, mask: np.ndarray) -> "Split":
        return Split(self.train & mask, self.validation & mask)


def has_few_entities(entity_count: int) -> bool:
    return entity_count < MIN_HOLDOUT_ENTITIES


def select_holdout(unit: np.ndarray, stride: int, offset: int) -> np.ndarray:
    """A mask of the items whose unit, an entity, a group or a period, is one of every `stride`."""
    return (unit + offset) % stride == 0


def look_up_hashes(known_hashes: np.ndarray, values: np.ndarray, hashes: np.ndarray, default: float) -> np.ndarray:
    """The value of each of `hashes` among the sorted `known_hashes`."""
    index = np.searchsorted(known_hashes, hashes).clip(max=len(known_hashes) - 1)
    return np.where(known_hashes[index] == hashes, values[index], default)


def estimate_horizon(rows: RowKeys) -> float:
    """2.5 times the median interval between an entity's cutoffs, but at least 0.5% of the period that they cover."""
    if not np.isfinite(rows.cutoff).all():
        return 0.0
    intervals = np.diff(rows.cutoff)[np.diff(rows.entity) == 0]
    median_interval = np.median(intervals[intervals > 0]) if intervals.any() else 0
    return float(max(2.5 * median_interval, np.ptp(rows.cutoff) / 200))


def estimate_fold_horizon(rows: RowKeys, split_type: str) -> float:
    horizon = estimate_horizon(rows)
    return horizon and min(horizon, MAX_HORIZON_FRACTIONS[split_type] * float(np.ptp(rows.cutoff)))


def check_split_type(split_type: str) -> None:
    if split_type not in ("auto", "entity", "time"):
        raise InputError(f"split={split_type!r} must be 'auto', 'entity' or 'time'.")


def find_holdout_start(cutoffs: np.ndarray) -> float:
    """The first cutoff of the latest fifth of the rows. Unless all cutoffs are equal, some row is earlier."""
    start = np.quantile(cutoffs, 1 - 1 / TEST_STRIDE, method="higher")
    return float(cutoffs[cutoffs > cutoffs.min()].min(initial=cutoffs.max()).clip(min=start))


def split_at_cutoff(cutoffs: np.ndarray, start: float, horizon: float) -> Split:
    """The rows whose labels are known at `start`, and the rows from then on."""
    return Split((cutoffs < start) & (cutoffs + horizon <= start), cutoffs >= start)


def _is_within_horizon(times: np.ndarray, other_times: np.ndarray, horizon: float) -> np.ndarray:
    other_times = np.unique(other_times)
    return np.searchsorted(other_times, times + horizon) > np.searchsorted(other_times, times - horizon, side="right")


def rank_densely(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]


@dataclass(frozen=True)
class Folds:
    """Assigns each training row to the one fold whose models are trained without its label."""

    count: int
    last_cutoff: float  # of the training rows
    horizon: float
    entity_hashes: np.ndarray  # sorted; empty for folds by time
    entity_groups: np.ndarray  # per hash
    time_bounds: np.ndarray  # between consecutive blocks, which the folds take in turn; empty for folds by entity

    @classmethod
    def fit(
        cls,
        rows: RowKeys,
        count: int,
        entity_groups: np.ndarray | None,
        horizon: float | None,
        split_type: str = "auto",
    ) -> Self:
        """Assign the rows to at most `count` folds.

        Args:
            entity_groups: Each entity's group number.
            horizon: If None, it is estimated from the cutoffs.
            split_type: "entity", "time", or "auto": by time only if entities are few.
        """
        groups = np.arange(len(rows.entity_hashes)) if entity_groups is None else entity_groups
        group_count = int(groups.max()) + 1
        cutoffs = np.unique(rows.cutoff)
        last_cutoff = float(cutoffs[-1])
        if split_type == "auto":
            prefers_time = entity_groups is None and has_few_entities(group_count)
            needs_time = group_count < 3 <= len(cutoffs)
            has_many_cutoffs = len(cutoffs) >= VALIDATION_STRIDE * count
            split_type = "time" if needs_time or (prefers_time and has_many_cutoffs) else "entity"
        gap = estimate_fold_horizon(rows, split_type) if horizon is None else horizon
        if split_type == "time":
            count = min(count, len(cutoffs))
            time_bounds = cutoffs[np.arange(1, count) * len(cutoffs) // count]
            return cls(count, last_cutoff, gap, rows.entity_hashes[:0], groups[:0], time_bounds)
        if group_count < 3:
            raise InputError(
                "Out-of-fold scores need 3 or more entities (or groups) or, unless split='entity', cutoffs; "
                f"X has {group_count} and {len(cutoffs)}."
            )
        return cls(min(count, group_count), last_cutoff, gap, rows.entity_hashes, groups, cutoffs[:0])

    def extend_to(self, rows: RowKeys, entity_groups: np.ndarray | None) -> Self:
        """Folds for more rows. Known entities keep their folds, and a new one joins any known member of its group."""
        extended = replace(self, last_cutoff=max(self.last_cutoff, float(rows.cutoff.max())))
        if self.split_type == "time":
            return replace(extended, time_bounds=np.append(self.time_bounds, self._split_later_period(rows)))
        new_groups = np.arange(len(rows.entity_hashes)) if entity_groups is None else entity_groups
        merged_groups = np.full(new_groups.max() + 1, -1)
        np.maximum.at(merged_groups, new_groups, self.find_groups(rows.entity_hashes))
        is_new = merged_groups < 0
        merged_groups[is_new] = self.entity_groups.max() + 1 + np.arange(np.count_nonzero(is_new))
        hashes, first_index = np.unique(np.append(self.entity_hashes, rows.entity_hashes), return_index=True)
        groups = np.append(self.entity_groups, merged_groups[new_groups])[first_index]
        return replace(extended, entity_hashes=hashes, entity_groups=groups)

    def _split_later_period(self, rows: RowKeys) -> np.ndarray:
        """The bounds of new blocks. In the last fold alone, no network that scores those rows would learn from them."""
        cutoffs = np.unique(rows.cutoff[np.isfinite(rows.cutoff) & (rows.cutoff > self.last_cutoff)])
        if len(cutoffs) < self.count:
            return cutoffs
        return cutoffs[np.arange(1, self.count) * len(cutoffs) // self.count]

    def find_groups(self, hashes: np.ndarray) -> np.ndarray:
        return look_up_hashes(self.entity_hashes, self.entity_groups, hashes, -1)

    @property
    def split_type(self) -> str:
        return "time" if len(self.time_bounds) else "entity"

    def assign_rows(self, rows: RowKeys) -> np.ndarray:
        """The one fold whose models may score each row, or `NO_FOLD` where no model saw its label."""
        is_later = rows.cutoff > self.last_cutoff
        if self.split_type == "time":
            fold = np.searchsorted(self.time_bounds, rows.cutoff, side="right") % self.count
            return np.where(is_later | np.isinf(rows.cutoff), NO_FOLD, fold)
        group = self.find_groups(rows.entity_hashes[rows.entity])
        is_new = (group < 0) | (is_later & np.isfinite(rows.cutoff))
        return np.where(is_new, NO_FOLD, group % self.count)

    def combine_outputs(self, rows: RowKeys, fold_outputs: np.ndarray) -> np.ndarray:
        """From outputs of shape (fold, row, column), each row's own fold's, or else the mean of all."""
        fold = self.assign_rows(rows)
        return np.where(fold[:, None] == NO_FOLD, fold_outputs.mean(0), fold_outputs[fold, np.arange(len(fold))])

    def split_fold(self, rows: RowKeys, fold: int) -> Split:
        """The training rows whose labels reveal nothing about this fold's, and the fold itself."""
        in_fold = self.assign_rows(rows) == fold
        if self.split_type == "entity":
            return Split(~in_fold, in_fold)
        return Split(~in_fold & ~_is_within_horizon(rows.cutoff, rows.cutoff[in_fold], self.horizon), in_fold)

    def split_outside_fold(self, rows: RowKeys, fold: int) -> Split:
        """Training and validation rows for a model that must not see this fold, even to stop early."""
        available = self.split_fold(rows, fold).train
        if not available.any():
            return Split(available, available)
        validation = available.copy()
        if self.split_type == "entity":
            group = rank_densely(self.find_groups(rows.entity_hashes)[rows.entity[available]])
            validation[available] = select_holdout(group, min(VALIDATION_STRIDE, group.max() + 1), fold)
            return Split(available & ~validation, validation)
        cutoff_rank = rank_densely(rows.cutoff)
        cutoff_count = cutoff_rank.max() + 1
        period_count = min(cutoff_count, VALIDATION_STRIDE * self.count)
        period = rank_densely(cutoff_rank[available] * period_count // cutoff_count)
        validation[available] = select_holdout(period, min(VALIDATION_STRIDE, max(2, period.max() + 1)), fold)
        is_purged = _is_within_horizon(rows.cutoff, rows.cutoff[validation], self.horizon)
        return Split(available & ~validation & ~is_purged, validation)

    def to_spec(self) -> dict[str, Any]:
        return {
            "count": self.count,
            "last_cutoff": self.last_cutoff,
            "horizon": self.horizon,
            "entity_hashes": self.entity_hashes,
            "entity_groups": self.entity_groups,
            "time_bounds": self.time_bounds,
        }

    @classmethod
    def from_spec(cls, spec: dict[str, Any]) -> Self:
        return cls(
            count=spec["count"],
            last_cutoff=spec["last_cutoff"],
            horizon=spec["horizon"],
            entity_hashes=spec["entity_hashes"],
            entity_groups=spec["entity_groups"],
            time_bounds=spec["time_bounds"],
        )


def limit_segment_length(length: int, step_count: int, entity_count: int) -> int:
    """With few entities, segments of their histories are held out, so there must be enough segments."""
    if not has_few_entities(entity_count):
        return length
    return min(length, max(2, step_count // (2 * VALIDATION_STRIDE)))


def select_validation_segments(entity: np.ndarray, position: np.ndarray, entity_count: int) -> np.ndarray:
    """A mask of the segments that stop a self-supervised network: entire entities, unless those are few.

    Args:
        entity: Each segment's entity, ascending.
        position: Each segment's number within its history. Long histories hold out the same positions.
    """
    if not has_few_entities(entity_count):
        unit = rank_densely(entity)
    elif position.max(initial=0) >= VALIDATION_STRIDE:
        unit = position
    else:
        unit = np.arange(len(entity))
    return select_holdout(unit, VALIDATION_STRIDE, offset=-1)  # the first unit trains, in case it is the only one


@dataclass(frozen=True)
class TestSplit:
    split_type: str  # "entity" or "time"
    train: np.ndarray  # masks of the sorted rows
    test: np.ndarray
    resampling_unit: np.ndarray  # per test row; rows of one unit are correlated


def split_test_rows(
    rows: RowKeys, split_type: str, entity_groups: np.ndarray | None, horizon: float | None, has_dates: bool
) -> TestSplit:
    """Hold out a fifth of the rows. `split_type="auto"` splits by time if cutoffs are dates or entities are few."""
    check_split_type(split_type)
    unit = rows.entity if entity_groups is None else entity_groups[rows.entity]
    few_entities = has_few_entities(unit.max(initial=0))
    cutoffs = np.unique(rows.cutoff)
    if split_type == "auto":
        split_type = "time" if len(cutoffs) >= TEST_STRIDE and (few_entities or has_dates) else "entity"
    if split_type == "entity":
        test = select_holdout(unit, TEST_STRIDE, offset=0)
        train = ~test
    else:
        gap = estimate_horizon(rows) if horizon is None else horizon
        split = split_at_cutoff(rows.cutoff, find_holdout_start(rows.cutoff), gap)
        train = split.train
        test = split.validation
        if few_entities:
            unit = np.searchsorted(cutoffs, rows.cutoff) * TEST_TIME_BLOCKS * TEST_STRIDE // len(cutoffs)
    if not train.any():
        raise InputError(
            f"split={split_type!r} leaves 0 of X's {len(train):,} rows for training. "
            "Choose the other split, or a shorter horizon=."
        )
    return TestSplit(split_type, train, test, rank_densely(unit[test]))
