"""Detects columns of X that determine the label. The tests are exact, so that a merely strong feature passes."""

import numpy as np
import polars as pl

from tabseq.errors import emit_warning
from tabseq.preprocess.labels import Labels
from tabseq.preprocess.sampling import sample_indices
from tabseq.sequences.rows import Rows

MIN_RUN_COUNT = 20  # a run is an entity's consecutive rows with one label, which count as one observation
MIN_CONFIRMATIONS = 4  # runs outside the most frequent label that repeat an earlier run's value
MIN_RUNS_PER_SIDE = 50  # of a threshold; a strong feature can separate fewer by chance
MIN_RANK_CORRELATION = 0.99  # of a monotonic column, which rounding keeps below 1


def warn_of_label_in_rows(rows: Rows, labels: Labels) -> None:
    sample = sample_indices(len(rows))
    y = labels.y[sample]
    rows = rows[sample]
    for name, column in rows.static.items():
        if _determines_label(column, y, rows.entity, labels.target.is_regression):
            emit_warning(
                f"Column {name!r} of X determines y in the training rows, so it may be the label or be derived from "
                "it. Unless it is known at the cutoff, scores will look better than they are. Drop it from X."
            )


def _determines_label(column: pl.Series, y: np.ndarray, entity: np.ndarray, is_regression: bool) -> bool:
    if column.dtype.is_float():
        column = column.fill_nan(None)
    is_run_start = (np.diff(entity, prepend=-1) != 0) | (np.diff(y, prepend=np.nan) != 0)
    table = pl.DataFrame({"value": column, "y": y, "is_run_start": is_run_start})
    observed = table.drop_nulls("value")
    if _maps_values_to_labels(observed) or _maps_values_to_labels(table.with_columns(pl.col("value").is_null())):
        return True
    if not column.dtype.is_float() or observed["is_run_start"].sum() < MIN_RUN_COUNT:
        return False
    return _is_monotonic_in_label(observed) if is_regression else _has_class_thresholds(observed)


def _maps_values_to_labels(table: pl.DataFrame) -> bool:
    """Whether each value has one label, and values recur too often for that to be chance."""
    runs = table.filter("is_run_start")
    if len(runs) < max(MIN_RUN_COUNT, 2 * runs["value"].n_unique()):
        return False
    if table.n_unique(["value", "y"]) > table["value"].n_unique():
        return False
    minority_runs = runs.filter(pl.col("y") != runs["y"].mode().min())
    return len(minority_runs) - minority_runs["value"].n_unique() >= MIN_CONFIRMATIONS


def _has_class_thresholds(table: pl.DataFrame) -> bool:
    """Whether the classes' ranges of values are disjoint."""
    ranges = table.group_by("y").agg(low=pl.min("value"), high=pl.max("value"), run_count=pl.sum("is_run_start"))
    ranges = ranges.sort("low")
    is_disjoint = (ranges["low"][1:] > ranges["high"][:-1]).all()
    return is_disjoint and (ranges["run_count"] >= MIN_RUNS_PER_SIDE).sum() > 1


def _is_monotonic_in_label(table: pl.DataFrame) -> bool:
    """Whether the column is a monotonic transform of y, such as a change of units or a logarithm."""
    if table["y"].is_sorted() or table["y"].is_sorted(descending=True):  # any trend would be monotonic in such a y
        return (table["value"] == table["y"]).all() and table["y"].n_unique() > 1
    correlation = table.select(pl.corr("value", "y", method="spearman")).item()
    if not abs(correlation) >= MIN_RANK_CORRELATION:  # NaN for a constant
        return False
    return table.sort("y", "value", descending=[False, correlation < 0])["value"].is_sorted(descending=correlation < 0)
