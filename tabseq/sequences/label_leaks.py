"""Detects a label that was filled into the events before the cutoff."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from tabseq.errors import emit_warning
from tabseq.preprocess.labels import Labels
from tabseq.preprocess.sampling import sample_indices
from tabseq.preprocess.schema import Schema
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.sequences.steps import Steps

MAX_SAMPLE_ROWS = 50_000
MIN_ROW_COUNT = 30
MIN_ROWS_PER_CLASS = 5
MIN_ROWS_PER_VALUE = 10  # on average; a column with more distinct values could memorize any label
MIN_AGREEMENT = 0.98
MAX_STANDARDIZED_ERROR = 1e-2  # between equal values, in standard deviations of the label
MAX_RELATIVE_ERROR = 0.1  # between equal values, as a fraction of the column's median change in one step
MIN_FORECAST_P_VALUE = 1e-3


@dataclass(frozen=True)
class ColumnSample:
    """One log column around the cutoffs of the rows that have a history. Missing values are NaN."""

    last_values: np.ndarray  # per row
    next_values: np.ndarray  # per row that has a next step, which a later row of its entity must see
    has_next_step: np.ndarray  # per row
    transitions: np.ndarray  # (2, pair): the values in consecutive steps of one entity

    @property
    def change_rate(self) -> float:
        return np.count_nonzero(_mark_changes(*self.transitions)) / max(self.transitions.shape[1], 1)

    @property
    def median_change(self) -> float:
        changes = np.abs(np.diff(self.transitions, axis=0))
        return float(np.median(changes[changes > 0])) if (changes > 0).any() else np.inf


def warn_of_repeated_label(schema: Schema, dataset: PointInTimeDataset, labels: Labels) -> None:
    """Compare each row's label with the last step that it sees."""
    steps = dataset.steps
    rows = sample_indices(len(dataset.rows), MAX_SAMPLE_ROWS)
    rows = rows[dataset.ends[rows] > dataset.starts[rows]]
    rows = rows[np.diff(dataset.ends[rows], prepend=-1) > 0]  # rows that share their last step are one observation
    if len(rows) < MIN_ROW_COUNT:
        return
    last_steps = dataset.ends[rows] - 1
    has_next_step = _has_next_step(steps, last_steps)
    pair_starts = sample_indices(len(steps), MAX_SAMPLE_ROWS)
    pair_starts = pair_starts[_has_next_step(steps, pair_starts)]
    selections = (last_steps, last_steps[has_next_step] + 1, pair_starts, pair_starts + 1)
    columns = [_compute_step_columns(schema, steps[indices]) for indices in selections]
    names = [*schema.number_names, *schema.category_names]
    for name, last_values, next_values, *transitions in zip(names, *columns, strict=True):
        if _is_filled_label(ColumnSample(last_values, next_values, has_next_step, np.stack(transitions)), labels[rows]):
            emit_warning(
                f"Log column {name!r} repeats the label, in the last event before each row's cutoff. Unless it is "
                "really known at the event's time, scores will look better than they are. Leave it out with "
                f"ignore=[{name!r}], or say when events become known with known_at=."
            )


def _has_next_step(steps: Steps, step_indices: np.ndarray) -> np.ndarray:
    next_indices = np.minimum(step_indices + 1, len(steps) - 1)
    return (next_indices > step_indices) & (steps.entity[next_indices] == steps.entity[step_indices])


def _compute_step_columns(schema: Schema, steps: Steps) -> np.ndarray:
    """Each number's mean and then each category's mode, with shape (column, step) and NaN where missing."""
    modes = steps.compute_modes()
    return np.hstack([steps.values[:, : len(schema.number_names)], np.where(modes < 0, np.nan, modes)]).T


def _mark_changes(values: np.ndarray, later_values: np.ndarray) -> np.ndarray:
    return (values != later_values) & ~(np.isnan(values) & np.isnan(later_values))


def _is_filled_label(column: ColumnSample, labels: Labels) -> bool:
    """Whether the last values repeat the labels, and a forecast of the column itself doesn't explain that."""
    tolerance = min(MAX_STANDARDIZED_ERROR * labels.y.std(), MAX_RELATIVE_ERROR * column.median_change)
    is_match = _match_labels(column.last_values, labels, tolerance)
    if not _has_enough_agreement(column.last_values, labels, is_match):
        return False
    return not (_matches_next_step(column, labels, is_match, tolerance) or _differs_at_change_rate(column, is_match))


def _match_labels(values: np.ndarray, labels: Labels, tolerance: float) -> np.ndarray:
    """Per row, whether its label equals its value or, for classes, is its value's most frequent class."""
    if labels.target.classes is None:
        return np.isclose(values, labels.y) & (np.abs(values - labels.y) <= tolerance)
    distinct_values, value_indices = np.unique(values, return_inverse=True)
    contingency = np.zeros((len(distinct_values), len(labels.target.classes)))
    np.add.at(contingency, (value_indices, labels.y.astype(int)), 1)
    return contingency.argmax(1)[value_indices] == labels.y


def _has_enough_agreement(values: np.ndarray, labels: Labels, is_match: np.ndarray) -> bool:
    """Every class must be recalled, however rare."""
    if labels.target.is_regression:
        is_informative = labels.y != np.median(labels.y)  # a column of zeros doesn't repeat a mostly zero label
        return bool(is_informative.sum() >= MIN_ROW_COUNT and is_match[is_informative].mean() >= MIN_AGREEMENT)
    if len(np.unique(values)) > len(values) / MIN_ROWS_PER_VALUE:
        return False
    class_sizes = np.bincount(labels.y.astype(int))
    is_evaluated = class_sizes >= MIN_ROWS_PER_CLASS
    is_recalled = np.bincount(labels.y.astype(int), is_match) >= MIN_AGREEMENT * class_sizes
    return bool(is_evaluated.sum() > 1 and is_recalled[is_evaluated].all())


def _matches_next_step(column: ColumnSample, labels: Labels, is_last_match: np.ndarray, tolerance: float) -> bool:
    """Whether the column changes at some cutoffs, and its next values match the labels as well as its last ones."""
    has_next_step = column.has_next_step
    if has_next_step.sum() < MIN_ROW_COUNT:
        return False
    has_changes = _mark_changes(column.last_values[has_next_step], column.next_values).any()
    is_next_match = _match_labels(column.next_values, labels[has_next_step], tolerance)
    return bool(has_changes and is_next_match.sum() >= is_last_match[has_next_step].sum())


def _differs_at_change_rate(column: ColumnSample, is_match: np.ndarray) -> bool:
    """A forecast's labels differ from the last values about as often as the column changes, and a filled label's less.

    This needs no next step, which a fit with one row for each entity never reads.
    """
    mismatch_count = np.count_nonzero(~is_match)
    expected_count = column.change_rate * len(is_match) / 2  # halved, as the rate may be lower near the cutoffs
    return bool(
        mismatch_count and expected_count and special.pdtr(mismatch_count, expected_count) > MIN_FORECAST_P_VALUE
    )
