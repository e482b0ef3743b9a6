"""Chooses the features that a new model computes across its histories and logs."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from tabseq.features.cross_features import CrossFeature
from tabseq.features.lag_spec import Channel, ChannelType, LagFeature, LagSpec
from tabseq.io.columns import LOG_NAME_COLUMN, Column
from tabseq.io.names import match_name
from tabseq.io.types import Role
from tabseq.sequences.preprocessor import Preprocessor

LIKE_GROUP = "like histories"
ROW_GROUP = "row against history"
PAIR_GROUP = "pair against parent"
RATE_GROUP = "log against log"
MAX_LOG_PAIRS = 12  # of one history

type ByHalfLife = dict[float | None, str]  # feature names


@dataclass(frozen=True)
class PlannedHistory:
    preprocessor: Preprocessor
    spec: LagSpec

    @cached_property
    def _names(self) -> dict[tuple[Channel, str], ByHalfLife]:
        names: dict[tuple[Channel, str], ByHalfLife] = {}
        for feature in self.spec.features:
            if feature.row_column is None and feature.season is None:
                names.setdefault((feature.channel, feature.statistic), {})[feature.half_life] = feature.name
        return names

    def list_numbers(self) -> list[Column]:
        return [column for column in self.preprocessor.schema.columns if column.role == Role.NUMBER]

    def get_count_channel(self, log: str) -> Channel:
        if len(self.preprocessor.logs) == 1:
            return Channel(ChannelType.EVENT_COUNT)
        return Channel(ChannelType.CATEGORY_COUNT, LOG_NAME_COLUMN, log)

    def find_features(self, channel: Channel, statistic: str) -> ByHalfLife:
        return self._names.get((channel, statistic), {})

    def find_values(self, column: Column, statistic: str) -> ByHalfLife:
        return self.find_features(Channel(ChannelType.VALUE, column.name), statistic)

    def find_counts(self, log: str) -> ByHalfLife:
        return self.find_features(self.get_count_channel(log), "sum")

    def is_nonnegative(self, column: Column) -> bool:
        schema = self.preprocessor.schema
        return not schema.has_negatives[schema.number_names.index(column.name)]


def find_parent_logs(pair: Preprocessor, parent: Preprocessor) -> dict[str, str]:
    """For each log of `pair`, the log of `parent` that has its source and a part of its key."""

    def list_matches(preprocessor: Preprocessor, name: str) -> set[tuple[str, str]]:
        key = preprocessor.logs[name].key
        return set(zip(key.row_columns, key.log_columns, strict=True))

    return {
        name: parent_name
        for name, parent_name in itertools.product(pair.logs, parent.logs)
        if pair.source_names[name] == parent.source_names[parent_name]
        and list_matches(parent, parent_name) < list_matches(pair, name)
    }


def list_parent_features(
    pair: PlannedHistory, parent: PlannedHistory, half_lives: Mapping[str, float]
) -> list[LagFeature]:
    """The counts that `parent` lacks for a fraction at each of the pair's `half_lives`."""
    return [
        LagFeature(f"{log}_events_sum_{name}", parent.get_count_channel(log), "sum", half_life, 0.0)
        for log in find_parent_logs(pair.preprocessor, parent.preprocessor).values()
        for name, half_life in half_lives.items()
        if parent.find_counts(log) and half_life not in parent.find_counts(log)
    ]


def list_cross_features(histories: list[PlannedHistory]) -> list[CrossFeature]:
    features: list[CrossFeature] = []
    for history in histories:
        like_index = history.preprocessor.like_history
        if like_index is not None:
            features += _compare_like_histories(histories[like_index], history)
        features += _compare_row_values(histories[0].preprocessor.static_roles, history)
        features += _list_log_rates(history)
    for pair, parent in itertools.permutations(histories, 2):
        features += _list_pair_fractions(pair, parent)
    return features


def _pair_features(left: ByHalfLife, right: ByHalfLife) -> Iterator[tuple[str, str]]:
    return ((name, right[half_life]) for half_life, name in left.items() if half_life in right)


def _compare_like_histories(first: PlannedHistory, second: PlannedHistory) -> Iterator[CrossFeature]:
    def create_feature(operation: str, left: str, right: str) -> CrossFeature:
        word = "minus" if operation == "difference" else "over"
        return CrossFeature(f"{left}_{word}_{second.spec.history_name}", LIKE_GROUP, operation, left, right)

    events = Channel(ChannelType.EVENT_COUNT)
    for statistic in ("since", "sum"):
        for names in _pair_features(first.find_features(events, statistic), second.find_features(events, statistic)):
            yield create_feature("difference", *names)
    for column, like_column in zip(first.list_numbers(), second.list_numbers(), strict=True):
        for statistic in ("last", "mean", "sum"):
            for names in _pair_features(
                first.find_values(column, statistic), second.find_values(like_column, statistic)
            ):
                yield create_feature("difference", *names)
                if statistic == "mean" and first.is_nonnegative(column):
                    yield create_feature("ratio", *names)


def _compare_row_values(static_roles: Mapping[str, Role], history: PlannedHistory) -> Iterator[CrossFeature]:
    row_names = [name for name, role in static_roles.items() if role == Role.NUMBER]
    for column in history.list_numbers():
        row_name = match_name(column.field, row_names)
        if row_name is None:
            continue
        operation, word = ("ratio", "over") if history.is_nonnegative(column) else ("difference", "minus")
        maximum = history.find_values(column, "max").get(math.inf)
        for name in filter(None, [*history.find_values(column, "mean").values(), maximum]):
            yield CrossFeature(f"{row_name}_{word}_{name}", ROW_GROUP, operation, row_name, name, reads_row=True)


def _list_log_rates(history: PlannedHistory) -> Iterator[CrossFeature]:
    """Of the rarer log of each two, such as late reports, against the more frequent one."""
    vocabulary = history.preprocessor.schema.vocabularies.get(LOG_NAME_COLUMN)
    logs = vocabulary.categories.to_list() if vocabulary else []
    for frequent_log, rare_log in itertools.islice(itertools.combinations(logs, 2), MAX_LOG_PAIRS):
        for left, right in _pair_features(history.find_counts(rare_log), history.find_counts(frequent_log)):
            yield CrossFeature(f"{left}_per_{frequent_log}", RATE_GROUP, "rate", left, right)


def _list_pair_fractions(pair: PlannedHistory, parent: PlannedHistory) -> Iterator[CrossFeature]:
    for log, parent_log in find_parent_logs(pair.preprocessor, parent.preprocessor).items():
        name_pairs = list(_pair_features(pair.find_counts(log), parent.find_counts(parent_log)))
        parent_columns = {column.field: column for column in parent.list_numbers() if column.log == parent_log}
        for column in pair.list_numbers():
            parent_column = parent_columns.get(column.field)
            if column.log == log and parent_column and parent.is_nonnegative(parent_column):
                name_pairs += _pair_features(pair.find_values(column, "sum"), parent.find_values(parent_column, "sum"))
        for left, right in name_pairs:
            yield CrossFeature(f"{left}_fraction_of_{parent_log}", PAIR_GROUP, "ratio", left, right)
