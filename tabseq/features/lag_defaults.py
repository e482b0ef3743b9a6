"""Chooses the lag features of a new model. A saved model keeps its own, so these defaults are free to change."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from tabseq.features.informative_categories import find_informative_codes
from tabseq.features.label_windows import Window, find_label_windows
from tabseq.features.lag_kernels import DECAYED_STATISTICS, UNDECAYED_STATISTICS
from tabseq.features.lag_spec import Channel, ChannelType, LagFeature, LagSpec
from tabseq.features.lags import LagRecurrence
from tabseq.features.naming import sanitize_names
from tabseq.features.seasonal_defaults import list_default_windows, list_seasonal_features
from tabseq.features.seasonality import detect_seasonality
from tabseq.io.durations import name_durations
from tabseq.io.types import DAY, HOUR, MINUTE, SECOND, TimeType
from tabseq.preprocess.labels import Labels
from tabseq.preprocess.schema import Schema
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.sequences.preprocessor import Preprocessor
from tabseq.sequences.training_data import TrainingData
from tabseq.splitting import Split

FREQUENT_CATEGORY_COUNT = 16  # per column; these are always counted
MAX_SHARED_VALUES = 4  # how many numbers are summarized for a row's own category
SPARSE_FRACTION = 0.9  # a number that fewer steps have also gets its count and its staleness
NEVER_DURATIONS = 100  # the time since something that has not happened, in typical history durations
MAX_CATEGORY_NAME_LENGTH = 40

_DURATION_UNITS = {"d": DAY, "h": HOUR, "min": MINUTE, "s": SECOND, "ms": 1e3, "us": 1.0}
_LAGGED_VALUES = frozenset({"last", "second_last", "third_last", "first"})
_MOMENTS = frozenset({"mean", "std", "slope", "max", "min"})
_VALUE_STATISTICS = _LAGGED_VALUES | {"mean", "max", "min"}  # these are in the channel's own units


@dataclass(frozen=True)
class _ChannelPlan:
    name: str
    channel: Channel
    statistics: frozenset[str]  # by their names in a feature's name
    typical_value: float
    aliases: Mapping[str, str] = field(default_factory=dict)  # the kernel's statistic for a name, where they differ


def plan_fold_lags(
    preprocessor: Preprocessor,
    dataset: PointInTimeDataset,
    labels: Labels | None,
    splits: list[Split],
    uncounted_codes: Collection[int] = (),
) -> tuple[LagRecurrence, list[np.ndarray]]:
    """The features of all folds, and for each fold the columns that the labels of its split alone select.

    Even the choice of a category or of a lead would leak a row's label, so each fold makes its own. A split's
    training rows select, and its validation rows, if any, must not contradict the choice of a category.

    Args:
        uncounted_codes: These categories are counted only if they are informative.
    """
    schema = preprocessor.schema
    row_masks = [split.train for split in splits]
    fold_codes = [
        choose_counted_codes(
            schema, find_informative_codes(schema, dataset, labels, split) if labels else None, uncounted_codes
        )
        for split in splits
    ]
    spec = create_lag_spec(schema, preprocessor.shared_columns, np.unique(np.concatenate(fold_codes)))
    lags = LagRecurrence(spec, schema)
    fold_columns = [lags.find_columns(codes) for codes in fold_codes]
    seasonality = detect_seasonality(schema, dataset)
    if seasonality is None:
        return lags, fold_columns

    default_windows = list_default_windows(seasonality)
    label_windows: list[Window | None] = [None] * len(row_masks)
    if labels:
        label_windows = find_label_windows(seasonality, schema, dataset, labels, row_masks)
    features = list(spec.features)
    window_columns = {}
    for window in dict.fromkeys([*default_windows, *filter(None, label_windows)]):
        start = len(features)
        features += list_seasonal_features(seasonality, schema, window)
        window_columns[window] = np.arange(start, len(features))
    for fold, label_window in enumerate(label_windows):
        windows = dict.fromkeys(filter(None, [*default_windows, label_window]))
        fold_columns[fold] = np.concatenate([fold_columns[fold], *(window_columns[window] for window in windows)])
    spec = replace(spec, features=_sanitize_feature_names(features), time_grid=seasonality.grid)
    return LagRecurrence(spec, schema), fold_columns


def choose_counted_codes(
    schema: Schema, informative_codes: np.ndarray | None = None, uncounted_codes: Collection[int] = ()
) -> np.ndarray:
    """The sorted codes of each column's most frequent categories but `uncounted_codes`, and `informative_codes`."""
    codes: set[int] = set()
    for rare_code, end_code in pairwise(schema.code_offsets):
        codes.update(range(rare_code + 1, end_code)[:FREQUENT_CATEGORY_COUNT])
    codes.difference_update(uncounted_codes)
    codes.update(() if informative_codes is None else informative_codes.tolist())
    return np.array(sorted(codes), np.int64)


