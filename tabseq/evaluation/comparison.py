"""Measures on held-out rows whether the networks improve on simpler models."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from tabseq.errors import InputError
from tabseq.estimators.model_choice import read_task_labels, select_constructor
from tabseq.estimators.training_run import convert_horizon
from tabseq.evaluation.baselines import (
    CONSTANT,
    FULL_MODEL,
    LAG_TREES,
    MODEL_NAMES,
    HoldoutData,
    TimedScores,
    score_models,
)
from tabseq.evaluation.gain import PairedErrors, describe_gain
from tabseq.evaluation.row_keys import choose_model_split, read_row_keys
from tabseq.forking import make_fork_safe
from tabseq.io.durations import Duration
from tabseq.io.events import Logs
from tabseq.io.frames import Frame, wrap_frame
from tabseq.preprocess.class_weights import ClassWeight
from tabseq.preprocess.labels import Labels
from tabseq.sequences.cutoffs import Cutoff
from tabseq.sequences.labelled_rows import LabelledSubset
from tabseq.sequences.rows import Rows
from tabseq.splitting import TestSplit, split_test_rows
from tabseq.validation.metrics import AUROC, choose_metric, make_weighted_error

NEGLIGIBLE_GAIN = 0.01
CRITICAL_Z_SCORE = 2.5  # of a 95% interval, with Bonferroni's correction for four models


@dataclass(frozen=True)
class Comparison:
    """Scores on held-out rows. Printing it gives the table and the verdict."""

    table: pl.DataFrame  # model, score, spread (the score's standard deviation over seeds), seconds
    metric: str
    split: str
    test_rows: int
    gain: float  # the fraction of the lag-feature trees' error that the full model removes
    interval: tuple[float, float]  # the gain's 95% interval, from a paired bootstrap
    beats_constant: bool  # whether any model has significantly less error than the constant baseline

    @property
    def verdict(self) -> str:
        if not self.beats_constant:
            return (
                f"The network doesn't help here, and nothing beats the constant baseline ({CONSTANT}) by more than "
                f"the sampling error of {self.test_rows:,} held-out rows. Check the labels and cutoffs, or add rows."
            )
        lower, upper = self.interval
        evidence = f"the full model {describe_gain(self.gain, self.interval)}"
        if lower > 0:
            return f"The network helps: {evidence}"
        conclusion = "doesn't help" if upper < NEGLIGIBLE_GAIN else "doesn't clearly help"
        return f"The network {conclusion} here: {evidence} With network=None you get the trees alone."

    def describe_split(self) -> str:
        return f"{self.test_rows:,} held-out rows, split by {self.split}."

    def __repr__(self) -> str:
        lines = [self.describe_split(), "", f"{'':<20}{self.metric:>10}{'± seeds':>10}{'seconds':>10}"]
        for name, score, spread, seconds in self.table.rows():
            lines.append(f"{name:<20}{score:>#10.4g}{spread:>10.2g}{seconds:>10.1f}")
        return "\n".join([*lines, "", self.verdict])


@make_fork_safe
def compare(
    events: Logs,
    X: Frame,
    y: ArrayLike,
    *,
    cutoff: Cutoff = None,
    split: str = "auto",
    seeds: int = 3,
    task: str = "auto",
    loss: str = "auto",
    quantile: float | None = None,
    class_weight: ClassWeight = None,
    horizon: Duration | None = None,
    groups: ArrayLike | None = None,
    random_state: int = 0,
    **settings: Any,
) -> Comparison:
    """Hold out a fifth of the rows, and score the full model and four simpler ones on them.

    Args:
        split: "entity", "time", or "auto": by time if cutoffs are dates that vary, or if entities are few. The
            models validate with the same `split`, or with "auto" if their training rows are too few for it.
        loss: With `quantile`, what the models minimize, and the metric. It implies `task="regression"`.
        class_weight: Applies to the held-out rows too. It implies `task="classification"`.
        seeds: How many times each model is fitted, with consecutive seeds from `random_state` on.
        settings: Passed on to `SequenceClassifier` or `SequenceRegressor`, which document the other arguments.
    """
    if seeds < 1:
        raise InputError(f"seeds={seeds} must be 1 or more.")
    labelled = LabelledSubset.from_arguments(X, y, None, groups)
    X = labelled.X
    groups = labelled.groups
    y = y if labelled.y is None else labelled.y
    labels = read_task_labels(y, len(wrap_frame(X, "X")), task, loss, quantile, class_weight)
    settings = {"verbose": False, "cutoff": cutoff, "horizon": horizon, "class_weight": class_weight} | settings
    create_model = partial(select_constructor(labels, loss, quantile), events, **settings)
    labels = create_model().apply_objective(labels)
    rows = read_row_keys(events, X, cutoff)
    has_dates = rows.time_type is not None and rows.time_type.has_calendar
    entity_groups = rows.read_entity_groups(groups)
    gap = convert_horizon(rows, horizon)
    test_split = split_test_rows(rows, split, entity_groups, gap, has_dates)
    data = _apply_split(test_split, rows, X, labels, groups)
    _check_classes(data, test_split.split_type)

    model_split = choose_model_split(rows[test_split.train], split, entity_groups, gap)
    seed_range = range(random_state, random_state + seeds)
    seed_results = [score_models(create_model(split=model_split), data, seed) for seed in seed_range]
    return _summarize_results(seed_results, data.test_labels, test_split, random_state)


def _apply_split(split: TestSplit, rows: Rows, X: Frame, labels: Labels, groups: ArrayLike | None) -> HoldoutData:
    frame = wrap_frame(X, "X")
    train_positions = rows.position[split.train]
    test_positions = rows.position[split.test]
    return HoldoutData(
        X_train=frame[train_positions].to_native(),
        train_labels=labels[train_positions],
        train_groups=None if groups is None else np.asarray(groups)[train_positions],
        X_test=frame[test_positions].to_native(),
        test_labels=labels[test_positions],
    )


def _check_classes(data: HoldoutData, split_type: str) -> None:
    classes = data.train_labels.target.classes
    if classes is None:
        return
    train_class_count = len(np.unique(data.train_labels.y))
    test_class_count = len(np.unique(data.test_labels.y))
    if train_class_count < len(classes) or test_class_count < 2:
        raise InputError(
            f"split={split_type!r} leaves {train_class_count} of y's {len(classes)} classes in the training rows and "
            f"{test_class_count} in the test rows. Training needs every class, and testing needs 2. "
            "Add rows, or choose the other split."
        )


def _summarize_results(
    seed_results: list[dict[str, TimedScores]], test_labels: Labels, split: TestSplit, seed: int
) -> Comparison:
    metric = choose_metric(test_labels.target)
    weights = test_labels.weights
    error_functions = {}
    table_rows = []
    for name in MODEL_NAMES:
        runs = [results[name] for results in seed_results]
        error_functions[name] = [make_weighted_error(run.scores, test_labels) for run in runs]
        errors = np.array([compute_error(weights) for compute_error in error_functions[name]])
        score = 1 - errors.mean() if metric == AUROC else errors.mean()
        table_rows.append((name, score, errors.std(), np.mean([run.seconds for run in runs])))
    paired_errors = PairedErrors.measure_errors(error_functions, weights, split.resampling_unit, seed)
    return Comparison(
        table=pl.DataFrame(table_rows, ["model", "score", "spread", "seconds"], orient="row"),
        metric=metric,
        split=split.split_type,
        test_rows=len(test_labels.y),
        gain=paired_errors.compute_gain(FULL_MODEL, LAG_TREES),
        interval=paired_errors.compute_interval(FULL_MODEL, LAG_TREES),
        beats_constant=any(
            paired_errors.is_significantly_better(name, CONSTANT, CRITICAL_Z_SCORE) for name in MODEL_NAMES
        ),
    )
