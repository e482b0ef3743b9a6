"""Puts an anomaly detector's raw outputs on one scale, and gives the threshold for a false-alarm rate."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tabseq.inference.anomaly_thresholds import fit_thresholds
from tabseq.persistence.spec import Spec
from tabseq.sequences.steps import Steps

DEFAULT_RUN_ALLOWANCE = 0.3  # nats; without it, a long but ordinary run of one value would add up to an alarm
DEFAULT_TAIL_PROBABILITY = 0.01
DEFAULT_FALSE_ALARM_RATES = np.geomspace(1e-6, 1, 241)
MIN_TAIL_START = 1
PRIOR_EXCESS_COUNT = 2  # pseudo-observations, which give a positive scale to an output that never reached its tail
PRIOR_EXCESS_SUM = 0.5
PRIOR_SHAPE_COUNT = 50  # pseudo-observations of an exponential tail
MAX_TAIL_SHAPE = 0.5
MAX_SCORED_CELLS = 1 << 20  # at a time, as `compute_scores` has several float64 temporaries


@dataclass(frozen=True)
class AnomalyCalibration:
    """Models each raw output's upper tail as a generalized Pareto distribution."""

    run_allowance: float  # with which `AnomalyRecurrence` computed the raw outputs
    tail_probability: float
    tail_starts: np.ndarray  # per output, the value that training events exceed with `tail_probability`
    tail_scales: np.ndarray  # per output, of the excess over its start
    tail_shapes: np.ndarray  # per output; zero for an exponential tail
    false_alarm_rates: np.ndarray  # ascending
    thresholds: np.ndarray  # per rate
    step_count: int  # from which the thresholds were estimated

    @classmethod
    def fit(
        cls,
        raw_outputs: np.ndarray,
        is_score: np.ndarray,
        steps: Steps,
        is_validation: np.ndarray,
        run_allowance: float,
    ) -> Self:
        """Fit the tails, and then the thresholds.

        Args:
            raw_outputs: (event of `steps`, output).
            is_score: A mask of the outputs that are left as they are.
            is_validation: A mask of the steps that the network was not trained on.
        """
        tail_starts, tail_scales, tail_shapes = np.array([_fit_tail(column) for column in raw_outputs.T]).T
        calibration = cls(
            run_allowance=run_allowance,
            tail_probability=DEFAULT_TAIL_PROBABILITY,
            tail_starts=np.where(is_score, -np.log(DEFAULT_TAIL_PROBABILITY), tail_starts),
            tail_scales=np.where(is_score, 1, tail_scales),
            tail_shapes=np.where(is_score, 0, tail_shapes),
            false_alarm_rates=DEFAULT_FALSE_ALARM_RATES,
            thresholds=np.empty(0),
            step_count=len(steps),
        )
        scores, _ = calibration.find_highest_scores(raw_outputs)
        event_steps = steps.list_event_steps()
        thresholds = fit_thresholds(
            scores, steps.time[event_steps], is_validation[event_steps], calibration.false_alarm_rates
        )
        return replace(calibration, thresholds=thresholds)

    def compute_scores(self, raw_outputs: np.ndarray) -> np.ndarray:
        """Per event and output, approximately minus the log of the probability of a value at least that high."""
        below_tail = -np.log(self.tail_probability) * np.minimum(raw_outputs / self.tail_starts, 1)
        excess = (raw_outputs - self.tail_starts).clip(0) / self.tail_scales
        np.divide(np.log1p(self.tail_shapes * excess), self.tail_shapes, out=excess, where=self.tail_shapes > 0)
        return below_tail + excess

    def find_highest_scores(self, raw_outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Per event, its highest score and the index of that output."""
        parts = np.array_split(raw_outputs, raw_outputs.size // MAX_SCORED_CELLS + 1)
        maxima = [(scores.max(1), scores.argmax(1)) for scores in map(self.compute_scores, parts)]
        highest_scores, output_indices = map(np.concatenate, zip(*maxima, strict=True))
        return highest_scores, output_indices

    def interpolate_threshold(self, false_alarm_rate: float) -> float:
        """The value that the highest score of a normal event exceeds with probability `false_alarm_rate`."""
        return float(np.interp(np.log(false_alarm_rate), np.log(self.false_alarm_rates), self.thresholds))

    def to_spec(self) -> Spec:
        return {
            "run_allowance": self.run_allowance,
            "tail_probability": self.tail_probability,
            "tail_starts": self.tail_starts,
            "tail_scales": self.tail_scales,
            "tail_shapes": self.tail_shapes,
            "false_alarm_rates": self.false_alarm_rates,
            "thresholds": self.thresholds,
            "step_count": self.step_count,
        }

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(
            run_allowance=spec["run_allowance"],
            tail_probability=spec["tail_probability"],
            tail_starts=spec["tail_starts"],
            tail_scales=spec["tail_scales"],
            tail_shapes=spec["tail_shapes"],
            false_alarm_rates=spec["false_alarm_rates"],
            thresholds=spec["thresholds"],
            step_count=spec["step_count"],
        )


def _fit_tail(outputs: np.ndarray) -> tuple[float, float, float]:
    """The start, scale and shape of one output's tail, by the method of L-moments."""
    start = max(float(np.quantile(outputs, 1 - DEFAULT_TAIL_PROBABILITY)), MIN_TAIL_START)
    excess = np.sort(outputs[outputs > start]).astype(np.float64) - start
    mean_excess = (excess.sum() + PRIOR_EXCESS_SUM) / (len(excess) + PRIOR_EXCESS_COUNT)
    if len(excess) < 2 or excess[0] == excess[-1]:
        return start, mean_excess, 0.0
    l_scale = (excess * np.linspace(-1, 1, len(excess))).mean()
    weight = len(excess) / (len(excess) + PRIOR_SHAPE_COUNT)
    shape = float(np.clip(weight * (2 - excess.mean() / l_scale), 0, MAX_TAIL_SHAPE))
    return start, mean_excess * (1 - shape), shape
