"""What every network has: input sizes, settings, constants, and a spec."""

from typing import Any, Self

import numpy as np
import torch
from torch import nn

from tabseq.nn.config import Config
from tabseq.nn.initialization import seed_weights
from tabseq.nn.input_sizes import InputSizes
from tabseq.settings import Network

type NamedArrays = dict[str, np.ndarray]  # keyed as in `state_dict`


class Net(nn.Module):
    def __init__(self, inputs: InputSizes, network: Network, config: Config) -> None:
        super().__init__()
        self.inputs = inputs
        self.network = network
        self.config = config
        # Per parameter, the mean squared gradients of past fits. It is empty unless the network can be trained further.
        self.importance: NamedArrays = {}

    def export_weights(self) -> NamedArrays:
        """The parameters and buffers. On a CPU, the arrays share their memory."""
        return {name: weight.cpu().numpy() for name, weight in self.state_dict().items()}

    def load_weights(self, weights: NamedArrays, importance: NamedArrays) -> Self:
        self.load_state_dict({name: torch.tensor(weight) for name, weight in weights.items()})
        self.importance = dict(importance)
        return self

    def to_spec(self) -> dict[str, Any]:
        """A subclass adds its other constructor arguments."""
        return {
            "inputs": self.inputs.to_spec(),
            "network": self.network.to_spec(),
            "config": self.config.to_spec(),
            "weights": self.export_weights(),
            "importance": dict(self.importance),
        }

    @classmethod
    def from_spec(cls, spec: dict[str, Any]) -> Self:
        """The network is on the CPU."""
        with seed_weights(0):  # loading must not advance PyTorch's global generator
            net = cls._create_untrained(InputSizes.from_spec(spec["inputs"]), Network.from_spec(spec["network"]), spec)
        return net.load_weights(spec["weights"], spec["importance"])

    @classmethod
    def _create_untrained(cls, inputs: InputSizes, network: Network, spec: dict[str, Any]) -> Self:
        """Call the constructor, with its other arguments read from `spec`."""
        raise NotImplementedError
