"""Keeps the lag features of several histories to a workable number, without reading labels."""

import math
from itertools import pairwise

import numpy as np

from tabseq.features.lag_spec import ChannelType, LagFeature
from tabseq.io.columns import LOG_NAME_COLUMN, Column
from tabseq.preprocess.schema import Schema
from tabseq.sequences.preprocessor import Preprocessor
from tabseq.sequences.steps import Steps

MIN_COUNTED_FRACTION = 0.02  # of a column's events
MAX_COUNTED_CATEGORIES = 24  # of one history, besides the informative ones
MAX_DETAILED_VALUES = 24  # of all histories; with more, each value gets only the main statistics
DENSE_FRACTION = 0.98  # of its log's most frequent number; such a number is counted with the log's events


def find_uncounted_codes(schema: Schema, steps: Steps) -> list[int]:
    """The categories that are too rare to be counted unless labels select them."""
    counts = np.bincount(steps.codes, steps.weights, schema.code_offsets[-1])
    codes: list[int] = []
    for name, (start, end) in zip(schema.category_names, pairwise(schema.code_offsets), strict=True):
        if name != LOG_NAME_COLUMN:
            codes += range(start + 1, end)
            counts[start:end] *= counts[start:end] >= MIN_COUNTED_FRACTION * counts[start:end].sum()
    codes.sort(key=lambda code: -counts[code])
    return [code for rank, code in enumerate(codes) if rank >= MAX_COUNTED_CATEGORIES or not counts[code]]


def has_many_values(preprocessors: list[Preprocessor]) -> bool:
    return sum(len(preprocessor.schema.value_names) for preprocessor in preprocessors) > MAX_DETAILED_VALUES


def mark_kept_features(preprocessor: Preprocessor, features: list[LagFeature], is_brief: bool) -> np.ndarray:
    """A mask. With `is_brief`, a value keeps only the main statistics, and a lookup's numbers fewer still."""
    schema = preprocessor.schema
    columns = {column.name: column for column in schema.columns}
    dense_names = _list_dense_numbers(schema)

    def is_kept(feature: LagFeature) -> bool:
        column = columns.get(feature.channel.column or "")
        if column is None or not column.log:
            return True
        if feature.channel.category is not None:
            return not feature.name.endswith("_lasting")
        if feature.channel.type == ChannelType.MODE and feature.statistic in ("third_last", "first"):
            return False
        is_sum = feature.channel.type == ChannelType.SUM
        if _describes_key(preprocessor, column):
            return feature.statistic == "last" and not (feature.row_column or feature.season or is_sum)
        if feature.statistic in ("count", "since") and column.name in dense_names and feature.row_column is None:
            return False
        return not is_brief or _is_main_statistic(feature, preprocessor.logs[column.log].is_lookup_column(column.field))

    return np.array([is_kept(feature) for feature in features])


def _list_dense_numbers(schema: Schema) -> set[str]:
    """Those that nearly every step of their log has."""
    columns = [column for column in schema.columns if column.name in schema.number_names]
    fractions = dict(zip(columns, schema.observed_fractions, strict=False))
    return {
        column.name
        for column, fraction in fractions.items()
        if fraction >= DENSE_FRACTION * max(fractions[other] for other in columns if other.log == column.log)
    }


def _describes_key(preprocessor: Preprocessor, column: Column) -> bool:
    """Whether it comes from a plain lookup of a key column, and so is constant within a history."""
    log = preprocessor.logs[column.log]
    return any(
        source is None and name in log.key.log_columns and column.field.startswith(f"{name}.")
        for name, source in log.lookups.items()
    )


def _is_main_statistic(feature: LagFeature, is_from_lookup: bool) -> bool:
    statistic = feature.statistic
    if is_from_lookup:
        return feature.channel.type == ChannelType.VALUE and statistic in ("last", "mean")
    if feature.season or feature.channel.type == ChannelType.MODE:
        return statistic in ("last", "mean", "forecast")
    if feature.channel.type == ChannelType.SUM:
        return statistic in ("last", "mean")
    is_undecayed = feature.half_life == math.inf
    return statistic in ("last", "second_last", "since", "count", "sum", "mean") or (
        is_undecayed and statistic in ("std", "max", "min", "slope")
    )