def create_lag_spec(schema: Schema, shared_columns: Mapping[str, str], counted_codes: np.ndarray) -> LagSpec:
    """`shared_columns` maps the columns of X that are also categories of the log to the log's names for them."""
    time_unit = 1.0 if schema.time_type == TimeType.NUMBER else DAY
    never = NEVER_DURATIONS * schema.typical_duration / time_unit
    half_lives = choose_half_lives(schema)
    count_plan = _plan_event_count(schema)
    observed_indices = np.flatnonzero(schema.observed_fractions).tolist()
    value_plans = {index: _plan_value(schema, index) for index in observed_indices}
    shared_indices = sorted(value_plans, key=lambda index: bool(schema.is_constant[index]))[:MAX_SHARED_VALUES]
    shared_plans = [count_plan, *(value_plans[index] for index in shared_indices)]
    gap_plan = _ChannelPlan("gap", Channel(ChannelType.GAP), _LAGGED_VALUES | _MOMENTS, schema.typical_gap / time_unit)
    mode_plans = [
        _ChannelPlan(name, Channel(ChannelType.MODE, name), _LAGGED_VALUES, -1) for name in schema.vocabularies
    ]
    shared_columns = {
        row_column: log_column
        for row_column, log_column in sorted(shared_columns.items())
        if len(schema.vocabularies[log_column].categories)
    }

    features = _list_features([count_plan, *value_plans.values(), gap_plan, *mode_plans], half_lives, never)
    for row_column in shared_columns:
        features += [
            replace(feature, name=f"same_{row_column}_{feature.name}", row_column=row_column)
            for feature in _list_features(shared_plans, half_lives, never)
        ]
    for code in counted_codes:
        features += _list_category_features(schema, code, list(half_lives.values()), never)
    return LagSpec(_sanitize_feature_names(features), time_unit, shared_columns)


def _sanitize_feature_names(features: list[LagFeature]) -> list[LagFeature]:
    names = sanitize_names(feature.name for feature in features)
    return [
        feature if feature.name == name else replace(feature, name=name)
        for feature, name in zip(features, names, strict=True)
    ]


def fix_half_lives(data: TrainingData, half_lives: object) -> TrainingData:
    """A copy in which every history has `half_lives`, the user's durations. With None, each chooses its own."""
    if half_lives is None:
        return data
    lengths = name_durations(half_lives, data.preprocessor.schema.time_type, "half_lives")

    def update_preprocessor(preprocessor: Preprocessor) -> Preprocessor:
        return replace(preprocessor, schema=replace(preprocessor.schema, half_lives=lengths))

    return data.map_preprocessors(update_preprocessor)


