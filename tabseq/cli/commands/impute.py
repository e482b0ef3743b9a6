"""`tabseq impute`."""

import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from tabseq.cli.command_options import ImputeOptions
from tabseq.cli.imputation_rules import parse_rules
from tabseq.cli.inputs import create_events
from tabseq.cli.loading import load_events, load_model
from tabseq.cli.models import create_model
from tabseq.cli.output import CommandResult, list_input_paths, write_result
from tabseq.cli.resampled_log import resample_log
from tabseq.errors import InputError
from tabseq.estimators.imputer import SequenceImputer
from tabseq.io.durations import parse_duration
from tabseq.io.events import Events
from tabseq.io.files import check_output_path, replace_atomically
from tabseq.io.temporary import TEMPORARY_PREFIX


def run_command(options: ImputeOptions) -> None:
    with ExitStack() as stack:
        plot_path = _open_plot_file(options, stack)
        directory = stack.enter_context(tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX))
        write_result(options, partial(_impute_log, table_path=Path(directory, "bins.parquet"), plot_path=plot_path))


def _open_plot_file(options: ImputeOptions, stack: ExitStack) -> Path | None:
    """A temporary file, which replaces that of --plot if the command succeeds."""
    if options.plot is None:
        options.refuse_given(["show", "column"], "selects what --plot shows. Give --plot too.")
        return None
    from tabseq.plotting.imputation import infer_image_format  # importing Matplotlib is slow

    if options.show is None:
        raise InputError("--plot needs --show: the id of the entity to plot.")
    infer_image_format(options.plot)  # refuses other formats
    check_output_path(options.plot, [*list_input_paths(options), options.save])
    return stack.enter_context(replace_atomically(options.plot))


def _impute_log(options: ImputeOptions, table_path: Path, plot_path: Path | None) -> CommandResult:
    every = parse_duration(options.every, "every")
    if isinstance(every, str):
        raise InputError(f"--every {every!r} must be a duration such as 1h, or a number for numeric times.")
    row_options: dict[str, Any] = {"times": options.times, "every": every, "start": options.start, "end": options.end}
    if options.load:
        imputer = load_model(options.load, options, [SequenceImputer])
    else:
        imputer = create_model(options, SequenceImputer, causal=options.causal)
    imputer.set_params(rules=parse_rules(options, imputer.rules))

    plan = imputer.resampling_
    if plan or options.frequency:
        events, plan, start, end = resample_log(options, imputer if options.load else None, table_path)
        row_options |= {"start": start, "end": end}
    else:
        options.refuse_given(["aggregations"], "needs --frequency, the length of a bin.")
        events = load_events(options, imputer) if options.load else create_events(options)
    if not options.load:
        imputer.fit(events)
    imputer.resampling_ = plan

    if plot_path:
        _write_plot(options, imputer, events, row_options, plot_path)
    tables = imputer.transform_in_batches(events, interval=options.interval, distance=options.distance, **row_options)
    return CommandResult(imputer, tables)


def _write_plot(
    options: ImputeOptions, imputer: SequenceImputer, events: Events, row_options: dict[str, Any], path: Path
) -> None:
    from tabseq.plotting.imputation import infer_image_format

    plot = imputer.plot_entity(events, options.show, columns=options.column or (), **row_options)
    plot.write_image(path, infer_image_format(str(options.plot)))
