"""Applies a fit's preprocessors together. Each history has its own key, and so its own order of X's rows.

The histories after the first are its related ones. Each of them is computed in a pass of its own, and the first
history's recurrence then finds their outputs in its rows.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tabseq.io.events import Events, Logs, get_named_logs
from tabseq.io.frames import Frame, wrap_frame
from tabseq.io.shared_sources import open_shared_sources
from tabseq.sequences.blocks import Blocks, PositionedBlocks, gather_blocks
from tabseq.sequences.cutoffs import FULL_HISTORY, Cutoff, unwrap_cutoff
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.sequences.preprocessor import Preprocessor, check_log_names
from tabseq.sequences.recurrence import Recurrence
from tabseq.sequences.volume.guard import VolumeGuard


def get_related_cutoff(cutoff: Cutoff) -> Cutoff:
    """The same cutoff, without the checks that the first history makes for all."""
    return FULL_HISTORY if cutoff is None else unwrap_cutoff(cutoff)


@dataclass(frozen=True)
class HistoryReader:
    preprocessors: list[Preprocessor]
    volume_guards: Sequence[VolumeGuard | None] = ()  # per history, or empty

    def get_volume_guard(self, history_index: int) -> VolumeGuard | None:
        return self.volume_guards[history_index] if self.volume_guards else None

    @property
    def log_names(self) -> list[str]:
        return [name for preprocessor in self.preprocessors for name in preprocessor.logs]

    def resolve_events(self, events: Logs) -> Logs:
        """As `Preprocessor.resolve_events`, in the histories' order. One log also serves its table's other keys."""
        if len(self.log_names) == 1:
            return self.preprocessors[0].resolve_events(events)
        logs = get_named_logs(events)
        check_log_names(self.log_names, list(logs), require_all_logs=False)
        for preprocessor in self.preprocessors:
            logs = get_named_logs(preprocessor.resolve_events(logs))
        for preprocessor in self.preprocessors:
            logs |= self._derive_omitted_logs(preprocessor, logs)
        return {name: logs[name] for name in self.log_names if name in logs}

    def _derive_omitted_logs(self, preprocessor: Preprocessor, logs: Mapping[str, Events]) -> dict[str, Events]:
        """Those of one history that had the source of a log with another key, which `logs` has."""
        own_logs = preprocessor.logs.values()  # these may be, say, the sender's and the recipient's side of a transfer
        has_several_keys = len({log.key for log in own_logs}) > 1 and any(log.row_entity for log in own_logs)
        given_logs = {
            source_name: logs[name]
            for other in reversed(self.preprocessors)
            for name, source_name in other.source_names.items()
            if name in logs and (other is not preprocessor or has_several_keys)
        }
        derived_logs = {}
        for name, source_name in preprocessor.source_names.items():
            if name not in logs and source_name in given_logs:
                fitted = preprocessor.logs[name]
                given = given_logs[source_name]
                lookups = {column: given.lookups.get(column, source) for column, source in fitted.lookups.items()}
                derived_logs[name] = replace(fitted, source=given.source, lookups=lookups)
        return derived_logs and get_named_logs(preprocessor.resolve_events(derived_logs))

    @contextmanager
    def open_histories(
        self, events: Logs, require_all_logs: bool = True, is_resolved: bool = False
    ) -> Iterator[list[Logs]]:
        """Each history's part of `events`. Without `require_all_logs`, a part may be empty.

        With `is_resolved`, `events` is a result of `resolve_events`.
        """
        if len(self.preprocessors) == 1:
            yield [events]
            return
        logs = get_named_logs(events if is_resolved else self.resolve_events(events))
        check_log_names(self.log_names, list(logs), require_all_logs)
        owners = {name: preprocessor for preprocessor in self.preprocessors for name in preprocessor.logs}
        formats = {name: owner.log_format.tables[name] for name, owner in owners.items()}
        fields = {name: owner.list_fields(name) for name, owner in owners.items()}
        with open_shared_sources(logs, formats, fields) as opened_logs:
            yield [
                {name: opened_logs[name] for name in preprocessor.logs if name in logs}
                for preprocessor in self.preprocessors
            ]

    def _compute_related_outputs(
        self, parts: list[Logs], X: Frame, cutoff: Cutoff, recurrences: Sequence[Recurrence]
    ) -> list[Blocks]:
        """In X's order."""
        row_count = len(wrap_frame(X, "X"))
        return [
            gather_blocks(
                preprocessor.iterate_outputs(
                    logs, X, get_related_cutoff(cutoff), recurrence, (), self.get_volume_guard(index)
                ),
                row_count,
                recurrence.block_widths,
                may_use_disk=True,
            )
            for index, (preprocessor, logs, recurrence) in enumerate(
                zip(self.preprocessors[1:], parts[1:], recurrences, strict=True), 1
            )
        ]

    def iterate_outputs(
        self, events: Logs, X: Frame, cutoff: Cutoff, recurrence: Recurrence, related: Sequence[Recurrence]
    ) -> PositionedBlocks:
        """The outputs of the first history's `recurrence`, which reads those of the `related` ones."""
        with self.open_histories(events) as parts:
            related_blocks = self._compute_related_outputs(parts, X, cutoff, related)
            guard = self.get_volume_guard(0)
            yield from self.preprocessors[0].iterate_outputs(parts[0], X, cutoff, recurrence, related_blocks, guard)

    def check_volumes(self, events: Logs, X: Frame, cutoff: Cutoff) -> None:
        """The guards' check alone, for outputs that are computed from partitions of the logs."""
        with self.open_histories(events) as parts:
            for preprocessor, logs, guard in zip(self.preprocessors, parts, self.volume_guards, strict=False):
                if guard:
                    with preprocessor.open_log(logs) as scanner:
                        row_table = preprocessor.read_row_table(X, logs, cutoff, keys_only=True)
                        guard.check_log(scanner, row_table.sort_rows())

    def compute_outputs(
        self, events: Logs, X: Frame, cutoff: Cutoff, recurrence: Recurrence, related: Sequence[Recurrence]
    ) -> Blocks:
        """`iterate_outputs` in X's order."""
        parts = self.iterate_outputs(events, X, cutoff, recurrence, related)
        return gather_blocks(parts, len(wrap_frame(X, "X")), recurrence.block_widths)

    def read_dataset(
        self, events: Logs, X: Frame, cutoff: Cutoff, related: Sequence[Recurrence], *, has_labels: bool = False
    ) -> PointInTimeDataset:
        """The first history's dataset, whose rows hold the outputs of the `related` recurrences."""
        with self.open_histories(events) as parts:
            related_blocks = self._compute_related_outputs(parts, X, cutoff, related)
            dataset = self.preprocessors[0].read_dataset(parts[0], X, cutoff, has_labels=has_labels)
        return PointInTimeDataset(dataset.rows.attach_outputs(related_blocks), dataset.steps)
