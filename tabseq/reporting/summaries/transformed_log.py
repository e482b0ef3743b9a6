"""The values that an imputer fills in one entity's history, and the events that a detector flags."""

import copy
from dataclasses import replace

import polars as pl

from tabseq.estimators.base import Estimator
from tabseq.estimators.detector import AnomalyDetector
from tabseq.estimators.imputed_series import select_entity_log, tabulate_series
from tabseq.estimators.imputer import SequenceImputer
from tabseq.io.events import Events

MAX_SERIES = 4
MAX_SERIES_LENGTH = 150
MAX_FLAGGED_EVENTS = 50


def _copy_with_polars_output[EstimatorType: Estimator](estimator: EstimatorType) -> EstimatorType:
    return copy.copy(estimator).set_output(transform="polars")


def tabulate_imputed_series(imputer: SequenceImputer, events: Events, entity_id: str) -> pl.DataFrame:
    """The last values of a few numeric columns, with whether each was imputed, and its 80% interval."""
    preprocessor = imputer.get_only_history().preprocessor
    log = select_entity_log(preprocessor, events, entity_id)
    table = tabulate_series(preprocessor, log, imputer.transform_in_batches(log, interval=True), (), MAX_SERIES)
    if table.is_empty():
        return table
    return table.group_by("column", maintain_order=True).tail(MAX_SERIES_LENGTH)


def summarize_anomalies(detector: AnomalyDetector, events: Events) -> dict[str, pl.DataFrame]:
    """The number of alarms by the column that caused them, and the events with the highest surprise."""
    log = detector.get_only_history().preprocessor.read_whole_log(events)
    anomalies = _copy_with_polars_output(detector).transform(replace(events, source=log)).filter("anomaly")
    alarm_counts = anomalies.group_by(cause="surprise_column").len("alarms")
    score_columns = anomalies.select("surprise", "surprise_column")
    log_columns = anomalies.drop("surprise", "surprise_column", "anomaly")
    return {
        "alarms": alarm_counts.sort("alarms", "cause", descending=True),
        "flagged": score_columns.hstack(log_columns).sort("surprise", descending=True).head(MAX_FLAGGED_EVENTS),
    }
