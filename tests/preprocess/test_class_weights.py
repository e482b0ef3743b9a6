import numpy as np
import pytest
from sklearn.base import clone
from sklearn.utils.class_weight import compute_class_weight

import tabseq
from synthetic_logs import create_model, make_log, make_rows, wrap_log
from tabseq.preprocess.class_weights import apply_class_weights
from tabseq.preprocess.labels import Labels

Y = np.array(["a", "b", "b", "c", "c", "c"])
SAMPLE_WEIGHTS = np.array([1.0, 2, 3, 0, 5, 6])
LABELS = Labels.from_arguments(Y, SAMPLE_WEIGHTS, len(Y), "classification")


@pytest.mark.parametrize("class_weight", [None, "balanced", {"b": 4}, {"a": 0, "b": 1, "c": 2, "absent": 3}])
def test_class_weights_match_scikit_learn(class_weight):
    classes, class_indices = np.unique(Y, return_inverse=True)
    class_weights = compute_class_weight(class_weight, classes=classes, y=Y, sample_weight=SAMPLE_WEIGHTS)
    expected = SAMPLE_WEIGHTS * class_weights[class_indices]
    np.testing.assert_allclose(apply_class_weights(LABELS, class_weight).weights, expected / expected.mean())


@pytest.mark.parametrize(
    ("class_weight", "message"),
    [
        ("even", "'even' must be None"),
        ({0: 2}, "has the key 0, but y's classes"),
        ({"a": -1}, "-1 for 'a'"),
        ({"a": np.nan}, "nan for 'a'"),
        (dict.fromkeys("abc", 0), "every row with a weight of zero"),
    ],
)
def test_invalid_class_weight_is_refused(class_weight, message):
    with pytest.raises(tabseq.InputError, match=message):
        apply_class_weights(LABELS, class_weight)


@pytest.mark.parametrize("classes", [(False, True), (3, 7)])
def test_class_weight_equals_sample_weight_and_is_saved(classes, tmp_path):
    log = make_log(0)
    X, class_indices = make_rows(0)
    y = np.array(classes)[class_indices]
    model = create_model("SequenceClassifier", wrap_log(log), network=None, model_params={"n_estimators": 5})
    expected = clone(model).fit(X, y, sample_weight=1 + 3 * class_indices).predict_proba(X)
    class_weight = {y.max(): np.int64(4)}
    model.set_params(class_weight=class_weight).fit(X, y).save(tmp_path / "model")
    loaded_model = tabseq.load(tmp_path / "model", log)
    assert loaded_model.class_weight == class_weight
    np.testing.assert_allclose(clone(loaded_model).fit(X, y).predict_proba(X), expected)
