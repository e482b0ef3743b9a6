"""Flags the events that their entity's history makes unlikely."""

import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
import torch

from tabseq.errors import InputError, emit_warning
from tabseq.estimators.log_transformer import LogTransformer
from tabseq.estimators.training_run import RandomState
from tabseq.inference.anomaly import SURPRISE, AdaptiveAnomalyRecurrence, EventAnomalyRecurrence, StepAnomalyRecurrence
from tabseq.inference.anomaly_adaptation import ErrorAdaptation
from tabseq.inference.anomaly_calibration import DEFAULT_RUN_ALLOWANCE, AnomalyCalibration
from tabseq.inference.anomaly_rules import AnomalyRules, localize_trends, widen_to_events
from tabseq.io.events import Events, Source
from tabseq.io.frames import ROW_INDEX, Frame
from tabseq.nn.batch import Batch
from tabseq.nn.models.anomaly import AnomalyNet
from tabseq.persistence.spec import Spec, to_optional_spec
from tabseq.preprocess.baselines import BaselineConfig
from tabseq.preprocess.local_scaling import LocalScaler
from tabseq.preprocess.schema import Schema
from tabseq.sequences.event_steps import read_event_indices
from tabseq.sequences.log_table import LogTable, open_log_table
from tabseq.sequences.recurrence import MAX_CHUNK_STEPS, compute_step_outputs
from tabseq.sequences.steps import Steps
from tabseq.sequences.training_data import TrainingData
from tabseq.settings import Network, Training
from tabseq.training.objectives.anomaly import compute_anomaly_loss
from tabseq.training.runner import select_device
from tabseq.training.tensors import describe_inputs, to_tensor
from tabseq.training.wide_logs import MAX_BATCH_VALUES

SCORE_COLUMNS = ("surprise", "surprise_column", "anomaly")
MIN_FALSE_ALARM_RATE = 1e-6
MIN_STEP_COUNT = 50
SHIFT_LENGTH = 8  # consecutive values that are flagged before they count as an entity's new level


