"""The quality of `SequenceClassifier`'s probabilities."""

import numpy as np
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.metrics import log_loss, roc_auc_score

import tabseq
from synthetic_logs import create_model, make_log, make_rows, wrap_log


def test_sample_weight_resolves_conflicting_labels():
    X, y = make_rows(0, row_count=400)
    X_test, y_test = make_rows(1, entity_count=55, row_count=400)
    inverted_y = 1 - y
    weights = np.repeat([0.01, 1], len(X))
    model = create_model("SequenceClassifier", wrap_log(make_log(0)))
    model.fit(pl.concat([X, X]), np.append(y, inverted_y), sample_weight=weights)
    assert roc_auc_score(y_test, model.predict_proba(X_test)[:, 1]) < 0.25


def test_probabilities_are_calibrated():
    events, X, y = tabseq.make_events(5000)
    model = tabseq.SequenceClassifier(events, cutoff="as_of", random_state=0).fit(X[:2000], y[:2000])
    probabilities = model.predict_proba(X[2000:])[:, 1]
    y_test = y[2000:]
    for bin_indices in np.array_split(np.argsort(probabilities), 5):
        assert abs(probabilities[bin_indices].mean() - y_test[bin_indices].mean()) < 0.07


@pytest.mark.parametrize("positive_rate", [0.02, 0.7])
def test_networks_do_not_overfit_few_random_labels(positive_rate):
    entity_count = 2300
    train_size = 300
    log = make_log(0, entity_count=entity_count, event_count=2 * entity_count)
    X = pl.DataFrame({"id": np.arange(entity_count), "cutoff": 50})
    y = np.random.default_rng(0).random(entity_count) < positive_rate
    y_train, y_test = np.split(y, [train_size])

    def compute_test_loss(model):
        model.fit(X[:train_size], y_train)
        return log_loss(y_test, model.predict_proba(X[train_size:]))

    model = tabseq.SequenceClassifier(wrap_log(log), cutoff="cutoff", random_state=0)
    model_loss = compute_test_loss(model)
    loss_without_networks = compute_test_loss(clone(model).set_params(network=None))
    constant_loss = log_loss(y_test, np.full(len(y_test), y_train.mean()))
    assert model_loss < 1.02 * loss_without_networks
    assert model_loss < 1.06 * constant_loss
