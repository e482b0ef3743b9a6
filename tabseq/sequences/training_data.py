"""Reads a log and X for a fit, and learns the `Preprocessor` from them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from tabseq.errors import InputError, emit_warning
from tabseq.io.columns import Column, get_event_dtypes
from tabseq.io.events import Logs, align_keys, detach_sources, get_named_logs
from tabseq.io.formats import HistoryFormat
from tabseq.io.frames import Frame, wrap_frame
from tabseq.io.log_scanner import LogScanner, open_logs
from tabseq.io.types import TimeType
from tabseq.preprocess.labels import Labels
from tabseq.preprocess.schema import Schema
from tabseq.sequences.blocks import gather_blocks
from tabseq.sequences.cutoffs import Cutoff
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.sequences.empty_events import drop_empty_events
from tabseq.sequences.log_sampling import sample_batches, sample_entities
from tabseq.sequences.preprocessor import Preprocessor, check_log_names
from tabseq.sequences.pretrained_columns import check_pretrained_columns
from tabseq.sequences.profile import Profile
from tabseq.sequences.recurrence import Recurrence, run_recurrence
from tabseq.sequences.row_checks import check_rows, measure_log_extent, warn_of_midnight_timestamps
from tabseq.sequences.row_reading import RowTable, open_row_reader
from tabseq.sequences.rows import Rows
from tabseq.sequences.static_columns import RelatedColumns, infer_static_columns
from tabseq.sequences.steps import concatenate_steps, make_step_batches
from tabseq.sequences.volume.guard import VolumeGuard
from tabseq.sequences.watermarks import Watermarks
from tabseq.settings import Training

type ColumnChooser = Callable[[LogScanner], list[Column]]  # takes a history's logs, restricted to X's rows


@dataclass(frozen=True)
class RelatedData:
    """A history after the first. Its rows' positions are indices into the rows of the first history's dataset."""

    preprocessor: Preprocessor
    dataset: PointInTimeDataset
    replay_rows: Rows | None = None  # the dataset's rows, and one for each entity that only earlier fits have
    volume_guard: VolumeGuard | None = None

    def get_replay_dataset(self) -> PointInTimeDataset:
        """The dataset with a row for each of its entities."""
        return self.dataset if self.replay_rows is None else PointInTimeDataset(self.replay_rows, self.dataset.steps)


def attach_related_outputs(
    dataset: PointInTimeDataset, related: Sequence[RelatedData], recurrences: Sequence[Recurrence]
) -> PointInTimeDataset:
    """The first history's `dataset`, whose rows hold the outputs of a recurrence for each of `related`."""
    if not related:
        return dataset
    histories = []
    for data, recurrence in zip(related, recurrences, strict=True):
        parts = run_recurrence([data.dataset.steps], data.dataset.rows, recurrence)
        histories.append(gather_blocks(parts, len(dataset.rows), recurrence.block_widths, may_use_disk=True))
    return PointInTimeDataset(dataset.rows.attach_outputs(histories, np.arange(len(dataset.rows))), dataset.steps)


@dataclass(frozen=True)
class TrainingData:
    """What a fit has read. For a large log, `dataset` is a sample that holds only the first of `rows`."""

    preprocessor: Preprocessor
    rows: Rows
    dataset: PointInTimeDataset
    labels: Labels | None  # of `rows`
    added_row_count: int = 0  # how many of `rows` are not X's; their positions follow X's
    related: list[RelatedData] = field(default_factory=list)
    volume_guard: VolumeGuard | None = None

    @property
    def preprocessors(self) -> list[Preprocessor]:
        """Of every history."""
        return [self.preprocessor, *(data.preprocessor for data in self.related)]

    def map_preprocessors(self, update: Callable[[Preprocessor], Preprocessor]) -> "TrainingData":
        related = [replace(item, preprocessor=update(item.preprocessor)) for item in self.related]
        return replace(self, preprocessor=update(self.preprocessor), related=related)

    @property
    def is_complete(self) -> bool:
        """Whether `dataset` holds all of `rows`."""
        return len(self.dataset.rows) == len(self.rows)

    @property
    def dataset_labels(self) -> Labels | None:
        return None if self.labels is None else self.labels[: len(self.dataset.rows)]


