"""The normalized bags of a dataset's rows as a linear operator, whose size is bounded by that of the log."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from tabseq.features.bag_kernels import collect_increments
from tabseq.features.bag_terms import BagTerms, get_step_entries
from tabseq.features.bags import invert_norms
from tabseq.preprocess.schema import Schema
from tabseq.sequences.dataset import PointInTimeDataset


@dataclass(frozen=True)
class BagMatrix:
    """Has shape (row, term). A row is the sum of its entity's `increments` up to it, times its inverse norm."""

    increments: sparse.csr_array
    inverse_norms: np.ndarray  # (row, 1)
    entity_starts: np.ndarray  # per row, its entity's first row
    entity_ends: np.ndarray  # per row, one past its entity's last row
    term_scales: np.ndarray

    @classmethod
    def from_dataset(cls, schema: Schema, dataset: PointInTimeDataset, terms: BagTerms) -> Self:
        entity = dataset.rows.entity
        entries = get_step_entries(dataset.steps)
        values, cell_terms, offsets, squared_norms = collect_increments(
            entries, entity, dataset.starts, dataset.ends, terms.create_table(schema), terms.word_count
        )
        offsets = offsets.astype(sparse.get_index_dtype(maxval=len(values)))
        return cls(
            increments=sparse.csr_array((values, cell_terms, offsets), (len(entity), len(terms))),
            inverse_norms=invert_norms(squared_norms)[:, None],
            entity_starts=np.searchsorted(entity, entity),
            entity_ends=np.searchsorted(entity, entity, side="right"),
            term_scales=terms.scales,
        )

    @property
    def term_count(self) -> int:
        return len(self.term_scales)

    def select_terms(self, mask: np.ndarray) -> Self:
        """The norms still include all terms."""
        return replace(self, increments=self.increments[:, mask], term_scales=self.term_scales[mask])

    def multiply_weights(self, weights: np.ndarray) -> np.ndarray:
        """`matrix @ weights`, for `weights` of shape (term, output)."""
        sums = _compute_prefix_sums(self.increments @ weights.astype(np.float32))
        return (sums[1:] - sums[self.entity_starts]) * self.inverse_norms

    def multiply_transposed(self, values: np.ndarray) -> np.ndarray:
        """`matrix.T @ values`, for `values` of shape (row, output)."""
        sums = _compute_prefix_sums(values * self.inverse_norms)
        return self.increments.T @ (sums[self.entity_ends] - sums[:-1]).astype(np.float32)

    def estimate_squared_sums(self, row_weights: np.ndarray) -> np.ndarray:
        """Per term, the weighted sum of its squared values. It is exact if no term repeats within a history."""
        sums = self.multiply_transposed(row_weights[:, None] * self.inverse_norms)[:, 0]
        return np.log(2) * self.term_scales * sums.clip(0)


def _compute_prefix_sums(values: np.ndarray) -> np.ndarray:
    """Row `i` is the sum of the first `i` rows of `values`."""
    sums = np.zeros((len(values) + 1, values.shape[1]))
    np.cumsum(values, axis=0, dtype=np.float64, out=sums[1:])
    return sums
