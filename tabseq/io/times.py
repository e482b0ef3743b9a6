"""Converts between time columns and tabseq's floats, which are microseconds unless the times are plain numbers."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from tabseq.errors import InputError
from tabseq.io.events import Events
from tabseq.io.formats import TableFormat
from tabseq.io.frames import make_time_array
from tabseq.io.log_view import move_dates_to_day_end
from tabseq.io.lookups import open_with_lookups
from tabseq.io.names import find_column
from tabseq.io.readers.tables import FrameTable, collect_table
from tabseq.io.typed_table import TypedTable
from tabseq.io.types import DAY, TimeType
from tabseq.io.typing.text import is_text_dtype
from tabseq.io.typing.times import NUMERIC_TIME_FORMAT, make_time_column

_DEFAULT_DTYPES: dict[TimeType | None, pl.DataType] = {
    TimeType.ZONED: pl.Datetime("us", "UTC"),
    TimeType.NAIVE: pl.Datetime("us"),
    TimeType.DURATION: pl.Duration("us"),
}


class FloatTimes(NamedTuple):
    values: np.ndarray  # NaN for null
    time_type: TimeType


def convert_to_floats(column: pl.Series, fitted: TableFormat | None = None, key: str = "time") -> FloatTimes:
    """The times as a scan of a log reads them. `key` is the argument that names the column."""
    times = TypedTable(FrameTable(column.to_frame()), "the table", fitted).convert_times(key, column)
    return FloatTimes(times.values.to_numpy(), times.time_type)


def convert_to_times(floats: np.ndarray, template: pl.Series, time_type: TimeType | None) -> pl.Series:
    """The inverse of `convert_to_floats`, with the name and type of `template`, which must hold the times exactly."""
    if template.dtype.is_numeric() and time_type == TimeType.NAIVE:
        return _convert_to_compact_dates(floats, template)
    dtype = template.dtype
    if dtype.is_temporal():
        microseconds = pl.Series(floats).round().cast(pl.Int64)
        time_zone = getattr(dtype, "time_zone", None)
        exact_times = microseconds.cast(pl.Duration("us") if dtype == pl.Duration else pl.Datetime("us", time_zone))
    elif dtype.is_numeric():
        exact_times = pl.Series(floats)
    else:
        raise InputError(
            f"Column {template.name!r} holds text. Convert it to dates or numbers, so that more can be made."
        )
    times = exact_times.cast(dtype, strict=False).alias(template.name)
    if dtype.is_float():
        return times
    inexact_times = exact_times.filter(times.cast(exact_times.dtype).ne_missing(exact_times))
    if len(inexact_times):
        raise InputError(
            f"Column {template.name!r} has type {dtype}, which can't hold {inexact_times[0]}. Use a finer type."
        )
    return times


def _convert_to_compact_dates(floats: np.ndarray, template: pl.Series) -> pl.Series:
    """Numbers such as 20250301, with a time of day if one is not at midnight."""
    pattern = "%Y%m%d%H%M%S" if np.any(floats % DAY) else "%Y%m%d"
    numbers = convert_to_time_type(floats, TimeType.NAIVE).dt.to_string(pattern).cast(pl.Int64)
    return convert_to_times(numbers.cast(pl.Float64).to_numpy(), template, TimeType.NUMBER)


def convert_to_time_type(floats: np.ndarray, time_type: TimeType | None) -> pl.Series:
    """`convert_to_times` without a column to imitate: in microseconds, and in UTC if the times have a zone."""
    return convert_to_times(floats, pl.Series(dtype=_DEFAULT_DTYPES.get(time_type, pl.Float64())), time_type)


def format_time(time: float, time_type: TimeType | None) -> str:
    """For a message. `time` is in the log's unit."""
    return f"{time:.15g}" if time_type == TimeType.NUMBER else str(convert_to_time_type(np.array([time]), time_type)[0])


def read_time_template(events: Events, fitted: TableFormat | None = None) -> pl.Series:
    """An empty column with the name and type of the log's times. Text has the type that its first values suggest."""
    with open_with_lookups(events, "the log", fitted) as raw:
        table = TypedTable(raw, "the log", fitted)
        name = table.find_column(events.time, "Check time=.")
        if not is_text_dtype(raw.schema[name]):
            return pl.Series(name, dtype=raw.schema[name])
        return make_time_column(table.convert_times("time", table.sample_columns([name])[name]), name).clear()


def read_float_times(
    table: pl.DataFrame, name: str, fitted: TableFormat | None = None, key: str = "time"
) -> FloatTimes:
    """The column of a log that matches `name`, as floats."""
    return convert_to_floats(table[find_column(table, name)], fitted, key)


def compute_known_times(table: pl.DataFrame, events: Events, fitted: TableFormat) -> np.ndarray:
    """Per row, the later of its time and its `known_at` column. A fixed delay shifts all rows alike, so is left out."""
    times = read_float_times(table, events.time, fitted).values
    if isinstance(events.known_at, str):
        return np.maximum(times, read_float_times(table, events.known_at, fitted, "known_at").values)
    return times


def select_events_before(events: Events, cutoff: object) -> Events:
    """The log as it was at `cutoff`, in memory."""
    with events.open_source("the log") as raw:
        table = TypedTable(raw, "the log", None)
        cells = collect_table(raw)
        times = table.convert_times("time", cells[table.find_column(events.time, "Check time=.")])
    cutoff_format = TableFormat(
        time_formats={"cutoff": NUMERIC_TIME_FORMAT} if times.time_type == TimeType.NUMBER else {}
    )
    (cutoff_time,), cutoff_type = convert_to_floats(
        pl.Series("cutoff", make_time_array(cutoff)), cutoff_format, "cutoff"
    )
    if cutoff_type != times.time_type:
        raise InputError(
            f"Column {events.time!r} of the log holds {times.time_type.description}, but cutoff={cutoff!r} is one of "
            f"{cutoff_type.description}. Convert them to one type."
        )
    is_before = move_dates_to_day_end(times) < cutoff_time
    if not is_before.any():
        raise InputError(f"No event comes before cutoff={cutoff!r}. Check the cutoff and its unit.")
    return replace(events, source=cells.filter(is_before.fill_null(True)))  # null times stay, to be reported
