"""Reads the table of future times that a forecast is asked for."""

from dataclasses import replace

import polars as pl

from tabseq.errors import InputError
from tabseq.io.columns import TIME
from tabseq.io.events import Events, Source
from tabseq.io.log_view import find_entity_columns
from tabseq.io.names import match_name
from tabseq.io.typed_table import TypedTable
from tabseq.sequences.preprocessor import Preprocessor

ENTITY_ID = "tabseq.entity_id"
SHARED_ID = ""  # the id of every row of a future table that has no entity column
LABEL = "future"


def read_future_table(
    preprocessor: Preprocessor, events: Events, future: Source, known_names: list[str]
) -> tuple[pl.DataFrame, bool]:
    """The ids, times and known columns, sorted by id and time; and whether `future` has an entity column."""
    schema = preprocessor.schema
    roles = {column.name: column.role for column in schema.columns}
    with replace(events, source=future, ignore=()).open_source(LABEL) as raw:
        table = TypedTable(raw, LABEL, preprocessor.table_format, events.key.log_columns)
        time_name = table.find_column(events.time, "It needs the log's time column.")
        has_entity = any(match_name(name, table.names) for name in events.key.log_columns)
        entity_names = find_entity_columns(table, events) if has_entity else []
        names = {field: table.find_column(field, "It is known in advance.") for field in known_names}
        cells = table.read_columns([time_name, *entity_names, *names.values()])
        times = table.convert_times("time", cells[time_name])
        if times.time_type != schema.time_type:
            raise InputError(
                f"The times in future are {times.time_type.description}, but the model was fitted on "
                f"{schema.time_type.description}. Convert column {events.time!r}."
            )
        columns = {
            ENTITY_ID: table.convert_entity_ids(cells[name] for name in entity_names) if has_entity else SHARED_ID,
            TIME: times.values,
        }
        columns |= {field: table.convert_feature(field, roles[field], cells[name]) for field, name in names.items()}
    return pl.DataFrame(columns).drop_nulls([ENTITY_ID, TIME]).sort(ENTITY_ID, TIME), has_entity
