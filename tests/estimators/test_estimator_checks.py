"""scikit-learn's own estimator checks. Each one either runs, or is listed with the reason why it does not apply."""

import zlib

import numpy as np
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.utils import estimator_checks

import tabseq
from synthetic_logs import SMALL_SETTINGS, wrap_log

ENTITY_COUNT = 200
EVENTS = wrap_log(pl.DataFrame({"id": np.arange(ENTITY_COUNT).repeat(2), "t": np.tile([0, 1], ENTITY_COUNT)}))
SETTINGS = SMALL_SETTINGS | {"training": tabseq.Training(folds=2, epochs=1)}

EXCLUDED_CHECKS = {
    "X is a frame, never a sparse, complex, one-dimensional or array API input; other types get an InputError.": [
        "check_array_api_input",
        "check_complex_data",
        "check_estimator_sparse_array",
        "check_estimator_sparse_matrix",
        "check_estimator_sparse_tag",
        "check_fit1d",
        "check_fit2d_predict1d",
    ],
    "Columns are matched by name, and the entity column alone is a valid X. test_sklearn_contract.py covers these.": [
        "check_estimators_empty_data_messages",
        "check_estimators_partial_fit_n_features",
        "check_n_features_in",
        "check_n_features_in_after_fitting",
    ],
    "Repeating a row changes the folds and the scales, so it is not equivalent to an integer weight.": [
        "check_sample_weight_equivalence_on_dense_data",
    ],
    "The defaults of network= and training= are immutable objects, and the check accepts only built-in types.": [
        "check_parameters_default_constructible",
    ],
    "The input is refused with a ValueError, but the check requires scikit-learn's wording.": [
        "check_classifiers_regression_target",
        "check_fit2d_1sample",
    ],
    "A y of one column is accepted without a DataConversionWarning.": ["check_supervised_y_2d"],
}
EXCLUDED_NAMES = {name for names in EXCLUDED_CHECKS.values() for name in names}
# The imputer, the detector and the forecaster take an `Events`, so only the checks that pass no data apply to them.
DATA_FREE_CHECKS = [
    "check_do_not_raise_errors_in_init_or_set_params",
    "check_estimator_cloneable",
    "check_estimator_repr",
    "check_estimator_tags_renamed",
    "check_get_params_invariance",
    "check_mixin_order",
    "check_no_attributes_set_in_init",
    "check_set_params",
    "check_valid_tag_types",
]


def convert_to_frame(X):
    """The checks pass arrays. Each row's entity is a hash of its values, so it does not depend on the row's index."""
    array = np.asarray(X, np.float64)
    entity_ids = [zlib.crc32(row.tobytes()) % ENTITY_COUNT for row in array.astype(np.float32)]
    return pl.DataFrame(array, orient="row").with_columns(id=pl.Series(entity_ids, dtype=pl.Int64))


class ArrayInput:
    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = False  # otherwise the checks round X, which leaves too few distinct entities
        return tags

    def fit(self, X, y=None, sample_weight=None):
        return super().fit(convert_to_frame(X), y, sample_weight=sample_weight)

    def convert_fitted_input(self, X):
        """The estimators match columns by name. An array has none, so its width must be the fitted one."""
        frame = convert_to_frame(X)
        if hasattr(self, "n_features_in_") and frame.width != self.n_features_in_:
            raise ValueError(f"X has {frame.width} columns, expected {self.n_features_in_}.")
        return frame


class ArrayTransformer(ArrayInput):
    def transform(self, X):
        return super().transform(self.convert_fitted_input(X)).to_numpy()

    def fit_transform(self, X, y=None):
        return super().fit_transform(convert_to_frame(X), y).to_numpy()


class ArrayLagFeatures(ArrayTransformer, tabseq.LagFeatures):
    pass


class ArrayWindowFeatures(ArrayTransformer, tabseq.WindowFeatures):
    def fit(self, X, y=None):
        """It ignores `sample_weight`, so the checks of weights don't apply."""
        return super().fit(X, y)


class ArrayEncoder(ArrayTransformer, tabseq.SequenceEncoder):
    def partial_fit(self, X, y=None):
        return super().partial_fit(convert_to_frame(X), y)


class ArrayClassifier(ArrayInput, tabseq.SequenceClassifier):
    def predict(self, X):
        return super().predict(self.convert_fitted_input(X))

    def predict_proba(self, X):
        return super().predict_proba(self.convert_fitted_input(X))


class ArrayRegressor(ArrayInput, tabseq.SequenceRegressor):
    def predict(self, X):
        return super().predict(self.convert_fitted_input(X))


def list_checks():
    estimators = [
        ArrayLagFeatures(EVENTS),
        ArrayWindowFeatures(EVENTS, cutoff=100, windows=(100,)),
        ArrayEncoder(EVENTS, **SETTINGS),
        ArrayClassifier(EVENTS, **SETTINGS | {"network": None}),
        ArrayRegressor(EVENTS, **SETTINGS | {"network": None}),
    ]
    for estimator in estimators:
        for instance, check in estimator_checks.estimator_checks_generator(estimator):
            yield instance, check, check.func.__name__


CHECKS = list(list_checks())


@pytest.mark.filterwarnings("ignore::tabseq.TabseqWarning")
@pytest.mark.parametrize(
    ("estimator", "check"),
    [
        pytest.param(estimator, check, id=f"{type(estimator).__name__}-{name}")
        for estimator, check, name in CHECKS
        if name not in EXCLUDED_NAMES
    ],
)
def test_estimator_passes_check(estimator, check):
    check(clone(estimator))


def test_every_excluded_check_exists():
    assert {name for _, _, name in CHECKS} >= EXCLUDED_NAMES


@pytest.mark.parametrize("check_name", DATA_FREE_CHECKS)
@pytest.mark.parametrize(
    "estimator",
    [tabseq.SequenceImputer(), tabseq.AnomalyDetector(), tabseq.Forecaster("level")],
    ids=lambda estimator: type(estimator).__name__,
)
def test_log_estimator_passes_check(estimator, check_name):
    getattr(estimator_checks, check_name)(type(estimator).__name__, estimator)
