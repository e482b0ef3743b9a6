"""The full models with several histories."""

import numpy as np
import polars as pl
import torch
from sklearn.metrics import roc_auc_score

import tabseq
from synthetic_logs import create_model, wrap_log
from tabseq.sequences import log_sampling
from tabseq.sequences.blocks import NETWORK_SCORES

ROW_COUNT = 900
IS_TRAIN = np.arange(ROW_COUNT) < 600
SHOP_LENGTH = 3


def make_inputs():
    """Each row has its own shop. The label is the sign of that shop's last value, and the card's history is noise."""
    rng = np.random.default_rng(0)
    cards = pl.DataFrame({"id": range(ROW_COUNT), "t": 0, "noise": rng.normal(size=ROW_COUNT)})
    shop_ids, times = np.divmod(np.arange(ROW_COUNT * SHOP_LENGTH), SHOP_LENGTH)
    shops = pl.DataFrame({"id": shop_ids, "t": times, "value": rng.normal(size=len(times))})
    X = pl.DataFrame({"id": range(ROW_COUNT), "shop": rng.permutation(ROW_COUNT), "cutoff": SHOP_LENGTH})
    y = shops.filter(t=SHOP_LENGTH - 1)["value"].to_numpy()[X["shop"]] > 0
    return {"card": wrap_log(cards), "shop": wrap_log(shops).key_by(shop="id")}, X, y


def test_network_learns_from_state_of_related_history():
    logs, X, y = make_inputs()
    model = create_model("SequenceClassifier", logs, training=tabseq.Training(folds=2)).fit(X[:600], y[IS_TRAIN])
    assert roc_auc_score(y[~IS_TRAIN], model.predict_proba(X[600:])[:, 1]) > 0.95
    assert "shop" not in model.dropped_groups_
    for network in model.fold_ensemble_.networks:
        network.lag_gains.zero_()  # only the states are left
    scores = model.compute_blocks(X[600:], model.create_block_recurrence())[NETWORK_SCORES]
    assert roc_auc_score(y[~IS_TRAIN], scores[:, 0]) > 0.9


def test_like_histories_share_their_weights():
    logs, X, y = make_inputs()
    logs["rival"] = logs["shop"].key_by(rival="id")
    X = X.with_columns(rival=pl.col("shop").reverse())
    model = create_model("SequenceRegressor", logs, training=tabseq.Training(folds=2, epochs=1)).fit(X, y * 1.0)
    network = model.fold_ensemble_.networks[0]
    assert network.get_backbone(2) is network.get_backbone(1)
    assert not torch.equal(network.get_backbone(0).rnn.top_cell.bias, network.get_backbone(1).rnn.top_cell.bias)


def test_history_that_misleads_later_rows_is_dropped():
    logs, X, y = make_inputs()
    X = X.with_columns(cutoff=SHOP_LENGTH + pl.int_range(ROW_COUNT) // 180)
    is_latest = np.arange(ROW_COUNT) >= 540  # the last of three folds by time
    model = create_model("SequenceClassifier", logs, network=None, split="time", horizon=0).fit(X, y ^ is_latest)
    assert model.dropped_groups_ == ["shop"]


def test_sampled_fit_gives_every_row_its_related_history(monkeypatch):
    monkeypatch.setattr(log_sampling, "MIN_SAMPLE_STEPS", 0)
    monkeypatch.setattr(log_sampling, "MIN_SAMPLE_ENTITIES", 10)
    logs, X, y = make_inputs()
    model = create_model("SequenceClassifier", logs, training=tabseq.Training(folds=2, max_steps=200))
    model.fit(X[:600], y[IS_TRAIN])
    assert model.events_read_ < 600
    assert roc_auc_score(y[~IS_TRAIN], model.predict_proba(X[600:])[:, 1]) > 0.95
