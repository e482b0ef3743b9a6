"""What all estimators share: scikit-learn's contract, atomic fits, and saving."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, TransformerTags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from tabseq.errors import InputError
from tabseq.estimators.atomic import make_atomic
from tabseq.estimators.frame_output import check_output_type, wrap_output
from tabseq.estimators.history import FittedHistory, histories_from_specs
from tabseq.estimators.output_guards import MODEL, check_save_path, list_source_paths
from tabseq.estimators.parameters import parameters_from_spec, parameters_to_spec
from tabseq.forking import make_fork_safe
from tabseq.io.events import Logs, Source, attach_sources
from tabseq.persistence.archive import write_archive
from tabseq.persistence.spec import HasSpec, Spec, hash_spec
from tabseq.sequences.histories import HistoryReader
from tabseq.sequences.training_data import TrainingData
from tabseq.settings import Settings

type LogsOrSources = Logs | Source | Mapping[str, Source]

# Each subclass's methods of these names get these decorators, the first one innermost.
METHOD_DECORATORS = (
    (wrap_output, {"transform", "fit_transform"}),
    (make_atomic, {"fit", "fit_transform", "partial_fit", "fit_for_reuse"}),
    (
        make_fork_safe,
        {"fit", "fit_transform", "partial_fit", "transform", "write", "states", "predict", "predict_proba"},
    ),
)


def _is_transformer(estimator: "Estimator") -> bool:
    return hasattr(estimator, "transform")


class Estimator[NetworkType: HasSpec | None](BaseEstimator):
    """`NetworkType` is the class of each history's network."""

    spec_type: ClassVar[str]

    histories_: list[FittedHistory[NetworkType]]
    columns_: list[str]  # of the table that `fit` was given
    events_read_: int
    _previous_fingerprints: Sequence[str] = ()  # which an earlier format gave to the same model
    _training_paths: Sequence[str] = ()  # of the logs that were fitted on in this process; not saved

    def __init_subclass__(cls, **kwargs: object) -> None:
        for decorator, method_names in METHOD_DECORATORS:
            for name in vars(cls).keys() & method_names:
                setattr(cls, name, decorator(vars(cls)[name]))
        super().__init_subclass__(**kwargs)

    def get_only_history(self) -> FittedHistory[NetworkType]:
        """For the estimators and the jobs that take a single key."""
        check_is_fitted(self)
        (history,) = self.histories_
        return history

    def get_first_history(self) -> FittedHistory[NetworkType]:
        """Its key assigns folds, and its preprocessor reads X's static columns."""
        check_is_fitted(self)
        return self.histories_[0]

    def create_reader(self) -> HistoryReader:
        check_is_fitted(self)
        return HistoryReader([history.preprocessor for history in self.histories_])

    def resolve_events(self, events: LogsOrSources | None) -> Logs:
        """`events` as the fitted logs were read. Bare sources get their arguments; None stands for the model's own."""
        return self.create_reader().resolve_events(attach_sources(self._get_own_logs(), events))

    def _get_own_logs(self) -> Logs:
        raise NotImplementedError

    def list_input_paths(self) -> list[str]:
        """The paths of the training logs and of the current ones, which `set_params` or `load` may change."""
        return [*self._training_paths, *list_source_paths(getattr(self, "events", None))]

    def print_message(self, message: str) -> None:
        if getattr(self, "verbose", False):
            print(f"tabseq: {message}", file=sys.stderr)

    def _record_training_data(self, data: TrainingData, paths: Sequence[str]) -> None:
        self._previous_fingerprints = ()
        self._training_paths = paths
        self.events_read_ = data.dataset.event_count
        if not data.is_complete:
            self.print_message(
                f"training reads the {self.events_read_:,} events of {data.dataset.rows.entity_count:,} of the "
                f"{data.rows.entity_count:,} entities. Training(max_steps=) raises that."
            )

    # scikit-learn's contract

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "histories_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.categorical = True
        tags.input_tags.string = True
        if _is_transformer(self):
            tags.transformer_tags = TransformerTags(preserves_dtype=[])
        return tags

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The column names of the table that `fit` was given: X, or the log for an estimator without X."""
        check_is_fitted(self)  # NotFittedError is an AttributeError, as `hasattr` requires
        return np.array(self.columns_, object)

    @property
    def n_features_in_(self) -> int:
        return len(self.feature_names_in_)

    def _list_output_columns(self) -> list[str]:
        raise NotImplementedError

    @available_if(_is_transformer)
    def get_feature_names_out(self, input_features: Sequence[str] | np.ndarray | None = None) -> np.ndarray:
        """Return the column names of `transform`'s output for a table with the columns `feature_names_in_`."""
        expected_names = self.feature_names_in_.tolist()
        if input_features is not None and [str(name) for name in input_features] != expected_names:
            raise InputError(
                f"input_features is not equal to feature_names_in_: got {list(input_features)}, expected "
                f"{expected_names}. Pass those names, or None."
            )
        return np.array(self._list_output_columns(), object)

    @available_if(_is_transformer)
    def set_output(self, *, transform: str | None = None) -> Self:
        """Select the frame type of `transform` and `fit_transform`: "pandas", "polars", or "default" for the input's.

        None leaves the selection unchanged.
        """
        if transform is not None:
            check_output_type(transform)
            self._sklearn_output_config = {"transform": transform}  # the attribute that `sklearn.clone` copies
        return self

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = super().get_params(deep)
        for name, value in params.copy().items():
            if deep and isinstance(value, Settings):
                params |= {f"{name}__{setting}": setting_value for setting, setting_value in vars(value).items()}
        return params

    def set_params(self, **params: Any) -> Self:
        for key in list(params):
            name, _, setting = key.partition("__")
            settings = params.get(name, getattr(self, name, None))
            if setting and isinstance(settings, Settings):
                params[name] = settings.replace_values(**{setting: params.pop(key)})
        return super().set_params(**params)

    # Saving

    @make_fork_safe
    def save(self, path: str | os.PathLike) -> None:
        """Write the fitted model to one file, which holds no events. Open it with `tabseq.load`."""
        check_is_fitted(self)
        check_save_path(path, MODEL, self.list_input_paths())
        write_archive(self.to_spec(), path)

    def compute_fingerprint(self) -> str:
        """A hash of all that the model has learned. Saving and loading leave it unchanged."""
        return hash_spec({"type": self.spec_type, "fitted": self._write_fitted_spec()})

    def matches_fingerprint(self, fingerprint: str) -> bool:
        return fingerprint in self._previous_fingerprints or fingerprint == self.compute_fingerprint()

    def to_spec(self) -> Spec:
        return {
            "type": self.spec_type,
            "fitted": self._write_fitted_spec(),
            "parameters": self.write_parameters_spec(),
            "training_record": self._write_training_record(),
            "previous_fingerprints": list(self._previous_fingerprints),
        }

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        estimator = cls(**cls.read_parameters_spec(spec["parameters"]))
        estimator._restore_spec(spec)
        return estimator

    def write_parameters_spec(self) -> Spec:
        return parameters_to_spec(self.get_params(deep=False))

    @classmethod
    def read_parameters_spec(cls, spec: Spec) -> dict[str, object]:
        return parameters_from_spec(spec)

    def _restore_spec(self, spec: Spec) -> None:
        self._previous_fingerprints = spec["previous_fingerprints"]
        self._read_fitted_spec(spec["fitted"])
        self._read_training_record(spec["training_record"])

    def _write_fitted_spec(self) -> Spec:
        """All that shapes an output, besides the parameters. Subclasses extend it."""
        return {"histories": [history.to_spec() for history in self.histories_]}

    def _read_fitted_spec(self, spec: Spec) -> None:
        self.histories_ = histories_from_specs(spec["histories"], self._read_network)

    def _read_network(self, spec: Spec) -> NetworkType:
        raise NotImplementedError

    def _write_training_record(self) -> Spec:
        """What is known about the fit, but shapes no output. Subclasses extend it."""
        return {"input_columns": self.columns_, "events_read": self.events_read_}

    def _read_training_record(self, spec: Spec) -> None:
        self.columns_ = spec["input_columns"]
        self.events_read_ = spec["events_read"]
