"""Fitted table models for each fold, blended with the scores of the networks and of the bag model."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from tabseq.ensemble.blend import Blend
from tabseq.ensemble.learners import member_from_spec
from tabseq.ensemble.member import Member, MemberInputs
from tabseq.ensemble.table import TableBuilder
from tabseq.features.anchor import LinearAnchor
from tabseq.parallel import TaskRunner
from tabseq.persistence.spec import Spec
from tabseq.sequences.blocks import LAGS, Blocks, FeatureColumn
from tabseq.sequences.rows import Rows
from tabseq.splitting import NO_FOLD, Folds


@dataclass(frozen=True)
class Ensemble:
    table_builder: TableBuilder
    folds: Folds
    prior: np.ndarray  # the best constant raw score, besides the anchor
    anchors: list[LinearAnchor]  # per fold
    score_blocks: list[str]  # the blocks of raw scores that are the blend's last members
    init_weights: np.ndarray  # per score block, in the score that the table models start from
    members: list[list[Member]]  # by learner, and then by fold
    blend: Blend

    def compute_anchor_offsets(self, rows: Rows, blocks: Blocks) -> np.ndarray:
        offsets = np.stack([anchor.compute_offsets(blocks[LAGS]) for anchor in self.anchors])
        return np.broadcast_to(self.folds.combine_outputs(rows, offsets), (len(rows), len(self.prior)))

    def build_inputs(self, rows: Rows, blocks: Blocks, label_time_limit: float = np.inf) -> MemberInputs:
        """Target encodings use no label that was unknown at `label_time_limit`."""
        table = self.table_builder.build_table(rows, blocks, self.folds.assign_rows(rows), label_time_limit)
        anchor_offsets = self.compute_anchor_offsets(rows, blocks)
        offsets = anchor_offsets.copy()
        for name, weight in zip(self.score_blocks, self.init_weights, strict=True):
            offsets += weight * (blocks[name] - self.prior - anchor_offsets)
        if not table.shape[1]:  # boosters refuse a table without columns
            table = offsets.astype(np.float32)
        return MemberInputs(table, offsets, anchor_offsets)

    def predict_member_scores(self, rows: Rows, blocks: Blocks, inputs: MemberInputs, runner: TaskRunner) -> np.ndarray:
        """Raw scores of shape (member, row, output): each learner's, and then the `score_blocks`."""
        row_folds = self.folds.assign_rows(rows)
        shape = inputs.score_offsets.shape

        def predict_fold(member: Member, fold: int) -> np.ndarray:
            scores = np.zeros(shape)
            is_scored = (row_folds == fold) | (row_folds == NO_FOLD)
            if is_scored.any():
                scores[is_scored] = member.predict_scores(inputs[is_scored])
            return scores

        tasks = [partial(predict_fold, member, fold) for members in self.members for fold, member in enumerate(members)]
        fold_scores = np.reshape(
            runner.run_sized_tasks(tasks, len(rows)), (len(self.members), self.folds.count, *shape)
        )
        learner_scores = [self.folds.combine_outputs(rows, scores) for scores in fold_scores]
        return np.stack([*learner_scores, *(blocks[name] for name in self.score_blocks)])

    def predict_scores(self, rows: Rows, blocks: Blocks, runner: TaskRunner) -> np.ndarray:
        if not len(rows):
            return np.empty((0, len(self.prior)))
        inputs = self.build_inputs(rows, blocks)
        member_scores = self.predict_member_scores(rows, blocks, inputs, runner)
        is_later = rows.cutoff[:, None] > self.folds.last_cutoff
        return self.blend.combine_scores(member_scores, inputs.anchor_offsets) + is_later * self.blend.later_bias

    def to_spec(self) -> Spec:
        return {
            "table": self.table_builder.to_spec(),
            "folds": self.folds.to_spec(),
            "prior": self.prior,
            "anchors": [anchor.to_spec() for anchor in self.anchors],
            "score_blocks": self.score_blocks,
            "init_weights": self.init_weights,
            "members": [[member.to_spec() for member in members] for members in self.members],
            "blend": self.blend.to_spec(),
        }

    @classmethod
    def from_spec(cls, spec: Spec, lag_columns: list[FeatureColumn]) -> Self:
        return cls(
            table_builder=TableBuilder.from_spec(spec["table"], lag_columns),
            folds=Folds.from_spec(spec["folds"]),
            prior=spec["prior"],
            anchors=[LinearAnchor.from_spec(anchor) for anchor in spec["anchors"]],
            score_blocks=spec["score_blocks"],
            init_weights=spec["init_weights"],
            members=[[member_from_spec(member) for member in members] for members in spec["members"]],
            blend=Blend.from_spec(spec["blend"]),
        )
