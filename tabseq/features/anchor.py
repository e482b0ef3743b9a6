"""A linear prediction from one column's recent values. Trees and networks saturate, so they start from it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from sklearn import config_context
from sklearn.isotonic import IsotonicRegression

from tabseq.features.lag_spec import ChannelType, LagFeature
from tabseq.persistence.spec import Spec
from tabseq.preprocess.labels import Labels
from tabseq.preprocess.sampling import sample_indices
from tabseq.splitting import Split

MAX_TERM_COUNT = 12
MAX_SAMPLE_ROWS = 30_000
SOURCE_SAMPLE_ROWS = 5000
MIN_ROWS_PER_TERM = 20
MAX_RELATIVE_LOSS = 0.8  # of the validation rows, against a constant
MIN_TERM_GAIN = 0.002  # relative; a longer model must lower the validation loss by this much for each term
MIN_CURVE_LOSS = 0.96  # of the best monotone function of the anchor, against the anchor itself
MIN_UNEXPLAINED_FRACTION = 1e-6  # of a feature's variance; with less, it repeats the terms that are chosen
LOG_FLOOR_FRACTION = 0.1  # of the mean label; it is mixed into a prediction whose logarithm is taken


@dataclass(frozen=True)
class LinearAnchor:
    columns: np.ndarray  # indices of lag features
    coefficients: np.ndarray
    intercept: float
    floor: float | None  # if given, the raw score is the logarithm of this plus the prediction's positive part
    center: float  # subtracted from the raw score

    @classmethod
    def create_empty(cls) -> Self:
        return cls(np.empty(0, np.int64), np.empty(0), 0.0, None, 0.0)

    def compute_offsets(self, lag_features: np.ndarray) -> np.ndarray:
        return self.convert_terms(lag_features[:, self.columns])

    def convert_terms(self, values: np.ndarray) -> np.ndarray:
        """From the values of its `columns` to raw scores less `center`, of shape (row, 1)."""
        predictions = self.intercept + values.astype(np.float64) @ self.coefficients
        scores = predictions if self.floor is None else np.log(np.maximum(predictions, 0) + self.floor)
        return scores[:, None] - self.center

    def to_spec(self) -> Spec:
        return {
            "columns": self.columns,
            "coefficients": self.coefficients,
            "intercept": self.intercept,
            "floor": self.floor,
            "center": self.center,
        }

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(spec["columns"], spec["coefficients"], spec["intercept"], spec["floor"], spec["center"])


@dataclass(frozen=True)
class _Moments:
    """The weighted means and correlations of some lag features and, last, of the label."""

    means: np.ndarray
    scales: np.ndarray  # infinite for a constant
    correlations: np.ndarray

    @classmethod
    def from_values(cls, values: np.ndarray, labels: Labels) -> Self:
        scaled, means, scales = _standardize_columns(np.column_stack([values, labels.y]), labels.weights)
        return cls(means, scales, scaled.T @ scaled)

    def solve_least_squares(self, terms: list[int]) -> tuple[np.ndarray, float]:
        """The coefficients of the features at `terms`, and the intercept."""
        solution = np.linalg.lstsq(self.correlations[np.ix_(terms, terms)], self.correlations[-1, terms])[0]
        coefficients = solution / self.scales[terms] * np.nan_to_num(self.scales[-1], posinf=0)
        return coefficients, float(self.means[-1] - coefficients @ self.means[terms])

    def iterate_terms(self, max_count: int) -> Iterator[list[int]]:
        """Forward selection: each list has one more feature than the last."""
        partial = self.correlations.copy()  # what the chosen terms leave unexplained
        terms: list[int] = []
        for _ in range(max_count):
            variances = partial.diagonal()[:-1]
            gains = partial[-1, :-1] ** 2 / np.where(variances > MIN_UNEXPLAINED_FRACTION, variances, np.inf)
            if not gains.any():
                return
            term = int(gains.argmax())
            terms = [*terms, term]
            partial -= np.outer(partial[term], partial[term]) / partial[term, term]
            yield terms


@dataclass(frozen=True)
class AnchorFitter:
    features: list[LagFeature]
    lag_features: np.ndarray  # (row, feature)
    labels: Labels

    def fit_anchor(self, split: Split, allowed_columns: np.ndarray | None = None) -> LinearAnchor:
        """The validation rows choose its length. It is empty unless the label is about linear in a recent level."""
        empty_anchor = LinearAnchor.create_empty()
        candidates = np.flatnonzero([_is_level(feature) for feature in self.features])
        if allowed_columns is not None:
            candidates = np.intersect1d(candidates, allowed_columns)
        train_rows = self._sample_rows(split.train)
        validation_rows = self._sample_rows(split.validation)
        has_enough_data = len(train_rows) >= MIN_ROWS_PER_TERM and len(validation_rows) and len(candidates)
        if not self.labels.target.is_regression or not has_enough_data:
            return empty_anchor
        train_labels = self.labels[train_rows]
        validation_labels = self.labels[validation_rows]

        def compute_cost(anchor: LinearAnchor) -> float:
            prior = train_labels.compute_prior(self._compute_offsets(anchor, train_rows))
            loss = validation_labels.compute_mean_loss(prior + self._compute_offsets(anchor, validation_rows))
            return loss * (1 + MIN_TERM_GAIN * len(anchor.columns))

        columns = self._select_source_columns(candidates, train_rows)
        moments = _Moments.from_values(self.lag_features[np.ix_(train_rows, columns)], train_labels)
        term_lists = moments.iterate_terms(min(MAX_TERM_COUNT, len(train_rows) // MIN_ROWS_PER_TERM))
        anchors = [self._create_anchor(columns, moments, terms) for terms in term_lists]
        anchor = min(anchors, key=compute_cost, default=empty_anchor)
        is_useful = compute_cost(anchor) < MAX_RELATIVE_LOSS * compute_cost(empty_anchor)
        return anchor if is_useful and self._is_linear(anchor, train_rows, validation_rows) else empty_anchor

    def refit_anchor(self, anchor: LinearAnchor, row_mask: np.ndarray) -> LinearAnchor:
        """The same terms, with the coefficients of other rows."""
        rows = self._sample_rows(row_mask)
        if not len(anchor.columns) or not len(rows):
            return anchor
        moments = _Moments.from_values(self.lag_features[np.ix_(rows, anchor.columns)], self.labels[rows])
        return self._create_anchor(anchor.columns, moments, list(range(len(anchor.columns))))

    def _sample_rows(self, mask: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero(mask & (self.labels.weights > 0))
        return rows[sample_indices(len(rows), MAX_SAMPLE_ROWS)]

    def _compute_offsets(self, anchor: LinearAnchor, rows: np.ndarray) -> np.ndarray:
        return anchor.convert_terms(self.lag_features[np.ix_(rows, anchor.columns)])

    def _select_source_columns(self, candidates: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """All candidates of the log column that has the one most correlated with the label."""
        rows = rows[sample_indices(len(rows), SOURCE_SAMPLE_ROWS)]
        values = np.column_stack([self.lag_features[np.ix_(rows, candidates)], self.labels.y[rows]])
        scaled, _, _ = _standardize_columns(values, self.labels.weights[rows])
        sources = np.array([self.features[index].channel.column or "" for index in candidates])
        return candidates[sources == sources[np.abs(scaled[:, -1] @ scaled[:, :-1]).argmax()]]

    def _create_anchor(self, columns: np.ndarray, moments: _Moments, terms: list[int]) -> LinearAnchor:
        coefficients, intercept = moments.solve_least_squares(terms)
        floor = None
        if self.labels.target.loss.has_log_link:
            floor = LOG_FLOOR_FRACTION * float(np.average(self.labels.y, weights=self.labels.weights))
        return LinearAnchor(columns[terms], coefficients, intercept, floor, float(self.labels.compute_prior()[0]))

    def _is_linear(self, anchor: LinearAnchor, train_rows: np.ndarray, validation_rows: np.ndarray) -> bool:
        """Whether no monotone function of it does much better. A model would have to undo it where labels saturate."""
        anchor = replace(anchor, floor=None, center=0.0)
        train_predictions = self._compute_offsets(anchor, train_rows)[:, 0]
        predictions = self._compute_offsets(anchor, validation_rows)[:, 0]
        train_labels = self.labels[train_rows]
        labels = self.labels[validation_rows]
        with config_context(transform_output="default"):
            curve = IsotonicRegression(out_of_bounds="clip")
            curve.fit(train_predictions, train_labels.y, train_labels.weights)
            curve_loss = labels.weights @ (labels.y - curve.predict(predictions)) ** 2
        tolerance = MIN_UNEXPLAINED_FRACTION * labels.weights.sum() * labels.y.var()  # for the rounding of an exact fit
        return bool(curve_loss + tolerance >= MIN_CURVE_LOSS * labels.weights @ (labels.y - predictions) ** 2)


def _is_level(feature: LagFeature) -> bool:
    """Whether it follows the entity's current level, and doesn't grow with the length of its history."""
    if feature.channel.type in (ChannelType.MODE, ChannelType.CATEGORY_COUNT):
        return False
    if feature.season:
        return True
    if feature.statistic in ("sum", "count"):
        return feature.half_life != math.inf
    return feature.statistic in ("last", "second_last", "third_last", "mean")


def _standardize_columns(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Columns whose plain products are weighted correlations, and their means and scales."""
    weights = weights / weights.sum()
    means = weights @ values
    centered = (values - means) * np.sqrt(weights)[:, None]
    scales = np.linalg.norm(centered, axis=0)
    scales[scales <= 1e-12 * np.abs(means)] = np.inf
    return centered / scales, means, scales
