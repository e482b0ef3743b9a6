"""Moves a network's state between a recurrence's arrays and tensors."""

from collections.abc import Iterable, Mapping

import numpy as np
import torch
from torch import Tensor

from tabseq.sequences.recurrence import State
from tabseq.training.tensors import to_tensor


def get_state_name(network_index: int, name: str) -> str:
    """The name in a recurrence's state of one part of a network's. Stream files store these names."""
    return f"network{network_index}.{name}"


def convert_state(network_index: int, tensors: Mapping[str, Tensor]) -> State:
    return {get_state_name(network_index, name): tensor.cpu().numpy() for name, tensor in tensors.items()}


def read_state(
    state: State, network_index: int, names: Iterable[str], slots: np.ndarray, device: torch.device
) -> dict[str, Tensor]:
    return {name: to_tensor(state[get_state_name(network_index, name)].take(slots, 0), device) for name in names}


def write_state(state: State, network_index: int, tensors: Mapping[str, Tensor], slots: np.ndarray) -> None:
    index = torch.from_numpy(slots)
    for name, tensor in tensors.items():
        torch.from_numpy(state[get_state_name(network_index, name)]).index_copy_(0, index, tensor.cpu())
