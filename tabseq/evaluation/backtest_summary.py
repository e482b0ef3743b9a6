"""Turns the scores of a backtest's periods into its tables and its gain."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from tabseq.evaluation.calibration import compute_calibration_error
from tabseq.evaluation.gain import PairedErrors
from tabseq.evaluation.period_fits import CONSTANT, LAG_TREES, MODEL
from tabseq.evaluation.ranking import (
    compute_average_precision,
    compute_decile_lifts,
    has_several_classes,
    tabulate_lifts,
)
from tabseq.features.naming import sanitize_names
from tabseq.preprocess.labels import Labels
from tabseq.preprocess.target import Target
from tabseq.validation.metrics import WeightedError, choose_metric, compute_metric, make_weighted_error

BOOTSTRAP_SEED = 0


@dataclass(frozen=True)
class ScoredPeriod:
    """Its rows are in the canonical order, so X's own order has no effect."""

    row_indices: np.ndarray  # in X
    cutoffs: np.ndarray
    train_row_count: int
    scores: dict[str, np.ndarray]  # raw, by `MODEL`, `LAG_TREES` and `CONSTANT`
    labels: Labels  # with `sample_weight` only, so that rates are those of the real rows
    objective_labels: Labels  # with the class weights too


def choose_base_class(labels: Labels) -> int | None:
    """The index of the class whose rate is the base rate: the second of two, or the most frequent of more."""
    if labels.target.is_regression:
        return None
    return 1 if labels.target.output_count == 1 else int((labels.weights @ labels.y_true).argmax())


def tabulate_periods(periods: list[ScoredPeriod], cutoff_column: pl.Series, base_class: int | None) -> pl.DataFrame:
    """`cutoff_column` is X's, so that the bounds have its type. An undefined metric is null."""
    sizes = {
        "period_start": cutoff_column.gather([period.row_indices[period.cutoffs.argmin()] for period in periods]),
        "period_end": cutoff_column.gather([period.row_indices[period.cutoffs.argmax()] for period in periods]),
        "train_row_count": [period.train_row_count for period in periods],
        "row_count": [len(period.row_indices) for period in periods],
    }
    metrics = pl.DataFrame([_measure_period(period, base_class) for period in periods])
    return pl.DataFrame(sizes).hstack(metrics.fill_nan(None))


def _measure_period(period: ScoredPeriod, base_class: int | None) -> dict[str, float]:
    labels = period.labels
    target = labels.target
    scores = period.scores[MODEL]
    output = base_class if target.output_count > 1 else 0
    metrics = {
        "base_rate": float(np.average(labels.y_true[:, output], weights=labels.weights)),
        "mean_prediction": float(np.average(target.apply_link(scores)[:, output], weights=labels.weights)),
    }
    for name, model_scores in period.scores.items():
        metrics[name] = compute_metric(choose_metric(target), model_scores, period.objective_labels)
    if target.is_regression:
        return metrics
    can_rank = has_several_classes(labels)
    return metrics | {
        "average_precision": compute_average_precision(scores, labels) if can_rank else np.nan,
        "calibration_error": compute_calibration_error(scores, labels),
        "top_decile_lift": float(compute_decile_lifts(scores, labels)[0]) if can_rank else np.nan,
    }


def average_periods(table: pl.DataFrame, periods: list[ScoredPeriod]) -> dict[str, float | None]:
    """Each metric's mean over the periods that have it, by their rows' weight.

    A metric of the pooled rows would also reward a model for ranking one period above another.
    """
    weights = pl.Series([period.labels.weights.sum() for period in periods])
    metrics = table.drop("period_start", "period_end", "train_row_count", "row_count")
    means = metrics.select((pl.all() * weights).sum() / (pl.all().is_not_null() * weights).sum())
    return means.fill_nan(None).row(0, named=True)


def tabulate_mean_lifts(periods: list[ScoredPeriod]) -> pl.DataFrame | None:
    """Rows are ranked within their period, as they are when the model is used."""
    periods = [period for period in periods if has_several_classes(period.labels)]
    if not periods:
        return None
    lifts = [compute_decile_lifts(period.scores[MODEL], period.labels) for period in periods]
    return tabulate_lifts(np.average(lifts, axis=0, weights=[period.labels.weights.sum() for period in periods]))


def measure_paired_errors(periods: list[ScoredPeriod], row_units: np.ndarray) -> PairedErrors:
    """A unit is drawn with its rows of all periods. `row_units` follows the periods' rows."""
    functions = {}
    for name in (MODEL, LAG_TREES, CONSTANT):
        period_functions = [make_weighted_error(period.scores[name], period.objective_labels) for period in periods]
        functions[name] = [partial(_compute_mean_error, periods, period_functions)]
    return PairedErrors.measure_errors(functions, np.ones(len(row_units)), row_units, BOOTSTRAP_SEED)


def _compute_mean_error(periods: list[ScoredPeriod], functions: list[WeightedError], draw_counts: np.ndarray) -> float:
    """As `average_periods`, on a bootstrap sample."""
    period_ends = np.cumsum([len(period.row_indices) for period in periods])
    errors = []
    weights = []
    for period, compute_error, counts in zip(periods, functions, np.split(draw_counts, period_ends[:-1]), strict=True):
        objective_weights = counts * period.objective_labels.weights
        error = compute_error(objective_weights) if objective_weights.any() else np.nan
        if not np.isnan(error):
            errors.append(error)
            weights.append(counts @ period.labels.weights)
    return float(np.average(errors, weights=weights)) if errors else np.nan


def tabulate_predictions(periods: list[ScoredPeriod], period_starts: pl.Series, keys: pl.DataFrame) -> pl.DataFrame:
    """Each scored row, in X's order. `keys` has X's key columns and cutoff, for all of its rows."""
    parts = []
    for index, period in enumerate(periods):
        target = period.labels.target
        y = period.labels.y
        columns = {
            "row_index": period.row_indices,
            "period_start": period_starts.new_from_index(index, len(y)),
            "y_true": y if target.classes is None else target.classes.gather(y.astype(np.int64)),
        }
        columns |= _compute_prediction_columns(period.scores[MODEL], target, prefix="")
        columns |= _compute_prediction_columns(period.scores[LAG_TREES], target, prefix=f"{LAG_TREES}_")
        parts.append(pl.DataFrame(columns))
    table = pl.concat(parts).sort("row_index")
    keys = keys[table["row_index"]].rename(lambda name: f"X_{name}" if name in table.columns else name)
    return table.select("row_index", *keys, pl.exclude("row_index"))


def _compute_prediction_columns(scores: np.ndarray, target: Target, prefix: str) -> dict[str, np.ndarray | pl.Series]:
    """Named as in the output of `tabseq predict`."""
    predictions = target.apply_link(scores)
    if target.classes is None:
        return {f"{prefix}prediction": predictions[:, 0]}
    probabilities = np.hstack([1 - predictions, predictions]) if target.output_count == 1 else predictions
    names = sanitize_names(f"{prefix}probability_{label}" for label in target.classes)
    predicted_classes = target.classes.gather(probabilities.argmax(1))
    return {f"{prefix}prediction": predicted_classes, **dict(zip(names, probabilities.T, strict=True))}
