import numpy as np
import pytest

from tabseq.ensemble.target_encoding import PRIOR_ROW_COUNT, TargetEncoder
from tabseq.preprocess.labels import Labels
from tabseq.splitting import NO_FOLD, Folds
from tabseq.validation.plan import ValidationPlan

ROW_COUNT = 120
FOLD_COUNT = 3
HORIZON = 7.0
CARDINALITY = 5  # the last category is absent from the training rows
CODES = (np.arange(ROW_COUNT) % (CARDINALITY - 1))[:, None]
ROW_FOLDS = np.arange(ROW_COUNT) % FOLD_COUNT
CUTOFFS = np.arange(ROW_COUNT, dtype=float)
Y = CODES[:, 0] + np.random.default_rng(0).normal(size=ROW_COUNT)


def fit_encoder(y=Y, weights=None, start_cutoff=None):
    labels = Labels.from_arguments(y, weights, ROW_COUNT, "regression")
    train_masks = [np.not_equal(ROW_FOLDS, fold) & (labels.weights > 0) for fold in range(FOLD_COUNT)]
    folds = Folds(FOLD_COUNT, CUTOFFS[-1], HORIZON, np.empty(0), np.empty(0), np.empty(0))
    return TargetEncoder.fit(CODES, [CARDINALITY], CUTOFFS, labels, train_masks, ValidationPlan(folds, start_cutoff))


def compute_expected_encoding(code, fold):
    is_training = np.not_equal(ROW_FOLDS, fold)
    residuals = Y[is_training & (CODES[:, 0] == code)] - Y[is_training].mean()
    return residuals.sum() / (len(residuals) + PRIOR_ROW_COUNT)


def test_training_row_is_encoded_without_labels_of_its_fold():
    expected = [compute_expected_encoding(code, fold) for code, fold in zip(CODES[:, 0], ROW_FOLDS, strict=True)]
    assert fit_encoder().encode_codes(CODES, ROW_FOLDS, CUTOFFS)[:, 0] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("start_cutoff", [None, 96.0])
def test_later_row_is_encoded_with_mean_of_folds(start_cutoff):
    codes = np.arange(CARDINALITY)
    expected = [np.mean([compute_expected_encoding(code, fold) for fold in range(FOLD_COUNT)]) for code in codes]
    cutoffs = np.full(CARDINALITY, CUTOFFS[-1] + HORIZON)
    actual = fit_encoder(start_cutoff=start_cutoff).encode_codes(codes[:, None], np.full(CARDINALITY, NO_FOLD), cutoffs)
    assert actual[:, 0] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("cutoff", [20, 50, 96, 119])
def test_encoding_ignores_labels_that_were_unknown_at_cutoff(cutoff):
    is_unknown = cutoff < CUTOFFS + HORIZON
    changed_y = Y + 100 * is_unknown * CODES[:, 0]
    before = fit_encoder(start_cutoff=96.0).encode_codes(CODES, ROW_FOLDS, CUTOFFS)
    after = fit_encoder(changed_y, start_cutoff=96.0).encode_codes(CODES, ROW_FOLDS, CUTOFFS)
    assert before[cutoff] != 0
    assert after[: cutoff + 1] == pytest.approx(before[: cutoff + 1], abs=1e-6)


def test_tiny_weight_counts_as_none():
    is_outdated = CUTOFFS < 60
    encodings = [
        fit_encoder(Y + 50 * is_outdated * CODES[:, 0], np.where(is_outdated, weight, 1)).tables[0]
        for weight in (0, 1e-8)
    ]
    assert encodings[1] == pytest.approx(encodings[0], abs=1e-4)
