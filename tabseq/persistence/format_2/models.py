"""Upgrades a format 2 estimator."""

import numpy as np

from tabseq.persistence.format_2.ensembles import upgrade_ensemble, upgrade_fold_ensemble, upgrade_target
from tabseq.persistence.format_2.lags import upgrade_lags
from tabseq.persistence.format_2.networks import upgrade_network
from tabseq.persistence.format_2.preprocessing import drop_class, infer_log_columns, upgrade_logs, upgrade_preprocessor
from tabseq.persistence.format_2.streams import compute_format_2_fingerprint
from tabseq.persistence.spec import Spec

_SPEC_TYPES = {
    "AnomalyDetector": "detector",
    "Forecaster": "forecaster",
    "LagFeatures": "lag_features",
    "SequenceClassifier": "classifier",
    "SequenceEncoder": "encoder",
    "SequenceImputer": "imputer",
    "SequenceRegressor": "regressor",
}


def upgrade_model(old: Spec) -> Spec:
    spec_type = _SPEC_TYPES[old["class"]]
    fitted = old["fitted"]
    history = _upgrade_history(fitted, fitted.get("events_") or old["params"]["events"], spec_type)
    return {
        "type": spec_type,
        "fitted": {"histories": [history], **_upgrade_fitted_fields(spec_type, fitted, history)},
        "parameters": _upgrade_parameters(old["params"], spec_type),
        "training_record": _upgrade_training_record(fitted),
        "previous_fingerprints": [compute_format_2_fingerprint(old)],
    }


def _upgrade_parameters(old: Spec, spec_type: str) -> Spec:
    parameters = dict(old)
    if spec_type != "lag_features":
        parameters.setdefault("random_state", None)
    if spec_type in ("encoder", "classifier", "regressor"):
        parameters["pretrained"] = None
    if "events" in old:
        parameters["events"] = upgrade_logs(old["events"])
        parameters["cutoff"] = {"type": "none" if old["cutoff"] is None else "value", "value": old["cutoff"]}
    for name in ("network", "training"):
        if old.get(name):
            parameters[name] = drop_class(old[name])
    return parameters


def _upgrade_history(fitted: Spec, old_events: Spec, spec_type: str) -> Spec:
    network = fitted.get("summariser_") or fitted.get("net_")
    lags = fitted.get("lags_") or (fitted.get("scorers_") or {}).get("lags")
    seen = fitted.get("seen_")
    return {
        "preprocessor": upgrade_preprocessor(fitted["reader_"], old_events),
        "network": network and upgrade_network(network),
        "lags": lags and upgrade_lags(lags, is_output=spec_type == "lag_features"),
        "watermarks": seen and {"entity_hashes": seen["hashes"], "times": seen["until"]},
    }


def _upgrade_fitted_fields(spec_type: str, fitted: Spec, history: Spec) -> Spec:
    """The fields besides the histories."""
    match spec_type:
        case "lag_features":
            kept = fitted["kept_"]
            return {"selected_columns": None if kept is None else [{"block": "lags", "columns": kept}]}
        case "encoder":
            return {
                "selected_columns": _upgrade_encoder_selection(fitted),
                "fold_ensemble": upgrade_fold_ensemble(fitted["scorers_"]),
                "probe": None,
                "probe_fraction": 0.0,
            }
        case "imputer":
            return {
                "local_scaler": None,
                "margin_fraction": 0.25,
                "copies_rare_categories": False,
                "domains": [],
                "resampling": None,
            }
        case "detector":
            calibration = _upgrade_calibration(fitted)
            return {"local_scaler": None, "rules": None, "adaptation": None, "calibration": calibration}
        case "forecaster":
            return {
                "local_scaler": None,
                "target_columns": fitted["targets_"],
                "known_columns": fitted["known_"],
                "frequency": None,
            }
    return {
        "target": upgrade_target(fitted["target_"]),
        "fold_ensemble": upgrade_fold_ensemble(fitted["scorers_"]),
        "probe": None,
        "bag_model": None,
        "ensemble": upgrade_ensemble(fitted["stack_"], history["lags"]),
    }


def _upgrade_encoder_selection(fitted: Spec) -> list[Spec] | None:
    """Format 2 indexed one matrix, which held the vector and then the scores."""
    kept = fitted["kept_"]
    if kept is None:
        return None
    network = fitted["summariser_"]
    latent_width = len(network["weights"]["hidden.weight"])
    vector_width = max(latent_width, min(latent_width + network["arguments"][0]["values"] + 2, 128))
    selection = [{"block": "vector", "columns": kept[kept < vector_width]}]
    if fitted["scorers_"]:
        selection.insert(0, {"block": "network_scores", "columns": kept[kept >= vector_width] - vector_width})
    return selection


def _upgrade_calibration(fitted: Spec) -> Spec:
    return {
        "run_allowance": 0.3,
        "tail_probability": 0.01,
        "tail_starts": fitted["tails_"]["start"],
        "tail_scales": fitted["tails_"]["scale"],
        "tail_shapes": np.zeros_like(fitted["tails_"]["scale"]),
        "false_alarm_rates": np.geomspace(1e-6, 1, 241),
        "thresholds": fitted["thresholds_"],
        "step_count": fitted["held_out_"],
    }


def _upgrade_training_record(fitted: Spec) -> Spec:
    record = {
        "input_columns": fitted.get("columns_") or infer_log_columns(fitted["events_"], fitted["reader_"]["schema"]),
        "events_read": fitted["events_read_"],
        "row_hashes": None,
        "volume_guards": None,
    }
    if "history_" in fitted:
        history = fitted["history_"]
        checks_by_network = history if isinstance(history, dict) else {"training": history}
        record["losses"] = [
            {"network": name, "evaluations": [drop_class(check) for check in checks]}
            for name, checks in checks_by_network.items()
        ]
    if "scorers_" in fitted:
        record["validation_scores"] = None
    if "stack_" in fitted:
        record["attribution"] = None
    if "network_seconds_" in fitted:
        record["network_seconds"] = fitted["network_seconds_"]
    return record
