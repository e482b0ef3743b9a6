"""Creates unfitted estimators from the options."""

import json
from collections.abc import Callable
from typing import Any

from tabseq.cli.inputs import get_cutoff
from tabseq.cli.option_groups import RowOptions, TableOptions, TrainingOptions
from tabseq.errors import InputError
from tabseq.estimators.base import Estimator
from tabseq.io.durations import parse_duration
from tabseq.io.events import Logs
from tabseq.settings import Network, Training

# By setting, the estimator's parameter that holds it.
_SETTING_GROUPS = dict.fromkeys(vars(Network()), "network") | dict.fromkeys(vars(Training()), "training")


def parse_setting_value(text: str) -> Any:
    try:
        return json.loads(text.lower())
    except ValueError:
        return text


def _parse_settings(assignments: list[str]) -> dict[str, object]:
    """Each `--set NAME=VALUE` as an argument of `set_params`."""
    parameters = {}
    for assignment in assignments:
        name, _, text = assignment.partition("=")
        name = name.replace("-", "_")
        if name not in _SETTING_GROUPS:
            raise InputError(
                f"--set takes NAME=VALUE, and there is no setting {name!r}. Use {', '.join(_SETTING_GROUPS)}."
            )
        parameters[f"{_SETTING_GROUPS[name]}__{name}"] = parse_setting_value(text)
    return parameters


def create_model[Model: Estimator](
    options: TrainingOptions, model_type: Callable[..., Model], **arguments: object
) -> Model:
    if isinstance(options, TableOptions):
        arguments |= {"checkpoint": options.checkpoint, "ray_workers": options.ray_workers}
    model = model_type(
        random_state=options.random_state,
        device=options.device,
        max_seconds=options.max_seconds,
        verbose=not options.quiet,
        **arguments,
    )
    return model.set_params(**_parse_settings(options.set or []))


def create_row_model[Model: Estimator](
    options: RowOptions, model_type: Callable[..., Model], events: Logs, **arguments: object
) -> Model:
    horizon = parse_duration(options.horizon, "horizon")
    cutoff = get_cutoff(options)
    return create_model(
        options,
        model_type,
        events=events,
        cutoff=cutoff,
        horizon=horizon,
        split=options.split,
        pretrained=options.pretrained,
        **arguments,
    )
