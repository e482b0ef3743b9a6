"""Compares predictions with labels, in bins of the prediction."""

import numpy as np
import polars as pl

from tabseq.preprocess.labels import Labels

BIN_COUNT = 10


def assign_quantile_bins(values: np.ndarray, bin_count: int) -> np.ndarray:
    """Bins have about equally many values, and equal values share a bin."""
    return np.searchsorted(np.sort(values), values) * bin_count // len(values)


def tabulate_calibration(scores: np.ndarray, labels: Labels) -> pl.DataFrame:
    """For each bin: the mean prediction, the labels' mean or the loss's quantile of them, and the row count.

    With more than two classes, these are the probability of the predicted class and how often that class is correct.
    """
    return _aggregate_bins(scores, labels).drop("weight")


def compute_calibration_error(scores: np.ndarray, labels: Labels) -> float:
    """The expected calibration error: the mean distance between a bin's prediction and its labels."""
    bins = _aggregate_bins(scores, labels)
    return float(np.average((bins["predicted"] - bins["truth"]).abs(), weights=bins["weight"]))


def _aggregate_bins(scores: np.ndarray, labels: Labels) -> pl.DataFrame:
    target = labels.target
    predictions = target.apply_link(scores)
    predicted = predictions.max(1)
    y_true = labels.y if target.output_count == 1 else predictions.argmax(1) == labels.y
    bins = assign_quantile_bins(predicted, BIN_COUNT)
    records = []
    for bin_index in np.unique(bins):
        mask = bins == bin_index
        weights = labels.weights[mask]
        observed = (
            np.average(y_true[mask], weights=weights) if target.loss.is_smooth else labels[mask].compute_prior()[0]
        )
        records.append((np.average(predicted[mask], weights=weights), observed, len(weights), weights.sum()))
    schema = {"predicted": pl.Float64, "truth": pl.Float64, "rows": pl.Int64, "weight": pl.Float64}
    return pl.DataFrame(records, schema, orient="row")
