"""Reads `model_params=`: the user's parameters for a built-in booster, under any of the library's aliases."""

import difflib
import math
import numbers
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from tabseq.ensemble.member import ROUNDS_PER_STAGE
from tabseq.errors import InputError

MAX_ROUNDS = 1500
LIBRARY_ROUND_COUNT = 100  # the default of both libraries, which applies if early stopping is disabled
REFERENCE_LEARNING_RATE = 0.05  # the one that MAX_ROUNDS and the stopping rule are meant for
MAX_STAGE_FACTOR = 20

# The parameters that tabseq applies itself, by LightGBM's main names.
ROUND_COUNT = "num_iterations"
EARLY_STOPPING_ROUNDS = "early_stopping_round"

type BoosterParams = dict[str, Any]

# By the end of the error message, the main names that either library has for parameters that are refused.
_REFUSED_NAMES = {
    "The objective follows from y, and from a regressor's loss= and quantile=.": (
        *("objective", "num_class", "base_score", "boost_from_average", "sigmoid", "alpha"),
        *("quantile_alpha", "tweedie_variance_power"),
    ),
    "Early stopping uses the model's own loss.": ("metric", "eval_metric", "first_metric_only"),
    "Use the classifier's class_weight=.": ("class_weight", "scale_pos_weight", "is_unbalance"),
    "It refers to column positions, and tabseq builds the booster's table itself.": (
        *("monotone_constraints", "interaction_constraints", "categorical_feature", "ignore_column"),
        *("feature_contri", "max_bin_by_feature", "forcedsplits_filename", "forcedbins_filename"),
        *("cegb_penalty_feature_lazy", "cegb_penalty_feature_coupled", "feature_types", "feature_weights"),
    ),
}


@dataclass(frozen=True)
class ParamNames:
    """One library's parameters."""

    library: str
    main_names: Mapping[str, str]  # by alias
    supported_names: Collection[str]  # main names

    def resolve_name(self, name: str) -> str:
        main_name = self.main_names.get(name, name)
        if main_name in self.supported_names:
            return main_name
        for reason, refused_names in _REFUSED_NAMES.items():
            if main_name in refused_names:
                raise InputError(f"model_params can't set {name!r}. {reason}")
        aliases = [alias for alias, main in self.main_names.items() if main in self.supported_names]
        matches = difflib.get_close_matches(str(name), [*self.supported_names, *aliases], n=1, cutoff=0.8)
        remedy = f"Did you mean {matches[0]!r}?" if matches else "Remove it, or pass a configured estimator as model=."
        raise InputError(f"model_params has {name!r}, which is not a supported parameter of {self.library}. {remedy}")

    def resolve_aliases(self, model_params: object) -> BoosterParams:
        """The values by main name. A value of None selects the default, as in the libraries' estimators."""
        if not isinstance(model_params, Mapping):
            raise InputError(f"model_params={model_params!r} must be a dict of {self.library}'s parameters.")
        params: BoosterParams = {}
        for name, given_value in model_params.items():
            if given_value is None:
                continue
            main_name = self.resolve_name(name)
            value = given_value.item() if isinstance(given_value, np.generic) else given_value
            if not isinstance(value, str | int | float):
                raise InputError(f"model_params has {name}={value!r}, which must be a number, a boolean or a string.")
            if params.setdefault(main_name, value) != value:
                raise InputError(
                    f"model_params has {name}={value!r}, and {params[main_name]!r} for an alias of it. Remove one."
                )
        return params


@dataclass(frozen=True)
class BoostingSchedule:
    max_rounds: int = MAX_ROUNDS
    rounds_per_stage: int = ROUNDS_PER_STAGE
    stops_early: bool = True  # otherwise, exactly `max_rounds` are trained
    early_stopping_stages: int | None = None  # None for the stopping rule's default

    @classmethod
    def from_params(cls, params: BoosterParams) -> Self:
        """As in the libraries, a round count is exact unless early stopping is requested too."""
        round_count = _get_count(params, ROUND_COUNT, "the number of trees", minimum=1)
        stopping_rounds = _get_count(params, EARLY_STOPPING_ROUNDS, "the early stopping rounds", minimum=0)
        if stopping_rounds == 0 or (round_count and stopping_rounds is None):
            return cls(round_count or LIBRARY_ROUND_COUNT, stops_early=False)
        learning_rate = params.get("learning_rate", REFERENCE_LEARNING_RATE)
        if not isinstance(learning_rate, int | float) or not 0 < learning_rate < math.inf:
            raise InputError(f"model_params has a learning rate of {learning_rate!r}. It must be a positive number.")
        # The stopping rule counts stages, so a stage makes about the same progress at any learning rate.
        stage_factor = min(REFERENCE_LEARNING_RATE / learning_rate, MAX_STAGE_FACTOR)
        rounds_per_stage = math.ceil(ROUNDS_PER_STAGE * stage_factor)
        return cls(
            max_rounds=round_count or round(MAX_ROUNDS * max(stage_factor, 1)),
            rounds_per_stage=rounds_per_stage,
            early_stopping_stages=stopping_rounds and math.ceil(stopping_rounds / rounds_per_stage),
        )


def _get_count(params: BoosterParams, name: str, description: str, minimum: int) -> int | None:
    value = params.get(name)
    if value is None:
        return None
    if not isinstance(value, numbers.Real) or value is True or value % 1 or value < minimum:
        raise InputError(f"model_params has {value!r} for {description}. It must be an integer of {minimum} or more.")
    return int(float(value))


@dataclass(frozen=True)
class BoosterOverrides:
    library_params: BoosterParams = field(default_factory=dict)  # by main name; they replace tabseq's defaults
    schedule: BoostingSchedule = BoostingSchedule()

    @classmethod
    def from_params(cls, params: BoosterParams) -> Self:
        """`params` has main names."""
        names = params.keys() - {ROUND_COUNT, EARLY_STOPPING_ROUNDS}
        return cls({name: params[name] for name in sorted(names)}, BoostingSchedule.from_params(params))
