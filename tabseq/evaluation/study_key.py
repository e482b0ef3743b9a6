"""Identifies the objective of a study, so that a resumed one never reuses the trials of another."""

import dataclasses
from collections.abc import Mapping

import numpy as np
from sklearn.base import BaseEstimator

from tabseq.estimators.base import Estimator
from tabseq.io.list_arguments import is_list_like, list_values
from tabseq.persistence.spec import hash_spec
from tabseq.preprocess.schema import Schema
from tabseq.sequences.cutoffs import unwrap_cutoff
from tabseq.sequences.steps import Steps
from tabseq.sequences.training_data import TrainingData
from tabseq.version import __version__

type StudyKey = dict[str, str]  # a digest of each part of the objective, by the name that an error message gives it

# `events` is identified by its contents. The others can't change the loss of a completed trial.
IGNORED_PARAMETERS = ("events", "prefix", "device", "max_seconds", "checkpoint", "ray_workers", "verbose")


def compute_study_key(model: BaseEstimator, data: TrainingData, entity_groups: np.ndarray | None) -> StudyKey:
    """The key is independent of the row order of X and of the log."""
    assert data.labels is not None
    rows = data.rows
    parameters = {name: value for name, value in model.get_params(deep=False).items() if name not in IGNORED_PARAMETERS}
    related_keys = [item.dataset.rows.restore_order(item.dataset.rows.hash_keys()) for item in data.related]
    schemas = [preprocessor.schema for preprocessor in data.preprocessors]
    steps = [data.dataset.steps, *(item.dataset.steps for item in data.related)]
    parts = {
        "tabseq version": __version__,
        "estimator type": type(model).__name__,
        **{name: _describe_value(unwrap_cutoff(value)) for name, value in parameters.items()},
        "events": list(map(_describe_events, schemas, steps)),
        "X": [rows.entity_hashes, rows.entity, rows.cutoff, rows.order, rows.static, *related_keys],
        "y": [data.labels.target.to_spec(), data.labels.y],
        "sample_weight": data.labels.weights.astype(np.float32),  # their normalization rounds by row order
        "groups": entity_groups,
    }
    return {name: hash_spec({"value": value}) for name, value in parts.items()}


def _describe_events(schema: Schema, steps: Steps) -> list[object]:
    """Simultaneous events are in the log's row order, so they are sorted by their contents."""
    values = steps.expand_event_values(len(schema.number_names))
    text_bytes = steps.text_bytes.reshape(len(values), -1)
    contents = [values, steps.event_codes, steps.rare_hashes, text_bytes]
    order = np.lexsort([*(column for array in contents for column in array.T), steps.list_event_steps()])
    step_keys = [steps.entity, steps.time, steps.order, steps.event_counts]
    return [schema.to_spec(), step_keys, [array[order] for array in contents]]


def _describe_value(value: object) -> object:
    """Nested lists of strings that are the same in every process."""
    if isinstance(value, type) or (callable(value) and hasattr(value, "__qualname__")):
        return f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, Estimator):  # a pretrained encoder
        return value.compute_fingerprint()
    if hasattr(value, "get_params"):
        return [_describe_value(type(value)), _describe_value(value.get_params(deep=False))]
    if dataclasses.is_dataclass(value):
        return _describe_value(vars(value))
    if isinstance(value, Mapping):
        return [[_describe_value(key), _describe_value(value[key])] for key in sorted(value, key=str)]
    if is_list_like(value):
        return [_describe_value(item) for item in list_values(value)]
    text = str(value)
    return _describe_value(type(value)) if " at 0x" in text else text  # such as a RandomState's address
