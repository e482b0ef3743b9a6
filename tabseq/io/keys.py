"""The key of a log, and the text id that stands for each of its values."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from tabseq.errors import InputError
from tabseq.io.typing.text import TextFormat, convert_text

ID_SEPARATOR = "|"
ESCAPES = {"%": "%25", ID_SEPARATOR: "%7C"}  # no part of a composite id holds the separator, so ids can't collide
NULL_ID = ""  # of a row of X whose key is null; no event has it, as empty text is null


@dataclass(frozen=True)
class EntityKey:
    """The columns of X that a log matches, each paired with a column of the log."""

    row_columns: tuple[str, ...]
    log_columns: tuple[str, ...]


def describe_columns(names: Sequence[str]) -> str:
    """How messages refer to a key's columns."""
    return f"column {names[0]!r}" if len(names) == 1 else f"the key {tuple(names)!r}"


def get_id_format_key(part_index: int) -> str:
    """The entry of `TableFormat.id_formats` for one column of a key."""
    return f"entity_{part_index}" if part_index else "entity"


def join_ids(parts: Sequence[pl.Series]) -> pl.Series:
    """One id for each row of the text `parts`; null if any part is. A single part is the id itself."""
    if len(parts) == 1:
        return parts[0]
    escaped_parts = [part.str.replace_many(ESCAPES) for part in parts]
    return pl.select(pl.concat_str(escaped_parts, separator=ID_SEPARATOR)).to_series()


def split_ids(ids: pl.Series, names: Sequence[str]) -> pl.DataFrame:
    """The inverse of `join_ids`, with a column for each of `names`."""
    if len(names) == 1:
        return ids.to_frame(names[0])
    parts = ids.str.split_exact(ID_SEPARATOR, len(names) - 1).struct.unnest()
    unescapes = {escape: character for character, escape in ESCAPES.items()}
    return pl.DataFrame({name: part.str.replace_many(unescapes) for name, part in zip(names, parts, strict=True)})


def format_ids(columns: Iterable[pl.Series], id_formats: Mapping[str, TextFormat]) -> pl.Series:
    """The ids of a key's `columns`. A column without a format gets the default, which is the coarsest."""
    parts = [
        convert_text(column, id_formats.get(get_id_format_key(index), TextFormat()))
        for index, column in enumerate(columns)
    ]
    return join_ids(parts)


def tabulate_key_values(entities: Sequence[object], names: Sequence[str], parameter: str) -> list[pl.Series]:
    """A column for each of `names`. For a composite key, each of `entities` is a tuple or a list."""
    if len(names) == 1:
        return [pl.Series(entities)]
    columns: list[list] = [[] for _ in names]
    for entity in entities:
        if not isinstance(entity, tuple | list) or len(entity) != len(names):
            raise InputError(
                f"{parameter} has {entity!r}, but an id of {describe_columns(names)} is a tuple of {len(names)} values."
            )
        for column, value in zip(columns, entity, strict=True):
            column.append(value)
    return [pl.Series(column) for column in columns]


def format_entity(entity: object, names: Sequence[str], id_formats: Mapping[str, TextFormat], parameter: str) -> str:
    """The id of one entity that a user names: by a tuple for a composite key, or by the id as messages show it."""
    if len(names) > 1 and isinstance(entity, str):
        return entity
    columns = tabulate_key_values([str(entity) if len(names) == 1 else entity], names, parameter)
    return format_ids(columns, id_formats).fill_null(NULL_ID).item()
