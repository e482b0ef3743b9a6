"""The imputer's network of format 2, whose head predicts all cells of a step together. It is no longer trained."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from tabseq.nn.anchors import combine_anchors, compute_prefix_sums, compute_range_means, compute_recency
from tabseq.nn.backbone import BackboneConfig
from tabseq.nn.category_head import CategoryHead, CategoryHeadConfig
from tabseq.nn.config import Config
from tabseq.nn.initialization import make_constant
from tabseq.nn.input_sizes import InputSizes
from tabseq.nn.layers import Linear, ResidualMLP
from tabseq.nn.models.imputation_base import BaseImputationNet, EncodedContext, ImputationOutput, Predictor
from tabseq.nn.queries import Cells, Context, Queries
from tabseq.settings import Network

_INTERVAL_SIDES = 2
_EPSILON = 1e-6


@dataclass(frozen=True)
class StepImputationConfig(Config):
    local_mean_radii: tuple[int, ...]  # the steps on each side that a local mean covers
    local_mean_prior_count: float  # the weight of the history's mean in a local mean, in observations
    unobserved_age: float
    recency_scale: float
    difference_gain: float  # multiplies the head's inputs that are differences from the baseline
    interval_offset: float  # subtracted before the softplus that gives each side of an interval
    hidden_multiplier: int  # the head's hidden width, as a multiple of `Network.units`
    category_head: CategoryHeadConfig
    backbone: BackboneConfig


class _Direction(NamedTuple):
    """What each query sees in one direction of time."""

    rnn_outputs: Tensor
    nearest_values: Tensor  # the nearest observations, other than the query's own
    ages: Tensor  # the time to those observations


class StepImputationNet(BaseImputationNet):
    architecture = "step"
    config: StepImputationConfig
    interval_scale: Tensor  # per value

    def __init__(self, inputs: InputSizes, causal: bool, network: Network, config: StepImputationConfig) -> None:
        super().__init__(inputs, causal, network, config, config.backbone)
        direction_count = self.direction_count
        # The history's mean and the last value; unless causal, the next value and an interpolation; the local means.
        anchor_count = 2 * direction_count + len(config.local_mean_radii)
        self.outputs_per_value = _INTERVAL_SIDES + anchor_count + 1  # the last one is the correction
        features_per_value = 3 + 2 * direction_count + len(config.local_mean_radii)  # see `_compute_features`
        input_width = direction_count * network.units + features_per_value * inputs.value_count
        hidden_width = config.hidden_multiplier * network.units

        self.mlp = ResidualMLP(input_width, hidden_width)
        self.value_head = Linear(hidden_width, self.outputs_per_value * inputs.value_count, zero_init=True)
        self.register_buffer("interval_scale", make_constant(inputs.value_count, value=1))
        self.age_penalty = nn.Parameter(make_constant(direction_count, inputs.value_count, value=0))
        self.category_head = CategoryHead(hidden_width, inputs.cardinalities, direction_count, config.category_head)

    def create_predictor(self, context: Context) -> Predictor:
        return partial(self._predict_cells, self._encode_context(context), compute_prefix_sums(context.steps.values))

    def _predict_cells(
        self, encoded: EncodedContext, prefix_sums: Tensor, queries: Queries, cells: Cells
    ) -> ImputationOutput:
        directions = self._read_directions(encoded, queries)
        history_mean, local_means = self._compute_means(prefix_sums, encoded.context.steps.offsets, queries)
        neighbor_anchors = [direction.nearest_values for direction in directions]
        if not self.causal:
            neighbor_anchors.append(_interpolate_values(*directions))
        baseline = neighbor_anchors[-1]

        features = self._compute_features(queries.steps.values, baseline, history_mean, local_means, directions)
        hidden = self.mlp(torch.cat([*(direction.rnn_outputs for direction in directions), *features], 1))
        anchors = torch.stack([history_mean, *neighbor_anchors, *local_means], 1)
        ages = torch.stack([direction.ages for direction in directions], 1)
        quantiles = self._predict_quantiles(hidden, anchors, ages)[cells.query, :, cells.column]
        neighbor_codes = self._stack_neighbor_codes(encoded.codes.find_neighbors(queries))
        return ImputationOutput(quantiles, torch.zeros_like(cells.query), hidden, neighbor_codes)

    def _read_directions(self, encoded: EncodedContext, queries: Queries) -> list[_Direction]:
        """Each backbone reads each query as one more step, from the state before it."""
        context = encoded.context
        first = context.steps.offsets[queries.history]
        stop = context.steps.offsets[queries.history + 1]
        times = functional.pad(context.times, (0, 1))  # the context may be empty
        first_gaps = functional.pad(context.steps.gap, (0, 1))[first]

        def measure_durations(step: Tensor, is_valid: Tensor) -> Tensor:
            return (times[step] - queries.times).abs().float() * is_valid

        has_previous = queries.start > first
        has_next = queries.end < stop
        gaps = [measure_durations(queries.start - 1, has_previous), measure_durations(queries.end, has_next)]
        spans = [
            measure_durations(first, has_previous) + first_gaps * has_previous,
            measure_durations(stop - 1, has_next),
        ]
        neighbors = encoded.values.find_neighbors(queries)
        nearest = [(neighbors.previous_values, neighbors.previous_ages), (neighbors.next_values, neighbors.next_ages)]
        offsets = torch.arange(len(queries) + 1, device=first.device)
        directions = []
        for index, state in enumerate(self._select_states(encoded, queries)):
            values, ages = (tensor.T for tensor in nearest[index])
            ages = torch.where(ages.isinf(), self.config.unobserved_age + spans[index][:, None], ages)
            state |= {"last_value": values, "last_value_age": ages - gaps[index][:, None]}
            output = self.backbones[index](replace(queries.steps, offsets=offsets, gap=gaps[index]), state)
            directions.append(_Direction(output.rnn_outputs, values, ages))
        return directions

    def _compute_means(self, prefix_sums: Tensor, offsets: Tensor, queries: Queries) -> tuple[Tensor, list[Tensor]]:
        """Per query, the mean of its history, and a local mean for each radius. Causal means end before the query."""
        start = offsets[queries.history]
        end = queries.start if self.causal else offsets[queries.history + 1]
        history_mean, _ = compute_range_means(prefix_sums, start, end)
        local_means = []
        for radius in self.config.local_mean_radii:
            local_start = (queries.start - radius).maximum(start)
            local_end = (queries.end + radius).minimum(end)
            mean, count = compute_range_means(prefix_sums, local_start, local_end)
            local_means.append(torch.lerp(history_mean, mean, count / (count + self.config.local_mean_prior_count)))
        return history_mean, local_means

    def _compute_features(
        self,
        values: Tensor,
        baseline: Tensor,
        history_mean: Tensor,
        local_means: list[Tensor],
        directions: list[_Direction],
    ) -> list[Tensor]:
        gain = self.config.difference_gain
        # How far a step's observed values are from their baselines says the most about its missing ones.
        features = [gain * (values - baseline).nan_to_num(), values.isfinite(), baseline, history_mean]
        features += [compute_recency(direction.ages, self.config.recency_scale) for direction in directions]
        features += [gain * (mean - baseline) for mean in local_means]
        if not self.causal:
            forward, backward = directions
            features.append(backward.nearest_values - forward.nearest_values)
        return features

    def _predict_quantiles(self, hidden: Tensor, anchors: Tensor, ages: Tensor) -> Tensor:
        """`anchors` is (step, anchor, value), and `ages` is (step, direction, value)."""
        outputs = self.value_head(hidden).float().view(len(hidden), self.outputs_per_value, self.inputs.value_count)
        # The logit of each nearest value falls with its age, at a rate for each column, so the MLP need not learn that.
        # The padding aligns the penalties with those anchors, which follow the history's mean.
        padding = (0, 0, 1, anchors.shape[1] - ages.shape[1])
        penalties = functional.pad(ages.log1p() * self.age_penalty, padding)
        median = combine_anchors(outputs[:, _INTERVAL_SIDES:] - penalties, anchors)
        distances = functional.softplus(outputs[:, :_INTERVAL_SIDES] - self.config.interval_offset)
        below, above = (distances * self.interval_scale).unbind(1)
        return torch.stack([median - below, median, median + above], 1)

    @classmethod
    def _create_untrained(cls, inputs: InputSizes, network: Network, spec: dict[str, Any]) -> Self:
        return cls(inputs, spec["causal"], network, StepImputationConfig.from_spec(spec["config"]))


def _interpolate_values(forward: _Direction, backward: _Direction) -> Tensor:
    """Linearly in time, between the previous and the next observation."""
    fraction = forward.ages / (forward.ages + backward.ages + _EPSILON)
    return torch.lerp(forward.nearest_values, backward.nearest_values, fraction)
