"""Validates the arguments that hold one value for each row of X: labels, weights and groups."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import ArrayLike

from tabseq.errors import InputError
from tabseq.preprocess.target import Target


def _convert_row_values(values: ArrayLike, row_count: int, parameter: str) -> pl.Series:
    """NaN becomes null."""
    array = np.asarray(values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.shape != (row_count,):
        size = f"{len(array):,} values" if array.ndim == 1 else f"shape {array.shape}"
        raise InputError(f"{parameter} has {size}, but X has {row_count:,} rows. Pass one value for each row.")
    try:
        return pl.Series(pa.array(array, from_pandas=True))
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise InputError(f"{parameter} mixes types ({error}). Give it one type.") from None


def read_row_values(values: ArrayLike, row_count: int, parameter: str, indices: np.ndarray | None = None) -> pl.Series:
    """Values are matched to X's rows by position. With `indices`, only those rows are read."""
    series = _convert_row_values(values, row_count, parameter)
    is_invalid = (~series.is_finite() if series.dtype.is_float() else series.is_null()).fill_null(True)
    if indices is not None:
        is_invalid &= pl.Series(np.bincount(indices, minlength=row_count) > 0)
    if is_invalid.any():
        raise InputError(
            f"{parameter} is null or infinite in {is_invalid.sum():,} row(s), first at position "
            f"{is_invalid.arg_max()}. Drop those rows."
        )
    return series if indices is None else series[indices]


def find_labelled_rows(y: ArrayLike, row_count: int) -> tuple[np.ndarray, pl.Series]:
    """The indices of the rows whose label is not null, and their labels."""
    indices = np.flatnonzero(_convert_row_values(y, row_count, "y").is_not_null())
    if not len(indices):
        raise InputError(f"y is null in all {row_count:,} rows. Pass some labels or, to a transformer, no y.")
    labels = read_row_values(y, row_count, "y", indices)
    # NumPy and pandas turn integers into floats to hold a null.
    if (
        len(indices) < row_count
        and labels.dtype.is_float()
        and (labels == labels.cast(pl.Int64, strict=False)).all(ignore_nulls=False)
    ):
        labels = labels.cast(pl.Int64)
    return indices, labels


def _read_weights(sample_weight: ArrayLike | None, row_count: int, indices: np.ndarray) -> np.ndarray:
    if sample_weight is None:
        return np.ones(len(indices))
    weights = read_row_values(sample_weight, row_count, "sample_weight", indices).cast(pl.Float64).to_numpy()
    if weights.min() < 0 or not weights.any():
        raise InputError(f"sample_weight holds {weights.min()}. Weights must be zero or more, and not all zero.")
    return weights / weights.mean()


@dataclass(frozen=True)
class Labels:
    target: Target
    y: np.ndarray  # encoded by `target`
    weights: np.ndarray

    @classmethod
    def from_arguments(cls, y: ArrayLike, sample_weight: ArrayLike | None, row_count: int, task: str | Target) -> Self:
        """`task` may be the target of an earlier fit. A row whose label is null gets zero weight."""
        indices, series = find_labelled_rows(y, row_count)
        target = Target.fit(series, task) if isinstance(task, str) else task
        labels = cls(target, np.zeros(row_count), np.zeros(row_count))
        labels.y[indices] = target.encode_labels(series)
        labels.weights[indices] = _read_weights(sample_weight, row_count, indices)
        return labels

    def __getitem__(self, selection: np.ndarray | slice) -> "Labels":
        return Labels(self.target, self.y[selection], self.weights[selection])

    @property
    def y_true(self) -> np.ndarray:
        """The predictions of a perfect model, of shape (row, output)."""
        return self.target.expand_labels(self.y)

    def impute_unweighted_rows(self) -> np.ndarray:
        """`y_true`, with the mean of the other rows in those of zero weight, which may have no label."""
        is_weighted = self.weights > 0
        mean = self.y_true[is_weighted].mean(0) if is_weighted.any() else 0
        return np.where(is_weighted[:, None], self.y_true, mean)

    def compute_prior(self, offsets: np.ndarray | None = None) -> np.ndarray:
        """The constant raw score with the least loss. A regression's may be added to `offsets`, of shape (row, 1)."""
        if self.target.is_regression:
            scores = np.zeros_like(self.y) if offsets is None else offsets[:, 0]
            return np.array([self.target.loss.compute_offset(scores, self.y, self.weights)])
        return self.target.invert_link(self.weights @ self.y_true / max(self.weights.sum(), 1e-12))

    def compute_losses(self, scores: np.ndarray) -> np.ndarray:
        return self.target.compute_losses(scores, self.y_true)

    def compute_mean_loss(self, scores: np.ndarray) -> float:
        return float(np.average(self.compute_losses(scores), weights=self.weights))

    def count_effective_rows(self, scores: np.ndarray) -> float:
        """Kish's effective sample size of the losses: about that of a rare class, or of a heavy tail."""
        losses = self.weights * self.compute_losses(scores)
        return float(losses.sum() ** 2 / max(losses @ losses, 1e-300))

    def measure_scale(self, predictions: np.ndarray) -> float:
        """The typical size of a regression's residuals, or one if they are all zero."""
        residuals = np.abs(self.y_true - predictions)[:, 0]
        power = 2 if self.target.loss.is_smooth else 1
        return float(np.average(residuals**power, weights=self.weights) ** (1 / power)) or 1.0

    def measure_weight_scale(self) -> float:
        """The weight of a row that counts as one observation. Where a class is rare, its rows decide this."""
        squared_residuals = ((self.y_true - self.target.apply_link(self.compute_prior())) ** 2).sum(1)
        information = self.weights * (1 if self.target.is_regression else squared_residuals)
        return float(information @ self.weights / information.sum()) if information.any() else 1.0
