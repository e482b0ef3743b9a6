"""Fits the linear member on the bag of categories. Validation rows choose its penalty, columns and transforms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from tabseq.ensemble.bag_validation import Rescaling, Validator
from tabseq.ensemble.linear_solver import LinearModel, StandardizedLoss, fit_linear_model
from tabseq.features.bag_matrix import BagMatrix
from tabseq.features.bag_terms import BagTerms
from tabseq.features.bags import BagModel
from tabseq.parallel import TaskRunner
from tabseq.preprocess.labels import Labels
from tabseq.preprocess.schema import Schema
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.splitting import MIN_HOLDOUT_ENTITIES, Folds, Split

PENALTIES = tuple(128 / 4**index for index in range(7))  # those of an equivalent ridge regression
MIN_PENALTY_COUNT = 3  # the regularization path may end after this many
MIN_Z_SCORE = 2.33  # of the model: a one-sided p-value of 1%
MIN_COLUMN_Z_SCORE = 1.64  # 5%
MAX_WEIGHTS = 1 << 18  # of one fold: terms times outputs
MAX_TRAINING_ENTRIES = 1 << 23  # of steps. This limit and the next are divided by the square root of the output count.
MAX_TRAINING_ROWS = 1 << 17


@dataclass(frozen=True)
class BagFit:
    model: BagModel
    validation_scores: np.ndarray  # (row, output) raw scores; NaN in the rows that no validation mask has


@dataclass(frozen=True)
class _Candidate:
    """A choice of terms and penalty, with a model for each validation split."""

    terms: BagTerms
    matrix: BagMatrix
    penalty: float
    models: list[LinearModel]
    rescaling: Rescaling

    def compute_intercept(self, model: LinearModel) -> np.ndarray:
        """The rescaled raw score of an empty history."""
        return model.prior + self.rescaling.slope * model.score_unit * model.intercept + self.rescaling.offset


@dataclass(frozen=True)
class _Search:
    """The training sample, on which candidates are fitted and compared."""

    schema: Schema
    dataset: PointInTimeDataset
    labels: Labels
    splits: list[Split]
    runner: TaskRunner

    @cached_property
    def validation_mask(self) -> np.ndarray:
        return np.any([split.validation for split in self.splits], axis=0)

    @cached_property
    def validator(self) -> Validator:
        mask = self.validation_mask
        is_trained_on = np.any([split.train for split in self.splits], axis=0)
        loss = StandardizedLoss.from_labels(self.labels[mask])
        return Validator(loss, self.dataset.rows.entity[mask], is_cross_validated=bool(is_trained_on[mask].all()))

    def pool_deviations(self, matrix: BagMatrix, models: list[LinearModel]) -> np.ndarray:
        """For each validation row, from the model of its split."""
        deviations = np.zeros((len(self.labels.y), self.labels.target.output_count))
        for split, model in zip(self.splits, models, strict=True):
            deviations[split.validation] = model.compute_deviations(matrix)[split.validation]
        return deviations[self.validation_mask]

    def search_penalties(self, terms: BagTerms, penalties: Sequence[float] = PENALTIES) -> _Candidate:
        """Follows the regularization path with warm starts, until the validation loss stops falling."""
        matrix = BagMatrix.from_dataset(self.schema, self.dataset, terms)
        candidates: list[_Candidate] = []
        for penalty in penalties:
            initial_models = candidates[-1].models if candidates else [None] * len(self.splits)
            tasks = [
                partial(fit_linear_model, matrix, self.labels, split.train, penalty, initial)
                for split, initial in zip(self.splits, initial_models, strict=True)
            ]
            models = self.runner.run_tasks(tasks)
            rescaling = self.validator.fit_rescaling(self.pool_deviations(matrix, models))
            candidates.append(_Candidate(terms, matrix, penalty, models, rescaling))
            best = min(candidates, key=_get_loss)
            if len(candidates) >= MIN_PENALTY_COUNT and best is not candidates[-1]:
                break
        return best

    def compute_z_score(self, candidate: _Candidate, term_mask: np.ndarray) -> float:
        """Of the part of the candidate's scores that comes from the terms in `term_mask`."""
        matrix = candidate.matrix.select_terms(term_mask)
        models = [replace(model, weights=model.weights[term_mask]) for model in candidate.models]
        return self.validator.compute_z_score(self.pool_deviations(matrix, models))

    def select_columns(self, terms: BagTerms) -> _Candidate | None:
        """The better of all columns and the significant ones, or None if neither has a significant gain."""
        candidate = self.search_penalties(terms)
        columns, term_columns = np.unique(terms.find_columns(self.schema), return_inverse=True)
        z_scores = np.array([self.compute_z_score(candidate, term_columns == index) for index in range(len(columns))])
        joint_z_score = self.validator.compute_z_score(self.pool_deviations(candidate.matrix, candidate.models))
        corrected_threshold = math.sqrt(MIN_Z_SCORE**2 + 2 * math.log(len(columns)))  # for multiple comparisons
        if joint_z_score < MIN_Z_SCORE and z_scores.max() < corrected_threshold:
            return None
        is_significant = z_scores > MIN_COLUMN_Z_SCORE
        if is_significant.all() or not is_significant.any():
            return candidate
        return min(candidate, self.search_penalties(terms.select_terms(is_significant[term_columns])), key=_get_loss)

    def select_transforms(self, candidate: _Candidate) -> _Candidate:
        """Tries binary and linear counts in place of logarithmic ones, and then the bag without IDF."""
        penalties = [candidate.penalty]
        variants = (self.search_penalties(candidate.terms.resize_counters(bits), penalties) for bits in (1, 0))
        best = min(candidate, *variants, key=_get_loss)
        return min(best, self.search_penalties(best.terms.remove_scales(), penalties), key=_get_loss)


