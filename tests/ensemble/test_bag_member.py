"""The linear member on the bag of categories, against TF-IDF with scikit-learn's linear models."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import tabseq
from synthetic_logs import wrap_log
from tabseq.ensemble import bag_member
from tabseq.ensemble.bag_member import fit_bags
from tabseq.parallel import TaskRunner
from tabseq.preprocess.labels import Labels
from tabseq.preprocess.regression_losses import RegressionLoss
from tabseq.preprocess.target import Target
from tabseq.sequences.blocks import BAG_SCORES
from tabseq.sequences.recurrence import compute_row_outputs
from tabseq.sequences.training_data import read_training_data
from tabseq.splitting import Folds, Split

ENTITY_COUNT = 900
SONG_COUNT = 1200
IS_TRAIN = np.arange(ENTITY_COUNT) < 400
BINARY_TARGET = Target(pl.Series([0, 1]))


def read_histories(histories, **other_columns):
    """The schema and the dataset, with one row for each entity."""
    log = pl.DataFrame({"id": range(len(histories)), "song": histories}).explode("song")
    rng = np.random.default_rng(1)
    log = log.with_columns(t=rng.integers(50, size=len(log)))
    log = log.with_columns(**{name: rng.integers(size, size=len(log)) for name, size in other_columns.items()})
    events = wrap_log(log, categorical=["song", *other_columns])
    data = read_training_data(events, pl.DataFrame({"id": range(len(histories))}), None, None, tabseq.Training())
    return data.preprocessor.schema, data.dataset


@cache
def make_listeners(has_repeats=False, **other_columns):
    """Each song says a little about a listener's trait. Histories and traits are in the order of the rows."""
    rng = np.random.default_rng(0)
    traits = rng.normal(size=ENTITY_COUNT)
    odds = np.exp(np.outer(traits, rng.normal(0, 0.3, SONG_COUNT))) / np.arange(30, SONG_COUNT + 30) ** 0.7
    histories = [rng.choice(SONG_COUNT, rng.integers(10, 100), p=row / row.sum()) for row in odds]
    if has_repeats:
        histories = [np.repeat(history, rng.zipf(2, len(history)).clip(max=100)) for history in histories]
    schema, dataset = read_histories([history.tolist() for history in histories], **other_columns)
    positions = dataset.rows.position
    return schema, dataset, [histories[position] for position in positions], traits[positions]


def fit_member(schema, dataset, y, target=BINARY_TARGET, weights=None, validation_splits=None, thread_count=1):
    """Trains on `IS_TRAIN`. The other rows are new entities to the folds."""
    labels = Labels(target, y.astype(float), np.ones(len(y)) if weights is None else weights)
    rows = dataset.rows
    folds = Folds.fit(rows.take_entities(IS_TRAIN.sum()), 4, None, None)
    splits = [folds.split_fold(rows, fold).restrict_to(IS_TRAIN) for fold in range(folds.count)]
    return fit_bags(schema, dataset, labels, folds, splits, validation_splits or splits, TaskRunner(thread_count))


def compute_scores(schema, dataset, fit):
    return compute_row_outputs(dataset.steps, dataset.rows, fit.model.create_recurrence(schema))[BAG_SCORES]


def predict_with_tfidf(histories, y, sublinear_tf=False):
    bags = TfidfVectorizer(analyzer=list, sublinear_tf=sublinear_tf).fit_transform(histories)
    return LogisticRegression().fit(bags[IS_TRAIN], y[IS_TRAIN]).decision_function(bags[~IS_TRAIN])


@pytest.mark.parametrize("arguments", [{}, {"has_repeats": True}, {"device": 3, "page": 1000, "advert": 1000}])
def test_member_matches_tfidf_on_the_informative_column(arguments):
    schema, dataset, histories, traits = make_listeners(**arguments)
    y = traits > 0.5
    scores = compute_scores(schema, dataset, fit_member(schema, dataset, y))[~IS_TRAIN, 0]
    expected = max(roc_auc_score(y[~IS_TRAIN], predict_with_tfidf(histories, y, flag)) for flag in (False, True))
    assert roc_auc_score(y[~IS_TRAIN], scores) > expected - 0.01
    calibration = LogisticRegression(alpha=1e-6).fit(scores[:, None], y[~IS_TRAIN])
    assert calibration.coef_.item() == pytest.approx(1, abs=0.35)


def test_multiclass_accuracy_matches_tfidf():
    schema, dataset, histories, traits = make_listeners()
    y = np.digitize(traits, [-0.5, 0.5])
    scores = compute_scores(schema, dataset, fit_member(schema, dataset, y, Target(pl.Series(range(3)))))
    expected = np.mean(predict_with_tfidf(histories, y).argmax(1) == y[~IS_TRAIN])
    assert np.mean(scores.argmax(1)[~IS_TRAIN] == y[~IS_TRAIN]) > expected - 0.02


