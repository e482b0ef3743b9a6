"""The base of the estimators whose X holds an entity and a cutoff in each row."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from tabseq.distributed.row_jobs import RowJob, iterate_ray_outputs
from tabseq.estimators.base import Estimator
from tabseq.estimators.output_guards import list_source_paths
from tabseq.features.joined_lags import JoinedLags
from tabseq.features.lag_defaults import fix_half_lives
from tabseq.io.events import Logs, get_named_logs
from tabseq.io.frames import Frame, wrap_frame
from tabseq.persistence.spec import HasSpec, Spec, to_optional_spec
from tabseq.preprocess.labels import Labels
from tabseq.preprocess.outlier_labels import clip_outlier_labels
from tabseq.preprocess.target import Target
from tabseq.sequences.blocks import Blocks, PositionedBlocks, gather_blocks
from tabseq.sequences.cutoffs import Cutoff
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.sequences.histories import HistoryReader
from tabseq.sequences.label_horizons import warn_of_incomplete_horizons
from tabseq.sequences.label_leaks import warn_of_repeated_label
from tabseq.sequences.preprocessor import Preprocessor
from tabseq.sequences.recurrence import Recurrence, run_recurrence
from tabseq.sequences.related_data import read_histories
from tabseq.sequences.static_label_leaks import warn_of_label_in_rows
from tabseq.sequences.training_data import TrainingData, attach_related_outputs
from tabseq.sequences.volume.guard import VolumeGuard
from tabseq.sequences.watermarks import Watermarks
from tabseq.settings import Training


def read_labels(X: Frame, y: ArrayLike | None, sample_weight: ArrayLike | None, task: str | Target) -> Labels | None:
    row_count = len(wrap_frame(X, "X"))
    return None if y is None or not row_count else Labels.from_arguments(y, sample_weight, row_count, task)


def warn_of_label_leaks(data: TrainingData) -> None:
    if data.labels is None or data.dataset_labels is None:
        return
    labelled = np.flatnonzero(data.labels.weights)
    sampled = np.flatnonzero(data.dataset_labels.weights)
    dataset = PointInTimeDataset(data.dataset.rows[sampled], data.dataset.steps)
    warn_of_repeated_label(data.preprocessor.schema, dataset, data.dataset_labels[sampled])
    warn_of_label_in_rows(data.rows[labelled], data.labels[labelled])


class RowEstimator[NetworkType: HasSpec | None](Estimator[NetworkType]):
    output_block: ClassVar[str]  # the one block that `create_recurrence` gives
    requires_events: ClassVar[bool] = True  # whether a fit needs an event before some cutoff
    has_scores: ClassVar[bool] = True  # whether a fit with labels learns to predict them

    events: Logs
    cutoff: Cutoff
    ray_workers: int | None
    training_row_hashes_: np.ndarray | None  # of the rows whose labels were learned; None if the file lacks them
    volume_guards_: Sequence[VolumeGuard | None] = ()  # per history; empty if the file lacks them

    def create_reader(self) -> HistoryReader:
        return replace(super().create_reader(), volume_guards=self.volume_guards_)

    def create_recurrence(self) -> Recurrence:
        """The fitted model as one pass over its first history. Its rows must hold the related outputs."""
        raise NotImplementedError

    def create_related_recurrences(self) -> list[Recurrence]:
        """A pass over each history after the first."""
        raise NotImplementedError

    def join_lags(self) -> JoinedLags:
        return JoinedLags([history.get_lags() for history in self.histories_])

    def attach_related_outputs(self, data: TrainingData) -> PointInTimeDataset:
        """The dataset of a fit, ready for `create_recurrence`."""
        return attach_related_outputs(data.dataset, data.related, self.create_related_recurrences())

    def compute_blocks(self, X: Frame, recurrence: Recurrence) -> Blocks:
        """The outputs of a recurrence over the first history, in X's order."""
        related = self.create_related_recurrences()
        return self.create_reader().compute_outputs(self.events, X, self.cutoff, recurrence, related)

    def _get_own_logs(self) -> Logs:
        return self.events

    def apply_objective(self, labels: Labels) -> Labels:
        """The labels with the loss and the weights that the estimator's parameters ask for."""
        return labels

    def read_training_data(
        self,
        X: Frame,
        y: ArrayLike | None,
        sample_weight: ArrayLike | None,
        read_all_static: bool = True,
        pretrained: Sequence[Preprocessor] = (),
        watermarks: Sequence[Watermarks] = (),
    ) -> TrainingData:
        """The first stage of every fit."""
        labels = self.prepare_labels(X, y, sample_weight, self.task)
        training = getattr(self, "training", Training())
        data = read_histories(
            self.events, X, self.cutoff, labels, training, read_all_static, self.requires_events, pretrained, watermarks
        )
        data = fix_half_lives(data, getattr(self, "half_lives", None))
        self._start_training_record(X, data)
        return data

    def _start_training_record(self, X: Frame, data: TrainingData) -> None:
        self.columns_ = [str(name) for name in wrap_frame(X, "X").columns]
        self.training_row_hashes_ = np.empty(0, np.uint64)
        self._record_training_data(data, list_source_paths(self.events))
        warn_of_label_leaks(data)

    def prepare_labels(
        self, X: Frame, y: ArrayLike | None, sample_weight: ArrayLike | None, task: str | Target
    ) -> Labels | None:
        labels = read_labels(X, y, sample_weight, task)
        return labels and clip_outlier_labels(self.apply_objective(labels))

    def _record_training_data(self, data: TrainingData, paths: Sequence[str]) -> None:
        super()._record_training_data(data, paths)
        self.volume_guards_ = [data.volume_guard, *(related.volume_guard for related in data.related)]
        self._check_label_horizons(data)
        if self.has_scores and data.labels and self.training_row_hashes_ is not None:
            row_hashes = data.rows.hash_keys()[data.labels.weights > 0]
            self.training_row_hashes_ = np.union1d(self.training_row_hashes_, row_hashes)

    def _check_label_horizons(self, data: TrainingData) -> None:
        horizon = getattr(self, "horizon", None)
        if horizon is None or data.labels is None:
            return
        with (
            HistoryReader(data.preprocessors).open_histories(self.events) as parts,
            data.preprocessor.open_log(parts[0]) as scanner,
        ):
            warn_of_incomplete_horizons(scanner, data.rows.cutoff[data.labels.weights > 0], horizon)

    def _write_training_record(self) -> Spec:
        volume_guards = [to_optional_spec(guard) for guard in self.volume_guards_] or None
        return super()._write_training_record() | {
            "row_hashes": self.training_row_hashes_,
            "volume_guards": volume_guards,
        }

    def _read_training_record(self, spec: Spec) -> None:
        super()._read_training_record(spec)
        self.training_row_hashes_ = spec["row_hashes"]
        self.volume_guards_ = [guard and VolumeGuard.from_spec(guard) for guard in spec["volume_guards"] or ()]

    def compute_output(self, X: Frame, data: TrainingData | None = None) -> np.ndarray:
        """The `output_block` in X's order. The complete `data` of a fit on this X saves a second scan."""
        recurrence = self.create_recurrence()
        parts = self._iterate_outputs(X, recurrence, data)
        return gather_blocks(parts, len(wrap_frame(X, "X")), recurrence.block_widths)[self.output_block]

    def _iterate_outputs(self, X: Frame, recurrence: Recurrence, data: TrainingData | None) -> PositionedBlocks:
        if self.ray_workers:
            self.create_reader().check_volumes(self.events, X, self.cutoff)
            return self._iterate_ray_outputs(X, self.ray_workers)
        if data:
            return run_recurrence([data.dataset.steps], self.attach_related_outputs(data).rows, recurrence)
        related = self.create_related_recurrences()
        return self.create_reader().iterate_outputs(self.events, X, self.cutoff, recurrence, related)

    def copy_for_worker(self) -> Self:
        return copy.copy(self).set_params(ray_workers=None)

    def _iterate_ray_outputs(self, X: Frame, worker_count: int) -> PositionedBlocks:
        events = self.resolve_events(self.events)
        joined_logs = {name: replace(log, source=None, lookups={}) for name, log in get_named_logs(events).items()}
        local_model = self.copy_for_worker().set_params(events=joined_logs)
        job = RowJob(self.create_reader(), joined_logs, self.cutoff, partial(_create_recurrences, local_model))
        return iterate_ray_outputs(job, events, X, worker_count)


def _create_recurrences(model: RowEstimator) -> list[Recurrence]:
    return [model.create_recurrence(), *model.create_related_recurrences()]
