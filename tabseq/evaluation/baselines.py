"""Scores test rows with the full model and with its simpler baselines."""

import warnings
from dataclasses import dataclass
from time import perf_counter
from typing import NamedTuple

import numpy as np

from tabseq.ensemble.fitting import EnsembleData, fit_ensemble
from tabseq.errors import SparseLogWarning
from tabseq.estimators.sequence_model import SequenceModel, create_member_runner
from tabseq.evaluation.row_keys import list_histories
from tabseq.io.frames import Frame
from tabseq.preprocess.labels import Labels
from tabseq.sequences.blocks import LAGS, NETWORK_SCORES, Blocks
from tabseq.sequences.rows import Rows

# The values of the "model" column of a comparison's table.
CONSTANT = "naive guess"
STATIC_COLUMNS = "static columns"
LAG_TREES = "lag-feature trees"
NETWORK = "network alone"
FULL_MODEL = "full model"
MODEL_NAMES = (CONSTANT, STATIC_COLUMNS, LAG_TREES, NETWORK, FULL_MODEL)


@dataclass(frozen=True)
class HoldoutData:
    X_train: Frame
    train_labels: Labels  # with the model's loss and class weights, as are the test labels
    train_groups: np.ndarray | None
    X_test: Frame
    test_labels: Labels


class TimedScores(NamedTuple):
    scores: np.ndarray  # raw, of shape (test row, output)
    seconds: float  # to fit and to predict


def score_models(model: SequenceModel, data: HoldoutData, seed: int) -> dict[str, TimedScores]:
    """The scores of each of `MODEL_NAMES`. `model` is fitted with its networks, and is left without them."""
    constant_scores = np.tile(data.train_labels.compute_prior(), (len(data.X_test), 1))
    results = {CONSTANT: TimedScores(constant_scores, seconds=0.0)}
    model.set_params(random_state=seed)
    results[FULL_MODEL] = _fit_and_score(model, data)
    results[NETWORK] = _score_networks(model, data)
    results[LAG_TREES] = _fit_and_score(remove_networks(model), data)
    results[STATIC_COLUMNS] = _score_static_columns(model, data, seed)
    return results


def ignore_sparse_log() -> warnings.catch_warnings:
    """That guard is for rows without labels. On held-out rows, the score itself shows what a sparse period costs."""
    return warnings.catch_warnings(action="ignore", category=SparseLogWarning)


def remove_networks(model: SequenceModel) -> SequenceModel:
    """Its next fit is that of the lag-feature trees."""
    return model.set_params(network=None, pretrained=None)


def _fit_and_score(model: SequenceModel, data: HoldoutData) -> TimedScores:
    start_time = perf_counter()
    labels = data.train_labels
    classes = labels.target.classes
    y = labels.y if classes is None else classes.gather(labels.y.astype(np.int64))  # class_weight has the user's labels
    model.fit(data.X_train, y, groups=data.train_groups)
    with ignore_sparse_log():
        scores = model.compute_output(data.X_test)
    return TimedScores(scores, perf_counter() - start_time)


def _score_networks(model: SequenceModel, data: HoldoutData) -> TimedScores:
    """The scores of the fitted `model`'s networks, before the ensemble."""
    start_time = perf_counter()
    with ignore_sparse_log():
        blocks = model.compute_blocks(data.X_test, model.create_block_recurrence())
    return TimedScores(blocks[NETWORK_SCORES], model.network_seconds_ + perf_counter() - start_time)


def _score_static_columns(model: SequenceModel, data: HoldoutData, seed: int) -> TimedScores:
    """The scores of an ensemble with the fitted `model`'s learners and folds, which reads no history."""
    start_time = perf_counter()
    preprocessor = model.get_first_history().preprocessor
    logs = list_histories(model.events, data.X_train)[0].logs
    train_rows = preprocessor.read_row_table(data.X_train, logs, model.cutoff).sort_rows()
    test_rows = preprocessor.read_row_table(data.X_test, logs, model.cutoff).sort_rows()
    ensemble_data = EnsembleData(
        rows=train_rows,
        blocks=_create_empty_blocks(train_rows),
        labels=data.train_labels[train_rows.position],
        plan=model.validation_plan_,
        lag_columns=[],
        calendar_periods=preprocessor.schema.calendar_periods,
        lag_features=[],
    )
    learners = model.create_learners(len(train_rows))
    runner = create_member_runner()
    ensemble, _ = fit_ensemble(ensemble_data, learners, runner, seed, model.max_seconds, model.verbose)
    scores = ensemble.predict_scores(test_rows, _create_empty_blocks(test_rows), runner)
    return TimedScores(test_rows.restore_order(scores), perf_counter() - start_time)


def _create_empty_blocks(rows: Rows) -> Blocks:
    return {LAGS: np.empty((len(rows), 0), np.float32)}
