"""Finds the groups of lag features, such as a related history's, that don't help on the validation rows."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tabseq.ensemble.member import Member, MemberInputs
from tabseq.parallel import TaskRunner
from tabseq.preprocess.labels import Labels
from tabseq.preprocess.sampling import sample_indices
from tabseq.splitting import Split

MAX_SAMPLE_ROWS = 4000  # of each split
MIN_SPLIT_ROWS = 10


@dataclass(frozen=True)
class GroupSelector:
    inputs: MemberInputs
    labels: Labels
    splits: list[Split]
    members: list[list[Member]]  # by learner, and then by split

    def find_unhelpful_groups(self, groups: dict[str, np.ndarray], runner: TaskRunner) -> list[str]:
        """Those whose values, shuffled between the rows, lower the loss. `groups` has table columns."""
        column_sets = [np.empty(0, np.int64), *groups.values()]
        tasks = [partial(self._compute_shuffled_loss, columns) for columns in column_sets]
        loss, *shuffled_losses = runner.run_tasks(tasks)
        return [name for name, shuffled_loss in zip(groups, shuffled_losses, strict=True) if shuffled_loss < loss]

    def _compute_shuffled_loss(self, columns: np.ndarray) -> float:
        loss = 0.0
        for index, split in enumerate(self.splits):
            rows = np.flatnonzero(split.validation)
            if len(rows) < MIN_SPLIT_ROWS:
                continue
            rows = rows[sample_indices(len(rows), MAX_SAMPLE_ROWS)]
            inputs = self.inputs[np.isin(np.arange(len(self.inputs)), rows)]
            table = inputs.table.copy()
            table[:, columns] = np.random.default_rng(index).permutation(table[:, columns])
            scores = [members[index].predict_scores(replace(inputs, table=table)) for members in self.members]
            labels = self.labels[rows]
            loss += labels.weights.sum() * labels.compute_mean_loss(np.mean(scores, 0))
        return loss
