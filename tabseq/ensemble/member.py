"""What a table model is given for one split of the rows, and what it becomes once fitted."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

import numpy as np

from tabseq.parallel import TimeBudget
from tabseq.persistence.spec import Spec
from tabseq.preprocess.labels import Labels

ROUNDS_PER_STAGE = 5


@dataclass(frozen=True)
class MemberInputs:
    """The offsets are raw scores less the prior, of shape (row, output)."""

    table: np.ndarray  # (row, column)
    score_offsets: np.ndarray  # of the networks and the bag model together; `anchor_offsets` without those
    anchor_offsets: np.ndarray  # zeros without an anchor

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, mask: np.ndarray) -> "MemberInputs":
        if mask.all():
            return self
        return MemberInputs(self.table[mask], self.score_offsets[mask], self.anchor_offsets[mask])


class TableCache:
    """One value that all members of a table share, such as its bins. Their threads compute it only once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._value: Any = None

    def get_value[T](self, compute_value: Callable[[], T]) -> T:
        with self._lock:
            if self._value is None:
                self._value = compute_value()
            return self._value


@dataclass(frozen=True)
class FoldData:
    inputs: MemberInputs
    labels: Labels
    categorical_columns: list[int]
    train_mask: np.ndarray
    validation_mask: np.ndarray  # these rows are scored, but train nothing
    seed: int
    cache: TableCache = field(default_factory=TableCache)


class Member(Protocol):
    def predict_scores(self, inputs: MemberInputs) -> np.ndarray:
        """Raw scores, of shape (row, output)."""

    def to_spec(self) -> Spec: ...


class MemberTrainer(Protocol):
    """Trains on one `FoldData`. A booster does so in stages, by default of `ROUNDS_PER_STAGE` rounds."""

    def iterate_validation_scores(self, budget: TimeBudget) -> Iterator[np.ndarray]:
        """Train one stage for each item. A model without stages has no items."""

    def create_member(self, stage_count: int, budget: TimeBudget) -> Member:
        """The model after `stage_count` stages. Those that are missing are trained, as far as `budget` allows."""


@dataclass(frozen=True)
class Learner:
    name: str  # its key in `validation_scores_`
    create_trainer: Callable[[FoldData], MemberTrainer]
    early_stopping_stages: int | None = None  # None for the stopping rule's default
    default_weight: float = 1.0  # in the blend, relative to that of the score that it starts from


class SingleFitTrainer:
    """For a model without stages."""

    def __init__(self, fit_member: Callable[[FoldData, TimeBudget], Member], data: FoldData) -> None:
        self._fit_member = fit_member
        self._data = data
        self._member: Member | None = None

    def iterate_validation_scores(self, budget: TimeBudget) -> Iterator[np.ndarray]:
        return iter(())

    def create_member(self, stage_count: int, budget: TimeBudget) -> Member:
        self._member = self._member or self._fit_member(self._data, budget)
        return self._member


@dataclass(frozen=True)
class ConstantMember:
    """Used where a fold's training rows have only one label."""

    scores: np.ndarray

    def predict_scores(self, inputs: MemberInputs) -> np.ndarray:
        return np.tile(self.scores, (len(inputs), 1))

    def to_spec(self) -> Spec:
        return {"type": "constant", "scores": self.scores}

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(spec["scores"])
