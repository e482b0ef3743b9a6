"""A log's feature columns: which ones it has, and their values in a batch of events."""

from collections.abc import Callable, Iterable
from contextlib import closing

import polars as pl

from tabseq.errors import InputError
from tabseq.io import flags
from tabseq.io.columns import ENTITY, KEYS, ROLE_DTYPES, Column
from tabseq.io.entity_cutoffs import EntityCutoffs
from tabseq.io.events import LIST_ARGUMENTS
from tabseq.io.frames import create_frame
from tabseq.io.grids import convert_grid, infer_grid_columns
from tabseq.io.log_view import EVENT_TIME, REPORTED_TIME, EventBatch, LogView
from tabseq.io.long_logs import pivot_variables, sample_variables
from tabseq.io.names import match_name
from tabseq.io.typed_table import collect_samples, list_sampled_names
from tabseq.io.types import SECOND, Role, TimeType
from tabseq.io.typing.roles import SAMPLE_SIZE
from tabseq.io.typing.text import infer_category_format

MAX_COLUMNS = 1000
DELAY_COLUMN = "known_after"  # added where `known_at` is a column: how long after its time an event became known


def infer_log_columns(
    view: LogView, cutoffs: EntityCutoffs | None, is_needed: Callable[[str], bool] | None = None
) -> list[Column]:
    """Roles, a long log's variables and a grid's shape come from the visible events only.

    Args:
        is_needed: If given, a column for whose name it returns False is left out without being read.
    """
    events = view.events
    table = view.table
    if not events.variable:  # a variable may simply be absent from the visible events
        for argument in LIST_ARGUMENTS:
            for name in getattr(events, argument):
                table.find_column(name, f"Check {argument}=.")
    variables, has_codes = sample_variables(view, cutoffs, MAX_COLUMNS) if events.variable else ({}, False)
    added_samples = dict(variables)
    if "known_at" in view.key_columns:
        added_samples[DELAY_COLUMN] = pl.Series(dtype=pl.Float64)
    _check_column_names(view, list(added_samples))

    all_names = [*table.names, *added_samples]
    text_names = _match_names(events.text, all_names)
    category_names = _match_names(events.categorical, all_names) | text_names
    excluded_names = _match_names(events.ignore, all_names) | flags.find_imputer_columns(table.names)
    excluded_names |= set(view.list_key_columns())
    if is_needed:
        excluded_names |= {name for name in all_names if name not in excluded_names and not is_needed(name)}
    samples = _sample_columns(view, cutoffs, [name for name in table.names if name not in excluded_names])
    samples |= {name: sample for name, sample in added_samples.items() if name not in excluded_names}

    columns = []
    for name in sorted(samples, key=lambda name: (name.casefold(), name)):
        role = Role.CATEGORY if name in category_names else table.infer_role(name, samples[name])
        if role == Role.CATEGORY:
            table.set_category_format(name, infer_category_format(samples[name]))
        if role is not None:
            columns.append(Column(view.name, name, role, is_variable=name in variables, is_text=name in text_names))
    if has_codes:
        name = view.key_columns["variable"]
        columns.append(Column(view.name, name, Role.CATEGORY, is_code=True))
    if events.grid:
        columns += infer_grid_columns(view, cutoffs)
    return columns


def _match_names(requested_names: Iterable[str], names: list[str]) -> set[str | None]:
    return {match_name(name, names) for name in requested_names}


def _check_column_names(view: LogView, added_names: list[str]) -> None:
    table = view.table
    if len(table.names) + len(added_names) > MAX_COLUMNS:
        raise InputError(f"{table.label} has over {MAX_COLUMNS:,} columns or variables. Select fewer.")
    for name in added_names:
        if name in table.raw.schema:
            raise InputError(f"{table.label} already has a column {name!r}, which tabseq needs to add. Rename it.")


def _sample_columns(view: LogView, cutoffs: EntityCutoffs | None, names: list[str]) -> dict[str, pl.Series]:
    schema = view.table.select_schema(names)
    with closing(view.iterate_events(list_sampled_names(schema), cutoffs, 2 * SAMPLE_SIZE)) as batches:
        return collect_samples((batch.cells for batch in batches), schema)


class ColumnReader:
    """Converts one log's batches to `columns`, which are null where they belong to another log.

    Attributes:
        source_names: The columns of the source that are needed.
    """

    def __init__(self, view: LogView, columns: list[Column], entity_type: type[pl.DataType]) -> None:
        self._entity_type = entity_type
        self._view = view
        self._columns = columns
        self._stored: dict[Column, str] = {}  # with the table's own name for each
        self._variables: list[Column] = []
        self._grid_cells: list[Column] = []
        self._delays: list[Column] = []
        for column in columns:
            if column.log == view.name and column.field != EVENT_TIME:
                self._locate_column(column)
        derived_keys = [*["variable", "value"] * bool(self._variables), *["grid"] * bool(self._grid_cells)]
        self.source_names = [*self._stored.values(), *(view.key_columns[key] for key in derived_keys)]

    def _locate_column(self, column: Column) -> None:
        keys = self._view.key_columns
        is_derived = column.is_code or column.field not in self._view.table.raw.schema
        if is_derived and "variable" in keys and (column.is_variable or column.is_code):
            self._variables.append(column)
        elif is_derived and "grid" in keys and column.grid_cell:
            self._grid_cells.append(column)
        elif is_derived and "known_at" in keys and column.field == DELAY_COLUMN:
            self._delays.append(column)
        else:
            self._stored[column] = self._view.table.find_column(column.field, "The model was fitted with it.")

    def convert_batch(self, batch: EventBatch) -> pl.DataFrame:
        """`KEYS`, followed by the columns."""
        view = self._view
        values = {
            column: view.table.convert_feature(column.field, column.role, batch.cells[name])
            for column, name in self._stored.items()
        }
        if self._variables:
            values |= pivot_variables(view, batch.cells, self._variables)
        if self._grid_cells:
            values |= convert_grid(view, batch.cells, self._grid_cells)
        for column in self._delays:
            unit = 1 if view.time_type == TimeType.NUMBER else SECOND
            delays = (batch.keys[REPORTED_TIME] - batch.keys[EVENT_TIME]).clip(0) / unit
            values[column] = view.table.convert_feature(column.field, column.role, delays)
        series = {key: batch.keys[key] for key in KEYS}
        series[ENTITY] = series[ENTITY].cast(self._entity_type)
        values |= {column: batch.keys[EVENT_TIME] for column in self._columns if column.field == EVENT_TIME}
        for column in self._columns:
            series[column.name] = values[column] if column in values else self._make_constant(column, len(batch.keys))
        return create_frame(series)

    def _make_constant(self, column: Column, length: int) -> pl.Series:
        value = None if column.log else self._view.name  # among named logs, only the column of log names has no log
        return pl.Series([value], dtype=ROLE_DTYPES[column.role]).new_from_index(0, length)
