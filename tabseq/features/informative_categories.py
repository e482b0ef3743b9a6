"""Finds the categories whose fraction of a history is correlated with the label, by a score test for each."""

import numpy as np
from scipy import sparse

from tabseq.preprocess.labels import Labels
from tabseq.preprocess.schema import Schema
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.splitting import Split

MAX_INFORMATIVE_CATEGORIES = 16
Z_SCORE_MARGIN = 0.5  # over the largest z-score that is expected by chance


def find_informative_codes(schema: Schema, dataset: PointInTimeDataset, labels: Labels, split: Split) -> np.ndarray:
    """The codes with significant z-scores in the training rows, unless any validation rows give the opposite sign."""
    weights = labels.weights * split.train
    validation_weights = labels.weights * split.validation
    if not len(dataset.steps.codes) or not weights.any():
        return np.empty(0, np.int64)
    z_scores = _score_codes(schema, dataset, labels.y_true, weights)
    if validation_weights.any():
        z_scores *= z_scores * _score_codes(schema, dataset, labels.y_true, validation_weights) >= 0
    strengths = np.abs(z_scores).max(0)
    strengths[schema.code_offsets[:-1]] = 0  # the rare codes
    best_codes = np.argsort(-strengths, kind="stable")[:MAX_INFORMATIVE_CATEGORIES]
    threshold = np.sqrt(2 * np.log(z_scores.size)) + Z_SCORE_MARGIN
    return best_codes[strengths[best_codes] > threshold]


def _score_codes(schema: Schema, dataset: PointInTimeDataset, y_true: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Signed z-scores, of shape (output, code)."""
    steps = dataset.steps
    code_count = schema.code_offsets[-1]
    entry_offsets = np.append(steps.bags[:, 0], len(steps.codes))
    step_code_counts = sparse.csr_array((steps.weights, steps.codes, entry_offsets), (len(steps), code_count))
    cumulative_events = np.append(0, np.cumsum(steps.event_counts, dtype=np.float64))
    history_sizes = np.maximum(cumulative_events[dataset.ends] - cumulative_events[dataset.starts], 1)
    residuals = weights / history_sizes * (y_true.T - np.average(y_true, axis=0, weights=weights)[:, None])
    return np.stack([_compute_z_scores(dataset, output, step_code_counts) for output in residuals])


def _sum_residuals_by_step(dataset: PointInTimeDataset, residuals: np.ndarray) -> np.ndarray:
    """Per step, the summed residuals of the rows that see it."""
    size = len(dataset.steps) + 1
    sums = np.cumsum(np.bincount(dataset.starts, residuals, size) - np.bincount(dataset.ends, residuals, size))
    is_rounding_error = np.abs(sums) <= 1e-9 * np.abs(residuals).max()
    return np.where(is_rounding_error, 0, sums)[:-1].astype(np.float32)


def _compute_z_scores(
    dataset: PointInTimeDataset, residuals: np.ndarray, step_code_counts: sparse.csr_array
) -> np.ndarray:
    """An entity's rows are correlated, so each entity contributes one term to each code's statistic."""
    step_count, code_count = step_code_counts.shape
    entity_count = dataset.rows.entity_count
    entity_offsets = np.searchsorted(dataset.steps.entity, np.arange(entity_count + 1))
    step_residuals = _sum_residuals_by_step(dataset, residuals)
    by_entity = sparse.csr_array((step_residuals, np.arange(step_count), entity_offsets), (entity_count, step_count))
    terms = by_entity @ step_code_counts
    values = terms.data.astype(np.float64)
    sums = np.bincount(terms.indices, values, code_count)
    squared_sums = np.bincount(terms.indices, values**2, code_count)
    return sums / np.sqrt(squared_sums + 1e-300)
