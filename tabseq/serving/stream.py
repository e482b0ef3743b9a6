"""Serves a fitted model from one state for each entity, updated as events arrive."""

import copy
import os
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Self, cast

import numpy as np
import polars as pl

from tabseq.errors import InputError
from tabseq.estimators.base import LogsOrSources
from tabseq.estimators.frame_output import convert_output
from tabseq.estimators.output_guards import STREAM_STATE, check_save_path
from tabseq.estimators.row_estimator import RowEstimator
from tabseq.estimators.transformer import FeatureTransformer
from tabseq.forking import make_fork_safe
from tabseq.io.columns import Column
from tabseq.io.durations import Duration
from tabseq.io.events import Events, require_single_log
from tabseq.io.frames import ROW_INDEX, Frame
from tabseq.io.records import Records, is_record_list, tabulate_records
from tabseq.io.types import Role
from tabseq.io.whole_log import convert_like
from tabseq.persistence import archive
from tabseq.sequences.cutoffs import may_be_fixed_cutoff, unwrap_cutoff
from tabseq.sequences.event_steps import NO_STEP
from tabseq.sequences.histories import get_related_cutoff
from tabseq.serving.batch_ids import AppliedBatchIds, BatchId, format_batch_id
from tabseq.serving.entity_removal import remove_entities
from tabseq.serving.history_stream import HistoryStream
from tabseq.serving.lookup_cache import LookupCache
from tabseq.serving.snapshot import StreamSnapshot
from tabseq.serving.undo_log import UndoLog
from tabseq.serving.update_logs import UpdateResolver

if TYPE_CHECKING:  # these load torch, which a stream of lag features doesn't need
    from tabseq.estimators.classifier import SequenceClassifier
    from tabseq.estimators.detector import AnomalyDetector
    from tabseq.estimators.sequence_model import SequenceModel


