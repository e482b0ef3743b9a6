"""A full model's predictions as the columns that the commands add to their rows."""

from typing import TYPE_CHECKING, cast

import numpy as np
import polars as pl

from tabseq.errors import InputError
from tabseq.features.naming import sanitize_names

if TYPE_CHECKING:  # these load torch
    from tabseq.estimators.classifier import SequenceClassifier
    from tabseq.estimators.sequence_model import SequenceModel


def tabulate_predictions(model: "SequenceModel", scores: np.ndarray) -> pl.DataFrame:
    """`prediction` and, for each class, its probability. `scores` are the blend's raw scores."""
    predictions = pl.DataFrame({"prediction": model.convert_to_predictions(scores).tolist()})
    if model.task != "classification":
        return predictions
    classifier = cast("SequenceClassifier", model)
    names = sanitize_names(f"probability_{label}" for label in classifier.classes_)
    return predictions.hstack(pl.DataFrame(classifier.convert_to_probabilities(scores), names, orient="row"))


def append_predictions(rows: pl.DataFrame, predictions: pl.DataFrame) -> pl.DataFrame:
    duplicate_names = set(predictions.columns) & set(rows.columns)
    if duplicate_names:
        raise InputError(f"--rows already has a column {min(duplicate_names)!r}. Drop it, or rename it.")
    return rows.hstack(predictions)
