"""Random numbers for dropout and masking."""

import math

import numpy as np
import torch
from torch import Tensor

_MIN_POOL_MARGIN = 1 << 16  # a pool exceeds every draw by at least this many values, so that slices vary


class Noise:
    """One network's random numbers, independent of those of networks that train concurrently.

    On a CPU, generating numbers costs more than the layers that use them, so a draw is a random slice of a pool.
    """

    def __init__(self, seed: int, device: torch.device) -> None:
        self.rng = np.random.default_rng(seed)
        self.device = device
        self.pools: dict[float, Tensor] = {}  # masks by dropout probability; the key 0 has uniform values
        self.generator = torch.Generator(device).manual_seed(seed)  # used only on a GPU, where generating is cheap

    def reseed_device(self) -> None:
        """Derive the GPU's generator from `rng`, whose state is all that a checkpoint saves."""
        if self.device.type == "cuda":
            self.generator.manual_seed(int(self.rng.integers(1 << 63)))

    def draw_uniform(self, *shape: int) -> Tensor:
        """Values in [0, 1)."""
        return self._draw_values(shape, 0.0)

    def draw_dropout_mask(self, shape: tuple[int, ...], probability: float) -> Tensor:
        """Values that are zero with a positive `probability`, and have a mean of one."""
        return self._draw_values(shape, probability)

    def _draw_values(self, shape: tuple[int, ...], probability: float) -> Tensor:
        if self.device.type == "cuda":
            values = torch.rand(shape, generator=self.generator, device=self.device, dtype=torch.float32)
            return _convert_to_mask(values, probability) if probability else values
        size = math.prod(shape)
        min_pool_size = size + _MIN_POOL_MARGIN
        if len(self.pools.get(probability, ())) < min_pool_size:
            values = torch.from_numpy(self.rng.random(2 * min_pool_size, np.float32)).to(self.device)
            self.pools[probability] = _convert_to_mask(values, probability) if probability else values
        pool = self.pools[probability]
        start = self.rng.integers(len(pool) - size)
        return pool[start : start + size].view(shape)


def _convert_to_mask(uniform_values: Tensor, probability: float) -> Tensor:
    return (uniform_values >= probability).float() / (1 - probability)


def apply_dropout(inputs: Tensor, probability: float, noise: Noise | None) -> Tensor:
    """Without `noise`, as in inference, `inputs` is returned unchanged."""
    if noise is None or not probability:
        return inputs
    return inputs * noise.draw_dropout_mask(inputs.shape, probability)
