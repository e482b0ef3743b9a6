"""A fitted LightGBM or XGBoost model, which adds its trees to an initial score."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from tabseq.ensemble.member import MemberInputs
from tabseq.persistence.spec import Spec


@dataclass(frozen=True)
class InitScore:
    """Boosting starts from a fraction of the networks' score, which as one column among hundreds would be lost."""

    prior: np.ndarray
    network_weight: float

    def compute_scores(self, inputs: MemberInputs) -> np.ndarray:
        offsets = self.network_weight * inputs.score_offsets + (1 - self.network_weight) * inputs.anchor_offsets
        return self.prior + offsets


@dataclass(frozen=True)
class BoosterMember(ABC):
    spec_type: ClassVar[str]

    model_text: str  # in the library's own format
    init_score: InitScore
    output_scale: float  # multiplies the trees' scores

    @abstractmethod
    def _predict_tree_scores(self, table: np.ndarray, output_count: int) -> np.ndarray:
        """The sum of the trees, without an initial score."""

    @abstractmethod
    def _predict_contributions(self, table: np.ndarray) -> np.ndarray: ...

    def predict_scores(self, inputs: MemberInputs) -> np.ndarray:
        initial_scores = self.init_score.compute_scores(inputs)
        tree_scores = self._predict_tree_scores(inputs.table, initial_scores.shape[1])
        return initial_scores + self.output_scale * tree_scores.reshape(initial_scores.shape).astype(np.float64)

    def compute_contributions(self, table: np.ndarray) -> np.ndarray:
        """SHAP values, of shape (row, output, column)."""
        with_bias = np.reshape(self._predict_contributions(table), (len(table), -1, table.shape[1] + 1))
        return self.output_scale * with_bias[..., :-1]

    def to_spec(self) -> Spec:
        return {
            "type": self.spec_type,
            "model": self.model_text,
            "prior": self.init_score.prior,
            "network_weight": self.init_score.network_weight,
            "output_scale": self.output_scale,
        }

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(spec["model"], InitScore(spec["prior"], spec["network_weight"]), spec["output_scale"])
