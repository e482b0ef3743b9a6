"""Predicts categories: one of a column's most frequent ones, or a copy of a neighboring step's."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tabseq.nn.config import Config
from tabseq.nn.layers import Linear

_MASKED_LOGIT = -1e4


@dataclass(frozen=True)
class CategoryHeadConfig(Config):
    max_candidates: int = 256  # per column; any other category is predicted only as a copy, or else counts as rare
    min_probability: float = 1e-7  # added to a category's probability, so that its logarithm is finite


@dataclass(frozen=True)
class CategoryDistribution:
    """One column's prediction. The candidates are its most frequent codes, and then each step's neighbors' codes."""

    codes: Tensor  # (step, candidate); -1 where a neighbor doesn't exist
    probabilities: Tensor  # (step, candidate)
    frequent_count: int
    rare_code: int  # the column's first code, which stands for all categories outside its vocabulary
    min_probability: float

    def compute_probability(self, true_codes: Tensor) -> Tensor:
        """Per step, the probability of its true code, or of the rare code if that is not a candidate."""
        is_candidate = (self.codes == true_codes[:, None]).any(1)
        scored_codes = torch.where(is_candidate, true_codes, self.rare_code)
        return (self.probabilities * (self.codes == scored_codes[:, None])).sum(1) + self.min_probability

    def find_mode(self) -> Tensor:
        """Per step, the most probable code other than the rare one, or -1 if there is none."""
        neighbor_codes = self.codes[:, self.frequent_count :]
        # A neighbor's code may occur among the other candidates too.
        is_same_code = self.codes[:, None] == neighbor_codes[..., None]
        neighbor_totals = (is_same_code * self.probabilities[:, None]).sum(2)
        totals = torch.cat([self.probabilities[:, : self.frequent_count], neighbor_totals], 1)
        best_total, best_index = totals.masked_fill(self.codes <= self.rare_code, -1).max(1)
        return torch.where(best_total >= 0, self.codes.gather(1, best_index[:, None])[:, 0], -1)


class CategoryHead(nn.Module):
    def __init__(
        self, input_width: int, cardinalities: list[int], neighbor_count: int, config: CategoryHeadConfig
    ) -> None:
        super().__init__()
        self.frequent_counts = [min(cardinality, config.max_candidates) for cardinality in cardinalities]
        self.first_codes = [sum(cardinalities[:column]) for column in range(len(cardinalities))]
        self.min_probability = config.min_probability
        self.output_layers = nn.ModuleList(
            Linear(input_width, count + neighbor_count, zero_init=True) for count in self.frequent_counts
        )

    def forward(self, hidden: Tensor, neighbor_codes: Tensor, column: int) -> CategoryDistribution:
        """`neighbor_codes` is (step, neighbor), with -1 where there is none."""
        first_code = self.first_codes[column]
        frequent_count = self.frequent_counts[column]
        frequent_codes = first_code + torch.arange(frequent_count, device=hidden.device)
        codes = torch.cat([frequent_codes.expand(len(hidden), -1), neighbor_codes], 1)
        logits = self.output_layers[column](hidden).float().masked_fill(codes < 0, _MASKED_LOGIT)
        return CategoryDistribution(codes, logits.softmax(1), frequent_count, first_code, self.min_probability)
