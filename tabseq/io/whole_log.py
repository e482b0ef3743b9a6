"""Reads an entire log, or its entities or column names, for the estimators that return the log with more in it."""

from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager

import duckdb
import narwhals as nw
import polars as pl
import pyarrow as pa

from tabseq.io.events import Events, Source, require_single_log
from tabseq.io.formats import TableFormat
from tabseq.io.frames import PLACEHOLDER_TYPE, ROW_INDEX, Frame, flatten_index, join_columns, wrap_frame
from tabseq.io.log_view import TIME_KEYS, LogView, collect_distinct, find_entity_columns
from tabseq.io.lookups import open_with_lookups
from tabseq.io.passthrough import restore_arrow, restore_pandas, select_arrow_rows
from tabseq.io.paths import is_path
from tabseq.io.readers import RawTable, collect_table, open_table
from tabseq.io.readers.column_options import make_placeholder
from tabseq.io.table_reading import open_converted_table
from tabseq.io.typed_table import TypedTable, compute_batch_size


def read_as_polars(
    source: Source | None, events: Events, fitted: TableFormat | None = None, feature_names: Collection[str] = ()
) -> pl.DataFrame:
    """`source` is the log that `events` describes, or a table with the same column names."""
    with open_whole_log(source, events, fitted, feature_names) as table:
        return collect_table(table)


def open_whole_log(
    source: Source | None, events: Events, fitted: TableFormat | None = None, feature_names: Collection[str] = ()
) -> AbstractContextManager[RawTable]:
    """The table of `read_as_polars`, to be read in batches."""
    time_names = events.list_time_columns()
    if not is_path(source):
        opaque_names = events.ignore if source is events.source else ()
        return open_table(source, "the table", opaque_names=opaque_names, period_end_names=time_names)
    fitted = fitted or TableFormat()
    long_format_names = filter(None, [events.variable, events.value])
    return open_converted_table(
        source,
        [
            *events.key.log_columns,
            *events.categorical,
            *events.text,
            *events.ignore,
            *long_format_names,
            *fitted.category_formats,
        ],
        time_names,
        decimal_mark=fitted.decimal_mark,
        time_formats={
            name: fitted.time_formats[key]
            for key, name in zip(TIME_KEYS, time_names, strict=False)
            if key in fitted.time_formats
        },
        period_end_names=time_names,
        required_names=feature_names,
    )


def convert_like(source: Source | None, table: pl.DataFrame, same_rows: bool = True) -> Frame:
    """`table` in the frame type and column types of `source`; in Polars if that is a file or a relation.

    With `same_rows`, `table` starts with the rows of `source`.
    """
    if isinstance(source, pa.Table):
        return restore_arrow(source, table, same_rows)
    if nw.dependencies.is_pandas_dataframe(source):
        return restore_pandas(source, table, same_rows)
    return table


def select_typed_columns(view: LogView, table: pl.DataFrame, source_names: Mapping[str, str]) -> Source | None:
    """For `convert_like`, the columns of a pandas or Arrow source whose types `table` keeps, under its names for them.

    Parsed text and periods are not kept. `source_names` maps columns of `table` to those of the log.
    """
    source = view.events.source
    names = {
        name: other for name, other in source_names.items() if view.table.raw.schema.get(other) == table[name].dtype
    }
    if isinstance(source, pa.Table):
        names = {name: other for name, other in names.items() if other in source.column_names}
        names = {name: other for name, other in names.items() if not _is_period(source[other].type)}
        return source.select(list(names.values())).rename_columns(list(names))
    if nw.dependencies.is_pandas_dataframe(source):
        frame = flatten_index(source)
        labels = {str(label): label for label in frame if not _is_period(frame[label].dtype)}
        names = {name: other for name, other in names.items() if other in labels}
        new_labels = [labels[other] if name == other else name for name, other in names.items()]
        selected = frame[[labels[other] for other in names.values()]]
        return selected.set_axis(new_labels, axis="columns").rename_axis(columns=frame.columns.name)
    return source


def _is_period(dtype: object) -> bool:
    return hasattr(dtype, "freq")


def convert_selected_rows(source: Source | None, table: pl.DataFrame) -> Frame:
    """`convert_like` for a table that starts with some rows of `source`, whose indices are its `ROW_INDEX`."""
    row_indices = table[ROW_INDEX].to_numpy()
    table = table.drop(ROW_INDEX)
    if not isinstance(source, pa.Table) and not nw.dependencies.is_pandas_dataframe(source):
        return table
    row_indices = row_indices[row_indices < len(wrap_frame(source, "the log"))]
    selected_rows = select_arrow_rows(source, row_indices) if isinstance(source, pa.Table) else source.iloc[row_indices]
    placeholders = [
        make_placeholder(name, len(row_indices)).extend_constant(None, len(table) - len(row_indices))
        for name, dtype in table.schema.items()
        if dtype == PLACEHOLDER_TYPE
    ]
    return convert_like(selected_rows, table.with_columns(placeholders))


def read_entities(events: Events, fitted: TableFormat | None = None) -> pl.DataFrame:
    """One row for each entity in the log, sorted by its key, whose columns keep their types and have X's names."""
    with open_with_lookups(require_single_log(events), "the log", fitted) as raw:
        table = TypedTable(raw, "the log", fitted)
        names = find_entity_columns(table, events)
        frames = table.iterate_batches(names, compute_batch_size(len(names)))
        batches = (join_columns(frame[name] for name in names).unique().to_struct() for frame in frames)
        keys = collect_distinct(batches, pl.Struct(table.select_schema(names))).struct.unnest()
        keys = keys.sort(pl.all())
        ids = table.convert_entity_ids(keys)
    if events.key.row_columns != events.key.log_columns:
        keys.columns = list(events.key.row_columns)
    return keys.filter(ids.is_not_null() & ids.is_first_distinct())


def read_log_columns(events: Events) -> list[str]:
    """The column names of `events.source`, in its order; none if it has no source."""
    if events.source is None:
        return []
    if isinstance(events.source, duckdb.DuckDBPyRelation):  # opening it would run its query
        return events.source.columns
    if isinstance(events.source, pl.LazyFrame):
        return events.source.collect_schema().names()
    with events.open_source("the log") as table:
        return list(table.schema)
