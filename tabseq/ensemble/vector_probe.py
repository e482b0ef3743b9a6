"""A regularized linear model on a pretrained encoder's vector. With few labels, it often beats every other member."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy import special

from tabseq.ensemble.group_penalties import estimate_group_penalties
from tabseq.ensemble.linear_solver import LinearModel, fit_linear_model
from tabseq.parallel import TaskRunner
from tabseq.persistence.spec import Spec
from tabseq.preprocess.labels import Labels
from tabseq.preprocess.sampling import sample_indices
from tabseq.preprocess.static import StaticEncoder
from tabseq.sequences.blocks import NETWORK_SCORES, PROBE_SCORES, VECTOR, Blocks
from tabseq.sequences.recurrence import MAX_CHUNK_ROWS, Chunk, Recurrence, State
from tabseq.sequences.rows import Rows
from tabseq.splitting import Folds, rank_densely
from tabseq.validation.plan import ValidationPlan

PENALTY_FACTORS = np.array([0.3, 1, 3, 10, 100])  # correlated rows, or a change over time, need larger penalties
INPUT_LIMIT = 5.0  # the inputs are standardized
MAX_TRAINING_ROWS = 50_000


@dataclass(frozen=True)
class DenseMatrix:
    """A `LinearOperator`. It avoids BLAS, whose threads would compete with those of the other folds."""

    values: np.ndarray

    @property
    def term_count(self) -> int:
        return self.values.shape[1]

    def multiply_weights(self, weights: np.ndarray) -> np.ndarray:
        return np.einsum("rt,ot->ro", self.values, np.ascontiguousarray(weights.T))

    def multiply_transposed(self, values: np.ndarray) -> np.ndarray:
        return np.stack([np.einsum("rt,r->t", self.values, column) for column in values.T], 1)

    def estimate_squared_sums(self, row_weights: np.ndarray) -> np.ndarray:
        return np.einsum("rt,rt,r->t", self.values, self.values, row_weights)


def _create_matrix(vector: np.ndarray, static_encoder: StaticEncoder, rows: Rows, limit: float) -> DenseMatrix:
    return DenseMatrix(np.hstack([vector, static_encoder.encode_numbers(rows)], dtype=np.float64).clip(-limit, limit))


@dataclass(frozen=True)
class VectorProbe:
    """It also reads the static numbers of X."""

    static_encoder: StaticEncoder
    input_limit: float
    weights: np.ndarray  # (fold, input, output)
    intercepts: np.ndarray  # (fold, output)
    folds: Folds

    def compute_scores(self, rows: Rows, vector: np.ndarray) -> np.ndarray:
        """Raw scores of shape (row, output)."""
        scores = np.empty((len(rows), self.intercepts.shape[1]))
        for start in range(0, len(rows), MAX_CHUNK_ROWS):  # bounds the memory of the float64 inputs
            part = slice(start, start + MAX_CHUNK_ROWS)
            matrix = _create_matrix(vector[part], self.static_encoder, rows[part], self.input_limit)
            products = np.stack([matrix.multiply_weights(weights) for weights in self.weights])
            scores[part] = self.folds.combine_outputs(rows[part], products + self.intercepts[:, None])
        return scores

    def to_spec(self) -> Spec:
        return {
            "static_encoder": self.static_encoder.to_spec(),
            "input_limit": self.input_limit,
            "weights": self.weights,
            "intercepts": self.intercepts,
            "folds": self.folds.to_spec(),
        }

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(
            static_encoder=StaticEncoder.from_spec(spec["static_encoder"]),
            input_limit=spec["input_limit"],
            weights=spec["weights"],
            intercepts=spec["intercepts"],
            folds=Folds.from_spec(spec["folds"]),
        )


@dataclass(frozen=True)
class ProbeRecurrence:
    """Adds the block `PROBE_SCORES` to those of a recurrence that gives the `VECTOR`."""

    inner: Recurrence
    probe: VectorProbe
    network_score_fraction: float = 0  # the probe's weight in the `NETWORK_SCORES`, for an estimator without a blend

    @property
    def block_widths(self) -> dict[str, int]:
        return self.inner.block_widths | {PROBE_SCORES: self.probe.intercepts.shape[1]}

    def create_state(self, history_count: int) -> State:
        return self.inner.create_state(history_count)

    def advance_state(self, chunk: Chunk, state: State) -> Blocks:
        blocks = self.inner.advance_state(chunk, state)
        if not len(chunk.rows):  # as in a stream's update, whose rows have no static columns
            return blocks | {PROBE_SCORES: np.empty((0, self.block_widths[PROBE_SCORES]))}
        scores = self.probe.compute_scores(chunk.rows, blocks[VECTOR])
        if self.network_score_fraction:
            blocks[NETWORK_SCORES] += self.network_score_fraction * (scores - blocks[NETWORK_SCORES])
        return blocks | {PROBE_SCORES: scores}


def fit_probe(
    rows: Rows, vector: np.ndarray, vector_groups: list[str], labels: Labels, plan: ValidationPlan, runner: TaskRunner
) -> tuple[VectorProbe, np.ndarray]:
    """Also returns the raw scores of the validation rows, with NaN in the others."""
    static_encoder = StaticEncoder.fit(plan.drop_misleading_columns(rows))
    inputs = _create_matrix(vector, static_encoder, rows, INPUT_LIMIT).values
    groups = rank_densely(np.array(vector_groups + ["static"] * (inputs.shape[1] - len(vector_groups))))
    fitter = _ProbeFitter(inputs, groups, labels)
    splits = plan.list_validation_splits(rows, labels.weights)
    mask = np.any([split.validation for split in splits], axis=0)

    def compute_validation_scores(factors: np.ndarray) -> np.ndarray:
        """Of shape (factor, row, output)."""
        scores = np.full((len(factors), len(rows), labels.target.output_count), np.nan)
        split_models = runner.run_tasks([partial(fitter.fit_models, split.train, factors) for split in splits])
        for split, models in zip(splits, split_models, strict=True):
            matrix = DenseMatrix(inputs[split.validation])
            scores[:, split.validation] = [model.prior + model.compute_deviations(matrix) for model in models]
        return scores

    factor = np.array([_choose_penalty_factor(compute_validation_scores(PENALTY_FACTORS)[:, mask], labels[mask])])
    tasks = [partial(fitter.fit_models, split.train, factor) for split in plan.list_fold_splits(rows, labels.weights)]
    models = [model for (model,) in runner.run_tasks(tasks)]
    weights = np.stack([model.score_unit * model.weights for model in models])
    intercepts = np.stack([model.prior + model.score_unit * model.intercept for model in models])
    (validation_scores,) = compute_validation_scores(factor)
    return VectorProbe(static_encoder, INPUT_LIMIT, weights, intercepts, plan.folds), validation_scores


@dataclass(frozen=True)
class _ProbeFitter:
    inputs: np.ndarray
    groups: np.ndarray  # per input
    labels: Labels

    def fit_models(self, train_mask: np.ndarray, factors: np.ndarray) -> list[LinearModel]:
        """One for each factor on the penalties that the training rows themselves suggest."""
        train_rows = np.flatnonzero(train_mask)
        train_rows = train_rows[sample_indices(len(train_rows), MAX_TRAINING_ROWS)]
        labels = self.labels[train_rows]
        if len(np.unique(labels.y)) < 2:
            weights = np.zeros((len(self.groups), labels.target.output_count))
            return [LinearModel(self.labels.compute_prior(), 1.0, weights, weights[0])] * len(factors)
        inputs = self.inputs[train_rows]
        scales = estimate_group_penalties(inputs, self.groups, labels.y_true, labels.weights) ** -0.5
        matrix = DenseMatrix(inputs * scales)
        models = [fit_linear_model(matrix, labels, np.ones(len(inputs), bool), factor) for factor in factors]
        return [replace(model, weights=scales[:, None] * model.weights) for model in models]


def _choose_penalty_factor(scores: np.ndarray, labels: Labels) -> float:
    """The geometric mean of `PENALTY_FACTORS`, weighted by the likelihood of their `scores`."""
    log_likelihoods = np.zeros(len(PENALTY_FACTORS))
    if len(labels.y):
        losses = np.array([labels.compute_mean_loss(factor_scores) for factor_scores in scores])
        excess_losses = (losses - losses.min()) / max(losses.min(), 1e-300)
        log_likelihoods = -labels.count_effective_rows(scores[losses.argmin()]) * excess_losses / 2
    return float(np.exp(special.softmax(log_likelihoods) @ np.log(PENALTY_FACTORS)))
