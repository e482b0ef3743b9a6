"""Anchors are simple estimates of a value, such as its last observation or a local mean.

A head predicts a weighted mean of several anchors, so it has to learn only the weights and a correction.
"""

import torch
from torch import Tensor
from torch.nn import functional

from tabseq.nn.batch import Batch
from tabseq.nn.ops.reference import find_last_observed

DEFAULT_UNOBSERVED_AGE = 1e4  # in typical gaps: the age of a value that was never observed
DEFAULT_RECENCY_SCALE = 2.0  # in typical gaps: the age at which `compute_recency` is one half


def find_previous_values(batch: Batch, values: Tensor, unobserved_age: float) -> tuple[Tensor, Tensor]:
    """Per step and column of `values`, the last value observed before that step, or zero, and its age."""
    zeros = values.new_zeros(batch.history_count, values.shape[1])
    return find_last_observed(values, batch.gap, batch.offsets, zeros, zeros + unobserved_age)


def convert_codes_to_values(codes: Tensor) -> Tensor:
    """A missing code becomes NaN. The others are shifted by one, since zero is the last value of an empty history."""
    return torch.where(codes < 0, torch.nan, codes.float() + 1)


def convert_values_to_codes(values: Tensor) -> Tensor:
    return values.long() - 1


def compute_recency(age: Tensor, scale: float) -> Tensor:
    """One at an `age` of zero, falling toward zero."""
    return scale / (scale + age)


def compute_prefix_sums(values: Tensor) -> Tensor:
    """Row `i` holds the sums, and then the counts, of the observed values in `values[:i]`."""
    terms = torch.cat([values.nan_to_num(), values.isfinite()], 1)
    sums_by_column = terms.T.contiguous().cumsum(1, dtype=torch.float64)
    return functional.pad(sums_by_column, (1, 0)).T.contiguous()


def compute_range_means(prefix_sums: Tensor, start: Tensor, end: Tensor) -> tuple[Tensor, Tensor]:
    """The means of the observed values in each `values[start:end]`, zero where there are none, and their counts."""
    differences = functional.embedding(end, prefix_sums) - functional.embedding(start, prefix_sums)
    sums, counts = differences.float().chunk(2, -1)
    return sums / counts.clamp(min=1), counts


def combine_anchors(outputs: Tensor, anchors: Tensor) -> Tensor:
    """`anchors` is (step, anchor, column). `outputs` has a logit for each anchor, and then an additive correction."""
    return (outputs[:, :-1].softmax(1) * anchors).sum(1) + outputs[:, -1]
