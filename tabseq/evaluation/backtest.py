"""Measures how a model would have scored in each of the last periods, had it been fitted before that period."""

import numbers
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from tabseq.errors import InputError, emit_warning
from tabseq.estimators.pretrained import copy_pretrained
from tabseq.estimators.sequence_model import SequenceModel
from tabseq.estimators.training_run import convert_horizon
from tabseq.evaluation.backtest_result import Backtest
from tabseq.evaluation.backtest_summary import (
    ScoredPeriod,
    average_periods,
    choose_base_class,
    measure_paired_errors,
    tabulate_mean_lifts,
    tabulate_periods,
    tabulate_predictions,
)
from tabseq.evaluation.calibration import tabulate_calibration
from tabseq.evaluation.period_fits import CONSTANT, LAG_TREES, MODEL, BacktestData, is_lag_trees, score_period
from tabseq.evaluation.periods import assign_resampling_units, split_periods
from tabseq.evaluation.row_keys import choose_model_split, list_histories, read_key_columns, read_row_keys
from tabseq.forking import make_fork_safe
from tabseq.io.durations import format_duration
from tabseq.io.frames import Frame, wrap_frame
from tabseq.io.log_scanner import open_logs
from tabseq.io.types import MINUTE, SECOND, TimeType
from tabseq.preprocess.labels import Labels
from tabseq.sequences.label_horizons import warn_of_incomplete_horizons
from tabseq.sequences.rows import Rows
from tabseq.splitting import Split, estimate_fold_horizon
from tabseq.validation.metrics import choose_metric

DEFAULT_PERIOD_COUNT = 4
CRITICAL_Z_SCORE = 1.96  # of a 95% interval


