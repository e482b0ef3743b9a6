"""`tabseq report`."""

from contextlib import nullcontext
from pathlib import Path

import polars as pl

from tabseq.cli.command_options import ReportOptions
from tabseq.cli.inputs import create_logs, read_labelled_rows, require_rows_and_label
from tabseq.cli.loading import load_logs, load_model, load_rows
from tabseq.cli.log_options import list_log_paths
from tabseq.cli.predictors import fit_predictor
from tabseq.errors import InputError
from tabseq.estimators.base import Estimator
from tabseq.estimators.encoder import SequenceEncoder
from tabseq.estimators.row_estimator import RowEstimator
from tabseq.estimators.sequence_model import SequenceModel
from tabseq.evaluation.backtest import run_backtest
from tabseq.evaluation.backtest_result import Backtest
from tabseq.io.files import check_output_path, replace_atomically
from tabseq.reporting.report import report
from tabseq.reporting.result import Report

CUTOFF_OPTIONS = ("cutoff", "full_history")


def run_command(options: ReportOptions) -> None:
    if options.label or (options.rows and not options.load):
        require_rows_and_label(options)
    input_paths = [*list_log_paths(options), options.rows, options.load, options.pretrained]
    check_output_path(options.output, [*input_paths, options.save])
    if options.load or not options.label:
        options.refuse_given(["save"], "needs a fit on --rows and --label, without --load. Leave it out.")
    if options.save:
        check_output_path(options.save, input_paths)
    _check_backtest_options(options)
    with (
        replace_atomically(options.output) as temporary_path,
        replace_atomically(options.save) if options.save else nullcontext() as model_path,
    ):
        result = _create_report(options, model_path)
        temporary_path.write_text(result.html, encoding="utf-8")
    if not options.quiet:
        summaries = [result.backtest, result.captions.backtest_absence, *result.captions.scores]
        print(*filter(None, summaries), f"Wrote {options.output}.", sep="\n")


def _check_backtest_options(options: ReportOptions) -> None:
    if options.backtest is False:
        options.refuse_given(["period_count"], "contradicts --no-backtest. Give only one of them.")
    elif not options.label:
        options.refuse_given(["backtest", "period_count"], "needs --rows and --label. Add them, or leave it out.")


def _report_on_rows(model: Estimator, X: pl.DataFrame, y: pl.Series | None, options: ReportOptions) -> Report:
    backtest: Backtest | bool | None = options.backtest
    if "period_count" in options.given:
        if not isinstance(model, SequenceModel) or y is None:
            raise InputError(f"--period-count needs a classifier or a regressor, not a {type(model).__name__}.")
        backtest = run_backtest(model, X, y, period_count=options.period_count)
    return report(model, X, y, show=options.show, comparison=options.comparison, backtest=backtest)


def _create_report(options: ReportOptions, model_path: Path | None) -> Report:
    if not options.rows:
        options.refuse_given(CUTOFF_OPTIONS, "applies to the rows of --rows. Add --rows, or leave it out.")
    if options.load:
        return _report_saved_model(options.load, options)
    if not options.rows:
        return report(create_logs(options))
    events, X, y = read_labelled_rows(options)
    model = fit_predictor(options, events, X, y)
    if model_path:
        model.save(model_path)
    return _report_on_rows(model, X, y, options)


def _report_saved_model(path: Path, options: ReportOptions) -> Report:
    model = load_model(path, options, [Estimator], accepts_label=True)
    if not isinstance(model, RowEstimator):
        options.refuse_given(["rows"], f"does not apply to a {type(model).__name__}. Leave it out.")
    if not _has_scores(model):
        options.refuse_given(["label"], "needs a model that predicts, and this one has no score. Leave it out.")
    if options.comparison and not options.label:
        options.refuse_given(["comparison"], "needs --rows and --label. Add them, or leave it out.")
    if not options.rows:
        return report(model, events=load_logs(options, model), show=options.show)
    rows = load_rows(options, model)
    X, y = rows.split_label(options.label) if options.label else (rows.table, None)
    return _report_on_rows(model, X, y, options)


def _has_scores(model: Estimator) -> bool:
    return isinstance(model, SequenceModel) or (isinstance(model, SequenceEncoder) and model.fold_ensemble_ is not None)
