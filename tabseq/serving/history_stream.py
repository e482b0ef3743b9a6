"""The part of a stream that serves one history: the states under one key."""

import itertools
import math
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

import polars as pl

from tabseq.errors import InputError
from tabseq.io.columns import Column
from tabseq.io.durations import Duration, convert_duration
from tabseq.io.events import Events, Logs
from tabseq.io.frames import Frame
from tabseq.io.keys import describe_columns
from tabseq.sequences.blocks import Blocks
from tabseq.sequences.cutoffs import Cutoff
from tabseq.sequences.entity_ids import check_id_spelling, warn_of_unknown_ids
from tabseq.sequences.preprocessor import Preprocessor
from tabseq.sequences.recurrence import Recurrence
from tabseq.sequences.rows import Rows
from tabseq.sequences.volume.guard import VolumeGuard
from tabseq.sequences.volume.histogram import VolumeCounter
from tabseq.serving.intake import Intake
from tabseq.serving.queries import query_store
from tabseq.serving.snapshot import HistorySnapshot
from tabseq.serving.store import StateStore
from tabseq.serving.undo_log import UndoLog

ID_SAMPLE_SIZE = 1000  # of the stream's ids, with which the spelling of unknown ones is compared


class HistoryStream:
    """The methods that modify the states must run inside `undo_log.run_transaction`."""

    def __init__(
        self,
        preprocessor: Preprocessor,
        recurrence: Recurrence,
        idle: Duration | None,
        undo_log: UndoLog,
        is_only_history: bool,
        volume_guard: VolumeGuard | None,
    ) -> None:
        schema = preprocessor.schema
        self.preprocessor = preprocessor
        self.recurrence = recurrence
        self.store = StateStore(recurrence, schema, undo_log)
        self.has_daily_visibility = False  # until an event has only a date
        self._undo_log = undo_log
        self._volume_guard = volume_guard
        self._volume = VolumeCounter(volume_guard.bin_width if volume_guard else math.inf)
        self._is_only_history = is_only_history
        self._idle_timeout = math.inf if idle is None else convert_duration(idle, schema.time_type, "idle")
        self._key_label = "" if is_only_history else describe_columns(preprocessor.key.row_columns)
        self.intake = Intake(
            schema, preprocessor.static_roles, recurrence, self.store, self._idle_timeout, self._key_label
        )

    def apply_events(self, events: Logs) -> None:
        with closing(self.scan_events(events)) as frames:
            for frame in frames:
                self.intake.ingest_events(frame)

    def scan_events(self, events: Logs, *extra_columns: Column) -> Generator[pl.DataFrame, None, None]:
        """Sorted batches of the resolved `events`, so that a stored log of any size can be applied."""
        with self.preprocessor.open_log(events, require_all_logs=False, is_resolved=True) as scanner:
            if self._volume_guard:
                self._undo_log.record_action(setattr, self._volume, "histograms", self._volume.histograms)
                scanner.observe_times = self._volume.add_events
            yield from scanner.scan_all_events([*self.preprocessor.schema.columns, *extra_columns])
            self._undo_log.record_action(setattr, self, "has_daily_visibility", self.has_daily_visibility)
            self.has_daily_visibility |= scanner.has_daily_visibility

    def compute_blocks(self, X: Frame, logs: dict[str, Events], cutoff: Cutoff, related_blocks: list[Blocks]) -> Blocks:
        """The recurrence's outputs in X's order.

        Args:
            logs: The model's logs by name. Their keys name X's columns.
            related_blocks: For the first history, the outputs of each other one.
        """
        rows = self._read_rows(X, logs, cutoff).attach_outputs(related_blocks)
        self._check_unknown_ids(rows)
        if self._volume_guard:  # with `idle`, a stream needs no backfill
            self._volume_guard.check_volume(
                self._volume,
                rows,
                self._volume.count_events(),
                lambda _: len(self.store.slot_by_id),
                math.isinf(self._idle_timeout),
            )
        schema = self.preprocessor.schema
        return query_store(self.store, rows, schema, self.recurrence, self._idle_timeout, self._key_label)

    def _read_rows(self, X: Frame, logs: dict[str, Events], cutoff: Cutoff) -> Rows:
        own_logs = {name: logs.get(name, fitted) for name, fitted in self.preprocessor.logs.items()}
        rows = self.preprocessor.read_row_table(X, own_logs, cutoff).sort_rows(self.has_daily_visibility)
        fitted_time_type = self.preprocessor.schema.time_type
        if rows.time_type is not None and rows.time_type != fitted_time_type:
            raise InputError(
                f"The cutoffs are {rows.time_type.description} (cutoff={cutoff!r}), but the model was fitted on "
                f"{fitted_time_type.description}. Convert them."
            )
        return rows

    def _check_unknown_ids(self, rows: Rows) -> None:
        """If the stream knows none of X's entities, the ids may be spelled differently."""
        known_ids = self.store.slot_by_id
        if not len(rows) or not known_ids or not known_ids.keys().isdisjoint(rows.entity_ids):
            return
        sample_ids = pl.Series(list(itertools.islice(known_ids, ID_SAMPLE_SIZE)), dtype=pl.String)
        check_id_spelling(rows.entity_ids, sample_ids, " of ".join(filter(None, [self._key_label, "the stream"])))
        # Beside other keys, a composite key is a pair such as (customer, product), and most pairs never occur.
        if self._is_only_history or len(self.preprocessor.key.row_columns) == 1:
            warn_of_unknown_ids(rows.entity_ids, self._key_label)

    def create_snapshot(self) -> HistorySnapshot:
        self._undo_log.run_transaction(self.intake.close_older_steps)
        return replace(self.store.create_snapshot(self.has_daily_visibility), histograms=self._volume.histograms)

    def restore_snapshot(self, snapshot: HistorySnapshot) -> None:
        """The store must be empty."""
        self.store.restore_snapshot(snapshot)
        self.has_daily_visibility = snapshot.has_daily_visibility
        self._volume.histograms = snapshot.histograms
