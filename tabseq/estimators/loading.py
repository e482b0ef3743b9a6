"""Opens a saved model."""

import importlib
import os
from typing import Any

from tabseq.errors import InputError
from tabseq.estimators.base import Estimator, LogsOrSources
from tabseq.estimators.row_estimator import RowEstimator
from tabseq.forking import make_fork_safe
from tabseq.persistence.archive import STREAM_STATE, open_archive
from tabseq.sequences.cutoffs import SavedCutoff, may_be_fixed_cutoff

# By spec type, which also names the module. Modules are imported on demand, so that lag features load no torch.
ESTIMATOR_CLASSES = {
    "classifier": "SequenceClassifier",
    "detector": "AnomalyDetector",
    "encoder": "SequenceEncoder",
    "forecaster": "Forecaster",
    "imputer": "SequenceImputer",
    "lag_features": "LagFeatures",
    "regressor": "SequenceRegressor",
    "window_features": "WindowFeatures",
}


@make_fork_safe
def load(path: str | os.PathLike, events: LogsOrSources | None = None) -> Any:
    """Open a saved model.

    Args:
        path: A file written by a model's `save`.
        events: The log to read from now on: an `Events`, or only its source, to be read as the fitted one was. For
            a model of several logs, a dict of either. An `Events` inherits the arguments that it omits, such as
            `known_at`, and is refused if it contradicts the fit.
    """
    with open_archive(path) as spec:
        model = None if spec["type"] == STREAM_STATE else import_estimator(spec["type"]).from_spec(spec)
    if model is None:
        raise InputError(f"{os.fspath(path)!r} holds a stream's state. Open it with tabseq.Stream.load(path, model).")
    if events is not None:
        model.events = model.resolve_events(events)
    if isinstance(model, RowEstimator) and may_be_fixed_cutoff(model.cutoff):
        model.cutoff = SavedCutoff(model.cutoff, model.get_first_history().preprocessor.log_extent)
    return model


def import_estimator(spec_type: str) -> type[Estimator]:
    class_name = ESTIMATOR_CLASSES[spec_type]
    return getattr(importlib.import_module(f"tabseq.estimators.{spec_type}"), class_name)
