"""Converts steps from NumPy arrays to the tensors that networks read."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from tabseq.io.disk_arrays import concatenate_on_disk
from tabseq.nn.batch import Batch
from tabseq.nn.input_sizes import GridLayout, InputSizes
from tabseq.preprocess.schema import Schema
from tabseq.sequences.steps import Steps

MAX_IN_MEMORY_STEPS = 1 << 16


def to_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    """float64 becomes float32. On the CPU, any other array shares its memory with the result."""
    if array.dtype == np.float64:
        array = array.astype(np.float32)
    return torch.from_numpy(array).to(device)


def describe_inputs(schema: Schema) -> InputSizes:
    """The sizes of the inputs of a network for this schema."""
    return InputSizes(
        value_count=len(schema.value_names),
        calendar_width=2 * len(schema.calendar_periods),  # a sine and a cosine
        cardinalities=[vocabulary.code_count for vocabulary in schema.vocabularies.values()],
        text_columns=[schema.category_names.index(name) for name in schema.text_names],
        grid=_locate_grid(schema),
    )


def _locate_grid(schema: Schema) -> GridLayout | None:
    for column in schema.columns:
        if column.grid_cell:
            return GridLayout(schema.number_names.index(column.name), column.grid_cell.height, column.grid_cell.width)
    return None


def _scale_steps(schema: Schema, steps: Steps) -> dict[str, np.ndarray]:
    return {
        "values": schema.scaler.transform(steps.values),
        "gap": schema.normalize_gaps(steps.gap),
        "calendar": schema.encode_calendar(steps.time),
    }


def _scale_in_parts(schema: Schema, steps: Steps) -> Iterator[dict[str, np.ndarray]]:
    for start in range(0, len(steps), MAX_IN_MEMORY_STEPS):
        yield _scale_steps(schema, steps[start : start + MAX_IN_MEMORY_STEPS])


def _shift_to_zero(indices: np.ndarray, first_index: int) -> np.ndarray:
    return indices - first_index if first_index else indices  # no copy of an entire log's indices


def create_batch(schema: Schema, steps: Steps, offsets: np.ndarray, device: torch.device) -> Batch:
    """`offsets` holds where each history starts. On the CPU, a large batch stays memory-mapped."""
    if len(steps) > MAX_IN_MEMORY_STEPS:
        scaled = concatenate_on_disk(_scale_in_parts(schema, steps))
    else:
        scaled = _scale_steps(schema, steps)
    entries = steps.entry_range
    events = steps.event_range
    return Batch(
        offsets=to_tensor(offsets, device),
        values=to_tensor(scaled["values"], device),
        gap=to_tensor(scaled["gap"], device),
        event_counts=to_tensor(steps.event_counts, device),
        calendar=to_tensor(scaled["calendar"], device),
        bags=to_tensor(_shift_to_zero(steps.bags, entries.start), device),
        codes=to_tensor(steps.codes[entries], device),
        weights=to_tensor(steps.weights[entries], device),
        first_event=to_tensor(_shift_to_zero(steps.first_event, events.start), device),
        text_bytes=to_tensor(steps.text_bytes[events], device),
    )


def create_log_batch(schema: Schema, steps: Steps, device: torch.device) -> Batch:
    """All of a log's steps as one batch, from which windows are taken."""
    return create_batch(schema, steps, np.array([0, len(steps)]), device)


def select_windows(steps: Batch, starts: np.ndarray, lengths: np.ndarray) -> Batch:
    """`Batch.select_windows` for NumPy arrays."""
    device = steps.gap.device
    return steps.select_windows(to_tensor(starts, device), to_tensor(lengths, device), int(lengths.sum()))
