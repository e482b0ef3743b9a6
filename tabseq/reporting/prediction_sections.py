"""Adds to a report the sections on a model that predicts: its backtest, scores, explanations and comparison."""

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from tabseq.attribution.step_effects import compute_step_effects
from tabseq.errors import InputError
from tabseq.estimators.sequence_model import SequenceModel
from tabseq.evaluation.backtest import run_backtest
from tabseq.evaluation.backtest_result import Backtest
from tabseq.evaluation.comparison import Comparison
from tabseq.evaluation.ranking import compute_decile_lifts, has_several_classes, tabulate_lifts
from tabseq.io.frames import Frame
from tabseq.preprocess.labels import Labels
from tabseq.preprocess.target import Target
from tabseq.reporting.model_parts import Predictor
from tabseq.reporting.result import Report
from tabseq.reporting.summaries.attributions import summarize_explanations, tabulate_step_effects
from tabseq.reporting.summaries.comparison import prepare_comparison, tabulate_comparison
from tabseq.reporting.summaries.decision import describe_calibration, describe_lift, list_backtest_facts
from tabseq.reporting.summaries.predictions import describe_prediction, summarize_predictions
from tabseq.reporting.summaries.scores import describe_scores, tabulate_scores
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.sequences.rows import Rows
from tabseq.validation.metrics import get_loss_metric


def add_scores(
    result: Report, predictor: Predictor, dataset: PointInTimeDataset, scores: np.ndarray, labels: Labels
) -> None:
    labelled = np.flatnonzero(labels.weights)
    dataset = PointInTimeDataset(dataset.rows[labelled], dataset.steps)
    scores = scores[labelled]
    labels = labels[labelled]
    result.tables["scores"] = tabulate_scores(scores, labels, predictor.mark_training_rows(dataset.rows))
    result.tables |= summarize_predictions(scores, labels, dataset)
    result.captions.scores = describe_scores(result.tables["scores"])
    result.captions.error_metric = get_loss_metric(predictor.target)
    lift = tabulate_lifts(compute_decile_lifts(scores, labels)) if has_several_classes(labels) else None
    _set_lift_and_calibration(result, lift, result.tables["predictions"], predictor.target)


def add_backtest(result: Report, backtest: Backtest, target: Target) -> None:
    """Its lift and its calibration replace those of the fitted model."""
    result.backtest = backtest
    result.tables["backtest"] = backtest.table
    result.captions.backtest_facts = list_backtest_facts(backtest)
    _set_lift_and_calibration(result, backtest.lift, backtest.calibration, target)


def add_refitted_backtest(
    result: Report, predictor: Predictor, rows: Rows, X: Frame, y: ArrayLike, backtest: Backtest | bool | None
) -> None:
    """Run the backtest if `report`'s argument `backtest` asks for that. With None, the page says why there is none."""
    if backtest not in (True, None) or not isinstance(predictor.model, SequenceModel):
        return
    if not backtest and not predictor.mark_training_rows(rows).any():
        result.captions.backtest_absence = (
            "These rows are new to the model, so it was scored as it is. For a backtest against lag trees, pass its "
            "training rows too, or a result of run_backtest as backtest=."
        )
        return
    try:
        add_backtest(result, run_backtest(predictor.model, X, y), predictor.target)
    except InputError as error:
        if backtest:
            raise
        result.captions.backtest_absence = f"These rows allow no backtest. {error}"


def _set_lift_and_calibration(
    result: Report, lift: pl.DataFrame | None, calibration: pl.DataFrame, target: Target
) -> None:
    result.tables["calibration"] = calibration
    result.captions.calibration = describe_calibration(calibration, target.classes)
    result.tables.pop("lift", None)
    if lift is not None and target.classes is not None:
        result.tables["lift"] = lift
        result.captions.lift = describe_lift(lift, target.classes)


def add_explanations(
    result: Report, predictor: Predictor, X: Frame, dataset: PointInTimeDataset, scores: np.ndarray, row_index: int
) -> None:
    model = predictor.model
    if isinstance(model, SequenceModel):
        result.tables |= summarize_explanations(model, X, dataset.rows, row_index, int(scores[row_index].argmax()))
    effects = compute_step_effects(predictor.recurrence, predictor.score_block, predictor.target, dataset, row_index)
    result.tables["effects"] = tabulate_step_effects(model.get_first_history().schema, effects)
    result.captions.prediction = describe_prediction(predictor.target, scores[row_index])


def add_comparison(
    result: Report, predictor: Predictor, X: Frame, y: ArrayLike, comparison: Comparison | bool | None
) -> None:
    """`comparison` is the argument of `report`. If there can be none, the reason is added."""
    model = predictor.model
    if isinstance(comparison, Comparison):
        _set_comparison(result, comparison)
    elif comparison is None and model.network is not None:
        result.tables.run_comparison = prepare_comparison(model, X, y)
    elif comparison and model.network is None:
        result.captions.verdict = "This model has no network to compare."
    elif comparison:
        try:
            _set_comparison(result, prepare_comparison(model, X, y)())
        except InputError as error:
            result.captions.verdict = f"These rows allow no comparison. {error}"


def _set_comparison(result: Report, comparison: Comparison) -> None:
    result.tables["comparison"] = tabulate_comparison(comparison)
    result.captions.verdict = f"{comparison.describe_split()} {comparison.verdict}"
