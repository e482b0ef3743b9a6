"""Recognizes numbers that are dates, such as 20250301 and 20250301143000."""

import numpy as np
import polars as pl

from tabseq.io.typing.text import TextFormat, convert_text
from tabseq.io.typing.time_layouts import find_timestamp_layout
from tabseq.io.typing.time_text import compute_timestamps, group_by_layout

_MIN_DATE = 1900_01_01
_MAX_DATE = 2099_12_31
_END_OF_TIME = 9999_12_31  # the usual sentinel for "not yet"


def are_compact_dates(numbers: pl.Series) -> bool:
    """Whether a Float64 column has values, and all are valid as YYYYMMDD, YYYYMMDDHHMM or YYYYMMDDHHMMSS."""
    floats = numbers.drop_nulls().to_numpy()
    if len(floats) == 0 or not _are_in_range(floats[:1]) or not _are_in_range(floats):
        return False
    text = convert_text(numbers.drop_nulls().unique(), TextFormat())
    return all(
        layout is not None and not np.isnan(compute_timestamps(layout, fields, None)).any()
        for layout, _, fields in group_by_layout(text, find_timestamp_layout)
    )


def _are_in_range(floats: np.ndarray) -> bool:
    dates = np.floor(floats / np.where(floats < 1e8, 1, np.where(floats < 1e12, 1e4, 1e6)))
    return bool((((dates >= _MIN_DATE) & (dates <= _MAX_DATE)) | (dates == _END_OF_TIME)).all())
