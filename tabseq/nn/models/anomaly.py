"""The anomaly detector's network: the likelihood of each step's values, categories and gap, given earlier steps."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from tabseq.nn.anchors import (
    DEFAULT_RECENCY_SCALE,
    DEFAULT_UNOBSERVED_AGE,
    combine_anchors,
    compute_recency,
    convert_codes_to_values,
    convert_values_to_codes,
)
from tabseq.nn.backbone import Backbone, BackboneConfig, State
from tabseq.nn.batch import Batch
from tabseq.nn.category_head import CategoryHead, CategoryHeadConfig
from tabseq.nn.config import Config
from tabseq.nn.initialization import make_constant
from tabseq.nn.input_sizes import InputSizes
from tabseq.nn.layers import Linear, MLPHead, ResidualMLP
from tabseq.nn.models.base import Net
from tabseq.nn.ops.reference import find_last_observed
from tabseq.nn.ragged import find_row_histories, select_final_state
from tabseq.settings import Network

VALUE_CHANGED = -1  # in `StepLikelihood.repeat_surprise`

# The value head's outputs for each value. Those of the location are two anchors' logits and a correction.
_SCALE_OUTPUT = 0
_REPEAT_OUTPUT = 1
_LOCATION_OUTPUTS = slice(2, 5)
_OUTPUTS_PER_VALUE = 5


@dataclass(frozen=True)
class AnomalyConfig(Config):
    min_scale: float = 0.02  # added to a value's predicted scale, in its column's scaled units
    surprise_scale_offset: float = 0.15  # added again in a surprise, so that a small jump in a flat series scores low
    min_degrees_of_freedom: float = 1.0  # of a value's Student's t distribution
    gap_bin_count: int = 65  # centered on the typical gap; gaps are binned because they can have several modes
    gap_bins_per_doubling: int = 2
    min_gap_probability: float = 1e-7  # added to a bin's probability, so that its logarithm is finite
    likely_gap_probability: float = 0.01  # a gap's surprise grows with its distance from a bin this probable
    unobserved_age: float = DEFAULT_UNOBSERVED_AGE
    recency_scale: float = DEFAULT_RECENCY_SCALE
    hidden_multiplier: int = 2  # the head's hidden width, as a multiple of `Network.units`
    category_head: CategoryHeadConfig = field(default_factory=CategoryHeadConfig)
    backbone: BackboneConfig = field(default_factory=BackboneConfig)


@dataclass(frozen=True)
class StepLikelihood:
    """`loss` and `surprise` are (step or event, column), over values, categories and the gap; zero where missing."""

    loss: Tensor  # the negative log likelihood
    surprise: Tensor  # a value's signed error in predicted scales; otherwise, the log odds of the mode against it
    repeat_surprise: Tensor  # (step, value): the loss of an exact repeat, or `VALUE_CHANGED`, or NaN where missing


class EventTargets(NamedTuple):
    """The events of a batch's steps, to be scored instead of the steps' means and modes."""

    steps: Tensor  # the index of each event's step
    values: Tensor  # (event, value), scaled; NaN where missing
    codes: Tensor  # (event, category column), -1 where missing


class _Scores(NamedTuple):
    """Some columns of `StepLikelihood`."""

    loss: Tensor
    surprise: Tensor


class _Previous(NamedTuple):
    """What was observed before each step. The columns are the values, and then the codes converted to values."""

    observations: Tensor
    ages: Tensor
    has_steps: Tensor  # (step, 1): false at a history's first step, which has no gap


class AnomalyNet(Net):
    """Its state is the backbone's, with the entries `last_observation`, `last_observation_age` and `has_steps`."""

    config: AnomalyConfig

    def __init__(self, inputs: InputSizes, network: Network, config: AnomalyConfig | None = None) -> None:
        config = config or AnomalyConfig()
        super().__init__(inputs, network, config)
        self.column_count = inputs.value_count + len(inputs.cardinalities)
        feature_width = 3 * inputs.value_count + inputs.calendar_width + 2  # see `_compute_features`
        hidden_width = config.hidden_multiplier * network.units
        self.backbone = Backbone(inputs, network, config.backbone)
        self.mlp = ResidualMLP(network.units + feature_width, hidden_width)
        self.value_head = Linear(hidden_width, _OUTPUTS_PER_VALUE * inputs.value_count, zero_init=True)
        self.category_head = CategoryHead(hidden_width, inputs.cardinalities, 1, config.category_head)
        self.gap_head = MLPHead(network.units, network.units, config.gap_bin_count)
        self.log_degrees_of_freedom = nn.Parameter(make_constant(inputs.value_count, value=1))

    def create_state(self, history_count: int) -> State:
        """The state of empty histories."""
        zeros = self.log_degrees_of_freedom.new_zeros(history_count, self.column_count)
        return self.backbone.create_state(history_count) | {
            "last_observation": zeros,
            "last_observation_age": zeros + self.config.unobserved_age,
            "has_steps": zeros.new_zeros(history_count, 1),
        }

    def forward(
        self, batch: Batch, state: State, corrupted: Batch | None = None, events: EventTargets | None = None
    ) -> tuple[StepLikelihood, State]:
        """Score every step of `batch`, whose bags must have one entry each, and return the state after it.

        Predictions are conditioned on `corrupted`, if it is given. Training adds outliers to it, so that one outlier
        does not make the steps after it look anomalous. With `events`, each of them is scored against the prediction
        for its step.
        """
        conditioning = batch if corrupted is None else corrupted
        codes = batch.get_single_codes()
        observations = torch.cat([conditioning.values, convert_codes_to_values(codes)], 1)
        history = find_row_histories(batch.offsets, len(batch))
        step = torch.arange(len(batch), device=history.device)

        backbone_output = self.backbone(conditioning, state)
        rnn_output_before = self.backbone.rnn.read_output(backbone_output.select_state_before(history, step))
        previous = _find_previous(batch, observations, state, history, step)
        hidden = self.mlp(torch.cat([rnn_output_before, *self._compute_features(batch, previous)], 1))

        value_scores, repeat_surprise = self._score_values(batch.values, hidden, previous)
        gap_scores = self._score_gaps(batch.gap, rnn_output_before, previous.has_steps)
        if events is None:
            target_codes = codes if batch.target_codes is None else batch.target_codes
            category_scores = self._score_categories(target_codes, hidden, previous)
        else:
            event_hidden = hidden[events.steps]
            event_previous = _Previous(*(tensor[events.steps] for tensor in previous))
            value_scores, _ = self._score_values(events.values, event_hidden, event_previous)
            category_scores = self._score_categories(events.codes, event_hidden, event_previous)
            gap_scores = _Scores(*(tensor[events.steps] for tensor in gap_scores))
        all_scores = [value_scores, *category_scores, gap_scores]
        likelihood = StepLikelihood(
            loss=torch.cat([scores.loss for scores in all_scores], 1),
            surprise=torch.cat([scores.surprise for scores in all_scores], 1),
            repeat_surprise=repeat_surprise,
        )
        own_state = _compute_final_state(observations, previous, state, batch.offsets)
        return likelihood, backbone_output.select_final_state() | own_state

    def _compute_features(self, batch: Batch, previous: _Previous) -> list[Tensor]:
        """Of the step itself, they hold only its time and which values it has."""
        value_count = self.inputs.value_count
        return [
            previous.observations[:, :value_count],
            compute_recency(previous.ages[:, :value_count], self.config.recency_scale),
            batch.values.isfinite(),
            batch.calendar,
            batch.gap.log1p()[:, None],
            previous.has_steps,
        ]

    def _score_values(self, values: Tensor, hidden: Tensor, previous: _Previous) -> tuple[_Scores, Tensor]:
        """A value either repeats the last one exactly, or follows a Student's t distribution.

        Repeats have a probability of their own, since a stuck sensor would otherwise look perfectly predictable.
        """
        value_count = self.inputs.value_count
        last_values = previous.observations[:, :value_count]
        outputs = self.value_head(hidden).float().view(len(values), _OUTPUTS_PER_VALUE, value_count)
        anchors = torch.stack([last_values, torch.zeros_like(last_values)], 1)  # zero is the column's center
        location = combine_anchors(outputs[:, _LOCATION_OUTPUTS], anchors)
        scale = functional.softplus(outputs[:, _SCALE_OUTPUT]) + self.config.min_scale
        degrees_of_freedom = self.log_degrees_of_freedom.exp() + self.config.min_degrees_of_freedom
        error = values.nan_to_num() - location
        tail_loss, log_normalizer = _compute_student_t_terms(error, scale, degrees_of_freedom)

        is_observed = values.isfinite()
        was_observed = previous.ages[:, :value_count] < self.config.unobserved_age
        is_repeat = (values == last_values) & was_observed
        repeat_loss = functional.softplus(-outputs[:, _REPEAT_OUTPUT])
        change_loss = functional.softplus(outputs[:, _REPEAT_OUTPUT])
        loss = torch.where(is_repeat, repeat_loss, change_loss + tail_loss + log_normalizer)
        surprise = error / (scale + self.config.surprise_scale_offset)
        repeat_surprise = torch.where(is_repeat, repeat_loss, VALUE_CHANGED)
        return _Scores(loss * is_observed, surprise * is_observed), torch.where(is_observed, repeat_surprise, torch.nan)

    def _score_categories(self, codes: Tensor, hidden: Tensor, previous: _Previous) -> list[_Scores]:
        last_codes = convert_values_to_codes(previous.observations[:, self.inputs.value_count :])
        scores = []
        for column, true_codes in enumerate(codes.T):
            distribution = self.category_head(hidden, last_codes[:, column, None], column)
            probability = distribution.compute_probability(true_codes)
            scores.append(_score_outcomes(probability, distribution.probabilities.amax(1), true_codes >= 0))
        return scores

    def _score_gaps(self, gaps: Tensor, rnn_output_before: Tensor, has_gap: Tensor) -> _Scores:
        config = self.config
        bin_count = config.gap_bin_count
        probabilities = self.gap_head(rnn_output_before).float().softmax(1)
        bin_position = config.gap_bins_per_doubling * gaps.log2() + bin_count // 2
        true_bins = bin_position.round().clamp(0, bin_count - 1).long()[:, None]
        probability = probabilities.gather(1, true_bins)[:, 0] + config.min_gap_probability
        loss, surprise = _score_outcomes(probability, probabilities.amax(1), has_gap[:, 0])
        # All bins that never occurred are equally improbable, so they are ranked by their distance from a likely one.
        distances = (torch.arange(bin_count, device=gaps.device) - true_bins).abs()
        is_unlikely = probabilities < config.likely_gap_probability
        distance_to_likely = distances.masked_fill(is_unlikely, bin_count).amin(1, keepdim=True)
        return _Scores(loss, surprise + distance_to_likely * has_gap)

    @classmethod
    def _create_untrained(cls, inputs: InputSizes, network: Network, spec: dict[str, Any]) -> Self:
        return cls(inputs, network, AnomalyConfig.from_spec(spec["config"]))


