"""What the imputer's networks share: a backbone for each direction, which reads the context and no query."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tabseq.nn.anchors import convert_codes_to_values, convert_values_to_codes
from tabseq.nn.backbone import Backbone, BackboneConfig, BackboneOutput, State
from tabseq.nn.batch import Batch
from tabseq.nn.category_head import CategoryHead
from tabseq.nn.config import Config
from tabseq.nn.input_sizes import InputSizes
from tabseq.nn.models.base import Net
from tabseq.nn.observations import Neighbors, Observations
from tabseq.nn.queries import Cells, Context, Queries
from tabseq.settings import Network


class ImputationOutput(NamedTuple):
    quantiles: Tensor  # (cell, quantile): the 10%, 50% and 90% quantiles
    strata: Tensor  # per cell, which of its column's interval scales was applied
    hidden: Tensor  # (query, unit): the input of `category_head`
    neighbor_codes: Tensor  # (query, category column, direction), also for `category_head`


type Predictor = Callable[[Queries, Cells], ImputationOutput]


class EncodedContext(NamedTuple):
    context: Context
    outputs: list[BackboneOutput]  # per direction; the second is of the reversed steps
    values: Observations
    codes: Observations


class BaseImputationNet(Net):
    architecture: str  # identifies the subclass in a spec
    category_head: CategoryHead

    def __init__(
        self, inputs: InputSizes, causal: bool, network: Network, config: Config, backbone_config: BackboneConfig
    ) -> None:
        super().__init__(inputs, network, config)
        self.causal = causal
        self.direction_count = 1 if causal else 2
        self.backbones = nn.ModuleList(Backbone(inputs, network, backbone_config) for _ in range(self.direction_count))

    def create_predictor(self, context: Context) -> Predictor:
        """Read `context` once. The result predicts any number of queries in it."""
        raise NotImplementedError

    def _encode_context(self, context: Context) -> EncodedContext:
        steps = context.steps
        directed_steps: list[Batch] = [steps] if self.causal else [steps, steps.reverse_steps()]
        return EncodedContext(
            context=context,
            outputs=[backbone(batch) for backbone, batch in zip(self.backbones, directed_steps, strict=True)],
            values=Observations(steps.values, context, self.causal),
            codes=Observations(convert_codes_to_values(steps.get_single_codes()), context, self.causal),
        )

    def _select_states(self, encoded: EncodedContext, queries: Queries) -> list[State]:
        """Per direction, the state just before each query."""
        states = [encoded.outputs[0].select_state_before(queries.history, queries.start)]
        if not self.causal:
            steps = encoded.context.steps
            reversed_history = steps.history_count - 1 - queries.history
            states.append(encoded.outputs[1].select_state_before(reversed_history, len(steps) - queries.end))
        return states

    def _stack_neighbor_codes(self, neighbors: Neighbors) -> Tensor:
        values = [neighbors.previous_values.T, neighbors.next_values.T][: self.direction_count]
        return convert_values_to_codes(torch.stack(values, 2))

    def to_spec(self) -> dict[str, Any]:
        return super().to_spec() | {"causal": self.causal, "architecture": self.architecture}
