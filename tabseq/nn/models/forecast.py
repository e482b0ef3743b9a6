"""The forecaster's network: one head predicts any later time, from the state and what is known about that time."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from tabseq.nn.anchors import (
    DEFAULT_UNOBSERVED_AGE,
    combine_anchors,
    compute_prefix_sums,
    compute_range_means,
    find_previous_values,
)
from tabseq.nn.backbone import Backbone, BackboneConfig
from tabseq.nn.batch import Batch
from tabseq.nn.config import Config
from tabseq.nn.constants import get_constant, select_columns
from tabseq.nn.input_sizes import InputSizes
from tabseq.nn.layers import MLPHead
from tabseq.nn.models.base import Net
from tabseq.nn.ragged import accumulate_gaps, select_rows
from tabseq.settings import Network


@dataclass(frozen=True)
class ForecastConfig(Config):
    """Durations are in typical gaps."""

    recent_steps: int = 24  # the steps in the recent mean
    lead_scales: tuple[float, ...] = (1.0, 4.0, 16.0, 64.0)  # the head reads exp(-lead_time / scale) for each
    change_gain: float = 4.0  # multiplies the head's input that is the last step's change
    max_head_weight: float = 1.1  # the weight of the head's prediction against the last value, at a long lead time
    half_weight_lead_time: float = 2.0  # the lead time at which that weight is half as large
    time_tolerance: float = 0.01  # a step this much after a time still counts as being at that time
    season_tolerance: float = 1e-3  # a lead time may exceed a whole number of seasons by this fraction of a season
    unobserved_age: float = DEFAULT_UNOBSERVED_AGE
    hidden_multiplier: int = 2  # the head's hidden width, as a multiple of `Network.units`
    backbone: BackboneConfig = field(default_factory=BackboneConfig)


@dataclass(frozen=True)
class ForecastSpec(Config):
    """What is forecast, and which columns are known in advance."""

    target_columns: list[int]  # among the values
    known_value_columns: list[int]
    known_category_columns: list[int]
    seasons: list[float]  # their lengths, in typical gaps


@dataclass(frozen=True)
class ForecastQueries:
    """The times to forecast."""

    origin: Tensor  # the index of the last step that may be read
    lead_time: Tensor  # in typical gaps after that step
    future: Batch  # a step for each query, of which only the calendar and the columns known in advance are read


class _SeasonalSteps(NamedTuple):
    """Per query, the steps a whole number of seasons before its target time and before its origin."""

    target: Tensor
    origin: Tensor


class ForecastNet(Net):
    config: ForecastConfig

    def __init__(
        self, inputs: InputSizes, forecast_spec: ForecastSpec, network: Network, config: ForecastConfig | None = None
    ) -> None:
        config = config or ForecastConfig()
        super().__init__(inputs, network, config)
        self.forecast_spec = forecast_spec
        season_count = len(forecast_spec.seasons)
        anchor_count = 2 + 2 * season_count
        # Per target, the head reads and writes one column more than there are anchors.
        target_width = (anchor_count + 1) * len(forecast_spec.target_columns)
        known_width = (
            2 * len(forecast_spec.known_value_columns)
            + len(forecast_spec.known_category_columns) * network.embedding
            + inputs.calendar_width
        )
        feature_width = 2 * inputs.value_count + target_width + known_width * (1 + season_count)
        input_width = network.units + feature_width + len(config.lead_scales)
        self.backbone = Backbone(inputs, network, config.backbone)
        self.head = MLPHead(input_width, config.hidden_multiplier * network.units, target_width)

    def forward(self, batch: Batch, queries: ForecastQueries) -> Tensor:
        """Scaled forecasts, as (query, target). Every bag must have exactly one entry."""
        origin = queries.origin
        target_columns = self.forecast_spec.target_columns
        history_start = batch.find_history_bounds()[0][origin]
        filled_values, origin_features = self._fill_forward(batch, origin)
        filled_targets = select_columns(filled_values, target_columns)
        last_value = filled_targets[origin]
        recent_mean = self._compute_recent_mean(batch, history_start, origin)

        anchors = [last_value, recent_mean]
        known_features = self._read_known_columns(queries.future, slice(None))
        for seasonal in self._find_seasonal_steps(batch, queries, history_start):
            seasonal_value = filled_targets[seasonal.target]
            # The value in an earlier season, as it was and as shifted by the change since that season.
            anchors += [seasonal_value, seasonal_value + last_value - filled_targets[seasonal.origin]]
            known_features += self._read_known_columns(batch, seasonal.target)

        lead_time = queries.lead_time[:, None]
        head_inputs = [
            select_rows(self.backbone(batch).rnn_outputs, origin),
            *origin_features,
            *known_features,
            recent_mean,
            *(anchor - last_value for anchor in anchors[1:]),
            torch.exp(-lead_time / get_constant(self.config.lead_scales, lead_time)),
        ]
        outputs = self.head(torch.cat(head_inputs, 1)).float().view(len(origin), -1, len(target_columns))
        prediction = combine_anchors(outputs, torch.stack(anchors, 1))
        # The shorter the lead time, the closer a forecast stays to the last value.
        head_weight = lead_time / (lead_time + self.config.half_weight_lead_time) * self.config.max_head_weight
        return torch.lerp(last_value, prediction, head_weight)

    def _fill_forward(self, batch: Batch, origin: Tensor) -> tuple[Tensor, list[Tensor]]:
        """All steps' forward-filled values; and at each origin those values, their changes and the targets' ages."""
        previous_values, previous_ages = find_previous_values(batch, batch.values, self.config.unobserved_age)
        is_missing = batch.values.isnan()
        filled_values = torch.where(is_missing, previous_values, batch.values)
        changes = self.config.change_gain * (filled_values - previous_values)[origin]
        target_ages = select_columns(previous_ages * is_missing, self.forecast_spec.target_columns)[origin]
        return filled_values, [filled_values[origin], changes, target_ages.log1p()]

    def _compute_recent_mean(self, batch: Batch, history_start: Tensor, origin: Tensor) -> Tensor:
        prefix_sums = compute_prefix_sums(select_columns(batch.values, self.forecast_spec.target_columns))
        end = origin + 1
        mean, _ = compute_range_means(prefix_sums, (end - self.config.recent_steps).maximum(history_start), end)
        return mean

    def _read_known_columns(self, batch: Batch, steps: Tensor | slice) -> list[Tensor]:
        """The features of these steps that are known in advance."""
        values = select_columns(batch.values[steps], self.forecast_spec.known_value_columns)
        codes = select_columns(batch.get_single_codes()[steps], self.forecast_spec.known_category_columns)
        embedded = select_rows(self.backbone.embeddings, codes.clamp(min=0)) * (codes >= 0)[..., None]
        return [values.nan_to_num(), values.isfinite(), embedded.flatten(1), batch.calendar[steps]]

    def _find_seasonal_steps(
        self, batch: Batch, queries: ForecastQueries, history_start: Tensor
    ) -> Iterator[_SeasonalSteps]:
        """For each season, go back by the fewest periods that put the target time at or before the origin."""
        times = accumulate_gaps(batch.gap)

        def find_step(time: Tensor) -> Tensor:
            step = torch.searchsorted(times, time + self.config.time_tolerance, right=True) - 1
            return step.clamp(history_start, queries.origin)

        for season in self.forecast_spec.seasons:
            period_count = (queries.lead_time / season - self.config.season_tolerance).ceil().clamp(min=1)
            shifted_origin_time = times[queries.origin] - period_count * season
            yield _SeasonalSteps(find_step(shifted_origin_time + queries.lead_time), find_step(shifted_origin_time))

    def to_spec(self) -> dict[str, Any]:
        return super().to_spec() | {"forecast": self.forecast_spec.to_spec()}

    @classmethod
    def _create_untrained(cls, inputs: InputSizes, network: Network, spec: dict[str, Any]) -> Self:
        return cls(inputs, ForecastSpec.from_spec(spec["forecast"]), network, ForecastConfig.from_spec(spec["config"]))
