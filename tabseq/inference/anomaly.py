"""A fitted anomaly network as a recurrence that has an output for each event."""

from dataclasses import dataclass

import numpy as np
import torch

from tabseq.inference.anomaly_adaptation import ErrorAdaptation
from tabseq.inference.anomaly_rules import AnomalyRules
from tabseq.inference.state import convert_state, read_state, write_state
from tabseq.jit import compile_kernel
from tabseq.nn.batch import Batch
from tabseq.nn.models.anomaly import VALUE_CHANGED, AnomalyNet, EventTargets
from tabseq.preprocess.baselines import STATE_WIDTH, Baselines
from tabseq.preprocess.local_scaling import LocalScaler
from tabseq.preprocess.schema import Schema
from tabseq.sequences.blocks import Blocks
from tabseq.sequences.recurrence import Chunk, State
from tabseq.training.local_values import write_local_values
from tabseq.training.tensors import create_batch, to_tensor

SURPRISE = "surprise"  # the block of raw outputs, each of which has a scale of its own
REPEAT_RUNS_STATE = "repeat_runs"
BASELINE_STATE = "baselines"  # followed by a dot and the index of the value
EVENT_COUNT_STATE = "usual_event_count"
ADAPTATION_STATE = "adaptation"
MIN_TYPICAL_SURPRISE = 0.25  # of a category or gap, in nats; a predictable one has a mean near zero


