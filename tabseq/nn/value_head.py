"""Predicts the quantiles of single cells from their nearest observations, their step's other cells and a state.

No input of a cell depends on its own value, so every observed cell can be a training target without being masked.

A cell's anchors are its column's nearest observations, their interpolation and their means. Each anchor has several
channels: the value itself, and linear functions of the other columns at the same steps. The median is a weighted mean
of the anchors, plus a weighted sum of the changes of those other channels from the anchors to the cell.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from tabseq.nn.anchors import DEFAULT_RECENCY_SCALE, compute_recency
from tabseq.nn.config import Config
from tabseq.nn.constants import get_constant
from tabseq.nn.cross_column import CrossColumnLinear
from tabseq.nn.initialization import EMBEDDING_SCALE, draw_normal, make_constant
from tabseq.nn.layers import Linear
from tabseq.nn.observations import Neighbors, Observations, Ranges
from tabseq.nn.ops.dispatch import select_ops
from tabseq.nn.queries import Cells, Queries
from tabseq.nn.ragged import gather_columns

QUERY_INPUTS_PER_COLUMN = 4  # see `describe_queries`

_INTERVAL_SIDES = 2
_OWN_INPUT_COUNT = 2  # per column: the residual, and whether it is observed
_SUMMARY_FEATURE_COUNT = 4  # see `_compute_features`
_INITIAL_AGE_PENALTY = 0.7
_INITIAL_CHANNEL_SCALE = 0.1
_INITIAL_RELATION_SCALE = 0.4
_ENTIRE_HISTORY = 1 << 40  # a radius


@dataclass(frozen=True)
class ValueHeadConfig(Config):
    neighbor_count: int = 2  # the nearest observations on each side; twice as many on one side if causal
    mean_radii: tuple[int, ...] = (4, 12)  # the observations on each side that a local mean covers
    channel_count: int = 3  # the linear functions of the other columns
    relation_count: int = 4  # the linear functions of the other columns' residuals and masks
    rank: int = 32  # of both kinds of function
    max_age: float = 150.0  # in typical gaps
    recency_scale: float = DEFAULT_RECENCY_SCALE
    difference_gain: float = 2.0  # multiplies the inputs that are differences from an interpolation
    interval_offset: float = 1.0  # subtracted before the softplus that gives each side of an interval
    stratum_distances: tuple[int, ...] = (1, 3)  # in steps; the upper bounds of the strata of `interval_scale`


class ContextChannels(NamedTuple):
    observations: Observations
    channels: Tensor  # (channel, observation); the first is the value
    prefix_sums: Tensor  # of `channels`, in float64


class QueryValues(NamedTuple):
    """Each tensor is (column, query)."""

    neighbors: Neighbors
    fractions: Tensor
    interpolations: Tensor  # without the query's own value
    residuals: Tensor  # the query's own value less the interpolation; zero where it is missing
    is_observed: Tensor


class _Anchors(NamedTuple):
    """The anchors are the neighbors, the interpolation, the local means and the history's mean, in this order."""

    differences: Tensor  # (anchor, cell): the anchor less the interpolation
    channel_changes: Tensor  # (channel, anchor, cell): from the anchor to the cell
    ages: Tensor  # (neighbor, cell); infinite where there is no neighbor
    history_counts: Tensor  # per cell, the observations that it sees


def read_query_values(observations: Observations, queries: Queries) -> QueryValues:
    neighbors = observations.find_neighbors(queries)
    fractions = neighbors.compute_fractions()
    interpolations = torch.lerp(neighbors.previous_values, neighbors.next_values, fractions)
    residuals = queries.steps.values.T.contiguous() - interpolations
    return QueryValues(neighbors, fractions, interpolations, residuals.nan_to_num(), (~residuals.isnan()).float())


