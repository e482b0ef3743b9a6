"""Leave-one-out effects of the last steps of a row's history on its prediction."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tabseq.preprocess.target import Target
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.sequences.recurrence import ExistingState, Recurrence, State, run_recurrence
from tabseq.sequences.rows import Rows
from tabseq.sequences.steps import Steps

MAX_EXPLAINED_STEPS = 40


class StepEffects(NamedTuple):
    steps: Steps
    effects: np.ndarray  # per step, the prediction with it minus the prediction without it


def compute_step_effects(
    recurrence: Recurrence, score_block: str, target: Target, dataset: PointInTimeDataset, row_index: int
) -> StepEffects:
    """With more than two classes, the effects are on the probability of the predicted class.

    Args:
        score_block: The name of the block of `recurrence` that holds the raw scores.
        row_index: An index into `dataset.rows`.
    """
    start = dataset.starts[row_index]
    end = dataset.ends[row_index]
    first_explained = max(start, end - MAX_EXPLAINED_STEPS)
    prefix = dataset.steps[start:first_explained]
    explained = dataset.steps[first_explained:end]

    # Each variant of the history is an entity of its own, and they all continue from the state after the prefix.
    variants = _make_leave_one_out_variants(explained, previous_time=prefix.time[-1] if len(prefix) else np.nan)
    prefix_state = _compute_final_state(recurrence, prefix, dataset.rows)
    state = {name: array.repeat(len(variants), axis=0) for name, array in prefix_state.items()}
    rows = _repeat_row(dataset.rows, row_index, len(variants))
    outputs = run_recurrence(variants, rows, recurrence, ExistingState(state, np.arange(len(variants))))
    scores = np.vstack([blocks[score_block] for _, blocks in outputs], dtype=np.float64)

    predictions = target.apply_link(scores)
    predicted_output = predictions[-1].argmax()
    return StepEffects(explained, predictions[-1, predicted_output] - predictions[:-1, predicted_output])


def _make_leave_one_out_variants(steps: Steps, previous_time: float) -> list[Steps]:
    """Variant `i` belongs to entity `i` and lacks step `i`, so the last variant is complete.

    Each is a batch of its own, since the bags of one chunk's steps must be in ascending order.
    """
    variants = []
    for omitted_index in range(len(steps) + 1):
        kept = steps[np.arange(len(steps)) != omitted_index]
        gap = np.diff(kept.time, prepend=previous_time)
        variants.append(replace(kept, entity=np.full(len(kept), omitted_index), gap=gap))
    return variants


def _compute_final_state(recurrence: Recurrence, history: Steps, rows: Rows) -> State:
    """The state after one entity's steps. `rows` supplies only the names and types of the static columns."""
    existing = ExistingState(recurrence.create_state(1), slots=np.zeros(1, np.int64))
    steps = replace(history, entity=np.zeros_like(history.entity))
    list(run_recurrence([steps], rows[:0], recurrence, existing))
    return existing.state


def _repeat_row(rows: Rows, row_index: int, count: int) -> Rows:
    """Each copy is an entity of its own, with the original's hash, so that the same fold scores them all."""
    copies = rows[np.full(count, row_index)]
    return replace(copies, entity=np.arange(count), entity_hashes=rows.entity_hashes[copies.entity])
