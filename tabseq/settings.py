"""The two groups of settings that estimators take."""

import math
import numbers
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

from tabseq.errors import InputError

CELLS = ("gru-d", "gru", "gru-2014", "mgu", "light-gru", "ln-gru", "lstm", "conv-gru")
READOUTS = ("last", "mean", "max", "attention")

_CHOICES: dict[str, tuple] = {"cell": CELLS, "readout": READOUTS, "bidirectional": (False, True)}
_BOUNDS = {"units": (1, 1024), "dropout": (0, 0.95), "folds": (2, 100), "layers": (1, 8), "lookback": (1, 128)}


def _find_violated_rule(name: str, is_integer: bool, value: object) -> str | None:
    if name in _CHOICES:
        return None if value in _CHOICES[name] else f"one of {', '.join(map(repr, _CHOICES[name]))}"
    minimum, maximum = _BOUNDS.get(name, (1 if is_integer else 0, math.inf))
    if isinstance(value, numbers.Integral if is_integer else numbers.Real) and minimum <= float(value) <= maximum:
        return None
    bounds = f"of {minimum} or more" if maximum == math.inf else f"from {minimum} to {maximum}"
    return f"{'an integer' if is_integer else 'a number'} {bounds}"


@dataclass(frozen=True)
class Settings:
    """Immutable, so that one default can serve every estimator. `set_params` swaps in a modified copy."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            rule = _find_violated_rule(field.name, field.type is int, value)
            if rule:
                raise InputError(f"{type(self).__name__}({field.name}={value!r}) must be {rule}.")

    def replace_values(self, **values: Any) -> Self:
        unknown_names = values.keys() - vars(self).keys()
        if unknown_names:
            raise InputError(
                f"{type(self).__name__} has no setting {min(unknown_names)!r}. It has {', '.join(vars(self))}."
            )
        return replace(self, **values)

    def to_spec(self) -> dict[str, Any]:
        """The fields are public, so they are also the spec's."""
        return asdict(self)

    @classmethod
    def from_spec(cls, spec: dict[str, Any]) -> Self:
        return cls(**{field.name: spec[field.name] for field in fields(cls)})


@dataclass(frozen=True)
class Network(Settings):
    """The network's architecture.

    Args:
        units: The width of the recurrent state.
        embedding: The width of each category's embedding. The self-supervised encoder uses twice this.
        dropout: The dropout probability of a head's inputs, and between layers.
        cell: "gru-d", "gru", "gru-2014", "mgu", "light-gru", "ln-gru", "lstm" or "conv-gru".
        layers: How many cells are stacked.
        readout: How the states before a cutoff are pooled: "last", "mean", "max" or "attention".
        bidirectional: Whether a second stack also reads backward from the cutoff.
        lookback: How many steps the backward stack reads.
    """

    units: int = 64
    embedding: int = 16
    dropout: float = 0.15
    cell: str = "gru-d"
    layers: int = 1
    readout: str = "last"
    bidirectional: bool = False
    lookback: int = 16


@dataclass(frozen=True)
class Training(Settings):
    """How each network is trained. Training stops early once the validation loss stops falling.

    Args:
        folds: The number of supervised networks, each of which is trained with one fold of the rows held out.
        epochs: The maximum number of passes over the training rows.
        max_steps: The maximum number of steps that one network reads, over all its epochs.
        window: Longer histories are truncated to windows of about this many steps in training.
        batch: The maximum number of steps and rows in one update. Small logs use fewer.
        learning_rate: AdamW's initial learning rate, which is halved on each plateau.
        weight_decay: AdamW's weight decay.
        patience: How many evaluations of the validation loss may pass without an improvement.
    """

    folds: int = 5
    epochs: int = 30
    max_steps: int = 6_000_000
    window: int = 256
    batch: int = 4096
    learning_rate: float = 0.008
    weight_decay: float = 0.05
    patience: int = 7
