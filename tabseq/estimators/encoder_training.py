"""The stages of a `SequenceEncoder`'s fit."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from tabseq.ensemble.fitting import MEMBER_NAMES
from tabseq.ensemble.vector_probe import VectorProbe
from tabseq.estimators.encoder_pretraining import EncoderHistory, Pretraining
from tabseq.estimators.fold_training import FoldTrainer, TrainedFolds
from tabseq.estimators.probe_training import choose_probe_fraction, compute_vectors, train_probe
from tabseq.estimators.training_run import LossHistory, TrainingRun
from tabseq.io.frames import Frame
from tabseq.sequences.blocks import NETWORK_SCORES, PROBE_SCORES
from tabseq.sequences.labelled_rows import LabelledSubset
from tabseq.sequences.training_data import TrainingData
from tabseq.training.fold_ensemble import FoldEnsemble
from tabseq.training.growth import grow_encoders
from tabseq.validation.plan import ValidationPlan
from tabseq.validation.scores import ValidationScores, summarize_validation

if TYPE_CHECKING:
    from tabseq.estimators.encoder import SequenceEncoder

VECTOR_BUDGET_FRACTION = 0.5  # of `max_seconds`, where the score is trained afterward
DEFAULT_REPLAY = 1.0
DEFAULT_CONSOLIDATION = 1000.0


@dataclass(frozen=True)
class EncoderFit:
    """All that training gives an encoder. `SequenceEncoder` describes the fields."""

    histories: list[EncoderHistory]
    losses: LossHistory
    fold_ensemble: FoldEnsemble | None = None
    probe: VectorProbe | None = None
    probe_fraction: float = 0.0
    validation_scores: ValidationScores | None = None


def attach_lags(histories: list[EncoderHistory], trained: TrainedFolds) -> list[EncoderHistory]:
    """Copies with the lag features that the `trained` networks read."""
    all_lags = trained.cross_fit.lags.histories
    return [replace(history, lags=lags) for history, lags in zip(histories, all_lags, strict=True)]


@dataclass(frozen=True)
class EncoderTrainer:
    estimator: "SequenceEncoder"
    run: TrainingRun

    def train_encoder(self, X: Frame, labelled: LabelledSubset) -> tuple[EncoderFit, TrainingData]:
        """Also returns the data that was read last."""
        pretrained = self.estimator.open_pretrained(self.estimator.network)
        if labelled.y is None:
            return self._train_vector(X, pretrained, budget_fraction=1)
        if not pretrained and not labelled.unlabelled_count:
            return self._train_independent_networks(labelled)
        vector_fit, _ = self._train_vector(X, pretrained, VECTOR_BUDGET_FRACTION)
        return self._fine_tune_score(vector_fit, labelled)

    def _train_vector(
        self, X: Frame, pretrained: list[EncoderHistory], budget_fraction: float
    ) -> tuple[EncoderFit, TrainingData]:
        """With `pretrained`, the vector keeps its coordinates."""
        data = self.estimator.read_training_data(
            X,
            y=None,
            sample_weight=None,
            read_all_static=False,
            pretrained=[history.preprocessor for history in pretrained],
            watermarks=[history.get_watermarks() for history in pretrained],
        )
        run = self.run
        steps = run.load_steps(data)
        if pretrained:
            pretraining = Pretraining.from_histories(
                run, data, steps, pretrained, DEFAULT_REPLAY, DEFAULT_CONSOLIDATION
            )
        else:
            pretraining = Pretraining.from_data(run, data, steps, self.estimator.network)
        losses = run.train_jobs(pretraining.jobs, budget_fraction)
        pretraining.set_projections(losses)
        return EncoderFit(pretraining.histories, losses), data

    def _train_independent_networks(self, labelled: LabelledSubset) -> tuple[EncoderFit, TrainingData]:
        """The vectors' networks and those of the folds train at the same time."""
        data = self.estimator.read_training_data(labelled.X, labelled.y, labelled.sample_weight)
        steps = self.run.load_steps(data)
        plan = self._plan_validation(data, labelled)
        pretraining = Pretraining.from_data(self.run, data, steps, self.estimator.network)
        trainer = FoldTrainer(self.run, plan, consolidation=0)
        trained = trainer.train_folds(data, steps, self.estimator.network, encoders=[], other_jobs=pretraining.jobs)
        pretraining.set_projections(trained.history)
        scores = trained.compute_validation_scores()
        fit = EncoderFit(
            histories=attach_lags(pretraining.histories, trained),
            losses=trained.history,
            fold_ensemble=trained.cross_fit.fold_ensemble,
            validation_scores=_summarize_validation(plan, trained, scores, {NETWORK_SCORES: scores}),
        )
        return fit, data

    def _fine_tune_score(self, vector_fit: EncoderFit, labelled: LabelledSubset) -> tuple[EncoderFit, TrainingData]:
        """Add networks that start from the weights of `vector_fit`, and a linear model on its vectors."""
        preprocessors = [history.preprocessor for history in vector_fit.histories]
        data = self.estimator.read_training_data(
            labelled.X, labelled.y, labelled.sample_weight, pretrained=preprocessors
        )
        encoders = grow_encoders([history.network for history in vector_fit.histories], data)
        histories = [
            replace(history, preprocessor=preprocessor, network=encoder)
            for history, preprocessor, encoder in zip(vector_fit.histories, data.preprocessors, encoders, strict=True)
        ]
        plan = self._plan_validation(data, labelled)
        trainer = FoldTrainer(self.run, plan, 1 - VECTOR_BUDGET_FRACTION, consolidation=0)
        trained = trainer.train_folds(data, self.run.load_steps(data), self.estimator.network, encoders, other_jobs={})
        probe, probe_scores = train_probe(data, encoders, compute_vectors(data, encoders, self.run.device), plan)
        network_scores = trained.compute_validation_scores()
        probe_fraction = choose_probe_fraction(probe_scores, network_scores, trained.cross_fit.labels, plan.split_type)
        scores = network_scores + probe_fraction * (probe_scores - network_scores)
        member_scores = {NETWORK_SCORES: network_scores, PROBE_SCORES: probe_scores}
        fit = EncoderFit(
            histories=attach_lags(histories, trained),
            losses=vector_fit.losses | trained.history,
            fold_ensemble=trained.cross_fit.fold_ensemble,
            probe=probe,
            probe_fraction=probe_fraction,
            validation_scores=_summarize_validation(plan, trained, scores, member_scores),
        )
        return fit, data

    def _plan_validation(self, data: TrainingData, labelled: LabelledSubset) -> ValidationPlan:
        return self.run.plan_validation(data, self.estimator.split, labelled.groups, self.estimator.horizon)


def _summarize_validation(
    plan: ValidationPlan, trained: TrainedFolds, scores: np.ndarray, block_scores: dict[str, np.ndarray]
) -> ValidationScores:
    labels = trained.cross_fit.labels
    splits = plan.list_validation_splits(trained.cross_fit.dataset.rows, labels.weights)
    member_scores = {MEMBER_NAMES[name]: member for name, member in block_scores.items()}
    return summarize_validation(plan.split_type, labels, splits, scores, member_scores)
