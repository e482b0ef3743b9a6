"""Lists a model's features. Every member's inputs map to them, so that the members' contributions can be added."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from tabseq.attribution.features import (
    BagTerm,
    CalendarPhase,
    CrossValue,
    Feature,
    HistoryValue,
    RowColumn,
    TargetMean,
    TimingSequence,
)
from tabseq.attribution.formatting import format_number
from tabseq.attribution.inputs import IDLE_TIME, is_total
from tabseq.attribution.lag_phrases import HistoryPhrases, counts_events, get_group_key
from tabseq.attribution.occlusion import list_column_sets
from tabseq.ensemble.table import CALENDAR, CUTOFF_SOURCE, TARGET_MEANS, TableColumn
from tabseq.features.bag_terms import BagTerms
from tabseq.features.cross_features import CrossFeature
from tabseq.features.joined_lags import JoinedLags
from tabseq.features.lag_spec import Channel, ChannelType, LagFeature
from tabseq.io.types import DAY, WEEK, YEAR, TimeType
from tabseq.preprocess.static import StaticEncoder
from tabseq.preprocess.target import Target
from tabseq.sequences.preprocessor import Preprocessor

_EVENTS = Channel(ChannelType.EVENT_COUNT)
_CALENDAR_NAMES = {DAY: "time of day", WEEK: "day of week", YEAR: "day of year"}
_OPERATION_PHRASES = {"difference": "less", "ratio": "divided by", "rate": "relative to"}


class HistoryIndices(NamedTuple):
    """Indices of features."""

    sequences: list[int]  # for each set of occluded columns, and then for the timing
    event_count: int
    idle_time: int


class FeatureCatalog:
    """Its integer attributes are indices into `features`, of which the bag's own terms are the last."""

    def __init__(
        self,
        preprocessors: list[Preprocessor],
        lags: JoinedLags,
        table_columns: list[TableColumn],
        target: Target,
        terms: BagTerms | None,
    ) -> None:
        self.features: list[Feature] = []
        self._lag_indices: dict[str, int] = {}
        self._phrases = [
            HistoryPhrases(p, history.spec) for p, history in zip(preprocessors, lags.histories, strict=True)
        ]
        self._row_indices = {
            name: self._add_feature(RowColumn(name, name, name, None, name)) for name in preprocessors[0].static_roles
        }
        self.calendar_indices = [self._add_calendar_phase(period) for period in lags.schema.calendar_periods]
        self.histories = [self._add_history(index) for index in range(len(preprocessors))]
        for column, feature in enumerate(lags.cross_features, len(lags.features)):
            self._lag_indices[feature.name] = self._add_cross_feature(feature, column)
        self.lag_indices = np.array([self._lag_indices[name] for name in lags.names], np.int64)
        self.table_indices = [
            self._add_table_column(column, index, target) for index, column in enumerate(table_columns)
        ]
        self.dense_count = len(self.features)
        self.term_indices = self._add_terms(terms) if terms else []

    def __len__(self) -> int:
        return len(self.features)

    def find_row_indices(self, names: Iterable[str]) -> list[int]:
        return [self._row_indices[name] for name in names]

    def find_number_indices(self, static_encoder: StaticEncoder) -> list[int]:
        """For each column of its `encode_numbers`."""
        return self.find_row_indices(static_encoder.number_names) * 2

    def _add_feature(self, feature: Feature) -> int:
        self.features.append(feature)
        return len(self.features) - 1

    def _add_calendar_phase(self, period: float) -> int:
        name = _CALENDAR_NAMES[period]
        feature_name = "cutoff_" + name.replace(" ", "_")
        is_zoned = self._phrases[0].preprocessor.schema.time_type == TimeType.ZONED
        phrase = f"{name} in UTC" if is_zoned else name
        return self._add_feature(CalendarPhase(feature_name, CUTOFF_SOURCE, period, None, phrase, period))

    def _add_history(self, history_index: int) -> HistoryIndices:
        phrases = self._phrases[history_index]
        features = phrases.spec.features
        for column, feature in enumerate(features):
            self._lag_indices[feature.name] = self._add_feature(self._create_value(history_index, feature, column))
        column_sets = list_column_sets(phrases.preprocessor.schema)
        sequences = [self._add_column_sequence(history_index, names) for names in column_sets]

        timing_index = self._add_timing_sequence(history_index)
        full_history = self._index_undecayed_features(history_index)
        return HistoryIndices(
            sequences=[*sequences, timing_index],
            event_count=full_history.get((_EVENTS, "sum"), timing_index),
            idle_time=full_history.get((_EVENTS, "since"), timing_index),
        )

    def _add_timing_sequence(self, history_index: int) -> int:
        """It is a near copy of the event counts, since a network's state mostly counts the recent steps."""
        phrases = self._phrases[history_index]
        full_history = self._index_undecayed_features(history_index)
        counts_steps = (_EVENTS, "count") in full_history
        count_index = full_history.get((_EVENTS, "count" if counts_steps else "sum"))
        feature = TimingSequence(
            name="_".join(filter(None, ["sequence", phrases.spec.history_name, "timing"])),
            source=self._get_source(history_index, None),
            group=(history_index, get_group_key(LagFeature("", _EVENTS, "sum", math.inf, 0.0))),
            history_index=history_index,
            phrase=f"number and spacing of {phrases.events_phrase}",
            count=None if count_index is None else cast(HistoryValue, self.features[count_index]),
            count_unit="distinct time" if counts_steps else "event",
            idle_time=self._create_value(history_index, IDLE_TIME, len(phrases.spec.features)),
        )
        return self._add_feature(feature)

    def _index_undecayed_features(self, history_index: int) -> dict[tuple[Channel, str], int]:
        """By channel and statistic, those that read the entire history."""
        return {
            (feature.channel, feature.statistic): self._lag_indices[feature.name]
            for feature in self._phrases[history_index].spec.features
            if feature.half_life in (None, math.inf) and not feature.row_column and not feature.season
        }

    def _get_source(self, history_index: int, column: str | None) -> str:
        phrases = self._phrases[history_index]
        if column is None or phrases.is_log_column(column):
            return f"count and timing of {phrases.events_phrase}"
        return f"history of {column}"

    def _create_value(self, history_index: int, feature: LagFeature, column: int | None) -> HistoryValue:
        phrases = self._phrases[history_index]
        return HistoryValue(
            name=f"lag_{feature.name}",
            source=self._get_source(history_index, feature.channel.column),
            group=(history_index, get_group_key(feature)),
            history_index=history_index,
            phrase=phrases.describe_feature(feature),
            column=column,
            format_value=phrases.create_formatter(feature),
            empty_text="0 (no earlier events)" if is_total(feature) else f"no earlier {phrases.events_phrase}",
            missing_text="no such event so far" if counts_events(feature.channel) else "no value so far",
            row_column=feature.row_column,
            is_category=feature.channel.type == ChannelType.MODE,
        )

    def _add_column_sequence(self, history_index: int, names: list[str]) -> int:
        """What the networks read from these columns. It shows the latest value, if a lag feature has that."""
        phrases = self._phrases[history_index]
        is_category = names[0] in phrases.preprocessor.schema.vocabularies
        latest = LagFeature(
            "", Channel(ChannelType.MODE if is_category else ChannelType.VALUE, names[0]), "last", None, 0
        )
        columns = [
            column
            for column, feature in enumerate(phrases.spec.features)
            if [feature.channel.column] == names and feature.channel.type != ChannelType.SUM
            if feature.statistic == "last" and not feature.row_column and not feature.season
        ]
        phrase = f"sequence of recent {', '.join(map(phrases.describe_column, names))} values"
        prefix = phrases.spec.history_name if phrases.is_log_column(names[0]) else ""
        feature = replace(
            self._create_value(history_index, latest, columns[0] if columns else None),
            name="_".join(filter(None, ["sequence", prefix, *names])),
            phrase=f"{phrase}, the latest" if columns else phrase,
        )
        return self._add_feature(feature)

    def _add_cross_feature(self, feature: CrossFeature, column: int) -> int:
        left = self.features[(self._row_indices if feature.reads_row else self._lag_indices)[feature.left]]
        right = self.features[self._lag_indices[feature.right]]
        assert isinstance(right, HistoryValue)
        # If this history is empty, the value says nothing about any other.
        history_index = right.history_index if feature.reads_row else left.history_index
        compares_histories = feature.operation == "difference" and not feature.reads_row
        cross_value = CrossValue(
            name=f"lag_{feature.name}",
            source=right.source,
            group=(left.group, right.group),
            history_index=None if compares_histories else history_index,
            phrase=f"{left.phrase}, {_OPERATION_PHRASES[feature.operation]} {right.phrase}",
            operands=(left, right),
            column=column,
            format_value=right.format_value if feature.operation == "difference" else format_number,
        )
        return self._add_feature(cross_value)

    def _add_table_column(self, column: TableColumn, column_index: int, target: Target) -> int:
        """Only a target mean is a feature of its own."""
        if column.block == CALENDAR:
            return self.calendar_indices[column.item]
        index = self._lag_indices[column.lag_name] if column.lag_name else self._row_indices[column.source]
        if column.block != TARGET_MEANS:
            return index
        category = self.features[index]
        name = f"{category.name}_target_mean"
        phrase = "mean label"
        if target.classes is not None:
            class_name = target.classes[column.item if target.output_count > 1 else 1]
            name += f"_{class_name}" if target.output_count > 1 else ""
            phrase = f"rate of label {class_name}"
        feature = TargetMean(
            name, category.source, category.group, category.history_index, phrase, category, column_index
        )
        return self._add_feature(feature)

    def _add_terms(self, terms: BagTerms) -> list[int]:
        """A category that a lag feature counts is that feature."""
        phrases = self._phrases[0]
        full_history = self._index_undecayed_features(0)
        indices = []
        for term, code in enumerate(terms.codes.tolist()):
            column, category = phrases.preprocessor.schema.decode_category(code)
            count = LagFeature("", Channel(ChannelType.CATEGORY_COUNT, column, category), "sum", math.inf, 0.0)
            index = full_history.get((count.channel, count.statistic))
            if index is None:
                group: Hashable = (0, get_group_key(count))
                source = self._get_source(0, column)
                phrase = phrases.describe_feature(count)
                index = self._add_feature(BagTerm(f"bag_{column}_{category}", source, group, 0, phrase, term))
            indices.append(index)
        return indices
