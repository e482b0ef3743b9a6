"""Initial weights. They depend on neither PyTorch's global generator nor its default dtype, which the user owns."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn

EMBEDDING_SCALE = 0.1  # the standard deviation of a category's initial embedding

_generator: ContextVar[torch.Generator | None] = ContextVar("generator", default=None)


@contextmanager
def seed_weights(seed: int) -> Iterator[None]:
    """Modules that this thread creates inside the block draw their weights from a generator with this seed."""
    token = _generator.set(torch.Generator().manual_seed(seed))
    try:
        yield
    finally:
        _generator.reset(token)


def draw_uniform(*shape: int, fan_in: int) -> nn.Parameter:
    values = torch.rand(shape, generator=_generator.get(), dtype=torch.float32)
    return nn.Parameter((2 * values - 1) / math.sqrt(max(fan_in, 1)))


def draw_normal(*shape: int, scale: float) -> nn.Parameter:
    return nn.Parameter(scale * torch.randn(shape, generator=_generator.get(), dtype=torch.float32))


def make_constant(*shape: int, value: float) -> Tensor:
    return torch.full(shape, value, dtype=torch.float32)


def make_ramp(start: float, end: float, size: int) -> Tensor:
    return torch.linspace(start, end, size, dtype=torch.float32)
