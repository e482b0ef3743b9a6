"""One network's training as data, so that it can be resumed or sent to another machine."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from tabseq.nn.initialization import seed_weights
from tabseq.nn.models.base import Net
from tabseq.nn.noise import Noise
from tabseq.persistence.spec import Spec
from tabseq.settings import Training
from tabseq.training.windows import Sample, Windows

# From a network, a sample, the random source and `is_training`, to the summed loss and the weight that it is over.
type LossFunction[N: Net] = Callable[[N, Sample, Noise, bool], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class TrainingJob[N: Net]:
    network: N  # is trained in place
    loss_function: LossFunction[N]
    train_windows: Windows
    validation_windows: Windows | None  # None trains for the entire budget
    settings: Training
    seed: int
    consolidation: float | None = None  # the strength of elastic weight consolidation; None records no importance

    @property
    def device(self) -> torch.device:
        return self.train_windows.device


@dataclass(frozen=True)
class EvaluationRecord:
    """One evaluation of the validation loss. Users read these fields in `history_`."""

    steps: int  # how many steps and rows training has read so far
    training_loss: float  # the mean since the previous evaluation
    held_out_loss: float  # the validation loss
    learning_rate: float

    def to_spec(self) -> Spec:
        return {
            "steps": self.steps,
            "training_loss": self.training_loss,
            "held_out_loss": self.held_out_loss,
            "learning_rate": self.learning_rate,
        }

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(spec["steps"], spec["training_loss"], spec["held_out_loss"], spec["learning_rate"])


def create_seeded_network[N: Net](create_network: Callable[[], N], seed: int, device: torch.device) -> N:
    with seed_weights(seed):
        return create_network().to(device)
