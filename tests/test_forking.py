"""Calls in a child that is forked after a fit return the same results as in the parent."""

import multiprocessing
import warnings

import numpy as np
import polars as pl
import pytest
import torch

import tabseq
from synthetic_logs import create_model, make_log, make_rows, wrap_log

pytestmark = [
    pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:This process .* is multi-threaded"),
]

LOG = make_log(0)
X, Y = make_rows(0)
CHUNKED_ROWS = pl.concat([X[:5], X[5:9]], rechunk=False)
LATER_ROWS = X.with_columns(cutoff=50).to_pandas()
INHERITED_MODELS = {}  # a forked child reads them without pickling


def run_calls(path):
    torch.ones(1 << 20).sum()  # the user's own use of OpenMP
    classifier = INHERITED_MODELS["classifier"]
    classifier.save(path)
    features = create_model("LagFeatures", wrap_log(LOG))
    assert features.fit(X) is features
    stream = tabseq.Stream(features)
    assert stream.update(LOG) is stream
    with pytest.raises(tabseq.InputError, match="no column 'id'"):
        features.transform(LATER_ROWS.drop(columns="id"))
    with warnings.catch_warnings(record=True, action="always") as records:
        features.transform(LATER_ROWS.assign(id=LATER_ROWS["id"] + 1000))
    return {
        "probabilities": classifier.predict_proba(CHUNKED_ROWS),
        "loaded": tabseq.load(path, LOG).predict_proba(LATER_ROWS),
        "features": features.transform(LATER_ROWS).select_dtypes("number").to_numpy(),
        "stream": stream.transform(LATER_ROWS).select_dtypes("number").to_numpy(),
        "warning count": sum(record.category is tabseq.TabseqWarning for record in records),
    }


def test_forked_pool_worker_matches_parent(tmp_path):
    INHERITED_MODELS["classifier"] = create_model("SequenceClassifier", wrap_log(LOG)).fit(X, Y)
    expected = run_calls(tmp_path / "parent.tabseq")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        actual = pool.apply_async(run_calls, [tmp_path / "child.tabseq"]).get(timeout=120)
    assert expected["warning count"] == 1
    np.testing.assert_equal(actual, expected)
