"""Computes a job's gradients and its validation loss, operation by operation."""

import numpy as np
import torch
from torch import Tensor

from tabseq.nn.models.base import Net
from tabseq.nn.noise import Noise
from tabseq.training.job import TrainingJob
from tabseq.training.windows import Sample


def compute_gradient(job: TrainingJob, network: Net, sample: Sample, noise: Noise) -> Tensor:
    """The flat gradient of the summed loss, followed by that sum and by the weight that it is over."""
    # By default, all threads' CUDA backward passes would queue for one autograd thread.
    with torch.autograd.set_multithreading_enabled(False):
        loss_sum, weight = job.loss_function(network, sample, noise, True)
        gradients = torch.autograd.grad(loss_sum, list(network.parameters()), materialize_grads=True)
    return torch.cat([part.flatten() for part in (*gradients, loss_sum.detach(), weight)])


@torch.no_grad()
def compute_validation_loss(job: TrainingJob, sample: Sample, noise: Noise) -> Tensor:
    """The summed loss, and the weight that it is over."""
    return torch.stack(job.loss_function(job.network, sample, noise, False))


class EagerExecutor:
    def __init__(self, job: TrainingJob, network: Net, validation_samples: list[Sample]) -> None:
        """`network` is the copy of the job's network that is being updated."""
        self.job = job
        self.network = network
        self.validation_samples = validation_samples

    def compute_gradient(self, table: np.ndarray, noise: Noise) -> Tensor:
        noise.reseed_device()
        return compute_gradient(self.job, self.network, self.job.train_windows.build_sample(table), noise)

    def compute_validation_loss(self, index: int) -> Tensor:
        noise = Noise(self.job.seed + index, self.job.device)  # every evaluation masks the same cells
        return compute_validation_loss(self.job, self.validation_samples[index], noise)
