"""The network that is trained on labels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from tabseq.nn.backbone import Backbone, BackboneConfig, BackboneOutput
from tabseq.nn.batch import Cutoffs
from tabseq.nn.config import Config
from tabseq.nn.initialization import EMBEDDING_SCALE, draw_normal, make_constant
from tabseq.nn.input_sizes import InputSizes
from tabseq.nn.layers import MLPHead
from tabseq.nn.models.base import Net
from tabseq.nn.models.growth import grow_backbone, grow_related_backbones, grow_table
from tabseq.nn.models.related_backbones import BackboneSpec, RelatedSpec, related_from_spec, related_to_spec
from tabseq.nn.noise import Noise, apply_dropout
from tabseq.nn.ragged import select_rows
from tabseq.settings import Network


@dataclass(frozen=True)
class SupervisedConfig(Config):
    static_gain: float = 4.0  # multiplies the few static embeddings, so that they learn faster than the other inputs
    lag_head_fraction: float = 0.65  # the weight in a score of the head that reads lag features
    backbone: BackboneConfig = field(default_factory=BackboneConfig)


@dataclass(frozen=True)
class ContextSizes(Config):
    number_count: int  # the columns of `Context.numbers`
    lag_count: int  # the columns of `Context.lags`
    category_column_count: int  # the columns of `Context.codes`
    total_cardinality: int  # the number of distinct codes in all those columns


@dataclass(frozen=True)
class Context:
    """Each row's inputs other than its steps."""

    numbers: Tensor  # static numbers, and the cutoff's calendar features
    lags: Tensor
    codes: Tensor  # static categories, as rows of one embedding table


class SupervisedNet(Net):
    """Two heads share the backbones. Only one reads the lag features, so the other forces the backbones to learn."""

    config: SupervisedConfig
    output_offset: Tensor  # the labels' prior, as logits or a mean
    output_scale: Tensor  # the standard deviation of a numeric label, or else one
    lag_gains: Tensor

    def __init__(
        self,
        inputs: InputSizes,
        context_sizes: ContextSizes,
        output_count: int,
        network: Network,
        config: SupervisedConfig | None = None,
        related: Sequence[RelatedSpec] = (),
    ) -> None:
        config = config or SupervisedConfig()
        super().__init__(inputs, network, config)
        self.context_sizes = context_sizes
        self.output_count = output_count
        self.backbone = Backbone(inputs, network, config.backbone)
        self.static_embeddings = draw_normal(context_sizes.total_cardinality, network.embedding, scale=EMBEDDING_SCALE)
        static_width = context_sizes.number_count + context_sizes.category_column_count * network.embedding
        self.related = list(related)
        self.related_backbones = nn.ModuleDict(
            {
                str(index): Backbone(spec.inputs, spec.network, spec.config)
                for index, spec in enumerate(related, 1)
                if isinstance(spec, BackboneSpec)
            }
        )
        related_width = sum(self.get_backbone(index + 1).recent_state_width for index in range(len(related)))
        shared_width = self.backbone.summary_width + related_width + static_width
        self.sequence_head = MLPHead(shared_width, network.units, output_count, network.dropout)
        self.lag_head = MLPHead(shared_width + context_sizes.lag_count, network.units, output_count, network.dropout)
        self.register_buffer("output_offset", make_constant(output_count, value=0))
        self.register_buffer("output_scale", make_constant(value=1))
        self.register_buffer("lag_gains", make_constant(context_sizes.lag_count, value=1))

    def get_backbone(self, history_index: int) -> Backbone:
        """Like histories share one."""
        if history_index == 0:
            return self.backbone
        spec = self.related[history_index - 1]
        if isinstance(spec, BackboneSpec):
            return cast(Backbone, self.related_backbones[str(history_index)])
        return self.get_backbone(spec)

    def list_backbones(self) -> list[Backbone]:
        """Each distinct one."""
        return [self.backbone, *cast(Iterable[Backbone], self.related_backbones.values())]

    def forward(
        self,
        backbone_output: BackboneOutput,
        cutoffs: Cutoffs,
        context: Context,
        noise: Noise | None = None,
        related_states: Sequence[Tensor] = (),
    ) -> Tensor:
        """Each head's logits or predictions, as (row, head, output).

        Args:
            related_states: For each related history, the result of its backbone's `read_recent_state`.
        """
        dropout = self.network.dropout
        summary = self.backbone.summarize_cutoffs(backbone_output, cutoffs, noise)
        summary = apply_dropout(torch.cat([summary, *related_states], 1) if related_states else summary, dropout, noise)
        return self.run_heads(summary, context.numbers, self.embed_codes(context.codes), context.lags, noise)

    def embed_codes(self, codes: Tensor) -> Tensor:
        """The static categories, as (row, column, embedding)."""
        return self.config.static_gain * select_rows(self.static_embeddings, codes)

    def run_heads(
        self, summary: Tensor, numbers: Tensor, embedded: Tensor, lags: Tensor, noise: Noise | None = None
    ) -> Tensor:
        """`forward` from the histories' joined summaries. `attribution/` expects no nonlinearity here but ReLU."""
        shared_inputs = torch.cat([summary, numbers, embedded.flatten(1)], 1)
        lag_dropout = 1 - (1 - self.network.dropout) ** 2  # as if dropout were applied twice
        lags = apply_dropout(lags, lag_dropout, noise) * self.lag_gains
        sequence_outputs = self.sequence_head(shared_inputs, noise)
        lag_outputs = self.lag_head(torch.cat([shared_inputs, lags], 1), noise)
        return self.output_offset + self.output_scale * torch.stack([sequence_outputs, lag_outputs], 1).float()

    def merge_heads(self, head_outputs: Tensor) -> Tensor:
        """The scores, as (row, output), from the result of `forward`."""
        return torch.lerp(head_outputs[:, 0], head_outputs[:, 1], self.config.lag_head_fraction)

    def grow_vocabularies(
        self,
        cardinalities: Sequence[int],
        static_source_codes: np.ndarray,
        related_cardinalities: Sequence[Sequence[int]] = (),
    ) -> Self:
        """A copy on the CPU that gives the same outputs, for extended vocabularies.

        Args:
            cardinalities: The new sizes of the events' vocabularies.
            static_source_codes: The result of `growth.find_source_codes` for the static vocabularies.
            related_cardinalities: The `cardinalities` of each related history.
        """
        spec = grow_backbone(self.to_spec(), cardinalities)
        spec = grow_related_backbones(spec, related_cardinalities)
        spec = grow_table(spec, "static_embeddings", static_source_codes)
        context_sizes = replace(self.context_sizes, total_cardinality=len(static_source_codes))
        return self.from_spec(spec | {"context_sizes": context_sizes.to_spec()})

    def to_spec(self) -> dict[str, Any]:
        return super().to_spec() | {
            "context_sizes": self.context_sizes.to_spec(),
            "output_count": self.output_count,
            "related": [related_to_spec(spec) for spec in self.related],
        }

    @classmethod
    def _create_untrained(cls, inputs: InputSizes, network: Network, spec: dict[str, Any]) -> Self:
        context_sizes = ContextSizes.from_spec(spec["context_sizes"])
        config = SupervisedConfig.from_spec(spec["config"])
        related = [related_from_spec(item) for item in spec["related"]]
        return cls(inputs, context_sizes, spec["output_count"], network, config, related)