@pytest.mark.parametrize(
    ("loss", "offset", "scale"),
    [
        (RegressionLoss("squared"), 1e9, 0.01),
        (RegressionLoss("absolute"), 0, 1e-40),
        (RegressionLoss("quantile", 0.9), -1e6, 1e3),
        (RegressionLoss("poisson"), 0, 1e4),
        (RegressionLoss("tweedie"), 0, 1e-4),
    ],
)
def test_regression_beats_the_prior_at_any_offset_and_scale(loss, offset, scale):
    schema, dataset, _, traits = make_listeners()
    target = Target(None, loss)
    relative_losses = []
    for y in (np.exp(traits / 2), offset + scale * np.exp(traits / 2)):
        scores = compute_scores(schema, dataset, fit_member(schema, dataset, y, target))
        labels = Labels(target, y, np.ones(len(y)))[~IS_TRAIN]
        prior_loss = labels.compute_losses(labels.compute_prior()).mean()
        relative_losses.append(labels.compute_losses(scores[~IS_TRAIN]).mean() / prior_loss)
    assert relative_losses[0] < 0.8
    assert relative_losses[1] == pytest.approx(relative_losses[0], rel=0.02)


def test_sample_weights_outweigh_flipped_labels():
    schema, dataset, _, traits = make_listeners()
    is_flipped = np.arange(ENTITY_COUNT) % 7 < 3
    fit = fit_member(schema, dataset, (traits > 0) ^ is_flipped, weights=np.where(is_flipped, 0.01, 1))
    assert roc_auc_score(traits[~IS_TRAIN] > 0, compute_scores(schema, dataset, fit)[~IS_TRAIN, 0]) > 0.8


def test_validation_scores_equal_out_of_fold_scores_for_any_thread_count():
    schema, dataset, _, traits = make_listeners()
    fit = fit_member(schema, dataset, traits > 0)
    expected = np.where(IS_TRAIN[:, None], compute_scores(schema, dataset, fit), np.nan)
    np.testing.assert_allclose(fit.validation_scores, expected, atol=1e-4)
    threaded_fit = fit_member(schema, dataset, traits > 0, thread_count=3)
    np.testing.assert_array_equal(threaded_fit.model.weights, fit.model.weights)


def test_sampled_fit_scores_every_validation_row(monkeypatch):
    monkeypatch.setattr(bag_member, "MAX_TRAINING_ENTRIES", 18_000)
    monkeypatch.setattr(bag_member, "MAX_TRAINING_ROWS", 300)
    monkeypatch.setattr(bag_member, "MAX_WEIGHTS", 800)
    schema, dataset, _, traits = make_listeners()
    is_validation = np.arange(ENTITY_COUNT) % 3 == 0
    fit = fit_member(schema, dataset, traits > 0, validation_splits=[Split(~is_validation, is_validation)])
    assert fit.model.weights.shape == (800, 4, 1)
    np.testing.assert_array_equal(np.isfinite(fit.validation_scores[:, 0]), is_validation)
    assert roc_auc_score(traits[is_validation] > 0, fit.validation_scores[is_validation, 0]) > 0.75


def test_random_labels_rarely_give_a_member():
    schema, dataset, _, _ = make_listeners()
    label_sets = np.random.default_rng(0).random((20, ENTITY_COUNT)) < 0.3
    assert sum(fit_member(schema, dataset, y) is not None for y in label_sets) <= 2


def test_constant_labels_give_no_member():
    schema, dataset, _, _ = make_listeners()
    assert fit_member(schema, dataset, np.zeros(ENTITY_COUNT)) is None


def test_log_without_categories_gives_no_member():
    log = pl.DataFrame({"id": range(ENTITY_COUNT), "t": 0, "amount": np.linspace(0, 1, ENTITY_COUNT)})
    data = read_training_data(wrap_log(log), log.select("id"), None, None, tabseq.Training())
    assert fit_member(data.preprocessor.schema, data.dataset, np.arange(ENTITY_COUNT) % 2) is None


def test_split_without_training_rows_predicts_a_constant():
    schema, dataset, _, traits = make_listeners()
    group = np.arange(ENTITY_COUNT) % 4
    splits = [Split(group < 0, group == 0), Split(group < 3, group == 3)]
    scores = fit_member(schema, dataset, traits > 0, validation_splits=splits).validation_scores
    assert np.ptp(scores[group == 0]) == 0
    assert roc_auc_score(traits[group == 3] > 0, scores[group == 3, 0]) > 0.8
