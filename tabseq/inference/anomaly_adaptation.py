"""Discounts the prediction errors that have become usual for an entity, from its earlier steps alone."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from tabseq.jit import compile_kernel
from tabseq.persistence.spec import Spec

# The state of one entity and output, in typical errors. It starts as zeros.
_BIAS = 0  # the moving mean of the signed errors
_EXCESS_SIZE = 1  # the moving mean of the absolute errors, less one
STATE_WIDTH = 2


class AdaptationConfig(NamedTuple):
    """Field names are keys in the spec. Defaults apply to new models only."""

    bias_gain: float = 1 / 16
    bias_tolerance: float = 0.5  # this much of the bias is taken for sampling noise, and not subtracted
    size_gain: float = 1 / 32
    size_tolerance: float = 1.2  # errors are divided by their mean size over this, if that exceeds one
    max_divisor: float = 4.0  # so that a lasting, gross fault stays flagged
    max_update: float = 4.0  # in divisors, so that one anomaly hardly changes the state


@dataclass(frozen=True)
class ErrorAdaptation:
    typical_errors: np.ndarray  # per output, its mean absolute value in training; zero if it is not adapted
    is_signed: np.ndarray  # per output, whether it can have a bias
    config: AdaptationConfig

    @classmethod
    def fit(cls, errors: np.ndarray, min_typical_errors: np.ndarray, is_signed: np.ndarray) -> Self:
        """`errors` is (event, output), and NaN where missing. A NaN in `min_typical_errors` exempts its output."""
        mean_errors = [np.nansum(np.abs(column)) / max(np.isfinite(column).sum(), 1) for column in errors.T]
        return cls(np.nan_to_num(np.maximum(mean_errors, min_typical_errors)), is_signed, AdaptationConfig())

    def create_state(self, history_count: int) -> np.ndarray:
        return np.zeros((history_count, len(self.typical_errors) * STATE_WIDTH))

    def adapt_errors(
        self, errors: np.ndarray, event_counts: np.ndarray, slots: np.ndarray, states: np.ndarray
    ) -> np.ndarray:
        """Nonnegative outputs, which are zero where missing. `states` is updated in place.

        Args:
            event_counts: Per step, its number of rows in `errors`.
            slots: Per step, its entity's row of `states`.
        """
        offsets = np.append(0, event_counts.cumsum()).astype(np.int64)
        outputs = np.nan_to_num(np.abs(errors))
        _adapt_errors(errors, offsets, slots, self.typical_errors, self.is_signed, self.config, states, outputs)
        return outputs

    def to_spec(self) -> Spec:
        return {"typical_errors": self.typical_errors, "is_signed": self.is_signed, "config": self.config._asdict()}

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(spec["typical_errors"], spec["is_signed"], AdaptationConfig(**spec["config"]))


@compile_kernel()
def _adapt_errors(
    errors: np.ndarray,
    offsets: np.ndarray,
    slots: np.ndarray,
    typical_errors: np.ndarray,
    is_signed: np.ndarray,
    config: AdaptationConfig,
    states: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """A step's events all use the state before the step, so their order is irrelevant."""
    adapted_outputs = np.flatnonzero(typical_errors)
    for step, slot in enumerate(slots):
        for output in adapted_outputs:
            bias = states[slot, STATE_WIDTH * output + _BIAS]
            size = states[slot, STATE_WIDTH * output + _EXCESS_SIZE] + 1
            correction = np.sign(bias) * max(abs(bias) - config.bias_tolerance, 0.0)
            divisor = min(max(size / config.size_tolerance, 1.0), config.max_divisor)
            max_update = config.max_update * divisor
            observed_count = 0
            bias_update = 0.0
            size_update = 0.0
            for event in range(offsets[step], offsets[step + 1]):
                error = errors[event, output] / typical_errors[output]
                if np.isnan(error):
                    continue
                residual = min(abs(error - correction), abs(error))  # a return to the prediction is no anomaly
                outputs[event, output] = residual / divisor * typical_errors[output]
                observed_count += 1
                bias_update += min(max(error - bias, -max_update), max_update)
                size_update += min(residual, max_update) - size
            if observed_count == 0:
                continue
            states[slot, STATE_WIDTH * output + _EXCESS_SIZE] += config.size_gain * size_update / observed_count
            if is_signed[output]:
                states[slot, STATE_WIDTH * output + _BIAS] += config.bias_gain * bias_update / observed_count
