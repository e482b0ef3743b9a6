"""Upgrades the supervised parts of a format 2 model: the folds' networks, the boosters and the blend."""

import numpy as np

from tabseq.persistence.format_2.networks import upgrade_network
from tabseq.persistence.format_2.preprocessing import upgrade_scaler, upgrade_static_encoder
from tabseq.persistence.spec import Spec


def upgrade_target(old: Spec) -> Spec:
    return {"classes": old["classes"], "loss": {"name": "squared", "quantile": 0.5}}


def _upgrade_folds(old: Spec) -> Spec:
    return {
        "count": old["count"],
        "last_cutoff": old["last"],
        "horizon": old["horizon"],
        "entity_hashes": old["hashes"],
        "entity_groups": old["groups"],
        "time_bounds": old["bounds"],
    }


def _create_empty_anchors(old_folds: Spec) -> list[Spec]:
    anchor = {"columns": np.empty(0, np.int64), "coefficients": np.empty(0), "intercept": 0.0, "floor": None}
    return [anchor | {"center": 0.0}] * old_folds["count"]


def upgrade_fold_ensemble(old: Spec | None) -> Spec | None:
    if old is None:
        return None
    return {
        "target": upgrade_target(old["target"]),
        "folds": _upgrade_folds(old["folds"]),
        "static_encoder": upgrade_static_encoder(old["static"]),
        "lag_scaler": upgrade_scaler(old["lag_scale"]),
        "lag_columns": old["columns"],
        "label_center": 0.0,
        "anchors": _create_empty_anchors(old["folds"]),
        "networks": [upgrade_network(network) for network in old["nets"]],
    }


def _upgrade_member(old: Spec) -> Spec:
    if old["class"] == "Constant":
        return {"type": "constant", "scores": old["value"]}
    return {
        "type": {"LightGBM": "lightgbm", "XGBoost": "xgboost"}[old["class"]],
        "model": old["text"],
        "prior": old["start"]["prior"],
        "network_weight": old["start"]["trust"],
        "output_scale": 1.0,
    }


def upgrade_ensemble(old: Spec, lag_spec: Spec) -> Spec:
    layout = old["layout"]
    score_blocks = ["network_scores"] if layout["outputs"] else []
    return {
        "table": {
            "blocks": ["category_codes", "target_means", "static_numbers", "calendar", "lags"],
            "static_encoder": upgrade_static_encoder(old["static"]),
            "calendar_periods": layout["schema"]["cycles"],
            "category_lags": [lag_spec["features"][index]["name"] for index, _ in layout["coded"]],
            "target_encoder": {
                "period_starts": np.array([-np.inf]),
                "tables": [table[:, None] for table in old["means"]["tables"]],
            },
            "lag_centers": np.zeros(len(lag_spec["features"])),
            "zeroed_columns": np.empty(0, np.int64),
        },
        "folds": _upgrade_folds(old["folds"]),
        "prior": old["prior"],
        "anchors": _create_empty_anchors(old["folds"]),
        "score_blocks": score_blocks,
        "init_weights": np.ones(len(score_blocks)),
        "members": [[_upgrade_member(member) for member in members] for members in old["members"]],
        "blend": {
            "weights": old["blend"]["weights"],
            "bias": old["blend"]["bias"],
            "later_bias": np.zeros_like(old["blend"]["bias"]),
        },
    }
