"""How much of each entity's history has been trained on, so that `partial_fit` can tell new steps from old."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tabseq.persistence.spec import Spec
from tabseq.sequences.rows import Rows
from tabseq.sequences.steps import Steps
from tabseq.splitting import look_up_hashes


@dataclass(frozen=True)
class Watermarks:
    entity_hashes: np.ndarray  # sorted
    times: np.ndarray  # training saw each entity's events before this time

    @classmethod
    def from_training_data(cls, rows: Rows, steps: Steps) -> Self:
        log_end = np.nextafter(steps.time.max(), np.inf)
        return cls(rows.entity_hashes, rows.visible_before[rows.last_rows].clip(max=log_end))

    def get_times(self, entity_hashes: np.ndarray) -> np.ndarray:
        """Minus infinity for an entity that training never saw."""
        return look_up_hashes(self.entity_hashes, self.times, entity_hashes, -np.inf)

    def merge_with(self, other: "Watermarks") -> "Watermarks":
        hashes = np.union1d(self.entity_hashes, other.entity_hashes)
        return Watermarks(hashes, np.maximum(self.get_times(hashes), other.get_times(hashes)))

    def to_spec(self) -> Spec:
        return {"entity_hashes": self.entity_hashes, "times": self.times}

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(spec["entity_hashes"], spec["times"])
