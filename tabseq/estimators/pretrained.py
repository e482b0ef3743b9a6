"""The parameter `pretrained=`: a fitted `SequenceEncoder` whose schema and weights a fit starts from."""

import copy
import os
from dataclasses import replace
from itertools import chain
from typing import Any

from tabseq.errors import InputError
from tabseq.estimators.constant_parameter import ConstantParameterEstimator
from tabseq.estimators.history import FittedHistory
from tabseq.estimators.loading import import_estimator, load
from tabseq.estimators.row_estimator import RowEstimator
from tabseq.io.events import Logs, get_named_logs
from tabseq.nn.models.self_supervised import SelfSupervisedEncoder
from tabseq.persistence.spec import HasSpec, Spec
from tabseq.sequences.preprocessor import describe_logs
from tabseq.settings import Network

type Pretrained = RowEstimator[SelfSupervisedEncoder] | str | os.PathLike


def copy_pretrained(pretrained: Pretrained) -> RowEstimator[SelfSupervisedEncoder]:
    """Later fits of the original don't change the copy. It holds neither a log nor an earlier `pretrained`."""
    encoder: Any = load(pretrained) if isinstance(pretrained, str | os.PathLike) else copy.copy(pretrained)
    if getattr(encoder, "spec_type", None) != "encoder":
        raise InputError(
            f"pretrained= must be a fitted SequenceEncoder or its path, but is a {type(encoder).__name__}."
        )
    if not encoder.__sklearn_is_fitted__():
        raise InputError("pretrained= is a SequenceEncoder that is not fitted. Call its fit first.")
    logs = {name: log for history in encoder.histories_ for name, log in history.preprocessor.logs.items()}
    encoder.__dict__.update(events=logs.get("", logs), pretrained=None, _pretrained_copy=None)
    return encoder


def check_architecture(network: Network | None, pretrained_network: Network) -> None:
    """A `network` that is not the default must agree with the weights that it is to start from."""
    if network is None:
        return
    settings = vars(replace(network, dropout=pretrained_network.dropout))
    for name, value in settings.items():
        if value not in (getattr(pretrained_network, name), getattr(Network(), name)):
            raise InputError(
                f"network has {name}={value!r}, but pretrained= has {name}={getattr(pretrained_network, name)!r}. "
                "Leave network= out, or pretrain with it."
            )


def _check_log_names(events: Logs, pretrained_histories: list[FittedHistory[SelfSupervisedEncoder]]) -> None:
    """A fit would otherwise derive the histories that `events` omits from those of the same table."""
    expected_names = [list(history.preprocessor.logs) for history in pretrained_histories]
    names = list(get_named_logs(events))
    if len(expected_names) > 1 and sorted(names) != sorted(chain.from_iterable(expected_names)):
        raise InputError(
            f"pretrained= has the histories {expected_names}, but events= holds {describe_logs(names)}. "
            "Pass the same logs, with the same keys."
        )


class PretrainableEstimator[NetworkType: HasSpec | None](ConstantParameterEstimator[NetworkType]):
    constant_parameter = "pretrained"

    pretrained: Pretrained | None
    _pretrained_copy: RowEstimator[SelfSupervisedEncoder] | None = None  # as it was at the fit, to be saved

    def open_pretrained(self, network: Network | None) -> list[FittedHistory[SelfSupervisedEncoder]]:
        """Its histories; none without `pretrained`. `network` is the estimator's own."""
        self._pretrained_copy = None
        if self.pretrained is None:
            return []
        self._pretrained_copy = copy_pretrained(self.pretrained)
        histories = self._pretrained_copy.histories_
        _check_log_names(self.events, histories)
        check_architecture(network, histories[0].network.network)
        return histories

    def write_parameters_spec(self) -> Spec:
        pretrained = self._pretrained_copy or self.pretrained
        spec = None if pretrained is None else copy_pretrained(pretrained).to_spec()
        return super().write_parameters_spec() | {"pretrained": spec}

    @classmethod
    def read_parameters_spec(cls, spec: Spec) -> dict[str, object]:
        encoder = spec["pretrained"] and import_estimator("encoder").from_spec(spec["pretrained"])
        return super().read_parameters_spec(spec) | {"pretrained": encoder}
