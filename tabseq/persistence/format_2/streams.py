"""Upgrades a format 2 stream state."""

import hashlib
import json
from collections.abc import Iterator

import numpy as np

from tabseq.persistence.format_2.networks import upgrade_network_state_name
from tabseq.persistence.spec import Spec

_STATE_NAMES = {
    "lags.": "lags.channels",
    "levels": "lags.categories",
    "time": "networks.last_time",
    "runs": "repeat_runs",
    "closed.time": "closed.time",
    "closed.order": "closed.order",
}
_HEADER_SIZE = 7  # of a lag accumulator
_MOMENT_COUNT = 8  # for each half-life; the first two are the weight and the mean
_SHARED_PREFIX = "lags.same."
_MAX_SHARED_VALUES = 4
_EVENT_FIELDS = {"values": "numbers", "letters": "text_bytes"}
_FINGERPRINTED_ATTRIBUTES = ("reader_", "lags_", "summariser_", "scorers_", "net_")


def upgrade_stream_state(old: Spec) -> Spec:
    arrays: list[Spec] = [
        {"name": _upgrade_state_name(name), "values": _append_sums(values) if name.startswith("lags.") else values}
        for name, values in old["arrays"].items()
        if _is_state(name, values)
    ]
    pairs = [_list_pairs(array, old) for array in arrays if array["name"].startswith(_SHARED_PREFIX)]
    arrays = [array for array in arrays if not array["name"].startswith(_SHARED_PREFIX)]
    open_events = {_EVENT_FIELDS.get(name, name): values for name, values in old["events"].items()}
    open_events["rare_hashes"] = np.empty((len(open_events["time"]), 0), np.int64)
    open_events["raw_values"] = np.empty((len(open_events["time"]), 0))
    return {
        "type": "stream_state",
        "model_fingerprint": old["model"],
        "idle": old["idle"],
        "batch_ids": [],
        "histories": [
            {
                "has_daily_visibility": False,
                "entity_ids": old["ids"],
                "arrays": arrays,
                "pairs": pairs,
                "buffers": [],
                "open_events": open_events,
                "histograms": [],
            }
        ],
    }


def _append_sums(accumulators: np.ndarray) -> np.ndarray:
    """Each half-life's moments now end with their sum. `accumulators` has shape (entity, channel, field)."""
    starts = np.arange(_HEADER_SIZE, accumulators.shape[2], _MOMENT_COUNT)
    sums = accumulators[..., starts] * accumulators[..., starts + 1]
    return np.insert(accumulators, starts + _MOMENT_COUNT, sums, axis=2)


def _list_pairs(array: Spec, old: Spec) -> Spec:
    """The (entity, category) pairs with an event. The array's values have shape (entity, category * channel, field)."""
    # A whole history has channels for the event count, each value, the gap and each category column.
    value_count = old["arrays"]["lags."].shape[1] - 2 - old["events"]["codes"].shape[1]
    channel_count = 1 + min(value_count, _MAX_SHARED_VALUES)
    entity_count, accumulator_count, field_count = array["values"].shape
    category_count = accumulator_count // channel_count
    accumulators = array["values"].reshape(entity_count, category_count, channel_count * field_count)
    entities, category_indices = np.nonzero(accumulators[..., 0])  # whether the event count has a value
    return {
        "name": array["name"],
        "entity": entities,
        "keys": category_indices + 1,
        "values": accumulators[entities, category_indices],
    }


def _is_state(name: str, values: np.ndarray) -> bool:
    counts_no_category = name == "levels" and values.shape[1] == 1
    return not counts_no_category and name not in ("open.first", "open.count")


def _upgrade_state_name(name: str) -> str:
    if name in _STATE_NAMES:
        return _STATE_NAMES[name]
    prefix, _, suffix = name.partition(".")
    if prefix == "lags":
        return _SHARED_PREFIX + suffix
    if prefix.isdigit():
        return f"network{prefix}.{upgrade_network_state_name(suffix)}"
    return f"network0.{upgrade_network_state_name(name)}"  # a detector's


def compute_format_2_fingerprint(old_model: Spec) -> str:
    """The hash by which format 2 stream states refer to this model."""
    fitted = old_model["fitted"]
    digest = hashlib.sha256(old_model["class"].encode())
    for array in _walk_arrays([fitted.get(name) for name in _FINGERPRINTED_ATTRIBUTES], set()):
        digest.update(array.tobytes())
    for vocabulary in fitted["reader_"]["schema"]["vocabularies"].values():
        digest.update(json.dumps(vocabulary["levels"].to_list()).encode())
    return digest.hexdigest()


def _walk_arrays(value: object, visited_ids: set[int]) -> Iterator[np.ndarray]:
    """Depth first, visiting a shared object once."""
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _walk_arrays(item, visited_ids)
    elif isinstance(value, dict) and id(value) not in visited_ids:
        visited_ids.add(id(value))
        yield from _walk_arrays(list(value.values()), visited_ids)
