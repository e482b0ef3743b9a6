"""The base of the estimators that return a log's rows with more in them, and read the log in batches of entities."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from tabseq.distributed.entity_jobs import EntityJob, EntityJobRunner
from tabseq.errors import InputError
from tabseq.estimators.log_estimator import LogEstimator
from tabseq.estimators.output_guards import check_lazy_sources, list_source_paths
from tabseq.io.entity_batches import count_step_cells
from tabseq.io.events import Events, Source
from tabseq.io.files import check_output_path, replace_atomically
from tabseq.io.frames import ROW_INDEX, Frame
from tabseq.io.table_writing import infer_output_format, write_tables
from tabseq.io.whole_log import convert_like, convert_selected_rows
from tabseq.nn.models.base import Net
from tabseq.sequences.large_logs import read_bounded_training_data
from tabseq.sequences.log_table import LogTable
from tabseq.sequences.training_data import TrainingData


class LogTransformer[NetworkType: Net](LogEstimator[NetworkType]):
    fits_on_events = False  # whether `fit` holds a dense array with a row for each event, and not only for each step
    drops_empty_events = False  # whether a fit leaves out the rows that have no observation

    def _iterate_outputs(self, events: Events, **options: Any) -> Iterator[pl.DataFrame]:
        """`transform_in_batches`, with each row's `ROW_INDEX`. That of an added row exceeds the source's."""
        raise NotImplementedError

    def _list_added_columns(self) -> list[str]:
        """Those that `transform` always adds."""
        raise NotImplementedError

    def write(self, events: Events | Source, path: str | os.PathLike, **options: Any) -> None:
        """Write `transform(events, **options)` to a Parquet or CSV file, in batches. It appears once it is complete."""
        log = self.resolve_log(events)
        output_path = Path(path)
        infer_output_format(output_path)  # refuses other formats before any work is done
        check_output_path(output_path, self.list_input_paths())
        for source in (log.source, options.get("times")):
            check_output_path(output_path, list_source_paths(source))
            check_lazy_sources(output_path, replace(log, source=source), self._list_added_columns())
        with replace_atomically(output_path) as temporary_path:
            tables = self.transform_in_batches(log, **options)
            write_tables(tables, temporary_path, output_path, model_fingerprint=self.compute_fingerprint())

    def transform_in_batches(self, events: Events | Source, **options: Any) -> Iterator[pl.DataFrame]:
        """Consecutive parts of `transform(events, **options)`, in Polars. There is at least one."""
        return (table.drop(ROW_INDEX) for table in self._iterate_outputs(self.resolve_log(events), **options))

    def _collect_outputs(self, events: Events | Source, **options: Any) -> Frame:
        """`transform`, in the frame type of the source."""
        log = self.resolve_log(events)
        tables = self._iterate_outputs(log, **options)
        if options.get("start") is None and options.get("end") is None:
            return convert_like(log.source, pl.concat(table.drop(ROW_INDEX) for table in tables))
        return convert_selected_rows(log.source, pl.concat(tables))

    def _run_job(
        self,
        job: EntityJob,
        log: LogTable,
        tables: Iterable[pl.DataFrame],
        row_count: int,
        ray_workers: int | None = None,
    ) -> Iterator[pl.DataFrame]:
        runner = EntityJobRunner(job, log.view.entity_columns, count_step_cells(log.preprocessor.schema.columns))
        return runner.iterate_outputs(tables, row_count, ray_workers)

    def resolve_log(self, events: Events | Source) -> Events:
        return self._refuse_lookups(super().resolve_log(events))

    def _refuse_lookups(self, events: Events) -> Events:
        if events.lookups:
            raise InputError(
                f"{type(self).__name__} returns the log's own rows, so it can't read the lookups "
                f"{list(events.lookups)}. Join those tables to the log first, or leave lookups= out."
            )
        return events

    def _read_training_data(self, events: Events) -> TrainingData:
        self._refuse_lookups(events)
        data, sampled_from_count = read_bounded_training_data(
            events, self.training, self.fits_on_events, self.drops_empty_events
        )
        if sampled_from_count:
            self.print_message(
                f"training reads {data.dataset.event_count:,} of the {sampled_from_count:,} events. "
                "Training(max_steps=) raises that."
            )
        return data
