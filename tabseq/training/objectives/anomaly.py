"""The anomaly detector's loss: the negative log likelihood of each step, given those before it."""

from dataclasses import replace

from torch import Tensor

from tabseq.nn.models.anomaly import AnomalyNet
from tabseq.nn.noise import Noise
from tabseq.training.windows import Sample

SPIKE_PROBABILITY = 0.01  # per cell of the history; spikes teach the network not to be misled by one
SPIKE_RANGE = 8  # a spike is uniform over an interval of this length around zero, in scaled units


def compute_anomaly_loss(network: AnomalyNet, sample: Sample, noise: Noise, is_training: bool) -> tuple[Tensor, Tensor]:
    batch = sample.batch
    has_spike = noise.draw_uniform(*batch.values.shape) < SPIKE_PROBABILITY
    spikes = has_spike * (noise.draw_uniform(*batch.values.shape) - 0.5) * SPIKE_RANGE
    corrupted_batch = replace(batch, values=batch.values + spikes)
    likelihood, _ = network(batch, network.create_state(batch.history_count), corrupted_batch)
    return likelihood.loss.mean(1).sum(), likelihood.loss.new_full((), len(batch))
