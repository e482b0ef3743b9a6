"""`report`, which decides which tables apply to a model."""

import copy
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from tabseq.errors import InputError
from tabseq.estimators.base import Estimator, LogsOrSources
from tabseq.estimators.detector import AnomalyDetector
from tabseq.estimators.imputer import SequenceImputer
from tabseq.estimators.output_guards import list_source_paths
from tabseq.estimators.row_estimator import RowEstimator
from tabseq.estimators.sequence_model import SequenceModel
from tabseq.evaluation.backtest_result import Backtest
from tabseq.evaluation.comparison import Comparison
from tabseq.forking import make_fork_safe
from tabseq.io.events import Events, Logs, require_single_log
from tabseq.io.frames import Frame
from tabseq.io.keys import ID_SEPARATOR, format_entity
from tabseq.preprocess.labels import Labels
from tabseq.reporting.histories import (
    HistoryData,
    iterate_fitted_histories,
    iterate_unfitted_histories,
    read_first_entities,
)
from tabseq.reporting.model_parts import find_backbone, find_predictor, get_loss_history
from tabseq.reporting.page import Captions
from tabseq.reporting.prediction_sections import (
    add_backtest,
    add_comparison,
    add_explanations,
    add_refitted_backtest,
    add_scores,
)
from tabseq.reporting.result import Report
from tabseq.reporting.summaries.attributions import tabulate_importances
from tabseq.reporting.summaries.comparison import ReportTables
from tabseq.reporting.summaries.curves import diagnose_curves, tabulate_curves
from tabseq.reporting.summaries.log import choose_time_unit, join_log_summaries, summarize_log
from tabseq.reporting.summaries.memory import tabulate_gates, tabulate_half_lives
from tabseq.reporting.summaries.predictions import describe_target
from tabseq.reporting.summaries.transformed_log import summarize_anomalies, tabulate_imputed_series
from tabseq.sequences.cutoffs import Cutoff
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.sequences.rows import Rows
from tabseq.validation.metrics import choose_metric

SHOWN_SCORE_PERCENTILE = 80


@make_fork_safe
def report(
    model: Estimator | Logs,
    X: Frame | None = None,
    y: ArrayLike | None = None,
    *,
    events: LogsOrSources | None = None,
    show: object = None,
    comparison: Comparison | bool | None = None,
    backtest: Backtest | bool | None = None,
) -> Report:
    """Describe a fitted model and its logs, or only an `Events` or a dict of them.

    Args:
        X: Rows to predict and explain. They may be training rows, whose predictions are out of fold.
        y: Their labels, on which the fitted model is scored.
        events: The log to describe. An imputer, detector or forecaster needs it; other models have their own.
        show: The id of the entity whose history is shown. By default, one with a high prediction or a long history.
        comparison: A result of `compare` to show; True to run it with one seed, which fits new models on X and y; False
            to omit it. With None, the page omits it, and reading `tables["comparison"]` runs it.
        backtest: A result of `run_backtest` to open the page with; True to run it, which refits the model for each
            period; False to omit it. With None, it is run if X has training rows of a classifier or a regressor.
    """
    _check_backtest(model, X, y, backtest)
    if isinstance(model, Events | dict):
        return _create_report("A log", model, iterate_unfitted_histories(model))
    if not isinstance(model, Estimator):
        raise InputError(f"model has type {type(model).__name__}, but report takes a fitted tabseq model or an Events.")
    check_is_fitted(model)
    if isinstance(model, RowEstimator):
        model = copy.copy(model).set_params(events=model.resolve_events(events))
        return _report_on_row_estimator(model, X, y, show, comparison, backtest)
    if events is None and X is None:
        raise InputError(f"The report of a {type(model).__name__} needs its log. Pass events=.")
    return _report_on_log_estimator(model, model.resolve_events(X if events is None else events), show)


def _check_backtest(model: object, X: Frame | None, y: ArrayLike | None, backtest: object) -> None:
    if not isinstance(backtest, Backtest | bool | None):
        raise InputError(f"backtest has type {type(backtest).__name__}. Pass a result of run_backtest, True or False.")
    if backtest and not isinstance(model, SequenceModel):
        raise InputError(f"backtest= is for a classifier or a regressor, but model is a {type(model).__name__}.")
    if backtest is True and (X is None or y is None):
        raise InputError("backtest=True refits the model, and needs both X and y.")
    if isinstance(backtest, Backtest) and isinstance(model, SequenceModel):
        check_is_fitted(model)
        metric = choose_metric(model.target_)
        if backtest.metric != metric:
            raise InputError(f"backtest= has the metric {backtest.metric}, but model has {metric}. Pass its own.")


