"""The recurrence that computes a list of lag features."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from tabseq.features import lag_kernels as kernels
from tabseq.features.lag_layout import KernelLayout, list_half_lives
from tabseq.features.lag_routing import Routing, list_events, route_histories, route_pairs
from tabseq.features.lag_spec import Channel, ChannelType, LagFeature, LagSpec
from tabseq.features.pair_state import Pairs, create_tables, read_accumulators, write_pairs
from tabseq.features.seasonal_lags import SeasonalRecurrence
from tabseq.preprocess.schema import Schema
from tabseq.preprocess.vocabulary import RARE_CODE, hash_rare_categories
from tabseq.sequences.blocks import LAGS, Blocks, FeatureColumn
from tabseq.sequences.recurrence import Chunk, State
from tabseq.sequences.steps import Steps

TIMING_SOURCE = "(count and timing)"  # the source of the features that summarize no column
CHANNEL_STATE = "lags.channels"
CATEGORY_STATE = "lags.categories"

_EVENT_SOURCES = {
    ChannelType.EVENT_COUNT: kernels.FROM_EVENT_COUNT,
    ChannelType.VALUE: kernels.FROM_EVENT_VALUES,
    ChannelType.MEAN: kernels.FROM_EVENT_MEAN,
    ChannelType.SUM: kernels.FROM_EVENT_SUM,
}


class _ChannelInputs(NamedTuple):
    """Each array has an item for each channel of one layout."""

    indices: np.ndarray  # among the columns of `_compute_channels`
    tie_sources: np.ndarray  # what it reads from a step with several events
    tie_columns: np.ndarray  # among the schema's numbers; zero if it reads none


def _choose_tie_source(channel: Channel, is_filtered: bool) -> int:
    if not is_filtered and channel.type != ChannelType.VALUE:
        return kernels.FROM_STEP
    return _EVENT_SOURCES.get(channel.type, kernels.FROM_STEP)


def _get_pair_state_name(row_column: str) -> str:
    return f"lags.same.{row_column}"


@dataclass(frozen=True)
class LagRecurrence:
    spec: LagSpec
    schema: Schema

    @property
    def block_widths(self) -> dict[str, int]:
        return {LAGS: len(self.spec.features)}

    @cached_property
    def names(self) -> list[str]:
        return [feature.name for feature in self.spec.features]

    @cached_property
    def columns(self) -> list[FeatureColumn]:
        return [self._describe_feature(feature) for feature in self.spec.features]

    def _describe_feature(self, feature: LagFeature) -> FeatureColumn:
        channel = feature.channel
        if channel.column is None:
            return FeatureColumn(feature.name, TIMING_SOURCE)
        if channel.type != ChannelType.MODE:
            return FeatureColumn(feature.name, channel.column)
        cardinality = self.schema.vocabularies[channel.column].code_count
        is_recent = feature.statistic in ("last", "second_last")
        return FeatureColumn(feature.name, channel.column, cardinality, is_target_encoded=is_recent)

    def find_columns(self, counted_codes: np.ndarray) -> np.ndarray:
        """The indices of all features, except for the counts of categories outside `counted_codes`."""
        counted = {self.schema.decode_category(code) for code in counted_codes}
        channels = [feature.channel for feature in self.spec.features]
        return np.flatnonzero([c.category is None or (c.column, c.category) in counted for c in channels])

    @cached_property
    def _channel_layouts(self) -> dict[str | None, KernelLayout]:
        """By row column, with None for the entire history."""
        features = {
            index: feature
            for index, feature in enumerate(self.spec.features)
            if feature.channel.category is None and feature.season is None
        }
        half_lives = list_half_lives(features.values())
        return {
            row_column: KernelLayout.from_features(
                {index: feature for index, feature in features.items() if feature.row_column == row_column},
                half_lives,
                kernels.UNDECAYED_STATISTICS,
                kernels.DECAYED_STATISTICS,
                first_channels=(Channel(ChannelType.EVENT_COUNT),),  # it holds the time of the latest step
            )
            for row_column in (None, *self.spec.shared_columns)
        }

    @cached_property
    def _category_layout(self) -> KernelLayout:
        features = {index: f for index, f in enumerate(self.spec.features) if f.channel.category is not None}
        return KernelLayout.from_features(
            features,
            list_half_lives(features.values()),
            kernels.UNDECAYED_CATEGORY_STATISTICS,
            kernels.DECAYED_CATEGORY_STATISTICS,
        )

    @cached_property
    def _seasonal_columns(self) -> list[int]:
        return [index for index, feature in enumerate(self.spec.features) if feature.season]

    @cached_property
    def _seasonal_recurrence(self) -> SeasonalRecurrence | None:
        features = [self.spec.features[index] for index in self._seasonal_columns]
        return SeasonalRecurrence(features, self.spec.time_grid, self.schema) if self.spec.time_grid else None

    @cached_property
    def _channel_by_code(self) -> np.ndarray:
        channel_by_code = np.full(self.schema.code_offsets[-1], -1)
        for index, channel in enumerate(self._category_layout.channels):
            channel_by_code[self.schema.encode_category(str(channel.column), str(channel.category))] = index
        return channel_by_code

    @cached_property
    def _channel_inputs(self) -> dict[str | None, _ChannelInputs]:
        """By row column."""
        number_indices: dict[str | None, int] = {name: index for index, name in enumerate(self.schema.number_names)}
        channels = [Channel(ChannelType.EVENT_COUNT)]
        channels += [Channel(ChannelType.MEAN, name) for name in number_indices]
        channels += [Channel(ChannelType.SUM, name) for name in self.schema.summed_names]
        channels += [Channel(ChannelType.GAP)]
        channels += [Channel(ChannelType.MODE, name) for name in self.schema.category_names]
        indices = {channel: index for index, channel in enumerate(channels)}
        indices |= {
            Channel(ChannelType.VALUE, name): indices[Channel(ChannelType.MEAN, name)] for name in number_indices
        }
        return {
            row_column: _ChannelInputs(
                indices=np.array([indices[channel] for channel in layout.channels], np.uint64),
                tie_sources=np.array([_choose_tie_source(c, self._is_filtered(row_column)) for c in layout.channels]),
                tie_columns=np.array([number_indices.get(channel.column, 0) for channel in layout.channels]),
            )
            for row_column, layout in self._channel_layouts.items()
        }

    def _is_filtered(self, row_column: str | None) -> bool:
        """Whether its features read only some of a step's events."""
        return row_column is not None and self.spec.filters_tied_events

    def _compute_channels(self, steps: Steps) -> np.ndarray:
        modes = steps.compute_modes()
        mode_codes = np.where(modes < 0, np.nan, modes - self.schema.code_offsets[:-1])
        gaps = steps.gap / self.spec.time_unit
        channels = [steps.event_counts[:, None], steps.values, gaps[:, None], mode_codes]
        return np.ascontiguousarray(np.hstack(channels, dtype=self.schema.value_dtype))

    @cached_property
    def _accumulator_size(self) -> int:
        return kernels.HEADER_SIZE + kernels.MOMENT_COUNT * len(self._channel_layouts[None].decay_rates)

    def create_state(self, history_count: int) -> State:
        channel_count = len(self._channel_layouts[None].channels)
        state = {CHANNEL_STATE: np.zeros((history_count, channel_count, self._accumulator_size))}
        for row_column in self.spec.shared_columns:
            state[_get_pair_state_name(row_column)] = create_tables(history_count)
        layout = self._category_layout
        if layout.channels:
            state[CATEGORY_STATE] = np.zeros((history_count, len(layout.channels) + 1, len(layout.decay_rates) + 1))
        if self._seasonal_recurrence:
            state |= self._seasonal_recurrence.create_state(history_count)
        return state

    def advance_state(self, chunk: Chunk, state: State) -> Blocks:
        # A row without a cutoff is evaluated at its latest step.
        latest_times = chunk.find_latest_times(state[CHANNEL_STATE][:, 0, kernels.LAST_TIME])
        cutoffs = np.where(np.isfinite(chunk.rows.cutoff), chunk.rows.cutoff, latest_times)
        output = np.empty((len(cutoffs), len(self.spec.features)), self.schema.value_dtype)
        channels = self._compute_channels(chunk.steps)
        summarize_channels = partial(self._summarize_channels, chunk.steps, channels, cutoffs, output)
        summarize_channels(None, route_histories(chunk), state[CHANNEL_STATE])
        for row_column in self.spec.shared_columns:
            with self._open_pairs(chunk, row_column, state) as (routing, accumulators):
                summarize_channels(row_column, routing, accumulators)
        if self._category_layout.channels:
            self._count_categories(chunk, cutoffs, state, output)
        if self._seasonal_recurrence:
            output[:, self._seasonal_columns] = self._seasonal_recurrence.advance_state(chunk, state)[LAGS]
        return {LAGS: output}

    def _summarize_channels(
        self,
        steps: Steps,
        channels: np.ndarray,
        cutoffs: np.ndarray,
        output: np.ndarray,
        row_column: str | None,
        routing: Routing,
        accumulators: np.ndarray,
    ) -> None:
        """`accumulators` has one row for each group of `routing`, and is updated in place."""
        layout = self._channel_layouts[row_column]
        inputs = self._channel_inputs[row_column]
        kernels.summarize_channels(
            step_times=steps.time,
            channels=channels,
            channel_indices=inputs.indices,
            step_event_counts=steps.event_counts,
            tie_sources=inputs.tie_sources,
            tie_columns=inputs.tie_columns,
            number_count=len(self.schema.number_names),
            update_steps=routing.updates.steps,
            update_groups=routing.updates.groups,
            update_event_counts=routing.updates.event_counts,
            update_cells=routing.updates.tied_cells,
            row_ends=routing.row_ends,
            row_groups=routing.row_groups,
            cutoffs=cutoffs,
            decay_rates=layout.decay_rates,
            time_unit=self.spec.time_unit,
            fill_values=layout.fill_values,
            statistic_indices=layout.statistic_indices,
            output_columns=layout.output_columns,
            state=accumulators.reshape(-1, self._accumulator_size),
            output=output,
        )

    @contextmanager
    def _open_pairs(self, chunk: Chunk, row_column: str, state: State) -> Iterator[tuple[Routing, np.ndarray]]:
        """Yields a copy of the accumulators of the chunk's (history, category) pairs, and writes it back on exit."""
        tables = state[_get_pair_state_name(row_column)]
        routing, groups = route_pairs(chunk, *self._compute_category_keys(chunk, row_column))
        field_count = len(self._channel_layouts[row_column].channels) * self._accumulator_size
        accumulators = read_accumulators(tables, groups.slots, groups.keys, field_count)
        yield routing, accumulators
        written = groups.needs_write
        write_pairs(tables, Pairs(groups.slots[written], groups.keys[written], accumulators[written]))

    def _compute_category_keys(self, chunk: Chunk, row_column: str) -> tuple[np.ndarray, np.ndarray]:
        """Of the events and of the rows: a category's code within its column, or a rare one's hash; else below 1."""
        log_column = self.spec.shared_columns[row_column]
        index = self.schema.category_names.index(log_column)
        events = list_events(chunk.steps)
        event_keys = chunk.steps.event_codes[events, index] - self.schema.code_offsets[index]
        row_categories = chunk.rows.static[row_column]
        row_keys = self.schema.vocabularies[log_column].encode_column(row_categories)
        if log_column in self.schema.hashed_names:
            event_keys = event_keys + chunk.steps.rare_hashes[events, self.schema.hashed_names.index(log_column)]
            row_keys = row_keys + hash_rare_categories(row_categories, row_keys == RARE_CODE)
        if self.spec.max_shared_categories is not None:
            event_keys[event_keys > self.spec.max_shared_categories] = RARE_CODE
        return event_keys, row_keys

    def _count_categories(self, chunk: Chunk, cutoffs: np.ndarray, state: State, output: np.ndarray) -> None:
        layout = self._category_layout
        kernels.count_categories(
            step_times=chunk.steps.time,
            event_counts=chunk.steps.event_counts,
            step_slots=chunk.step_slots,
            first_events=chunk.steps.first_event,
            event_codes=chunk.steps.event_codes,
            channel_by_code=self._channel_by_code,
            row_ends=chunk.row_end,
            row_slots=chunk.row_slots,
            cutoffs=cutoffs,
            decay_rates=layout.decay_rates,
            time_unit=self.spec.time_unit,
            fill_values=layout.fill_values,
            statistic_indices=layout.statistic_indices,
            output_columns=layout.output_columns,
            state=state[CATEGORY_STATE],
            output=output,
        )
