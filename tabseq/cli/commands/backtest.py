"""`tabseq backtest`."""

from contextlib import nullcontext

import polars as pl

from tabseq.cli.command_options import BacktestOptions
from tabseq.cli.inputs import read_labelled_rows, require_rows_and_label
from tabseq.cli.loading import load_model, load_rows
from tabseq.cli.log_options import list_log_paths
from tabseq.cli.output import print_table_size
from tabseq.cli.predictors import create_predictor
from tabseq.estimators.sequence_model import SequenceModel
from tabseq.evaluation.backtest import run_backtest
from tabseq.io.files import check_output_path, replace_atomically
from tabseq.io.table_writing import infer_output_format, write_tables


def run_command(options: BacktestOptions) -> None:
    output = options.output
    if output:
        infer_output_format(output)  # refuses other formats
        check_output_path(output, [*list_log_paths(options), options.rows, options.load, options.pretrained])
    with replace_atomically(output) if output else nullcontext() as temporary_path:
        backtest = run_backtest(*_read_arguments(options), period_count=options.period_count)
        print(backtest)
        if output and temporary_path:
            write_tables([backtest.predictions], temporary_path, output)
    if output and not options.quiet:
        print_table_size(*backtest.predictions.shape, output)


def _read_arguments(options: BacktestOptions) -> tuple[SequenceModel, pl.DataFrame, pl.Series]:
    if not options.load:
        events, X, y = read_labelled_rows(options)
        return create_predictor(options, events, y), X, y
    _, label = require_rows_and_label(options)
    model = load_model(options.load, options, [SequenceModel], accepts_label=True)
    return model, *load_rows(options, model).split_label(label)