def _report_on_row_estimator(
    model: RowEstimator,
    X: Frame | None,
    y: ArrayLike | None,
    show: object,
    comparison: Comparison | bool | None,
    backtest: Backtest | bool | None,
) -> Report:
    dataset = _read_first_history(model, X, has_labels=y is not None)
    result = _create_model_report(model, model.events, dataset, X, None if X is None else model.cutoff)
    predictor = find_predictor(model)
    scores = None if predictor is None or X is None else predictor.compute_scores(dataset)
    shown_row = _select_shown_row(model, dataset, show, scores)
    _add_shown_history(result, model, dataset, shown_row)
    if predictor is None:
        return result

    result.captions.target = describe_target(predictor.target)
    if isinstance(model, SequenceModel) and hasattr(model, "feature_importances_"):  # format 2 has none
        result.tables["importances"] = tabulate_importances(model)
    if X is not None and scores is not None:
        add_explanations(result, predictor, X, dataset, scores, shown_row)
        if y is not None:
            labels = Labels.from_arguments(y, None, len(scores), predictor.target)[dataset.rows.position]
            add_scores(result, predictor, dataset, scores, labels)
            add_comparison(result, predictor, X, y, comparison)
            add_refitted_backtest(result, predictor, dataset.rows, X, y, backtest)
    if isinstance(backtest, Backtest):
        add_backtest(result, backtest, predictor.target)
    return result


def _read_first_history(model: RowEstimator, X: Frame | None, has_labels: bool) -> PointInTimeDataset:
    if X is None:
        return read_first_entities(model, model.events)
    related = model.create_related_recurrences()
    return model.create_reader().read_dataset(model.events, X, model.cutoff, related, has_labels=has_labels)


def _report_on_log_estimator(model: Estimator, events: Logs, show: object) -> Report:
    dataset = read_first_entities(model, events)
    result = _create_model_report(model, events, dataset)
    shown_row = _select_shown_row(model, dataset, show)
    _add_shown_history(result, model, dataset, shown_row)
    if isinstance(model, SequenceImputer):
        result.tables["filled"] = tabulate_imputed_series(model, require_single_log(events), result.captions.entity_id)
    if isinstance(model, AnomalyDetector):
        result.tables |= summarize_anomalies(model, require_single_log(events))
    return result


def _create_report(title: str, events: Logs, histories: Iterable[HistoryData]) -> Report:
    """A report with the tables that describe each history's logs."""
    summaries = {}
    time_units = {}
    for preprocessor, dataset in histories:
        summaries[preprocessor.history_name] = summarize_log(preprocessor.schema, dataset)
        time_units[preprocessor.history_name] = choose_time_unit(preprocessor.schema).name
    return Report(ReportTables(join_log_summaries(summaries)), Captions(title, time_units), list_source_paths(events))


def _create_model_report(
    model: Estimator, events: Logs, dataset: PointInTimeDataset, X: Frame | None = None, cutoff: Cutoff = None
) -> Report:
    """A report with the tables that describe the logs and the model's training. `dataset` is the first history's."""
    if not len(dataset.rows) or (not len(dataset.steps) and len(model.histories_) == 1):
        raise InputError(
            f"There are no events to report on: events= has none before the cutoffs of the {len(dataset.rows):,} "
            "row(s). Check the log, and X's entities and cutoffs."
        )
    result = _create_report(type(model).__name__, events, iterate_fitted_histories(model, events, dataset, X, cutoff))
    history = get_loss_history(model)
    if history:
        result.tables["curves"] = tabulate_curves(history)
        result.warnings += diagnose_curves(history)
    return result


def _add_shown_history(result: Report, model: Estimator, dataset: PointInTimeDataset, row_index: int) -> None:
    """Name the row's entity and, if the model has a network, add its gates and half-lives."""
    result.captions.entity_id = dataset.rows.entity_ids[int(dataset.rows.entity[row_index])]
    result.captions.key_name = ID_SEPARATOR.join(model.get_first_history().preprocessor.key.row_columns)
    backbone = find_backbone(model)
    if backbone is not None and len(dataset.steps):
        schema = model.get_first_history().schema
        result.tables["gates"] = tabulate_gates(schema, backbone, dataset, row_index)
        result.tables["memory"] = tabulate_half_lives(schema, backbone, dataset)


def _select_shown_row(
    model: Estimator, dataset: PointInTimeDataset, show: object, scores: np.ndarray | None = None
) -> int:
    """The index of the row whose history the report shows."""
    if show is not None:
        preprocessor = model.get_first_history().preprocessor
        entity_id = format_entity(show, preprocessor.key.row_columns, preprocessor.table_format.id_formats, "show=")
        return _find_last_row(dataset.rows, entity_id, show)
    lengths = dataset.ends - dataset.starts
    if scores is None:
        return int(lengths.argmax())
    # A high score, but not the highest, which would be too saturated for any step to change it.
    long_rows = np.flatnonzero(lengths >= np.median(lengths))
    rows_by_score = long_rows[np.argsort(scores[long_rows].max(1))]
    return int(rows_by_score[len(rows_by_score) * SHOWN_SCORE_PERCENTILE // 100])


def _find_last_row(rows: Rows, entity_id: str, show: object) -> int:
    entity = rows.entity_ids.index_of(entity_id)
    if entity is None:
        raise InputError(f"There is no entity with the id show={show!r}. Ids look like {rows.entity_ids[0]!r}.")
    return int(rows.last_rows[entity])
