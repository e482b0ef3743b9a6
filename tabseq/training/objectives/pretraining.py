"""The self-supervised loss: predicts what follows a cutoff, and reconstructs masked values."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from tabseq.nn.backbone import TIMING_WIDTH
from tabseq.nn.batch import Batch
from tabseq.nn.models.self_supervised import SelfSupervisedEncoder
from tabseq.nn.noise import Noise
from tabseq.nn.ragged import concatenate_ranges, select_rows
from tabseq.training.objectives.pretraining_targets import (
    Positions,
    Targets,
    compute_activity,
    compute_category_rates,
    compute_future_means,
    draw_positions,
)
from tabseq.training.windows import Sample

MASK_PROBABILITY = 0.1
MAX_TRAINING_POSITIONS = 768  # how many cutoffs of a batch make predictions
MAX_VALIDATION_POSITIONS = 4 * MAX_TRAINING_POSITIONS
NEGATIVE_COUNT = 96  # how many categories the true one is contrasted with
FUTURE_VALUE_WEIGHT = 3  # relative to the future timing


@dataclass(frozen=True)
class PretrainingLoss:
    """Each window has one row. Durations are in typical gaps."""

    end_gaps: Tensor  # per row, as in `Positions`
    idle_times: Tensor  # those of the cutoffs are drawn from these
    scored_lengths: Tensor | None = None  # per row, how many of its window's last steps are scored; by default, all

    def __call__(
        self, network: SelfSupervisedEncoder, sample: Sample, noise: Noise, is_training: bool
    ) -> tuple[Tensor, Tensor]:
        batch = sample.batch
        is_masked = noise.draw_uniform(*batch.values.shape) < MASK_PROBABILITY
        # The backbone derives last values and their ages itself, so nothing of a masked cell reaches it.
        masked_batch = replace(batch, values=batch.values.masked_fill(is_masked, torch.nan))
        dropout_noise = noise if is_training else None
        # Embeddings are trained only as targets. As an input, a rare category's would memorize the next event, which
        # may be a label.
        output = network.backbone(masked_batch, noise=dropout_noise, train_embeddings=False)

        scored_steps = self._list_scored_steps(sample)
        max_count = MAX_TRAINING_POSITIONS if is_training else MAX_VALIDATION_POSITIONS
        positions = self.draw_positions(sample, scored_steps, max_count, noise)
        summary = network.backbone.summarize_cutoffs(output, positions.cutoffs, dropout_noise)
        predictions = network.run_head(summary, dropout_noise).predictions

        config = network.config
        loss = _compute_future_loss(predictions.future_means, compute_future_means(batch, positions, config.horizons))
        loss = loss + _compute_missingness_loss(predictions.next_observed_logits, batch, positions)
        loss = loss + _compute_reconstruction_loss(predictions.reconstructed_values, batch, positions, is_masked)
        if config.time_horizons:
            activity = compute_activity(batch, positions, config.time_horizons)
            loss = loss + _compute_activity_loss(predictions.activity, activity)
        if network.backbone.running_means and predictions.category_rates.shape[1]:
            step_counts = network.backbone.running_means.count_categories(batch)
            rates = compute_category_rates(step_counts, positions, config.horizons[0])
            rate_losses = functional.smooth_l1_loss(predictions.category_rates, rates, reduction="none").sum(1)
            loss = loss + _compute_masked_mean(rate_losses, positions.has_next)
        if len(batch.codes):
            # The next step teaches order, and a random later one teaches an entity's lasting properties.
            later_steps = _draw_integers(positions.next_steps, positions.history_ends, noise)
            next_queries, later_queries = predictions.category_queries.chunk(2, 1)
            embeddings = network.backbone.embeddings
            for queries, steps in [(next_queries, positions.next_steps), (later_queries, later_steps)]:
                loss = loss + _compute_category_loss(queries, embeddings, batch, steps, positions.has_next, noise)
        return loss * len(scored_steps), loss.new_full((), len(scored_steps))

    def draw_positions(self, sample: Sample, scored_steps: Tensor, max_count: int, noise: Noise) -> Positions:
        count = min(len(scored_steps), max_count)
        return draw_positions(sample.batch, scored_steps, self.end_gaps[sample.rows], self.idle_times, count, noise)

    def _list_scored_steps(self, sample: Sample) -> Tensor:
        if self.scored_lengths is None:
            return torch.arange(len(sample.batch), device=sample.rows.device)
        lengths = self.scored_lengths[sample.rows]
        return concatenate_ranges(sample.row_end - lengths, lengths)


def _draw_integers(low: Tensor, high: Tensor, noise: Noise) -> Tensor:
    """Uniform from `low` up to, but not including, `high`. An empty range gives `low`."""
    offsets = (noise.draw_uniform(*low.shape) * (high - low)).long()
    return low + offsets.minimum((high - low - 1).clamp(min=0))


def _compute_masked_mean(losses: Tensor, mask: Tensor) -> Tensor:
    return (losses * mask).sum() / mask.sum().clamp(min=1)


def _compute_future_loss(predictions: Tensor, means: Targets) -> Tensor:
    losses = functional.smooth_l1_loss(predictions.view(means.values.shape), means.values, reduction="none")
    value_loss = _compute_masked_mean(losses[..., :-TIMING_WIDTH], means.is_known[..., :-TIMING_WIDTH])
    timing_loss = _compute_masked_mean(losses[..., -TIMING_WIDTH:], means.is_known[..., -TIMING_WIDTH:])
    return value_loss * FUTURE_VALUE_WEIGHT + timing_loss


def _compute_activity_loss(predictions: Tensor, activity: Targets) -> Tensor:
    predictions = predictions.view(activity.values.shape)
    event_losses = functional.binary_cross_entropy_with_logits(
        predictions[:, :1], activity.values[:, :1], reduction="none"
    )
    count_losses = functional.smooth_l1_loss(predictions[:, 1:], activity.values[:, 1:], reduction="none")
    return _compute_masked_mean(torch.cat([event_losses, count_losses], 1), activity.is_known)


def _compute_missingness_loss(logits: Tensor, batch: Batch, positions: Positions) -> Tensor:
    """The log loss of which values the next step has."""
    is_observed = ~batch.values[positions.next_steps].isnan()
    losses = functional.binary_cross_entropy_with_logits(logits, is_observed.float(), reduction="none")
    return _compute_masked_mean(losses, positions.has_next[:, None].expand_as(losses))


def _compute_reconstruction_loss(predictions: Tensor, batch: Batch, positions: Positions, is_masked: Tensor) -> Tensor:
    values = batch.values[positions.steps]
    losses = functional.smooth_l1_loss(predictions, values.nan_to_num(), reduction="none")
    return _compute_masked_mean(losses, is_masked[positions.steps] & ~values.isnan())


def _compute_category_loss(
    queries: Tensor, embeddings: Tensor, batch: Batch, target_steps: Tensor, mask: Tensor, noise: Noise
) -> Tensor:
    """Contrasts a category of each target step with those of other targets, which suits any vocabulary size."""
    bags = batch.bags[target_steps]
    entries = _draw_integers(bags[:, :-1], bags[:, 1:], noise).clamp(max=len(batch.codes) - 1)
    keys = select_rows(embeddings, batch.codes[entries]).transpose(0, 1)  # (column, position, embedding)
    queries = queries.reshape(len(target_steps), len(keys), -1).transpose(0, 1)
    positive_logits = (queries * keys).sum(2)
    negative_logits = (queries @ keys[:, :NEGATIVE_COUNT].mT).float()
    losses = torch.logaddexp(positive_logits, negative_logits.logsumexp(2)) - positive_logits
    has_category = (bags.diff() > 0).T
    return _compute_masked_mean(losses, has_category & mask)
