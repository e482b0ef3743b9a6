"""Translates a list of lag features into the index arrays that one kernel call takes."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from tabseq.features.lag_spec import Channel, LagFeature


def list_half_lives(features: Iterable[LagFeature]) -> list[float]:
    """Ascending. The infinite one is always there, as the kernels read undecayed means and counts."""
    return sorted({feature.half_life for feature in features if feature.half_life is not None} | {math.inf})


@dataclass(frozen=True)
class KernelLayout:
    """A kernel computes every statistic of every channel, and copies those that are features to the output."""

    channels: list[Channel]
    decay_rates: np.ndarray
    fill_values: np.ndarray  # per computed statistic
    statistic_indices: np.ndarray  # per feature, among the computed statistics
    output_columns: np.ndarray  # per feature

    @classmethod
    def from_features(
        cls,
        features: Mapping[int, LagFeature],
        half_lives: list[float],
        undecayed_statistics: tuple[str, ...],
        decayed_statistics: tuple[str, ...],
        first_channels: tuple[Channel, ...] = (),
    ) -> Self:
        """`features` is keyed by output column."""
        channels = list(dict.fromkeys([*first_channels, *(feature.channel for feature in features.values())]))
        statistics: list[tuple[str, float | None]] = [(name, None) for name in undecayed_statistics]
        statistics += [(name, half_life) for half_life in half_lives for name in decayed_statistics]
        channel_offsets = {channel: index * len(statistics) for index, channel in enumerate(channels)}
        statistic_offsets = {statistic: index for index, statistic in enumerate(statistics)}
        statistic_indices = [
            channel_offsets[feature.channel] + statistic_offsets[feature.statistic, feature.half_life]
            for feature in features.values()
        ]
        fill_values = np.zeros(len(channels) * len(statistics))
        fill_values[statistic_indices] = [feature.fill_value for feature in features.values()]
        return cls(
            channels=channels,
            decay_rates=np.log(2) / np.array(half_lives),
            fill_values=fill_values,
            statistic_indices=np.array(statistic_indices, np.uint64),  # unsigned indices need no wraparound check
            output_columns=np.array(list(features), np.uint64),
        )
