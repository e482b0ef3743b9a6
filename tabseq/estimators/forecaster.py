"""Forecasts the next steps of chosen columns."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import polars as pl
import pyarrow as pa
import torch

from tabseq.errors import InputError
from tabseq.estimators.log_estimator import LogEstimator
from tabseq.estimators.training_run import RandomState
from tabseq.inference.forecast import compute_forecasts
from tabseq.io.events import Events, Source, require_single_log
from tabseq.io.frames import Frame
from tabseq.io.list_arguments import is_list_like, list_column_names, list_values
from tabseq.io.names import make_missing_column_error, match_name
from tabseq.io.times import convert_to_times, read_time_template
from tabseq.io.whole_log import convert_like, read_entities
from tabseq.nn.batch import Batch
from tabseq.nn.models.forecast import ForecastNet, ForecastSpec
from tabseq.persistence.spec import Spec, to_optional_spec
from tabseq.preprocess.baselines import BaselineConfig
from tabseq.preprocess.local_scaling import LocalScaler
from tabseq.preprocess.schema import Schema
from tabseq.sequences.cutoffs import CutoffValue
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.sequences.frequency.calendar_frequency import CalendarFrequency
from tabseq.sequences.frequency.detection import detect_frequency
from tabseq.sequences.future import FutureSteps, make_regular_future, read_future
from tabseq.sequences.steps import Steps
from tabseq.settings import Network, Training
from tabseq.training.local_values import create_local_batch
from tabseq.training.objectives.forecast import compute_forecast_loss
from tabseq.training.runner import select_device
from tabseq.training.tensors import create_log_batch, describe_inputs

CUTOFF_COLUMN = "cutoff"
STEPS_AHEAD_COLUMN = "steps_ahead"


class Forecaster(LogEstimator[ForecastNet]):
    """Forecasts the median of chosen columns over each entity's next steps.

    Args:
        columns: The numbers to forecast.
        steps: How many steps ahead.
        known: Columns whose future values are known in advance, such as holidays or weather forecasts.
        network: The network's architecture.
        training: How it is trained. A forecast reads the last `window` steps.
        random_state: The seed.
        device: "cpu" or "cuda"; by default, the GPU if there is one.
        max_seconds: A time budget for training.
        checkpoint: A directory in which training is saved periodically. The same fit resumes from there.
        ray_workers: Train on this many workers of the running Ray cluster.
        verbose: Whether to show progress in a terminal.
    """

    spec_type = "forecaster"

    targets_: list[str]  # `columns` and `known`, as the log spells them
    known_: list[str]
    frequency_: CalendarFrequency | None  # None if steps are the typical gap apart

    def __init__(
        self,
        columns: str | Sequence[str],
        *,
        steps: int = 24,
        known: str | Sequence[str] = (),
        network: Network = Network(),
        training: Training = Training(epochs=60, window=512, batch=2048, learning_rate=0.004, patience=12),
        random_state: RandomState = None,
        device: str | None = None,
        max_seconds: float | None = None,
        checkpoint: str | os.PathLike | None = None,
        ray_workers: int | None = None,
        verbose: bool = True,
    ) -> None:
        self.columns = columns
        self.steps = steps
        self.known = known
        self.network = network
        self.training = training
        self.random_state = random_state
        self.device = device
        self.max_seconds = max_seconds
        self.checkpoint = checkpoint
        self.ray_workers = ray_workers
        self.verbose = verbose

    def fit(self, events: Events, y: None = None) -> Self:
        if not 1 <= self.steps <= self.training.window // 2:
            raise InputError(f"steps={self.steps} must be from 1 to half of Training(window={self.training.window}).")
        _refuse_known_at(require_single_log(events))
        loss_function = partial(compute_forecast_loss, max_steps_ahead=self.steps)
        data, _ = self._fit_network(events, self._create_network, loss_function)
        schema = data.preprocessor.schema
        self.targets_, self.known_ = self._find_columns(schema)
        self.frequency_ = detect_frequency(schema, data.dataset.steps, events)
        return self

    def _find_columns(self, schema: Schema) -> tuple[list[str], list[str]]:
        """The log's names for `columns` and for `known`."""
        targets = _match_names(self.columns, schema.number_names, "columns= takes columns of numbers.")
        known = _match_names(self.known, schema.number_names + schema.category_names, "Check known=.")
        if not targets or set(targets) & set(known):
            raise InputError(
                f"columns={self.columns!r} needs one or more columns, none of which may be in known={self.known!r}."
            )
        for name in targets:
            if not schema.observed_fractions[schema.number_names.index(name)]:
                raise InputError(f"Column {name!r} has no values to learn from. Leave it out of columns=.")
        return targets, known

    def _create_network(self, schema: Schema) -> ForecastNet:
        targets, known = self._find_columns(schema)
        period_lengths = [period / schema.typical_gap for period in schema.calendar_periods]
        forecast_spec = ForecastSpec(
            target_columns=[schema.number_names.index(name) for name in targets],
            known_value_columns=[index for index, name in enumerate(schema.number_names) if name in known],
            known_category_columns=[index for index, name in enumerate(schema.category_names) if name in known],
            # A season spans several steps, and fits in a window.
            seasons=[length for length in period_lengths if 2 <= length <= 0.75 * self.training.window],
        )
        return ForecastNet(describe_inputs(schema), forecast_spec, self.network)

    def _fit_local_scaler(self, schema: Schema, steps: Steps) -> LocalScaler:
        """Only of the targets, since a known column's past and future values must be on one scale."""
        targets, _ = self._find_columns(schema)
        return LocalScaler.fit(steps, map(schema.number_names.index, targets), BaselineConfig())

    def _create_training_batch(self, schema: Schema, steps: Steps, device: torch.device) -> Batch:
        return create_local_batch(schema, self.local_scaler_, steps, device, keep_baselines=True)

    def predict(
        self,
        events: Events | Source,
        *,
        cutoff: CutoffValue | Sequence[CutoffValue] | None = None,
        future: Source | None = None,
    ) -> Frame:
        """A row for each entity and step ahead: the entity, the time, `steps_ahead` and the forecasts.

        Args:
            events: An `Events`, or a source to be read as the fitted log was.
            cutoff: Forecast from the events before this time, or from each of a list of times, which adds a column
                `cutoff`. By default, from each entity's last event. An entity with no earlier event gets no rows.
            future: A table of future times with the `known` columns, with or without the entity. Without it, steps
                follow the training log's calendar frequency, such as month ends, or else its typical gap.
        """
        if isinstance(events, Events):
            _refuse_known_at(events)
        log = self.resolve_log(events)
        if self.known_ and future is None:
            raise InputError(f"The model reads {self.known_[0]!r} in advance. Pass its future values in future=.")
        schema = self.get_only_history().schema
        origins, dataset = self._read_origins(log, cutoff)
        if future is None:
            future_steps = make_regular_future(schema, self.frequency_, dataset, self.steps)
        else:
            future_steps = read_future(
                self.get_only_history().preprocessor, dataset, self.steps, log, future, self.known_
            )
        row_indices = future_steps.row_indices
        positions = dataset.rows.position[row_indices]
        steps_ahead = np.arange(len(row_indices)) - np.searchsorted(row_indices, row_indices) + 1
        times = convert_to_times(
            future_steps.steps.time,
            read_time_template(log, self.get_only_history().preprocessor.table_format),
            schema.time_type,
        )
        forecasts = pl.DataFrame(self._compute_forecasts(dataset, future_steps), self.targets_, orient="row")
        table = origins[positions].with_columns(times, pl.Series(STEPS_AHEAD_COLUMN, steps_ahead)).hstack(forecasts)
        return convert_like(log.source, table[np.argsort(positions, kind="stable")], same_rows=False)

    def _read_origins(self, log: Events, cutoff: Any) -> tuple[pl.DataFrame, PointInTimeDataset]:
        """A table of each entity at each cutoff, and the dataset of those of its rows that have a history."""
        origins = read_entities(log, self.get_only_history().preprocessor.table_format)
        has_several_cutoffs = is_list_like(cutoff)
        if has_several_cutoffs:
            origins = origins.join(_convert_cutoffs(cutoff).to_frame(), how="cross")
        preprocessor = self.get_only_history().preprocessor
        dataset = preprocessor.read_dataset(log, origins, CUTOFF_COLUMN if has_several_cutoffs else cutoff)
        has_history = dataset.ends > dataset.starts
        if not has_history.any():
            raise InputError(f"No event comes before cutoff={cutoff!r:.200}, so there is nothing to forecast from.")
        if log.key.row_columns != log.key.log_columns:
            origins = origins.rename(dict(zip(log.key.row_columns, log.key.log_columns, strict=True)))
        return origins, PointInTimeDataset(dataset.rows[has_history], dataset.steps)

    def _compute_forecasts(self, dataset: PointInTimeDataset, future: FutureSteps) -> np.ndarray:
        history = self.get_only_history()
        schema = history.schema
        device = select_device(self.device)
        scaler = self.local_scaler_
        origins = dataset.ends[future.row_indices] - 1
        target_columns = history.network.forecast_spec.target_columns
        scaled = np.zeros((len(future.row_indices), len(schema.value_names)), np.float32)
        scaled[:, target_columns] = compute_forecasts(
            history.network.to(device),
            steps=create_local_batch(schema, scaler, dataset.steps, device),
            window_starts=np.maximum(dataset.starts, dataset.ends - self.training.window),
            window_ends=dataset.ends,
            query_windows=future.row_indices,
            lead_times=schema.normalize_gaps(future.steps.time - dataset.steps.time[origins]),
            future_steps=create_log_batch(schema, future.steps.reduce_bags_to_modes(), device),
        )
        if scaler is None:
            return schema.unscale_values(scaled)[:, target_columns]
        return np.hstack(
            [
                scaler.unscale_quantiles(column, dataset.steps, origins, scaled[:, [column.value_index]])
                for column in scaler.columns
            ]
        )

    def _write_fitted_spec(self) -> Spec:
        return super()._write_fitted_spec() | {
            "target_columns": self.targets_,
            "known_columns": self.known_,
            "frequency": to_optional_spec(self.frequency_),
        }

    def _read_fitted_spec(self, spec: Spec) -> None:
        super()._read_fitted_spec(spec)
        self.targets_ = spec["target_columns"]
        self.known_ = spec["known_columns"]
        self.frequency_ = None if spec["frequency"] is None else CalendarFrequency.from_spec(spec["frequency"])

    def _read_network(self, spec: Spec) -> ForecastNet:
        return ForecastNet.from_spec(spec)


def _convert_cutoffs(cutoffs: object) -> pl.Series:
    times = list_values(cutoffs)
    try:
        return pl.Series(CUTOFF_COLUMN, pa.array(times, from_pandas=True))
    except (pa.ArrowException, TypeError):
        raise InputError(f"cutoff={times!r:.200} must hold times of one type.") from None


def _refuse_known_at(events: Events) -> None:
    if events.known_at is not None:
        raise InputError(
            f"Forecasts are for the times of events, so known_at={events.known_at!r} can't be used. "
            "Move the cutoff back instead."
        )


def _match_names(names: str | Sequence[str], feature_names: list[str], remedy: str) -> list[str]:
    matches = []
    if isinstance(names, Iterator):  # each fit, clone and save reads the argument again
        raise InputError(f"columns= and known= take names or a list of them, not a {type(names).__name__}.")
    for name in list_column_names(names):
        matched_name = match_name(name, feature_names)
        if matched_name is None:
            raise make_missing_column_error(name, "the log's features", feature_names, remedy)
        matches.append(matched_name)
    return list(dict.fromkeys(matches))
