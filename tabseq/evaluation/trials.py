"""One trial of `tune`: trains the first folds' networks, and scores them. This module needs the tune extra."""

import math
from dataclasses import dataclass, replace
from functools import partial
from time import monotonic

import numpy as np
import optuna

from tabseq.estimators.training_run import TrainingParameters
from tabseq.evaluation.search_space import apply_settings, suggest_settings
from tabseq.evaluation.study import has_completed_trial
from tabseq.inference.networks import NetworkRecurrence
from tabseq.nn.models.self_supervised import SelfSupervisedEncoder
from tabseq.nn.models.supervised import SupervisedNet
from tabseq.sequences.blocks import NETWORK_SCORES
from tabseq.sequences.recurrence import compute_row_outputs
from tabseq.sequences.training_data import attach_related_outputs
from tabseq.settings import Network, Training
from tabseq.training.cross_fitting import CrossFitData
from tabseq.training.job import EvaluationRecord
from tabseq.training.loop import train_job
from tabseq.training.runner import create_task_runner


@dataclass(frozen=True)
class TrialObjective:
    """The function that Optuna minimizes."""

    cross_fit: CrossFitData
    network: Network  # the model's own settings
    encoders: list[SelfSupervisedEncoder]  # the pretrained one of each history, if any
    parameters: TrainingParameters
    seeds: list[int]  # one for each fold that a trial trains
    deadline: float  # on the monotonic clock

    def __call__(self, trial: optuna.Trial) -> float:
        has_grid = any(column.grid_cell for column in self.cross_fit.lags.schema.columns)
        suggested = suggest_settings(trial, has_grid, is_pretrained=bool(self.encoders))
        settings, training = apply_settings(suggested, self.network, self.parameters.training)
        networks = [
            self.cross_fit.create_network(fold, settings, seed, self.encoders) for fold, seed in enumerate(self.seeds)
        ]
        deadline = self.deadline if has_completed_trial(trial.study) else math.inf  # a study needs one result
        self._train_networks(trial, networks, training, max_seconds=deadline - monotonic())
        if monotonic() > deadline:
            raise optuna.TrialPruned
        loss = self._compute_out_of_fold_loss(networks)
        self.parameters.print_message(f"trial {trial.number + 1}: held-out loss {loss:.4g}.")
        return loss

    def _train_networks(
        self, trial: optuna.Trial, networks: list[SupervisedNet], training: Training, max_seconds: float
    ) -> None:
        tasks = {}
        for fold, network in enumerate(networks):
            job = self.cross_fit.create_job(fold, network, training, self.seeds[fold])
            callback = partial(_report_and_prune, trial) if fold == 0 else None  # a trial has one loss curve
            tasks[f"trial {trial.number + 1}.{fold + 1}"] = partial(train_job, job, on_evaluation=callback)
        create_task_runner(self.cross_fit.device).run_within_budget(tasks, max_seconds, self.parameters.verbose)

    def _compute_out_of_fold_loss(self, networks: list[SupervisedNet]) -> float:
        """From full histories, as in prediction. The validation losses of training depend on the window."""
        cross_fit = self.cross_fit
        fold_ensemble = replace(
            cross_fit.fold_ensemble, anchors=cross_fit.fold_ensemble.anchors[: len(networks)], networks=networks
        )
        lags = cross_fit.lags
        first, *related = [
            NetworkRecurrence(history.schema, None, fold_ensemble, history if index else lags, cross_fit.device, index)
            for index, history in enumerate(lags.histories)
        ]
        dataset = attach_related_outputs(cross_fit.dataset, cross_fit.related_data, related)
        has_network = fold_ensemble.folds.assign_rows(dataset.rows) < len(networks)
        row_indices = np.flatnonzero(has_network & (cross_fit.labels.weights > 0))
        scores = compute_row_outputs(dataset.steps, dataset.rows[row_indices], first)[NETWORK_SCORES]
        labels = cross_fit.labels[row_indices]
        return labels.compute_mean_loss(scores)


def _report_and_prune(trial: optuna.Trial, records: list[EvaluationRecord]) -> None:
    trial.report(min(record.held_out_loss for record in records), step=len(records))
    if trial.should_prune():
        raise optuna.TrialPruned
