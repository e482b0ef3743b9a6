"""Detects which channels of a training log have cycles, and on which time grid. It reads no labels."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tabseq.features.grid_detection import list_grids
from tabseq.features.lag_spec import Channel, ChannelType
from tabseq.features.period_detection import MAX_PERIOD, Cycle, find_cycles
from tabseq.features.seasonal_lags import is_total_channel, read_channel
from tabseq.features.time_grid import TimeGrid
from tabseq.io.types import DAY, WEEK, YEAR, TimeType
from tabseq.preprocess.schema import Schema
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.sequences.frequency.detection import CANDIDATE_TIME_ZONES
from tabseq.sequences.steps import Steps

MIN_OCCUPANCY = 0.2  # the fraction of a typical history's bins that have a step
MIN_HISTORY_BINS = 10
MAX_HISTORY_BINS = 4 * MAX_PERIOD
MAX_SAMPLE_BINS = 1 << 14
MAX_SAMPLE_STEPS = 1 << 18
MAX_TESTED_NUMBERS = 64
MIN_TIME_ZONE_GAIN = 1.01  # of a cycle's strength in local time, relative to UTC
EVENT_COUNT = Channel(ChannelType.EVENT_COUNT)


@dataclass(frozen=True)
class Seasonality:
    grid: TimeGrid
    cycles: dict[Channel, list[Cycle]]  # the channel with the strongest cycle first


@dataclass(frozen=True)
class _BinnedSample:
    """The latest bins of a few histories, as a matrix in which each history ends at the last column."""

    steps: Steps
    cells: np.ndarray  # per step, its flat index in the matrix
    is_in_history: np.ndarray  # (history, bin)

    @classmethod
    def from_dataset(cls, dataset: PointInTimeDataset, grid: TimeGrid) -> Self | None:
        """None if the history of a typical row is too short or too sparse."""
        times = dataset.steps.time
        offsets = np.searchsorted(dataset.steps.entity, np.arange(dataset.rows.entity_count + 1))
        step_counts = np.diff(offsets)
        durations = np.where(step_counts, times[offsets[1:] - 1] - times[offsets[:-1].clip(max=len(times) - 1)], 0)
        bin_counts = np.round(durations / grid.bin_duration) + 1
        bin_count = int(min(np.median(bin_counts[dataset.rows.entity]), MAX_HISTORY_BINS))
        is_dense = (step_counts >= MIN_OCCUPANCY * bin_counts) & (2 * bin_counts >= bin_count)
        if bin_count < MIN_HISTORY_BINS or is_dense[dataset.rows.entity].mean() < 0.5:
            return None

        entities = np.flatnonzero(is_dense)[: MAX_SAMPLE_BINS // bin_count]
        entities = entities[: np.searchsorted(step_counts[entities].cumsum(), MAX_SAMPLE_STEPS) + 1]
        counts = step_counts[entities]
        histories = np.repeat(np.arange(len(entities)), counts)
        indices = np.arange(counts.sum()) + (offsets[entities + 1] - counts.cumsum())[histories]
        bins = grid.find_bins(times[indices])
        starts = counts.cumsum() - counts
        columns = bins - np.maximum.reduceat(bins, starts)[histories] + bin_count - 1
        is_in_history = np.arange(bin_count) >= np.minimum.reduceat(columns, starts)[:, None]
        cells = (histories * bin_count + columns)[columns >= 0]
        if np.count_nonzero(np.bincount(cells)) < MIN_OCCUPANCY * is_in_history.sum():
            return None
        return cls(dataset.steps[indices[columns >= 0]], cells, is_in_history)

    def compute_bin_values(self, schema: Schema, channel: Channel) -> np.ndarray:
        values = read_channel(self.steps, schema, channel)
        is_observed = ~np.isnan(values)
        cells = self.cells[is_observed]
        size = self.is_in_history.size
        bin_values = np.bincount(cells, values[is_observed], size).astype(np.float64)
        if not is_total_channel(channel):
            counts = np.bincount(cells, minlength=size)
            bin_values /= np.where(counts, counts, np.nan)
        return np.where(self.is_in_history, bin_values.reshape(self.is_in_history.shape), np.nan)


def detect_seasonality(schema: Schema, dataset: PointInTimeDataset) -> Seasonality | None:
    if not len(dataset.steps):
        return None
    varying_names = [name for index, name in enumerate(schema.number_names) if not schema.is_constant[index]]
    names = varying_names[:MAX_TESTED_NUMBERS]
    seasonality = _search_grids(schema, dataset, names, None)
    if seasonality is None or schema.time_type != TimeType.ZONED or seasonality.grid.bin_duration >= DAY:
        return seasonality
    time_zone = _choose_time_zone(schema, dataset, seasonality)
    return _search_grids(schema, dataset, names, time_zone) if time_zone else seasonality


def _search_grids(
    schema: Schema, dataset: PointInTimeDataset, number_names: list[str], time_zone: str | None
) -> Seasonality | None:
    """The result for the first grid on which a channel has a cycle."""
    for grid in list_grids(schema, dataset, time_zone):
        sample = _BinnedSample.from_dataset(dataset, grid)
        if sample is None:
            continue
        cycles = _find_channel_cycles(schema, sample, grid, [EVENT_COUNT])
        # Unless the number of events varies, a bin's sum only repeats its mean.
        channels = [Channel(ChannelType.SUM, name) for name in number_names if cycles or name in schema.summed_names]
        channels += [Channel(ChannelType.MEAN, name) for name in number_names]
        cycles |= _find_channel_cycles(schema, sample, grid, channels)
        if cycles:
            return Seasonality(grid, dict(sorted(cycles.items(), key=lambda item: -_get_max_strength(item[1]))))
    return None


def _get_max_strength(cycles: list[Cycle]) -> float:
    return max((cycle.strength for cycle in cycles), default=0.0)


def _find_channel_cycles(
    schema: Schema, sample: _BinnedSample, grid: TimeGrid, channels: list[Channel]
) -> dict[Channel, list[Cycle]]:
    """Only for the `channels` that have any."""
    periods = _list_calendar_periods(schema, grid)
    cycles = {channel: find_cycles(sample.compute_bin_values(schema, channel), periods) for channel in channels}
    return {channel: channel_cycles for channel, channel_cycles in cycles.items() if channel_cycles}


def _list_calendar_periods(schema: Schema, grid: TimeGrid) -> list[int]:
    """In bins. A year is rounded, as it is not a whole number of days or weeks."""
    if schema.time_type == TimeType.NUMBER:
        return []
    durations = [duration for duration in (DAY, WEEK) if duration % grid.bin_duration == 0]
    return [round(duration / grid.bin_duration) for duration in (*durations, YEAR)]


def _choose_time_zone(schema: Schema, dataset: PointInTimeDataset, seasonality: Seasonality) -> str | None:
    """The time zone whose daylight-saving rule makes the strongest channel's cycles stronger than UTC does, if any."""
    channel, cycles = next(iter(seasonality.cycles.items()))
    strengths: dict[str | None, float] = {None: MIN_TIME_ZONE_GAIN * _get_max_strength(cycles)}
    for time_zone in CANDIDATE_TIME_ZONES:
        for grid in list_grids(schema, dataset, time_zone):
            if grid.bin_duration != seasonality.grid.bin_duration:
                continue
            sample = _BinnedSample.from_dataset(dataset, grid)
            if sample:
                local_cycles = _find_channel_cycles(schema, sample, grid, [channel])
                strengths[time_zone] = _get_max_strength(local_cycles.get(channel, []))
    return max(strengths, key=lambda time_zone: strengths[time_zone])
