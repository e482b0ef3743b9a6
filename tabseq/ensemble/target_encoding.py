"""Target encoding of category codes, from the labels outside a row's fold that were known by its cutoff."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from category_encoders import MEstimateEncoder
from sklearn import config_context

from tabseq.persistence.spec import Spec
from tabseq.preprocess.labels import Labels
from tabseq.splitting import NO_FOLD, split_at_cutoff
from tabseq.validation.plan import ValidationPlan

PRIOR_ROW_COUNT = 30.0  # a category's mean is shrunk as if it had this many more average rows
MAX_EARLY_PERIOD_COUNT = 6  # before the validation rows
MAX_TABLE_SIZE = 1 << 23  # of all periods, unless one period alone is larger


@dataclass(frozen=True)
class TargetEncoder:
    """Each category's mean label less the overall mean, as of the start of each period."""

    period_starts: np.ndarray  # ascending; the first is minus infinity
    tables: list[np.ndarray]  # per column: (fold, period, code, output)

    @classmethod
    def fit(
        cls,
        codes: np.ndarray,
        cardinalities: list[int],
        cutoffs: np.ndarray,
        labels: Labels,
        train_masks: list[np.ndarray],
        plan: ValidationPlan,
    ) -> Self:
        """In a split by entity, there is one period, in which every label is known."""
        if plan.start_cutoff is None:
            period_starts = np.array([-np.inf])
            known_masks = np.ones((1, len(cutoffs)), bool)
        else:
            period_size = len(train_masks) * sum(cardinalities) * labels.target.output_count
            period_starts = _choose_period_starts(cutoffs, plan.start_cutoff, plan.folds.horizon, period_size)
            known_masks = np.stack([split_at_cutoff(cutoffs, t, plan.folds.horizon).train for t in period_starts])
        tables = [
            np.stack([_compute_means(column, cardinality, labels, known_masks & mask) for mask in train_masks])
            for column, cardinality in zip(codes.T, cardinalities, strict=True)
        ]
        return cls(period_starts, tables)

    def encode_codes(self, codes: np.ndarray, fold: np.ndarray, cutoffs: np.ndarray) -> np.ndarray:
        """A training row reads the table that excludes its fold, and any other row the mean of all."""
        period = np.searchsorted(self.period_starts, cutoffs, side="right") - 1
        means = [
            np.where(fold[:, None] == NO_FOLD, table[:, period, column].mean(0), table[fold, period, column])
            for column, table in zip(codes.T, self.tables, strict=True)
        ]
        return np.hstack([np.empty((len(codes), 0), np.float32), *means])

    def to_spec(self) -> Spec:
        return {"period_starts": self.period_starts, "tables": self.tables}

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(spec["period_starts"], spec["tables"])


def _choose_period_starts(cutoffs: np.ndarray, start_cutoff: float, horizon: float, period_size: int) -> np.ndarray:
    """One period starts with the validation rows, and the last one when every training label is known."""
    early_count = int(np.clip(MAX_TABLE_SIZE // max(period_size, 1) - 2, 1, MAX_EARLY_PERIOD_COUNT))
    fractions = np.arange(1, early_count) / early_count
    early_starts = np.quantile(cutoffs[cutoffs < start_cutoff], fractions, method="higher")
    last_start = max(cutoffs.max() + horizon, np.nextafter(cutoffs.max(), np.inf))
    return np.unique([-np.inf, *early_starts, start_cutoff, last_start])


@config_context(transform_output="default")  # the user's setting would replace the encoder's arrays with frames
def _compute_means(codes: np.ndarray, cardinality: int, labels: Labels, period_masks: np.ndarray) -> np.ndarray:
    """Of shape (period, code, output). One encoder serves all periods, each with codes of its own."""
    period, rows = np.nonzero(period_masks)
    shape = (len(period_masks), cardinality, labels.target.output_count)
    if not len(rows):
        return np.zeros(shape, np.float32)
    weights = labels.weights[rows] / labels.weights[rows].mean()
    period_codes = (period * cardinality + codes[rows])[:, None]
    all_codes = np.arange(len(period_masks) * cardinality)[:, None]

    def encode_values(values: np.ndarray) -> np.ndarray:
        encoder = MEstimateEncoder(cols=[0], m=PRIOR_ROW_COUNT * float(np.mean(weights**2)), return_df=False)
        return encoder.fit(period_codes, values).transform(all_codes)[:, 0]

    # The encoder takes no weights. The ratio of these two estimates is the weighted one.
    mean_weights = encode_values(weights) if np.ptp(weights) else 1
    period_weights = np.maximum(np.bincount(period, weights), 1e-300)
    means = []
    for y in labels.y_true.T:
        period_means = np.bincount(period, weights * y[rows]) / period_weights
        means.append(encode_values(weights * (y[rows] - period_means[period])) / mean_weights)
    return np.column_stack(means).reshape(shape).astype(np.float32)
