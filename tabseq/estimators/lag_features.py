"""Readable lag features, without a network."""

import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from tabseq.estimators.constant_parameter import ConstantParameterEstimator
from tabseq.estimators.history import FittedHistory
from tabseq.estimators.lag_template import check_template, copy_template, freeze_vocabularies
from tabseq.estimators.transformer import ColumnSelection, FeatureTransformer
from tabseq.features.joined_defaults import plan_lags
from tabseq.features.joined_lags import JoinedLags
from tabseq.features.selection import find_rare_rows, select_columns
from tabseq.io.durations import Duration
from tabseq.io.events import Logs
from tabseq.io.frames import Frame
from tabseq.persistence.spec import Spec
from tabseq.sequences.blocks import LAGS, Blocks
from tabseq.sequences.cutoffs import Cutoff
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.sequences.recurrence import Recurrence, compute_row_outputs, run_recurrence
from tabseq.sequences.related_data import read_further_histories
from tabseq.sequences.training_data import TrainingData
from tabseq.settings import Training

DEFAULT_PREFIX = "lag_"


class LagFeatures(ConstantParameterEstimator[None], FeatureTransformer[None]):
    """Adds last values, staleness, category counts, and decayed statistics at a few half-lives to X.

    With labels, it also counts the categories that are significantly correlated with them.

    Args:
        events: The log, or a dict of logs by name.
        cutoff: A column of X, or one time for all rows. A row sees the events known strictly before its cutoff. With
            None, it sees its full history; a fit with labels refuses None if X has a time column.
            `tabseq.FULL_HISTORY` states that every event may be read, although X has a time column.
        half_lives: Durations such as ["7d", "30d"]. By default, each history's are chosen from its events.
        features: A fitted `LagFeatures`, or its path. The fit then gives exactly its columns, in its order and with its
            definitions, whatever the events and labels are. It is never modified.
        prefix: Starts the name of each new column. With `features`, the default is that step's.
        width: Add only this many columns, the most useful first.
        task: "classification", "regression", or "auto" to infer it from y.
        ray_workers: Encode on this many workers of the running Ray cluster.
    """

    spec_type = "lag_features"
    requires_events = False
    has_scores = False
    constant_parameter = "features"

    _template: "LagFeatures | None" = None  # a copy of `features` as it was at the fit

    def __init__(
        self,
        events: Logs,
        *,
        cutoff: Cutoff = None,
        half_lives: Sequence[Duration] | Duration | None = None,
        features: "LagFeatures | str | os.PathLike | None" = None,
        prefix: str = DEFAULT_PREFIX,
        width: int | None = None,
        task: str = "auto",
        ray_workers: int | None = None,
    ) -> None:
        self.events = events
        self.cutoff = cutoff
        self.half_lives = half_lives
        self.features = features
        self.prefix = prefix
        self.width = width
        self.task = task
        self.ray_workers = ray_workers

    def _fit_blocks(
        self, X: Frame, y: ArrayLike | None, sample_weight: ArrayLike | None, groups: ArrayLike | None
    ) -> TrainingData:
        self._template = None if self.features is None else copy_template(self.features)
        if self._template:
            return self._fit_like_template(self._template, X, y, sample_weight)
        data = self.read_training_data(X, y, sample_weight, read_all_static=False)
        self.histories_ = [
            FittedHistory(preprocessor, network=None, lags=lags)
            for preprocessor, lags in zip(data.preprocessors, plan_lags(data).histories, strict=True)
        ]
        return data

    def _fit_like_template(
        self, template: "LagFeatures", X: Frame, y: ArrayLike | None, sample_weight: ArrayLike | None
    ) -> TrainingData:
        """The logs are read as `template` reads them. Only the record of the training log, for drift, is new."""
        check_template(template, self.half_lives, self.width)
        labels = self.prepare_labels(X, y, sample_weight, self.task)
        preprocessors = [freeze_vocabularies(history.preprocessor) for history in template.histories_]
        watermarks = [None] * len(preprocessors)
        data = read_further_histories(
            preprocessors, self.events, X, self.cutoff, labels, Training(), watermarks, self.requires_events
        )
        self.histories_ = [
            replace(history, preprocessor=preprocessor)
            for history, preprocessor in zip(template.histories_, data.preprocessors, strict=True)
        ]
        self._start_training_record(X, data)
        return data

    def _fit_selection(self, data: TrainingData) -> ColumnSelection | None:
        return self._template.selected_columns_ if self._template else super()._fit_selection(data)

    def get_prefix(self) -> str:
        return self._template.prefix if self._template and self.prefix == DEFAULT_PREFIX else self.prefix

    def create_block_recurrence(self) -> JoinedLags:
        return self.join_lags()

    def create_related_recurrences(self) -> list[Recurrence]:
        return [history.get_lags() for history in self.histories_[1:]]

    def _list_block_columns(self) -> dict[str, list[str]]:
        return {LAGS: self.join_lags().names}

    def _get_feature_dtype(self) -> str:
        return self.get_first_history().schema.value_dtype

    def _compute_sample_blocks(self, dataset: PointInTimeDataset) -> tuple[np.ndarray, Blocks]:
        row_indices, blocks = super()._compute_sample_blocks(dataset)
        if len(row_indices) == len(dataset.rows):
            return row_indices, blocks
        recurrence = self.create_block_recurrence()
        indexed_rows = replace(dataset.rows, position=np.arange(len(dataset.rows)))
        outputs = run_recurrence([dataset.steps], indexed_rows, recurrence)
        rare_indices = find_rare_rows(blocks[LAGS], ((indices, part[LAGS]) for indices, part in outputs))
        if not len(rare_indices):
            return row_indices, blocks
        rare_blocks = compute_row_outputs(dataset.steps, dataset.rows[rare_indices], recurrence)
        return np.append(row_indices, rare_indices), {LAGS: np.vstack([blocks[LAGS], rare_blocks[LAGS]])}

    def _select_columns(self, blocks: Blocks, width: int, y_true: np.ndarray | None) -> ColumnSelection:
        return {LAGS: select_columns(blocks[LAGS], width, y_true)}

    def write_parameters_spec(self) -> Spec:
        template_spec = self._template.to_spec() if self._template else None
        return super().write_parameters_spec() | {"features": template_spec}

    def _restore_spec(self, spec: Spec) -> None:
        super()._restore_spec(spec)
        template_spec = spec["parameters"].get("features")  # format 2 lacks it
        self._template = template_spec and LagFeatures.from_spec(template_spec)
        self.features = self._template

    def _read_network(self, spec: Spec) -> None:
        return None
