"""A valid log and X, and ways to break them, for the tests of error messages."""

import polars as pl

from synthetic_logs import create_model, make_log, make_rows, wrap_log

LOG = make_log(0)
X, Y = make_rows(0)
NULL_POSITION = 3


def insert_null(frame, name):
    return frame.with_columns(pl.when(pl.int_range(pl.len()) != NULL_POSITION).then(name).alias(name))


def cast_to_datetime(frame, name, time_zone=None):
    return frame.with_columns(pl.col(name).cast(pl.Datetime("us", time_zone)))


def fit_encoder(log=LOG, rows=X, y=Y, **arguments):
    return create_model("SequenceEncoder", wrap_log(log), **arguments).fit(rows, y)
