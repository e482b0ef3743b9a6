"""Updates a network's weights as one flat tensor, so that each stage of an update is one operation."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from tabseq.training.job import TrainingJob

MAX_GRADIENT_NORM = 1.0
ADAM_BETA1 = 0.9
ADAM_BETA2 = 0.99
ADAM_EPSILON = 1e-8
MIN_DIVISOR = 1e-12
BATCH_WEIGHT_SMOOTHING = 0.02  # of the moving average of the batches' weights


class _ElasticPenalty(NamedTuple):
    """Elastic weight consolidation: pulls each weight toward its value before this job."""

    initial_weights: Tensor
    strengths: Tensor


def _flatten_parameters(network: nn.Module) -> Tensor:
    """Make the parameters views of one tensor, and return that."""
    flat_weights = nn.utils.parameters_to_vector(network.parameters()).detach()
    nn.utils.vector_to_parameters(flat_weights, network.parameters())
    return flat_weights


def _create_penalty(job: TrainingJob, weights: Tensor) -> _ElasticPenalty | None:
    network = job.network
    if not job.consolidation or not network.importance:
        return None
    importance = torch.cat([torch.tensor(network.importance[name]).flatten() for name, _ in network.named_parameters()])
    return _ElasticPenalty(weights.clone(), job.consolidation * importance.to(weights.device))


class Optimizer:
    """AdamW on `online_network`, a copy of the job's network. The job's own holds a moving average of the weights."""

    def __init__(self, job: TrainingJob) -> None:
        self.job = job
        self.online_network = copy.deepcopy(job.network)
        self._weights = _flatten_parameters(self.online_network)
        self._averaged_weights = _flatten_parameters(job.network)
        self._best_weights = self._averaged_weights.clone()
        self._first_moment = torch.zeros_like(self._weights)
        self._second_moment = torch.zeros_like(self._weights)
        self._adam_step = self._weights.new_zeros(())
        self._typical_batch_weight = self._weights.new_zeros(())
        self._penalty = _create_penalty(job, self._weights)
        self._update_count = 0  # equals `_adam_step`, which a GPU would have to send back

    def apply_gradient(
        self, gradient: Tensor, batch_weight: Tensor, learning_rate: float, evaluation_interval: int
    ) -> None:
        """`gradient` is that of a loss that is summed over `batch_weight`. It is modified in place."""
        self._update_count += 1
        # Dividing by the typical weight of a batch makes every row count equally, whatever shares its batch.
        self._typical_batch_weight.lerp_(batch_weight, max(1 / self._update_count, BATCH_WEIGHT_SMOOTHING))
        divisor = torch.maximum(self._typical_batch_weight, gradient.norm() / MAX_GRADIENT_NORM)
        gradient.div_(divisor.clamp(min=MIN_DIVISOR))
        if self._penalty:
            gradient.addcmul_(self._penalty.strengths, self._weights - self._penalty.initial_weights)
        # The functional form, because PyTorch's optimizer classes import the compiler, which takes seconds.
        adamw(
            params=[self._weights],
            grads=[gradient],
            exp_avgs=[self._first_moment],
            exp_avg_sqs=[self._second_moment],
            max_exp_avg_sqs=[],
            state_steps=[self._adam_step],
            fused=True,
            amsgrad=False,
            maximize=False,
            lr=learning_rate,
            weight_decay=self.job.settings.weight_decay,
            beta1=ADAM_BETA1,
            beta2=ADAM_BETA2,
            eps=ADAM_EPSILON,
        )
        # The average spans two evaluation intervals or, early on, the last quarter of the updates.
        smoothing = max(0.5 / evaluation_interval, 4 / (self._update_count + 3))
        self._averaged_weights.lerp_(self._weights, smoothing)

    def record_best_weights(self) -> None:
        self._best_weights.copy_(self._averaged_weights)

    def finalize_network(self) -> None:
        """Give the job's network its best weights, and add to their importance if the job records that."""
        network = self.job.network
        self._averaged_weights.copy_(self._best_weights)
        for parameter in network.parameters():
            parameter.data = parameter.data.clone()  # a pickle of each view would hold the entire flat tensor
        if self.job.consolidation is None:
            return
        # The mean squared gradient approximates the Fisher information.
        moments = self._second_moment.cpu().split([parameter.numel() for parameter in network.parameters()])
        for (name, parameter), moment in zip(network.named_parameters(), moments, strict=True):
            network.importance[name] = network.importance.get(name, 0) + moment.view(parameter.shape).numpy()

    def get_state(self) -> dict[str, Tensor]:
        return {
            "weights": self._weights,
            "averaged_weights": self._averaged_weights,
            "best_weights": self._best_weights,
            "first_moment": self._first_moment,
            "second_moment": self._second_moment,
            "adam_step": self._adam_step,
            "typical_batch_weight": self._typical_batch_weight,
        }

    def restore_state(self, state: dict[str, Tensor]) -> None:
        for name, tensor in self.get_state().items():
            tensor.copy_(state[name])
        self._update_count = int(self._adam_step)