@make_fork_safe
def run_backtest(
    model: SequenceModel,
    X: Frame,
    y: ArrayLike,
    *,
    period_count: int = DEFAULT_PERIOD_COUNT,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> Backtest:
    """Refit `model` before each of the last periods, and score it on that period beside two baselines.

    A fit gets the rows whose cutoff is at least the model's `horizon` before the period's start.

    Args:
        model: A `SequenceClassifier` or `SequenceRegressor`, fitted or not. It is not modified.
        period_count: How many periods are scored. If the rows share a few cutoffs, each cutoff is a period; otherwise
            a period is about a tenth of the rows.
        sample_weight: Weights the fits and the metrics.
        groups: As in `fit`. The gain's interval then resamples groups instead of entities.
    """
    _check_arguments(model, X, y, period_count)
    labels = Labels.from_arguments(y, sample_weight, len(wrap_frame(X, "X")), model.task)
    objective_labels = model.apply_objective(labels)
    labels = replace(labels, target=objective_labels.target)
    data = BacktestData(X, np.asarray(y), _convert_optional(sample_weight), _convert_optional(groups), objective_labels)
    rows = read_row_keys(model.events, X, model.cutoff)
    is_labelled = labels.weights[rows.position] > 0
    entity_groups = rows.read_entity_groups(groups)
    horizon = convert_horizon(rows, model.horizon)
    gap = estimate_fold_horizon(rows[is_labelled], "entity") if horizon is None else horizon
    splits = split_periods(rows, is_labelled, period_count, gap)
    scored_rows = rows[np.concatenate([np.flatnonzero(split.validation) for split in splits])]
    _warn_of_later_pretraining(model, scored_rows.cutoff.min())
    _warn_of_incomplete_labels(model, X, scored_rows.cutoff)

    periods = []
    for number, split in enumerate(splits, 1):
        description = f"backtest period {number} of {period_count}"
        model.print_message(f"{description}: fitting on {split.train.sum():,} rows.")
        model_split = choose_model_split(rows[split.train & is_labelled], model.split, entity_groups, horizon)
        period_model = clone(model).set_params(split=model_split, checkpoint=None, verbose=False)
        try:
            periods.append(_score_split(period_model, data, labels, rows, split))
        except InputError as error:
            raise InputError(f"In {description}, with {split.train.sum():,} training rows: {error}") from error

    row_units = assign_resampling_units(scored_rows, entity_groups)
    return _summarize_periods(
        model, X, periods, labels[scored_rows.position], row_units, _format_gap(gap, rows.time_type)
    )


def _check_arguments(model: object, X: Frame, y: ArrayLike | None, period_count: object) -> None:
    if not isinstance(model, SequenceModel):
        raise InputError(
            f"A backtest takes a SequenceClassifier or a SequenceRegressor, but model is a {type(model).__name__}."
        )
    if not isinstance(period_count, numbers.Integral) or period_count < 1:
        raise InputError(f"period_count={period_count!r} must be an integer of 1 or more.")
    if y is None:
        raise InputError(f"A backtest scores labels, but y={y}. Pass a label for each row of X.")
    if not len(wrap_frame(X, "X")):
        raise InputError("A backtest needs rows from several periods, but X has 0 rows.")


def _convert_optional(values: ArrayLike | None) -> np.ndarray | None:
    return None if values is None else np.asarray(values)


def _format_gap(gap: float, time_type: TimeType | None) -> str:
    """Such as "30 days" or "1 day, 6:00:00"."""
    has_whole_seconds = time_type != TimeType.NUMBER and gap >= MINUTE
    return format_duration(gap - gap % SECOND if has_whole_seconds else gap, time_type).removesuffix(", 0:00:00")


def _warn_of_later_pretraining(model: SequenceModel, first_start: float) -> None:
    if model.pretrained is None:
        return
    histories = copy_pretrained(model.pretrained).histories_
    if any((history.preprocessor.profile.period_bounds >= first_start).any() for history in histories):
        emit_warning(
            "pretrained= was fitted on events of the backtest's periods, and is not refitted, so the scores may be "
            "too good. Pretrain it on the events before the first period."
        )


def _warn_of_incomplete_labels(model: SequenceModel, X: Frame, cutoffs: np.ndarray) -> None:
    """A fit checks only its own rows, and none has those of the last period."""
    if model.horizon is not None:
        with open_logs(list_histories(model.events, X)[0].logs) as scanner:
            warn_of_incomplete_horizons(scanner, cutoffs, model.horizon)


def _score_split(model: SequenceModel, data: BacktestData, labels: Labels, rows: Rows, split: Split) -> ScoredPeriod:
    train_indices = np.sort(rows.position[split.train])
    test_indices = rows.position[split.validation]
    return ScoredPeriod(
        row_indices=test_indices,
        cutoffs=rows.cutoff[split.validation],
        train_row_count=int(np.count_nonzero(labels.weights[train_indices])),
        scores=score_period(model, data, train_indices, test_indices),
        labels=labels[test_indices],
        objective_labels=data.labels[test_indices],
    )


def _summarize_periods(
    model: SequenceModel, X: Frame, periods: list[ScoredPeriod], labels: Labels, row_units: np.ndarray, gap: str
) -> Backtest:
    """`labels` and `row_units` follow the periods' rows."""
    keys = read_key_columns(model.events, X, model.cutoff)
    classes = labels.target.classes
    base_class = choose_base_class(labels)
    table = tabulate_periods(periods, keys.to_series(-1), base_class)
    overall = average_periods(table, periods)
    errors = None if overall[MODEL] is None else measure_paired_errors(periods, row_units)
    return Backtest(
        table=table,
        predictions=tabulate_predictions(periods, table["period_start"], keys),
        overall=overall,
        calibration=tabulate_calibration(np.vstack([period.scores[MODEL] for period in periods]), labels),
        lift=tabulate_mean_lifts(periods),
        metric=choose_metric(labels.target),
        base_class=None if classes is None or base_class is None else classes[base_class],
        gap=gap,
        is_gap_estimated=model.horizon is None,
        is_lag_trees=is_lag_trees(model),
        gain=errors.compute_gain(MODEL, LAG_TREES) if errors else None,
        interval=errors.compute_interval(MODEL, LAG_TREES) if errors else None,
        beats_constant=errors.is_significantly_better(MODEL, CONSTANT, CRITICAL_Z_SCORE) if errors else False,
    )