class Stream:
    """Gives the outputs of a model's batch path, without reading the log again.

    An entity's newest step and up to 8 recent events are kept as events. All earlier steps are in a state of constant
    size for each entity and, for `lag_same_*` features, each (entity, category) pair. A call that is refused, fails or
    is interrupted changes nothing. Several threads may call a stream, and their calls run one at a time.

    Events and rows may be tables, dicts from column names to values, or lists of such dicts.

    A model with several keys has a state for each entity of each key. `len` counts the entities of the first key.

    Args:
        model: A fitted encoder, `LagFeatures`, classifier, regressor or anomaly detector.
        idle: An entity's history is cleared after more than this long without an event, under each key separately.
    """

    @make_fork_safe
    def __init__(self, model: "RowEstimator | AnomalyDetector", *, idle: Duration | None = None) -> None:
        if not hasattr(model, "create_recurrence"):
            raise InputError(
                f"model is a {type(model).__name__}, which can't be streamed: it reads more than a state can hold."
            )
        self.model = copy.copy(model)  # refitting the original must not affect these states
        self.idle = idle
        self._reader = self.model.create_reader()
        self._undo_log = UndoLog()
        self._batch_ids = {name: AppliedBatchIds(self._undo_log) for name in self._reader.log_names}
        self._lookup_cache = LookupCache()
        self._resolver = UpdateResolver(self.model)
        related = self.model.create_related_recurrences() if isinstance(self.model, RowEstimator) else []
        recurrences = [self.model.create_recurrence(), *related]
        self._histories = [
            HistoryStream(
                preprocessor, recurrence, idle, self._undo_log, not related, self._reader.get_volume_guard(index)
            )
            for index, (preprocessor, recurrence) in enumerate(
                zip(self._reader.preprocessors, recurrences, strict=True)
            )
        ]

    def __len__(self) -> int:
        return self._undo_log.run_exclusively(self._histories[0].store.slot_by_id.__len__)

    @make_fork_safe
    def update(self, events: LogsOrSources | Records, *, batch_id: BatchId | None = None) -> Self | Frame:
        """Apply new events. A detector's stream returns the table with its scores; any other returns itself.

        Args:
            events: A table, a file, an `Events`, one event as a dict, or a list of dicts. If the model's logs have
                several sources, a dict of some of them by name. One log's events also extend the logs that are its
                source under another key.
            batch_id: Makes a retry safe. If one of a log's latest 100,000 applied batches had this id, compared as
                text, that log's events are skipped, and a detector's stream returns a table with no rows.
        """
        batch_key = None if batch_id is None else format_batch_id(batch_id)
        logs = self._undo_log.run_exclusively(partial(self._resolver.resolve_logs, events))
        batch_ids = {} if batch_key is None else dict.fromkeys(logs, batch_key)
        return self.apply_batch(logs, batch_ids)

    def apply_batch(self, logs: dict[str, Events], batch_ids: Mapping[str, str]) -> Self | Frame:
        """`update` for resolved logs, each with its own batch id or none."""
        if isinstance(self.model, RowEstimator):
            return self._undo_log.run_transaction(partial(self._apply_logs, logs, batch_ids))
        return self._undo_log.run_transaction(partial(self._score_events, self.model, logs, batch_ids))

    def list_applied_logs(self, batch_ids: Mapping[str, str]) -> list[str]:
        """The names of the logs that have already had their id in `batch_ids`."""
        return self._undo_log.run_exclusively(
            lambda: [name for name, batch_id in batch_ids.items() if batch_id in self._batch_ids[name]]
        )

    def _apply_logs(self, logs: dict[str, Events], batch_ids: Mapping[str, str]) -> Self:
        new_logs = self._record_batch_ids(logs, batch_ids)
        if not new_logs:
            return self
        cached_logs = self._lookup_cache.attach_lookups(new_logs)
        with self._reader.open_histories(cached_logs, require_all_logs=False, is_resolved=True) as parts:
            for history, part in zip(self._histories, parts, strict=True):
                own_logs = {name: log for name, log in cast(dict[str, Events], part).items() if name in new_logs}
                if own_logs:
                    history.apply_events(own_logs)
        return self

    def _record_batch_ids(self, logs: dict[str, Events], batch_ids: Mapping[str, str]) -> dict[str, Events]:
        """Returns the logs that have no batch id, or one that is new to them."""
        applied_names = self.list_applied_logs(batch_ids)
        for name in batch_ids.keys() - applied_names:
            self._batch_ids[name].add_id(batch_ids[name])
        return {name: log for name, log in logs.items() if name not in applied_names}

    def _score_events(
        self, detector: "AnomalyDetector", logs: dict[str, Events], batch_ids: Mapping[str, str]
    ) -> Frame:
        """Apply the detector's only log, and return its table with the detector's columns."""
        (history,) = self._histories
        events = require_single_log(logs[""])
        table = history.preprocessor.read_whole_log(events)
        if not self._record_batch_ids(logs, batch_ids):
            table = table.clear()
        ((block_name, width),) = history.recurrence.block_widths.items()
        surprises = np.zeros((len(table), width), np.float32)
        surprise_indices = np.full(len(table), NO_STEP)  # per event, its row of `surprises`, unless it is skipped
        indexed_events = replace(events, source=table.with_row_index(ROW_INDEX))
        with closing(history.scan_events(indexed_events, Column("", ROW_INDEX, Role.NUMBER))) as frames:
            for frame in frames:
                row_indices = frame[ROW_INDEX].cast(pl.Int64).to_numpy()
                surprises[row_indices] = history.intake.ingest_events(frame, with_outputs=True)[block_name]
                surprise_indices[row_indices] = row_indices
        scored_table = detector.append_scores(table, surprises, surprise_indices)
        return convert_output(detector, convert_like(events.source, scored_table))

    @make_fork_safe
    def transform(self, X: Frame | Records) -> Frame:
        """For dicts, the result is a Polars table."""
        X = self._tabulate_rows(X)
        features = self._compute_output(X, "transform")
        transformer = cast(FeatureTransformer, self.model)
        return convert_output(transformer, transformer.append_features(X, features))

    @make_fork_safe
    def predict(self, X: Frame | Records) -> np.ndarray:
        scores = self._compute_output(self._tabulate_rows(X), "predict")
        return cast("SequenceModel", self.model).convert_to_predictions(scores)

    @make_fork_safe
    def predict_proba(self, X: Frame | Records) -> np.ndarray:
        scores = self._compute_output(self._tabulate_rows(X), "predict_proba")
        return cast("SequenceClassifier", self.model).convert_to_probabilities(scores)

    def _tabulate_rows(self, X: Frame | Records) -> Frame:
        if isinstance(X, Mapping) or is_record_list(X):
            return tabulate_records(cast(Records, X), "X", self._iterate_row_columns())
        return cast(Frame, X)

    def _iterate_row_columns(self) -> Iterator[str]:
        """The columns of X that the model reads."""
        for preprocessor in self._reader.preprocessors:
            yield from preprocessor.key.row_columns
            yield from preprocessor.static_roles
        cutoff = unwrap_cutoff(getattr(self.model, "cutoff", None))
        if isinstance(cutoff, str) and not may_be_fixed_cutoff(cutoff):
            yield cutoff

    def _compute_output(self, X: Frame, method_name: str) -> np.ndarray:
        """A model that lacks the method `method_name` is refused."""
        if not isinstance(self.model, RowEstimator) or not hasattr(self.model, method_name):
            raise InputError(f"The stream of a {type(self.model).__name__} has no {method_name}.")
        return self.compute_output(X)

    def compute_output(self, X: Frame) -> np.ndarray:
        """The `output_block` of a model that reads rows, in X's order."""
        return self._undo_log.run_exclusively(partial(self._query_histories, X))

    def _query_histories(self, X: Frame) -> np.ndarray:
        model = cast(RowEstimator, self.model)
        logs = self._resolver.own_logs
        first, *related = self._histories
        related_blocks = [history.compute_blocks(X, logs, get_related_cutoff(model.cutoff), []) for history in related]
        return first.compute_blocks(X, logs, model.cutoff, related_blocks)[model.output_block]

    def list_entity_ids(self) -> pl.Series:
        """The ids of the first key that have a state, as text."""
        return self._undo_log.run_exclusively(self._histories[0].store.list_entity_ids)

    @make_fork_safe
    def reset(self, entities: object, *, log: str | None = None) -> Self:
        """Remove these entities under every key that contains their id, such as that of a pair.

        Args:
            entities: One id, or a list or a column of them. An id of a composite key is a tuple. A table holds ids
                of each key whose columns it has, under X's names.
            log: The log whose key the ids belong to. With several keys, ids that are not in a table need it.
        """
        return self._undo_log.run_transaction(partial(self._remove_entities, entities, log))

    def _remove_entities(self, entities: object, log_name: str | None) -> Self:
        remove_entities(self._histories, entities, log_name)
        return self

    @make_fork_safe
    def save(self, path: str | os.PathLike) -> None:
        """Write the states and the applied batch ids, atomically. The model is saved separately."""
        check_save_path(path, STREAM_STATE, self.model.list_input_paths())
        # The lock covers the write too, so that an older state can't replace a newer one.
        self._undo_log.run_exclusively(lambda: archive.write_archive(self._create_snapshot().to_spec(), path))

    def _create_snapshot(self) -> StreamSnapshot:
        return StreamSnapshot(
            model_fingerprint=self.model.compute_fingerprint(),
            idle=self.idle,
            batch_ids={name: pl.Series(list(ids), dtype=pl.String) for name, ids in self._batch_ids.items()},
            histories=[history.create_snapshot() for history in self._histories],
        )

    @classmethod
    @make_fork_safe
    def load(cls, path: str | os.PathLike, model: "RowEstimator | AnomalyDetector") -> Self:
        """Open a file that `save` wrote. `model` must be the one that it was streamed with, or a loaded copy."""
        with archive.open_archive(path) as spec:
            snapshot = StreamSnapshot.from_spec(spec) if spec["type"] == archive.STREAM_STATE else None
        if snapshot is None:
            raise InputError(f"{os.fspath(path)!r} holds a model, not a stream's state. Open it with tabseq.load.")
        stream = cls(model, idle=snapshot.idle)
        if not model.matches_fingerprint(snapshot.model_fingerprint):
            raise InputError(
                f"{os.fspath(path)!r} is the state of another model. Start a new stream from the stored log."
            )
        stream._restore_snapshot(snapshot)
        return stream

    def _restore_snapshot(self, snapshot: StreamSnapshot) -> None:
        for history, history_snapshot in zip(self._histories, snapshot.histories, strict=True):
            self._undo_log.run_transaction(partial(history.restore_snapshot, history_snapshot))
        for name, ids in snapshot.batch_ids.items():
            self._batch_ids[name].restore_ids(ids.to_list())
