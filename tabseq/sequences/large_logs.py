"""Reads a log without labels for a fit, in memory that depends neither on its length nor on its entities' lengths.

A large log's histories are cut into runs at random events. The runs are shuffled into buckets, each of which is thus a
random sample, and buckets are read until a budget is reached. Each run is one history in training.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import duckdb
import numpy as np
import polars as pl

from tabseq.io.buckets import iterate_buckets
from tabseq.io.columns import ENTITY, KEYS, TIME, Column
from tabseq.io.entity_batches import KEY_CELLS, count_step_cells
from tabseq.io.events import Events, detach_sources
from tabseq.io.formats import TableFormat
from tabseq.io.log_columns import MAX_COLUMNS, ColumnReader, infer_log_columns
from tabseq.io.log_scanner import LogScanner, open_logs
from tabseq.io.log_view import EventBatch, LogView
from tabseq.io.long_logs import sample_variables
from tabseq.io.names import match_name
from tabseq.io.readers import collect_table
from tabseq.io.types import Role
from tabseq.preprocess.coding import CodedEvents
from tabseq.preprocess.schema import Schema
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.sequences.empty_events import drop_empty_events
from tabseq.sequences.log_sampling import MIN_SAMPLE_STEPS
from tabseq.sequences.preprocessor import Preprocessor
from tabseq.sequences.profile import Profile
from tabseq.sequences.rows import Rows
from tabseq.sequences.steps import Steps, concatenate_steps, make_steps
from tabseq.sequences.training_data import TrainingData, allow_text_in_empty_columns, read_training_data
from tabseq.settings import Training

# Cells are those of `count_step_cells`.
MAX_SMALL_LOG_CELLS = 20_000_000  # a smaller log is read at once
BUCKET_CELLS = 2_000_000
SCHEMA_BUCKET_COUNT = 4
RUN_CELLS = 200_000  # on average, in a long history
STEP_CELL_BUDGET = 6  # for each of `Training.max_steps`
EVENT_CELL_BUDGET = 3.5  # likewise, for a fit that also holds outputs for each event
RUN_HASH = "tabseq.run"


class BoundedTrainingData(NamedTuple):
    data: TrainingData
    sampled_from_count: int | None  # the number of the log's events, if `data` has only some of them


def read_bounded_training_data(
    events: Events, training: Training, counts_events: bool, drops_empty_events: bool
) -> BoundedTrainingData:
    """`read_training_data` for an entire log. The budget counts steps, or with `counts_events`, events."""
    with open_logs(events) as scanner:
        view = scanner.views[0]
        if view.event_count * (_estimate_column_count(view) + KEY_CELLS) > MAX_SMALL_LOG_CELLS:
            cell_budget = EVENT_CELL_BUDGET if counts_events else STEP_CELL_BUDGET
            max_cells = cell_budget * max(training.max_steps, MIN_SAMPLE_STEPS)
            return _read_large_log(scanner, max_cells, counts_events, drops_empty_events)
        if isinstance(events.source, duckdb.DuckDBPyRelation | pl.LazyFrame):  # a query must run only once
            events = replace(events, source=collect_table(view.table.raw))
    data = read_training_data(events, None, None, None, training, drops_empty_events=drops_empty_events)
    return BoundedTrainingData(data, None)


def _estimate_column_count(view: LogView) -> int:
    """Without `infer_log_columns`, whose warnings would be repeated."""
    column_count = sum(not match_name(name, view.events.ignore) for name in view.table.names)
    return column_count + (len(sample_variables(view, None, MAX_COLUMNS).samples) if view.events.variable else 0)


def _read_large_log(
    scanner: LogScanner, max_cells: float, counts_events: bool, drops_empty_events: bool
) -> BoundedTrainingData:
    view = scanner.views[0]
    columns = infer_log_columns(view, None)
    # A step of a long log has about one event for each variable at most.
    max_events_per_row = 1 if counts_events else max(sum(column.is_variable for column in columns), 1)
    sampler = _RunSampler(view, columns, max_cells * max_events_per_row)
    frames = sampler.iterate_frames()
    if drops_empty_events:
        frames = drop_empty_events(frames, columns)
    schema_frames = list(itertools.islice(frames, SCHEMA_BUCKET_COUNT))
    if not schema_frames:
        raise scanner.make_no_events_error()
    no_cutoffs = np.full(sampler.run_count, np.inf)
    schema = Schema.fit(columns, view.time_type, pl.concat(schema_frames), no_cutoffs)

    frames = itertools.chain((schema_frames.pop(0) for _ in range(len(schema_frames))), frames)
    batches = (_make_run_steps(frame, schema) for frame in frames)
    steps = concatenate_steps(_take_steps(batches, max_cells / count_step_cells(columns), counts_events))
    schema = schema.include_rare_values(steps.values)
    preprocessor = Preprocessor(
        schema=schema,
        static_roles={},
        shared_columns={},
        profile=Profile.fit(schema, steps),
        logs=detach_sources(view.events),
        log_extent=None,
        log_format=allow_text_in_empty_columns(scanner.get_format(), schema),
        row_format=TableFormat(),
    )
    dataset = PointInTimeDataset(_create_run_rows(sampler.run_count), steps)
    is_sample = dataset.event_count < sampler.event_count
    return BoundedTrainingData(
        TrainingData(preprocessor, dataset.rows, dataset, None), sampler.event_count if is_sample else None
    )


def _make_run_steps(frame: pl.DataFrame, schema: Schema) -> Steps:
    no_earlier_times = np.full(frame[ENTITY][-1] + 1, np.nan)
    return make_steps(CodedEvents.from_frame(frame, schema), schema, no_earlier_times)


def _take_steps(batches: Iterable[Steps], max_count: float, counts_events: bool) -> Iterator[Steps]:
    count = 0
    for steps in batches:
        yield steps
        count += len(steps.event_codes) if counts_events else len(steps)
        if count >= max_count:
            return


def _create_run_rows(run_count: int) -> Rows:
    """One row for each run, which sees all of it."""
    indices = np.arange(run_count)
    return Rows(
        position=indices,
        entity=indices,
        cutoff=np.full(run_count, np.inf),
        order=np.full(run_count, -np.inf),
        static={},
        entity_ids=pl.Series(indices).cast(pl.String),
        entity_hashes=indices.astype(np.uint64),
        time_type=None,
    )


class _RunSampler:
    """The sample depends on hashes of the events' keys, and not on their order or on the source's type.

    Attributes:
        event_count: Of the entire log, without skipped rows.
        run_count: Of the frames so far.
    """

    def __init__(self, view: LogView, columns: list[Column], max_cells: float) -> None:
        self._view = view
        self._reader = ColumnReader(view, columns, pl.Int64)
        self._row_cells = count_step_cells(columns)
        self._bucket_count = math.ceil(view.event_count * self._row_cells / BUCKET_CELLS)
        self._kept_bucket_count = min(math.ceil(max_cells / BUCKET_CELLS), self._bucket_count)
        self._number_columns = [
            column for column in columns if column.role == Role.NUMBER and column.field in view.table.raw.schema
        ]
        self.event_count = 0
        self.run_count = 0

    def iterate_frames(self) -> Iterator[pl.DataFrame]:
        """Sorted `KEYS` and columns, one bucket at a time. The entity key is the number of the run."""
        for bucket in iterate_buckets(self._assign_buckets(), self._kept_bucket_count):
            bucket = bucket.sort(RUN_HASH, *KEYS[1:])
            run_numbers = bucket[RUN_HASH].rle_id().cast(pl.Int64) + self.run_count
            self.run_count = run_numbers[-1] + 1
            yield self._reader.convert_batch(EventBatch(bucket.with_columns(run_numbers.alias(ENTITY)), bucket))

    def _assign_buckets(self) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
        run_starts = self._select_run_starts()
        for keys, cells in self._view.iterate_events(self._reader.source_names):
            self.event_count += len(keys)
            for column in self._number_columns:  # the format must allow the remarks outside the sample too
                self._view.table.convert_numbers(column.field, cells[column.field])
            run_hashes = _hash_runs(_hash_keys(keys), run_starts)
            bucket_indices = run_hashes.to_numpy() % self._bucket_count
            is_kept = bucket_indices < self._kept_bucket_count
            yield keys.hstack(cells).with_columns(run_hashes).filter(is_kept), bucket_indices[is_kept]

    def _select_run_starts(self) -> pl.DataFrame:
        view = self._view
        variable_names = [view.key_columns["variable"]] if view.events.variable else []
        run_length = max(RUN_CELLS // self._row_cells, 1)
        parts = []
        for batch in view.iterate_events(variable_names):
            keys = _hash_keys(batch.keys)
            variables = [view.table.convert_ids("variable", batch.cells[name]) for name in variable_names]
            parts.append(keys.filter(keys.with_columns(variables).hash_rows() % run_length == 0))
        starts = pl.concat(parts) if parts else pl.DataFrame(schema={ENTITY: pl.UInt64, TIME: pl.Float64})
        return starts.sort(TIME).with_columns(start=pl.col(TIME))


def _hash_keys(keys: pl.DataFrame) -> pl.DataFrame:
    return keys.select(pl.col(ENTITY).cast(pl.String).hash(), TIME)


def _hash_runs(keys: pl.DataFrame, run_starts: pl.DataFrame) -> pl.Series:
    """A hash of each event's entity, and of the latest of its `run_starts`, if there is one."""
    sorted_keys = keys.with_row_index().sort(TIME)
    runs = sorted_keys.join_asof(run_starts, on=TIME, by=ENTITY, check_sortedness=False).sort("index")
    # With the default seed, each hash would be a multiple of the run length.
    return runs.select(ENTITY, "start").hash_rows(seed=1).alias(RUN_HASH)
