"""Turn logs of time-stamped events into features for table models."""

import importlib
from typing import TYPE_CHECKING, Any

from tabseq.version import __version__ as __version__

# Each name's module is imported on first use, so `import tabseq` costs nothing and loads no torch.
EXPORTS = {
    "AnomalyDetector": "tabseq.estimators.detector",
    "Events": "tabseq.io.events",
    "FULL_HISTORY": "tabseq.sequences.cutoffs",
    "Forecaster": "tabseq.estimators.forecaster",
    "ImputationRule": "tabseq.preprocess.imputation_rules",
    "InputError": "tabseq.errors",
    "LagFeatures": "tabseq.estimators.lag_features",
    "Network": "tabseq.settings",
    "SequenceClassifier": "tabseq.estimators.classifier",
    "SequenceEncoder": "tabseq.estimators.encoder",
    "SequenceImputer": "tabseq.estimators.imputer",
    "SequenceRegressor": "tabseq.estimators.regressor",
    "SparseLogWarning": "tabseq.errors",
    "Stream": "tabseq.serving.stream",
    "TabseqWarning": "tabseq.errors",
    "Training": "tabseq.settings",
    "WindowFeatures": "tabseq.estimators.window_features",
    "compare": "tabseq.evaluation.comparison",
    "drift": "tabseq.evaluation.drift",
    "export": "tabseq.serving.onnx_export",
    "load": "tabseq.estimators.loading",
    "make_events": "tabseq.datasets",
    "make_rows": "tabseq.labeling.rows",
    "report": "tabseq.reporting.report",
    "resample_events": "tabseq.resampling.resampler",
    "run_backtest": "tabseq.evaluation.backtest",
    "tune": "tabseq.evaluation.tuning",
}
__all__ = list(EXPORTS)

if TYPE_CHECKING:
    from tabseq.datasets import make_events as make_events
    from tabseq.errors import InputError as InputError
    from tabseq.errors import SparseLogWarning as SparseLogWarning
    from tabseq.errors import TabseqWarning as TabseqWarning
    from tabseq.estimators.classifier import SequenceClassifier as SequenceClassifier
    from tabseq.estimators.detector import AnomalyDetector as AnomalyDetector
    from tabseq.estimators.encoder import SequenceEncoder as SequenceEncoder
    from tabseq.estimators.forecaster import Forecaster as Forecaster
    from tabseq.estimators.imputer import SequenceImputer as SequenceImputer
    from tabseq.estimators.lag_features import LagFeatures as LagFeatures
    from tabseq.estimators.loading import load as load
    from tabseq.estimators.regressor import SequenceRegressor as SequenceRegressor
    from tabseq.estimators.window_features import WindowFeatures as WindowFeatures
    from tabseq.evaluation.backtest import run_backtest as run_backtest
    from tabseq.evaluation.comparison import compare as compare
    from tabseq.evaluation.drift import drift as drift
    from tabseq.evaluation.tuning import tune as tune
    from tabseq.io.events import Events as Events
    from tabseq.labeling.rows import make_rows as make_rows
    from tabseq.preprocess.imputation_rules import ImputationRule as ImputationRule
    from tabseq.reporting.report import report as report
    from tabseq.resampling.resampler import resample_events as resample_events
    from tabseq.sequences.cutoffs import FULL_HISTORY as FULL_HISTORY
    from tabseq.serving.onnx_export import export as export
    from tabseq.serving.stream import Stream as Stream
    from tabseq.settings import Network as Network
    from tabseq.settings import Training as Training


def __getattr__(name: str) -> Any:
    if name not in EXPORTS:
        raise AttributeError(f"module 'tabseq' has no attribute {name!r}")
    return getattr(importlib.import_module(EXPORTS[name]), name)


def __dir__() -> list[str]:
    return __all__
