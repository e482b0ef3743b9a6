"""The supervised networks' contributions: DeepLIFT for their heads, and occlusion for the states that those read."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from tabseq.attribution.catalog import FeatureCatalog, HistoryIndices
from tabseq.attribution.inputs import ExplanationInputs
from tabseq.attribution.linear_members import add_contributions, attribute_anchors, compute_fold_weights
from tabseq.attribution.occlusion import read_variants, split_by_column
from tabseq.features.joined_lags import JoinedLags
from tabseq.nn.models.supervised import SupervisedNet
from tabseq.sequences.blocks import LAGS, STATES
from tabseq.training.fold_ensemble import FoldEnsemble
from tabseq.training.tensors import to_tensor


class _RescaleRule(TorchFunctionMode):
    """Shrikumar et al., 2017: a ReLU's gradient becomes its secant from the reference, which is the batch's last row.

    The gradients times the inputs' changes then sum to the output's change exactly.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is not Tensor.relu:
            return func(*args, **(kwargs or {}))
        inputs = args[0].detach()
        outputs = inputs.relu()
        changes = inputs - inputs[-1]
        secants = torch.where(changes == 0, 0, (outputs - outputs[-1]) / changes)
        return outputs + secants * (args[0] - inputs)


@torch.enable_grad()
def _compute_multipliers(network: SupervisedNet, head_inputs: list[Tensor]) -> list[np.ndarray]:
    """For each argument of `run_heads`, each score's multipliers against inputs of zero, as (row, output, ...)."""
    inputs = [torch.cat([tensor.detach(), torch.zeros_like(tensor[:1])]).requires_grad_() for tensor in head_inputs]
    summary, numbers, embedded, lags = inputs
    with _RescaleRule():
        scores = network.merge_heads(network.run_heads(summary, numbers, embedded, lags))
    gradients = [torch.autograd.grad(score, inputs, retain_graph=True) for score in scores.sum(0)]
    return [torch.stack(by_output, 1)[:-1].double().cpu().numpy() for by_output in zip(*gradients, strict=True)]


def _add_state_contributions(
    total: np.ndarray, history: HistoryIndices, variants: np.ndarray, multipliers: np.ndarray, timing_columns: list[int]
) -> None:
    """`variants` is (row, variant, column). Its `timing_columns` are the event count, if it has one, and idle time."""
    timing = multipliers[..., timing_columns] * variants[:, :1, timing_columns]
    add_contributions(total, [history.event_count, history.idle_time][-len(timing_columns) :], timing)
    variant_scores = multipliers @ variants.mT - timing.sum(-1, keepdims=True)
    add_contributions(total, history.sequences, split_by_column(variant_scores))


def attribute_networks(
    ensemble: FoldEnsemble, lags: JoinedLags, inputs: ExplanationInputs, catalog: FeatureCatalog, device: torch.device
) -> np.ndarray:
    """Of shape (row, output, feature), with the networks' anchors. The reference has the median of each number."""
    rows = inputs.rows
    context = ensemble.create_context(lags.schema, rows, inputs.blocks[LAGS], device)
    fold_states = [
        np.split(read_variants(blocks, STATES, history.schema), len(ensemble.networks), axis=-1)
        for blocks, history in zip(inputs.histories, lags.histories, strict=True)
    ]
    number_indices = catalog.find_number_indices(ensemble.static_encoder) + 2 * catalog.calendar_indices
    category_indices = catalog.find_row_indices(ensemble.static_encoder.vocabularies)
    fold_weights = compute_fold_weights(ensemble.folds, rows)

    total = np.zeros((len(rows), ensemble.target.output_count, len(catalog)))
    for fold, network in enumerate(ensemble.networks):
        states = [history_states[fold] for history_states in fold_states]
        lag_columns = ensemble.lag_columns[fold]
        summary = to_tensor(np.hstack([variants[:, 0] for variants in states]), device)
        embedded = network.to(device).embed_codes(context.codes)
        head_inputs = [summary, context.numbers, embedded, context.lags[:, to_tensor(lag_columns, device)]]
        multipliers = [
            np.einsum("r,r...->r...", fold_weights[:, fold], m) for m in _compute_multipliers(network, head_inputs)
        ]
        _, numbers, categories, lag_values = (
            multiplier * tensor.detach().cpu().numpy()[:, None]
            for multiplier, tensor in zip(multipliers, head_inputs, strict=True)
        )
        add_contributions(total, number_indices, numbers)
        add_contributions(total, category_indices, categories.sum(-1))
        add_contributions(total, catalog.lag_indices[lag_columns], lag_values)

        count_column = network.backbone.readout_width + network.backbone.embedded_width
        state_multipliers = np.split(multipliers[0], np.cumsum([state.shape[-1] for state in states])[:-1], axis=-1)
        for index, history in enumerate(catalog.histories):
            timing_columns = [-1] if index else [count_column, count_column + 1]
            _add_state_contributions(total, history, states[index], state_multipliers[index], timing_columns)
    return total + attribute_anchors(ensemble.anchors, ensemble.folds, lags.features, inputs, catalog)
