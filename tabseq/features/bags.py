"""A linear model for each fold on a history's normalized bag of categories, and the recurrence that applies them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tabseq.features.bag_kernels import WORD_DTYPE, TermTable, accumulate_products
from tabseq.features.bag_terms import BagTerms, get_step_entries
from tabseq.persistence.spec import Spec
from tabseq.preprocess.schema import Schema
from tabseq.sequences.blocks import BAG_SCORES, Blocks
from tabseq.sequences.recurrence import Chunk, State
from tabseq.splitting import Folds

COUNTER_STATE = "bag.counters"
SUM_STATE = "bag.sums"


def invert_norms(squared_norms: np.ndarray) -> np.ndarray:
    """The factor that normalizes each bag; zero for an empty one."""
    return np.divide(1, np.sqrt(squared_norms), out=np.zeros_like(squared_norms), where=squared_norms > 0)


@dataclass(frozen=True)
class BagModel:
    """A fold's raw score is `intercepts + score_scale * bag @ weights`, for the bag with unit L2 norm."""

    terms: BagTerms
    weights: np.ndarray  # (term, fold, output), float32
    score_scale: float  # keeps the labels' unit out of the float32 values
    intercepts: np.ndarray  # (fold, output)
    folds: Folds

    def create_recurrence(self, schema: Schema) -> "BagRecurrence":
        """`schema` must have the vocabularies that the model was fitted with."""
        return BagRecurrence(self, schema)

    def to_spec(self) -> Spec:
        return {
            "terms": self.terms.to_spec(),
            "weights": self.weights,
            "score_scale": self.score_scale,
            "intercepts": self.intercepts,
            "folds": self.folds.to_spec(),
        }

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(
            terms=BagTerms.from_spec(spec["terms"]),
            weights=spec["weights"],
            score_scale=spec["score_scale"],
            intercepts=spec["intercepts"],
            folds=Folds.from_spec(spec["folds"]),
        )


@dataclass(frozen=True)
class BagRecurrence:
    model: BagModel
    schema: Schema

    @property
    def block_widths(self) -> dict[str, int]:
        return {BAG_SCORES: self.model.intercepts.shape[1]}

    @cached_property
    def _term_table(self) -> TermTable:
        return self.model.terms.create_table(self.schema)

    def create_state(self, history_count: int) -> State:
        return {
            COUNTER_STATE: np.zeros((history_count, self.model.terms.word_count), WORD_DTYPE),
            SUM_STATE: np.zeros((history_count, self.model.intercepts.size + 1), np.float32),
        }

    def advance_state(self, chunk: Chunk, state: State) -> Blocks:
        model = self.model
        row_sums = accumulate_products(
            entries=get_step_entries(chunk.steps),
            step_slots=chunk.step_slots,
            row_ends=chunk.row_end,
            row_slots=chunk.row_slots,
            terms=self._term_table,
            weights=model.weights.reshape(len(model.terms), -1),
            counters=state[COUNTER_STATE],
            sums=state[SUM_STATE],
        )
        products = row_sums[:, :-1] * invert_norms(row_sums[:, -1:])
        scores = model.intercepts + model.score_scale * products.reshape(len(products), *model.intercepts.shape)
        return {BAG_SCORES: model.folds.combine_outputs(chunk.rows, scores.swapaxes(0, 1))}
