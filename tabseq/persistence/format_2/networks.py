"""Upgrades the networks of format 2, which saved no constants. The values that they were trained with are here."""

import re
from collections.abc import Callable

import numpy as np

from tabseq.persistence.spec import Spec

_BACKBONE_CONFIG = {
    "memory_decay": 0.99609375,
    "log_gap_center": 0.7,
    "log_count_center": 1.0,
    "readout": {"attention_sharpness": 5.0, "max_offset": 2.0},
    "char_encoder": {"embedding_width": 16, "units": 32},
    "has_running_means": False,
    "running_means": {
        "slow_decay": 0.0,
        "fast_decay": 0.0,
        "slow_prior_count": 0.0,
        "fast_prior_count": 0.0,
        "category_counts": [],
    },
}
_CATEGORY_HEAD_CONFIG = {"max_candidates": 256, "min_probability": 1e-7}
_SELF_SUPERVISED_CONFIG = {
    "horizons": [8, 1, 48],
    "max_trait_width": 56,
    "time_horizons": [],
    "embedding_multiplier": 2,
    "hidden_multiplier": 2,
    "backbone": _BACKBONE_CONFIG,
}
_SUPERVISED_CONFIG = {"static_gain": 4.0, "lag_head_fraction": 0.65, "backbone": _BACKBONE_CONFIG}
_IMPUTATION_CONFIG = {
    "local_mean_radii": [3, 9],
    "local_mean_prior_count": 0.1,
    "unobserved_age": 1e4,
    "recency_scale": 2.0,
    "difference_gain": 2.0,
    "interval_offset": 1.0,
    "hidden_multiplier": 2,
    "category_head": _CATEGORY_HEAD_CONFIG,
    "backbone": _BACKBONE_CONFIG,
}
_ANOMALY_CONFIG = {
    "min_scale": 0.02,
    "surprise_scale_offset": 0.15,
    "min_degrees_of_freedom": 1.0,
    "gap_bin_count": 65,
    "gap_bins_per_doubling": 2,
    "min_gap_probability": 1e-7,
    "likely_gap_probability": 0.01,
    "unobserved_age": 1e4,
    "recency_scale": 2.0,
    "hidden_multiplier": 2,
    "category_head": _CATEGORY_HEAD_CONFIG,
    "backbone": _BACKBONE_CONFIG,
}
_FORECAST_CONFIG = {
    "recent_steps": 24,
    "lead_scales": [1.0, 4.0, 16.0, 64.0],
    "change_gain": 4.0,
    "max_head_weight": 1.1,
    "half_weight_lead_time": 2.0,
    "time_tolerance": 0.01,
    "season_tolerance": 1e-3,
    "unobserved_age": 1e4,
    "hidden_multiplier": 2,
    "backbone": _BACKBONE_CONFIG,
}

_NETWORK_FIELDS = ("units", "embedding", "dropout", "cell", "layers", "readout", "bidirectional", "lookback")

# A weight's name is a path, such as "backbone.tower.layer0.w". These rename its components wherever they occur.
_COMPONENT_NAMES = {
    "tower": "rnn",
    "lookback": "backward_rnn",
    "speller": "char_encoder",
    "letters": "embeddings",
    "log_input_rate": "log_input_decay_rate",
    "w": "input_weight",
    "u": "recurrent_weight",
    "log_rate": "log_decay_rate",
    "w_gain": "input_gain",
    "u_gain": "recurrent_gain",
    "kernel": "input_kernel",
    "trunk": "mlp",
    "first": "input_layer",
    "second": "residual_layer",
    "last": "output_layer",
    "out": "output_layer",
    "numbers": "value_head",
    "levels": "category_head",
    "logits": "output_layers",
}
# By class, these rename the start of a path first.
_PREFIX_NAMES = {
    "Summariser": {
        "traits": "trait_layer",
        "hidden": "hidden_layer",
        "guesses": "output_layer",
        "direct": "skip_layer",
    },
    "Scorer": {
        "static": "static_embeddings",
        "plain": "sequence_head",
        "informed": "lag_head",
        "prior": "output_offset",
        "spread": "output_scale",
    },
    "Filler": {"stretch": "interval_scale", "staleness": "age_penalty"},
    "Watcher": {"gap.0": "gap_head.mlp", "gap.1": "gap_head.output_layer", "log_freedom": "log_degrees_of_freedom"},
    "Projector": {"trunk": "head.mlp", "out": "head.output_layer"},
}
_STATE_NAMES = {
    "memory": "memory",
    "last": "last_value",
    "since": "last_value_age",
    "pooled": "readout",
    "recent": "recent_steps",
    "latest": "last_observation",
    "age": "last_observation_age",
    "begun": "has_steps",
}


