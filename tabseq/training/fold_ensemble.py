"""The supervised networks, one for each fold, and how their per-row inputs are prepared."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tabseq.features.anchor import LinearAnchor
from tabseq.nn.backbone import BackboneOutput
from tabseq.nn.batch import Cutoffs
from tabseq.nn.models.supervised import Context, SupervisedNet
from tabseq.persistence.spec import Spec
from tabseq.preprocess.scaling import Scaler
from tabseq.preprocess.schema import Schema
from tabseq.preprocess.static import StaticEncoder
from tabseq.preprocess.target import Target
from tabseq.sequences.rows import Rows
from tabseq.splitting import Folds
from tabseq.training.tensors import to_tensor


def select_lag_columns(context: Context, columns: Tensor) -> Context:
    """`columns` holds ascending indices."""
    if len(columns) == context.lags.shape[1]:
        return context
    return replace(context, lags=context.lags.index_select(1, columns))


@dataclass(frozen=True)
class FoldEnsemble:
    target: Target
    folds: Folds
    static_encoder: StaticEncoder
    lag_scaler: Scaler
    lag_columns: list[np.ndarray]  # per fold, the indices of the lag features that its network reads
    label_center: float  # the networks' float32 labels and scores are relative to this; zero unless labels are large
    anchors: list[LinearAnchor]  # per fold; its network predicts what this leaves
    networks: list[SupervisedNet]

    def create_context(self, schema: Schema, rows: Rows, lag_features: np.ndarray, device: torch.device) -> Context:
        """The per-row inputs of all folds."""
        numbers = np.hstack([self.static_encoder.encode_numbers(rows), schema.encode_calendar(rows.cutoff)])
        code_offsets = np.cumsum([0, *self.static_encoder.cardinalities])[:-1]  # one table embeds all columns
        return Context(
            numbers=to_tensor(numbers, device),
            lags=to_tensor(self.lag_scaler.transform(lag_features), device),
            codes=to_tensor(self.static_encoder.encode_categories(rows) + code_offsets, device),
        )

    def compute_scores(
        self, fold: int, context: Context, related_states: list[Tensor], output: BackboneOutput, cutoffs: Cutoffs
    ) -> Tensor:
        """The raw scores of one fold's network less `label_center` and its anchor, from its backbone's `output`."""
        network = self.networks[fold]
        columns = to_tensor(self.lag_columns[fold], context.lags.device)
        return network.merge_heads(network(output, cutoffs, select_lag_columns(context, columns), None, related_states))

    def combine_scores(self, rows: Rows, fold_scores: np.ndarray, lag_features: np.ndarray) -> np.ndarray:
        """Each row's float64 raw scores, from the results of `compute_scores` with shape (fold, row, output)."""
        offsets = np.stack([anchor.compute_offsets(lag_features) for anchor in self.anchors])
        return self.folds.combine_outputs(rows, fold_scores + offsets) + self.label_center

    def has_other_weights(self, other: "FoldEnsemble") -> bool:
        return any(
            not torch.equal(weight.cpu(), other_weight.cpu())
            for network, other_network in zip(self.networks, other.networks, strict=True)
            for weight, other_weight in zip(network.parameters(), other_network.parameters(), strict=True)
        )

    def to_spec(self) -> Spec:
        return {
            "target": self.target.to_spec(),
            "folds": self.folds.to_spec(),
            "static_encoder": self.static_encoder.to_spec(),
            "lag_scaler": self.lag_scaler.to_spec(),
            "lag_columns": self.lag_columns,
            "label_center": self.label_center,
            "anchors": [anchor.to_spec() for anchor in self.anchors],
            "networks": [network.to_spec() for network in self.networks],
        }

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(
            target=Target.from_spec(spec["target"]),
            folds=Folds.from_spec(spec["folds"]),
            static_encoder=StaticEncoder.from_spec(spec["static_encoder"]),
            lag_scaler=Scaler.from_spec(spec["lag_scaler"]),
            lag_columns=spec["lag_columns"],
            label_center=spec["label_center"],
            anchors=[LinearAnchor.from_spec(anchor) for anchor in spec["anchors"]],
            networks=[SupervisedNet.from_spec(network) for network in spec["networks"]],
        )
