"""The training of a `SequenceEncoder`'s `partial_fit`."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from tabseq.errors import InputError, emit_warning
from tabseq.estimators.encoder_pretraining import Pretraining
from tabseq.estimators.encoder_training import EncoderFit
from tabseq.estimators.fold_training import FoldTrainer, Jobs
from tabseq.estimators.probe_training import choose_probe_fraction, compute_vectors
from tabseq.estimators.training_run import TrainingRun
from tabseq.features.joined_lags import JoinedLags
from tabseq.features.lags import LagRecurrence
from tabseq.nn.batch import Batch
from tabseq.sequences.training_data import TrainingData
from tabseq.training.cross_fitting import CrossFitData
from tabseq.training.growth import grow_fold_ensemble
from tabseq.training.replay import add_replayed_rows
from tabseq.training.schedule import has_improved
from tabseq.validation.continuation import plan_continuation


@dataclass(frozen=True)
class EncoderContinuation:
    """The fields after `run` are the arguments of `partial_fit`."""

    run: TrainingRun
    groups: ArrayLike | None
    replay: float
    consolidation: float

    def continue_training(self, old: EncoderFit, data: TrainingData) -> EncoderFit:
        """`old` is not modified."""
        run = self.run
        steps = run.load_steps(data)
        pretraining = Pretraining.from_histories(run, data, steps, old.histories, self.replay, self.consolidation)
        histories = [
            replace(history, lags=old_history.lags and LagRecurrence(old_history.lags.spec, history.schema))
            for history, old_history in zip(pretraining.histories, old.histories, strict=True)
        ]
        fold_ensemble = old.fold_ensemble and grow_fold_ensemble(old.fold_ensemble, data, self.groups)
        fit = replace(old, histories=histories, fold_ensemble=fold_ensemble)
        if data.dataset_labels:
            watermarks = [history.get_watermarks() for history in old.histories]
            replayed_data = add_replayed_rows(data, watermarks, self.replay, run.seed)
            fit = self._continue_score(fit, replayed_data, steps, pretraining.jobs)
        else:
            fit = replace(fit, losses=run.train_jobs(pretraining.jobs))
        if not any(fit.losses.values()):
            raise InputError(
                f"X, with {len(data.rows) - data.added_row_count:,} rows, has too few new events and labels to train "
                "on. Give it later cutoffs or more entities."
            )
        if not any(has_improved(fit.losses[name]) for name in pretraining.jobs):
            run.parameters.print_message("the vector is unchanged, as no new events lowered its validation loss.")
        pretraining.set_projections(fit.losses)
        return fit

    def _continue_score(self, fit: EncoderFit, data: TrainingData, steps: Batch, encoder_jobs: Jobs) -> EncoderFit:
        """A label of NaN marks a replayed row."""
        dataset = data.dataset
        labels = data.dataset_labels
        old_ensemble = fit.fold_ensemble
        assert old_ensemble is not None and labels is not None
        new_rows = dataset.rows[np.flatnonzero((labels.weights > 0) & ~np.isnan(labels.y))]
        was_split_by_time = fit.validation_scores is not None and fit.validation_scores["split"] == "time"
        plan = plan_continuation(old_ensemble.folds, new_rows, prefers_time=was_split_by_time and self.groups is None)
        lags = JoinedLags([history.get_lags() for history in fit.histories])
        cross_fit = CrossFitData.from_ensemble(old_ensemble, lags, dataset, data.related, steps, labels, plan)
        trainer = FoldTrainer(self.run, plan, consolidation=self.consolidation)
        trained = trainer.continue_folds(cross_fit, encoder_jobs)
        ensemble = trained.cross_fit.fold_ensemble
        if any(trained.history.values()) and not ensemble.has_other_weights(old_ensemble):
            emit_warning(
                f"partial_fit learned nothing from y ({len(new_rows):,} labels): they are too few to validate on, or "
                "training on them lowered no validation loss. The score's networks are unchanged."
            )
        fit = replace(fit, fold_ensemble=ensemble, losses=trained.history)
        if fit.probe is None:
            return fit
        # The probe keeps its weights, so its fraction must fall where the networks have learned something new.
        vectors = compute_vectors(data, [history.network for history in fit.histories], self.run.device)
        probe_scores = fit.probe.compute_scores(dataset.rows, vectors)
        network_scores = trained.compute_validation_scores()
        fraction = choose_probe_fraction(probe_scores, network_scores, labels, plan.split_type, fit.probe_fraction)
        return replace(fit, probe_fraction=fraction)
