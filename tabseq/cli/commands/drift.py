"""`tabseq drift`."""

import sys

import polars as pl

from tabseq.cli.command_options import DriftOptions
from tabseq.cli.loading import load_logs, load_model
from tabseq.cli.parser import ALARM_EXIT_CODE
from tabseq.estimators.base import Estimator
from tabseq.evaluation.drift import drift


def run_command(options: DriftOptions) -> None:
    model = load_model(options.load, options, [Estimator])
    table = drift(model, load_logs(options, model))
    with pl.Config(tbl_rows=-1, tbl_hide_column_data_types=True, tbl_hide_dataframe_shape=True, float_precision=3):
        print(table.write_json() if options.json else table)
    if table["alarm"].any():
        sys.exit(ALARM_EXIT_CODE)
