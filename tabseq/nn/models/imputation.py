"""The imputer's network: the states before and after each query, and heads for its numbers and its categories."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, cast

import torch
from torch import Tensor

from tabseq.nn.anchors import compute_recency
from tabseq.nn.backbone import Backbone, BackboneConfig
from tabseq.nn.category_head import CategoryHead, CategoryHeadConfig
from tabseq.nn.config import Config
from tabseq.nn.input_sizes import InputSizes
from tabseq.nn.layers import ResidualMLP
from tabseq.nn.models.imputation_base import BaseImputationNet, EncodedContext, ImputationOutput, Predictor
from tabseq.nn.observations import Neighbors
from tabseq.nn.queries import Cells, Context, Queries, create_step_queries
from tabseq.nn.value_head import QUERY_INPUTS_PER_COLUMN, ContextChannels, ValueHead, ValueHeadConfig, read_query_values
from tabseq.settings import Network


@dataclass(frozen=True)
class ImputationConfig(Config):
    hidden_multiplier: float = 4 / 3  # the heads' hidden width, as a multiple of `Network.units`
    value_head: ValueHeadConfig = field(default_factory=ValueHeadConfig)
    category_head: CategoryHeadConfig = field(default_factory=CategoryHeadConfig)
    backbone: BackboneConfig = field(default_factory=BackboneConfig)


class ImputationNet(BaseImputationNet):
    architecture = "cell"
    config: ImputationConfig

    def __init__(
        self, inputs: InputSizes, causal: bool, network: Network, config: ImputationConfig | None = None
    ) -> None:
        config = config or ImputationConfig()
        super().__init__(inputs, causal, network, config, config.backbone)
        category_count = len(inputs.cardinalities)
        state_width = self.direction_count * (network.units + category_count)  # see `_describe_states`
        state_width += category_count * network.embedding + inputs.calendar_width
        input_width = QUERY_INPUTS_PER_COLUMN * inputs.value_count + state_width
        width = round(config.hidden_multiplier * network.units)

        self.value_head = ValueHead(inputs.value_count, input_width, width, causal, config.value_head)
        self.category_mlp = ResidualMLP(input_width, width) if category_count else None
        self.category_head = CategoryHead(width, inputs.cardinalities, self.direction_count, config.category_head)

    def create_predictor(self, context: Context) -> Predictor:
        # A step's event count would reveal its empty rows, and in training its masked cells.
        steps = replace(context.steps, event_counts=torch.ones_like(context.steps.event_counts))
        encoded = self._encode_context(replace(context, steps=steps))
        step_values = read_query_values(encoded.values, create_step_queries(context))
        channels = self.value_head.compute_context_channels(encoded.values, step_values)
        return partial(self._predict_cells, encoded, channels)

    def _predict_cells(
        self, encoded: EncodedContext, channels: ContextChannels, queries: Queries, cells: Cells
    ) -> ImputationOutput:
        values = read_query_values(encoded.values, queries)
        code_neighbors = encoded.codes.find_neighbors(queries)
        states = self._describe_states(encoded, queries, code_neighbors)
        inputs = torch.cat([self.value_head.describe_queries(values), *states], 1)
        if len(cells.query):
            quantiles, strata = self.value_head(channels, queries, values, inputs, cells)
        else:  # the empty result must still be differentiable
            quantiles, strata = inputs[:0, :1].expand(0, 3), cells.query
        hidden = inputs[:, :0] if self.category_mlp is None else self.category_mlp(inputs)
        return ImputationOutput(quantiles, strata, hidden, self._stack_neighbor_codes(code_neighbors))

    def _describe_states(self, encoded: EncodedContext, queries: Queries, code_neighbors: Neighbors) -> list[Tensor]:
        """Each query's calendar and categories; per direction, the state and the recency of each category column."""
        backbones = cast(list[Backbone], self.backbones)
        inputs = [queries.steps.calendar, backbones[0].embed_categories(queries.steps)]
        states = self._select_states(encoded, queries)
        code_ages = [code_neighbors.previous_ages, code_neighbors.next_ages]
        for backbone, state, ages in zip(backbones, states, code_ages, strict=False):
            inputs += [backbone.rnn.read_output(state), compute_recency(ages.T, self.config.value_head.recency_scale)]
        return inputs

    @classmethod
    def _create_untrained(cls, inputs: InputSizes, network: Network, spec: dict[str, Any]) -> Self:
        return cls(inputs, spec["causal"], network, ImputationConfig.from_spec(spec["config"]))
