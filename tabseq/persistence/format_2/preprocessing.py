"""Upgrades the parts of a format 2 model that describe its input."""

import numpy as np

from tabseq.persistence.format_2.text_formats import make_log_format, make_row_format
from tabseq.persistence.spec import Spec

_ROLES = {"number": "number", "level": "category"}
_TIME_TYPES = {
    "timestamps with a zone": "zoned",
    "dates or timestamps without a zone": "naive",
    "durations": "duration",
    "numbers": "number",
}
_ASPECTS = {"values": "values", "missing rate": "missing", "unseen levels": "unseen", "gaps": "gaps"}
_KEY_ARGUMENTS = ("entity", "time", "known_at", "order", "variable", "value", "grid")


def drop_class(old: Spec) -> Spec:
    """For the objects whose fields are public, and therefore unchanged."""
    return {name: value for name, value in old.items() if name not in ("class", "source")}


def upgrade_logs(old: Spec) -> list[Spec]:
    """`old` is one `Events`, or a dict of them by name."""
    logs = {"": old} if old.get("class") == "Events" else old
    return [
        {"name": name, "events": drop_class(logs[name]) | {"lookups": [], "row_entity": []}} for name in sorted(logs)
    ]


def upgrade_scaler(old: Spec) -> Spec:
    return {"center": old["center"], "scale": old["spread"], "limit": 8.0, "max_excess": 0.0}


def _upgrade_vocabularies(old: Spec) -> list[Spec]:
    return [{"column": name, "categories": vocabulary["levels"]} for name, vocabulary in old.items()]


def upgrade_static_encoder(old: Spec) -> Spec:
    return {
        "number_columns": old["names"],
        "number_dtype": "float32",
        "scaler": upgrade_scaler(old["scale"]),
        "vocabularies": _upgrade_vocabularies(old["vocabularies"]),
    }


def _upgrade_column(old: Spec) -> Spec:
    return {
        "log": old["log"],
        "field": old["field"],
        "role": _ROLES[old["role"]],
        "is_variable": old["variable"],
        "is_text": old["text"],
        "grid_cell": old["cell"],
        "is_code": False,
        "is_raw": False,
    }


def _upgrade_schema(old: Spec) -> Spec:
    return {
        "columns": [_upgrade_column(column) for column in old["columns"]],
        "time_type": _TIME_TYPES[old["clock"]],
        "vocabularies": _upgrade_vocabularies(old["vocabularies"]),
        "hashed_columns": [],
        "summed_columns": old["summed"],
        "has_frequent_ties": bool(old["summed"]),
        "value_dtype": "float32",
        "scaler": upgrade_scaler(old["scale"]),
        "observed_fractions": old["present"],
        "has_negatives": old["negative"],
        "is_constant": old["scale"]["spread"] == 0,
        "typical_gap": old["gap"],
        "typical_duration": old["reach"],
        "calendar_periods": old["cycles"],
        "text_byte_count": 64,
        "max_normalized_gap": 1e9,
    }


def _upgrade_profile(old: Spec) -> Spec:
    measurements = [
        {
            "column": column or None,
            "aspect": _ASPECTS[aspect],
            "fractions": measurement["shares"],
            "variances": measurement["variances"],
            "cluster_count": measurement["clusters"],
            "met_counts": np.zeros((len(measurement["shares"]), 0), np.int32),
            "step_counts": np.zeros((1, 0), np.int32),
        }
        for column, aspects in old["measured"].items()
        for aspect, measurement in aspects.items()
    ]
    return {
        "quantiles": old["edges"],
        "category_count": 8,
        "min_cluster_count": 40,
        "constants": [],
        "ranges": np.zeros((0, 2)),
        "turnover": [],
        "period_bounds": np.zeros(0),
        "measurements": measurements,
    }


def upgrade_preprocessor(old_reader: Spec, old_events: Spec) -> Spec:
    schema = _upgrade_schema(old_reader["schema"])
    static_columns = [{"name": name, "role": _ROLES[role]} for name, role in old_reader["static"].items()]
    logs = upgrade_logs(old_events)
    return {
        "schema": schema,
        "static_columns": static_columns,
        "shared_columns": [{"row_column": row, "log_column": log} for row, log in old_reader["shared"].items()],
        "profile": _upgrade_profile(old_reader["profile"]),
        "logs": logs,
        "log_extent": None,
        "log_format": make_log_format(schema, [log["name"] for log in logs]),
        "row_format": make_row_format(schema, static_columns),
        "like_history": None,
        "sources": [],
    }


def infer_log_columns(old_events: Spec, old_schema: Spec) -> list[str]:
    """Format 2 did not record a log's columns. These are its keys, its features and its ignored columns."""
    keys = [old_events[name] for name in _KEY_ARGUMENTS]
    features = [
        column["field"]
        for column in old_schema["columns"]
        if not (column["variable"] or column["cell"] or column["field"] == "known_after")
    ]
    ignored = [] if old_events["variable"] else old_events["ignore"]  # in a long log, these may be variables
    return list(dict.fromkeys(name for name in [*keys, *features, *ignored] if isinstance(name, str)))
