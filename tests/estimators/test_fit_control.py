"""When a fit stops, and the global state that it restores."""

import functools
import itertools

import numpy as np
import torch

import tabseq
from synthetic_logs import create_model, make_log, make_rows, wrap_log
from tabseq import parallel

EVENTS = wrap_log(make_log(0))
X, Y = make_rows(0)


def test_plateau_lowers_learning_rate_then_stops_training():
    training = tabseq.Training(folds=2, epochs=10_000)
    shuffled_y = np.random.default_rng(0).permutation(Y)
    encoder = create_model("SequenceEncoder", EVENTS, training=training).fit(X, shuffled_y)
    evaluations = encoder.history_["fold 1"]
    best_index = np.argmin([evaluation.held_out_loss for evaluation in evaluations])
    assert len(evaluations) == best_index + 1 + training.patience
    assert evaluations[-1].learning_rate < training.learning_rate


def test_max_seconds_stops_training(monkeypatch):
    monkeypatch.setattr(parallel, "monotonic", itertools.count().__next__)  # each call advances one second
    training = tabseq.Training(epochs=10_000, patience=10_000)
    encoder = create_model("SequenceEncoder", EVENTS, training=training, max_seconds=60).fit(X, Y)
    assert len(encoder.history_) == 1 + training.folds
    assert all(2 <= len(evaluations) < 6 for evaluations in encoder.history_.values())


def test_fit_preserves_torch_thread_count_and_rng_state(request):
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(3)  # the workers use 1, so the initial count must differ from that
    rng_state = torch.get_rng_state()
    create_model("SequenceEncoder", EVENTS).fit(X)
    assert torch.get_num_threads() == 3
    assert torch.equal(torch.get_rng_state(), rng_state)
