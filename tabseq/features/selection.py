"""Greedy forward selection of columns, for models that take only so many."""

from collections.abc import Iterable

import numpy as np

from tabseq.preprocess.scaling import Scaler

LABEL_WEIGHT = 0.95  # the other columns decide once no column explains more of the label than chance would
RIDGE = 0.02  # keeps a near duplicate of a selected column from scoring well
MAX_RARE_ROWS_PER_COLUMN = 20
SKETCH_SIZE = 512  # estimates a sum of squared correlations with a relative error of sqrt(2 / SKETCH_SIZE)


def find_rare_rows(sample: np.ndarray, parts: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """The indices of a few rows for each column that is constant in `sample`, in which it has another value.

    Without them, selection would discard a column whose rare values the sample missed.

    Args:
        parts: The indices and the features of all rows, in batches. They are read only if a column is constant.
    """
    columns = np.flatnonzero((sample == sample[0]).all(0))
    quotas = np.full(len(columns), MAX_RARE_ROWS_PER_COLUMN)
    rare_rows = [np.empty(0, np.int64)]
    for row_indices, features in parts if len(columns) else ():
        differs = features[:, columns] != sample[0, columns]
        is_selected = differs & (differs.cumsum(0) <= quotas)
        quotas -= is_selected.sum(0)
        rare_rows.append(row_indices[is_selected.any(1)])
    return np.concatenate(rare_rows)


def _standardize_columns(values: np.ndarray) -> np.ndarray:
    """Each column gets mean 0 and norm 1, so that products are correlations."""
    table = values.astype(np.float64)
    table -= table.mean(0)
    table /= np.sqrt(np.einsum("ij,ij->j", table, table)) + 1e-12
    return table


def _sketch_columns(table: np.ndarray) -> np.ndarray:
    """A bounded number of columns, whose squared products with any vector have the same expected sum as `table`'s."""
    if table.shape[1] <= 2 * SKETCH_SIZE:  # the sketch would cost more than it saves
        return table
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (table.shape[1], SKETCH_SIZE))
    return table @ signs / np.sqrt(SKETCH_SIZE)


def select_columns(features: np.ndarray, count: int, y_true: np.ndarray | None = None) -> np.ndarray:
    """Up to `count` indices. Each in turn explains the most residual variance of `y_true` and of the other columns.

    Time and memory are linear in the number of columns.
    """
    feature_count = features.shape[1]
    table = _standardize_columns(Scaler.fit(features).transform(features))
    # Per column and target, their residual product. The targets are scaled by the square roots of their weights.
    products = table.T @ _sketch_columns(table) * np.sqrt((1 - LABEL_WEIGHT) / feature_count)
    if y_true is not None:
        label_products = table.T @ _standardize_columns(y_true) * np.sqrt(LABEL_WEIGHT / y_true.shape[1])
        products = np.hstack([products, label_products])
    residual_variances = np.einsum("ij,ij->j", table, table)
    cholesky_rows = np.empty((min(count, feature_count), feature_count))  # of the correlation matrix, pivoted
    selected: list[int] = []
    for rank in range(len(cholesky_rows)):
        gains = np.einsum("ij,ij->i", products, products) / (residual_variances + RIDGE)
        gains[selected] = -1
        best = int(gains.argmax())
        selected.append(best)
        residual_correlations = table[:, best] @ table - cholesky_rows[:rank, best] @ cholesky_rows[:rank]
        residual_norm = np.sqrt(residual_variances[best] + 1e-6)
        cholesky_rows[rank] = residual_correlations / residual_norm
        products -= np.outer(cholesky_rows[rank], products[best] / residual_norm)
        residual_variances -= cholesky_rows[rank] ** 2
    return np.array(selected, np.int64)
