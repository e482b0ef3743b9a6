"""Searches a model's settings with Optuna, on held-out folds of its training rows."""

import importlib.util
import math
import os
from dataclasses import dataclass
from time import monotonic

import polars as pl
from numpy.typing import ArrayLike
from sklearn.base import clone

from tabseq.errors import InputError
from tabseq.estimators.encoder import SequenceEncoder
from tabseq.estimators.pretrained import copy_pretrained
from tabseq.estimators.sequence_model import SequenceModel
from tabseq.estimators.training_run import TrainingRun
from tabseq.evaluation.search_space import TunedSettings, apply_settings, extract_settings
from tabseq.evaluation.study_key import compute_study_key
from tabseq.forking import make_fork_safe
from tabseq.io.frames import Frame
from tabseq.sequences.labelled_rows import LabelledSubset
from tabseq.settings import Network
from tabseq.training.growth import grow_encoders

TRIAL_FOLD_COUNT = 2  # how many of the model's folds each trial trains and is scored on

type TunableModel = SequenceEncoder | SequenceModel


@dataclass(frozen=True)
class Tuning:
    """The result of `tune`."""

    model: TunableModel  # an unfitted copy, with the best settings
    settings: TunedSettings
    loss: float
    table: pl.DataFrame  # a row for each trial, with a null loss if it was pruned; the first has the model's settings

    def __repr__(self) -> str:
        losses = self.table["loss"].drop_nulls()
        options = " ".join(f"--set {name}={value}" for name, value in self.settings.items())
        return (
            f"{len(self.table)} trials, {len(losses)} completed. Held-out loss: {self.loss:.4g}, from {losses[0]:.4g} "
            f"with the model's own settings.\n{options}"
        )


@make_fork_safe
def tune(
    model: TunableModel,
    X: Frame,
    y: ArrayLike,
    *,
    trials: int = 30,
    max_seconds: float | None = None,
    study: str | os.PathLike | None = None,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> Tuning:
    """Search the cell, units, layers, dropout, window and learning rate. Pass training rows only.

    Args:
        model: A `SequenceEncoder`, `SequenceClassifier` or `SequenceRegressor`. It is not modified.
        trials: The total number of trials, including those already in `study`.
        max_seconds: A time budget for this call. The first trial, with the model's own settings, always completes.
        study: A file that records each trial. The search resumes from it, if the data and `model` are the same.
    """
    network = _check_arguments(model, y)
    from tabseq.evaluation.study import has_completed_trial, list_finished_trials, open_study, tabulate_trials
    from tabseq.evaluation.trials import TrialObjective

    deadline = monotonic() + (math.inf if max_seconds is None else max_seconds)
    local_model = clone(model).set_params(ray_workers=None)  # trials run on this machine
    run = TrainingRun(local_model, fold_count=TRIAL_FOLD_COUNT - 1)
    seeds = [run.seed, *run.fold_seeds]  # there is no self-supervised network, so the folds use every seed
    labelled = LabelledSubset.from_arguments(X, y, sample_weight, groups)
    if model.pretrained is not None:  # a study is keyed by its contents, not by its path
        local_model.pretrained = copy_pretrained(model.pretrained)
    pretrained = local_model.open_pretrained(network)
    preprocessors = [history.preprocessor for history in pretrained]
    data = local_model.read_training_data(labelled.X, labelled.y, labelled.sample_weight, pretrained=preprocessors)
    encoders = grow_encoders([history.network for history in pretrained], data)
    key = compute_study_key(local_model, data, data.rows.read_entity_groups(labelled.groups)) if study else {}
    search = open_study(study, key, seed=run.seed // 2)
    plan = run.plan_validation(data, model.split, labelled.groups, model.horizon)
    cross_fit = run.prepare_cross_fit(data, run.load_steps(data), plan)
    objective = TrialObjective(cross_fit, network, encoders, local_model, seeds, deadline)

    if not has_completed_trial(search):
        search.enqueue_trial(extract_settings(network, model.training))
        search.optimize(objective, n_trials=1)
    while len(list_finished_trials(search)) < trials and monotonic() < deadline:
        search.optimize(objective, n_trials=1)

    best_settings = {name: _round_setting(value) for name, value in search.best_params.items()}
    best_network, best_training = apply_settings(best_settings, network, model.training)
    tuned_model = clone(model).set_params(network=best_network, training=best_training)
    return Tuning(tuned_model, best_settings, search.best_value, tabulate_trials(search))


def _check_arguments(model: object, y: ArrayLike | None) -> Network:
    """Returns the model's network settings."""
    class_name = type(model).__name__
    if not isinstance(model, SequenceEncoder | SequenceModel):
        raise InputError(f"tune takes an encoder, a classifier or a regressor, but model is a {class_name}.")
    if model.network is None:
        raise InputError(f"tune searches a network's settings, but this {class_name} has network={model.network}.")
    if y is None:
        raise InputError(f"tune scores a {class_name} on labels, but y={y}. Pass a label for each row of X.")
    if not importlib.util.find_spec("optuna"):
        raise InputError(f"Tuning a {class_name} needs the package optuna. Install it, or tabseq's tune extra.")
    return model.network


def _round_setting(value: str | int | float) -> str | int | float:
    """To four significant digits."""
    return float(f"{value:.4g}") if isinstance(value, float) else value
