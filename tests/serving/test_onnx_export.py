"""ONNX Runtime, without torch, gives the batch path's vectors."""

import datetime as dt
import subprocess
import sys
import warnings
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import onnx_client
import tabseq
from synthetic_logs import SMALL_SETTINGS, compute_output, create_model, make_log, make_rows, wrap_log
from tabseq import cli

TIME_UNIT = 7 * 3_600_000_000  # seven hours, in microseconds
START_TIME = 10**15
LOG = make_log(0).fill_nan(None).with_columns(pl.col("t") * TIME_UNIT + START_TIME)
LOG = LOG.with_columns(received=pl.col("t") + pl.col("id") % 3 * TIME_UNIT)
X = make_rows(0, entity_count=55, row_count=60)[0].with_columns(pl.col("cutoff") * TIME_UNIT + START_TIME)


def compute_onnx_vectors(model_path, log, rows):
    directory = model_path.parent
    log.write_json(directory / "log.json")
    rows.write_json(directory / "rows.json")
    arguments = [model_path, "log.json", "rows.json", "vectors.npy"]
    subprocess.run([sys.executable, onnx_client.__file__, *arguments], cwd=directory, check=True)
    return np.load(directory / "vectors.npy")


@pytest.mark.parametrize(
    ("network_settings", "roles", "width"),
    [
        pytest.param({}, {}, None, id="default"),
        pytest.param(
            {"cell": "lstm", "layers": 2, "readout": "attention"},
            {"ignore": ["kind"], "known_at": "received"},
            None,
            id="stacked, no categories, known_at column",
        ),
        pytest.param(
            {"cell": "mgu", "readout": "max"},
            {"ignore": ["amount", "level"], "known_at": dt.timedelta(days=1)},
            5,
            id="limited width, no numbers, known_at delay",
        ),
    ],
)
def test_onnx_vectors_equal_batch_path(network_settings, roles, width, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = LOG.with_columns(pl.col("t", "received").cast(pl.Datetime))
    if roles.get("known_at") != "received":
        log = log.drop("received")
    rows = X.with_columns(pl.col("cutoff").cast(pl.Datetime))
    network = replace(SMALL_SETTINGS["network"], **network_settings)
    encoder = create_model("SequenceEncoder", wrap_log(log, **roles), network=network, width=width).fit(rows)
    assert encoder.get_only_history().schema.calendar_periods
    encoder.save("model")
    cli.app(["export", "--load", "model", "-o", "step.onnx"], standalone_mode=False)
    vectors = compute_onnx_vectors(tmp_path / "step.onnx", LOG, X)
    np.testing.assert_allclose(vectors, compute_output(encoder, rows), atol=1e-4)


def test_onnx_vectors_equal_batch_path_for_extreme_values(tmp_path):
    """The times are numbers, so there is no calendar. One column is constant, and another far outside its scale."""
    training_log = LOG.drop("received").with_columns(constant=1.0, level=pl.col("level") / 1000)
    encoder = create_model("SequenceEncoder", wrap_log(training_log)).fit(X)
    tabseq.export(encoder, tmp_path / "step.onnx")
    extreme_values = np.resize([1e38, -1e38, 1e25, -1e25, -1e4, 0.001], len(LOG))
    log = training_log.with_columns(level=extreme_values, constant=extreme_values).unique(["id", "t"], keep="first")
    rows = pl.concat([X, X.with_columns(cutoff=2**62)])
    vectors = compute_onnx_vectors(tmp_path / "step.onnx", log, rows)
    np.testing.assert_allclose(vectors, compute_output(encoder, rows, log), atol=1e-4)


def test_export_refuses_other_estimators(tmp_path):
    with pytest.raises(tabseq.InputError, match="not a LagFeatures"):
        tabseq.export(create_model("LagFeatures", wrap_log(LOG)).fit(X), tmp_path / "step.onnx")


def test_export_refuses_text_columns(tmp_path):
    with pytest.raises(tabseq.InputError, match=r"text columns \['kind'\]"):
        tabseq.export(create_model("SequenceEncoder", wrap_log(LOG, text="kind")).fit(X), tmp_path / "step.onnx")


def test_export_refuses_bidirectional_encoder(tmp_path):
    network = replace(SMALL_SETTINGS["network"], bidirectional=True)
    with pytest.raises(tabseq.InputError, match="bidirectional=True"):
        tabseq.export(create_model("SequenceEncoder", wrap_log(LOG), network=network).fit(X), tmp_path / "step.onnx")


def test_export_warns_of_changes_that_float32_rounds_away(tmp_path):
    encoder = create_model("SequenceEncoder", wrap_log(LOG.with_columns(pl.col("level") + 7e9))).fit(X)
    with (
        warnings.catch_warnings(action="error", category=tabseq.TabseqWarning),  # raising it skips the slow tracing
        pytest.raises(tabseq.TabseqWarning, match=r"rounds away the changes in \['level'"),
    ):
        tabseq.export(encoder, tmp_path / "step.onnx")
