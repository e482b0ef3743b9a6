"""`tabseq predict`."""

from typing import cast

import polars as pl

from tabseq.cli.command_options import PredictOptions
from tabseq.cli.inputs import create_logs, read_rows_file, require_rows_and_label
from tabseq.cli.loading import load_model, load_rows
from tabseq.cli.output import CommandResult, write_result
from tabseq.cli.predictors import fit_predictor
from tabseq.errors import InputError
from tabseq.estimators.classifier import SequenceClassifier
from tabseq.estimators.prediction_columns import append_predictions, tabulate_predictions
from tabseq.estimators.regressor import SequenceRegressor
from tabseq.estimators.sequence_model import SequenceModel

LOADABLE_TYPES: list[type[SequenceModel]] = [SequenceClassifier, SequenceRegressor]


def run_command(options: PredictOptions) -> None:
    if not options.load and not (options.rows and options.label):
        raise InputError(
            "Give --rows and --label to fit a model, or --load to apply a saved one. "
            f"--rows is {options.rows!r}, and --label is {options.label!r}."
        )
    write_result(options, _predict_rows)


def _predict_rows(options: PredictOptions) -> CommandResult:
    if options.load:
        model = load_model(options.load, options, LOADABLE_TYPES)
        rows = load_rows(options, model)
    else:
        path, label = require_rows_and_label(options)
        rows, events = read_rows_file(path, create_logs(options), options.cutoff, label=label)
        model = fit_predictor(options, events, *rows.split_label(label))
    predictions = tabulate_predictions(model, model.compute_output(rows.table))
    if options.reasons:
        predictions = predictions.hstack(_compute_reason_columns(model, rows.table, options.reasons))
    return CommandResult(model, [append_predictions(rows.table, predictions)], rows)


def _compute_reason_columns(model: SequenceModel, rows: pl.DataFrame, reason_count: int) -> pl.DataFrame:
    """`reason_1`, `reason_1_contribution` and so on. They are null where a row has fewer reasons."""
    lines = cast(pl.DataFrame, model.explain_predictions(rows, top_k=reason_count))
    lines = lines.with_columns(rank=pl.int_range(1, pl.len() + 1).over("row_index"))
    table = pl.DataFrame({"row_index": pl.int_range(len(rows), eager=True)})
    for rank in range(1, reason_count + 1):
        names = {"description": f"reason_{rank}", "contribution": f"reason_{rank}_contribution"}
        reasons = lines.filter(rank=rank).select("row_index", *names).rename(names)
        table = table.join(reasons, on="row_index", how="left", maintain_order="left")
    return table.drop("row_index")
