"""What an imputer added to X or to a log never becomes a feature."""

import numpy as np
import polars as pl
import pytest

import tabseq
from synthetic_logs import compute_lags, compute_output, create_model, make_log, make_rows, wrap_log

LOG = make_log(0)
X, Y = make_rows(0)


def fit_and_predict(rows):
    model = create_model("SequenceClassifier", wrap_log(LOG), network=None).fit(rows, Y)
    return compute_output(model, rows)


def test_filled_cells_of_rows_are_read_as_missing():
    is_filled = pl.Series(np.arange(len(X)) % 2 == 0)
    masked_rows = X.with_columns(pl.when(~is_filled).then(pl.col("size", "kind")))
    leaked_value = pl.when(is_filled).then(pl.Series(Y * 9.0))
    filled_rows = masked_rows.with_columns(
        size=leaked_value.otherwise("size"),
        kind=pl.col("kind").fill_null("k2"),
        size__filled=is_filled,
        kind__filled=is_filled,
        size__low=leaked_value,
        size__high=leaked_value,
        row__added=pl.Series(Y == 1),
    )
    np.testing.assert_array_equal(fit_and_predict(filled_rows), fit_and_predict(masked_rows))


def test_interval_columns_are_not_features_without_their_value_column():
    log = LOG.with_columns(load__filled=True, load__low=pl.col("level"), load__high=pl.col("level"))
    assert compute_lags(log, X).equals(compute_lags(LOG, X))


def test_skipping_most_rows_warns_once():
    log = LOG.with_columns(row__added=pl.int_range(pl.len()) % 3 > 0)
    with pytest.warns(tabseq.TabseqWarning, match="600 of the 900 rows of the log were added") as records:
        features = compute_lags(log, X)
    assert len(records) == 1
    assert features.equals(compute_lags(LOG.gather_every(3), X))


def test_skipping_few_rows_does_not_warn(recwarn):
    compute_lags(LOG.with_columns(row__added=pl.int_range(pl.len()) % 3 == 0), X)
    assert not recwarn
