"""The recurrences that compute window features."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from tabseq.features import window_kernels as kernels
from tabseq.features.window_kernels import MOMENT_STATISTICS, NO_COLUMN, TIME_COLUMN, Histories, Series
from tabseq.features.window_spec import COUNTING_STATISTICS, DISTINCT, WindowFeature
from tabseq.features.window_state import create_buffers, prepend_buffers, split_into_buffers
from tabseq.preprocess.coding import encode_raw_column
from tabseq.preprocess.schema import Schema
from tabseq.sequences.blocks import WINDOWS, Blocks
from tabseq.sequences.recurrence import Chunk, State

EVENT_STATE = "windows.events"


class _Layout(NamedTuple):
    """The arguments of one kernel call."""

    series: Series
    output_columns: np.ndarray  # (series, window, statistic)


def encode_filter_value(value: str | float | None) -> float:
    """As it is in an event's raw values."""
    return float(encode_raw_column(pl.Series([value]))[0])


@dataclass(frozen=True)
class WindowRecurrence:
    """The features of one history. Its state is the events that a later row's longest window can still hold."""

    features: list[WindowFeature]
    schema: Schema

    @property
    def block_widths(self) -> dict[str, int]:
        return {WINDOWS: len(self.features)}

    @cached_property
    def _windows(self) -> np.ndarray:
        return np.unique([feature.window for feature in self.features])

    @cached_property
    def _moment_layout(self) -> _Layout:
        return self._create_layout(MOMENT_STATISTICS)

    @cached_property
    def _count_layouts(self) -> dict[str, _Layout]:
        return {statistic: self._create_layout([statistic]) for statistic in COUNTING_STATISTICS}

    def _create_layout(self, statistics: Sequence[str]) -> _Layout:
        features = {index: feature for index, feature in enumerate(self.features) if feature.statistic in statistics}
        series_indices: dict[tuple[str | None, str | None, str | float | None], int] = {}
        output_columns = np.full((len(features), len(self._windows), len(statistics)), NO_COLUMN)
        for output_column, feature in features.items():
            key = (feature.column, feature.filter_column, feature.filter_value)
            series_index = series_indices.setdefault(key, len(series_indices))
            window_index = np.searchsorted(self._windows, feature.window)
            output_columns[series_index, window_index, statistics.index(feature.statistic)] = output_column
        indices: dict[str | None, int] = {name: index for index, name in enumerate(self.schema.raw_names)}
        series = Series(
            columns=np.array([indices.get(name, TIME_COLUMN) for name, _, _ in series_indices], np.int64),
            filter_columns=np.array([indices.get(name, NO_COLUMN) for _, name, _ in series_indices], np.int64),
            filter_values=np.array([encode_filter_value(value) for _, _, value in series_indices], np.float64),
        )
        return _Layout(series, output_columns)

    def create_state(self, history_count: int) -> State:
        return {EVENT_STATE: create_buffers(history_count)}

    def advance_state(self, chunk: Chunk, state: State) -> Blocks:
        output = np.empty((len(chunk.rows), len(self.features)))
        if self.features:
            histories = _gather_histories(chunk, state[EVENT_STATE][chunk.slots])
            self._retain_events(chunk, histories, state)
            if len(output):
                self._compute_features(histories, chunk.rows.cutoff, output)
        return {WINDOWS: output}

    def _compute_features(self, histories: Histories, cutoffs: np.ndarray, output: np.ndarray) -> None:
        buckets = kernels.assign_buckets(histories, cutoffs, self._windows)
        kernels.compute_moments(histories, buckets, *self._moment_layout, output)
        for statistic, layout in self._count_layouts.items():
            kernels.count_values(histories, buckets, *layout, statistic == DISTINCT, output)

    def _retain_events(self, chunk: Chunk, histories: Histories, state: State) -> None:
        """A later row's cutoff is at least the time of its history's last step, which bounds its windows."""
        first_history = chunk.first_retained_history
        step_offsets = chunk.offsets[first_history:]
        event_offsets = histories.event_offsets[first_history:]
        has_steps = np.diff(step_offsets) > 0
        starts = np.full(len(has_steps), -np.inf)
        starts[has_steps] = chunk.steps.time[step_offsets[1:][has_steps] - 1] - self._windows[-1]
        events = histories.events[event_offsets[0] :]
        indices = np.flatnonzero(events[:, TIME_COLUMN] >= np.repeat(starts, np.diff(event_offsets)))
        offsets = np.searchsorted(indices, event_offsets - event_offsets[0])
        state[EVENT_STATE][chunk.slots[first_history:]] = split_into_buffers(events.take(indices, axis=0), offsets)


def _gather_histories(chunk: Chunk, buffers: np.ndarray) -> Histories:
    """Each history has the events of its buffer, and then those of the chunk."""
    event_range = chunk.steps.event_range
    step_offsets = np.append(chunk.steps.first_event, event_range.stop) - event_range.start
    new_offsets = step_offsets[chunk.offsets]
    events, buffer_offsets = prepend_buffers(buffers, chunk.steps.raw_values[event_range], new_offsets)
    return Histories(
        events=events,
        event_offsets=new_offsets + buffer_offsets,
        row_offsets=np.searchsorted(chunk.row_history, np.arange(len(new_offsets))),
        row_ends=step_offsets[chunk.row_end] + buffer_offsets[chunk.row_history + 1],
    )


@dataclass(frozen=True)
class JoinedWindows:
    """The first history's recurrence. Its block has the features of all histories."""

    first: WindowRecurrence
    output_columns: list[np.ndarray]  # per history, those of its features

    @property
    def block_widths(self) -> dict[str, int]:
        return {WINDOWS: sum(map(len, self.output_columns))}

    def create_state(self, history_count: int) -> State:
        return self.first.create_state(history_count)

    def advance_state(self, chunk: Chunk, state: State) -> Blocks:
        blocks = self.first.advance_state(chunk, state)
        if len(self.output_columns) == 1:
            return blocks
        output = np.empty((len(chunk.rows), self.block_widths[WINDOWS]))
        if len(chunk.rows):  # the rows of a stream's update hold no related outputs
            parts = [blocks[WINDOWS], *chunk.rows.read_related_blocks(WINDOWS)]
            for columns, part in zip(self.output_columns, parts, strict=True):
                output[:, columns] = part
        return {WINDOWS: output}
