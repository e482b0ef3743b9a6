"""Samples a large log for a fit. Entities are in hash order, so any run of them is a random sample."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from tabseq.io.log_scanner import LogScanner
from tabseq.sequences.rows import Rows
from tabseq.settings import Training

MAX_SCHEMA_SAMPLE_CELLS = 40_000_000
MIN_SAMPLE_STEPS = Training().max_steps
MIN_SAMPLE_ENTITIES = 2000
ENTITY_COUNT_MARGIN = 1.2  # a factor on the estimated number of entities, so that one round usually suffices


def sample_entities(scanner: LogScanner, rows: Rows, training: Training, *, has_labels: bool) -> Rows:
    """The rows of enough entities for all the steps that a network may read. The scanner is restricted to them."""
    required_steps = max(training.max_steps, MIN_SAMPLE_STEPS)
    if scanner.event_count <= required_steps or rows.entity_count <= MIN_SAMPLE_ENTITIES:
        return rows
    window = training.window if has_labels else np.inf
    cumulative_steps = _count_leading_steps(scanner, rows, required_steps, window)
    entity_count = int(np.searchsorted(cumulative_steps, required_steps)) + 1
    sampled_rows = rows.take_entities(min(max(entity_count, MIN_SAMPLE_ENTITIES), len(cumulative_steps)))
    scanner.restrict_to_rows(sampled_rows)
    return sampled_rows


def _count_leading_steps(scanner: LogScanner, rows: Rows, required_steps: int, window: float) -> np.ndarray:
    """Cumulative step counts of the first entities, until they reach `required_steps` or the entities run out.

    Counting only as many entities as should be needed avoids a sort of the entire log. A row contributes at most
    `window` steps, since its label trains only on those.
    """
    entity_count = rows.entity_count
    step_count = scanner.event_count
    while True:
        estimate = int(ENTITY_COUNT_MARGIN * entity_count * required_steps / max(step_count, 1))
        entity_count = min(estimate + MIN_SAMPLE_ENTITIES, rows.entity_count)
        leading_rows = rows.take_entities(entity_count)
        scanner.restrict_to_rows(leading_rows)
        max_step_counts = np.diff(leading_rows.entity_offsets) * window
        cumulative_steps = scanner.count_visible_steps().clip(max=max_step_counts).cumsum()
        step_count = cumulative_steps[-1]
        if step_count >= required_steps or entity_count == rows.entity_count:
            return cumulative_steps


def sample_batches(frames: Iterable[pl.DataFrame]) -> tuple[list[pl.DataFrame], bool]:
    """Evenly spaced batches to fit a schema on, and whether they are all the batches."""
    sample = []
    stride = 1
    for index, frame in enumerate(frames):
        if index % stride == 0:
            sample.append(frame)
        if len(sample) > 1 and sum(map(len, sample)) * frame.width > MAX_SCHEMA_SAMPLE_CELLS:
            sample = sample[::2]
            stride *= 2
    return sample, stride == 1
