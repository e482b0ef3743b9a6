"""The entities of one history's logs, with their keys in the source's types."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from tabseq.io.events import OpenedSource
from tabseq.io.frames import join_columns
from tabseq.io.keys import split_ids
from tabseq.io.log_view import LogView
from tabseq.io.whole_log import read_entities


def read_sorted_entities(views: Sequence[LogView], row_columns: Sequence[str]) -> tuple[pl.Series, pl.DataFrame]:
    """Each entity's id, and its key under the names `row_columns`. A column whose type differs by log is text."""
    key_parts = [_read_keys(view, row_columns) for view in views]
    ids = pl.concat(view.table.convert_entity_ids(keys) for view, keys in zip(views, key_parts, strict=True))
    columns = []
    for text_column in split_ids(ids, row_columns):
        parts = [keys[text_column.name] for keys in key_parts]
        keeps_type = all(part.dtype == parts[0].dtype != pl.String for part in parts)
        columns.append(pl.concat(parts) if keeps_type else text_column)

    # Integer ids have the same order in a CSV file, where they are text.
    sort_keys = [key for part in split_ids(ids, row_columns) for key in (part.cast(pl.Int128, strict=False), part)]
    order = ids.to_frame().select(pl.arg_sort_by(sort_keys, maintain_order=True)).to_series()
    order = order.filter(ids.gather(order).is_first_distinct())
    return ids.gather(order), join_columns(column.gather(order) for column in columns)


def _read_keys(view: LogView, row_columns: Sequence[str]) -> pl.DataFrame:
    keys = read_entities(replace(view.events, source=OpenedSource(view.table.raw)), view.table.get_format())
    return join_columns(column.alias(name) for column, name in zip(keys, row_columns, strict=True))