def _get_loss(candidate: _Candidate) -> float:
    return candidate.rescaling.loss


def _sample_rows(dataset: PointInTimeDataset, output_count: int) -> np.ndarray:
    """The indices of the rows to train on: those of the first entities, which are a random sample, thinned if many."""
    entity = dataset.rows.entity
    step_entry_ends = np.append(0, dataset.steps.bags[:, -1])
    is_within_limit = step_entry_ends[dataset.ends] <= MAX_TRAINING_ENTRIES / math.sqrt(output_count)
    entity_count = max(MIN_HOLDOUT_ENTITIES, entity[is_within_limit].max(initial=0) + 1)
    row_count = np.searchsorted(entity, entity_count)
    shuffled_rows = np.random.default_rng(0).permutation(row_count)
    return np.sort(shuffled_rows[: int(MAX_TRAINING_ROWS / math.sqrt(output_count))])


def _create_model(candidate: _Candidate, models: list[LinearModel], folds: Folds) -> BagModel:
    weights = np.stack([candidate.rescaling.slope * model.score_unit * model.weights for model in models], axis=1)
    score_scale = float(abs(weights).max()) or 1.0
    intercepts = np.stack([candidate.compute_intercept(model) for model in models])
    return BagModel(candidate.terms, (weights / score_scale).astype(np.float32), score_scale, intercepts, folds)


def _compute_validation_scores(candidate: _Candidate, matrix: BagMatrix, splits: list[Split]) -> np.ndarray:
    scores = np.full((len(matrix.inverse_norms), len(candidate.rescaling.offset)), np.nan)
    for split, model in zip(splits, candidate.models, strict=True):
        deviations = model.compute_deviations(matrix)[split.validation]
        scores[split.validation] = model.prior + candidate.rescaling.slope * deviations + candidate.rescaling.offset
    return scores


def fit_bags(
    schema: Schema,
    dataset: PointInTimeDataset,
    labels: Labels,
    folds: Folds,
    fold_splits: list[Split],
    validation_splits: list[Split],
    runner: TaskRunner,
) -> BagFit | None:
    """Returns None if the log has no categories, or if they give no significant gain over a constant.

    Args:
        fold_splits: The model of each fold is trained on that split's training rows.
        validation_splits: Their validation masks must be disjoint. If this is `fold_splits`, no model is fitted twice.
    """
    if not len(dataset.steps.codes):
        return None
    output_count = labels.target.output_count
    rows = _sample_rows(dataset, output_count)
    sample = PointInTimeDataset(dataset.rows[rows], dataset.steps)
    sample_splits = [Split(split.train[rows], split.validation[rows]) for split in validation_splits]
    search = _Search(schema, sample, labels[rows], sample_splits, runner)
    terms = BagTerms.fit(schema, sample, MAX_WEIGHTS // output_count)
    if not len(terms) or len(np.unique(search.labels.y[search.validation_mask])) < 2:
        return None
    candidate = search.select_columns(terms)
    if candidate is None:
        return None
    candidate = search.select_transforms(candidate)

    fold_models = candidate.models
    if validation_splits is not fold_splits:
        fit_fold = partial(fit_linear_model, candidate.matrix, search.labels, penalty=candidate.penalty)
        fold_models = runner.run_tasks([partial(fit_fold, split.train[rows]) for split in fold_splits])
    is_sampled = len(rows) < len(dataset.rows)
    matrix = BagMatrix.from_dataset(schema, dataset, candidate.terms) if is_sampled else candidate.matrix
    validation_scores = _compute_validation_scores(candidate, matrix, validation_splits)
    return BagFit(_create_model(candidate, fold_models, folds), validation_scores)
