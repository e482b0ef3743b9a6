"""The base of the estimators that append feature columns to X."""

import numbers
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from tabseq.errors import InputError
from tabseq.estimators.base import Estimator
from tabseq.estimators.output_guards import check_lazy_sources
from tabseq.estimators.row_estimator import RowEstimator
from tabseq.io.files import check_output_path, replace_atomically
from tabseq.io.frames import Frame, append_columns, wrap_frame
from tabseq.io.readers import read_frame
from tabseq.io.table_writing import infer_output_format, write_tables
from tabseq.persistence.spec import HasSpec, Spec
from tabseq.preprocess.sampling import sample_indices
from tabseq.preprocess.target import Target
from tabseq.sequences.blocks import FEATURES, NETWORK_SCORES, Blocks
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.sequences.ordering import iterate_ordered_batches
from tabseq.sequences.recurrence import Chunk, Recurrence, State, compute_row_outputs
from tabseq.sequences.training_data import TrainingData

type ColumnSelection = dict[str, np.ndarray]  # by block, the indices of its columns; both in the output's order


@dataclass(frozen=True)
class FeatureRecurrence:
    """Joins some of a recurrence's blocks into the one that a transformer appends to X."""

    inner: Recurrence
    selection: Mapping[str, np.ndarray | slice]
    score_target: Target | None  # its link turns the networks' raw scores into predictions
    width: int
    dtype: str

    @property
    def block_widths(self) -> dict[str, int]:
        return {FEATURES: self.width}

    def create_state(self, history_count: int) -> State:
        return self.inner.create_state(history_count)

    def advance_state(self, chunk: Chunk, state: State) -> Blocks:
        blocks = self.inner.advance_state(chunk, state)
        if self.score_target:
            blocks[NETWORK_SCORES] = self.score_target.apply_link(blocks[NETWORK_SCORES])
        parts = [blocks[name][:, columns] for name, columns in self.selection.items()]
        features = parts[0] if len(parts) == 1 else np.hstack(parts)  # a single block needs no copy
        return {FEATURES: features.astype(self.dtype, copy=False)}


