"""The fitted model's own score on the given rows, beside a constant baseline's."""

import numpy as np
import polars as pl

from tabseq.preprocess.labels import Labels
from tabseq.validation.metrics import AUROC, choose_metric, compute_metric, get_loss_metric

TRAINING_ROWS = "training rows, scored out of fold"
NEW_ROWS = "new rows"


def tabulate_scores(scores: np.ndarray, labels: Labels, is_training_row: np.ndarray) -> pl.DataFrame:
    """A row for each type of row and each metric. The baseline is the best constant for the rows that it scores."""
    metrics = dict.fromkeys([choose_metric(labels.target), get_loss_metric(labels.target)])
    records = []
    for row_type, mask in {TRAINING_ROWS: is_training_row, NEW_ROWS: ~is_training_row}.items():
        if not mask.any():
            continue
        row_labels = labels[mask]
        row_count = len(row_labels.y)
        constant_scores = np.tile(row_labels.compute_prior(), (row_count, 1))
        for metric in metrics:
            if metric == AUROC and not np.ptp(row_labels.y):  # undefined for one class
                continue
            model_score = compute_metric(metric, scores[mask], row_labels)
            constant_score = compute_metric(metric, constant_scores, row_labels)
            records.append((row_type, row_count, metric, model_score, constant_score))
    return pl.DataFrame(records, ["row type", "rows", "metric", "fitted model", "constant baseline"], orient="row")


def describe_scores(table: pl.DataFrame) -> list[str]:
    """A sentence for each type of row, with its first metric."""
    records = table.unique("row type", keep="first", maintain_order=True).rows()
    return [
        f"The fitted model's {metric} is {model_score:.4g} on {row_count:,} {row_type}; "
        f"the constant baseline's is {constant_score:.4g}."
        for row_type, row_count, metric, model_score, constant_score in records
    ]
