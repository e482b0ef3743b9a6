"""Shortens the training in examples, whose code the tests run unchanged."""

from functools import partial

import tabseq

NAMES_WITH_TRAINING = (
    "AnomalyDetector",
    "Forecaster",
    "SequenceClassifier",
    "SequenceEncoder",
    "SequenceImputer",
    "SequenceRegressor",
    "compare",
)


def set_default_training(monkeypatch, training):
    """A call that passes `training=` itself keeps its own value."""
    for name in NAMES_WITH_TRAINING:
        monkeypatch.setattr(tabseq, name, partial(getattr(tabseq, name), training=training))
