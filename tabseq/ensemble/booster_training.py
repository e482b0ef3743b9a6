"""What the training of LightGBM and XGBoost shares.

Each runs on one core. Their own threads stall when another process takes a core, so folds run in parallel instead.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from tabseq.ensemble.booster import BoosterMember, InitScore
from tabseq.ensemble.booster_params import BoosterOverrides, ParamNames
from tabseq.ensemble.member import FoldData
from tabseq.parallel import TimeBudget
from tabseq.preprocess.labels import Labels

LARGE_ROW_COUNT = 100_000
TRAINING_FRACTION = 0.8  # of the rows, with the default number of folds
BAGGING_FRACTION = 0.8
MIN_BIN_COUNT = 63
MAX_BIN_COUNT = 255
BINS_PER_CLASS = 3
NO_OVERRIDES = BoosterOverrides()


@dataclass(frozen=True)
class TreeParams:
    random_splits: bool
    network_weight: float
    leaf_count: int
    min_leaf_rows: int
    l2_penalty: float
    column_fraction: float
    learning_rate: float
    bin_count: int

    @classmethod
    def from_data(cls, data: FoldData, random_splits: bool) -> Self:
        """They depend on all the rows, so that a round on a validation split is like one on a fold."""
        row_count = int(TRAINING_FRACTION * np.count_nonzero(data.labels.weights))
        is_large = len(data.inputs) >= LARGE_ROW_COUNT
        # Beside the booster with random splits, the greedy one ignores the networks, in case they are poor.
        is_independent = not random_splits and not is_large
        columns_per_tree = 60 if random_splits else 80
        min_leaf_rows = int(np.clip(row_count // 100, 3, 80))
        return cls(
            random_splits=random_splits,
            network_weight=0.0 if is_independent else 0.4 if random_splits else 0.8,
            leaf_count=int(np.clip(np.sqrt(row_count) / (6 if random_splits else 8), 4, 96)),
            min_leaf_rows=min_leaf_rows,
            l2_penalty=min_leaf_rows * (2 / 3 if is_independent else 1 / 3),
            column_fraction=float(np.clip(columns_per_tree / data.inputs.table.shape[1], 0.08, 1)),
            learning_rate=0.1 if is_large else 0.05 if random_splits else 0.08,
            bin_count=_choose_bin_count(data.labels),
        )


def _choose_bin_count(labels: Labels) -> int:
    """Bins hold equal numbers of rows. A rare class often lies in a feature's tail, which must span several."""
    if labels.target.is_regression:
        return MIN_BIN_COUNT
    class_counts = np.unique(labels.y[labels.weights > 0], return_counts=True)[1]
    return int(np.clip(BINS_PER_CLASS * class_counts.sum() / class_counts.min(), MIN_BIN_COUNT, MAX_BIN_COUNT))


@dataclass(frozen=True)
class BoosterRows:
    """Rows in the units that a library trains in. It holds labels as float32, and some of its limits are absolute."""

    indices: np.ndarray  # in the table of the `FoldData`
    y: np.ndarray
    weights: np.ndarray
    init_scores: np.ndarray  # (row, output)


class BoosterTrainer(ABC):
    member_class: ClassVar[type[BoosterMember]]
    param_names: ClassVar[ParamNames]

    def __init__(self, random_splits: bool, data: FoldData, overrides: BoosterOverrides = NO_OVERRIDES) -> None:
        self.data = data
        self.library_params = overrides.library_params
        self.schedule = overrides.schedule
        self.params = TreeParams.from_data(data, random_splits)
        self.target = data.labels.target
        self.round_count = 0
        labels = data.labels[data.train_mask]
        init_score = InitScore(np.zeros(self.target.output_count), self.params.network_weight)
        offsets = init_score.compute_scores(data.inputs)
        self.init_score = replace(init_score, prior=labels.compute_prior(offsets[data.train_mask]))
        self._init_scores = self.init_score.prior + offsets
        self._predicts_residuals = self.target.is_regression and not self.target.loss.has_log_link
        train_scores = self._init_scores[data.train_mask]
        self.output_scale = labels.measure_scale(train_scores) if self._predicts_residuals else 1.0
        self._weight_scale = labels.measure_weight_scale()
        self._create_booster(self._convert_rows(data.train_mask), self._convert_rows(data.validation_mask))

    def _convert_rows(self, mask: np.ndarray) -> BoosterRows:
        y = self.data.labels.y[mask]
        init_scores = self._init_scores[mask]
        if self._predicts_residuals:
            y = (y - init_scores[:, 0]) / self.output_scale
            init_scores = np.zeros_like(init_scores)
        elif self.target.is_regression:
            y = y / np.exp(self.init_score.prior)
            init_scores = init_scores - self.init_score.prior
        return BoosterRows(np.flatnonzero(mask), y, self.data.labels.weights[mask] / self._weight_scale, init_scores)

    @abstractmethod
    def _create_booster(self, train_rows: BoosterRows, validation_rows: BoosterRows) -> None:
        """One without trees. There may be no validation rows."""

    @abstractmethod
    def _add_round(self) -> None: ...

    @abstractmethod
    def _get_validation_tree_scores(self) -> np.ndarray:
        """The sum of the trees so far, of shape (row, output)."""

    @abstractmethod
    def _write_model(self, round_count: int) -> str:
        """The `model_text` of the first rounds."""

    def _train_stage(self, budget: TimeBudget) -> bool:
        """Returns whether it was trained. The first stage always is."""
        max_rounds = self.schedule.max_rounds
        if self.round_count >= max_rounds:
            return False
        if self.round_count and not budget.report_progress(self.round_count / max_rounds):
            return False
        for _ in range(min(self.schedule.rounds_per_stage, max_rounds - self.round_count)):
            self._add_round()
            self.round_count += 1
        return True

    def iterate_validation_scores(self, budget: TimeBudget) -> Iterator[np.ndarray]:
        init_scores = self._init_scores[self.data.validation_mask]
        while self.schedule.stops_early and self._train_stage(budget):
            yield init_scores + self.output_scale * self._get_validation_tree_scores()

    def create_member(self, stage_count: int, budget: TimeBudget) -> BoosterMember:
        schedule = self.schedule
        round_count = stage_count * schedule.rounds_per_stage if schedule.stops_early else schedule.max_rounds
        while self.round_count < round_count and self._train_stage(budget):
            pass
        model_text = self._write_model(min(round_count, self.round_count))
        return self.member_class(model_text, self.init_score, self.output_scale)