class AnomalyDetector(LogTransformer[AnomalyNet]):
    """Scores each event by how unlikely it is, given its entity's earlier events.

    Args:
        false_alarm_rate: The fraction of normal events that are flagged. It can be changed after fitting.
        network: The network's architecture.
        training: How it is trained.
        random_state: The seed.
        device: "cpu" or "cuda"; by default, the GPU if there is one.
        max_seconds: A time budget for training.
        checkpoint: A directory in which training is saved periodically. The same fit resumes from there.
        ray_workers: Train on this many workers of the running Ray cluster.
        verbose: Whether to show progress in a terminal.
    """

    spec_type = "detector"
    fits_on_events = True

    calibration_: AnomalyCalibration
    rules_: AnomalyRules | None  # None in a model of format 2
    adaptation_: ErrorAdaptation | None  # likewise

    def __init__(
        self,
        *,
        false_alarm_rate: float = 0.01,
        network: Network = Network(),
        training: Training = Training(max_steps=4_000_000),
        random_state: RandomState = None,
        device: str | None = None,
        max_seconds: float | None = None,
        checkpoint: str | os.PathLike | None = None,
        ray_workers: int | None = None,
        verbose: bool = True,
    ) -> None:
        self.false_alarm_rate = false_alarm_rate
        self.network = network
        self.training = training
        self.random_state = random_state
        self.device = device
        self.max_seconds = max_seconds
        self.checkpoint = checkpoint
        self.ray_workers = ray_workers
        self.verbose = verbose

    def fit(self, events: Events, y: None = None) -> Self:
        """Learn from a log that is mostly normal. The thresholds come from its scores."""
        self._check_false_alarm_rate()
        data, split = self._fit_network(events, self._create_network, compute_anomaly_loss)
        steps = data.dataset.steps
        history = self.get_only_history()
        scaler = self.local_scaler_
        assert scaler is not None
        self.rules_ = AnomalyRules.fit(history.schema, scaler, steps)
        recurrence = EventAnomalyRecurrence(
            history.schema, history.network, DEFAULT_RUN_ALLOWANCE, select_device(self.device), scaler, self.rules_
        )
        errors = _compute_raw_outputs(steps, recurrence)
        self.adaptation_ = recurrence.fit_adaptation(errors)
        states = self.adaptation_.create_state(int(steps.entity.max()) + 1)
        self.calibration_ = AnomalyCalibration.fit(
            self.adaptation_.adapt_errors(errors, steps.event_counts, steps.entity, states),
            is_score=recurrence.mark_score_outputs(),
            steps=steps,
            is_validation=split.validation_steps,
            run_allowance=DEFAULT_RUN_ALLOWANCE,
        )
        return self

    def _fit_local_scaler(self, schema: Schema, steps: Steps) -> LocalScaler:
        scaler = LocalScaler.fit(steps, range(len(schema.value_names)), BaselineConfig(shift_length=SHIFT_LENGTH))
        return widen_to_events(localize_trends(scaler, steps), steps)

    def _create_training_batch(self, schema: Schema, steps: Steps, device: torch.device) -> Batch:
        """Events are scored, so the network learns the categories of a step's events, and not only their mode."""
        target_codes = to_tensor(steps.draw_codes(np.random.default_rng(0)), device)
        return replace(super()._create_training_batch(schema, steps, device), target_codes=target_codes)

    def _read_log(self, events: Events) -> TrainingData:
        data = super()._read_log(events)
        step_count = len(data.dataset.steps)
        if step_count < MIN_STEP_COUNT:
            raise InputError(
                f"The log has {step_count} steps, and a threshold needs {MIN_STEP_COUNT} or more. Give more events."
            )
        return data

    def _create_network(self, schema: Schema) -> AnomalyNet:
        return AnomalyNet(describe_inputs(schema), self.network)

    def _check_false_alarm_rate(self) -> None:
        if not MIN_FALSE_ALARM_RATE <= self.false_alarm_rate < 1:
            raise InputError(
                f"false_alarm_rate={self.false_alarm_rate} must be from {MIN_FALSE_ALARM_RATE:g} to below 1."
            )

    @property
    def threshold_(self) -> float:
        self._check_false_alarm_rate()
        step_count = self.calibration_.step_count
        if self.false_alarm_rate * step_count < 2:
            emit_warning(
                f"{step_count:,} calibration steps are too few for false_alarm_rate={self.false_alarm_rate}. "
                "Fit on more events."
            )
        return self.calibration_.interpolate_threshold(self.false_alarm_rate)

    def create_recurrence(self) -> StepAnomalyRecurrence:
        """The fitted model as one pass over a log."""
        history = self.get_only_history()
        arguments = (history.schema, history.network, self.calibration_.run_allowance, select_device(self.device))
        if self.local_scaler_ is None or self.rules_ is None or self.adaptation_ is None:
            return StepAnomalyRecurrence(*arguments)
        return AdaptiveAnomalyRecurrence(*arguments, self.local_scaler_, self.rules_, self.adaptation_)

    def fit_transform(self, events: Events, y: None = None) -> Frame:
        return self.fit(events).transform(events)

    def transform(self, events: Events | Source) -> Frame:
        """The log's table, with each event's `surprise`, the `surprise_column` that caused it, and an `anomaly` flag.

        `events` is an `Events`, or a source to be read as the fitted log was.
        """
        return self._collect_outputs(events)

    def _iterate_outputs(self, events: Events) -> Iterator[pl.DataFrame]:  # type: ignore[override]
        with open_log_table(self.get_only_history().preprocessor, events) as log:
            tables = itertools.chain([log.create_empty_table()], log.iterate_rows())
            yield from self._run_job(_BatchScorer(self, log), log, tables, log.view.event_count)

    def append_scores(self, table: pl.DataFrame, raw_outputs: np.ndarray, event_indices: np.ndarray) -> pl.DataFrame:
        """`event_indices` holds each event's row of `raw_outputs`, or -1 for an event that was skipped."""
        existing_names = set(SCORE_COLUMNS) & set(table.columns)
        if existing_names:
            raise InputError(
                f"The log already has a column {min(existing_names)!r}, which the detector adds. Rename it."
            )
        scores, output_indices = self.calibration_.find_highest_scores(raw_outputs)
        source_columns = pl.Series(self.create_recurrence().list_source_columns(self.events_.time))
        event_columns = [pl.Series(scores), source_columns.gather(output_indices), pl.Series(scores > self.threshold_)]
        row_events = pl.Series(event_indices).replace(-1, None)
        return table.with_columns(
            column.gather(row_events).alias(name) for name, column in zip(SCORE_COLUMNS, event_columns, strict=True)
        )

    def _list_output_columns(self) -> list[str]:
        return [*self.columns_, *SCORE_COLUMNS]

    def _list_added_columns(self) -> list[str]:
        return list(SCORE_COLUMNS)

    def _write_fitted_spec(self) -> Spec:
        return super()._write_fitted_spec() | {
            "calibration": self.calibration_.to_spec(),
            "rules": to_optional_spec(self.rules_),
            "adaptation": to_optional_spec(self.adaptation_),
        }

    def _read_fitted_spec(self, spec: Spec) -> None:
        super()._read_fitted_spec(spec)
        self.calibration_ = AnomalyCalibration.from_spec(spec["calibration"])
        self.rules_ = None if spec["rules"] is None else AnomalyRules.from_spec(spec["rules"])
        self.adaptation_ = None if spec["adaptation"] is None else ErrorAdaptation.from_spec(spec["adaptation"])

    def _read_network(self, spec: Spec) -> AnomalyNet:
        return AnomalyNet.from_spec(spec)


def _compute_raw_outputs(steps: Steps, recurrence: StepAnomalyRecurrence) -> np.ndarray:
    """(event, output)."""
    chunk_size = MAX_BATCH_VALUES // max(steps.values.shape[1], 1)
    return compute_step_outputs(steps, recurrence, chunk_size=min(chunk_size, MAX_CHUNK_STEPS))[SURPRISE]


@dataclass(frozen=True)
class _BatchScorer:
    """An `EntityJob`."""

    detector: AnomalyDetector
    log: LogTable

    def select_rows(self, partition: pl.DataFrame) -> pl.DataFrame:
        return partition

    def process_batch(self, batch: pl.DataFrame) -> pl.DataFrame:
        steps, event_indices = read_event_indices(self.log.preprocessor, self.log.events, batch.drop(ROW_INDEX))
        raw_outputs = _compute_raw_outputs(steps, self.detector.create_recurrence())
        return self.detector.append_scores(batch, raw_outputs, event_indices)
