"""Fits a linear model with an L2 penalty on a matrix, for any loss and for labels of any offset and scale."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from tabseq.ensemble.lbfgs import minimize_cost
from tabseq.preprocess.labels import Labels

SMOOTHING_WIDTH = 0.1  # of the absolute and quantile losses, in units of the scores
CURVATURE_STEP = 0.5  # in units of the scores


class LinearOperator(Protocol):
    """A matrix of shape (row, term)."""

    @property
    def term_count(self) -> int: ...
    def multiply_weights(self, weights: np.ndarray) -> np.ndarray: ...
    def multiply_transposed(self, values: np.ndarray) -> np.ndarray: ...
    def estimate_squared_sums(self, row_weights: np.ndarray) -> np.ndarray: ...


def _count_effective_rows(weights: np.ndarray) -> float:
    """Kish's effective sample size."""
    return float(weights.sum() ** 2 / np.sum(weights**2))


@dataclass(frozen=True)
class StandardizedLoss:
    """The summed loss as a function of deviations from the prior. Each row adds about half a squared error."""

    labels: Labels
    prior: np.ndarray
    score_unit: float  # the raw score of a deviation of one

    @classmethod
    def from_labels(cls, labels: Labels) -> Self:
        prior = labels.compute_prior()
        has_label_unit = labels.target.is_regression and not labels.target.loss.has_log_link
        score_unit = np.average(abs(labels.y - prior), weights=labels.weights) if has_label_unit else 1.0
        return cls(labels, prior, float(score_unit) or 1.0)

    @cached_property
    def _y_true(self) -> np.ndarray:
        return self.labels.y_true

    @cached_property
    def row_weights(self) -> np.ndarray:
        weights = self.labels.weights
        return weights / weights.sum() * _count_effective_rows(weights)

    @cached_property
    def _curvature(self) -> float:
        """The mean second derivative by a deviation. Its sign alternates, as softmax ignores a common shift."""
        step = CURVATURE_STEP * (-1.0) ** np.arange(len(self.prior))
        _, upper_gradients = self._compute_row_losses(step)
        _, lower_gradients = self._compute_row_losses(-step)
        curvatures = np.mean((upper_gradients - lower_gradients) / (2 * step), axis=1)
        return float(np.average(curvatures, weights=self.row_weights))

    def _compute_row_losses(self, deviations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The losses, and their gradients by the deviations."""
        target = self.labels.target
        scores = self.prior + self.score_unit * deviations
        if target.loss.is_smooth:
            gradients = self.score_unit * target.compute_gradients(scores, self._y_true)
            return target.compute_losses(scores, self._y_true), gradients
        # A line search fails at a kink, and many labels may equal the prior.
        errors = (scores - self._y_true) / self.score_unit
        magnitudes = np.hypot(errors, SMOOTHING_WIDTH)
        slope = 1 - 2 * target.loss.quantile
        return (magnitudes + slope * errors)[:, 0], errors / magnitudes + slope

    def compute_loss(self, deviations: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss and its gradient, for `deviations` of shape (row, output)."""
        losses, gradients = self._compute_row_losses(deviations)
        factors = self.row_weights / self._curvature
        return float(np.sum(factors * losses)), factors[:, None] * gradients


@dataclass(frozen=True)
class LinearModel:
    """Its raw score is `prior + score_unit * (matrix @ weights + intercept)`."""

    prior: np.ndarray
    score_unit: float
    weights: np.ndarray  # (term, output)
    intercept: np.ndarray

    def compute_deviations(self, matrix: LinearOperator) -> np.ndarray:
        """The raw scores less the prior."""
        return self.score_unit * (matrix.multiply_weights(self.weights) + self.intercept)


def fit_linear_model(
    matrix: LinearOperator, labels: Labels, train_mask: np.ndarray, penalty: float, initial: LinearModel | None = None
) -> LinearModel:
    """Minimizes the loss of the rows in `train_mask` plus `penalty / 2` times the squared weights.

    Args:
        penalty: For all rows. A subset gets its fraction of it, so that all splits' scores are shrunk equally.
        initial: A warm start, which must have been trained on the same rows.
    """
    weights = np.zeros((matrix.term_count, labels.target.output_count))
    intercept = np.zeros(labels.target.output_count)
    if len(np.unique(labels.y[train_mask])) < 2:
        return LinearModel(labels.compute_prior(), 1.0, weights, intercept)
    if initial is not None:
        weights = initial.weights
        intercept = initial.intercept
    loss = StandardizedLoss.from_labels(labels[train_mask])
    train_rows = np.flatnonzero(train_mask)
    row_weights = np.zeros(len(train_mask))
    row_weights[train_rows] = loss.row_weights
    penalty *= row_weights.sum() / _count_effective_rows(labels.weights)

    # Centered terms and a diagonal preconditioner reduce the number of iterations.
    means = matrix.multiply_transposed(row_weights[:, None] / row_weights.sum())
    curvatures = np.append(matrix.estimate_squared_sums(row_weights) + penalty, row_weights.sum())
    preconditioner = curvatures[:, None] ** -0.5
    initial_parameters = np.vstack([weights, intercept + np.sum(means * weights, axis=0)]) / preconditioner

    def unpack_parameters(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        unscaled = parameters * preconditioner
        return unscaled[:-1], unscaled[-1] - np.sum(means * unscaled[:-1], axis=0)

    def compute_cost(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        weights, intercept = unpack_parameters(parameters)
        row_gradients = np.zeros((len(train_mask), len(intercept)))
        cost, row_gradients[train_rows] = loss.compute_loss(matrix.multiply_weights(weights)[train_rows] + intercept)
        intercept_gradient = row_gradients.sum(axis=0)
        weight_gradient = matrix.multiply_transposed(row_gradients) - means * intercept_gradient + penalty * weights
        gradient = np.vstack([weight_gradient, intercept_gradient]) * preconditioner
        return cost + penalty / 2 * np.sum(weights**2), gradient

    weights, intercept = unpack_parameters(minimize_cost(compute_cost, initial_parameters))
    return LinearModel(loss.prior, loss.score_unit, weights, intercept)
