"""Turns `model=` into learners."""

import importlib.util
import numbers
from collections.abc import Mapping
from functools import partial

import numpy as np
from lightgbm.basic import LightGBMError
from sklearn.base import BaseEstimator

from tabseq.ensemble.booster_params import BoosterOverrides, BoostingSchedule
from tabseq.ensemble.booster_training import LARGE_ROW_COUNT, NO_OVERRIDES, BoosterTrainer
from tabseq.ensemble.lightgbm_member import LightGBMTrainer
from tabseq.ensemble.member import ConstantMember, FoldData, Learner, Member, MemberInputs, SingleFitTrainer
from tabseq.ensemble.sklearn_member import SklearnMember
from tabseq.ensemble.xgboost_member import XGBoostTrainer
from tabseq.errors import InputError
from tabseq.parallel import TaskRunner
from tabseq.persistence.spec import Spec
from tabseq.preprocess.labels import Labels
from tabseq.preprocess.target import Target

BOOSTERS: dict[str, type[BoosterTrainer]] = {"lightgbm": LightGBMTrainer, "xgboost": XGBoostTrainer}
TRIAL_ROW_COUNT = 200


def create_learners(
    model: str | BaseEstimator,
    is_classifier: bool,
    row_count: int,
    width: int | None = None,
    model_params: Mapping[str, object] | None = None,
) -> list[Learner]:
    """On a small table a booster is fitted twice, with random and with greedy splits, since their errors differ."""
    if width is not None and (isinstance(model, str) or not isinstance(width, numbers.Integral) or width < 1):
        raise InputError(
            f"width={width!r} must be 1 or more, and is for a scikit-learn model=. Boosters take every column."
        )
    if isinstance(model, str) and model in BOOSTERS:
        if not importlib.util.find_spec(model):
            raise InputError(f"model={model!r} needs the package {model}. Install it, or tabseq's {model} extra.")
        trainer_class = BOOSTERS[model]
        overrides = NO_OVERRIDES if model_params is None else _read_overrides(trainer_class, model_params)
        stopping_stages = overrides.schedule.early_stopping_stages
        create_trainer = partial(trainer_class, overrides=overrides)
        random_learner = Learner(
            f"{model}, random splits", partial(create_trainer, True), stopping_stages, default_weight=2
        )
        greedy_learner = Learner(model, partial(create_trainer, False), stopping_stages)
        return [random_learner, greedy_learner] if row_count < LARGE_ROW_COUNT else [greedy_learner]
    methods = ("predict_proba", "decision_function") if is_classifier else ("predict",)
    if not any(hasattr(model, method) for method in methods):
        estimator_type = "classifier" if is_classifier else "regressor"
        raise InputError(f"model={model!r} must be 'lightgbm', 'xgboost' or a scikit-learn {estimator_type}.")
    name = type(model).__name__
    if model_params:
        raise InputError(f"model_params={model_params!r} is for 'lightgbm' and 'xgboost'. Set them on model={name}().")
    return [Learner(name, partial(SingleFitTrainer, partial(SklearnMember.fit, model, width)))]


def _read_overrides(trainer_class: type[BoosterTrainer], model_params: Mapping[str, object]) -> BoosterOverrides:
    """One trial round lets the library refuse an invalid value before the networks are trained."""
    names = trainer_class.param_names
    overrides = BoosterOverrides.from_params(names.resolve_aliases(model_params))
    trial_overrides = BoosterOverrides(overrides.library_params, BoostingSchedule(max_rounds=1))
    try:
        trainer = trainer_class(False, _create_trial_data(), trial_overrides)
        TaskRunner(1).run_within_budget({"trial": partial(trainer.create_member, 1)}, None, verbose=False)
    except (LightGBMError, ValueError, TypeError) as error:  # XGBoost's error is a ValueError
        reason = str(error).partition("Stack trace")[0].strip()
        raise InputError(f"{names.library} refuses model_params={model_params!r}: {reason}") from None
    return overrides


def _create_trial_data() -> FoldData:
    y = np.linspace(0, 1, TRIAL_ROW_COUNT)
    offsets = np.zeros((TRIAL_ROW_COUNT, 1))
    inputs = MemberInputs(y[:, None].astype(np.float32), offsets, offsets)
    train_mask = np.ones(TRIAL_ROW_COUNT, bool)
    return FoldData(inputs, Labels(Target(None), y, np.ones_like(y)), [], train_mask, ~train_mask, seed=0)


def member_from_spec(spec: Spec) -> Member:
    if spec["type"] == "constant":
        return ConstantMember.from_spec(spec)
    return BOOSTERS[spec["type"]].member_class.from_spec(spec)
