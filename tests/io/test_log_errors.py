"""An invalid log gets a message that names the cause."""

import datetime as dt

import numpy as np
import polars as pl
import pytest

import tabseq
from invalid_inputs import LOG, X, cast_to_datetime, fit_encoder, insert_null
from synthetic_logs import compute_lags, compute_output, create_model

WIDE_LOG = LOG[:5].with_columns(pl.lit(index).alias(f"c{index}") for index in range(1000))
CASES = {
    r"no column 'id' in the log, which has 't'.*entity=": lambda: fit_encoder(LOG.drop("id")),
    r"no column 'fraud'.*ignore=": lambda: compute_lags(LOG, X, ignore=["fraud"]),
    r"no column 'level' in the log.*fitted with it": lambda: compute_output(fit_encoder(), X, LOG.drop("level")),
    r"'id' of the log is null in 1 event.*drop_null_keys=True": lambda: fit_encoder(insert_null(LOG, "id")),
    r"'t' of the log is null in 900 event": lambda: fit_encoder(LOG.with_columns(t=np.nan)),
    r"'t' of the log holds dates or timestamps without a zone; the cutoff holds timestamps with a zone": lambda: (
        fit_encoder(cast_to_datetime(LOG, "t"), cast_to_datetime(X, "cutoff", "UTC"))
    ),
    r"No event comes before the cutoff": lambda: fit_encoder(rows=X.with_columns(cutoff=0)),
    r"log has no events": lambda: fit_encoder(LOG[:0]),
    r"no file 'absent.csv'": lambda: fit_encoder("absent.csv"),
    r"known_at=datetime.timedelta.* must be a number": lambda: compute_lags(LOG, X, known_at=dt.timedelta(1)),
    r"events must be a tabseq.Events": lambda: create_model("LagFeatures", LOG).fit(X),
    r"over 1,000 columns": lambda: compute_lags(WIDE_LOG, X),
}


@pytest.mark.parametrize("message", CASES)
def test_error_names_cause(message):
    with pytest.raises(tabseq.InputError, match=message):
        CASES[message]()


def test_null_keys_can_be_dropped():
    log = insert_null(LOG, "t")
    assert compute_lags(log, X, drop_null_keys=True).equals(compute_lags(log.drop_nulls("t"), X))
