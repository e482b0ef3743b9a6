"""Exact aggregates over fixed time windows, without a network."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from tabseq.errors import InputError, emit_warning
from tabseq.estimators.history import FittedHistory
from tabseq.estimators.transformer import FeatureTransformer
from tabseq.features.window_planning import WindowPlanner
from tabseq.features.window_requests import SYNTAX_HINT, WindowRequest, parse_request
from tabseq.features.window_spec import COUNTING_STATISTICS, WindowFeature
from tabseq.features.windows import JoinedWindows, WindowRecurrence, encode_filter_value
from tabseq.io.columns import LOG_NAME_COLUMN
from tabseq.io.durations import Duration
from tabseq.io.events import Logs
from tabseq.io.frames import Frame, append_nullable_columns, wrap_frame
from tabseq.io.list_arguments import list_values
from tabseq.persistence.spec import Spec
from tabseq.sequences.blocks import FEATURES, WINDOWS
from tabseq.sequences.column_gathering import ColumnGatherer
from tabseq.sequences.cutoffs import Cutoff, reads_full_history
from tabseq.sequences.recurrence import Recurrence
from tabseq.sequences.related_data import read_histories
from tabseq.sequences.training_data import TrainingData
from tabseq.settings import Training


class WindowFeatures(FeatureTransformer[None]):
    """Adds aggregates of the events in `[cutoff - window, cutoff)` to X. They equal SQL's, nulls included.

    Args:
        events: The log, or a dict of logs by name.
        cutoff: A column of X, or one time for all rows. A window holds the events that happened in it, and were known
            strictly before the cutoff.
        windows: The durations of the windows.
        features: Items such as "count", "distinct(product)" or "sum(amount) where kind=refund over 30d", or names such
            as "amount_sum_30d". One without a window gets each of `windows`. The default is the event count, each
            number's sum, mean, min, max and std, and each category's distinct count.
        prefix: Starts the name of each new column.
        ray_workers: Compute on this many workers of the running Ray cluster.
    """

    spec_type = "window_features"
    has_scores = False
    width = None

    features_: list[WindowFeature]

    def __init__(
        self,
        events: Logs,
        *,
        cutoff: Cutoff,
        windows: Sequence[Duration] | Duration = ("7d", "30d", "90d"),
        features: Sequence[str] | str | None = None,
        prefix: str = "window_",
        ray_workers: int | None = None,
    ) -> None:
        self.events = events
        self.cutoff = cutoff
        self.windows = windows
        self.features = features
        self.prefix = prefix
        self.ray_workers = ray_workers

    def _fit_blocks(
        self, X: Frame, y: ArrayLike | None, sample_weight: ArrayLike | None, groups: ArrayLike | None
    ) -> TrainingData:
        self._check_cutoff()
        planner = WindowPlanner(self.windows, self._parse_requests())
        data = read_histories(
            self.events,
            X,
            self.cutoff,
            labels=None,
            training=Training(),
            read_all_static=False,
            requires_events=False,
            choose_columns=planner.choose_columns,
        )
        self.features_ = planner.list_features(data.preprocessor.schema.time_type)
        self.histories_ = [FittedHistory(preprocessor, network=None) for preprocessor in data.preprocessors]
        self._start_training_record(X, data)
        self._warn_of_absent_values(data)
        return data

    def _check_cutoff(self) -> None:
        if reads_full_history(self.cutoff):
            raise InputError(
                f"cutoff={self.cutoff!r} gives the windows no end. Pass a column of X, or one time (--cutoff)."
            )

    def _parse_requests(self) -> list[WindowRequest] | None:
        if self.features is None:
            return None
        requests = [parse_request(text, self.prefix) for text in list_values(self.features)]
        if not requests:
            raise InputError(f"features={self.features!r} selects 0 features. {SYNTAX_HINT}")
        return list(dict.fromkeys(requests))

    def _warn_of_absent_values(self, data: TrainingData) -> None:
        """A misspelled value would give counts of zero. It is no error, as a value may be absent from one period."""
        datasets = [data.dataset, *(related.dataset for related in data.related)]
        filters = dict.fromkeys((feature.filter_column, feature.filter_value) for feature in self.features_)
        for history, dataset in zip(self.histories_, datasets, strict=True):
            names = history.schema.raw_names
            for name, value in filters:
                if name not in names or (name == LOG_NAME_COLUMN and len(history.preprocessor.logs) > 1):
                    continue
                if encode_filter_value(value) not in dataset.steps.raw_values[:, names.index(name)]:
                    emit_warning(
                        f"features= has 'where {name}={value}', but no event that the fit reads has the value "
                        f"{value!r}. Check its spelling and letter case."
                    )

    def _find_output_columns(self, history: FittedHistory[None]) -> np.ndarray:
        return np.flatnonzero([feature.log in history.preprocessor.logs for feature in self.features_])

    def _create_history_recurrence(self, history: FittedHistory[None]) -> WindowRecurrence:
        features = [self.features_[index] for index in self._find_output_columns(history)]
        return WindowRecurrence(features, history.schema)

    def create_block_recurrence(self) -> JoinedWindows:
        self._check_cutoff()
        first = self._create_history_recurrence(self.get_first_history())
        return JoinedWindows(first, [self._find_output_columns(history) for history in self.histories_])

    def create_related_recurrences(self) -> list[Recurrence]:
        return [self._create_history_recurrence(history) for history in self.histories_[1:]]

    def _list_block_columns(self) -> dict[str, list[str]]:
        return {WINDOWS: [feature.name for feature in self.features_]}

    def _get_feature_dtype(self) -> str:
        return "float64"

    def compute_output(self, X: Frame, data: TrainingData | None = None) -> np.ndarray:
        recurrence = self.create_recurrence()
        gatherer = ColumnGatherer(FEATURES, len(wrap_frame(X, "X")), recurrence.width)
        if data and not self.ray_workers:
            gatherer.run_recurrence(self.attach_related_outputs(data), recurrence)
        else:
            gatherer.add_outputs(self._iterate_outputs(X, recurrence, data))
        return gatherer.restore_order()

    def append_features(self, X: Frame, features: np.ndarray) -> Frame:
        is_integer = np.array([feature.statistic in COUNTING_STATISTICS for feature in self.features_])
        return append_nullable_columns(X, self.list_feature_names(), features, is_integer)

    def _write_fitted_spec(self) -> Spec:
        return super()._write_fitted_spec() | {"window_features": [feature.to_spec() for feature in self.features_]}

    def _read_fitted_spec(self, spec: Spec) -> None:
        super()._read_fitted_spec(spec)
        self.features_ = [WindowFeature.from_spec(feature) for feature in spec["window_features"]]

    def _read_network(self, spec: Spec) -> None:
        return None
