"""Separates the steps that an imputer reads from the times at which it predicts.

The context holds only steps with an observation. A query sees the context before and after it, and never another
query, so a row without an observation can't affect any other row.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from tabseq.nn.batch import Batch
from tabseq.nn.ragged import accumulate_gaps, find_row_histories


@dataclass(frozen=True)
class Context:
    steps: Batch  # every bag has exactly one entry
    times: Tensor  # per step, in typical gaps and float64; only differences within a history have a meaning


@dataclass(frozen=True)
class Queries:
    """Each tensor has one value for each query. `start` equals `end` unless the query is a step of the context."""

    steps: Batch  # the queries' own cells; their `gap` and `offsets` are not read
    times: Tensor
    history: Tensor  # the index of a history of the context
    start: Tensor  # one past the last context step before the query
    end: Tensor  # the first context step after the query

    def __len__(self) -> int:
        return len(self.times)


class Cells(NamedTuple):
    """The numbers to predict, sorted by column."""

    column: Tensor
    query: Tensor

    @classmethod
    def from_mask(cls, mask: Tensor) -> Self:
        """`mask` is (query, column)."""
        return cls(*mask.T.nonzero().T.contiguous())

    def select_values(self, table: Tensor) -> Tensor:
        """`table` is (query, column)."""
        return table[self.query, self.column]


def mark_observed_steps(steps: Batch) -> Tensor:
    """Whether each step has a number or a category. Every bag must have exactly one entry."""
    return ~steps.values.isnan().all(1) | (steps.get_single_codes() >= 0).any(1)


def create_step_queries(context: Context) -> Queries:
    """The context's own steps."""
    steps = context.steps
    index = torch.arange(len(steps), device=steps.gap.device)
    return Queries(steps, context.times, find_row_histories(steps.offsets, len(steps)), start=index, end=index + 1)


def separate_queries(batch: Batch) -> tuple[Context, Queries]:
    """Every step of `batch` becomes a query."""
    is_observed = mark_observed_steps(batch)
    observed_steps = is_observed.nonzero()[:, 0]
    preceding_counts = functional.pad(is_observed.cumsum(0), (1, 0))
    times = accumulate_gaps(batch.gap)
    history = find_row_histories(batch.offsets, len(batch))
    context_times = times[observed_steps]
    context_history = history[observed_steps]
    has_previous = context_history.diff(prepend=history.new_full((1,), -1)) == 0
    gap = context_times.diff(prepend=times.new_zeros(1)).float() * has_previous
    steps = replace(batch.select_steps(observed_steps), offsets=preceding_counts[batch.offsets], gap=gap)
    queries = Queries(batch, times, history, start=preceding_counts[:-1], end=preceding_counts[1:])
    return Context(steps, context_times), queries
