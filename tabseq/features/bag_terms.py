"""Which categories a bag includes, how each is scaled, and which counter of a history's state counts it."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tabseq.features.bag_kernels import WORD_BITS, StepEntries, TermTable, collect_increments
from tabseq.persistence.spec import Spec
from tabseq.preprocess.schema import Schema
from tabseq.preprocess.vocabulary import RARE_CODE
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.sequences.steps import Steps

MAX_COUNTER_WORDS = 896  # bounds a history's state. If terms outnumber counters, the less frequent ones share them.
EXCLUSIVE_COUNTERS = 256  # for the most frequent terms


def get_step_entries(steps: Steps) -> StepEntries:
    return StepEntries(steps.bags, steps.codes, steps.weights)


@dataclass(frozen=True)
class BagTerms:
    """Each array has an item for each term, in descending order of frequency."""

    codes: np.ndarray  # in the schema's range of codes
    scales: np.ndarray
    counter_indices: np.ndarray
    counter_bits: int

    @classmethod
    def fit(cls, schema: Schema, dataset: PointInTimeDataset, max_term_count: int) -> Self:
        """The categories that the most entities have, scaled by their inverse document frequency (IDF)."""
        entity_counts = _count_entities_by_code(schema, dataset)
        entity_counts[schema.code_offsets[:-1] + RARE_CODE] = 0  # new rows have more of these than training rows
        term_count = min(int(np.count_nonzero(entity_counts)), max_term_count)
        codes = np.argsort(-entity_counts, kind="stable")[:term_count]
        idf = 1 + np.log((1 + len(np.unique(dataset.rows.entity))) / (1 + entity_counts[codes]))
        return cls.from_scales(codes.astype(np.int32), idf.astype(np.float32), WORD_BITS)

    @classmethod
    def from_scales(cls, codes: np.ndarray, scales: np.ndarray, counter_bits: int) -> Self:
        ranks = np.arange(len(codes), dtype=np.int32)
        shared_count = MAX_COUNTER_WORDS * WORD_BITS // max(counter_bits, 1) - EXCLUSIVE_COUNTERS
        shared_indices = EXCLUSIVE_COUNTERS + (ranks - EXCLUSIVE_COUNTERS) % shared_count
        return cls(codes, scales, np.minimum(ranks, shared_indices), counter_bits)

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def word_count(self) -> int:
        """How many words hold the counters of one history."""
        return math.ceil((int(self.counter_indices.max()) + 1) * self.counter_bits / WORD_BITS)

    def select_terms(self, mask: np.ndarray) -> Self:
        return self.from_scales(self.codes[mask], self.scales[mask], self.counter_bits)

    def resize_counters(self, counter_bits: int) -> Self:
        return self.from_scales(self.codes, self.scales, counter_bits)

    def remove_scales(self) -> Self:
        return replace(self, scales=np.ones_like(self.scales))

    def find_columns(self, schema: Schema) -> np.ndarray:
        """Per term, the index of its column among the schema's categories."""
        return np.searchsorted(schema.code_offsets, self.codes, side="right") - 1

    def create_table(self, schema: Schema) -> TermTable:
        term_by_code = np.full(schema.code_offsets[-1], -1, np.int32)
        term_by_code[self.codes] = np.arange(len(self))
        return TermTable(term_by_code, self.scales, self.counter_indices, self.counter_bits)

    def to_spec(self) -> Spec:
        return {
            "codes": self.codes,
            "scales": self.scales,
            "counter_indices": self.counter_indices,
            "counter_bits": self.counter_bits,
        }

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(spec["codes"], spec["scales"], spec["counter_indices"], spec["counter_bits"])


def _count_entities_by_code(schema: Schema, dataset: PointInTimeDataset) -> np.ndarray:
    """How many entities have each code in the history of their last row."""
    entity = dataset.rows.entity
    is_last = np.diff(entity, append=-1) != 0
    codes = np.arange(schema.code_offsets[-1], dtype=np.int32)
    all_terms = TermTable(codes, np.ones(len(codes), np.float32), codes, counter_bits=0)
    entries = get_step_entries(dataset.steps)
    _, cell_codes, _, _ = collect_increments(
        entries, entity[is_last], dataset.starts[is_last], dataset.ends[is_last], all_terms, word_count=0
    )
    return np.bincount(cell_codes, minlength=len(codes))
