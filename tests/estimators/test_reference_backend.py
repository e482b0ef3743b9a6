"""The estimators also work with the reference operations in place of the CPU kernels."""

import sys
from unittest import mock

import numpy as np
from sklearn.base import clone

import tabseq
from synthetic_logs import SMALL_SETTINGS, assert_close, compute_output, create_model, make_log, make_rows, wrap_log
from tabseq.nn.ops import dispatch, reference
from tabseq.nn.ops.cpu import functions as cpu_ops

EVENTS = wrap_log(make_log(0))
X, Y = make_rows(0)


def use_reference_ops(monkeypatch):
    """Replace `select_ops` in each module that imports it by name. Return a spy on the reference cell."""
    select_ops = dispatch.select_ops
    for name, module in list(sys.modules.items()):
        if name.startswith("tabseq.") and vars(module).get("select_ops") is select_ops:
            monkeypatch.setattr(module, "select_ops", lambda tensor: reference)
    monkeypatch.setattr(cpu_ops, "scan_gru_d", mock.Mock(side_effect=AssertionError("the CPU kernel was called")))
    reference_cell = mock.Mock(wraps=reference.scan_gru_d)
    monkeypatch.setattr(reference, "scan_gru_d", reference_cell)
    return reference_cell


def test_reference_cell_gives_same_features(monkeypatch):
    encoder = create_model("SequenceEncoder", EVENTS).fit(X, Y)
    expected = compute_output(encoder, X)
    reference_cell = use_reference_ops(monkeypatch)
    assert_close(compute_output(encoder, X), expected)
    reference_cell.assert_called()
    refitted_encoder = clone(encoder).fit(X, Y)
    np.testing.assert_allclose(compute_output(refitted_encoder, X), expected, atol=0.01)


def test_every_objective_trains_with_reference_ops(monkeypatch):
    reference_cell = use_reference_ops(monkeypatch)
    encoder = create_model("SequenceEncoder", EVENTS).fit(X, Y)
    loss_histories = list(encoder.history_.values())
    for model in (tabseq.SequenceImputer(), tabseq.AnomalyDetector(), tabseq.Forecaster("level", known="kind")):
        model.set_params(**SMALL_SETTINGS).fit(EVENTS)
        loss_histories.append(model.history_)
    assert np.isfinite([evaluations[-1].training_loss for evaluations in loss_histories]).all()
    reference_cell.assert_called()
