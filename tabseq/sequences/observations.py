"""One column's observed values in the steps of entire histories, and each step's distance to them."""

import numpy as np

from tabseq.io.columns import Column
from tabseq.io.types import Role
from tabseq.preprocess.domains import Observations
from tabseq.preprocess.schema import Schema
from tabseq.sequences.steps import Steps


def collect_observations(steps: Steps, schema: Schema, column: Column) -> Observations:
    """Tied events keep their own numbers, since the mean of valid values need not be valid."""
    if column.role == Role.NUMBER:
        step_indices, values = _collect_numbers(steps, schema.number_names.index(column.name))
    else:
        index = schema.category_names.index(column.name)
        step_indices, entries = _expand_ranges(steps.bags[:, index : index + 2])
        values = (steps.codes[entries] - schema.code_offsets[index]).astype(np.float64)
    return Observations(values, step_indices, steps.entity[step_indices], steps.time[step_indices])


def _collect_numbers(steps: Steps, index: int) -> tuple[np.ndarray, np.ndarray]:
    """The step and the value of each event that has the number at `index`."""
    step_indices = np.flatnonzero(~np.isnan(steps.values[:, index]))
    is_tied = steps.event_counts[step_indices] > 1
    single_steps = step_indices[~is_tied]
    tied_steps = step_indices[is_tied]
    range_indices, cells = _expand_ranges(steps.tied_ranges[tied_steps])
    is_selected = steps.tied_columns[cells] == index
    event_steps = np.append(single_steps, tied_steps[range_indices[is_selected]])
    values = np.append(steps.values[single_steps, index], steps.tied_values[cells[is_selected]])
    order = np.argsort(event_steps, kind="stable")
    return event_steps[order], values[order]


def _expand_ranges(ranges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each integer in the (start, end) rows of `ranges`: the index of its row, and the integer."""
    lengths = ranges[:, 1] - ranges[:, 0]
    rows = np.repeat(np.arange(len(ranges)), lengths)
    return rows, np.arange(len(rows)) + (ranges[:, 1] - lengths.cumsum())[rows]


def measure_distances(steps: Steps, target_steps: np.ndarray, causal: bool) -> np.ndarray:
    """Per step, the time to the nearest of `target_steps` in its history; infinite if there is none.

    `target_steps` is sorted. With `causal`, later steps don't count.
    """
    distances = np.full(len(steps), np.inf)
    if not len(target_steps):
        return distances
    previous_indices = np.bincount(target_steps, minlength=len(steps)).cumsum() - 1
    for indices in [previous_indices] if causal else [previous_indices, previous_indices + 1]:
        neighbors = target_steps.take(indices, mode="clip")
        is_valid = (indices >= 0) & (steps.entity[neighbors] == steps.entity)
        np.minimum(distances, np.abs(steps.time - steps.time[neighbors]), out=distances, where=is_valid)
    return distances


def count_in_histories(steps: Steps, target_steps: np.ndarray, causal: bool) -> np.ndarray:
    """Per step, how many of `target_steps` are in its history; with `causal`, up to and including that step."""
    entity_counts = np.bincount(steps.entity[target_steps], minlength=steps.entity.max(initial=0) + 1)
    if not causal:
        return entity_counts[steps.entity]
    earlier_entity_counts = entity_counts.cumsum() - entity_counts
    return np.bincount(target_steps, minlength=len(steps)).cumsum() - earlier_entity_counts[steps.entity]


def mark_histories(steps: Steps, target_steps: np.ndarray, causal: bool) -> np.ndarray:
    """Whether `count_in_histories` is positive."""
    return count_in_histories(steps, target_steps, causal) > 0
