"""Small random logs, and models that fit them quickly."""

import dataclasses

import numpy as np
import polars as pl

import tabseq

SMALL_SETTINGS = {
    "network": tabseq.Network(units=16, embedding=4),
    "training": tabseq.Training(folds=3, epochs=4),
    "random_state": 0,
    "verbose": False,
}


def make_log(seed, entity_count=50, event_count=900):
    """With ties, missing cells, a heavy tail and rare categories."""
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "id": rng.integers(entity_count, size=event_count),
            "t": rng.integers(40, size=event_count),
            "amount": np.where(rng.random(event_count) < 0.3, np.nan, rng.lognormal(0, 2, event_count)),
            "level": rng.normal(size=event_count),
            "kind": [f"k{rank}" if rank > 1 else None for rank in rng.zipf(1.5, event_count)],
        }
    )


def make_rows(seed, entity_count=50, row_count=200):
    """X, with duplicate keys, and labels that can be learned."""
    rng = np.random.default_rng(seed)
    X = pl.DataFrame(
        {
            "id": rng.integers(entity_count, size=row_count),
            "cutoff": rng.integers(-1, 42, size=row_count),
            "size": rng.normal(size=row_count),
            "kind": rng.choice(["k2", "k3", "k4"], row_count),
        }
    )
    signal = X["size"].to_numpy() + X["cutoff"].to_numpy() / 10
    return X, (signal + rng.normal(size=row_count) > 2).astype(int)


def wrap_log(log, **roles):
    return tabseq.Events(log, entity="id", time="t", **roles)


def create_model(class_name, events, **arguments):
    defaults = {"cutoff": "cutoff"} | ({} if class_name == "LagFeatures" else SMALL_SETTINGS)
    return getattr(tabseq, class_name)(events, **defaults | arguments)


def get_added_features(table, X):
    features = table.drop(X.columns).to_numpy()
    assert np.isfinite(features).all()  # NaN would compare as equal
    return features


def compute_output(model, X, log=None):
    """The model's features or probabilities for X, on its own log or on another."""
    original_events = model.events
    model.set_params(events=original_events if log is None else dataclasses.replace(original_events, source=log))
    try:
        return get_added_features(model.transform(X), X) if hasattr(model, "transform") else model.predict_proba(X)
    finally:
        model.set_params(events=original_events)


def compute_lags(log, X, cutoff="cutoff", **roles):
    return tabseq.LagFeatures(wrap_log(log, **roles), cutoff=cutoff).fit_transform(X)


def assert_close(actual, expected, rtol=1e-4):
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=1e-5)
