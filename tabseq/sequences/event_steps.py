"""Maps each event of a log to its step, for the estimators that return the log with added columns."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from tabseq.io.columns import Column
from tabseq.io.events import Events
from tabseq.io.frames import ROW_INDEX
from tabseq.io.types import Role
from tabseq.sequences.preprocessor import Preprocessor
from tabseq.sequences.steps import Steps, concatenate_steps, make_step_batches

NO_STEP = -1


def read_event_steps(preprocessor: Preprocessor, events: Events, table: pl.DataFrame) -> tuple[Steps, np.ndarray]:
    """The steps of the log in `table`, and the index of each of its rows' step; `NO_STEP` for a skipped row."""
    steps, event_indices = read_event_indices(preprocessor, events, table)
    return steps, np.append(steps.list_event_steps(), NO_STEP)[event_indices]


def read_event_indices(preprocessor: Preprocessor, events: Events, table: pl.DataFrame) -> tuple[Steps, np.ndarray]:
    """The steps of the log in `table`, and each of its rows' index among their events; -1 for a skipped row."""
    schema = preprocessor.schema
    event_indices = np.full(len(table), -1)
    with preprocessor.open_rows(replace(events, source=table.with_row_index(ROW_INDEX))) as (scanner, rows):
        frames = scanner.scan_visible_events([*schema.columns, Column("", ROW_INDEX, Role.NUMBER)])
        batches = make_step_batches(_record_event_indices(frames, event_indices), schema, rows.entity_count)
        return concatenate_steps(batches), event_indices


def _record_event_indices(frames: Iterable[pl.DataFrame], event_indices: np.ndarray) -> Iterator[pl.DataFrame]:
    """Yield `frames` unchanged, and fill in `event_indices` for their rows."""
    first_event = 0
    for frame in frames:
        event_indices[frame[ROW_INDEX].cast(pl.Int64).to_numpy()] = first_event + np.arange(len(frame))
        first_event += len(frame)
        yield frame
