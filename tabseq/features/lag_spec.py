"""Lag features as data: which statistic of which channel, at which half-life."""

from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Self

from tabseq.features.cross_features import CrossFeature
from tabseq.features.time_grid import TimeGrid
from tabseq.persistence.spec import Spec, to_optional_spec


class ChannelType(StrEnum):
    EVENT_COUNT = "event_count"
    VALUE = "value"  # a number, with one observation for each event that has it
    MEAN = "mean"  # of a number, over a step's events
    SUM = "sum"
    GAP = "gap"  # the time since the previous step
    MODE = "mode"  # the code of a step's most frequent category
    CATEGORY_COUNT = "category_count"  # how many of a step's events have one category


@dataclass(frozen=True)
class Channel:
    """A series of observations: one for each step, except for the type `VALUE`."""

    type: ChannelType
    column: str | None = None
    category: str | None = None


@dataclass(frozen=True)
class Season:
    """Selects the `length` bins that start `lead` bins after a row's target bin, in `cycle_count` earlier cycles."""

    period: int  # in bins
    cycle_count: int
    lead: int = 0
    length: int = 1


@dataclass(frozen=True)
class LagFeature:
    name: str
    channel: Channel
    statistic: str  # one of those in `lag_kernels` or, with a `season`, in `seasonal_kernels`
    half_life: float | None  # infinite for no decay; None for a statistic that has none
    fill_value: float  # where the history has no value of the channel
    row_column: str | None = None  # if given, only the events that have the row's category in this column are read
    season: Season | None = None

    def to_spec(self) -> Spec:
        return {
            "name": self.name,
            "channel": self.channel.type.value,
            "column": self.channel.column,
            "category": self.channel.category,
            "statistic": self.statistic,
            "half_life": self.half_life,
            "fill_value": self.fill_value,
            "row_column": self.row_column,
            "season": self.season and asdict(self.season),
        }

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(
            name=spec["name"],
            channel=Channel(ChannelType(spec["channel"]), spec["column"], spec["category"]),
            statistic=spec["statistic"],
            half_life=spec["half_life"],
            fill_value=spec["fill_value"],
            row_column=spec["row_column"],
            season=spec["season"] and Season(**spec["season"]),
        )


@dataclass(frozen=True)
class LagSpec:
    features: list[LagFeature]
    time_unit: float  # of the features that are durations or slopes
    shared_columns: dict[str, str]  # for each `row_column`, the log's name for it
    max_shared_categories: int | None = None  # if given, only this many of the most frequent categories are read
    filters_tied_events: bool = True  # if not, a `row_column` selects entire steps that include the row's category
    time_grid: TimeGrid | None = None  # the bins of the features that have a `season`
    history_name: str = ""  # empty unless the model has several histories
    cross_features: list[CrossFeature] = field(default_factory=list)  # of all histories; the first one holds them

    def to_spec(self) -> Spec:
        return {
            "features": [feature.to_spec() for feature in self.features],
            "time_unit": self.time_unit,
            "shared_columns": [{"row_column": row, "log_column": log} for row, log in self.shared_columns.items()],
            "max_shared_categories": self.max_shared_categories,
            "filters_tied_events": self.filters_tied_events,
            "time_grid": to_optional_spec(self.time_grid),
            "history_name": self.history_name,
            "cross_features": [feature.to_spec() for feature in self.cross_features],
        }

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(
            features=[LagFeature.from_spec(feature) for feature in spec["features"]],
            time_unit=spec["time_unit"],
            shared_columns={shared["row_column"]: shared["log_column"] for shared in spec["shared_columns"]},
            max_shared_categories=spec["max_shared_categories"],
            filters_tied_events=spec["filters_tied_events"],
            time_grid=spec["time_grid"] and TimeGrid.from_spec(spec["time_grid"]),
            history_name=spec["history_name"],
            cross_features=[CrossFeature.from_spec(feature) for feature in spec["cross_features"]],
        )
