"""One entity's observed and imputed numbers, as the table that a plot shows."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import cast

import polars as pl

from tabseq.errors import InputError
from tabseq.io.columns import Column
from tabseq.io.events import Events
from tabseq.io.flags import FILLED_SUFFIX, HIGH_SUFFIX, LOW_SUFFIX
from tabseq.io.keys import describe_columns, format_entity, format_ids
from tabseq.io.names import find_column, make_missing_column_error, match_name
from tabseq.io.readers.tables import FrameTable
from tabseq.io.typed_table import TypedTable, compute_batch_size
from tabseq.io.types import Role
from tabseq.io.typing.times import make_time_column
from tabseq.io.whole_log import open_whole_log
from tabseq.sequences.preprocessor import Preprocessor


def select_entity_log(preprocessor: Preprocessor, log: Events, entity: object) -> Events:
    """`log` with only this entity's events, in memory. Ids are compared as text."""
    table_format = preprocessor.table_format
    entity_id = format_entity(entity, log.key.log_columns, table_format.id_formats, "entity=")
    with open_whole_log(log.source, log, table_format, preprocessor.list_fields("")) as table:
        batches = table.iterate_batches(table.schema.names(), compute_batch_size(len(table.schema)))
        parts = [batch.filter(_read_ids(preprocessor, log, batch) == entity_id) for batch in batches]
    if not any(map(len, parts)):
        raise InputError(f"The log has no entity {entity!r} in {describe_columns(log.key.log_columns)}.")
    return replace(log, source=pl.concat(parts))


def _read_ids(preprocessor: Preprocessor, log: Events, table: pl.DataFrame) -> pl.Series:
    columns = [table[find_column(table, name)] for name in log.key.log_columns]
    return format_ids(columns, preprocessor.table_format.id_formats)


def tabulate_series(
    preprocessor: Preprocessor, log: Events, batches: Iterable[pl.DataFrame], names: Sequence[str], max_count: int
) -> pl.DataFrame:
    """The `column`, `time`, `value`, `filled`, `low` and `high` of each cell, or an empty table.

    Args:
        batches: An imputer's output for the `log` of `select_entity_log`, with intervals.
        names: Numeric columns or variables. If there are none, the `max_count` most informative are selected.
    """
    imputed = pl.concat(batches)
    entity_id = _read_ids(preprocessor, log, cast(pl.DataFrame, log.source))[0]
    imputed = imputed.filter(_read_ids(preprocessor, log, imputed) == entity_id)  # `times` may add other entities
    columns = {
        column.field: column
        for column in preprocessor.schema.columns
        if column.role == Role.NUMBER and match_name(_get_value_name(column, log) + LOW_SUFFIX, imputed.columns)
    }
    fields = []
    for name in names:
        field = match_name(name, columns)
        if field is None:
            raise make_missing_column_error(name, "the imputed numbers", list(columns), "Check columns=.")
        fields.append(field)
    table = TypedTable(FrameTable(imputed), "the log", preprocessor.table_format)
    all_series = [_extract_series(table, imputed, log, columns[field]) for field in dict.fromkeys(fields) or columns]
    if not names:
        all_series = sorted(all_series, key=_count_rarer_cells, reverse=True)[:max_count]
    return pl.concat(all_series, how="vertical_relaxed") if all_series else pl.DataFrame()


def _get_value_name(column: Column, log: Events) -> str:
    return str(log.value) if column.is_variable else column.field


def _extract_series(table: TypedTable, imputed: pl.DataFrame, log: Events, column: Column) -> pl.DataFrame:
    if column.is_variable:
        variables = table.convert_ids("variable", imputed[find_column(imputed, str(log.variable))])
        imputed = imputed.filter(variables == column.field)
    name = find_column(imputed, _get_value_name(column, log))
    times = imputed[find_column(imputed, log.time)]
    if not times.dtype.is_temporal():
        times = make_time_column(table.convert_times("time", times), "time")
    series = {
        "column": pl.repeat(column.name, len(imputed), dtype=pl.String, eager=True),
        "time": times,
        "value": table.convert_numbers(column.field, imputed[name], allows_remarks=True),
        "filled": imputed[name + FILLED_SUFFIX],
        "low": table.convert_numbers(column.field, imputed[name + LOW_SUFFIX]),
        "high": table.convert_numbers(column.field, imputed[name + HIGH_SUFFIX]),
    }
    return pl.DataFrame(series).drop_nulls("time").sort("time")


def _count_rarer_cells(series: pl.DataFrame) -> int:
    """The number of imputed cells or of observed ones, whichever is lower. An informative series has both."""
    is_imputed = series.drop_nulls("value")["filled"]
    return int(min(is_imputed.sum(), (~is_imputed).sum()))
