"""Separates the rows of X that have a label. A null in y marks a row that has none."""

from dataclasses import dataclass
from typing import Self

import narwhals as nw
import numpy as np
from numpy.typing import ArrayLike

from tabseq.io.frames import Frame, wrap_frame
from tabseq.preprocess.labels import find_labelled_rows, read_row_values


@dataclass(frozen=True)
class LabelledSubset:
    """The arguments of `fit`."""

    X: Frame
    y: ArrayLike | None
    sample_weight: ArrayLike | None
    groups: ArrayLike | None
    unlabelled_count: int = 0  # of the rows that were left out

    @classmethod
    def from_arguments(
        cls, X: Frame, y: ArrayLike | None, sample_weight: ArrayLike | None, groups: ArrayLike | None
    ) -> Self:
        frame: nw.DataFrame = wrap_frame(X, "X")
        if y is None or not len(frame):
            return cls(X, y, sample_weight, groups)
        indices, labels = find_labelled_rows(y, len(frame))
        if len(indices) == len(frame):
            return cls(X, y, sample_weight, groups)

        def select_values(values: ArrayLike | None, parameter: str) -> np.ndarray | None:
            return None if values is None else read_row_values(values, len(frame), parameter, indices).to_numpy()

        return cls(
            X=frame[indices].to_native(),
            y=labels,
            sample_weight=select_values(sample_weight, "sample_weight"),
            groups=select_values(groups, "groups"),
            unlabelled_count=len(frame) - len(indices),
        )
