"""An estimator's constructor arguments as a spec. They are public, so they keep their names."""

import numbers
from collections.abc import Callable, Mapping
from typing import Any

from tabseq.io.events import Events, Logs, get_named_logs
from tabseq.io.list_arguments import is_list_like, list_column_names, list_values
from tabseq.persistence.spec import Spec, to_optional_spec
from tabseq.preprocess.imputation_rules import rules_from_spec, rules_to_spec
from tabseq.sequences.cutoffs import cutoff_from_spec, cutoff_to_spec
from tabseq.settings import Network, Training

MACHINE_PARAMETERS = ("device", "checkpoint", "ray_workers")  # these belong to the machine, not to the model


def _logs_to_spec(events: Logs) -> list[Spec]:
    """In the dict's order, as its first key assigns folds."""
    logs = get_named_logs(events)
    return [{"name": name, "events": logs[name].to_spec()} for name in (logs if isinstance(events, Events) else events)]


def _logs_from_spec(specs: list[Spec]) -> Logs:
    logs = {spec["name"]: Events.from_spec(spec["events"]) for spec in specs}
    return logs.get("", logs)


def _names_to_spec(names: object) -> str | list[str]:
    return names if isinstance(names, str) else list_column_names(names)


def _values_to_spec(values: object) -> object:
    return list_values(values) if is_list_like(values) else values


def _class_weight_to_spec(class_weight: object) -> object:
    """JSON would convert labels that are keys to text."""
    if not isinstance(class_weight, Mapping):
        return class_weight
    return [{"label": label, "weight": weight} for label, weight in class_weight.items()]


def _class_weight_from_spec(spec: object) -> object:
    return {item["label"]: item["weight"] for item in spec} if isinstance(spec, list) else spec


_WRITERS: dict[str, Callable[[Any], object]] = {
    "events": _logs_to_spec,
    "cutoff": cutoff_to_spec,
    "columns": _names_to_spec,
    "known": _names_to_spec,
    "windows": _values_to_spec,
    "half_lives": _values_to_spec,
    "features": _values_to_spec,
    "class_weight": _class_weight_to_spec,
    "model_params": lambda params: None if params is None else dict(params),
    "rules": rules_to_spec,
    "network": to_optional_spec,
    "training": to_optional_spec,
    "random_state": lambda seed: seed if isinstance(seed, numbers.Integral) else None,
}
_READERS: dict[str, Callable[[Any], object]] = {
    "events": _logs_from_spec,
    "cutoff": cutoff_from_spec,
    "class_weight": _class_weight_from_spec,
    "rules": rules_from_spec,
    "network": lambda spec: spec and Network.from_spec(spec),
    "training": Training.from_spec,
}


def parameters_to_spec(parameters: dict[str, object]) -> Spec:
    return {
        name: _WRITERS[name](value) if name in _WRITERS else value
        for name, value in parameters.items()
        if name not in MACHINE_PARAMETERS
    }


def parameters_from_spec(spec: Spec) -> dict[str, object]:
    return {name: _READERS[name](value) if name in _READERS else value for name, value in spec.items()}
