"""The nightly job: applies new events to a saved state, and writes the model's output for some rows.

Nothing is written until the rows are scored. The state is then replaced before the output, so an output implies that
its events are saved. After a crash between the two, a retry skips the events, and writes the same output.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

import polars as pl
from filelock import FileLock

from tabseq.errors import InputError
from tabseq.estimators.output_guards import STREAM_STATE, check_save_path
from tabseq.estimators.prediction_columns import append_predictions, tabulate_predictions
from tabseq.estimators.row_estimator import RowEstimator
from tabseq.estimators.transformer import FeatureTransformer
from tabseq.io.durations import Duration, convert_duration
from tabseq.io.events import get_named_logs
from tabseq.io.files import check_output_path, replace_atomically
from tabseq.io.names import match_name
from tabseq.io.table_writing import infer_output_format
from tabseq.sequences.cutoffs import SavedCutoff
from tabseq.serving.batch_content import read_batch_contents
from tabseq.serving.job_rows import check_default_rows, create_default_rows
from tabseq.serving.stream import Stream

if TYPE_CHECKING:
    from tabseq.estimators.sequence_model import SequenceModel

type TableWriter = Callable[[pl.DataFrame, Path], object]  # writes the output to a temporary path


class JobResult(NamedTuple):
    table: pl.DataFrame
    is_new_state: bool
    skipped_logs: list[str]  # whose batch an earlier run applied


@dataclass(frozen=True)
class StreamJob:
    model: RowEstimator  # its `events` are the new ones
    state_path: Path
    output_path: Path
    rows: pl.DataFrame | None = None  # by default, each known entity
    idle: Duration | None = None  # for a new state; an existing one has its own

    def run_job(self, write_table: TableWriter) -> JobResult:
        """A concurrent run on the same state waits until this one has ended."""
        self._check_arguments()
        state_path = self.state_path.expanduser().resolve()
        with (
            FileLock(state_path.with_name(f".{state_path.name}.lock")),
            replace_atomically(self.output_path) as temporary_path,
        ):
            is_new_state = not state_path.exists()
            stream = Stream(self.model, idle=self.idle) if is_new_state else self._load_stream()
            logs = get_named_logs(self.model.resolve_events(None))
            contents = read_batch_contents(logs)
            batch_ids = {name: content.digest for name, content in contents.items()}
            skipped_logs = stream.list_applied_logs(batch_ids)
            stream.apply_batch(logs, batch_ids)
            table = _score_rows(stream, create_default_rows(stream, contents) if self.rows is None else self.rows)
            write_table(table, temporary_path)
            if len(skipped_logs) < len(logs):
                stream.save(self.state_path)
            _sync_directory(state_path.parent)
        return JobResult(table, is_new_state, skipped_logs)

    def _check_arguments(self) -> None:
        input_paths = self.model.list_input_paths()
        infer_output_format(self.output_path)  # refuses other formats
        check_output_path(self.output_path, [*input_paths, self.state_path])
        check_save_path(self.state_path, STREAM_STATE, input_paths)
        directory = self.state_path.expanduser().resolve().parent
        if not directory.is_dir():
            raise InputError(
                f"Can't write {str(self.state_path)!r}: there is no directory {str(directory)!r}. Create it."
            )
        cutoff = self.model.cutoff
        row_names = [] if self.rows is None else self.rows.columns
        if isinstance(cutoff, SavedCutoff) and not match_name(str(cutoff.value), row_names):
            raise InputError(
                f"The model was saved with the fixed cutoff={cutoff.value!r}, which would hide newer events. "
                "Give the cutoff to use now with --cutoff."
            )
        if self.rows is None:
            check_default_rows(self.model)

    def _load_stream(self) -> Stream:
        stream = Stream.load(self.state_path, self.model)
        time_type = self.model.get_first_history().schema.time_type
        timeouts = [idle and convert_duration(idle, time_type, "idle") for idle in (self.idle, stream.idle)]
        if self.idle is not None and timeouts[0] != timeouts[1]:
            raise InputError(
                f"--idle is {self.idle!r}, but the state {str(self.state_path)!r} was started with {stream.idle!r}. "
                "Leave it out, or start a new state from the stored log."
            )
        return stream


def _score_rows(stream: Stream, rows: pl.DataFrame) -> pl.DataFrame:
    output = stream.compute_output(rows)
    if isinstance(stream.model, FeatureTransformer):
        return stream.model.append_features(rows, output)
    return append_predictions(rows, tabulate_predictions(cast("SequenceModel", stream.model), output))


def _sync_directory(directory: Path) -> None:
    """Make the state's rename durable, so that a power failure can't keep the output and lose the state."""
    if os.name == "posix":  # other systems can't open a directory
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
