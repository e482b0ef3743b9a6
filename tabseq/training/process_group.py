"""The processes that share each batch in data-parallel training."""

from typing import Protocol

from torch import Tensor


class ProcessGroup(Protocol):
    rank: int
    size: int

    def sum_tensor(self, tensor: Tensor) -> Tensor:
        """The sum of every process's `tensor`."""

    def sum_update(self, tensor: Tensor, cost: int, is_timed_out: bool) -> tuple[Tensor, int, bool]:
        """The sums of `tensor` and `cost`, and whether any process has timed out, in one exchange."""


class SingleProcess:
    rank = 0
    size = 1

    def sum_tensor(self, tensor: Tensor) -> Tensor:
        return tensor

    def sum_update(self, tensor: Tensor, cost: int, is_timed_out: bool) -> tuple[Tensor, int, bool]:
        return tensor, cost, is_timed_out
