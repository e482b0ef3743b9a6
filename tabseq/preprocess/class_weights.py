"""Applies a classifier's `class_weight=` to the weights of its rows, by scikit-learn's rules."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tabseq.errors import InputError
from tabseq.preprocess.labels import Labels

type ClassWeight = str | Mapping[Any, float] | None


def apply_class_weights(labels: Labels, class_weight: ClassWeight) -> Labels:
    if class_weight is None:
        return labels
    assert labels.target.classes is not None
    class_indices = labels.y.astype(np.int64)
    if isinstance(class_weight, Mapping):
        class_weights = _list_class_weights(class_weight, labels.target.classes.to_list())
    elif isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(class_indices, labels.weights)
        class_weights = np.divide(1, totals, out=np.zeros_like(totals), where=totals > 0)
    else:
        raise InputError(f"class_weight={class_weight!r} must be None, 'balanced' or a dict of weights by label.")
    weights = labels.weights * class_weights[class_indices]
    if not weights.any():
        raise InputError(f"class_weight={class_weight!r} leaves every row with a weight of zero. Raise one weight.")
    return replace(labels, weights=weights / weights.mean())


def _list_class_weights(class_weight: Mapping[Any, float], classes: list) -> np.ndarray:
    """A key that is not a class is accepted if every class has a weight, as y may be a subset of the user's rows."""
    unknown_labels = [label for label in class_weight if label not in classes]
    if unknown_labels and any(label not in class_weight for label in classes):
        raise InputError(
            f"class_weight has the key {unknown_labels[0]!r}, but y's classes are {classes}. Use those as its keys."
        )
    for label, weight in class_weight.items():
        if not isinstance(weight, numbers.Real) or not 0 <= float(weight) < math.inf:
            raise InputError(f"class_weight has {weight!r} for {label!r}. Weights must be finite numbers of 0 or more.")
    return np.array([class_weight.get(label, 1) for label in classes], np.float64)
