"""Fits each learner: on the validation splits first, which choose its length, and then on every fold."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched, product
from time import monotonic

import numpy as np

from tabseq.ensemble.member import (
    ConstantMember,
    FoldData,
    Learner,
    Member,
    MemberInputs,
    MemberTrainer,
    SingleFitTrainer,
    TableCache,
)
from tabseq.ensemble.stopping import LossCurves
from tabseq.parallel import TaskRunner, TimeBudget
from tabseq.preprocess.labels import Labels
from tabseq.splitting import Split


@dataclass(frozen=True)
class ValidatedLearners:
    inputs: MemberInputs
    scores: np.ndarray  # (learner, row, output); NaN outside the validation rows
    stage_counts: list[int]  # per learner
    members: list[list[Member]]  # by learner and then by split, for the splits whose rows are all of one part


class MemberFitter:
    """Its calls share `max_seconds`."""

    def __init__(
        self,
        learners: list[Learner],
        labels: Labels,
        categorical_columns: list[int],
        runner: TaskRunner,
        seed: int,
        max_seconds: float | None,
        verbose: bool,
    ) -> None:
        self.learners = learners
        self.labels = labels
        self.categorical_columns = categorical_columns
        self.runner = runner
        self.seed = seed
        self.deadline = None if max_seconds is None else monotonic() + max_seconds
        self.verbose = verbose

    def validate_learners(
        self, inputs: MemberInputs, splits: list[Split], parts: np.ndarray, budget_fraction: float
    ) -> ValidatedLearners:
        """Each part's rows are scored after the number of stages that the other parts choose."""
        part_count = int(parts.max()) + 1
        cache = TableCache()
        scores = np.full((len(self.learners), *inputs.score_offsets.shape), np.nan)

        def trace_losses(learner: int, index: int, budget: TimeBudget) -> tuple[MemberTrainer, LossCurves]:
            mask = splits[index].validation
            trainer = self._create_trainer(learner, inputs, splits[index], index, cache)
            stage_scores = trainer.iterate_validation_scores(budget) if mask.any() else iter(())
            stopping_stages = self.learners[learner].early_stopping_stages
            return trainer, LossCurves.trace_stages(
                stage_scores, self.labels[mask], parts[mask], part_count, stopping_stages
            )

        traces = self._run_tasks("validation", trace_losses, len(splits), budget_fraction)
        curves = [LossCurves.merge_curves([curves for _, curves in learner_traces]) for learner_traces in traces]

        def score_split(learner: int, index: int, budget: TimeBudget) -> Member:
            trainer, _ = traces[learner][index]
            mask = splits[index].validation
            members: dict[int, Member] = {}
            for part in np.unique(parts[mask]).tolist() or [None]:
                stage_count = curves[learner].choose_stage_count(excluded_part=part)
                if stage_count not in members:
                    members[stage_count] = trainer.create_member(stage_count, budget)
                if part is not None:
                    part_mask = mask & (parts == part)
                    scores[learner, part_mask] = members[stage_count].predict_scores(inputs[part_mask])
            return members[stage_count]

        members = self._run_tasks("scoring", score_split, len(splits), budget_fraction)
        return ValidatedLearners(
            inputs, scores, [learner_curves.choose_stage_count() for learner_curves in curves], members
        )

    def fit_folds(self, inputs: MemberInputs, splits: list[Split], stage_counts: list[int]) -> list[list[Member]]:
        """By learner, and then by fold."""
        cache = TableCache()

        def fit_fold(learner: int, fold: int, budget: TimeBudget) -> Member:
            split = replace(splits[fold], validation=np.zeros(len(inputs), bool))
            return self._create_trainer(learner, inputs, split, fold, cache).create_member(
                stage_counts[learner], budget
            )

        return self._run_tasks("trees", fit_fold, len(splits), budget_fraction=1)

    def _create_trainer(
        self, learner: int, inputs: MemberInputs, split: Split, index: int, cache: TableCache
    ) -> MemberTrainer:
        data = FoldData(
            inputs, self.labels, self.categorical_columns, split.train, split.validation, self.seed + index, cache
        )
        if len(np.unique(self.labels.y[split.train])) < 2:
            return SingleFitTrainer(lambda *_: ConstantMember(self.labels.compute_prior()), data)
        return self.learners[learner].create_trainer(data)

    def _run_tasks[T](
        self, name: str, function: Callable[[int, int, TimeBudget], T], split_count: int, budget_fraction: float
    ) -> list[list[T]]:
        """Call `function` with the indices of each learner and each split."""
        keys = product(range(len(self.learners)), range(split_count))
        tasks = {f"{name} {learner + 1}.{index + 1}": partial(function, learner, index) for learner, index in keys}
        seconds = self.deadline and budget_fraction * max(self.deadline - monotonic(), 0)
        results = self.runner.run_within_budget(tasks, seconds, self.verbose).values()
        return [list(learner_results) for learner_results in batched(results, split_count)]
