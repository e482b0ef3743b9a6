"""Small constant tensors. They are cached, since a copy from the host synchronizes with the GPU."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor


@cache
def _create_constant(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=dtype, device=device)


def get_constant(values: Sequence[float], like: Tensor) -> Tensor:
    """`values` with the dtype and device of `like`. The result must not be modified."""
    return _create_constant(tuple(values), like.dtype, like.device)


def select_columns(table: Tensor, columns: Sequence[int]) -> Tensor:
    return table.index_select(1, _create_constant(tuple(columns), torch.int64, table.device))
