"""What is predicted, with its link function and its loss."""

from dataclasses import dataclass, field
from typing import Any, Protocol, Self

import numpy as np
import polars as pl
from scipy import special

from tabseq.errors import InputError
from tabseq.persistence.spec import Spec
from tabseq.preprocess.regression_losses import RegressionLoss
from tabseq.preprocess.vocabulary import normalize_text

TASKS = ("auto", "classification", "regression")
MAX_CLASSES = 100
MAX_INTEGER_CLASSES = 10  # with task="auto", integers with more distinct values are a regression target
MIN_PROBABILITY = 1e-4


class SpecialFunctions(Protocol):
    """`scipy.special`, or its equivalent for tensors, so that networks and boosters share one link and one loss."""

    def expit(self, x: Any, /) -> Any: ...
    def log_expit(self, x: Any, /) -> Any: ...
    def softmax(self, x: Any, axis: int, /) -> Any: ...
    def log_softmax(self, x: Any, axis: int, /) -> Any: ...
    def xlogy(self, x: Any, y: Any, /) -> Any: ...


@dataclass(frozen=True)
class Target:
    """Raw scores have a last axis of outputs: the value, one logit for two classes, or a logit for each of more."""

    classes: pl.Series | None  # sorted; None for regression
    loss: RegressionLoss = field(default_factory=RegressionLoss)  # classes always have the log loss

    @classmethod
    def fit(cls, y: pl.Series, task: str) -> Self:
        if task not in TASKS:
            raise InputError(f"task={task!r} must be one of {', '.join(map(repr, TASKS))}.")
        if not y.dtype.is_numeric() and y.dtype not in (pl.String, pl.Boolean):
            raise InputError(f"y has type {y.dtype}. Labels must be numbers, strings or booleans.")
        classes = y.unique().sort()
        has_few_values = len(classes) <= 2 or (y.dtype.is_integer() and len(classes) <= MAX_INTEGER_CLASSES)
        if task == "regression" or (task == "auto" and y.dtype.is_numeric() and not has_few_values):
            if y.dtype == pl.String:
                raise InputError(f"y holds {y[0]!r}, but regression needs numbers.")
            return cls(None)
        _check_classes(classes)
        return cls(classes)

    @property
    def is_regression(self) -> bool:
        return self.classes is None

    @property
    def output_count(self) -> int:
        return len(self.classes) if self.classes is not None and len(self.classes) > 2 else 1

    def encode_labels(self, y: pl.Series) -> np.ndarray:
        """Each label's value, or the index of its class."""
        if self.classes is None:
            encoded = y.cast(pl.Float64, strict=False)
            is_unknown = encoded.is_null()
        else:
            typed = y.cast(self.classes.dtype, strict=False)
            is_unknown = ~typed.is_in(self.classes.implode()).fill_null(False)
            encoded = self.classes.search_sorted(typed)
        if is_unknown.any():
            raise InputError(
                f"y holds {y.filter(is_unknown)[0]!r}, unlike the labels that the model was fitted on. Fit it again."
            )
        return encoded.cast(pl.Float64).to_numpy(writable=True)

    def expand_labels(self, y: np.ndarray) -> np.ndarray:
        """Encoded labels as the predictions of a perfect model, of shape (row, output)."""
        if self.output_count == 1:
            return y[:, None]
        return (y[:, None] == np.arange(self.output_count)).astype(np.float64)

    def apply_link(self, scores: Any, functions: SpecialFunctions = special) -> Any:
        """From raw scores to predicted values or probabilities."""
        if self.is_regression:
            return self.loss.apply_link(scores)
        return functions.expit(scores) if self.output_count == 1 else functions.softmax(scores, -1)

    def invert_link(self, predictions: np.ndarray) -> np.ndarray:
        if self.is_regression:
            return self.loss.invert_link(predictions)
        probabilities = np.clip(predictions, MIN_PROBABILITY, 1 - MIN_PROBABILITY)
        return special.logit(probabilities) if self.output_count == 1 else np.log(probabilities)

    def compute_losses(self, scores: Any, y_true: Any, functions: SpecialFunctions = special) -> Any:
        """Each loss, without the last axis. `y_true` is as from `expand_labels`."""
        if self.is_regression:
            return self.loss.compute_losses(scores, y_true, functions.xlogy)[..., 0]
        if self.output_count == 1:
            return ((1 - y_true) * scores - functions.log_expit(scores))[..., 0]
        return -(functions.log_softmax(scores, -1) * y_true).sum(-1)

    def compute_gradients(self, scores: np.ndarray, y_true: np.ndarray) -> np.ndarray:
        """The derivative of each loss by each raw score."""
        if self.is_regression:
            return self.loss.compute_gradients(scores, y_true)
        return self.apply_link(scores) - y_true

    def to_spec(self) -> Spec:
        return {"classes": self.classes, "loss": self.loss.to_spec()}

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(spec["classes"], RegressionLoss.from_spec(spec["loss"]))


def _check_classes(classes: pl.Series) -> None:
    if classes.dtype == pl.String:
        normalized = normalize_text(classes)
        if normalized.is_duplicated().any():
            first, second = classes.filter(normalized == normalized.filter(normalized.is_duplicated())[0])[:2]
            raise InputError(f"y holds both {first!r} and {second!r}. Spell each class one way.")
    if len(classes) == 1:
        raise InputError(f"y holds one class only, {classes[0]!r}. Classification needs two or more.")
    if len(classes) > MAX_CLASSES:
        raise InputError(f"y has {len(classes):,} classes; the limit is {MAX_CLASSES}. Merge some, or use regression.")