def read_training_data(
    events: Logs,
    X: Frame | None,
    cutoff: Cutoff,
    labels: Labels | None,
    training: Training,
    read_all_static: bool = True,
    requires_events: bool = True,
    pretrained: Preprocessor | None = None,
    watermarks: Watermarks | None = None,
    drops_empty_events: bool = False,
    related_columns: RelatedColumns | None = None,
    choose_columns: ColumnChooser | None = None,
) -> TrainingData:
    """Read X's entities, each up to its last cutoff. Without X, read the entire log.

    Args:
        read_all_static: Whether to read every static column of X, or only those that it shares with the log.
        requires_events: Whether to refuse cutoffs that all precede their entity's events, or only to warn.
        pretrained: The log is read as this one reads it. Only its vocabularies and hashed columns are extended.
        watermarks: Of `pretrained`, if training is to replay its entities, as in `read_further_training_data`.
        drops_empty_events: Whether to leave out the events that have no observation.
        related_columns: If `events` is the first of several histories.
        choose_columns: Returns the columns to read; by default, all of them are read.
    """
    if pretrained and X is not None:
        events = pretrained.resolve_events(events)
        check_pretrained_log(pretrained, events, X, cutoff, names_single_log=related_columns is None)
    with ExitStack() as stack:
        scanner = stack.enter_context(pretrained.open_log(events) if pretrained else open_logs(events))
        has_rows = X is not None
        X = scanner.read_entities() if X is None else _require_rows(X)
        row_reader = stack.enter_context(open_row_reader(X, events, cutoff, scanner.get_format()))

        # The keys come first, as they decide which events are visible, and thereby which columns the log has.
        row_table = row_reader.read_keys()
        rows = row_table.sort_rows(scanner.has_daily_visibility)
        scanner.restrict_to_rows(rows)
        check_rows(scanner, rows, X, cutoff, has_labels=labels is not None)
        log_extent = measure_log_extent(scanner, X, cutoff)
        if choose_columns:
            columns = choose_columns(scanner)
        else:
            columns = pretrained.schema.columns if pretrained else scanner.infer_columns(related_columns is None)

        static = infer_static_columns(row_reader, columns, scanner.get_format(), read_all_static, related_columns)
        if static.roles or labels is not None:
            # Only rows with equal keys can move, so the scanner's restriction still holds.
            row_table = row_table.append_static_columns(row_reader.read_static_columns(static.roles))
            rows = row_table.append_labels(labels).sort_rows(scanner.has_daily_visibility)
        row_count = len(rows)
        if pretrained and watermarks:
            rows = include_replay_rows(pretrained, scanner, events, row_table, watermarks)
        static, rows = static.drop_sort_keys(rows)

        def fit_schema(sample: pl.DataFrame, time_type: TimeType) -> Schema:
            if pretrained:
                schema = pretrained.schema.extend_vocabularies(sample)
            else:
                schema = Schema.fit(columns, time_type, sample, rows.cutoff[rows.last_rows])
                schema = schema.clear_large_key_vocabularies(related_columns.log_keys if related_columns else ())
            return schema.add_hashed_columns(static.shared_columns.values())

        sampled_rows = sample_entities(scanner, rows, training, has_labels=labels is not None)
        schema, dataset = read_visible_steps(
            scanner, sampled_rows, columns, fit_schema, requires_events, drops_empty_events
        )
        if not pretrained:
            schema = schema.include_rare_values(dataset.steps.values)
        warn_of_midnight_timestamps(scanner, dataset)
        guard = VolumeGuard.fit(scanner, rows.cutoff, dataset.steps.time) if has_rows else None
    preprocessor = Preprocessor(
        schema=schema,
        static_roles=static.roles,
        shared_columns=static.shared_columns,
        profile=Profile.fit(schema, dataset.steps),
        logs=detach_sources(align_keys(events)),
        log_extent=log_extent,
        log_format=allow_text_in_empty_columns(scanner.get_format(), schema),
        row_format=row_reader.table.get_format(),
    )
    return TrainingData(preprocessor, rows, dataset, _sort_labels(labels, rows), len(rows) - row_count, [], guard)


def check_pretrained_log(
    pretrained: Preprocessor, events: Logs, X: Frame, cutoff: Cutoff, names_single_log: bool
) -> None:
    """The log is opened without the fitted formats, so that its columns are inferred as in a new fit."""
    check_log_names(list(pretrained.logs), list(get_named_logs(events)), require_all_logs=True)
    with (
        open_logs(events) as scanner,
        open_row_reader(_require_rows(X), events, cutoff, scanner.get_format()) as reader,
    ):
        scanner.restrict_to_rows(reader.read_keys().sort_rows(scanner.has_daily_visibility))
        check_pretrained_columns(pretrained.schema.columns, scanner.infer_columns(names_single_log))


