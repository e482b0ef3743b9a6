"""Finds the parts of a fitted estimator that a report describes. Not every estimator has each of them."""

from dataclasses import dataclass

import numpy as np

from tabseq.estimators.base import Estimator
from tabseq.estimators.encoder import SequenceEncoder
from tabseq.estimators.sequence_model import SequenceModel
from tabseq.estimators.training_run import LossHistory
from tabseq.nn.backbone import Backbone
from tabseq.preprocess.target import Target
from tabseq.sequences.blocks import MODEL_SCORES, NETWORK_SCORES
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.sequences.recurrence import Recurrence, compute_row_outputs
from tabseq.sequences.rows import Rows
from tabseq.splitting import NO_FOLD, Folds


@dataclass(frozen=True)
class Predictor:
    """An estimator that was fitted with labels, and how its raw scores are computed."""

    model: SequenceEncoder | SequenceModel
    target: Target
    recurrence: Recurrence
    score_block: str
    folds: Folds

    def compute_scores(self, dataset: PointInTimeDataset) -> np.ndarray:
        """In the order of `dataset.rows`."""
        return compute_row_outputs(dataset.steps, dataset.rows, self.recurrence)[self.score_block].astype(np.float64)

    def mark_training_rows(self, rows: Rows) -> np.ndarray:
        """A model from a format 2 file has no record of its rows, so any row that has a fold may be one."""
        if self.model.training_row_hashes_ is None:
            return self.folds.assign_rows(rows) != NO_FOLD
        return np.isin(rows.hash_keys(), self.model.training_row_hashes_)


def find_predictor(model: Estimator) -> Predictor | None:
    if isinstance(model, SequenceModel):
        return Predictor(model, model.target_, model.create_recurrence(), MODEL_SCORES, model.ensemble_.folds)
    if isinstance(model, SequenceEncoder) and model.fold_ensemble_:
        ensemble = model.fold_ensemble_
        return Predictor(model, ensemble.target, model.create_block_recurrence(), NETWORK_SCORES, ensemble.folds)
    return None


def find_backbone(model: Estimator) -> Backbone | None:
    """The first history's, in the first fold's supervised network or, without one, in the self-supervised network."""
    if isinstance(model, SequenceEncoder | SequenceModel) and model.fold_ensemble_:
        return model.fold_ensemble_.networks[0].backbone
    network = model.get_first_history().network
    if network is None:
        return None
    return next(module for module in network.modules() if isinstance(module, Backbone))


def get_loss_history(model: Estimator) -> LossHistory:
    """Empty without a network. The `history_` of an estimator with only one network is a list."""
    history = getattr(model, "history_", {})
    if isinstance(history, dict):
        return history
    return {"training": history} if history else {}