def upgrade_network(old: Spec) -> Spec:
    """From `{"class", "arguments", "weights", "importance"}`, whose objects are `{"class": NAME, **fields}`."""
    inputs, *other_arguments, network = old["arguments"]
    prefix_names = _PREFIX_NAMES[old["class"]]
    spec = {
        "inputs": _upgrade_inputs(inputs),
        "network": {name: network[name] for name in _NETWORK_FIELDS},
        **_ARGUMENT_UPGRADES[old["class"]](*other_arguments),
        "weights": _rename_weights(old["weights"], prefix_names),
        "importance": _rename_weights(old["importance"], prefix_names),
    }
    return _add_vector_projection(spec) if old["class"] == "Summariser" else spec


def _add_vector_projection(spec: Spec) -> Spec:
    """The vector was the latent, and then predicted means up to a width of 128."""
    weights = spec["weights"]
    latent_width = len(weights["hidden_layer.weight"])
    trait_width = len(weights["trait_layer.bias"])
    group_widths = {
        "state": latent_width - trait_width - 2,
        "trait": trait_width,
        "event_count": 1,
        "idle_time": 1,
        "forecast": spec["inputs"]["value_count"] + 2,
    }
    candidates = [{"group": group, "index": index} for group, width in group_widths.items() for index in range(width)]
    columns = candidates[: max(latent_width, 128)]
    projection = {
        "vector_weight": np.eye(len(candidates), len(columns), dtype=np.float32),
        "vector_bias": np.zeros(len(columns), np.float32),
    }
    return spec | {"weights": weights | projection, "vector_columns": columns}


def upgrade_network_state_name(name: str) -> str:
    """The new name of an entry of a network's recurrent state."""
    return _upgrade_layer_name(name) or _STATE_NAMES[name]


def _upgrade_layer_name(name: str) -> str | None:
    match = re.fullmatch(r"layer(\d+)", name)
    return f"layer_{match[1]}" if match else None


def _rename_weights(weights: dict[str, np.ndarray], prefix_names: dict[str, str]) -> dict[str, np.ndarray]:
    return {_upgrade_weight_name(name, prefix_names): weight for name, weight in weights.items()}


def _upgrade_weight_name(name: str, prefix_names: dict[str, str]) -> str:
    for old_prefix, new_prefix in prefix_names.items():
        if f"{name}.".startswith(f"{old_prefix}."):
            name = new_prefix + name.removeprefix(old_prefix)
    return ".".join(_upgrade_layer_name(part) or _COMPONENT_NAMES.get(part, part) for part in name.split("."))


def _upgrade_inputs(inputs: Spec) -> Spec:
    grid = None
    if inputs["grid"]:
        grid = dict(zip(("first_column", "height", "width"), inputs["grid"], strict=True))
    return {
        "value_count": inputs["values"],
        "calendar_width": inputs["calendar"],
        "cardinalities": inputs["levels"],
        "text_columns": inputs["texts"],
        "grid": grid,
    }


def _upgrade_supervised_arguments(context: Spec, output_count: int) -> Spec:
    context_sizes = {
        "number_count": context["numbers"],
        "lag_count": context["lags"],
        "category_column_count": context["codes"],
        "total_cardinality": context["levels"],
    }
    return {"config": _SUPERVISED_CONFIG, "context_sizes": context_sizes, "output_count": output_count, "related": []}


def _upgrade_forecast_arguments(outlook: Spec) -> Spec:
    forecast = {
        "target_columns": outlook["targets"],
        "known_value_columns": outlook["known_values"],
        "known_category_columns": outlook["known_levels"],
        "seasons": outlook["seasons"],
    }
    return {"config": _FORECAST_CONFIG, "forecast": forecast}


# By class, the fields that come from the constructor's arguments between the inputs and the settings.
_ARGUMENT_UPGRADES: dict[str, Callable[..., Spec]] = {
    "Summariser": lambda: {"config": _SELF_SUPERVISED_CONFIG},
    "Scorer": _upgrade_supervised_arguments,
    "Filler": lambda causal: {"config": _IMPUTATION_CONFIG, "causal": causal, "architecture": "step"},
    "Watcher": lambda: {"config": _ANOMALY_CONFIG},
    "Projector": _upgrade_forecast_arguments,
}
