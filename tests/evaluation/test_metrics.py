import numpy as np
import pytest
from scipy import special
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

from synthetic_logs import make_rows
from tabseq.preprocess.labels import Labels
from tabseq.validation.metrics import make_weighted_error

ROW_COUNT = 400


def compute_error(scores, y, weights):
    labels = Labels.from_arguments(y, None, ROW_COUNT, "auto")
    return make_weighted_error(scores.reshape(ROW_COUNT, -1), labels)(weights)


def test_weighted_auroc_matches_scikit_learn():
    rng = np.random.default_rng(0)
    _, y = make_rows(0, row_count=ROW_COUNT)
    scores = rng.integers(5, size=ROW_COUNT) + y
    weights = rng.integers(3, size=ROW_COUNT)
    assert 1 - compute_error(scores, y, weights) == pytest.approx(roc_auc_score(y, scores, sample_weight=weights))


def test_weighted_rmse_matches_scikit_learn():
    rng = np.random.default_rng(0)
    y, scores = rng.normal(size=(2, ROW_COUNT))
    weights = rng.integers(3, size=ROW_COUNT)
    expected = root_mean_squared_error(y, scores, sample_weight=weights)
    assert compute_error(scores, y, weights) == pytest.approx(expected)


def test_weighted_log_loss_matches_scikit_learn():
    rng = np.random.default_rng(0)
    y, weights = rng.integers(3, size=(2, ROW_COUNT))
    scores = rng.normal(size=(ROW_COUNT, 3))
    expected = log_loss(y, special.softmax(scores, axis=1), sample_weight=weights)
    assert compute_error(scores, y, weights) == pytest.approx(expected)
