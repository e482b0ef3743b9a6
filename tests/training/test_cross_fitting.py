"""The preparation of each fold's training data."""

import numpy as np
import polars as pl
import pytest

import tabseq
from synthetic_logs import create_model, make_log, make_rows, wrap_log


def test_horizon_that_empties_a_fold_is_refused_with_its_value():
    events = wrap_log(make_log(1, entity_count=4, event_count=500))
    X, y = make_rows(1, entity_count=4, row_count=100)
    X = X.with_columns(pl.col("cutoff") + np.linspace(0, 1, len(X)))
    with pytest.raises(tabseq.InputError, match="fold 1 of 3 has no rows to train on with a horizon of 100"):
        create_model("SequenceEncoder", events, horizon=100).fit(X, y)
