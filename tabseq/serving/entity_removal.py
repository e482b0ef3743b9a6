"""Finds the states that `Stream.reset` deletes. One entity may have a state under several keys."""

import itertools
from collections.abc import Sequence

import narwhals as nw
import polars as pl

from tabseq.errors import InputError
from tabseq.io.keys import get_id_format_key, join_ids, split_ids, tabulate_key_values
from tabseq.io.list_arguments import is_list_like, list_values
from tabseq.io.names import find_column, match_name
from tabseq.io.readers import read_frame
from tabseq.io.typing.text import TextFormat, convert_text
from tabseq.sequences.preprocessor import Preprocessor
from tabseq.serving.history_stream import HistoryStream


def remove_entities(histories: Sequence[HistoryStream], entities: object, log_name: str | None) -> None:
    """Delete the entities' states under every key that contains their id. This must run inside a transaction."""
    preprocessors = _select_preprocessors([history.preprocessor for history in histories], log_name)
    for preprocessor, key_columns in _read_key_columns(preprocessors, entities):
        for history in histories:
            for part_indices in _match_key_parts(preprocessor, history.preprocessor):
                history.store.remove_entities(_find_entity_ids(history, part_indices, key_columns))


def _select_preprocessors(preprocessors: list[Preprocessor], log_name: str | None) -> list[Preprocessor]:
    selected = [preprocessor for preprocessor in preprocessors if log_name is None or log_name in preprocessor.logs]
    if not selected:
        log_names = [name for preprocessor in preprocessors for name in preprocessor.logs if name]
        remedy = f"Use one of {log_names}." if log_names else "It has one unnamed log, so leave log= out."
        raise InputError(f"The model has no log named log={log_name!r}. {remedy}")
    return selected


def _read_key_columns(
    preprocessors: list[Preprocessor], entities: object
) -> list[tuple[Preprocessor, list[pl.Series]]]:
    """Those of `preprocessors` whose ids `entities` holds, each with the columns of its key."""
    if isinstance(nw.from_native(entities, pass_through=True), nw.DataFrame):
        table = read_frame(entities, "entities")
        matches = [
            item for item in preprocessors if all(match_name(name, table.columns) for name in item.key.row_columns)
        ]
        return [
            (preprocessor, [table[find_column(table, name, "entities")] for name in preprocessor.key.row_columns])
            for preprocessor in matches or preprocessors[:1]  # without a match, this reports the missing column
        ]
    _refuse_ambiguous_ids(preprocessors)
    names = preprocessors[0].key.row_columns
    values = list_values(entities)
    is_one_tuple = len(names) > 1 and isinstance(entities, tuple) and not any(map(is_list_like, values))
    return [(preprocessors[0], tabulate_key_values([entities] if is_one_tuple else values, names, "entities"))]


def _refuse_ambiguous_ids(preprocessors: list[Preprocessor]) -> None:
    first, *others = preprocessors
    if not all(_match_key_parts(first, other) and _match_key_parts(other, first) for other in others):
        keys = {next(iter(preprocessor.logs)): preprocessor.key.row_columns for preprocessor in preprocessors}
        raise InputError(
            f"entities= doesn't say which key its ids belong to, and the model's logs have the keys {keys}. "
            f"Name a log, as in reset(ids, log={next(iter(keys))!r}), or pass a table with X's key columns."
        )


def _list_part_columns(preprocessor: Preprocessor) -> list[set[tuple[str | None, str]]]:
    """For each part of the key, the columns that hold its ids, as (source, name). X's source is None."""
    part_columns: list[set[tuple[str | None, str]]] = [{(None, name)} for name in preprocessor.key.row_columns]
    for log_name, log in preprocessor.logs.items():
        source_name = preprocessor.source_names.get(log_name, log_name)
        log_columns = log.reorder_key(preprocessor.key.row_columns).key.log_columns
        for columns, name in zip(part_columns, log_columns, strict=True):
            columns.add((source_name, name))
    return part_columns


def _match_key_parts(preprocessor: Preprocessor, other: Preprocessor) -> list[tuple[int, ...]]:
    """Each way in which the key of `other` contains that of `preprocessor`, as the indices of its parts."""
    parts = _list_part_columns(preprocessor)
    other_parts = _list_part_columns(other)
    if other is preprocessor:
        return [tuple(range(len(parts)))]
    return [
        indices
        for indices in itertools.permutations(range(len(other_parts)), len(parts))
        if all(columns & other_parts[index] for columns, index in zip(parts, indices, strict=True))
    ]


def _find_entity_ids(history: HistoryStream, part_indices: tuple[int, ...], key_columns: list[pl.Series]) -> list[str]:
    """The distinct ids of `history` whose parts at `part_indices` equal a row of `key_columns`."""
    names = history.preprocessor.key.row_columns
    id_formats = history.preprocessor.table_format.id_formats
    parts = [
        convert_text(column, id_formats.get(get_id_format_key(index), TextFormat()))
        for index, column in zip(part_indices, key_columns, strict=True)
    ]
    removed_ids = join_ids(parts).drop_nulls().unique()
    if part_indices == tuple(range(len(names))):
        return removed_ids.to_list()
    known_ids = history.store.list_entity_ids()
    known_parts = split_ids(known_ids, names).get_columns()
    is_removed = join_ids([known_parts[index] for index in part_indices]).is_in(removed_ids.implode())
    return known_ids.filter(is_removed).to_list()
