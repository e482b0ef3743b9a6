"""Chooses how many stages a booster trains, from the validation losses of each part of the rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tabseq.ensemble.member import ROUNDS_PER_STAGE
from tabseq.preprocess.labels import Labels

EARLY_STOPPING_STAGES = 40 // ROUNDS_PER_STAGE
DEFAULT_STAGE_COUNT = 125 // ROUNDS_PER_STAGE
NEGLIGIBLE_LOSS_FRACTION = 0.003  # of the first loss; separable classes would otherwise gain forever
PRIOR_STRENGTH = 2.0  # the cost of a count that is e times the default, in effective rows' losses


@dataclass(frozen=True)
class LossCurves:
    losses: np.ndarray  # (stage, part): the summed validation loss after each stage
    effective_row_count: float

    @classmethod
    def trace_stages(
        cls,
        stage_scores: Iterator[np.ndarray],
        labels: Labels,
        parts: np.ndarray,
        part_count: int,
        early_stopping_stages: int | None = None,
    ) -> Self:
        """Read stages until the cost stops falling. `labels` and `parts` are those of the validation rows."""
        y_true = labels.y_true
        losses = []
        curves = cls(np.zeros((1, part_count)), 0.0)
        for scores in stage_scores:
            losses.append(np.bincount(parts, labels.weights * labels.target.compute_losses(scores, y_true), part_count))
            curves = cls(np.array(losses), curves.effective_row_count or labels.count_effective_rows(scores))
            if len(losses) - curves.choose_stage_count() >= (early_stopping_stages or EARLY_STOPPING_STAGES):
                break
        return curves

    @classmethod
    def merge_curves(cls, all_curves: list["LossCurves"]) -> Self:
        """A curve that ended early stays at its last value."""
        stage_count = max(len(curves.losses) for curves in all_curves)
        padded = [np.pad(c.losses, ((0, stage_count - len(c.losses)), (0, 0)), "edge") for c in all_curves]
        return cls(np.sum(padded, 0), sum(curves.effective_row_count for curves in all_curves))

    def choose_stage_count(self, excluded_part: int | None = None) -> int:
        """With few effective rows the lowest loss is mostly chance, so the count is shrunk toward the default."""
        is_included = np.arange(self.losses.shape[1]) != excluded_part
        losses = self.losses[:, is_included].sum(1)
        evidence = self.effective_row_count * np.log(losses + NEGLIGIBLE_LOSS_FRACTION * losses[0] + 1e-300)
        stage_counts = np.arange(1, len(losses) + 1)
        return int(stage_counts[np.argmin(evidence + PRIOR_STRENGTH * np.log(stage_counts / DEFAULT_STAGE_COUNT) ** 2)])
