"""A fit that fails or is interrupted changes nothing."""

import copy
import functools
import zipfile

import polars as pl
import pytest
from sklearn.exceptions import NotFittedError

import tabseq
from fault_injection import PACKAGE_DIRECTORY, interrupt_at, list_interrupt_points
from synthetic_logs import SMALL_SETTINGS, create_model, make_log, make_rows, wrap_log

LOG = make_log(0, entity_count=30, event_count=300)
X, Y = make_rows(0, entity_count=30, row_count=80)
SETTINGS = SMALL_SETTINGS | {"training": tabseq.Training(folds=2, epochs=1)}
# The last line of atomic.py runs after the fit has been committed.
ESTIMATOR_FILES = [
    f"estimators/{path.name}" for path in PACKAGE_DIRECTORY.glob("estimators/*.py") if path.name != "atomic.py"
]
FACTORIES = {
    "LagFeatures": lambda: create_model("LagFeatures", wrap_log(LOG), width=4),
    "SequenceEncoder": lambda: create_model("SequenceEncoder", wrap_log(LOG), width=4, **SETTINGS),
    "SequenceClassifier": lambda: create_model("SequenceClassifier", wrap_log(LOG), **SETTINGS),
    "SequenceRegressor": lambda: create_model("SequenceRegressor", wrap_log(LOG), **SETTINGS | {"network": None}),
    "AnomalyDetector": lambda: tabseq.AnomalyDetector(false_alarm_rate=0.3, **SETTINGS),
    "SequenceImputer": lambda: tabseq.SequenceImputer(**SETTINGS),
    "Forecaster": lambda: tabseq.Forecaster("level", steps=2, **SETTINGS),
}
METHODS = [
    *((name, "fit") for name in FACTORIES),
    *((name, "fit_transform") for name in ("LagFeatures", "SequenceEncoder", "AnomalyDetector", "SequenceImputer")),
    ("SequenceEncoder", "partial_fit"),
]


def call_method(model, method, latest_time):
    if hasattr(model, "cutoff"):
        rows = X.with_columns(pl.col("cutoff").clip(upper_bound=latest_time))
        return getattr(model, method)(rows, Y)
    return getattr(model, method)(wrap_log(LOG.filter(pl.col("t") < latest_time)))


def read_saved_members(model, path):
    model.save(path)
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize("is_fitted", [False, True], ids=["unfitted", "fitted"])
@pytest.mark.parametrize(("name", "method"), METHODS)
def test_interrupted_fit_changes_nothing(name, method, is_fitted, tmp_path):
    model = FACTORIES[name]()
    if is_fitted:
        call_method(model, "fit", latest_time=20)
        expected_members = read_saved_members(model, tmp_path / "model")
    expected_attributes = dict(vars(model))
    fit_copy = functools.partial(call_method, copy.copy(model), method, latest_time=40)
    fit_model = functools.partial(call_method, model, method, latest_time=40)
    points = list_interrupt_points(fit_copy, ESTIMATOR_FILES)
    for point in (points[len(points) // 2], points[-1]):
        interrupt_at(fit_model, ESTIMATOR_FILES, point)
        assert vars(model).keys() == expected_attributes.keys()
        assert all(vars(model)[key] is value for key, value in expected_attributes.items())
    if is_fitted:  # also detects a modification in place
        assert read_saved_members(model, tmp_path / "model") == expected_members
    else:
        with pytest.raises(NotFittedError):
            model.save(tmp_path / "model")
        assert not list(tmp_path.iterdir())


def test_refused_fit_transform_keeps_earlier_model():
    model = FACTORIES["LagFeatures"]().set_params(width=None)
    expected = model.fit_transform(X)
    with pytest.raises(tabseq.InputError, match="already has a column 'lag_count'"):
        model.fit_transform(X[:20].with_columns(lag_count=0))
    assert model.transform(X).equals(expected)
    assert list(model.feature_names_in_) == X.columns