class FeatureTransformer[NetworkType: HasSpec | None](
    TransformerMixin, RowEstimator[NetworkType], auto_wrap_output_keys=None
):
    output_block = FEATURES
    set_output = vars(Estimator)["set_output"]  # TransformerMixin's would otherwise take precedence

    prefix: str
    width: int | None
    selected_columns_: ColumnSelection | None  # None without `width`

    def __sklearn_tags__(self) -> Tags:
        return Estimator.__sklearn_tags__(self)  # TransformerMixin's would claim that float64 is preserved

    def _fit_blocks(
        self, X: Frame, y: ArrayLike | None, sample_weight: ArrayLike | None, groups: ArrayLike | None
    ) -> TrainingData:
        """Fit all that `create_block_recurrence` needs."""
        raise NotImplementedError

    def create_block_recurrence(self) -> Recurrence:
        """The recurrence whose blocks the features come from."""
        raise NotImplementedError

    def _list_block_columns(self) -> dict[str, list[str]]:
        """By block, in the output's order, the names of its columns without `prefix`."""
        raise NotImplementedError

    def _select_columns(self, blocks: Blocks, width: int, y_true: np.ndarray | None) -> ColumnSelection:
        """Up to `width` columns, the most useful first."""
        raise NotImplementedError

    def _get_feature_dtype(self) -> str:
        return "float32"

    def _get_score_target(self) -> Target | None:
        """What the `NETWORK_SCORES` predict, if there are any."""
        return None

    def fit(
        self,
        X: Frame,
        y: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn from X's entities, each up to its last cutoff. `groups` keeps related entities in one fold."""
        self.fit_for_reuse(X, y, sample_weight, groups)
        return self

    def fit_for_reuse(
        self, X: Frame, y: ArrayLike | None, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> TrainingData | None:
        """Fit, and return the training data if it has just X's rows. A sample is released, to free its memory."""
        if self.width is not None and (not isinstance(self.width, numbers.Integral) or self.width < 1):
            raise InputError(f"width={self.width!r} must be an integer of 1 or more, or None.")
        data = self._fit_blocks(X, y, sample_weight, groups)
        self.selected_columns_ = self._fit_selection(data)
        return data if data.is_complete and len(data.rows) == len(wrap_frame(X, "X")) else None

    def _fit_selection(self, data: TrainingData) -> ColumnSelection | None:
        if not self.width:
            return None
        row_indices, blocks = self._compute_sample_blocks(self.attach_related_outputs(data))
        y_true = data.labels[row_indices].impute_unweighted_rows() if data.labels else None
        return self._select_columns(blocks, self.width, y_true)

    def _compute_sample_blocks(self, dataset: PointInTimeDataset) -> tuple[np.ndarray, Blocks]:
        """The indices of the rows on which columns are selected, and their blocks."""
        row_indices = sample_indices(len(dataset.rows))
        blocks = compute_row_outputs(dataset.steps, dataset.rows[row_indices], self.create_block_recurrence())
        return row_indices, blocks

    def fit_transform(
        self,
        X: Frame,
        y: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Frame:
        """The same as `fit` and then `transform`, without reading the log twice."""
        data = self.fit_for_reuse(X, y, sample_weight, groups)
        return self.append_features(X, self.compute_output(X, data))

    def transform(self, X: Frame) -> Frame:
        """X as it was given, with the new columns after its own."""
        check_is_fitted(self)
        return self.append_features(X, self.compute_output(X))

    def write(self, X: Frame, path: str | os.PathLike) -> None:
        """Write `transform(X)` to a Parquet or CSV file, a batch at a time. The file appears once it is complete."""
        check_is_fitted(self)
        output_path = Path(path)
        check_output_path(output_path, self.list_input_paths())
        infer_output_format(output_path)  # refuses other formats before any work is done
        check_lazy_sources(output_path, self.events, self.list_feature_names())
        with replace_atomically(output_path) as temporary_path:
            source = wrap_frame(X, "X").to_native()
            tables = self.transform_in_batches(X)
            write_tables(tables, temporary_path, output_path, source, model_fingerprint=self.compute_fingerprint())

    def transform_in_batches(self, X: Frame, data: TrainingData | None = None) -> Iterator[pl.DataFrame]:
        """Consecutive parts of `transform(X)`. The `data` of `fit_for_reuse` on this X saves a second scan."""
        table = read_frame(wrap_frame(X, "X").to_native(), "X")
        recurrence = self.create_recurrence()
        outputs = self._iterate_outputs(table, recurrence, data)
        parts = ((positions, blocks[FEATURES]) for positions, blocks in outputs)
        for row_range, features in iterate_ordered_batches(parts, len(table), recurrence.width, recurrence.dtype):
            yield self.append_features(table[row_range], features)

    def create_recurrence(self) -> FeatureRecurrence:
        all_columns = dict.fromkeys(self._list_block_columns(), slice(None))
        selection = all_columns if self.selected_columns_ is None else self.selected_columns_
        width = len(self.list_feature_names())
        dtype = self._get_feature_dtype()
        return FeatureRecurrence(self.create_block_recurrence(), selection, self._get_score_target(), width, dtype)

    def list_feature_names(self) -> list[str]:
        """The columns that `transform` adds."""
        columns = self._list_block_columns()
        if self.selected_columns_ is not None:
            columns = {
                block: [columns[block][index] for index in indices] for block, indices in self.selected_columns_.items()
            }
        prefix = self.get_prefix()
        return [prefix + name for names in columns.values() for name in names]

    def get_prefix(self) -> str:
        return self.prefix

    def append_features(self, X: Frame, features: np.ndarray) -> Frame:
        features = features.astype(self._get_feature_dtype(), copy=False)  # an X without rows has no computed block
        return append_columns(X, self.list_feature_names(), features)

    def _list_output_columns(self) -> list[str]:
        return [*self.columns_, *self.list_feature_names()]

    def _write_fitted_spec(self) -> Spec:
        selection = self.selected_columns_
        selection_spec = selection and [{"block": block, "columns": indices} for block, indices in selection.items()]
        return super()._write_fitted_spec() | {"selected_columns": selection_spec}

    def _read_fitted_spec(self, spec: Spec) -> None:
        super()._read_fitted_spec(spec)
        selection_spec = spec["selected_columns"]
        self.selected_columns_ = selection_spec and {part["block"]: part["columns"] for part in selection_spec}
