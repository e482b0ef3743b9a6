"""Lists the lag features that a format 2 model implied. These rules are frozen, unlike today's defaults."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tabseq.persistence.spec import Spec

_DAY = 86_400e6
_UNITS = {"d": _DAY, "h": _DAY / 24, "min": 60e6, "s": 1e6, "ms": 1e3, "us": 1.0}
_UNDECAYED = ("last", "second_last", "third_last", "first", "change", "since", "age")
_DECAYED = ("count", "sum", "mean", "std", "slope", "max", "min", "excess", "drift")
_LAGGED = {"last", "second_last", "third_last", "first"}
_MOMENTS = {"mean", "std", "slope", "max", "min"}


class _Series(NamedTuple):
    name: str
    channel: str
    column: str | None
    statistics: set[str]
    typical_value: float


def upgrade_lags(old: Spec, is_output: bool) -> Spec:
    """Format 2's `same_*` features included the tied events of other categories.

    That is fixed if the features are the model's output. Networks and boosters keep the inputs of their training.
    """
    schema = old["reader"]["schema"]
    has_numeric_time = schema["clock"] == "numbers"
    time_unit = 1.0 if has_numeric_time else _DAY
    never = 100 * schema["reach"] / time_unit
    half_lives = _list_half_lives(schema, {"": 1.0} if has_numeric_time else _UNITS)
    count_statistics = {"since", "age", "count", "sum"} | ({"last", "mean"} if schema["summed"] else set())
    count_series = _Series("events", "event_count", None, count_statistics, 0.0)
    value_series = list(_list_value_series(schema))
    gap_series = _Series("gap", "gap", None, _LAGGED | _MOMENTS, schema["gap"] / time_unit)
    mode_series = [_Series(name, "mode", name, _LAGGED, -1.0) for name in schema["vocabularies"]]
    shared_columns = [
        {"row_column": row_column, "log_column": log_column}
        for row_column, log_column in sorted(old["reader"]["shared"].items())
        if len(schema["vocabularies"][log_column]["levels"])
    ]

    features: list[Spec] = []
    for series in [count_series, *value_series, gap_series, *mode_series]:
        features += _list_series_features(series, half_lives, never, None)
    shared_series = [_use_event_values(series) if is_output else series for series in value_series[:4]]
    for shared in shared_columns:
        for series in [count_series, *shared_series]:
            features += _list_series_features(series, half_lives, never, shared["row_column"])
    features += _list_category_features(schema, old["levels"], list(half_lives.values()), never)
    _sanitize_names(features)
    return {
        "features": [feature | {"season": None} for feature in features],
        "time_unit": time_unit,
        "shared_columns": shared_columns,
        "max_shared_categories": 256,
        "filters_tied_events": is_output,
        "time_grid": None,
        "history_name": "",
        "cross_features": [],
    }


def _use_event_values(series: _Series) -> _Series:
    return series._replace(channel="value") if series.channel == "mean" else series


def _list_half_lives(schema: Spec, units: dict[str, float]) -> dict[str, float]:
    reach = schema["reach"]
    shortest = np.clip(1.5 * schema["gap"], reach / 1000, reach / 24)
    half_lives = {}
    for length in np.geomspace(shortest, reach / 3, 4 if reach > 100 * shortest else 3):
        suffix = next((suffix for suffix, unit in units.items() if length >= unit), list(units)[-1])
        multiple = float(f"{length / units[suffix]:.{2 if length >= 10 * units[suffix] else 1}g}")
        half_lives[f"{multiple:g}{suffix}"] = multiple * units[suffix]
    return half_lives | {"all": math.inf}


def _list_value_series(schema: Spec) -> Iterator[_Series]:
    numbers = [
        f"{column['log']}.{column['field']}" if column["log"] else column["field"]
        for column in schema["columns"]
        if column["role"] == "number"
    ]
    values = [(name, "mean", name) for name in numbers] + [(f"{name}_total", "sum", name) for name in schema["summed"]]
    for index in np.flatnonzero(schema["scale"]["spread"] > 0):
        statistics = _LAGGED | _MOMENTS | {"change", "excess", "drift"}
        if schema["present"][index] < 0.9:
            statistics |= {"since", "count"}
        if index >= len(numbers) or not schema["summed"]:
            statistics |= {"sum"}
        name, channel, column = values[index]
        yield _Series(name, channel, column, statistics, float(schema["scale"]["center"][index]))


def _list_series_features(
    series: _Series, half_lives: dict[str, float], never: float, row_column: str | None
) -> Iterator[Spec]:
    candidates: list[tuple[str, str, float | None]] = [(statistic, "", None) for statistic in _UNDECAYED]
    for suffix, half_life in half_lives.items():
        omitted = "drift" if suffix == "all" else "std"
        candidates += [(statistic, f"_{suffix}", half_life) for statistic in _DECAYED if statistic != omitted]
    fill_values = dict.fromkeys(_LAGGED | {"mean", "max", "min"}, series.typical_value) | {"since": never}
    for statistic, suffix, optional_half_life in candidates:
        if statistic in series.statistics:
            name = f"{series.name}_{statistic}{suffix}"
            name = "count" if name == "events_sum_all" else name
            yield {
                "name": name if row_column is None else f"same_{row_column}_{name}",
                "channel": series.channel,
                "column": series.column,
                "category": None,
                "statistic": statistic,
                "half_life": optional_half_life,
                "fill_value": fill_values.get(statistic, 0.0),
                "row_column": row_column,
            }


def _list_category_features(schema: Spec, codes: np.ndarray, half_lives: list[float], never: float) -> Iterator[Spec]:
    statistics = {
        "since": ("since", None),
        "share": ("fraction", None),
        "recent": ("sum", half_lives[-3]),
        "lasting": ("sum", half_lives[-2]),
        "count": ("sum", math.inf),
    }
    rare_code = 0
    for column, vocabulary in schema["vocabularies"].items():
        end_code = rare_code + 1 + len(vocabulary["levels"])
        for category in vocabulary["levels"].gather(codes[(codes > rare_code) & (codes < end_code)] - rare_code - 1):
            for suffix, (statistic, half_life) in statistics.items():
                yield {
                    "name": f"{column}_{category[:40]}_{suffix}",
                    "channel": "category_count",
                    "column": column,
                    "category": category,
                    "statistic": statistic,
                    "half_life": half_life,
                    "fill_value": never if statistic == "since" else 0.0,
                    "row_column": None,
                }
        rare_code = end_code


def _sanitize_names(features: list[Spec]) -> None:
    use_counts: Counter[str] = Counter()
    for feature in features:
        name = re.sub(r"\W+", "_", feature["name"])
        while use_counts[name]:
            use_counts[name] += 1
            name = f"{name}_{use_counts[name]}"
        use_counts[name] = 1
        feature["name"] = name
