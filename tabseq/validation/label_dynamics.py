"""Measures how labels depend on their period and on their entity, which decides what a held-out row must not share."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import stats

from tabseq.preprocess.labels import Labels
from tabseq.sequences.rows import Rows
from tabseq.splitting import rank_densely

MAX_PERIOD_COUNT = 32
MIN_CORRELATION = 0.02  # between the labels of two entities in one period; a weaker effect misleads no model
MIN_Z_SCORE = 5.0
FORECAST_FRACTION = 0.2  # of the periods; a level persists if it predicts this many later ones
BACKFITTING_ROUNDS = 3
BLOCK_COUNT = 5
MIN_CATEGORY_COUNT = 10
MIN_LASTING_Z_SCORE = 1.5
MIN_ENTITY_CORRELATION = 0.7
MAX_OUTPUTS = 3  # the most frequent classes stand for all


@dataclass(frozen=True)
class LabelDynamics:
    has_temporary_level: bool  # the mean label differs between periods, and the latest doesn't predict the next ones
    has_temporary_categories: bool  # a category's effect differs between periods
    misleading_columns: tuple[str, ...]  # those of X whose many categories have such an effect, and no lasting one
    is_fixed_by_entity: bool  # an entity's label nearly repeats beyond the horizon

    @classmethod
    def from_rows(
        cls, rows: Rows, labels: Labels, static_codes: dict[str, np.ndarray], log_codes: np.ndarray, horizon: float
    ) -> Self:
        """`static_codes` holds the categories of X by column, and `log_codes` has shape (row, column)."""
        weighted_rows = np.flatnonzero(labels.weights)
        rows = rows[weighted_rows]
        values = _standardize_labels(labels[weighted_rows])
        period = _assign_periods(rows.cutoff)
        period_means = _compute_group_means(values, period)
        has_levels = _is_correlated_within(values, period, rows.entity)
        residuals = values - period_means[period]

        def is_temporary(codes: np.ndarray) -> bool:
            return _varies_by_period(values, rank_densely(codes[weighted_rows]), period, rows.entity)

        def may_last(codes: np.ndarray) -> bool:
            return _may_last(residuals, rank_densely(codes[weighted_rows]), period)

        temporary_names = [name for name, codes in static_codes.items() if is_temporary(codes)]
        return cls(
            has_temporary_level=has_levels and not _is_persistent(period_means),
            has_temporary_categories=bool(temporary_names) or any(map(is_temporary, log_codes.T)),
            misleading_columns=tuple(name for name in temporary_names if not may_last(static_codes[name])),
            is_fixed_by_entity=_measure_entity_correlation(rows, residuals, horizon) > MIN_ENTITY_CORRELATION,
        )


def _standardize_labels(labels: Labels) -> np.ndarray:
    """Of shape (row, output). Quantities are ranked, so that a few large ones don't decide."""
    if labels.target.is_regression:
        values = stats.rankdata(labels.y)[:, None]
    else:
        values = labels.y_true
        values = values[:, np.argsort(-values.sum(0), kind="stable")[:MAX_OUTPUTS]]
    return (values - values.mean(0)) / max(values.std(), 1e-12)


def _assign_periods(cutoffs: np.ndarray) -> np.ndarray:
    """Consecutive numbers for ranges of cutoffs with about equal row counts."""
    bounds = np.quantile(cutoffs, np.arange(1, MAX_PERIOD_COUNT) / MAX_PERIOD_COUNT, method="higher")
    return rank_densely(np.searchsorted(bounds, cutoffs, side="right"))


def _sum_groups(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    return np.column_stack([np.bincount(group, column) for column in values.T])


def _compute_group_means(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    return _sum_groups(values, group) / np.bincount(group)[:, None]


def _varies_by_period(values: np.ndarray, category: np.ndarray, period: np.ndarray, entity: np.ndarray) -> bool:
    """Whether anything is left of a category in a period, once an effect of each is fitted by backfitting."""
    residuals = values
    for group in (category, period) * BACKFITTING_ROUNDS:
        residuals = residuals - _compute_group_means(residuals, group)[group]
    return _is_correlated_within(residuals, rank_densely(category * MAX_PERIOD_COUNT + period), entity)


def _may_last(values: np.ndarray, category: np.ndarray, period: np.ndarray) -> bool:
    """Whether a category's effects in different blocks of time agree. With few categories, that can't be ruled out."""
    if category.max() + 1 < MIN_CATEGORY_COUNT:
        return True
    covariance, standard_error = _measure_covariance(values, category, period * BLOCK_COUNT // (period.max() + 1))
    return covariance > MIN_LASTING_Z_SCORE * standard_error


def _is_correlated_within(values: np.ndarray, cell: np.ndarray, entity: np.ndarray) -> bool:
    """Whether the values of different entities in one cell are correlated, both materially and significantly."""
    covariance, standard_error = _measure_covariance(values, cell, entity)
    return covariance > max(MIN_Z_SCORE * standard_error, MIN_CORRELATION)


def _measure_covariance(values: np.ndarray, cell: np.ndarray, cluster: np.ndarray) -> tuple[float, float]:
    """The mean product of two values of one cell and of different clusters, and its standard error."""
    cluster_count = cluster.max() + 1
    keys, unit, unit_sizes = np.unique(cell * cluster_count + cluster, return_inverse=True, return_counts=True)
    unit_cell = keys // cluster_count

    def sum_pair_products(unit_values: np.ndarray) -> float:
        return float((_sum_groups(unit_values, unit_cell) ** 2).sum() - (unit_values**2).sum())

    unit_sums = _sum_groups(values, unit)
    pair_count = max(sum_pair_products(unit_sizes[:, None]) * values.shape[1], 1)
    variance = 2 * max(sum_pair_products(unit_sums**2), 0)
    return sum_pair_products(unit_sums) / pair_count, variance**0.5 / pair_count


def _is_persistent(period_means: np.ndarray) -> bool:
    """Whether the latest period's mean forecasts the next ones better than the mean of all earlier periods does."""
    lead_count = max(1, round(FORECAST_FRACTION * len(period_means)))
    advantage = 0.0
    for origin in range(2, len(period_means)):
        later_means = period_means[origin : origin + lead_count]
        advantage += ((later_means - period_means[:origin].mean(0)) ** 2).sum()
        advantage -= ((later_means - period_means[origin - 1]) ** 2).sum()
    return advantage > 0


def _measure_entity_correlation(rows: Rows, values: np.ndarray, horizon: float) -> float:
    """The correlation of each row's value with that of its entity's first row that is a horizon later."""
    cutoffs, cutoff_rank = np.unique(rows.cutoff, return_inverse=True)
    later_rank = np.maximum(np.searchsorted(cutoffs, rows.cutoff + horizon), cutoff_rank + 1)
    keys = rows.entity * (len(cutoffs) + 1) + cutoff_rank
    order = np.argsort(keys, kind="stable")
    later_index = np.searchsorted(keys[order], keys - cutoff_rank + later_rank)
    later_row = order[later_index.clip(max=len(rows) - 1)]
    has_later_row = (later_index < len(rows)) & (rows.entity[later_row] == rows.entity)
    earlier_values = values[has_later_row]
    later_values = values[later_row[has_later_row]]
    norm = np.linalg.norm(earlier_values) * np.linalg.norm(later_values)
    return float((earlier_values * later_values).sum() / max(norm, 1e-12))
