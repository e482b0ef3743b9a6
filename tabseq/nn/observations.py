"""Lists each column's observed values consecutively, so that a query's nearest ones are found by index arithmetic.

The tensors here have their columns on the first axis, since PyTorch is slow on a short last axis.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from tabseq.nn.queries import Context, Queries
from tabseq.nn.ragged import gather_columns


class Ranges(NamedTuple):
    """Indices of observations. A query sees those from `first` to `start`, and those from `end` to `stop`."""

    first: Tensor
    start: Tensor
    end: Tensor  # `start + 1` if the query itself has an observation, else `start`
    stop: Tensor


class Neighbors(NamedTuple):
    """Each tensor is (column, query). Where there is no such observation, the value is zero and the age infinite."""

    ranges: Ranges
    previous_values: Tensor
    previous_ages: Tensor
    next_values: Tensor
    next_ages: Tensor

    def compute_fractions(self) -> Tensor:
        """The weight of the next value in a linear interpolation."""
        return (self.next_ages / self.previous_ages + 1).reciprocal().nan_to_num(0.5)


class Observations:
    """The values of `table` that are not NaN, sorted by column and step. `table` is (context step, column)."""

    def __init__(self, table: Tensor, context: Context, causal: bool) -> None:
        self.offsets = context.steps.offsets
        self.causal = causal
        by_column = table.T.contiguous()
        is_observed = ~by_column.isnan()
        padded = functional.pad(is_observed, (1, 0))
        self.preceding_counts = padded.flatten().cumsum(0).view(padded.shape)  # (column, step + 1)
        self.cells = is_observed.flatten().nonzero()[:, 0]  # indices into a flattened (column, step) table
        steps = self.cells % max(len(table), 1)
        # One more element keeps the indices just before and after every range valid.
        self.values = functional.pad(by_column.take(self.cells), (0, 1))
        self.times = functional.pad(context.times.take(steps), (0, 1))
        self.steps = functional.pad(steps, (0, 1))

    def find_neighbors(self, queries: Queries) -> Neighbors:
        """The nearest observations other than each query's own."""
        first = gather_columns(self.preceding_counts, self.offsets[queries.history])
        start = gather_columns(self.preceding_counts, queries.start)
        end = gather_columns(self.preceding_counts, queries.end)
        stop = end if self.causal else gather_columns(self.preceding_counts, self.offsets[queries.history + 1])
        previous = self._read_observations(start - 1, start > first, queries.times)
        following = self._read_observations(end, end < stop, queries.times)
        return Neighbors(Ranges(first, start, end, stop), *previous, *following)

    def _read_observations(self, index: Tensor, is_valid: Tensor, times: Tensor) -> tuple[Tensor, Tensor]:
        return self.values.take(index) * is_valid, self.compute_ages(index, is_valid, times)

    def compute_ages(self, index: Tensor, is_valid: Tensor, times: Tensor) -> Tensor:
        """The durations between `times` and the observations at `index`."""
        return torch.where(is_valid, (self.times.take(index) - times).float().abs(), torch.inf)