def read_further_training_data(
    preprocessor: Preprocessor,
    events: Logs,
    X: Frame,
    cutoff: Cutoff,
    labels: Labels | None,
    training: Training,
    watermarks: Watermarks | None,
    requires_events: bool = True,
) -> TrainingData:
    """As `read_training_data`, for `partial_fit`. Of the schema, only the vocabularies change.

    With `watermarks`, each entity of an earlier fit that X lacks gets a row with zero weight, to replay its history.
    """
    events = preprocessor.resolve_events(events)
    with preprocessor.open_log(events) as scanner:
        row_table = preprocessor.read_row_table(_require_rows(X), events, cutoff)
        new_rows = row_table.sort_rows(scanner.has_daily_visibility)
        scanner.restrict_to_rows(new_rows)
        preprocessor.check_time_type(scanner)
        check_rows(scanner, new_rows, X, cutoff, has_labels=labels is not None)
        log_extent = measure_log_extent(scanner, X, cutoff)
        row_table = row_table.append_labels(labels)
        if watermarks:
            rows = include_replay_rows(preprocessor, scanner, events, row_table, watermarks)
        else:
            rows = row_table.sort_rows(scanner.has_daily_visibility)

        def extend_schema(sample: pl.DataFrame, _time_type: TimeType) -> Schema:
            return preprocessor.schema.extend_vocabularies(sample)

        sampled_rows = sample_entities(scanner, rows, training, has_labels=labels is not None)
        columns = preprocessor.schema.columns
        schema, dataset = read_visible_steps(scanner, sampled_rows, columns, extend_schema, requires_events)
        guard = VolumeGuard.fit(scanner, rows.cutoff, dataset.steps.time)
    extended = replace(preprocessor, schema=schema, profile=Profile.fit(schema, dataset.steps), log_extent=log_extent)
    return TrainingData(extended, rows, dataset, _sort_labels(labels, rows), len(rows) - len(new_rows), [], guard)


def _require_rows(X: Frame) -> Frame:
    frame = wrap_frame(X, "X")
    if not len(frame):
        raise InputError(f"X has no rows to train on: its shape is {frame.shape}. Pass at least one row.")
    return X


def allow_text_in_empty_columns(log_format: HistoryFormat, schema: Schema) -> HistoryFormat:
    """A column without a value has no evident role. It counts as numeric, but text in it must not be an error later."""
    observed_fractions = dict(zip(schema.number_names, schema.observed_fractions, strict=False))
    tables = dict(log_format.tables)
    for column in schema.columns:
        if observed_fractions.get(column.name) == 0:
            emit_warning(f"Column {column.name!r} has no value in the events that the fit reads, so it is left out.")
            table = tables[column.log]
            tables[column.log] = replace(table, remark_columns=table.remark_columns | {column.field})
    return replace(log_format, tables=tables)


def include_replay_rows(
    preprocessor: Preprocessor, scanner: LogScanner, events: Logs, row_table: RowTable, watermarks: Watermarks
) -> Rows:
    """Add a row, with its watermark as the cutoff, for each entity that only earlier fits have. `scanner` follows."""
    log_entities = preprocessor.read_row_table(scanner.read_entities(), events, None, keys_only=True)
    other_entities = log_entities.frame.join(row_table.frame, on="entity", how="anti")
    cutoffs = watermarks.get_times(other_entities["hash"].to_numpy())
    replay_rows = other_entities.with_columns(cutoff=cutoffs).filter(pl.col("cutoff").is_finite())
    row_table = replace(row_table, frame=pl.concat([row_table.frame, replay_rows], how="diagonal"))
    rows = row_table.sort_rows(scanner.has_daily_visibility)
    scanner.restrict_to_rows(rows)
    return rows


def _sort_labels(labels: Labels | None, rows: Rows) -> Labels | None:
    """From X's order to that of `rows`. A row that is not X's has zero weight."""
    if labels is None:
        return None
    padding = (0, len(rows) - len(labels.y))
    return Labels(labels.target, np.pad(labels.y, padding), np.pad(labels.weights, padding))[rows.position]


def read_visible_steps(
    scanner: LogScanner,
    rows: Rows,
    columns: list[Column],
    fit_schema: Callable[[pl.DataFrame, TimeType], Schema],
    requires_events: bool = True,
    drops_empty_events: bool = False,
) -> tuple[Schema, PointInTimeDataset]:
    """Fit a schema on a sample of the visible events, and encode them all. A small log is scanned only once."""
    time_type = scanner.time_type
    if time_type is None:
        raise scanner.make_no_events_error()

    def scan_events() -> Iterator[pl.DataFrame]:
        frames = scanner.scan_visible_events(columns)
        return drop_empty_events(frames, columns) if drops_empty_events else frames

    sample, is_complete = sample_batches(scan_events())
    if not sample:
        error = scanner.make_no_events_error()
        if requires_events or not any(view.contains_any_entity(scanner.cutoffs) for view in scanner.views):
            raise error
        emit_warning(str(error))
        sample = [pl.DataFrame(schema=get_event_dtypes(columns))]
    schema = fit_schema(pl.concat(sample), time_type)
    frames = sample if is_complete else scan_events()
    return schema, PointInTimeDataset(rows, concatenate_steps(make_step_batches(frames, schema, rows.entity_count)))
