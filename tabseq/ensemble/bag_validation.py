"""Judges a linear model's deviations from its prior on validation rows, by their rescaled loss and a z-score."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tabseq.ensemble.lbfgs import minimize_cost
from tabseq.ensemble.linear_solver import StandardizedLoss
from tabseq.splitting import MIN_HOLDOUT_ENTITIES, has_few_entities


class Rescaling(NamedTuple):
    """The rescaled score is `prior + slope * deviation + offset`."""

    slope: float
    offset: np.ndarray  # per output
    loss: float


@dataclass(frozen=True)
class Validator:
    """Deviations are in raw scores, of shape (validation row, output).

    They are judged against the best constant for the validation rows, so a shift of the base rate is no gain.
    """

    loss: StandardizedLoss
    entity: np.ndarray  # per row, ascending
    is_cross_validated: bool  # then each pair of rows contributes to a z-score twice, which doubles its variance

    @cached_property
    def _unit_starts(self) -> np.ndarray:
        """The first row of each independent unit: an entity or, if those are few, a range of consecutive rows."""
        units = self.entity
        if has_few_entities(len(np.unique(units))):
            units = np.arange(len(units)) * MIN_HOLDOUT_ENTITIES // len(units)
        return np.unique(units, return_index=True)[1]

    def _compute_mean(self, values: np.ndarray) -> np.ndarray:
        return np.average(values, axis=0, weights=self.loss.row_weights)

    def compute_z_score(self, deviations: np.ndarray) -> float:
        """Of a score test with a cluster-robust variance. It is positive if the deviations reduce the loss."""
        _, gradients = self.loss.compute_loss(np.zeros_like(deviations))
        centered = (deviations - self._compute_mean(deviations)) / self.loss.score_unit
        gains = np.add.reduceat(-np.sum(gradients * centered, axis=1), self._unit_starts)
        variance = np.sum(gains**2) * (2 if self.is_cross_validated else 1)
        return float(gains.sum() / np.sqrt(variance or 1.0))

    def fit_rescaling(self, deviations: np.ndarray) -> Rescaling:
        mean = self._compute_mean(deviations)
        scale = np.sqrt(self._compute_mean((deviations - mean) ** 2).mean()) or 1.0
        standardized = (deviations - mean) / scale

        def compute_cost(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            cost, gradients = self.loss.compute_loss(parameters[0] * standardized + parameters[1:])
            return cost, np.append(np.sum(gradients * standardized), gradients.sum(axis=0))

        parameters = minimize_cost(compute_cost, np.zeros(1 + len(mean)))
        if parameters[0] < 0:
            parameters[:] = 0
        slope = float(self.loss.score_unit * parameters[0] / scale)
        offset = self.loss.score_unit * parameters[1:] - slope * mean
        return Rescaling(slope, offset, compute_cost(parameters)[0])
