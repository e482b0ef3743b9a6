"""Makes the empty rows that an imputer adds to a log: on a regular grid, or at given times."""

import datetime as dt
from collections.abc import Iterator

import numpy as np
import polars as pl

from tabseq.errors import InputError
from tabseq.io.events import Events, Source
from tabseq.io.filling import cast_values
from tabseq.io.flags import ADDED_COLUMN
from tabseq.io.formats import TableFormat
from tabseq.io.frames import join_columns
from tabseq.io.log_view import TIME_KEYS
from tabseq.io.names import find_column
from tabseq.io.times import compute_known_times, convert_to_floats, convert_to_time_type, convert_to_times
from tabseq.io.types import TimeType
from tabseq.io.typing.text import TextFormat, convert_text, is_text_dtype
from tabseq.io.whole_log import read_as_polars
from tabseq.resampling.entity_grid import EntityGrid
from tabseq.sequences.log_table import LogTable

SIGNIFICANT_DIGITS = 15  # numeric times that agree to this many, such as 0.3 and 3 * 0.1, are one time
_TEXT_PATTERNS = {TimeType.NAIVE: "%F %T%.f", TimeType.ZONED: "%F %T%.f%:z", TimeType.DURATION: "iso"}


class RequestedRows:
    """The key columns of the rows of a `grid`, and then of a table of entities and `times`.

    The log may have some of them already; see `drop_redundant_rows`. In a long log, each time has a row per variable.
    """

    def __init__(self, log: LogTable, grid: EntityGrid | None, times: Source | None) -> None:
        self._log = log
        self._templates = {key: pl.Series(name, dtype=log.schema[name]) for key, name in log.view.key_columns.items()}
        self._grid = grid
        self._requested_keys = [] if times is None else [self._read_requested_times(times)]
        self._variables = [column.field for column in log.preprocessor.schema.columns if column.is_variable]
        self._rows_per_time = len(self._variables) if log.events.variable else 1
        time_count = (grid.row_count if grid else 0) + sum(len(ids) for ids, _ in self._requested_keys)
        self.row_count = time_count * self._rows_per_time

    def iterate_rows(self, causal: bool) -> Iterator[pl.DataFrame]:
        """With `causal`, the rows follow all events at their time."""
        batch_size = max(self._log.batch_size // max(self._rows_per_time, 1), 1)
        order = self._create_order(causal)
        for ids, times in self._iterate_keys(batch_size):
            yield self._create_rows(ids, times).with_columns(order)

    def _iterate_keys(self, batch_size: int) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
        if self._grid:
            yield from self._grid.iterate_keys(batch_size)
        for ids, times in self._requested_keys:
            for start in range(0, len(ids), batch_size):
                yield ids[start : start + batch_size], times[start : start + batch_size]

    def _read_requested_times(self, times: Source) -> tuple[pl.DataFrame, np.ndarray]:
        log = self._log
        time_name = self._templates["time"].name
        requested = read_as_polars(times, log.events, log.table_format)
        ids = {name: requested[find_column(requested, name, "times")] for name in log.view.entity_columns}
        floats, time_type = convert_to_floats(requested[find_column(requested, time_name, "times")], log.table_format)
        null_count = np.count_nonzero(np.isnan(floats)) + sum(column.null_count() for column in ids.values())
        if time_type != log.view.time_type or null_count:
            raise InputError(
                f"times= must have no nulls, and its {time_name!r} must hold the same kind of time as the log's "
                f"({log.view.time_type.description}). It has {null_count:,} null(s), and holds {time_type.description}."
            )
        return join_columns(cast_values(column, log.schema[name]).alias(name) for name, column in ids.items()), floats

    def _create_rows(self, ids: pl.DataFrame, floats: np.ndarray) -> pl.DataFrame:
        templates = self._templates
        times = self._convert_times(floats)
        rows = ids.with_columns(self._cast_times(times, templates[key]) for key in TIME_KEYS if key in templates)
        if "variable" not in templates:
            return rows
        variables = cast_values(pl.Series(templates["variable"].name, self._variables), templates["variable"].dtype)
        return rows.join(variables.to_frame(), how="cross", maintain_order="left_right")

    def _convert_times(self, floats: np.ndarray) -> pl.Series:
        """In the type of the log's times or, if those are text, in the type that the text stands for."""
        view = self._log.view
        template = self._templates["time"]
        if is_text_dtype(template.dtype):
            if self._log.table_format.time_formats["time"].is_compact:
                template = pl.Series(template.name, dtype=pl.Int64)
            elif view.has_only_dates:
                template = pl.Series(template.name, dtype=pl.Date)
            else:
                return convert_to_time_type(floats, view.time_type)
        return convert_to_times(floats, template, view.time_type)

    def _cast_times(self, times: pl.Series, template: pl.Series) -> pl.Series:
        if not is_text_dtype(template.dtype):
            return times.cast(template.dtype).alias(template.name)
        if isinstance(template.dtype, pl.Enum):
            raise InputError(f"Column {template.name!r} is an Enum, which can't hold new times. Convert it to times.")
        if times.dtype.is_numeric():
            decimal_mark = self._log.view.table.decimal_mark or "."
            text = convert_text(times, TextFormat()).str.replace(".", decimal_mark, literal=True)
        else:
            text = times.dt.to_string(_TEXT_PATTERNS[self._log.view.time_type] if times.dtype != pl.Date else "%F")
        return text.cast(template.dtype).alias(template.name)

    def _create_order(self, causal: bool) -> list[pl.Expr]:
        if "order" not in self._templates:
            return []
        order = self._templates["order"]
        if causal:
            return [_get_largest_order(order).alias(order.name)]
        batches = self._log.view.table.iterate_batches([order.name], self._log.batch_size)
        minima = pl.concat([order.to_frame(), *(batch.min() for batch in batches)]).to_series()
        return [pl.lit(minima.min(), order.dtype).alias(order.name)]


def drop_redundant_rows(table: pl.DataFrame, events: Events, fitted: TableFormat, causal: bool) -> pl.DataFrame:
    """`table`, without each added row whose keys an earlier row has. The log's own rows must come first."""
    time_column = table[find_column(table, events.time)]
    times = convert_to_floats(time_column, fitted)
    ids = {f"id_{index}": table[find_column(table, name)] for index, name in enumerate(events.key.log_columns)}
    keys = pl.DataFrame(ids | {"time": times.values})
    if times.time_type == TimeType.NUMBER and not time_column.dtype.is_integer():
        keys = keys.with_columns(pl.col("time").round_sig_figs(SIGNIFICANT_DIGITS))
    if events.variable:
        keys = keys.with_columns(variable=table[find_column(table, events.variable)])
    is_added = table[ADDED_COLUMN]
    if causal:  # an event that is not known yet must not suppress the row at its time
        is_on_time = pl.Series(compute_known_times(table, events, fitted) <= times.values)
        keys = keys.with_columns(is_on_time=is_added | is_on_time)
    return table.filter(~is_added | keys.select(pl.struct(pl.all()).is_first_distinct()).to_series())


def _get_largest_order(order: pl.Series) -> pl.Expr:
    """A constant that puts a row after all ties, since whether it exists depends on all of them."""
    dtype = order.dtype
    if dtype.is_integer():
        return pl.lit(np.iinfo(order.clear().to_numpy().dtype).max, dtype)
    if dtype.is_float():
        return pl.lit(float(np.finfo(order.clear().to_numpy().dtype).max), dtype)
    if isinstance(dtype, pl.Decimal):
        return pl.lit("9" * ((dtype.precision or 38) - dtype.scale)).cast(dtype)
    # Both limits are close to the range of nanosecond types.
    if dtype in (pl.Date, pl.Datetime):
        return pl.lit(dt.date(2262, 1, 1)).cast(dtype)
    if dtype == pl.Duration:
        return pl.lit(dt.timedelta(days=100_000)).cast(dtype)
    raise InputError(
        f"order={order.name!r} has type {dtype}. Convert it to numbers or times, so that rows can be added."
    )
