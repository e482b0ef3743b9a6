"""Chooses the lag features of each of a new model's histories, and gives them distinct names."""

import itertools
import math
from dataclasses import replace

import numpy as np

from tabseq.features.cross_defaults import PlannedHistory, list_cross_features, list_parent_features
from tabseq.features.joined_lags import JoinedLags
from tabseq.features.lag_defaults import choose_half_lives, plan_fold_lags
from tabseq.features.lag_spec import LagFeature, LagSpec
from tabseq.features.lags import LagRecurrence
from tabseq.features.naming import sanitize_names
from tabseq.features.pruning import find_uncounted_codes, has_many_values, mark_kept_features
from tabseq.io.columns import LOG_NAME_COLUMN
from tabseq.preprocess.labels import Labels
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.sequences.preprocessor import Preprocessor
from tabseq.sequences.training_data import TrainingData
from tabseq.splitting import Split


def plan_lags(data: TrainingData, forward_split: Split | None = None) -> JoinedLags:
    """The default features, with the category counts and the seasonal window that the labels, if any, select."""
    all_rows = np.ones(len(data.dataset.rows), bool)
    lags, _ = plan_joined_lags(data, [forward_split or Split(all_rows, ~all_rows)])
    return lags


def plan_joined_lags(data: TrainingData, splits: list[Split]) -> tuple[JoinedLags, list[np.ndarray]]:
    """As `plan_fold_lags`, for every history."""
    labels = data.dataset_labels
    if not data.related:
        only_lags, fold_columns = plan_fold_lags(data.preprocessor, data.dataset, labels, splits)
        return JoinedLags([only_lags]), fold_columns
    is_brief = has_many_values(data.preprocessors)
    plans = [_plan_history(data.preprocessor, data.dataset, labels, splits, is_brief)]
    for related in data.related:
        order = related.dataset.rows.position
        related_splits = [Split(split.train[order], split.validation[order]) for split in splits]
        related_labels = labels[order] if labels else None
        plans.append(_plan_history(related.preprocessor, related.dataset, related_labels, related_splits, is_brief))

    lags = _join_histories(data.preprocessors, [spec for spec, _ in plans])
    is_used = np.ones((len(splits), len(lags.names)), bool)  # what joining adds, no label has selected
    start = 0
    for history, (spec, fold_masks) in zip(lags.histories, plans, strict=True):
        is_used[:, start : start + len(spec.features)] = fold_masks
        start += len(history.spec.features)
    return lags, [np.flatnonzero(fold_mask) for fold_mask in is_used]


def _plan_history(
    preprocessor: Preprocessor, dataset: PointInTimeDataset, labels: Labels | None, splits: list[Split], is_brief: bool
) -> tuple[LagSpec, np.ndarray]:
    """Also returns a mask of shape (fold, feature), of the features that each fold may read."""
    uncounted_codes = find_uncounted_codes(preprocessor.schema, dataset.steps)
    lags, fold_columns = plan_fold_lags(preprocessor, dataset, labels, splits, uncounted_codes)
    kept_columns = np.flatnonzero(mark_kept_features(preprocessor, lags.spec.features, is_brief))
    features = [lags.spec.features[index] for index in kept_columns]
    time_grid = lags.spec.time_grid if any(feature.season for feature in features) else None
    spec = replace(lags.spec, features=features, time_grid=time_grid)
    return spec, np.array([np.isin(kept_columns, columns) for columns in fold_columns])


def _join_histories(preprocessors: list[Preprocessor], specs: list[LagSpec]) -> JoinedLags:
    """Each of `specs` keeps its features in their order, and may get more after them."""
    histories = list(map(_qualify_history, preprocessors, specs))
    for pair_index, parent_index in itertools.permutations(range(len(histories)), 2):
        pair = histories[pair_index]
        parent = histories[parent_index]
        half_lives = choose_half_lives(pair.preprocessor.schema)
        longest_finite = dict(list(half_lives.items())[-2:-1])
        histories[parent_index] = _append_features(parent, list_parent_features(pair, parent, longest_finite))

    lag_names = sanitize_names(feature.name for history in histories for feature in history.spec.features)
    names = iter(lag_names)
    histories = [
        _replace_features(history, [replace(feature, name=next(names)) for feature in history.spec.features])
        for history in histories
    ]
    cross_features = list_cross_features(histories)
    cross_names = sanitize_names([*lag_names, *(feature.name for feature in cross_features)])[len(lag_names) :]
    cross_features = [replace(feature, name=name) for feature, name in zip(cross_features, cross_names, strict=True)]
    specs = [replace(histories[0].spec, cross_features=cross_features), *(history.spec for history in histories[1:])]
    return JoinedLags([LagRecurrence(spec, item.schema) for spec, item in zip(specs, preprocessors, strict=True)])


def _replace_features(history: PlannedHistory, features: list[LagFeature]) -> PlannedHistory:
    return replace(history, spec=replace(history.spec, features=features))


def _append_features(history: PlannedHistory, features: list[LagFeature]) -> PlannedHistory:
    return _replace_features(history, history.spec.features + features)


def _qualify_history(preprocessor: Preprocessor, spec: LagSpec) -> PlannedHistory:
    """A column's features already start with its log's name. The others get the history's, or their log's."""
    history_name = preprocessor.history_name
    features = [
        replace(feature, name=f"{history_name}_{feature.name}")
        if feature.channel.column in (None, LOG_NAME_COLUMN)
        else feature
        for feature in spec.features
    ]
    history = PlannedHistory(preprocessor, replace(spec, features=features, history_name=history_name))
    return _count_each_log(history) if len(preprocessor.logs) > 1 else history


def _count_each_log(history: PlannedHistory) -> PlannedHistory:
    """Each log of a history gets the counts that it would have as a history of its own."""
    schema = history.preprocessor.schema
    half_life_names = {half_life: name for name, half_life in choose_half_lives(schema).items()}

    def name_count(log: str, half_life: float) -> str:
        return f"{log}_count" if half_life == math.inf else f"{log}_events_sum_{half_life_names[half_life]}"

    def rename_feature(feature: LagFeature) -> LagFeature:
        log = feature.channel.category
        if feature.channel.column != LOG_NAME_COLUMN or log is None:
            return feature
        if feature.half_life is None:
            return replace(feature, name=f"{log}_events_{feature.statistic}")
        return replace(feature, name=name_count(log, feature.half_life))

    missing_counts = [
        LagFeature(name_count(log, half_life), history.get_count_channel(log), "sum", half_life, 0.0)
        for log in schema.vocabularies[LOG_NAME_COLUMN].categories
        for half_life in half_life_names
        if half_life not in history.find_counts(log)
    ]
    return _replace_features(history, [*map(rename_feature, history.spec.features), *missing_counts])
