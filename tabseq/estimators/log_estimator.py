"""The base of the estimators without labels, which fit one network on an entire log."""

import os
from collections.abc import Callable
from dataclasses import replace

import torch
from sklearn.utils import Tags

from tabseq.errors import InputError
from tabseq.estimators.base import Estimator
from tabseq.estimators.history import FittedHistory
from tabseq.estimators.output_guards import list_source_paths
from tabseq.estimators.training_run import RandomState, TrainingRun, loss_history_from_spec, loss_history_to_spec
from tabseq.io.events import Events, Source, require_single_log
from tabseq.io.whole_log import read_log_columns
from tabseq.nn.batch import Batch
from tabseq.nn.models.base import Net
from tabseq.persistence.spec import Spec, to_optional_spec
from tabseq.preprocess.local_scaling import LocalScaler
from tabseq.preprocess.schema import Schema
from tabseq.sequences.steps import Steps
from tabseq.sequences.training_data import TrainingData, read_training_data
from tabseq.settings import Network, Training
from tabseq.training.job import EvaluationRecord, LossFunction, TrainingJob, create_seeded_network
from tabseq.training.local_values import create_local_batch
from tabseq.training.wide_logs import bound_windows, limit_batch_size
from tabseq.training.windows import WindowSplit, split_log_windows

JOB_NAME = "training"


class LogEstimator[NetworkType: Net](Estimator[NetworkType]):
    network: Network
    training: Training
    random_state: RandomState
    device: str | None
    max_seconds: float | None
    checkpoint: str | os.PathLike | None
    ray_workers: int | None
    verbose: bool

    history_: list[EvaluationRecord]
    local_scaler_: LocalScaler | None  # None in a model of format 2, which scales every entity with its schema

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False  # the input is an `Events`
        return tags

    @property
    def events_(self) -> Events:
        """How the training log was read, without its source."""
        return self.get_only_history().preprocessor.logs[""]

    def _get_own_logs(self) -> Events:
        return self.events_

    def resolve_log(self, events: Events | Source) -> Events:
        """`events`, to be read as the training log was."""
        return require_single_log(self.resolve_events(events))

    def _fit_network(
        self,
        events: Events,
        create_network: Callable[[Schema], NetworkType],
        loss_function: LossFunction[NetworkType],
    ) -> tuple[TrainingData, WindowSplit]:
        run = TrainingRun(self)
        self.columns_ = read_log_columns(require_single_log(events))  # while no training data is in memory
        data = self._read_log(events)
        schema = data.preprocessor.schema
        steps = data.dataset.steps
        network = create_seeded_network(lambda: create_network(schema), run.seed, run.device)
        self.local_scaler_ = self._fit_local_scaler(schema, steps)
        batch = self._create_training_batch(schema, steps, run.device)
        self._initialize_network(network, batch, steps)
        split = split_log_windows(batch, steps.entity, self.training.window)
        split = replace(split, validation=bound_windows(split.validation))
        training = replace(self.training, batch=limit_batch_size(self.training.batch, batch))
        self._record_training_data(data, list_source_paths(events))
        job = TrainingJob(network, loss_function, split.train, split.validation, training, run.seed)
        self.history_ = run.train_jobs({JOB_NAME: job})[JOB_NAME]
        self.histories_ = [FittedHistory(data.preprocessor, network)]
        return data, split

    def _fit_local_scaler(self, schema: Schema, steps: Steps) -> LocalScaler:
        raise NotImplementedError

    def _create_training_batch(self, schema: Schema, steps: Steps, device: torch.device) -> Batch:
        return create_local_batch(schema, self.local_scaler_, steps, device)

    def _initialize_network(self, network: NetworkType, batch: Batch, steps: Steps) -> None:
        """Set the buffers that are measured before training. `batch` holds `steps`."""

    def _read_log(self, events: Events) -> TrainingData:
        if self.network.readout != "last" or self.network.bidirectional:
            raise InputError(
                f"A {type(self).__name__} has an output for each step, so readout={self.network.readout!r} and "
                f"bidirectional={self.network.bidirectional} don't apply. Leave both at their defaults."
            )
        events = require_single_log(events)
        # These networks predict a category, which its own characters would reveal.
        events = replace(events, categorical=[*events.categorical, *events.text], text=())
        return self._read_training_data(events)

    def _read_training_data(self, events: Events) -> TrainingData:
        return read_training_data(events, None, None, None, self.training)

    def _write_fitted_spec(self) -> Spec:
        return super()._write_fitted_spec() | {"local_scaler": to_optional_spec(self.local_scaler_)}

    def _read_fitted_spec(self, spec: Spec) -> None:
        super()._read_fitted_spec(spec)
        self.local_scaler_ = None if spec["local_scaler"] is None else LocalScaler.from_spec(spec["local_scaler"])

    def _write_training_record(self) -> Spec:
        return super()._write_training_record() | {"losses": loss_history_to_spec({JOB_NAME: self.history_})}

    def _read_training_record(self, spec: Spec) -> None:
        super()._read_training_record(spec)
        self.history_ = loss_history_from_spec(spec["losses"])[JOB_NAME]
