"""Infinite and huge numbers are clipped, so they affect only their own entity."""

import numpy as np
import polars as pl

from synthetic_logs import (
    assert_close,
    compute_lags,
    compute_output,
    create_model,
    get_added_features,
    make_log,
    make_rows,
    wrap_log,
)

LOG = make_log(0)
X, Y = make_rows(0)


def get_scales(model):
    return model.get_only_history().preprocessor.schema.scaler.scale


def test_extreme_values_affect_only_their_entity():
    outliers = pl.DataFrame(
        {"id": 999, "t": [1, 1, 2], "amount": [np.inf, -np.inf, 1e30], "level": 1e300, "kind": "k2"}
    )
    log = pl.concat([LOG, outliers], how="vertical_relaxed").with_columns(constant=1, empty=None)
    outlier_row = X[:1].with_columns(id=pl.lit(999, pl.Int64), cutoff=pl.lit(9, pl.Int64))
    rows = pl.concat([X, outlier_row])
    encoder = create_model("SequenceEncoder", wrap_log(log)).fit(rows, [*Y, 1])
    for records in encoder.history_.values():
        assert np.isfinite([record.held_out_loss for record in records]).all()
    assert np.isfinite(compute_output(encoder, rows)).all()
    assert np.isfinite(get_added_features(compute_lags(log, rows), rows)).all()
    reference_model = create_model("LagFeatures", wrap_log(LOG)).fit(X)
    assert_close(get_scales(encoder)[[0, 3]], get_scales(reference_model)[:2], 0.1)  # amount and level
