"""Decayed means of a history's numbers and frequent categories. They keep what a recurrent state loses over time."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tabseq.nn.batch import Batch
from tabseq.nn.config import Config
from tabseq.nn.initialization import make_constant
from tabseq.nn.input_sizes import InputSizes
from tabseq.nn.ops.dispatch import select_ops

MAX_COLUMN_CATEGORIES = 64
MAX_CATEGORIES = 256  # over all columns
DURATION_COUNT = 3
_MIN_TERM = 1e-20  # keeps decayed sums from becoming denormal, which is slow


@dataclass(frozen=True)
class RunningMeansConfig(Config):
    slow_decay: float = 1 - 1 / 256  # the factor by which a sum is multiplied at each step
    fast_decay: float = 0.75
    slow_prior_count: float = 0.3  # observations of zero, which is the column's median
    fast_prior_count: float = 1e-4  # observations of the slow mean
    category_counts: tuple[int, ...] = ()  # per column, how many of its most frequent categories are counted


class Means(NamedTuple):
    """Each has one row for each cutoff."""

    fast: Tensor  # per value
    slow: Tensor
    observed_fractions: Tensor  # per value, the square root of the fraction of steps that have it
    category_rates: Tensor  # per counted category, the square root of its events per step
    durations: Tensor  # the logarithms of the history's duration, and of the recent and the long-run mean gap


class RunningMeans(nn.Module):
    """It has no weights. Its state has the entries `slow_sums` and `fast_sums`."""

    category_indicators: Tensor  # (code, rank in its column)
    counted_slots: Tensor  # the pairs of a column and a rank that have a category

    def __init__(self, inputs: InputSizes, config: RunningMeansConfig) -> None:
        super().__init__()
        self.config = config
        self.value_count = inputs.value_count
        self.category_count = sum(config.category_counts)
        rank_count = max(config.category_counts, default=0)
        indicators = make_constant(sum(inputs.cardinalities), rank_count, value=0)
        slots: list[int] = []
        for column, count in enumerate(config.category_counts):
            first_code = sum(inputs.cardinalities[:column]) + 1  # after the rare one
            indicators[first_code : first_code + count].diagonal().fill_(1)
            slots += range(column * rank_count, column * rank_count + count)
        self.register_buffer("category_indicators", indicators, persistent=False)
        self.register_buffer("counted_slots", indicators.new_tensor(slots, dtype=torch.int64), persistent=False)
        fast_width = 2 * (self.value_count + 1)
        self.state_widths = {"slow_sums": fast_width + self.category_count, "fast_sums": fast_width}
        self.widths = [*[self.value_count] * 3, self.category_count, DURATION_COUNT]  # in the order of `Means`

    def count_categories(self, batch: Batch) -> Tensor:
        """Per step, its number of events with each counted category."""
        if not self.category_count:
            return batch.values[:, :0]
        table = self.category_indicators
        counts = select_ops(table).sum_bags(table, batch.bags, batch.codes, batch.weights)
        return counts.flatten(1).index_select(1, self.counted_slots)

    def forward(self, batch: Batch, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """The state after every step."""
        channels = torch.cat([batch.values, batch.gap[:, None]], 1)
        is_missing = channels.isnan()
        terms = torch.cat([channels.masked_fill(is_missing, 0), (~is_missing).float()], 1) + _MIN_TERM
        slow_terms = torch.cat([terms, self.count_categories(batch) + _MIN_TERM], 1)
        scan_decayed_sum = select_ops(terms).scan_decayed_sum
        return {
            "slow_sums": scan_decayed_sum(slow_terms, batch.offsets, state["slow_sums"], self.config.slow_decay),
            "fast_sums": scan_decayed_sum(terms, batch.offsets, state["fast_sums"], self.config.fast_decay),
        }

    def compute_means(self, state: dict[str, Tensor], idle_time: Tensor) -> Means:
        config = self.config
        channel_count = self.value_count + 1
        sums, counts, category_counts = state["slow_sums"].split([channel_count, channel_count, self.category_count], 1)
        fast_sums, fast_counts = state["fast_sums"].chunk(2, 1)
        slow = sums / (counts + config.slow_prior_count)
        fast = (fast_sums + config.fast_prior_count * slow) / (fast_counts + config.fast_prior_count)
        step_count = counts[:, -1:] + config.slow_prior_count
        durations = torch.cat([sums[:, -1:] + idle_time[:, None], fast[:, -1:], slow[:, -1:]], 1)
        return Means(
            fast=fast[:, :-1],
            slow=slow[:, :-1],
            observed_fractions=(counts[:, :-1] / step_count).sqrt(),
            category_rates=(category_counts / step_count).sqrt(),
            durations=durations.log1p() / 2 - 1,
        )


def choose_category_counts(inputs: InputSizes) -> tuple[int, ...]:
    limit = min(MAX_COLUMN_CATEGORIES, MAX_CATEGORIES // max(len(inputs.cardinalities), 1))
    return tuple(min(cardinality - 1, limit) for cardinality in inputs.cardinalities)
