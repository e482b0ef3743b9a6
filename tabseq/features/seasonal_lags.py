"""The recurrence that computes lag features from the same phase of earlier cycles."""

from dataclasses import astuple, dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from tabseq.features import seasonal_kernels as kernels
from tabseq.features.lag_spec import Channel, ChannelType, LagFeature
from tabseq.features.time_grid import TimeGrid
from tabseq.preprocess.schema import Schema
from tabseq.sequences.blocks import LAGS, Blocks
from tabseq.sequences.recurrence import Chunk, State
from tabseq.sequences.steps import Steps

MAX_MAGNITUDE = 1e35  # as for the other lag features


def is_total_channel(channel: Channel) -> bool:
    """Whether a bin holds the sum of the channel's values, and not their mean."""
    return channel.type != ChannelType.MEAN


def read_channel(steps: Steps, schema: Schema, channel: Channel) -> np.ndarray:
    """One value for each step, or NaN."""
    if channel.column is None:
        return np.array(steps.event_counts)
    column = schema.number_names.index(channel.column)
    means = np.array(steps.values[:, column], np.float64)
    return kernels.sum_step_values(means, steps.tied_cells, column) if is_total_channel(channel) else means


def _get_state_name(channel: Channel) -> str:
    return f"lags.seasons.{channel.type}.{channel.column or ''}"


class _ChannelLayout(NamedTuple):
    """The arguments of one kernel call, and the features that its statistics are copied to."""

    seasons: np.ndarray  # (season, field of `Season`)
    ring_size: int
    season_indices: np.ndarray  # this and the rest have an item for each feature
    statistic_indices: np.ndarray
    fill_values: np.ndarray
    output_columns: np.ndarray

    @classmethod
    def from_features(cls, features: dict[int, LagFeature]) -> Self:
        """`features` is keyed by output column."""
        feature_seasons = [feature.season for feature in features.values() if feature.season]
        indices = {season: index for index, season in enumerate(dict.fromkeys(feature_seasons))}
        return cls(
            seasons=np.array([astuple(season) for season in indices], np.int64),
            ring_size=max(season.period * season.cycle_count + season.length + 1 for season in indices),
            season_indices=np.array([indices[season] for season in feature_seasons]),
            statistic_indices=np.array([kernels.SEASONAL_STATISTICS.index(f.statistic) for f in features.values()]),
            fill_values=np.array([feature.fill_value for feature in features.values()]),
            output_columns=np.array(list(features)),
        )


@dataclass(frozen=True)
class SeasonalRecurrence:
    features: list[LagFeature]  # each has a `season`
    grid: TimeGrid
    schema: Schema

    @property
    def block_widths(self) -> dict[str, int]:
        return {LAGS: len(self.features)}

    @cached_property
    def _layouts(self) -> dict[Channel, _ChannelLayout]:
        features_by_channel: dict[Channel, dict[int, LagFeature]] = {}
        for index, feature in enumerate(self.features):
            features_by_channel.setdefault(feature.channel, {})[index] = feature
        return {channel: _ChannelLayout.from_features(features) for channel, features in features_by_channel.items()}

    def create_state(self, history_count: int) -> State:
        return {
            _get_state_name(channel): np.zeros((history_count, kernels.HEADER_SIZE + layout.ring_size))
            for channel, layout in self._layouts.items()
        }

    def advance_state(self, chunk: Chunk, state: State) -> Blocks:
        grid = self.grid
        has_cutoff = np.isfinite(chunk.rows.cutoff)
        cutoffs = np.where(has_cutoff, chunk.rows.cutoff, 0)
        target_bins = grid.find_bins(cutoffs, grid.target_shift)
        complete_bins = grid.find_bins(cutoffs, grid.end_tolerance) - 1
        step_bins = grid.find_bins(chunk.steps.time)
        step_slots = chunk.step_slots
        row_slots = chunk.row_slots
        output = np.empty((len(cutoffs), len(self.features)))
        for channel, layout in self._layouts.items():
            statistics = kernels.summarize_seasons(
                step_bins=step_bins,
                step_values=read_channel(chunk.steps, self.schema, channel),
                step_slots=step_slots,
                row_ends=chunk.row_end,
                row_slots=row_slots,
                has_cutoff=has_cutoff,
                target_bins=target_bins,
                complete_bins=complete_bins,
                is_regular=grid.is_regular,
                is_total=is_total_channel(channel),
                seasons=layout.seasons,
                state=state[_get_state_name(channel)],
            )
            values = statistics[:, layout.season_indices, layout.statistic_indices]
            output[:, layout.output_columns] = np.where(np.isnan(values), layout.fill_values, values)
        return {LAGS: output.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)}
