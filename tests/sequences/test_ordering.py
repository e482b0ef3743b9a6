"""Output that is written in batches keeps X's order."""

import polars as pl
import pytest

from synthetic_logs import (
    assert_close,
    compute_output,
    create_model,
    get_added_features,
    make_log,
    make_rows,
    wrap_log,
)
from tabseq.sequences import ordering


@pytest.mark.parametrize(("suffix", "read_file"), [("parquet", pl.read_parquet), ("csv", pl.read_csv)])
def test_batches_are_written_in_row_order(suffix, read_file, tmp_path, monkeypatch):
    X, _ = make_rows(0)
    model = create_model("LagFeatures", wrap_log(make_log(0))).fit(X)
    expected = compute_output(model, X)
    feature_count = expected.shape[1]
    path = tmp_path / f"out.{suffix}"
    monkeypatch.setattr(ordering, "MAX_BATCH_CELLS", 30 * feature_count)

    model.write(X.to_pandas(), path)
    assert read_file(path)[X.columns].equals(X)
    assert_close(get_added_features(read_file(path), X), expected)

    model.write(X[:0], path)
    assert read_file(path).shape == (0, X.width + feature_count)
