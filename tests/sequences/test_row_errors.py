"""An invalid X, or one that doesn't match the log or the fit, gets a message that names the cause."""

import polars as pl
import pytest

import tabseq
from invalid_inputs import LOG, X, cast_to_datetime, fit_encoder, insert_null
from synthetic_logs import compute_lags, compute_output, create_model, wrap_log

PADDED_ID_LOG = LOG.with_columns(pl.col("id").cast(pl.String).str.zfill(3))


def transform_with_other_logs(fitted_names, new_names):
    model = create_model("LagFeatures", dict.fromkeys(fitted_names, wrap_log(LOG))).fit(X)
    return model.set_params(events=dict.fromkeys(new_names, wrap_log(LOG))).transform(X)


CASES = {
    r"no column 'id' in X": lambda: fit_encoder(rows=X.drop("id")),
    r"no column 'cutoff' in X": lambda: fit_encoder(rows=X.drop("cutoff")),
    r"no column 'size' in X.*fitted with it": lambda: fit_encoder().transform(X.drop("size")),
    r"'cutoff' of X is null in 1 row\(s\), first at position 3": lambda: fit_encoder(rows=insert_null(X, "cutoff")),
    r"'id' of X is null": lambda: fit_encoder(rows=insert_null(X, "id")),
    r"but the model was fitted on numbers": lambda: compute_output(
        fit_encoder(), cast_to_datetime(X, "cutoff"), cast_to_datetime(LOG, "t")
    ),
    r"fitted on the logs \['a', 'b'\], but events= holds the logs \['a'\]": lambda: transform_with_other_logs(
        ["a", "b"], ["a"]
    ),
    r"X has ids like '0'.*ids like '000'": lambda: fit_encoder(PADDED_ID_LOG),
    r"X has no rows": lambda: fit_encoder(rows=X[:0], y=[]),
    r"X must be a pandas, Polars or Arrow table, not ndarray": lambda: fit_encoder(rows=X.to_numpy()),
    r"need 3 or more entities": lambda: fit_encoder(rows=X.with_columns(id=1, cutoff=20)),
    r"already has a column 'lag_count'": lambda: compute_lags(LOG, X.with_columns(lag_count=1)),
}


@pytest.mark.parametrize("message", CASES)
def test_error_names_cause(message):
    with pytest.raises(tabseq.InputError, match=message):
        CASES[message]()
