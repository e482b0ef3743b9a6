"""The five networks that are trained and saved. Each is a backbone with heads for one objective."""

from tabseq.nn.models.anomaly import AnomalyNet
from tabseq.nn.models.base import Net
from tabseq.nn.models.forecast import ForecastNet
from tabseq.nn.models.imputation import ImputationNet
from tabseq.nn.models.self_supervised import SelfSupervisedEncoder
from tabseq.nn.models.supervised import SupervisedNet

__all__ = ["AnomalyNet", "ForecastNet", "ImputationNet", "Net", "SelfSupervisedEncoder", "SupervisedNet"]
