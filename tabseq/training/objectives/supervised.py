"""The loss of a network that predicts labels."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from tabseq.nn.batch import Cutoffs
from tabseq.nn.models.supervised import Context, SupervisedNet
from tabseq.nn.noise import Noise
from tabseq.preprocess.target import Target
from tabseq.training.fold_ensemble import select_lag_columns
from tabseq.training.related_windows import RelatedWindows, compute_related_states
from tabseq.training.windows import Sample

EMBEDDING_PENALTY = 14.0  # without this L2 penalty, rare categories are memorized before the rest has converged


class TensorFunctions:
    """The `SpecialFunctions` for tensors."""

    expit = staticmethod(torch.sigmoid)
    log_expit = staticmethod(functional.logsigmoid)
    softmax = staticmethod(torch.softmax)
    log_softmax = staticmethod(torch.log_softmax)
    xlogy = staticmethod(torch.xlogy)


TENSOR_FUNCTIONS = TensorFunctions()


@dataclass(frozen=True)
class RowTensors:
    """The inputs and labels of training rows, other than their steps."""

    idle_times: Tensor  # in typical gaps
    y_true: Tensor  # (row, output); NaN in a replayed row, whose label is the teacher's prediction
    weights: Tensor
    context: Context

    def select_rows(self, index: Tensor) -> "RowTensors":
        return RowTensors(
            idle_times=self.idle_times.index_select(0, index),
            y_true=self.y_true.index_select(0, index),
            weights=self.weights.index_select(0, index),
            context=Context(**{name: tensor.index_select(0, index) for name, tensor in vars(self.context).items()}),
        )


@dataclass(frozen=True)
class SupervisedLoss:
    """The loss function of one fold's network."""

    target: Target
    rows: RowTensors
    related: list[RelatedWindows]
    window: int
    lag_columns: Tensor
    anchor_offsets: Tensor  # (row, 1); added to the network's scores
    example_count: int  # approximates the number of independent examples
    teacher: SupervisedNet | None  # the network from before this job, if any rows are replayed

    def __call__(
        self, network: SupervisedNet, sample: Sample, noise: Noise, is_training: bool
    ) -> tuple[Tensor, Tensor]:
        rows = self.rows.select_rows(sample.rows)
        cutoffs = Cutoffs(sample.row_history, sample.row_end, rows.idle_times)
        context = select_lag_columns(rows.context, self.lag_columns)
        offsets = self.anchor_offsets.index_select(0, sample.rows)
        y_true = self._fill_replayed_labels(rows.y_true, offsets, sample, cutoffs, context)

        dropout_noise = noise if is_training else None
        scores = self._run_network(network, sample, cutoffs, context, dropout_noise)
        if not is_training:  # each head is trained separately, but their merged score is what is used
            scores = network.merge_heads(scores)[:, None]
        losses = self.target.compute_losses(scores + offsets[:, None], y_true[:, None], TENSOR_FUNCTIONS)
        if self.target.is_regression:
            losses = losses / self._get_label_scale(network) ** self.target.loss.degree
        loss_sum = (losses.mean(1) * rows.weights).sum()

        tables = [backbone.embeddings for backbone in network.list_backbones() if backbone.embedded_width]
        if is_training and tables:
            # Proportional to the loss, so that noisier labels get a stronger penalty.
            penalty_strength = loss_sum.detach() * EMBEDDING_PENALTY / self.example_count
            loss_sum = loss_sum + penalty_strength * sum(table.square().sum() for table in tables)
        return loss_sum, rows.weights.sum()

    def _run_network(
        self, network: SupervisedNet, sample: Sample, cutoffs: Cutoffs, context: Context, noise: Noise | None
    ) -> Tensor:
        related_states = compute_related_states(network, self.related, sample.rows, self.window, noise)
        return network(network.backbone(sample.batch, noise=noise), cutoffs, context, noise, related_states)

    def _get_label_scale(self, network: SupervisedNet) -> Tensor:
        return network.output_offset.exp() if self.target.loss.has_log_link else network.output_scale

    def _fill_replayed_labels(
        self, y_true: Tensor, offsets: Tensor, sample: Sample, cutoffs: Cutoffs, context: Context
    ) -> Tensor:
        if self.teacher is None:
            return y_true
        with torch.no_grad():
            scores = self.teacher.merge_heads(self._run_network(self.teacher, sample, cutoffs, context, None))
            return torch.where(y_true.isnan(), self.target.apply_link(scores + offsets, TENSOR_FUNCTIONS), y_true)
