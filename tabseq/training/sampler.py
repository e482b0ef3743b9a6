"""Draws a job's batches, epoch after epoch, and holds all of its random state."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np
from torch import Tensor

from tabseq.nn.noise import Noise
from tabseq.persistence.spec import Spec
from tabseq.training.windows import Windows


class BatchSampler:
    def __init__(self, windows: Windows, shard_size: int, noises: list[Noise]) -> None:
        """A batch has one shard, of about `shard_size` steps and rows, for each of `noises`."""
        self.windows = windows
        self.shard_size = shard_size
        self.noises = noises
        self._rng = noises[0].rng
        self._epoch: Iterator[np.ndarray] = iter(())
        self._epoch_rng_state = self._rng.bit_generator.state  # from before the current epoch was shuffled
        self._drawn_count = 0  # of the current epoch's shards

    def draw_batch(self) -> list[np.ndarray]:
        """The window table of each shard."""
        return [self._draw_shard() for _ in self.noises]

    def _draw_shard(self) -> np.ndarray:
        table = next(self._epoch, None)
        while table is None:
            self._start_epoch()
            table = next(self._epoch, None)
        self._drawn_count += 1
        return table

    def _start_epoch(self) -> None:
        self._epoch_rng_state = self._rng.bit_generator.state
        self._drawn_count = 0
        self._epoch = self.windows.draw_epoch(self.shard_size, self._rng)

    def get_state(self) -> Spec:
        """The random state as JSON values, except for the tensors of `get_noise_pools`."""
        return {
            "epoch_rng_state": self._epoch_rng_state,
            "drawn_count": self._drawn_count,
            "rng_states": [noise.rng.bit_generator.state for noise in self.noises],
        }

    def get_noise_pools(self) -> dict[str, Tensor]:
        pools: dict[str, Tensor] = {}
        for shard, noise in enumerate(self.noises):
            pools |= {f"noise {shard} {probability}": pool for probability, pool in noise.pools.items()}
        return pools

    def restore_state(self, state: Spec, noise_pools: Mapping[str, Tensor]) -> None:
        self._rng.bit_generator.state = state["epoch_rng_state"]
        self._start_epoch()
        self._drawn_count = state["drawn_count"]
        self._epoch = itertools.islice(self._epoch, self._drawn_count, None)
        for noise, rng_state in zip(self.noises, state["rng_states"], strict=True):
            noise.rng.bit_generator.state = rng_state
        for name, pool in noise_pools.items():
            _, shard, probability = name.split()
            self.noises[int(shard)].pools[float(probability)] = pool.to(self.windows.device)
