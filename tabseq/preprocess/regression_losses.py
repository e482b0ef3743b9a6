"""The losses of a regression, for NumPy arrays and for tensors. Each is zero for a perfect prediction."""

import math
import numbers
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tabseq.errors import InputError
from tabseq.persistence.spec import Spec

LOSSES = ("squared", "absolute", "poisson", "tweedie", "quantile")
TWEEDIE_POWER = 1.5  # the default of LightGBM and XGBoost; the formulas below are for this power
MIN_MEAN = 1e-12
MAX_LOG_MEAN = 80.0  # its exponential is finite in float32

# Multiplying labels and predictions by c multiplies the loss by c to this power.
_DEGREES = {"squared": 2.0, "absolute": 1.0, "quantile": 1.0, "poisson": 1.0, "tweedie": 2 - TWEEDIE_POWER}


@dataclass(frozen=True)
class RegressionLoss:
    name: str = "squared"
    quantile: float = 0.5  # the one that "quantile" and "absolute" predict

    @classmethod
    def from_arguments(cls, loss: str, quantile: float | None) -> Self:
        if loss not in LOSSES:
            raise InputError(f"loss={loss!r} must be one of {', '.join(map(repr, LOSSES))}.")
        if loss != "quantile":
            if quantile is not None:
                raise InputError(f"quantile={quantile!r} needs loss='quantile', but loss={loss!r}.")
            return cls(loss)
        if not isinstance(quantile, numbers.Real) or not 0 < float(quantile) < 1:
            raise InputError(f"quantile={quantile!r} must be a number between 0 and 1, with loss='quantile'.")
        return cls(loss, float(quantile))

    @property
    def has_log_link(self) -> bool:
        return self.name in ("poisson", "tweedie")

    @property
    def is_smooth(self) -> bool:
        return self.name not in ("absolute", "quantile")

    @property
    def degree(self) -> float:
        return _DEGREES[self.name]

    def check_labels(self, y: np.ndarray) -> None:
        if self.has_log_link and (y.min() < 0 or not y.any()):
            raise InputError(f"y holds {y.min():g}, but loss={self.name!r} needs labels of 0 or more, not all zero.")

    def apply_link(self, scores: Any) -> Any:
        return math.e ** scores.clip(-MAX_LOG_MEAN, MAX_LOG_MEAN) if self.has_log_link else scores

    def invert_link(self, predictions: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(predictions, MIN_MEAN)) if self.has_log_link else predictions

    def compute_losses(self, scores: Any, y_true: Any, xlogy: Any) -> Any:
        """`xlogy` is SciPy's or PyTorch's. The Poisson and Tweedie losses are the unit deviances."""
        predictions = self.apply_link(scores)
        residuals = y_true - predictions
        match self.name:
            case "squared":
                return residuals**2
            case "absolute":
                return abs(residuals)
            case "quantile":
                return abs(residuals) / 2 + (self.quantile - 0.5) * residuals
            case "poisson":
                return 2 * (xlogy(y_true, y_true) - y_true * scores - residuals)
        root_predictions = predictions**0.5
        return 4 * (y_true**0.5 - root_predictions) ** 2 / root_predictions

    def compute_gradients(self, scores: np.ndarray, y_true: np.ndarray) -> np.ndarray:
        predictions = self.apply_link(scores)
        errors = predictions - y_true
        match self.name:
            case "absolute":
                return np.sign(errors)
            case "quantile":
                return np.sign(errors) / 2 + 0.5 - self.quantile
            case "tweedie":
                return 2 * errors / np.sqrt(predictions)
        return 2 * errors

    def compute_offset(self, scores: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
        """The constant whose addition to the raw `scores` gives the least loss."""
        if not weights.any():
            return 0.0
        if not self.is_smooth:
            return float(np.quantile(y - scores, self.quantile, weights=weights, method="inverted_cdf"))
        if not self.has_log_link:
            return float(weights @ (y - scores) / weights.sum())
        predictions = self.apply_link(scores)
        weights = weights / np.sqrt(predictions) if self.name == "tweedie" else weights
        return float(self.invert_link(weights @ y / (weights @ predictions)))

    def to_spec(self) -> Spec:
        return {"name": self.name, "quantile": self.quantile}

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(spec["name"], spec["quantile"])
