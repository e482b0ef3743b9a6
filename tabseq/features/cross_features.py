"""Features that combine two lag features of different histories or logs, or one with a number of X."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np

from tabseq.persistence.spec import Spec
from tabseq.sequences.rows import Rows

MAX_MAGNITUDE = 1e35  # that of the lag features, so that float32 can hold it


def _divide_values(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    return np.divide(numerators, denominators, out=np.zeros_like(numerators), where=denominators != 0)


def _compute_rate(counts: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """The added one keeps a few events from dominating, and a total that has decayed to nothing from dividing."""
    return counts / (totals + 1)


OPERATIONS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "difference": np.subtract,
    "ratio": _divide_values,
    "rate": _compute_rate,
}


@dataclass(frozen=True)
class CrossFeature:
    name: str
    group: str  # validation keeps or drops the features of a group together
    operation: str  # one of `OPERATIONS`
    left: str  # the name of a lag feature or, with `reads_row`, of a column of X
    right: str  # the name of a lag feature
    reads_row: bool = False

    def to_spec(self) -> Spec:
        return asdict(self)

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(spec["name"], spec["group"], spec["operation"], spec["left"], spec["right"], spec["reads_row"])


def compute_cross_features(
    features: Sequence[CrossFeature], indices: Mapping[str, int], rows: Rows, lags: np.ndarray, output: np.ndarray
) -> None:
    """Write each feature's column of `output`. `indices` has the column of each lag feature, by name."""
    for operation, reads_row in {(feature.operation, feature.reads_row) for feature in features}:
        columns = [i for i, f in enumerate(features) if (f.operation, f.reads_row) == (operation, reads_row)]
        left_names = [features[column].left for column in columns]
        right = lags[:, [indices[features[column].right] for column in columns]]
        if reads_row:
            left = np.column_stack([rows.static[name].to_numpy() for name in left_names])
            left = np.where(np.isnan(left), right, left)  # a missing value counts as an ordinary one
        else:
            left = lags[:, [indices[name] for name in left_names]]
        with np.errstate(over="ignore"):
            output[:, columns] = OPERATIONS[operation](left, right).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
