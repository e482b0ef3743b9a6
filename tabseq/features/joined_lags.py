"""The lag features of all of a model's histories as one block."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tabseq.features.cross_features import CrossFeature, compute_cross_features
from tabseq.features.lag_spec import LagFeature
from tabseq.features.lags import TIMING_SOURCE, LagRecurrence
from tabseq.preprocess.schema import Schema
from tabseq.sequences.blocks import LAGS, Blocks, FeatureColumn
from tabseq.sequences.recurrence import Chunk, State


@dataclass(frozen=True)
class JoinedLags:
    """The first history's recurrence. Its block has each history's features in turn, and then the cross features."""

    histories: list[LagRecurrence]

    @property
    def schema(self) -> Schema:
        return self.histories[0].schema

    @property
    def cross_features(self) -> list[CrossFeature]:
        return self.histories[0].spec.cross_features

    @cached_property
    def features(self) -> list[LagFeature]:
        """Those of the block's columns that precede the cross features."""
        return [feature for lags in self.histories for feature in lags.spec.features]

    @cached_property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features] + [feature.name for feature in self.cross_features]

    @cached_property
    def columns(self) -> list[FeatureColumn]:
        first, *related = self.histories
        columns = [_qualify_source(column, first) for column in first.columns]
        for lags in related:
            # The latest category under another key says little about the row, and target encoding is slow.
            columns += [
                replace(_qualify_source(column, lags), group=lags.spec.history_name, is_target_encoded=False)
                for column in lags.columns
            ]
        return columns + [
            FeatureColumn(feature.name, columns[self._indices[feature.right]].source, group=feature.group)
            for feature in self.cross_features
        ]

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {feature.name: index for index, feature in enumerate(self.features)}

    @property
    def block_widths(self) -> dict[str, int]:
        return {LAGS: len(self.names)}

    def create_state(self, history_count: int) -> State:
        return self.histories[0].create_state(history_count)

    def advance_state(self, chunk: Chunk, state: State) -> Blocks:
        blocks = self.histories[0].advance_state(chunk, state)
        if len(self.histories) == 1:
            return blocks
        output = np.empty((len(chunk.rows), len(self.names)))
        if len(chunk.rows):  # the rows of a stream's update hold no related outputs
            lags = output[:, : len(self.features)]
            np.concatenate([blocks[LAGS], *chunk.rows.read_related_blocks(LAGS)], axis=1, out=lags)
            cross_output = output[:, len(self.features) :]
            compute_cross_features(self.cross_features, self._indices, chunk.rows, lags, cross_output)
        return {LAGS: output}


def _qualify_source(column: FeatureColumn, lags: LagRecurrence) -> FeatureColumn:
    history_name = lags.spec.history_name
    is_ambiguous = history_name and column.source == TIMING_SOURCE
    return replace(column, source=f"{history_name} {TIMING_SOURCE}") if is_ambiguous else column
