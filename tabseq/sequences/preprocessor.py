"""Applies what a fit learned about its inputs: from a log and X to sorted rows, steps and a recurrence's outputs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Self

import polars as pl

from tabseq.errors import InputError
from tabseq.io.events import Events, Logs, get_named_logs, select_row_key
from tabseq.io.fitted_events import inherit_arguments
from tabseq.io.formats import HistoryFormat, TableFormat
from tabseq.io.frames import Frame, wrap_frame
from tabseq.io.keys import EntityKey
from tabseq.io.log_scanner import LogScanner, open_logs
from tabseq.io.types import Role
from tabseq.io.whole_log import read_as_polars
from tabseq.persistence.spec import Spec, to_optional_spec
from tabseq.preprocess.schema import Schema
from tabseq.sequences.blocks import Blocks, PositionedBlocks, gather_blocks
from tabseq.sequences.cutoffs import Cutoff, LogExtent
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.sequences.entity_ids import warn_of_unknown_ids
from tabseq.sequences.profile import Profile
from tabseq.sequences.recurrence import Recurrence, run_recurrence
from tabseq.sequences.row_checks import check_rows
from tabseq.sequences.row_reading import RowTable, open_row_reader
from tabseq.sequences.rows import Rows
from tabseq.sequences.steps import Steps, concatenate_steps, make_step_batches
from tabseq.sequences.volume.guard import VolumeGuard


@dataclass(frozen=True)
class Preprocessor:
    """Reads new data as the training data was read. `read_training_data` fits one."""

    schema: Schema
    static_roles: dict[str, Role]  # of the columns of X that are read
    shared_columns: dict[str, str]  # the columns of X that are categories of the log too, with the log's names for them
    profile: Profile
    logs: dict[str, Events]  # by name, without their sources; a single log has the empty name
    log_extent: LogExtent | None  # recorded only with a fixed cutoff
    log_format: HistoryFormat
    row_format: TableFormat
    like_history: int | None = None  # an earlier history with the same logs, whose schema and weights this one shares
    source_names: dict[str, str] = field(default_factory=dict)  # with several logs, as `name_sources` gives them

    @property
    def table_format(self) -> TableFormat:
        """Of the first log, or the only one."""
        return next(iter(self.log_format.tables.values()))

    @property
    def key(self) -> EntityKey:
        return select_row_key(self.logs.values())

    @property
    def history_name(self) -> str:
        """Among several histories: that of its only log, or else of its key."""
        return next(iter(self.logs)) if len(self.logs) == 1 else "_".join(["by", *self.key.row_columns])

    def resolve_events(self, events: Logs) -> Logs:
        """`events`, with the arguments that it omits taken from the fit. A contradiction of the fit is refused."""
        logs = get_named_logs(events)
        for name in logs.keys() & self.logs.keys():
            columns = [column for column in self.schema.columns if column.log == name]
            logs[name] = inherit_arguments(self.logs[name], logs[name], columns)
        return logs[""] if isinstance(events, Events) else logs

    @contextmanager
    def open_log(self, events: Logs, require_all_logs: bool = True, is_resolved: bool = False) -> Iterator[LogScanner]:
        """With `is_resolved`, `events` is a result of `resolve_events`."""
        check_log_names(list(self.logs), list(get_named_logs(events)), require_all_logs)
        logs = events if is_resolved else self.resolve_events(events)
        with open_logs(logs, self.log_format, self.schema.columns) as scanner:
            self.check_time_type(scanner)
            yield scanner

    @contextmanager
    def open_rows(
        self, events: Logs, X: Frame | None = None, cutoff: Cutoff = None, *, has_labels: bool = False
    ) -> Iterator[tuple[LogScanner, Rows]]:
        """X's rows, and the log restricted to what they may see. Without X, each entity gets one row."""
        events = self.resolve_events(events)
        with self.open_log(events) as scanner:
            if X is None:
                row_table = self.read_row_table(scanner.read_entities(), events, cutoff, keys_only=True)
            else:
                row_table = self.read_row_table(X, events, cutoff)
            rows = row_table.sort_rows(scanner.has_daily_visibility)
            scanner.restrict_to_rows(rows)
            self.check_time_type(scanner)
            if X is not None:
                has_known_entity = check_rows(scanner, rows, X, cutoff, has_labels=has_labels)
                if scanner.event_count and not has_known_entity:
                    warn_of_unknown_ids(rows.entity_ids)
            yield scanner, rows

    def read_whole_log(self, events: Events) -> pl.DataFrame:
        """A model's only log in memory, with all its columns."""
        return read_as_polars(events.source, events, self.table_format, self.list_fields(""))

    def list_fields(self, log_name: str) -> list[str]:
        return [column.field for column in self.schema.columns if column.log == log_name]

    def read_row_table(self, X: Frame, events: Logs, cutoff: Cutoff, *, keys_only: bool = False) -> RowTable:
        with open_row_reader(X, events, cutoff, self.log_format, self.row_format) as reader:
            return reader.read_table({} if keys_only else self.static_roles)

    def read_dataset(
        self, events: Logs, X: Frame | None = None, cutoff: Cutoff = None, *, has_labels: bool = False
    ) -> PointInTimeDataset:
        with self.open_rows(events, X, cutoff, has_labels=has_labels) as (scanner, rows):
            return PointInTimeDataset(rows, concatenate_steps(self._scan_steps(scanner, rows)))

    def iterate_outputs(
        self,
        events: Logs,
        X: Frame,
        cutoff: Cutoff,
        recurrence: Recurrence,
        related_blocks: Sequence[Blocks] = (),
        volume_guard: VolumeGuard | None = None,
    ) -> PositionedBlocks:
        """The recurrence's outputs for a few rows at a time, with their positions in X. The log is scanned once.

        Args:
            related_blocks: The outputs of each related history, in X's order.
        """
        with (
            self.open_rows(events, wrap_frame(X, "X").to_native(), cutoff) as (scanner, rows),
            volume_guard.check_scan(scanner, rows) if volume_guard else nullcontext(),
        ):
            batches = self._scan_steps(scanner, rows)
            yield from run_recurrence(batches, rows.attach_outputs(list(related_blocks)), recurrence)

    def compute_outputs(self, events: Logs, X: Frame, cutoff: Cutoff, recurrence: Recurrence) -> Blocks:
        """The recurrence's outputs in X's order."""
        parts = self.iterate_outputs(events, X, cutoff, recurrence)
        return gather_blocks(parts, len(wrap_frame(X, "X")), recurrence.block_widths)

    def check_time_type(self, scanner: LogScanner) -> None:
        time_type = scanner.time_type
        if time_type is not None and time_type != self.schema.time_type:
            raise InputError(
                f"The times are {time_type.description}, but the model was fitted on "
                f"{self.schema.time_type.description}. Convert them."
            )

    def _scan_steps(self, scanner: LogScanner, rows: Rows) -> Iterator[Steps]:
        return make_step_batches(scanner.scan_visible_events(self.schema.columns), self.schema, rows.entity_count)

    def to_spec(self) -> Spec:
        return {
            "schema": self.schema.to_spec(),
            "static_columns": [{"name": name, "role": role.value} for name, role in self.static_roles.items()],
            "shared_columns": [{"row_column": row, "log_column": log} for row, log in self.shared_columns.items()],
            "profile": self.profile.to_spec(),
            "logs": [{"name": name, "events": events.to_spec()} for name, events in self.logs.items()],
            "log_extent": to_optional_spec(self.log_extent),
            "log_format": self.log_format.to_spec(),
            "row_format": self.row_format.to_spec(),
            "like_history": self.like_history,
            "sources": [{"log": name, "first_log": first} for name, first in self.source_names.items()],
        }

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(
            schema=Schema.from_spec(spec["schema"]),
            static_roles={column["name"]: Role(column["role"]) for column in spec["static_columns"]},
            shared_columns={shared["row_column"]: shared["log_column"] for shared in spec["shared_columns"]},
            profile=Profile.from_spec(spec["profile"]),
            logs={log["name"]: Events.from_spec(log["events"]) for log in spec["logs"]},
            log_extent=None if spec["log_extent"] is None else LogExtent.from_spec(spec["log_extent"]),
            log_format=HistoryFormat.from_spec(spec["log_format"]),
            row_format=TableFormat.from_spec(spec["row_format"]),
            like_history=spec["like_history"],
            source_names={source["log"]: source["first_log"] for source in spec["sources"]},
        )


def check_log_names(fitted_names: list[str], names: list[str], require_all_logs: bool) -> None:
    has_unknown_log = not set(names) <= set(fitted_names)
    has_missing_log = not set(names) >= set(fitted_names)
    if has_unknown_log or (require_all_logs and has_missing_log):
        raise InputError(
            f"The model was fitted on {describe_logs(fitted_names)}, but events= holds {describe_logs(names)}. "
            "Pass the same."
        )


def describe_logs(names: list[str]) -> str:
    return f"the logs {names}" if names[0] else "one log"
