"""Adds up the contributions of all members of a model, with their weights in its blend."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch

from tabseq.attribution.catalog import FeatureCatalog
from tabseq.attribution.inputs import ExplanationInputs
from tabseq.attribution.linear_members import (
    add_contributions,
    attribute_anchors,
    attribute_bags,
    attribute_probe,
    compute_fold_weights,
    compute_secants,
)
from tabseq.attribution.networks import attribute_networks
from tabseq.attribution.permutation import attribute_estimator
from tabseq.ensemble.booster import BoosterMember
from tabseq.ensemble.ensemble import Ensemble
from tabseq.ensemble.member import Member, MemberInputs
from tabseq.ensemble.sklearn_member import SklearnMember
from tabseq.ensemble.vector_probe import VectorProbe
from tabseq.features.bags import BagModel
from tabseq.features.joined_lags import JoinedLags
from tabseq.parallel import TaskRunner
from tabseq.preprocess.target import Target
from tabseq.sequences.blocks import BAG_SCORES, NETWORK_SCORES, PROBE_SCORES
from tabseq.sequences.preprocessor import Preprocessor
from tabseq.training.fold_ensemble import FoldEnsemble

MAX_BATCH_ROWS = 512
MAX_BATCH_CELLS = 1 << 21


class Contributions(NamedTuple):
    """Both have the shape (row, output, feature). With a constant for each fold, they sum to the raw scores."""

    trees: np.ndarray  # TreeSHAP values, whose mean over the training rows is zero
    others: np.ndarray  # each member's are relative to a reference of its own


@dataclass(frozen=True)
class BlendAttributor:
    preprocessors: list[Preprocessor]
    lags: JoinedLags
    target: Target
    ensemble: Ensemble
    fold_ensemble: FoldEnsemble | None
    probe: VectorProbe | None
    bag_model: BagModel | None
    device: torch.device
    runner: TaskRunner

    @cached_property
    def catalog(self) -> FeatureCatalog:
        table_columns = self.ensemble.table_builder.list_columns()
        terms = self.bag_model.terms if self.bag_model else None
        return FeatureCatalog(self.preprocessors, self.lags, table_columns, self.target, terms)

    def split_rows(self, row_count: int) -> list[slice]:
        """Batches whose contributions have a bounded size."""
        size = int(np.clip(MAX_BATCH_CELLS // (self.target.output_count * len(self.catalog)), 1, MAX_BATCH_ROWS))
        return [slice(start, start + size) for start in range(0, row_count, size)]

    def compute_contributions(
        self, inputs: ExplanationInputs, member_inputs: MemberInputs, reference_row: np.ndarray | None
    ) -> Contributions:
        """`reference_row` is a row of the table, which only a scikit-learn member needs."""
        ensemble = self.ensemble
        anchor = attribute_anchors(ensemble.anchors, ensemble.folds, self.lags.features, inputs, self.catalog)
        shape = (*member_inputs.score_offsets.shape, len(self.catalog))
        total = Contributions(np.zeros(shape), np.zeros(shape))
        total.others[:] = (1 - ensemble.blend.weights.sum()) * anchor
        score_offsets = np.broadcast_to(anchor, shape).copy()
        block_weights = ensemble.blend.weights[len(ensemble.members) :]
        for name, init_weight, weight in zip(ensemble.score_blocks, ensemble.init_weights, block_weights, strict=True):
            contributions = self._attribute_block(name, inputs)
            total.others[:] += weight * contributions
            score_offsets += init_weight * (contributions - anchor)

        members = self._weigh_members(inputs)
        boosters = [(member, weights) for member, weights in members if isinstance(member, BoosterMember)]
        self._add_boosters(total, boosters, member_inputs.table, score_offsets, anchor)
        for member, weights in members:
            if isinstance(member, SklearnMember):
                assert reference_row is not None
                total.others[:] += self._attribute_estimator(
                    member, weights, member_inputs, reference_row, score_offsets
                )
        return total

    def _attribute_block(self, name: str, inputs: ExplanationInputs) -> np.ndarray:
        if name == NETWORK_SCORES and self.fold_ensemble:
            return attribute_networks(self.fold_ensemble, self.lags, inputs, self.catalog, self.device)
        if name == PROBE_SCORES and self.probe:
            schemas = [preprocessor.schema for preprocessor in self.preprocessors]
            return attribute_probe(self.probe, schemas, inputs, self.catalog)
        assert name == BAG_SCORES and self.bag_model
        return attribute_bags(self.bag_model, inputs, self.catalog)

    def _weigh_members(self, inputs: ExplanationInputs) -> list[tuple[Member, np.ndarray]]:
        """Each table model that scores any of the rows, with its weight in each row's blended score."""
        fold_weights = compute_fold_weights(self.ensemble.folds, inputs.rows)
        return [
            (member, weight * fold_weights[:, fold])
            for members, weight in zip(self.ensemble.members, self.ensemble.blend.weights, strict=False)
            for fold, member in enumerate(members)
            if weight and fold_weights[:, fold].any()
        ]

    def _add_boosters(
        self,
        total: Contributions,
        boosters: list[tuple[BoosterMember, np.ndarray]],
        table: np.ndarray,
        score_offsets: np.ndarray,
        anchor: np.ndarray,
    ) -> None:
        """`score_offsets` and `anchor` are the contributions to the scores that a booster starts from."""
        tasks = [partial(booster.compute_contributions, table[weights > 0]) for booster, weights in boosters]
        column_totals = np.zeros((*total.trees.shape[:2], table.shape[1]))
        offset_weights = np.zeros((len(table), 1, 1))
        anchor_weights = np.zeros((len(table), 1, 1))
        for (booster, weights), shap_values in zip(boosters, self.runner.run_tasks(tasks), strict=True):
            row_weights = weights[:, None, None]
            column_totals[weights > 0] += row_weights[weights > 0] * shap_values
            offset_weights += row_weights * booster.init_score.network_weight
            anchor_weights += row_weights * (1 - booster.init_score.network_weight)
        add_contributions(total.trees, self.catalog.table_indices, column_totals)
        total.others[:] += offset_weights * score_offsets + anchor_weights * anchor

    def _attribute_estimator(
        self,
        member: SklearnMember,
        weights: np.ndarray,
        inputs: MemberInputs,
        reference_row: np.ndarray,
        score_offsets: np.ndarray,
    ) -> np.ndarray:
        """What the estimator gets from the other members' scores is passed on to their features."""
        is_scored = weights > 0
        inputs = inputs[is_scored]
        score_offsets = score_offsets[is_scored]
        offset_changes = score_offsets.sum(-1)
        reference_table = np.broadcast_to(reference_row, inputs.table.shape)
        reference = MemberInputs(reference_table, inputs.score_offsets - offset_changes, inputs.anchor_offsets)
        shap_values = attribute_estimator(member, inputs, reference)
        offset_values, column_values = np.split(shap_values, [offset_changes.shape[1]], axis=-1)
        contributions = compute_secants(offset_values, offset_changes[:, None]) @ score_offsets
        add_contributions(contributions, self.catalog.table_indices, column_values)
        total = np.zeros((len(weights), *contributions.shape[1:]))
        total[is_scored] = weights[is_scored, None, None] * contributions
        return total
