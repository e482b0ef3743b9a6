"""Plain phrases for the lag features of one history, and the groups of those that measure nearly the same."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property, partial

from tabseq.attribution.formatting import count_significant_digits, format_category, format_number, format_time_span
from tabseq.features.lag_spec import Channel, ChannelType, LagFeature, LagSpec
from tabseq.features.time_grid import MONTH
from tabseq.io.columns import LOG_NAME_COLUMN
from tabseq.preprocess.vocabulary import RARE_CODE
from tabseq.sequences.preprocessor import Preprocessor

type Formatter = Callable[[float], str]

MIN_RELATIVE_VALUE = 1e-4  # of a column's scale; a sum that has decayed below this is shown as zero

# By statistic. A window is such as " in about the last 30 days".
_VALUE_TEMPLATES = {
    "last": "latest {subject}",
    "second_last": "second-latest {subject}",
    "third_last": "third-latest {subject}",
    "first": "first {subject}",
    "change": "latest change in {subject}",
    "since": "time since the latest {subject}",
    "age": "time since the first {subject}",
    "count": "values of {subject}{window}",
    "sum": "total {subject}{window}",
    "mean": "mean {subject}{window}",
    "std": "standard deviation of {subject}{window}",
    "slope": "trend of {subject}{window}",
    "max": "highest {subject}{window}",
    "min": "lowest {subject}{window}",
    "excess": "latest {subject}, less its mean{window}",
    "drift": "mean {subject}{window}, less its mean over the full history",
}
_COUNT_TEMPLATES = {
    "since": "time without {subject}",
    "age": "time since the earliest {subject}",
    "sum": "{subject}{window}",
    "count": "distinct times with {subject}{window}",
    "last": "{subject} at the latest time",
    "mean": "mean number of simultaneous {subject}{window}",
    "fraction": "share of {subject}",
}
_SEASONAL_TEMPLATES = {
    "latest": "latest {subject}",
    "last": "{subject} at {point} of the previous {cycle}",
    "mean": "mean {subject} at {point} of each earlier {cycle}",
    "change": "change in {subject} up to {point} of the previous {cycle}",
    "mean_change": "mean change in {subject} up to {point} of each earlier {cycle}",
    "excess": "latest {subject}, less its mean at that point of each earlier {cycle}",
    "forecast": "{subject} expected at {point} of the {cycle}",
}
# The statistics of a number that are absent here measure its level.
_VALUE_FAMILIES = {
    **dict.fromkeys(("change", "slope", "excess", "drift"), "trend"),
    **dict.fromkeys(("since", "age", "count"), "presence"),
    "std": "spread",
    "sum": "total",
}
_COUNT_FAMILIES = {"since": "recency", "age": "age", "last": "size", "mean": "size"}


@dataclass(frozen=True)
class HistoryPhrases:
    preprocessor: Preprocessor
    spec: LagSpec

    @property
    def key_phrase(self) -> str:
        """Such as " of this terminal", if the model has several histories."""
        return f" of this {' and '.join(self.preprocessor.key.row_columns)}" if self.spec.history_name else ""

    @cached_property
    def events_phrase(self) -> str:
        """Such as "events", "orders" or "reports of this terminal"."""
        log_names = list(self.preprocessor.logs)
        return self._describe_log(log_names[0] if len(log_names) == 1 else "")

    def _describe_log(self, log_name: str) -> str:
        if [log_name] == list(self.preprocessor.key.row_columns):
            return f"{log_name} events"
        is_plural = log_name.endswith("s")
        return (log_name if is_plural else f"{log_name} events".strip()) + self.key_phrase

    def is_log_column(self, name: str | None) -> bool:
        """Whether it is the added column that holds each event's log."""
        return name == LOG_NAME_COLUMN and "" not in self.preprocessor.logs

    def describe_column(self, name: str) -> str:
        return "log" + self.key_phrase if self.is_log_column(name) else name

    def describe_feature(self, feature: LagFeature) -> str:
        """Without its value, and without the condition of a `row_column`."""
        subject = self._describe_channel(feature.channel)
        if feature.season:
            return self._describe_seasonal_feature(feature, subject)
        templates = _COUNT_TEMPLATES if counts_events(feature.channel) else _VALUE_TEMPLATES
        if feature.statistic == "sum" and feature.channel.type == ChannelType.SUM:
            subject = str(feature.channel.column)
        return templates[feature.statistic].format(subject=subject, window=self._describe_window(feature.half_life))

    def _describe_channel(self, channel: Channel) -> str:
        match channel.type:
            case ChannelType.EVENT_COUNT:
                return self.events_phrase
            case ChannelType.GAP:
                return f"gap between {self.events_phrase}"
            case ChannelType.SUM:
                return f"{channel.column} summed over simultaneous events"
            case ChannelType.CATEGORY_COUNT if self.is_log_column(channel.column):
                return self._describe_log(str(channel.category))
            case ChannelType.CATEGORY_COUNT:
                return f"{self.events_phrase} with {channel.column} = {format_category(channel.category)}"
        return self.describe_column(str(channel.column))

    def _describe_window(self, half_life: float | None) -> str:
        if half_life is None or half_life == math.inf:
            return " in the full history"
        return f" in about the last {self._format_span(half_life).removeprefix('1 ')}"

    def _describe_seasonal_feature(self, feature: LagFeature, subject: str) -> str:
        season = feature.season
        assert season is not None
        if feature.channel.type == ChannelType.SUM:
            subject = f"total {feature.channel.column}"
        if feature.channel.type != ChannelType.MEAN or season.length > 1:
            subject += f" over {self._format_bins(season.length)}"
        point = f"{self._format_bins(season.lead)} after this point" if season.lead else "this point"
        cycle = f"cycle of {self._format_bins(season.period)}"
        return _SEASONAL_TEMPLATES[feature.statistic].format(subject=subject, point=point, cycle=cycle)

    def _format_bins(self, bin_count: int) -> str:
        grid = self.spec.time_grid
        assert grid is not None
        duration = bin_count * grid.bin_duration
        if grid.uses_months:
            month_count = round(duration / MONTH)
            return "1 month" if month_count == 1 else f"{month_count} months"
        return self._format_span(duration)

    def _format_span(self, duration: float) -> str:
        return format_time_span(duration, self.preprocessor.schema.time_type)

    def format_duration(self, value: float) -> str:
        """`value` is in the spec's `time_unit`."""
        return self._format_span(value * self.spec.time_unit)

    def create_formatter(self, feature: LagFeature) -> Formatter:
        channel = feature.channel
        format_value = self._create_channel_formatter(channel)
        match feature.statistic:
            case "since" | "age":
                return self.format_duration
            case "fraction":
                return lambda value: f"{format_number(100 * value, 2)}%"
            case "count":
                return _format_count
            case "slope":
                unit_name = self.format_duration(1).removeprefix("1 ")
                return lambda value: f"{format_value(value)} per {unit_name}"
        return format_value

    def _create_channel_formatter(self, channel: Channel) -> Formatter:
        schema = self.preprocessor.schema
        if counts_events(channel):
            return _format_count
        if channel.type == ChannelType.GAP:
            return self.format_duration
        if channel.type == ChannelType.MODE:
            return partial(self._format_code, str(channel.column))
        index = schema.number_names.index(str(channel.column))
        scale = float(schema.scaler.scale[index])
        digit_count = count_significant_digits(schema.scaler.center[index], scale)
        return lambda value: format_number(value if abs(value) > MIN_RELATIVE_VALUE * scale else 0, digit_count)

    def _format_code(self, column: str, code: float) -> str:
        if code == RARE_CODE:
            return "a rare category"
        return format_category(self.preprocessor.schema.vocabularies[column].categories[int(code) - 1])


def counts_events(channel: Channel) -> bool:
    return channel.type in (ChannelType.EVENT_COUNT, ChannelType.CATEGORY_COUNT)


def _format_count(count: float) -> str:
    return format_number(round(count, 1))


def get_group_key(feature: LagFeature) -> Hashable:
    """It is equal for near copies in one history, such as one count at several half-lives."""
    channel = feature.channel
    if feature.season:
        family = "season"
    elif channel.type in (ChannelType.GAP, ChannelType.MODE, ChannelType.CATEGORY_COUNT):
        family = "level"
    elif channel.type == ChannelType.EVENT_COUNT:
        family = _COUNT_FAMILIES.get(feature.statistic, "total")
    else:
        family = _VALUE_FAMILIES.get(feature.statistic, "level")
    return feature.row_column, channel.column, channel.category, family
