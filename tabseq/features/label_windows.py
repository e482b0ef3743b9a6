"""Finds the channel, and the bins after the cutoff, whose values in earlier cycles best explain the label."""

from typing import NamedTuple

import numpy as np

from tabseq.features.lag_spec import Channel, LagFeature, Season
from tabseq.features.seasonal_lags import SeasonalRecurrence
from tabseq.features.seasonality import Seasonality
from tabseq.features.time_grid import TimeGrid
from tabseq.preprocess.labels import Labels
from tabseq.preprocess.sampling import sample_indices
from tabseq.preprocess.schema import Schema
from tabseq.sequences.blocks import LAGS
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.sequences.recurrence import compute_row_outputs

MAX_SAMPLE_ROWS = 2000
MAX_LEAD_COUNT = 336  # in bins: a week of half hours
CYCLE_COUNT = 4
Z_SCORE_MARGIN = 1.0  # over the largest z-score that is expected by chance


class Window(NamedTuple):
    """The `length` bins of a channel that start `lead` bins after a row's target bin."""

    channel: Channel
    lead: int = 0
    length: int = 1


class _Candidates(NamedTuple):
    """One channel's windows, as regressors for the sampled rows."""

    windows: list[Window]
    means: np.ndarray  # (row, window), over earlier cycles
    controls: np.ndarray  # (row, 4): an intercept, whether there is a history, the latest value and its excess


def find_label_windows(
    seasonality: Seasonality, schema: Schema, dataset: PointInTimeDataset, labels: Labels, row_masks: list[np.ndarray]
) -> list[Window | None]:
    """For each of `row_masks`, the best significant window by the labels of those rows alone."""
    rows = sample_indices(len(dataset.rows), MAX_SAMPLE_ROWS)
    sample = PointInTimeDataset(dataset.rows[rows], dataset.steps)
    y_true = labels[rows].y_true
    best_windows: list[Window | None] = [None] * len(row_masks)
    best_errors = np.full(len(row_masks), np.inf)
    for channel, period in _list_searched_periods(seasonality):
        candidates = _compute_candidates(schema, seasonality.grid, sample, channel, period)
        for index, row_mask in enumerate(row_masks):
            window, error = _select_window(candidates, y_true, labels.weights[rows] * row_mask[rows])
            if error < best_errors[index]:
                best_windows[index] = window
                best_errors[index] = error
    return best_windows


def _list_searched_periods(seasonality: Seasonality) -> list[tuple[Channel, int]]:
    """A period that divides a longer one is omitted, as the longer cycle includes its pattern."""
    return [
        (channel, cycle.period)
        for channel, cycles in seasonality.cycles.items()
        for index, cycle in enumerate(cycles)
        if all(longer.period % cycle.period for longer in cycles[index + 1 :])
    ]


def _compute_candidates(
    schema: Schema, grid: TimeGrid, sample: PointInTimeDataset, channel: Channel, period: int
) -> _Candidates:
    """Each single bin of a cycle, and each run of bins that starts at the target bin."""
    leads = range(min(period, MAX_LEAD_COUNT))
    statistics = [("latest", 0), ("excess", 0), *(("mean", lead) for lead in leads)]
    features = [
        LagFeature("", channel, statistic, None, np.nan, season=Season(period, CYCLE_COUNT, lead))
        for statistic, lead in statistics
    ]
    values = compute_row_outputs(sample.steps, sample.rows, SeasonalRecurrence(features, grid, schema))[LAGS]
    is_complete = ~np.isnan(values).any(1, keepdims=True)
    values = np.where(is_complete, values, 0)
    latest = values[:, :1]
    means = values[:, 2:] - latest  # the latest value is a control, so this only avoids cancellation
    centered_latest = (latest - latest.sum() / max(is_complete.sum(), 1)) * is_complete
    return _Candidates(
        windows=[Window(channel, lead) for lead in leads] + [Window(channel, 0, lead + 1) for lead in leads[1:]],
        means=np.hstack([means, means.cumsum(1)[:, 1:]]),
        controls=np.hstack([np.ones_like(latest), is_complete, centered_latest, values[:, 1:2]]),
    )


def _select_window(candidates: _Candidates, y_true: np.ndarray, weights: np.ndarray) -> tuple[Window | None, float]:
    """The window that reduces the squared error of a regression on the controls most, and the remaining error.

    The window is None if that reduction is insignificant.
    """
    root_weights = np.sqrt(weights)[:, None]
    controls = candidates.controls * root_weights
    vectors, singular_values, _ = np.linalg.svd(controls / (np.linalg.norm(controls, axis=0) + 1e-300), False)
    basis = vectors[:, singular_values > 1e-8]
    residuals = np.where(root_weights > 0, y_true, 0) * root_weights
    residuals -= basis @ (basis.T @ residuals)
    total_squares = weights @ candidates.means**2
    residual_squares = total_squares - (((basis * root_weights).T @ candidates.means) ** 2).sum(0)
    products = (residuals * root_weights).T @ candidates.means
    gains = (products**2).sum(0) / (residual_squares + 1e-9 * total_squares + 1e-300)
    best_index = int(gains.argmax())
    error = (residuals**2).sum()
    threshold = np.sqrt(2 * np.log(len(gains))) + Z_SCORE_MARGIN
    if gains[best_index] * np.count_nonzero(weights) <= threshold**2 * error:
        return None, error
    return candidates.windows[best_index], error - gains[best_index]
