"""Calibration, the error by history length and by hour, and predictions as phrases."""

import numpy as np
import polars as pl

from tabseq.evaluation.calibration import assign_quantile_bins, tabulate_calibration
from tabseq.io.types import DAY, HOUR
from tabseq.preprocess.labels import Labels
from tabseq.preprocess.target import Target
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.validation.metrics import RMSE, get_loss_metric

LENGTH_BIN_COUNT = 8


def summarize_predictions(scores: np.ndarray, labels: Labels, dataset: PointInTimeDataset) -> dict[str, pl.DataFrame]:
    """`scores`, which are raw, and `labels` are in the order of `dataset.rows`."""
    lengths = dataset.ends - dataset.starts
    rows = pl.DataFrame({"loss": labels.compute_losses(scores), "steps": lengths, "cutoff": dataset.rows.cutoff})
    mean_loss = pl.mean("loss")
    error = (mean_loss.sqrt() if get_loss_metric(labels.target) == RMSE else mean_loss).alias("error")
    length_bins = rows.group_by(bin=pl.Series(assign_quantile_bins(lengths, LENGTH_BIN_COUNT)))
    tables = {
        "predictions": tabulate_calibration(scores, labels),
        "error by length": length_bins.agg(pl.median("steps"), error, rows=pl.len()).sort("bin").drop("bin"),
    }
    time_type = dataset.rows.time_type
    if time_type and time_type.has_calendar:
        hour = (pl.col("cutoff") % DAY // HOUR).cast(pl.Int64)
        tables["error by hour"] = rows.group_by(hour=hour).agg(error, rows=pl.len()).sort("hour")
    return tables


def describe_target(target: Target) -> str:
    """Empty unless there are two classes, of which only one is predicted."""
    if target.classes is None or target.output_count > 1:
        return ""
    return f"The prediction is the probability of class {target.classes[1]!r}."


def describe_prediction(target: Target, scores: np.ndarray) -> str:
    """One row's raw `scores` as a phrase."""
    predictions = target.apply_link(scores)
    if target.classes is None:
        return f"a value of {predictions[0]:.4g}"
    class_index = 1 if target.output_count == 1 else int(predictions.argmax())
    return f"a probability of {predictions.max():.0%} for class {target.classes[class_index]!r}"
