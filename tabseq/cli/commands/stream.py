"""`tabseq stream`."""

from tabseq.cli.command_options import StreamOptions
from tabseq.cli.inputs import read_rows_file
from tabseq.cli.loading import load_logs, load_model
from tabseq.cli.output import CommandResult, list_input_paths, print_table_size, write_output
from tabseq.errors import InputError
from tabseq.estimators.base import Estimator
from tabseq.estimators.row_estimator import RowEstimator
from tabseq.io.durations import parse_duration
from tabseq.io.events import describe_log
from tabseq.io.files import check_output_path
from tabseq.sequences.cutoffs import unwrap_cutoff
from tabseq.serving.stream_job import JobResult, StreamJob


def run_command(options: StreamOptions) -> None:
    check_output_path(options.output, list_input_paths(options))
    model = _load_row_model(options)
    rows = None
    if options.rows:
        fitted = model.create_reader().preprocessors
        rows, model.events = read_rows_file(options.rows, model.events, unwrap_cutoff(model.cutoff), fitted=fitted)
    idle = parse_duration(options.idle, "idle")
    job = StreamJob(model, options.state, options.output, rows.table if rows else None, idle)
    result = job.run_job(lambda table, path: write_output(CommandResult(model, [table], rows), path, options.output))
    if not options.quiet:
        _print_result(options, result)


def _load_row_model(options: StreamOptions) -> RowEstimator:
    """With the new events as its logs."""
    model = load_model(options.load, options, [Estimator])
    if not isinstance(model, RowEstimator):
        raise InputError(
            f"--load {str(options.load)!r} holds a {type(model).__name__}, which scores no rows. "
            "Give a model that adds features, a classifier or a regressor."
        )
    model.events = load_logs(options, model)
    if options.cutoff is not None:
        model.cutoff = options.cutoff
    return model


def _print_result(options: StreamOptions, result: JobResult) -> None:
    if result.is_new_state:
        print(f"Started the new state {options.state}.")
    for name in result.skipped_logs:
        print(f"Skipped the events of {describe_log(name)}, which an earlier run applied.")
    print_table_size(*result.table.shape, options.output)
