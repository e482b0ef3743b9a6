"""`model=` takes a built-in booster or a scikit-learn estimator."""

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

import tabseq
from synthetic_logs import assert_close, create_model, make_log, make_rows, wrap_log

LOG = make_log(0)
X_TRAIN, Y_TRAIN = make_rows(0, row_count=400)
X_TEST, Y_TEST = make_rows(1, entity_count=55, row_count=400)
CLASSES = ["low", "middle", "top"]

each_booster = pytest.mark.parametrize("booster", ["lightgbm", "xgboost"])


def make_regression_labels(X):
    return 1e4 + 300 * X["size"].to_numpy() + 500 * (X["kind"] == "k3").to_numpy()


def make_multiclass_labels(X):
    return np.array(CLASSES)[np.digitize(X["size"], [-0.5, 0.5])]


def fit_model(class_name, table_model, y, **fit_parameters):
    return create_model(class_name, wrap_log(LOG), model=table_model).fit(X_TRAIN, y, **fit_parameters)


def assert_saved_scores_match(model, path):
    model.save(path)
    np.testing.assert_array_equal(tabseq.load(path, LOG).compute_output(X_TEST), model.compute_output(X_TEST))


@each_booster
def test_booster_fits_binary_labels(booster, tmp_path):
    model = fit_model("SequenceClassifier", booster, Y_TRAIN == 1)
    assert roc_auc_score(Y_TEST, model.predict_proba(X_TEST)[:, 1]) > 0.8
    assert model.predict(X_TEST).dtype == bool
    assert len(model.predict(X_TEST[:0])) == 0
    assert_saved_scores_match(model, tmp_path / "model")


@each_booster
def test_booster_fits_multiclass_labels(booster, tmp_path):
    model = fit_model("SequenceClassifier", booster, make_multiclass_labels(X_TRAIN))
    assert list(model.classes_) == CLASSES
    assert model.score(X_TEST, make_multiclass_labels(X_TEST)) > 0.85
    assert_close(model.predict_proba(X_TEST).sum(1), 1)
    assert len(model.predict(X_TEST[:0])) == 0
    assert_saved_scores_match(model, tmp_path / "model")


@each_booster
def test_booster_fits_regression_labels(booster, tmp_path):
    model = fit_model("SequenceRegressor", booster, make_regression_labels(X_TRAIN))
    assert model.score(X_TEST, make_regression_labels(X_TEST)) > 0.85
    assert len(model.predict(X_TEST[:0])) == 0
    assert_saved_scores_match(model, tmp_path / "model")


@pytest.mark.parametrize("classifier", [RandomForestClassifier(20), SVC()])
def test_sklearn_classifier_fits_but_is_not_pickled(classifier, tmp_path):
    model = fit_model("SequenceClassifier", classifier, Y_TRAIN)
    assert roc_auc_score(Y_TEST, model.predict_proba(X_TEST)[:, 1]) > 0.7
    with pytest.raises(tabseq.InputError, match="only by pickle"):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_sklearn_regressor_fits():
    model = create_model("SequenceRegressor", wrap_log(LOG), model=Ridge(), split="entity")  # X_TEST is no later
    model.fit(X_TRAIN, make_regression_labels(X_TRAIN))
    assert r2_score(make_regression_labels(X_TEST), model.predict(X_TEST)) > 0.8


@pytest.mark.parametrize(
    ("table_model", "message"), [("catboost", "must be 'lightgbm'"), (KNeighborsClassifier(), "no sample_weight")]
)
def test_unsupported_table_model_is_refused(table_model, message):
    with pytest.raises(tabseq.InputError, match=message):
        fit_model("SequenceClassifier", table_model, Y_TRAIN, sample_weight=1 + Y_TRAIN)
