"""The estimators work in scikit-learn's cross-validation and parameter search."""

import duckdb
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from synthetic_logs import SMALL_SETTINGS, create_model, make_log, make_rows, wrap_log

LOG = make_log(0)


def create_pipeline(events):
    column_selector = make_column_selector("^(?:size|seq_score|lag_events_age)$")
    return make_pipeline(
        create_model("SequenceEncoder", events),
        create_model("LagFeatures", events),
        make_column_transformer((StandardScaler(), column_selector)),
        LogisticRegression(),
    )


def test_classifier_supports_cross_validation():
    X, y = make_rows(0, row_count=400)
    model = create_model("SequenceClassifier", wrap_log(LOG))
    scores = cross_val_score(model, X, y, cv=2, scoring="roc_auc", error_score="raise")
    assert scores.min() > 0.75


def test_parallel_cross_validation_supports_duckdb_relation():
    X, y = make_rows(0)
    events = wrap_log(duckdb.connect().from_arrow(LOG.to_arrow()))
    pipeline = create_pipeline(events)
    assert clone(pipeline)[0].events is events
    scores = cross_val_score(pipeline, X.to_pandas(), y, cv=2, n_jobs=2, scoring="roc_auc", error_score="raise")
    assert scores.min() > 0.75


def test_grid_search_sets_nested_settings():
    X, y = make_rows(0)
    grid = {"sequenceencoder__network__units": [5, 7], "sequenceencoder__training__epochs": [1]}
    search = GridSearchCV(create_pipeline(wrap_log(LOG)), grid, cv=2, error_score="raise").fit(X.to_pandas(), y)
    encoder = search.best_estimator_[0]
    backbone = encoder.get_only_history().network.backbone
    assert backbone.units == search.best_params_["sequenceencoder__network__units"]
    assert encoder.training.epochs == 1
    assert SMALL_SETTINGS["training"].epochs == 4
