"""The fractions of a log's steps that meet conditions on a column: overall, with their variances, and by period."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from tabseq.persistence.spec import Spec

# The aspects of a column that are measured.
VALUES = "values"
OUT_OF_RANGE = "out_of_range"
MISSING = "missing"
UNSEEN = "unseen"
GAPS = "gaps"


class Conditions(NamedTuple):
    column: str | None
    aspect: str
    is_counted: np.ndarray  # per step, or (condition, step)
    is_met: np.ndarray  # (condition, step)


class StepGroups(NamedTuple):
    cluster_starts: np.ndarray  # the index of each cluster's first step
    periods: np.ndarray  # per step
    period_count: int


@dataclass(frozen=True)
class Measurement:
    """The fraction of steps that meet each of several conditions on one column."""

    column: str | None  # None for the gaps between steps
    aspect: str
    fractions: np.ndarray
    variances: np.ndarray  # cluster-robust, since the steps of one entity are correlated
    cluster_count: int
    met_counts: np.ndarray  # (condition, period); a model of format 2 has no periods
    step_counts: np.ndarray  # the steps that were counted: (condition, period), or one row for all conditions

    @classmethod
    def measure_conditions(cls, conditions: Conditions, groups: StepGroups) -> Self:
        is_counted = np.atleast_2d(conditions.is_counted)
        is_met = conditions.is_met & is_counted
        cluster_sizes = np.add.reduceat(is_counted, groups.cluster_starts, axis=1, dtype=np.int32)
        cluster_met_counts = np.add.reduceat(is_met, groups.cluster_starts, axis=1, dtype=np.int32)
        step_counts = cluster_sizes.sum(1).clip(1)
        cluster_count = int(np.count_nonzero(cluster_sizes.any(0)))
        fractions = cluster_met_counts.sum(1) / step_counts
        squared_residuals = ((cluster_met_counts - fractions[:, None] * cluster_sizes) ** 2).sum(1)
        return cls(
            column=conditions.column,
            aspect=conditions.aspect,
            fractions=fractions,
            variances=squared_residuals / step_counts**2 * cluster_count / max(cluster_count - 1, 1),
            cluster_count=cluster_count,
            met_counts=_count_by_period(is_met, groups),
            step_counts=_count_by_period(is_counted, groups),
        )

    @property
    def total_step_counts(self) -> np.ndarray:
        """Per condition."""
        return np.broadcast_to(self.step_counts.sum(1), self.fractions.shape)

    def to_spec(self) -> Spec:
        return dict(vars(self))

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(**spec)


def _count_by_period(masks: np.ndarray, groups: StepGroups) -> np.ndarray:
    return np.array([np.bincount(groups.periods[mask], minlength=groups.period_count) for mask in masks], np.int32)
