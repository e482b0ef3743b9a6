"""Trains the supervised networks of a fit, as its validation plan asks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tabseq.estimators.training_run import LossHistory, TrainingRun
from tabseq.nn.batch import Batch
from tabseq.nn.models.self_supervised import SelfSupervisedEncoder
from tabseq.sequences.training_data import TrainingData
from tabseq.settings import Network
from tabseq.training.cross_fitting import CrossFitData
from tabseq.training.fold_scores import compute_fold_scores
from tabseq.training.job import TrainingJob
from tabseq.training.refit import choose_pilot_settings, create_refit_jobs, include_all_rows, share_pilots
from tabseq.validation.plan import ValidationPlan

PILOT_BUDGET_FRACTION = 0.6

type Jobs = Mapping[str, TrainingJob]


@dataclass(frozen=True)
class TrainedFolds:
    cross_fit: CrossFitData  # has the final networks
    history: LossHistory  # of the networks that stopped early
    compute_validation_scores: Callable[[], np.ndarray]  # raw, of shape (row, output); NaN outside the validation rows


@dataclass(frozen=True)
class FoldTrainer:
    """Its methods train `other_jobs` at the same time."""

    run: TrainingRun
    plan: ValidationPlan
    budget_fraction: float = 1  # of `max_seconds`
    consolidation: float | None = None
    shares_pilots: bool = (
        False  # halves their cost, but a fold's labels then take part in choosing its network's length
    )

    def train_folds(
        self,
        data: TrainingData,
        steps: Batch,
        network: Network,
        encoders: Sequence[SelfSupervisedEncoder],
        other_jobs: Jobs,
    ) -> TrainedFolds:
        """Train new networks, whose backbones start from those of the histories' `encoders` if there are any."""
        initialize = partial(
            CrossFitData.initialize_networks, settings=network, seeds=self.run.fold_seeds, encoders=encoders
        )
        return self._train_networks(self.run.prepare_cross_fit(data, steps, self.plan), initialize, other_jobs)

    def continue_folds(self, cross_fit: CrossFitData, other_jobs: Jobs) -> TrainedFolds:
        """Train copies of the networks of `cross_fit`."""
        return self._train_networks(cross_fit, CrossFitData.copy_networks, other_jobs)

    def _train_networks(
        self, untrained: CrossFitData, initialize: Callable[[CrossFitData], CrossFitData], other_jobs: Jobs
    ) -> TrainedFolds:
        run = self.run
        settings = run.parameters.training
        window = settings.window
        weights = untrained.labels.weights
        forward_split = self.plan.split_forward(untrained.dataset.rows, weights)
        if forward_split is None:
            cross_fit = initialize(untrained)
            jobs = self._set_consolidation(cross_fit.create_jobs(settings, run.fold_seeds))
            history = run.train_jobs({**other_jobs, **jobs}, self.budget_fraction)
            return TrainedFolds(cross_fit, history, partial(compute_fold_scores, cross_fit, weights > 0, window))

        pilots = initialize(share_pilots(untrained, self.plan) if self.shares_pilots else untrained)
        pilot_jobs = self._set_consolidation(pilots.create_jobs(choose_pilot_settings(settings), run.fold_seeds))
        history = run.train_jobs({**other_jobs, **pilot_jobs}, self.budget_fraction * PILOT_BUDGET_FRACTION)
        final = initialize(include_all_rows(untrained))
        refit_jobs = self._set_consolidation(create_refit_jobs(final, history, settings, run.fold_seeds))
        run.train_jobs(refit_jobs, self.budget_fraction * (1 - PILOT_BUDGET_FRACTION))
        # With folds by entity, only the pilots have not trained on the validation period.
        forward = pilots if self.plan.folds.split_type == "entity" else final
        return TrainedFolds(final, history, partial(compute_fold_scores, forward, forward_split.validation, window))

    def _set_consolidation(self, jobs: Jobs) -> dict[str, TrainingJob]:
        return {name: replace(job, consolidation=self.consolidation) for name, job in jobs.items()}
