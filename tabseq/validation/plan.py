"""Which rows judge the choices of a supervised fit: other entities, or later cutoffs."""

from dataclasses import dataclass, replace

import numpy as np

from tabseq.preprocess.sampling import sample_indices
from tabseq.sequences.rows import Rows
from tabseq.splitting import Folds, Split, find_holdout_start, rank_densely, select_holdout, split_at_cutoff

MAX_TIME_CORRELATION = 0.3
MAX_SAMPLE_ROWS = 5000
VALIDATION_GROUP_STRIDE = 3


@dataclass(frozen=True)
class ValidationPlan:
    folds: Folds
    start_cutoff: float | None = None  # the validation rows' first; None if the folds themselves validate
    entity_parts: Folds | None = None  # if given, the later rows of each are scored by models of the other entities
    has_temporary_level: bool = False  # whether a model must not learn each period's mean label
    misleading_columns: tuple[str, ...] = ()  # of X; their categories' effects don't last
    requires_separate_groups: bool = False  # whether the earlier labels of an entity's group reveal its later ones

    @property
    def split_type(self) -> str:
        return "entity" if self.start_cutoff is None else "time"

    def list_fold_splits(self, rows: Rows, weights: np.ndarray) -> list[Split]:
        """The rows that train each fold's final member, and those that it scores."""
        return [self.folds.split_fold(rows, fold).restrict_to(weights > 0) for fold in range(self.folds.count)]

    def split_forward(self, rows: Rows, weights: np.ndarray) -> Split | None:
        """The earlier rows and the validation rows; None in a split by entity."""
        if self.start_cutoff is None:
            return None
        return split_at_cutoff(rows.cutoff, self.start_cutoff, self.folds.horizon).restrict_to(weights > 0)

    def list_validation_splits(self, rows: Rows, weights: np.ndarray) -> list[Split]:
        """Splits with disjoint validation rows. In a split by entity, they are those of the folds."""
        forward = self.split_forward(rows, weights)
        if forward is None:
            return self.list_fold_splits(rows, weights)
        if self.entity_parts is None:
            return [forward]
        parts = self.entity_parts.assign_rows(rows)
        part_masks = [parts == part for part in range(self.entity_parts.count)]
        return [Split(forward.train & ~mask, forward.validation & mask) for mask in part_masks]

    def list_inner_splits(self, rows: Rows) -> list[Split]:
        """For each fold, training and validation rows for a model that must not see it, even to stop early."""
        return [self._split_outside_fold(rows, fold) for fold in range(self.folds.count)]

    def _split_outside_fold(self, rows: Rows, fold: int) -> Split:
        if self.start_cutoff is not None:
            available = self.folds.split_fold(rows, fold).train
            available_cutoffs = rows.cutoff[available]
            start_cutoff = self.start_cutoff
            if available.any() and available_cutoffs.max() < start_cutoff:  # the fold holds all validation rows
                start_cutoff = find_holdout_start(available_cutoffs)
            split = split_at_cutoff(rows.cutoff, start_cutoff, self.folds.horizon).restrict_to(available)
            if self.requires_separate_groups:
                split = self._separate_groups(rows, split)
            if split.train.any() and split.validation.any():
                return split
        return self.folds.split_outside_fold(rows, fold)

    def _separate_groups(self, rows: Rows, split: Split) -> Split:
        """Drop the training rows of the groups that validate. If those are too many, only some groups validate."""
        group = self.folds.find_groups(rows.entity_hashes)[rows.entity]
        validation = split.validation
        if np.isin(group[split.train], group[validation]).sum() > split.train.sum() / VALIDATION_GROUP_STRIDE:
            validation = validation & select_holdout(group // self.folds.count, VALIDATION_GROUP_STRIDE, offset=0)
        return Split(split.train & ~np.isin(group, group[validation]), validation)

    def assign_parts(self, rows: Rows) -> np.ndarray:
        """Each row's part. A part is scored with the choices that the other parts made."""
        if self.entity_parts:
            return self.entity_parts.assign_rows(rows)
        if self.folds.split_type == "entity":
            return self.folds.assign_rows(rows)
        is_validation = rows.cutoff >= self.start_cutoff
        rank = np.zeros(len(rows), np.int64)
        rank[is_validation] = rank_densely(rows.cutoff[is_validation])
        if rank.max() + 1 < self.folds.count:
            return (rows.entity + rank) % self.folds.count
        return rank * self.folds.count // (rank.max() + 1)

    def drop_misleading_columns(self, rows: Rows) -> Rows:
        static = {name: column for name, column in rows.static.items() if name not in self.misleading_columns}
        return replace(rows, static=static)

    def find_time_proxies(self, features: np.ndarray, cutoffs: np.ndarray) -> np.ndarray:
        """The columns by which a model would extend the last period's temporary level to all later rows."""
        if not self.has_temporary_level:
            return np.empty(0, np.int64)
        sample = sample_indices(len(cutoffs), MAX_SAMPLE_ROWS)
        values = np.column_stack([features[sample], cutoffs[sample]])
        values -= values.mean(0)
        norms = np.linalg.norm(values, axis=0)
        return np.flatnonzero(np.abs(values[:, -1] @ values[:, :-1]) > MAX_TIME_CORRELATION * norms[-1] * norms[:-1])