@dataclass(frozen=True)
class StepAnomalyRecurrence:
    """Gives each event the outputs of its step's means and modes, as a model of format 2 does.

    The outputs are the surprise of each value's run of repeats, of each value, of each category, and of the gap.
    """

    schema: Schema
    network: AnomalyNet
    run_allowance: float  # in nats, subtracted from the surprise of each repeat
    device: torch.device

    @property
    def block_widths(self) -> dict[str, int]:
        return {SURPRISE: len(self.list_source_columns(""))}

    def list_source_columns(self, time_column: str) -> list[str]:
        """For each output, the log's column that it is about."""
        value_columns = self.schema.number_names + self.schema.summed_names
        return [*value_columns, *value_columns, *self.schema.category_names, time_column]

    def create_state(self, history_count: int) -> State:
        state = convert_state(0, self.network.to(self.device).create_state(history_count))
        state[REPEAT_RUNS_STATE] = np.zeros((history_count, len(self.schema.value_names)))
        return state

    def advance_state(self, chunk: Chunk, state: State) -> Blocks:
        repeat_surprises, surprises = self._run_network(chunk, self._create_batch(chunk), state)
        outputs = np.hstack([self._score_runs(chunk, repeat_surprises, state), np.abs(surprises)])
        return {SURPRISE: outputs[chunk.steps.list_event_steps()]}

    def _create_batch(self, chunk: Chunk) -> Batch:
        return create_batch(self.schema, chunk.steps.reduce_bags_to_modes(), chunk.offsets, self.device)

    @torch.no_grad()
    def _run_network(
        self, chunk: Chunk, batch: Batch, state: State, events: EventTargets | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `repeat_surprise` and the `surprise` of `StepLikelihood`."""
        initial_state = read_state(state, 0, self.network.create_state(0).keys(), chunk.slots, self.device)
        likelihood, final_state = self.network(batch, initial_state, events=events)
        write_state(state, 0, final_state, chunk.slots)
        return likelihood.repeat_surprise.cpu().numpy(), likelihood.surprise.cpu().numpy()

    def _score_runs(self, chunk: Chunk, repeat_surprises: np.ndarray, state: State) -> np.ndarray:
        run_totals = state[REPEAT_RUNS_STATE]
        return _accumulate_repeats(repeat_surprises, chunk.offsets, chunk.slots, self.run_allowance, run_totals)


@dataclass(frozen=True)
class EventAnomalyRecurrence(StepAnomalyRecurrence):
    """Scores each event's own values and categories. One more output is the surprise of its step's event count.

    A value's output is signed, and an output is NaN where the network has nothing to score.
    """

    scaler: LocalScaler
    rules: AnomalyRules

    def list_source_columns(self, time_column: str) -> list[str]:
        return [*super().list_source_columns(time_column), time_column]

    def mark_score_outputs(self) -> np.ndarray:
        """A mask of the outputs that are already minus the log of a probability."""
        is_score = np.zeros(self.block_widths[SURPRISE], bool)
        value_count = len(self.scaler.columns)
        is_score[value_count : 2 * value_count] = [not column.scale for column in self.scaler.columns]
        return is_score

    def fit_adaptation(self, outputs: np.ndarray) -> ErrorAdaptation:
        """Only the network's errors are adapted. `outputs` are this recurrence's, on the training log."""
        value_count = len(self.scaler.columns)
        is_signed = np.zeros(outputs.shape[1], bool)
        is_signed[value_count : 2 * value_count] = [bool(column.scale) for column in self.scaler.columns]
        min_typical_errors = np.where(is_signed, 0, np.nan)
        min_typical_errors[2 * value_count : -1] = MIN_TYPICAL_SURPRISE
        return ErrorAdaptation.fit(outputs, min_typical_errors, is_signed)

    def create_state(self, history_count: int) -> State:
        state = super().create_state(history_count) | {EVENT_COUNT_STATE: np.zeros(history_count)}
        for column in self.scaler.columns:
            state[f"{BASELINE_STATE}.{column.value_index}"] = np.zeros((history_count, STATE_WIDTH))
        return state

    def advance_state(self, chunk: Chunk, state: State) -> Blocks:
        steps = chunk.steps
        event_steps = steps.list_event_steps()
        values = steps.expand_event_values(len(self.schema.number_names))
        codes = steps.event_codes[steps.event_range].astype(np.int64)
        batch = self._create_batch(chunk)
        scaled = self._scale_values(chunk, batch, values, event_steps, state)
        events = EventTargets(*(to_tensor(array, self.device) for array in (event_steps, scaled, codes)))
        repeat_surprises, surprises = self._run_network(chunk, batch, state, events)

        self._exempt_usual_repeats(chunk, repeat_surprises)
        self._apply_value_rules(values, scaled, surprises)
        self._apply_category_rules(codes, surprises[:, len(self.scaler.columns) : -1])
        surprises[np.column_stack([np.isnan(values), codes < 0, np.isnan(steps.gap[event_steps])])] = np.nan
        run_surprises = self._score_runs(chunk, repeat_surprises, state)
        burst_surprises = self.rules.score_bursts(steps.event_counts, chunk.step_slots, state[EVENT_COUNT_STATE])
        outputs = [run_surprises[event_steps], surprises, burst_surprises[event_steps, None]]
        return {SURPRISE: np.hstack(outputs, dtype=np.float32)}

    def _scale_values(
        self, chunk: Chunk, batch: Batch, values: np.ndarray, event_steps: np.ndarray, state: State
    ) -> np.ndarray:
        """Advance the baselines, rescale `batch` in place, and return the events' `values` against the prior ones."""
        scaled = np.empty(values.shape, np.float32)
        step_slots = chunk.step_slots
        for index, column in enumerate(self.scaler.columns):
            prior, posterior = self.scaler.track_column(
                column, chunk.steps, step_slots, state[f"{BASELINE_STATE}.{index}"]
            )
            write_local_values(batch, self.scaler, column, chunk.steps, posterior)
            event_baselines = Baselines(prior.levels[event_steps], prior.scales[event_steps])
            scaled[:, index] = self.scaler.scale_values(values[:, index], event_baselines, self.rules.value_limit)
        return scaled

    def _exempt_usual_repeats(self, chunk: Chunk, repeat_surprises: np.ndarray) -> None:
        """A value that nearly always repeats is not stuck, however little the network was trained."""
        for index, column in enumerate(self.scaler.columns):
            if column.is_persistent or not column.scale:
                repeat_surprises[:, index] = VALUE_CHANGED
            elif column.is_sparse:
                is_usual = self.scaler.mark_center_values(column, chunk.steps.values[:, index])
                repeat_surprises[is_usual, index] = VALUE_CHANGED

    def _apply_value_rules(self, values: np.ndarray, scaled: np.ndarray, surprises: np.ndarray) -> None:
        for index, column in enumerate(self.scaler.columns):
            if not column.scale:
                surprises[:, index] = self.rules.score_departures(column, values[:, index], scaled[:, index])
            if column.is_sparse:  # the network's distribution is that of the other values
                surprises[self.scaler.mark_center_values(column, values[:, index]), index] = np.nan

    def _apply_category_rules(self, codes: np.ndarray, surprises: np.ndarray) -> None:
        is_rare = codes == self.schema.code_offsets[:-1]
        np.copyto(surprises, surprises.clip(self.rules.rare_surprises, self.rules.max_rare_surprises), where=is_rare)


@dataclass(frozen=True)
class AdaptiveAnomalyRecurrence(EventAnomalyRecurrence):
    """Measures each event's errors against its entity's recent ones. The outputs are nonnegative."""

    adaptation: ErrorAdaptation

    def create_state(self, history_count: int) -> State:
        return super().create_state(history_count) | {ADAPTATION_STATE: self.adaptation.create_state(history_count)}

    def advance_state(self, chunk: Chunk, state: State) -> Blocks:
        errors = super().advance_state(chunk, state)[SURPRISE]
        states = state[ADAPTATION_STATE]
        return {SURPRISE: self.adaptation.adapt_errors(errors, chunk.steps.event_counts, chunk.step_slots, states)}


@compile_kernel()
def _accumulate_repeats(
    repeat_surprises: np.ndarray, offsets: np.ndarray, slots: np.ndarray, allowance: float, run_totals: np.ndarray
) -> np.ndarray:
    """A value that stays the same is as surprising as all its repeats so far, less `allowance` for each.

    Args:
        repeat_surprises: (step, value). NaN where the value is missing, and negative where it changed.
        run_totals: (slot, value). It is updated in place.
    """
    output = np.zeros_like(repeat_surprises)
    for history, slot in enumerate(slots):
        for step in range(offsets[history], offsets[history + 1]):
            for column in range(repeat_surprises.shape[1]):
                surprise = repeat_surprises[step, column]
                if np.isnan(surprise):
                    continue
                if surprise < 0:
                    run_totals[slot, column] = 0
                else:
                    run_totals[slot, column] = max(run_totals[slot, column] + surprise - allowance, 0)
                output[step, column] = run_totals[slot, column]
    return output
