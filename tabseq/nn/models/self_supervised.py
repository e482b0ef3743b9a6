"""The network that is trained without labels, to predict masked values and what follows a cutoff."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from tabseq.nn.backbone import TIMING_WIDTH, Backbone, BackboneConfig, BackboneOutput
from tabseq.nn.batch import Cutoffs
from tabseq.nn.config import Config
from tabseq.nn.initialization import make_constant
from tabseq.nn.input_sizes import InputSizes
from tabseq.nn.layers import Linear
from tabseq.nn.models.base import Net
from tabseq.nn.models.growth import grow_backbone
from tabseq.nn.noise import Noise, apply_dropout
from tabseq.nn.running_means import Means, RunningMeansConfig, choose_category_counts
from tabseq.settings import Network

ACTIVITY_TARGET_COUNT = 3  # per time horizon: whether there is an event, and the log counts of steps and of events
_INITIAL_MEAN_WEIGHT = 0.4  # of each running mean of a value, in its forecasts
_INITIAL_RATE_WEIGHT = 0.7


@dataclass(frozen=True)
class SelfSupervisedConfig(Config):
    horizons: tuple[int, ...] = (8, 1, 48)  # in steps; the vector may hold the predicted means over the first
    time_horizons: tuple[float, ...] = ()  # in typical gaps
    max_trait_width: int = 56  # the backbone's memory is projected to at most this many columns
    embedding_multiplier: int = 2  # of `Network.embedding`; without labels, embeddings must hold more
    hidden_multiplier: int = 2  # the head's hidden width, as a multiple of `Network.units`
    backbone: BackboneConfig = field(default_factory=BackboneConfig)

    @classmethod
    def from_log(cls, inputs: InputSizes, time_horizons: Sequence[float]) -> Self:
        running_means = RunningMeansConfig(category_counts=choose_category_counts(inputs))
        backbone = BackboneConfig(has_running_means=True, running_means=running_means)
        return cls(time_horizons=tuple(time_horizons), backbone=backbone)


@dataclass(frozen=True)
class VectorColumn(Config):
    group: str  # a key of `PretextOutput.candidates`
    index: int  # of the candidate in its group, or of a principal component of the group


class PretextPredictions(NamedTuple):
    """Each has one row for each cutoff."""

    future_means: Tensor  # per horizon, the means of the values, the log gap and the log event count
    next_observed_logits: Tensor  # whether the next step has each value
    reconstructed_values: Tensor  # the last step's values, including the masked ones
    category_queries: Tensor  # to match embeddings: those of the next step, and then those of any later step
    activity: Tensor  # per target, and then per time horizon
    category_rates: Tensor  # over the first horizon, as in `Means`


class PretextOutput(NamedTuple):
    predictions: PretextPredictions
    candidates: dict[str, Tensor]  # by group, the columns that the vector is a projection of


class SelfSupervisedEncoder(Net):
    """Its vector is empty until `set_projection` is called, after training."""

    config: SelfSupervisedConfig
    vector_weight: Tensor  # (candidate, column)
    vector_bias: Tensor

    def __init__(self, inputs: InputSizes, network: Network, config: SelfSupervisedConfig) -> None:
        super().__init__(inputs, network, config)
        self.backbone_network = replace(network, embedding=config.embedding_multiplier * network.embedding)
        self.backbone = Backbone(inputs, self.backbone_network, config.backbone)

        embedded_width = self.backbone.embedded_width
        trait_width = min(embedded_width, config.max_trait_width)
        latent_width = self.backbone.readout_width + trait_width + TIMING_WIDTH + self.backbone.means_width
        rate_count = sum(config.backbone.running_means.category_counts)
        self.prediction_widths = [  # in the order of `PretextPredictions`
            len(config.horizons) * (inputs.value_count + TIMING_WIDTH),
            inputs.value_count,
            inputs.value_count,
            2 * embedded_width,
            ACTIVITY_TARGET_COUNT * len(config.time_horizons),
            rate_count,
        ]

        hidden_width = config.hidden_multiplier * network.units
        self.trait_layer = Linear(embedded_width, trait_width)
        self.hidden_layer = Linear(latent_width, hidden_width)
        self.output_layer = Linear(hidden_width, sum(self.prediction_widths), zero_init=True)
        # The running means have a path of their own, whose size is linear in their number.
        self.skip_width = latent_width - self.backbone.means_width
        self.skip_layer = Linear(self.skip_width, sum(self.prediction_widths), zero_init=True)
        if config.backbone.has_running_means:
            mean_weights = make_constant(2, len(config.horizons), inputs.value_count, value=_INITIAL_MEAN_WEIGHT)
            self.mean_weights = nn.Parameter(mean_weights)
            self.rate_weights = nn.Parameter(make_constant(rate_count, value=_INITIAL_RATE_WEIGHT))
        self.set_projection([], make_constant(0, 0, value=0), make_constant(0, value=0))

    @property
    def vector_width(self) -> int:
        return len(self.vector_columns)

    def set_projection(self, columns: list[VectorColumn], weight: Tensor, bias: Tensor) -> None:
        self.vector_columns = columns
        self.register_buffer("vector_weight", weight)
        self.register_buffer("vector_bias", bias)

    def run_head(self, summary: Tensor, noise: Noise | None = None) -> PretextOutput:
        backbone = self.backbone
        widths = [backbone.readout_width, backbone.embedded_width, 1, 1, backbone.means_width]
        state, memory, log_root_count, log_idle_time, means = summary.split(widths, 1)
        # Dividing by the root of the count once more makes the memory a mean, so no trait merely tracks length.
        mean_embeddings = memory * torch.exp(-log_root_count)
        traits = self.trait_layer(mean_embeddings)
        latent = torch.cat([state, traits, log_root_count, log_idle_time, means], 1)
        latent = apply_dropout(latent, self.network.dropout, noise)
        hidden = functional.silu(self.hidden_layer(latent))
        outputs = self.output_layer(hidden) + self.skip_layer(latent[:, : self.skip_width].contiguous())
        predictions = PretextPredictions(*outputs.float().split(self.prediction_widths, 1))
        candidates = {
            "state": state,
            "trait": traits,
            "event_count": log_root_count,
            "idle_time": log_idle_time,
            "forecast": predictions.future_means[:, : self.inputs.value_count + TIMING_WIDTH],
        }
        if backbone.running_means is None:
            return PretextOutput(predictions, candidates)
        running_means = Means(*means.float().split(backbone.running_means.widths, 1))
        candidates |= {"state": hidden, "trait": mean_embeddings}  # these are reduced to principal components
        return self._add_running_means(predictions, candidates, running_means)

    def _add_running_means(
        self, predictions: PretextPredictions, candidates: dict[str, Tensor], means: Means
    ) -> PretextOutput:
        fast_weights, slow_weights = self.mean_weights
        smoothed = fast_weights * means.fast[:, None] + slow_weights * means.slow[:, None]  # (cutoff, horizon, value)
        predictions = predictions._replace(
            future_means=predictions.future_means + functional.pad(smoothed, (0, TIMING_WIDTH)).flatten(1),
            category_rates=predictions.category_rates + self.rate_weights * means.category_rates,
        )
        candidates = candidates | {
            "forecast": predictions.future_means[:, : self.inputs.value_count + TIMING_WIDTH],
            "duration": means.durations,
            "activity": predictions.activity,
            "recent": means.fast,
            "level": means.slow,
            "coverage": means.observed_fractions,
            "category": means.category_rates,
        }
        return PretextOutput(predictions, candidates)

    def compute_vector(self, summary: Tensor) -> Tensor:
        candidates = torch.cat([*self.run_head(summary).candidates.values()], 1)
        return torch.addmm(self.vector_bias, candidates, self.vector_weight)

    def forward(self, backbone_output: BackboneOutput, cutoffs: Cutoffs) -> Tensor:
        """Each cutoff's vector."""
        return self.compute_vector(self.backbone.summarize_cutoffs(backbone_output, cutoffs))

    def grow_vocabularies(self, cardinalities: Sequence[int]) -> Self:
        """A copy on the CPU that gives the same outputs, for vocabularies that were extended to these sizes."""
        return self.from_spec(grow_backbone(self.to_spec(), cardinalities))

    def to_spec(self) -> dict[str, Any]:
        return super().to_spec() | {"vector_columns": [column.to_spec() for column in self.vector_columns]}

    @classmethod
    def _create_untrained(cls, inputs: InputSizes, network: Network, spec: dict[str, Any]) -> Self:
        encoder = cls(inputs, network, SelfSupervisedConfig.from_spec(spec["config"]))
        columns = [VectorColumn.from_spec(column) for column in spec["vector_columns"]]
        weight = make_constant(*spec["weights"]["vector_weight"].shape, value=0)
        encoder.set_projection(columns, weight, make_constant(len(columns), value=0))
        return encoder
