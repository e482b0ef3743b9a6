"""Weighs the members' scores against one another, which also calibrates them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import optimize

from tabseq.persistence.spec import Spec
from tabseq.preprocess.labels import Labels
from tabseq.preprocess.regression_losses import RegressionLoss

PENALTY_ROW_COUNT = 10.0  # divided by the effective row count, it is added to the minimum penalty
SCALE_PENALTY_FRACTION = 0.1  # of the penalty; the sum of the weights is easier to estimate than their ratios
MIN_TOTAL_WEIGHT = 0.01
MAX_WEIGHT = 3.0
BIAS_BOUNDS = (-10.0, 10.0)  # in logits or logarithms, or in typical residuals


@dataclass(frozen=True)
class Blend:
    weights: np.ndarray  # per member, nonnegative
    bias: np.ndarray  # per output
    later_bias: np.ndarray  # the ensemble adds it to the scores of rows that are later than all training rows

    def combine_scores(self, scores: np.ndarray, anchor_offsets: np.ndarray) -> np.ndarray:
        """`scores` has shape (member, row, output). The anchor has the weight that the members leave."""
        return self.bias + np.tensordot(self.weights, scores, 1) + (1 - self.weights.sum()) * anchor_offsets

    def to_spec(self) -> Spec:
        return {"weights": self.weights, "bias": self.bias, "later_bias": self.later_bias}

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(spec["weights"], spec["bias"], spec["later_bias"])


def fit_weights(
    scores: np.ndarray, base_scores: np.ndarray, labels: Labels, defaults: np.ndarray, min_penalty: float
) -> np.ndarray:
    """Weights for the members' departures from `base_scores`, which stay near `defaults` where evidence is scarce.

    Args:
        scores: Of shape (member, row, output), from models that were not trained on the row.
        min_penalty: The relative gain in loss that a departure from `defaults` must achieve, per squared unit.
    """
    target = labels.target
    member_count = len(scores)
    y_true = labels.y_true
    departures = scores - base_scores
    default_scores = base_scores + np.tensordot(defaults, departures, 1)
    default_loss = labels.compute_mean_loss(default_scores)
    if not default_loss > 0:
        return defaults
    row_weights = labels.weights / labels.weights.sum() / default_loss
    bias_scale = _measure_score_scale(default_scores, labels)
    penalty = min_penalty + PENALTY_ROW_COUNT / labels.count_effective_rows(default_scores)

    def compute_cost(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """The penalized loss, relative to that of the default weights, and its gradient."""
        weights, bias = np.split(parameters, [member_count])
        blended = base_scores + bias_scale * bias + np.tensordot(weights, departures, 1)
        total = weights.sum()
        deviations = weights / total - defaults
        cost = row_weights @ target.compute_losses(blended, y_true)
        cost += penalty * (deviations @ deviations + SCALE_PENALTY_FRACTION * (total - 1) ** 2)
        score_gradient = target.compute_gradients(blended, y_true) * row_weights[:, None]
        ratio_gradient = (deviations - deviations @ weights / total) / total
        penalty_gradient = 2 * penalty * (ratio_gradient + SCALE_PENALTY_FRACTION * (total - 1))
        weight_gradient = np.tensordot(departures, score_gradient, 2) + penalty_gradient
        return cost, np.append(weight_gradient, bias_scale * score_gradient.sum(0))

    initial = np.append(defaults, np.zeros(target.output_count))
    bounds = [(MIN_TOTAL_WEIGHT * default, MAX_WEIGHT) for default in defaults] + [BIAS_BOUNDS] * target.output_count
    return optimize.minimize(compute_cost, initial, jac=True, bounds=bounds).x[:member_count]


def fit_bias(scores: np.ndarray, labels: Labels) -> np.ndarray:
    """The constant whose addition to `scores`, of shape (row, output), gives the least loss."""
    target = labels.target
    if target.loss.has_log_link:
        # The Poisson offset makes the predicted total equal the actual one, which the Tweedie offset doesn't.
        offset = RegressionLoss("poisson").compute_offset(scores[:, 0], labels.y, labels.weights)
        positive_count = np.count_nonzero(labels.weights * labels.y)  # with none, the offset is minus infinity
        return np.array([offset * positive_count / (positive_count + 1)])
    if target.is_regression:
        return labels.compute_prior(scores)
    y_true = labels.y_true
    row_weights = labels.weights / labels.weights.sum()
    # A normal prior keeps the bias finite if a class has no row here.
    penalty = 1 / labels.weights.sum() * labels.measure_weight_scale()

    def compute_cost(bias: np.ndarray) -> tuple[float, np.ndarray]:
        cost = row_weights @ target.compute_losses(scores + bias, y_true) + penalty * bias @ bias / 2
        gradient = row_weights @ target.compute_gradients(scores + bias, y_true) + penalty * bias
        return cost / penalty, gradient / penalty

    return optimize.minimize(compute_cost, np.zeros(target.output_count), jac=True, method="L-BFGS-B").x


def _measure_score_scale(scores: np.ndarray, labels: Labels) -> float:
    has_label_units = labels.target.is_regression and not labels.target.loss.has_log_link
    return labels.measure_scale(scores) if has_label_units else 1.0
