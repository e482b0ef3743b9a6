"""Chooses between the classifier and the regressor, for the callers that take labels of either type."""

from collections.abc import Callable
from functools import partial

from numpy.typing import ArrayLike

from tabseq.errors import InputError
from tabseq.estimators.classifier import SequenceClassifier
from tabseq.estimators.regressor import SequenceRegressor
from tabseq.estimators.sequence_model import SequenceModel
from tabseq.preprocess.class_weights import ClassWeight
from tabseq.preprocess.labels import Labels


def read_task_labels(
    y: ArrayLike, row_count: int, task: str, loss: str, quantile: float | None, class_weight: ClassWeight
) -> Labels:
    """With `task="auto"`, an argument that only one task has decides, so that a few small counts can have a loss."""
    if loss != "auto" or quantile is not None:
        if task == "classification":
            raise InputError(f"loss={loss!r} and quantile={quantile!r} are for regression, but task={task!r}.")
        implied_task = "regression"
    else:
        implied_task = "auto" if class_weight is None else "classification"
    return Labels.from_arguments(y, None, row_count, implied_task if task == "auto" else task)


def select_constructor(labels: Labels, loss: str, quantile: float | None) -> Callable[..., SequenceModel]:
    if labels.target.is_regression:
        return partial(SequenceRegressor, loss=loss, quantile=quantile)
    return SequenceClassifier
