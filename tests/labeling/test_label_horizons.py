"""A fit counts the rows whose horizon passes the end of the log."""

import warnings

import polars as pl
import pytest

import tabseq
from synthetic_logs import create_model, make_log, wrap_log


@pytest.mark.parametrize("known_at", [None, 3])
def test_fit_counts_incomplete_rows_that_make_rows_omits(known_at):
    events = wrap_log(make_log(0, event_count=300).select("id", "t"), known_at=known_at)
    model = create_model("SequenceClassifier", events, horizon=9, network=None)
    X, y = tabseq.make_rows(events, label="count(*) = 0", horizon=9, frequency=10)
    assert X["cutoff"].max() == 30  # the log ends at 39
    with warnings.catch_warnings(action="error", category=tabseq.TabseqWarning):
        model.read_training_data(X, y, None)

    late_X = pl.concat([X, X.tail(7).with_columns(pl.col("cutoff") + 1)])
    with pytest.warns(tabseq.TabseqWarning, match=f"For 7 of {len(late_X)} labelled rows, horizon=9 passes .* log, 39"):
        model.fit(late_X, pl.concat([y, y.tail(7)]))