class ValueHead(nn.Module):
    min_step_gap: Tensor  # the shortest usual time between steps, in typical gaps
    min_gap: Tensor  # per column, the same between its observations
    noise_age: Tensor  # per column, the time in which its level changes by as much variance as its noise has
    interval_scale: Tensor  # (stratum, column); calibrated after training

    def __init__(self, column_count: int, input_width: int, width: int, causal: bool, config: ValueHeadConfig) -> None:
        super().__init__()
        self.config = config
        self.causal = causal
        self.neighbor_count = 2 * config.neighbor_count
        anchor_count = self.neighbor_count + len(config.mean_radii) + 2
        self.described_anchors = (0, config.neighbor_count, anchor_count - 1)  # whose channel changes are features
        self.output_widths = [anchor_count, config.channel_count, 1, _INTERVAL_SIDES]
        feature_count = anchor_count + self.neighbor_count + config.relation_count + _SUMMARY_FEATURE_COUNT
        feature_count += len(self.described_anchors) * config.channel_count
        output_width = sum(self.output_widths)

        self.channel_layer = CrossColumnLinear(
            column_count, 1, config.channel_count, config.rank, _INITIAL_CHANNEL_SCALE
        )
        self.relation_layer = CrossColumnLinear(
            column_count, _OWN_INPUT_COUNT, config.relation_count, config.rank, _INITIAL_RELATION_SCALE
        )
        self.query_layer = Linear(input_width, width)
        self.column_embeddings = draw_normal(column_count, width, scale=EMBEDDING_SCALE)
        self.feature_layer = Linear(feature_count, width)
        self.residual_layer = Linear(width, width)
        self.shared_output_weight = nn.Parameter(make_constant(width, output_width, value=0))
        self.column_output_weight = nn.Parameter(make_constant(column_count, width, output_width, value=0))
        self.column_output_bias = nn.Parameter(make_constant(column_count, output_width, value=0))
        self.age_penalty = nn.Parameter(make_constant(self.neighbor_count, column_count, value=_INITIAL_AGE_PENALTY))
        stratum_count = 2 * (len(config.stratum_distances) + 2)  # see `_find_strata`
        self.register_buffer("min_step_gap", make_constant(1, value=0))
        self.register_buffer("min_gap", make_constant(column_count, value=0))
        self.register_buffer("noise_age", make_constant(column_count, value=1))
        self.register_buffer("interval_scale", make_constant(stratum_count, column_count, value=1))

    def compute_context_channels(self, observations: Observations, values: QueryValues) -> ContextChannels:
        """`values` are those of the context's own steps."""
        channels = gather_columns(self._compute_channels(values), observations.cells)
        channels = torch.cat([observations.values[None], functional.pad(channels, (0, 1))])
        return ContextChannels(observations, channels, functional.pad(channels.cumsum(1, dtype=torch.float64), (1, 0)))

    def _compute_channels(self, values: QueryValues) -> Tensor:
        """(channel, column and query), from the observed values and the interpolations of the missing ones."""
        return self.channel_layer((values.interpolations + values.residuals)[None]).flatten(1)

    def describe_queries(self, values: QueryValues) -> Tensor:
        """(query, input). The inputs that depend on the query's own cells come first."""
        ages = values.neighbors.previous_ages.minimum(values.neighbors.next_ages).maximum(self.min_step_gap)
        residuals = self.config.difference_gain * values.residuals
        recencies = compute_recency(ages, self.config.recency_scale)
        return torch.cat([residuals, values.is_observed, values.interpolations, recencies]).T

    def forward(
        self, context: ContextChannels, queries: Queries, values: QueryValues, inputs: Tensor, cells: Cells
    ) -> tuple[Tensor, Tensor]:
        """The quantiles as (cell, quantile), and each cell's stratum.

        `inputs` is (query, input): the result of `describe_queries`, and then the state.
        """
        index = cells.column * len(queries) + cells.query
        ranges = Ranges(*(bound.take(index) for bound in values.neighbors.ranges))
        anchors = self._compute_anchors(context, values, ranges, index, queries.times[cells.query])
        own_inputs = torch.stack([self.config.difference_gain * values.residuals, values.is_observed])
        relations = gather_columns(self.relation_layer(own_inputs).flatten(1), index)
        features = torch.cat([*self._compute_features(anchors, values, index, cells.column), relations])

        hidden = self._project_queries(inputs, gather_columns(own_inputs.flatten(1), index), cells)
        hidden = (hidden + self.feature_layer(features.T)).relu()
        hidden = hidden + self.residual_layer(hidden).relu()
        logits, gates, correction, sides = self._compute_outputs(hidden, cells.column).split(self.output_widths)

        offsets = self._combine_anchors(anchors, logits, gates, cells.column) + correction[0]
        shrinkage = self._compute_shrinkage(values.neighbors, index, cells.column)
        median = values.interpolations.take(index) + shrinkage * offsets
        strata = self._find_strata(context.observations, queries, ranges, cells.query)
        scales = shrinkage * self.interval_scale[strata, cells.column]
        below, above = scales * functional.softplus(sides - self.config.interval_offset)
        return torch.stack([median - below, median, median + above], 1), strata

    def _compute_anchors(
        self, context: ContextChannels, values: QueryValues, ranges: Ranges, index: Tensor, times: Tensor
    ) -> _Anchors:
        first, start, end, stop = ranges
        if self.causal:
            neighbors = start - 1 - torch.arange(self.neighbor_count, device=index.device)[:, None]
        else:
            distances = torch.arange(self.config.neighbor_count, device=index.device)[:, None]
            neighbors = torch.cat([start - 1 - distances, end + distances])
        is_valid = (neighbors >= first) & (neighbors < stop)
        neighbors = neighbors * is_valid
        means, counts = self._compute_means(context.prefix_sums, ranges)
        nearest = torch.lerp(means[:, -1:], gather_columns(context.channels, neighbors), is_valid.float())
        interpolation = torch.lerp(nearest[:, 0], nearest[:, self.config.neighbor_count], values.fractions.take(index))
        anchor_values, anchor_channels = torch.cat([nearest, interpolation[:, None], means], 1).tensor_split([1])
        return _Anchors(
            differences=anchor_values[0].detach() - values.interpolations.take(index),
            channel_changes=gather_columns(self._compute_channels(values), index)[:, None] - anchor_channels,
            ages=context.observations.compute_ages(neighbors, is_valid, times),
            history_counts=counts[-1],
        )

    def _compute_means(self, prefix_sums: Tensor, ranges: Ranges) -> tuple[Tensor, Tensor]:
        """(channel, radius, cell), and the counts as (radius, cell). A mean of no observations is zero."""
        first, start, end, stop = ranges
        radii = get_constant([*self.config.mean_radii, _ENTIRE_HISTORY], start)[:, None]
        lower = (start - radii).maximum(first)
        upper = (end + radii).minimum(stop)
        own_sums = gather_columns(prefix_sums, end) - gather_columns(prefix_sums, start)
        sums = gather_columns(prefix_sums, upper) - gather_columns(prefix_sums, lower) - own_sums[:, None]
        counts = (upper - lower - (end - start)).float()
        return sums.float() / counts.clamp(min=1), counts

    def _compute_features(self, anchors: _Anchors, values: QueryValues, index: Tensor, column: Tensor) -> list[Tensor]:
        """Each is (feature, cell), and is of the order of one."""
        gain = self.config.difference_gain
        ages = anchors.ages.maximum(self.min_gap[column]).clamp(max=self.config.max_age)
        changes = anchors.channel_changes.index_select(1, get_constant(self.described_anchors, index))
        summaries = [
            values.interpolations.take(index),
            2 * values.fractions.take(index) - 1,
            anchors.history_counts.log1p() / 2 - 1,
            gain * anchors.differences[: self.neighbor_count].abs().mean(0),
        ]
        return [gain * anchors.differences, gain * changes.flatten(0, 1), ages.log1p() / 2 - 1, torch.stack(summaries)]

    def _project_queries(self, inputs: Tensor, own_inputs: Tensor, cells: Cells) -> Tensor:
        """Per cell, `query_layer` of its query without the cell's `own_inputs`, plus its column's embedding.

        The layer runs once for each query, and a bag of four weighted rows then gives each cell's result.
        """
        column_count = len(self.column_embeddings)
        own_weight = self.query_layer.weight[: _OWN_INPUT_COUNT * column_count]
        table = torch.cat([own_weight, self.column_embeddings, self.query_layer(inputs).float()])
        block_rows = [cells.column + block * column_count for block in range(_OWN_INPUT_COUNT + 1)]
        rows = torch.stack([*block_rows, cells.query + len(table) - len(inputs)], 1)
        weights = functional.pad(-own_inputs.T, (0, 2), value=1)
        bag_starts = torch.arange(len(rows), device=rows.device) * rows.shape[1]
        bags = torch.stack([bag_starts, bag_starts + rows.shape[1]], 1)
        return select_ops(table).sum_bags(table, bags, rows.flatten().int(), weights.flatten()).squeeze(1)

    def _compute_outputs(self, hidden: Tensor, column: Tensor) -> Tensor:
        """(output, cell). Each column's weights are an offset from shared ones, so a rare column needs few cells."""
        counts = column.bincount(minlength=len(self.column_embeddings)).tolist()
        weights = self.shared_output_weight + self.column_output_weight / 2
        groups = zip(self.column_output_bias, hidden.split(counts), weights, strict=True)
        return torch.cat([torch.addmm(*group) for group in groups]).float().T.contiguous()

    def _combine_anchors(self, anchors: _Anchors, logits: Tensor, gates: Tensor, column: Tensor) -> Tensor:
        """The prediction less the interpolation."""
        # With a penalty of one and no noise, the weights of two neighbors are those of a linear interpolation.
        noise_age = self.noise_age.clamp(max=1)[column]
        log_ages = ((anchors.ages.clamp(max=self.config.max_age) + noise_age) / (1 + noise_age)).log()
        penalties = (log_ages + 0.5) * gather_columns(self.age_penalty, column)
        weights = (logits - functional.pad(penalties, (0, 0, 0, len(logits) - len(penalties)), value=1)).softmax(0)
        changes = (weights * anchors.channel_changes).sum(1)
        return (weights * anchors.differences).sum(0) + ((gates + 1 / len(gates)) * changes).sum(0)

    def _compute_shrinkage(self, neighbors: Neighbors, index: Tensor, column: Tensor) -> Tensor:
        """Below one for a cell that is nearer to an observation than those of training are, as in a finer grid.

        It is the factor by which the error of a random walk with noise falls from that distance to the cell's.
        """
        ages = 1 / (1 / neighbors.previous_ages.take(index) + 1 / neighbors.next_ages.take(index))
        min_ages = self.min_gap[column] / (1 if self.causal else 2)
        noise_ages = self.noise_age[column]
        return ((ages.minimum(min_ages) + noise_ages) / (min_ages + noise_ages)).sqrt()

    def _find_strata(self, observations: Observations, queries: Queries, ranges: Ranges, query: Tensor) -> Tensor:
        """By the steps to the nearest observation, if there is one, and by whether the query has other values."""
        first, start, end, stop = ranges
        query_start = queries.start[query]
        query_end = queries.end[query]
        before = torch.where(start > first, query_start - observations.steps.take(start - 1), _ENTIRE_HISTORY)
        after = torch.where(end < stop, observations.steps.take(end) - query_end + 1, _ENTIRE_HISTORY)
        bounds = get_constant([*self.config.stratum_distances, _ENTIRE_HISTORY - 1], before)
        return 2 * torch.bucketize(before.minimum(after), bounds) + (query_start == query_end)
