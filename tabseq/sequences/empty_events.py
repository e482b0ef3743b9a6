"""An event or a step is empty if it has no observation. For an imputer it is a query, and not part of a history."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from tabseq.errors import InputError
from tabseq.io.columns import Column
from tabseq.io.log_columns import DELAY_COLUMN
from tabseq.io.types import Role
from tabseq.preprocess.schema import Schema
from tabseq.sequences.steps import Steps


def list_measured_columns(columns: list[Column]) -> list[Column]:
    """Without the delay, which an empty event has too."""
    return [column for column in columns if column.field != DELAY_COLUMN]


def find_measured_values(schema: Schema) -> list[int]:
    """The indices of the measured numbers among a step's values, which also has sums of them."""
    columns = list_measured_columns(schema.columns)
    return [schema.number_names.index(column.name) for column in columns if column.role == Role.NUMBER]


def drop_empty_events(frames: Iterable[pl.DataFrame], columns: list[Column]) -> Iterator[pl.DataFrame]:
    """`frames` are scanned batches of events. No result is empty."""
    cells = [
        pl.col(column.name).fill_nan(None) if column.role == Role.NUMBER else pl.col(column.name)
        for column in list_measured_columns(columns)
    ]
    has_observation = pl.any_horizontal(False, *(cell.is_not_null() for cell in cells))
    row_count = 0
    kept_count = 0
    for frame in frames:
        kept = frame.filter(has_observation)
        row_count += len(frame)
        kept_count += len(kept)
        if len(kept):
            yield kept
    if row_count and not kept_count:
        raise InputError(f"None of the log's {row_count:,} rows has a value besides its keys, so none can be learned.")


def mark_nonempty_steps(steps: Steps, schema: Schema) -> np.ndarray:
    has_number = ~np.isnan(steps.values)[:, find_measured_values(schema)].all(1)
    return has_number | (steps.bags[:, -1] > steps.bags[:, 0])
