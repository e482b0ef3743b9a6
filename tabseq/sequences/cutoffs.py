"""The values that `cutoff=` takes, and how they are saved."""

import datetime as dt
import enum
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from tabseq.persistence.spec import Spec


class FullHistory(enum.Enum):
    """As `cutoff=`, states that each row may read all of its entity's events, although X has a time column."""

    FULL_HISTORY = enum.auto()  # an enum member keeps its identity through pickle, deepcopy and clone

    def __repr__(self) -> str:
        return "tabseq.FULL_HISTORY"


FULL_HISTORY = FullHistory.FULL_HISTORY

type CutoffValue = str | float | dt.date | dt.timedelta | np.generic  # a column of X, or one time for all rows
type Cutoff = CutoffValue | FullHistory | SavedCutoff | None


@dataclass(frozen=True)
class LogExtent:
    """How far a log reaches. A log that ends later, or has more events, is a newer one."""

    end: float
    event_count: int

    def is_newer_than(self, other: "LogExtent") -> bool:
        return self.end > other.end or self.event_count > other.event_count

    def to_spec(self) -> Spec:
        return {"end": self.end, "event_count": self.event_count}

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(spec["end"], spec["event_count"])


@dataclass(frozen=True, eq=False)
class SavedCutoff:
    """A fixed cutoff that came from a model file, not from the caller. It is valid only for the training log."""

    value: Cutoff
    extent: LogExtent | None = field(repr=False)  # None if the fit did not record it

    def __eq__(self, other: object) -> bool:
        return bool(self.value == (other.value if isinstance(other, SavedCutoff) else other))

    def __hash__(self) -> int:
        return hash(self.value)


def unwrap_cutoff(cutoff: Cutoff) -> Cutoff:
    return cutoff.value if isinstance(cutoff, SavedCutoff) else cutoff


def reads_full_history(cutoff: Cutoff) -> bool:
    return cutoff is None or cutoff is FULL_HISTORY


def may_be_fixed_cutoff(cutoff: Cutoff) -> bool:
    """Whether `cutoff` can be one time for all rows. Text that starts with a digit may also name a column."""
    if isinstance(cutoff, str):
        return cutoff.lstrip("-")[:1].isdigit()
    return not reads_full_history(cutoff)


def cutoff_to_spec(cutoff: Cutoff) -> Spec:
    if cutoff is None:
        return {"type": "none", "value": None}
    if cutoff is FULL_HISTORY:
        return {"type": "full_history", "value": None}
    return {"type": "value", "value": unwrap_cutoff(cutoff)}


def cutoff_from_spec(spec: Spec) -> Cutoff:
    """The cutoff as it was given. It is the caller that wraps a fixed one in `SavedCutoff`."""
    cutoffs = {"none": None, "full_history": FULL_HISTORY, "value": spec["value"]}
    return cutoffs[spec["type"]]