def choose_half_lives(schema: Schema) -> dict[str, float]:
    """By name: the user's, or round numbers from a couple of steps to a third of a history; and then no decay."""
    if schema.half_lives:
        return dict(sorted(schema.half_lives.items(), key=lambda item: item[1])) | {"all": math.inf}
    duration = schema.typical_duration
    shortest = np.clip(1.5 * schema.typical_gap, duration / 1000, duration / 24)
    half_lives = np.geomspace(shortest, duration / 3, 4 if duration > 100 * shortest else 3)
    return dict(_round_duration(half_life, schema.time_type) for half_life in half_lives) | {"all": math.inf}


def _round_duration(duration: float, time_type: TimeType) -> tuple[str, float]:
    units = {"": 1.0} if time_type == TimeType.NUMBER else _DURATION_UNITS
    unit_name = next((name for name, unit in units.items() if duration >= unit), list(units)[-1])
    unit = units[unit_name]
    digit_count = 2 if duration >= 10 * unit else 1
    rounded = float(f"{duration / unit:.{digit_count}g}")
    return f"{rounded:g}{unit_name}", rounded * unit


def _plan_event_count(schema: Schema) -> _ChannelPlan:
    statistics = frozenset({"since", "age", "count", "sum"})
    if schema.has_frequent_ties or schema.summed_names:
        statistics |= {"last", "mean", "steps"}
    # The channel has one observation for each step, so its sum counts events and its count counts steps.
    aliases = {"count": "sum", "steps": "count"}
    return _ChannelPlan("events", Channel(ChannelType.EVENT_COUNT), statistics, 0.0, aliases)


def _plan_value(schema: Schema, index: int) -> _ChannelPlan:
    """`index` is among a step's values. One that was constant in training gets every feature, as it may vary later."""
    number_count = len(schema.number_names)
    if index < number_count:
        channel = Channel(ChannelType.VALUE, schema.number_names[index])
    else:
        channel = Channel(ChannelType.SUM, schema.summed_names[index - number_count])
    statistics = _LAGGED_VALUES | _MOMENTS | {"sum", "change", "excess", "drift"}
    if schema.observed_fractions[index] < SPARSE_FRACTION:
        statistics |= {"since", "count"}
    return _ChannelPlan(schema.value_names[index], channel, statistics, float(schema.scaler.center[index]))


def _list_features(plans: list[_ChannelPlan], half_lives: dict[str, float], never: float) -> list[LagFeature]:
    candidates: list[tuple[str, str, float | None]] = [(name, name, None) for name in UNDECAYED_STATISTICS]
    candidates += [
        (f"{statistic}_{half_life_name}", statistic, half_life)
        for half_life_name, half_life in half_lives.items()
        for statistic in ("steps", *DECAYED_STATISTICS)
        if statistic != ("drift" if half_life == math.inf else "std")  # drift is relative to the undecayed mean
    ]
    features = []
    for plan in plans:
        for suffix, statistic, half_life in candidates:
            if statistic not in plan.statistics:
                continue
            name = f"{plan.name}_{suffix}"
            fill_value = plan.typical_value if statistic in _VALUE_STATISTICS else 0.0
            features.append(
                LagFeature(
                    name="count" if name == "events_sum_all" else name,
                    channel=plan.channel,
                    statistic=plan.aliases.get(statistic, statistic),
                    half_life=half_life,
                    fill_value=never if statistic == "since" else float(fill_value),
                )
            )
    return features


def _list_category_features(schema: Schema, code: int, half_lives: list[float], never: float) -> list[LagFeature]:
    column, category = schema.decode_category(code)
    channel = Channel(ChannelType.CATEGORY_COUNT, column, category)
    prefix = f"{column}_{category[:MAX_CATEGORY_NAME_LENGTH]}"
    counts = zip(("recent", "lasting", "count")[-len(half_lives) :], half_lives[-3:], strict=True)
    return [
        LagFeature(f"{prefix}_since", channel, "since", None, never),
        LagFeature(f"{prefix}_share", channel, "fraction", None, 0.0),
        *(LagFeature(f"{prefix}_{name}", channel, "sum", half_life, 0.0) for name, half_life in counts),
    ]