def _find_previous(batch: Batch, observations: Tensor, state: State, history: Tensor, step: Tensor) -> _Previous:
    last_observations, ages = find_last_observed(
        observations, batch.gap, batch.offsets, state["last_observation"], state["last_observation_age"]
    )
    has_steps = (step > batch.offsets[history]) | (state["has_steps"][history, 0] > 0)
    return _Previous(last_observations, ages, has_steps[:, None])


def _compute_final_state(observations: Tensor, previous: _Previous, state: State, offsets: Tensor) -> State:
    """The entries that `AnomalyNet` adds to the backbone's state."""
    is_observed = observations.isfinite()
    step_states = {
        "last_observation": torch.where(is_observed, observations, previous.observations),
        "last_observation_age": previous.ages * ~is_observed,
        "has_steps": previous.ages.new_ones(len(observations), 1),
    }
    return {name: select_final_state(states, state[name], offsets) for name, states in step_states.items()}


def _compute_student_t_terms(error: Tensor, scale: Tensor, degrees: Tensor) -> tuple[Tensor, Tensor]:
    """The negative log density, less a constant, as the term that depends on `error` and the term that doesn't."""
    tail_loss = (degrees + 1) / 2 * ((error / scale).square() / degrees).log1p()
    log_normalizer = (degrees / 2).lgamma() - ((degrees + 1) / 2).lgamma() + degrees.log() / 2 + scale.log()
    return tail_loss, log_normalizer


def _score_outcomes(probability: Tensor, max_probability: Tensor, is_observed: Tensor) -> _Scores:
    """One discrete column's scores, from the probabilities of each step's outcome and of its most likely one."""
    loss = -probability.log() * is_observed
    surprise = (max_probability / probability).log().clamp(min=0) * is_observed
    return _Scores(loss[:, None], surprise[:, None])
