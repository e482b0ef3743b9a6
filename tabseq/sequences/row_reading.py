"""Reads the user's table X: its keys and its static columns, converted exactly as a log's columns are."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
import pyarrow as pa

from tabseq.errors import InputError
from tabseq.io import flags
from tabseq.io.entity_order import argsort_by_entity
from tabseq.io.events import Logs, get_named_logs
from tabseq.io.formats import HistoryFormat, TableFormat
from tabseq.io.frames import Frame, create_frame, make_time_array, wrap_frame
from tabseq.io.hashing import factorize_ids, hash_ids
from tabseq.io.histories import group_histories
from tabseq.io.keys import NULL_ID, format_ids, get_id_format_key
from tabseq.io.log_view import find_numeric_range
from tabseq.io.names import make_missing_column_error, match_name
from tabseq.io.readers import open_table
from tabseq.io.typed_table import TypedTable
from tabseq.io.types import Role, TimeType
from tabseq.io.typing.epochs import check_epoch_units
from tabseq.io.typing.text import TextFormat, convert_text, infer_category_format
from tabseq.io.typing.times import NUMERIC_TIME_FORMAT, ParsedTimes
from tabseq.preprocess.labels import Labels
from tabseq.sequences.cutoffs import Cutoff, may_be_fixed_cutoff, reads_full_history, unwrap_cutoff
from tabseq.sequences.rows import Rows, floor_to_day

FIXED_CUTOFF_COLUMN = "the cutoff"  # error messages quote this name
_DEFAULT_KEYS = {"cutoff": pl.Series([np.inf]), "order": pl.Series([-np.inf])}


@dataclass(frozen=True)
class KeyColumns:
    """X's own names for its keys."""

    entity: tuple[str, ...]
    times: dict[str, str]  # of the "cutoff" and the "order", if X has them
    allows_null_entity: bool

    @property
    def names(self) -> list[str]:
        return [*self.entity, *self.times.values()]


@dataclass(frozen=True)
class RowTable:
    """X's rows in X's own order."""

    # `hash`, `entity`, `cutoff` and `order`; the static columns as `c0`, `c1`, …; and any labels.
    frame: pl.DataFrame
    static_names: list[str]
    time_type: TimeType | None  # of the cutoffs; None without any

    def append_static_columns(self, static: Mapping[str, pl.Series]) -> Self:
        columns = [column.alias(f"c{index}") for index, column in enumerate(static.values())]
        return replace(self, frame=self.frame.hstack(columns), static_names=list(static))

    def select_rows(self, positions: np.ndarray) -> Self:
        """A position past X's end, which is that of a replayed row, gets a null key."""
        is_added = positions >= len(self.frame)
        frame = self.frame[np.where(is_added, 0, positions)]
        if is_added.any():
            ids = frame["entity"].clone().scatter(np.flatnonzero(is_added), NULL_ID)
            frame = frame.with_columns(entity=ids, hash=hash_ids(ids))
        return replace(self, frame=frame)

    def append_labels(self, labels: Labels | None) -> Self:
        """Labels break the ties between rows that are otherwise equal."""
        if labels is None:
            return self
        return replace(self, frame=self.frame.with_columns(y=labels.y, weight=labels.weights))

    def sort_rows(self, has_daily_visibility: bool = False) -> Rows:
        """Every column takes part in the sort, so that X's own order never reaches a model."""
        entity_table, entities = self._number_entities()
        cutoffs = self.frame["cutoff"].to_numpy()
        orders = self.frame["order"].to_numpy()
        keys = [floor_to_day(cutoffs), orders, cutoffs] if has_daily_visibility else [cutoffs, orders]
        other_columns = [column for column in self.frame if column.name not in ("hash", "entity", "cutoff", "order")]
        if other_columns and len(cutoffs) > 1:
            key_columns = [pl.Series(f"key{index}", key) for index, key in enumerate([entities, *keys])]
            table = pl.DataFrame([*key_columns, *other_columns])
            positions = table.select(pl.arg_sort_by(table.columns)).to_series().to_numpy().astype(np.int64)
        else:
            positions = argsort_by_entity(entities, *keys)
        return Rows(
            position=positions,
            entity=np.repeat(np.arange(len(entity_table)), np.bincount(entities)),
            cutoff=cutoffs[positions],
            order=orders[positions],
            static={name: self.frame[f"c{index}"][positions] for index, name in enumerate(self.static_names)},
            entity_ids=entity_table["entity"],
            entity_hashes=entity_table["hash"].to_numpy(),
            time_type=self.time_type,
            has_daily_visibility=has_daily_visibility,
        )

    def _number_entities(self) -> tuple[pl.DataFrame, np.ndarray]:
        """Each distinct `hash` and `entity`, sorted, and each row's index among them."""
        if len(self.frame) == 1:
            return self.frame, np.zeros(1, np.int64)
        ids, indices = factorize_ids(self.frame["entity"])
        hashes = np.empty(len(ids), np.uint64)
        hashes[indices] = self.frame["hash"].to_numpy()
        entity_table = pl.DataFrame({"hash": hashes, "entity": ids}).with_row_index().sort("hash", "entity")
        numbers = np.empty(len(ids), np.int64)
        numbers[entity_table["index"].to_numpy()] = np.arange(len(ids))
        return entity_table, numbers[indices]


class RowReader:
    """X, opened. Its ids are read as the first log's are."""

    def __init__(self, table: TypedTable, keys: KeyColumns, cutoff: Cutoff, log_format: HistoryFormat) -> None:
        self.table = table
        self._keys = keys
        self._cutoff = cutoff
        self._log_format = log_format
        self._first_log_format = next(iter(log_format.tables.values()))

    def read_keys(self) -> RowTable:
        cells = self.table.read_columns(self._keys.names)
        ids = self._read_ids(cells)
        columns = {"entity": ids} | {key: value.new_from_index(0, len(ids)) for key, value in _DEFAULT_KEYS.items()}
        time_type = None
        if not reads_full_history(self._cutoff) and len(ids):
            columns["cutoff"], time_type, _ = self._read_cutoffs(cells)
        if "order" in self._keys.times:
            order_format = self._first_log_format.time_formats.get("order", NUMERIC_TIME_FORMAT)
            self.table.find_time_format("order", self._keys.times["order"], order_format)
            columns["order"] = self.table.convert_times("order", cells[self._keys.times["order"]]).values
        frame = create_frame(columns)
        for key, name in ({"cutoff": FIXED_CUTOFF_COLUMN} | self._keys.times).items():
            _check_not_null(frame[key], key, name)
        return RowTable(frame.insert_column(0, hash_ids(ids).alias("hash")), [], time_type)

    def _read_ids(self, cells: pl.DataFrame) -> pl.Series:
        id_formats = self._first_log_format.id_formats
        ids = format_ids((cells[name] for name in self._keys.entity), id_formats)
        if ids.has_nulls() and not self._keys.allows_null_entity:
            for index, name in enumerate(self._keys.entity):
                id_format = id_formats.get(get_id_format_key(index), TextFormat())
                _check_not_null(convert_text(cells[name], id_format), "entity", name)
        return ids.fill_null(NULL_ID) if ids.has_nulls() else ids

    def _read_cutoffs(self, cells: pl.DataFrame) -> ParsedTimes:
        if "cutoff" in self._keys.times:
            return self._convert_cutoffs(self.table, cells[self._keys.times["cutoff"]])
        value = pa.table({FIXED_CUTOFF_COLUMN: make_time_array(unwrap_cutoff(self._cutoff))})
        with open_table(value, "X") as raw:
            table = TypedTable(raw, "X", self.table.get_format())
            times = self._convert_cutoffs(table, table.read_columns(table.names).to_series())
        return times._replace(values=times.values.new_from_index(0, len(cells)))

    def _convert_cutoffs(self, table: TypedTable, column: pl.Series) -> ParsedTimes:
        log_range = self._log_format.numeric_time_range
        table.find_time_format("cutoff", column.name, NUMERIC_TIME_FORMAT if log_range else None)
        times = table.convert_times("cutoff", column)
        cutoff_range = find_numeric_range(times)
        if log_range and cutoff_range:
            check_epoch_units({table.describe_column(column.name): cutoff_range, "the log": log_range})
        return times

    def list_static_columns(self) -> list[str]:
        excluded_names = {*self._keys.names, *flags.find_imputer_columns(self.table.names)}
        return sorted(set(self.table.names) - excluded_names, key=lambda name: (name.casefold(), name))

    def infer_static_roles(self, names: list[str], shared_formats: Mapping[str, TextFormat]) -> dict[str, Role]:
        """The role of each of `names` that can be a feature. Those in `shared_formats` are categories of the log."""
        roles = {}
        for name, sample in self.table.sample_columns(names).items():
            role = Role.CATEGORY if name in shared_formats else self.table.infer_role(name, sample)
            if role == Role.CATEGORY:
                self.table.set_category_format(name, shared_formats.get(name) or infer_category_format(sample))
            if role is not None:
                roles[name] = role
        return roles

    def read_static_columns(self, roles: Mapping[str, Role]) -> dict[str, pl.Series]:
        if not roles:
            return {}
        names = {field: self.table.find_column(field, "The model was fitted with it.") for field in roles}
        cells = self.table.read_columns(names.values())
        return {field: self.table.convert_feature(field, role, cells[names[field]]) for field, role in roles.items()}

    def read_table(self, static_roles: Mapping[str, Role]) -> RowTable:
        return self.read_keys().append_static_columns(self.read_static_columns(static_roles))


@contextmanager
def open_row_reader(
    X: Frame, events: Logs, cutoff: Cutoff, log_format: HistoryFormat, fitted: TableFormat | None = None
) -> Iterator[RowReader]:
    """`fitted` is the format of the training X, and None during a fit."""
    logs = get_named_logs(events).values()
    key_names = [unwrap_cutoff(cutoff), *(name for log in logs for name in (*log.key.row_columns, log.order))]
    required_names = [name for name in key_names if isinstance(name, str)]
    with open_table(wrap_frame(X, "X").to_native(), "X", required_names=required_names, keeps_named_index=False) as raw:
        keys = find_key_columns(list(raw.schema), events, cutoff)
        category_names = [name for log in logs for name in (*log.categorical, *log.text)]
        table = TypedTable(raw, "X", fitted, [*keys.entity, *category_names])
        yield RowReader(table, keys, cutoff, log_format)


def find_key_columns(names: list[str], events: Logs, cutoff: Cutoff) -> KeyColumns:
    """`names` are the columns of X, and `events` holds the logs of one history."""
    (history,) = group_histories(events, names)
    logs = history.logs.values()
    cutoff = unwrap_cutoff(cutoff)
    candidates = {
        "cutoff": [cutoff] if isinstance(cutoff, str) else [],
        "order": [log.order for log in logs if log.order],
    }
    keys = {}
    for key, candidate_names in candidates.items():
        matched_names = _match_names(candidate_names, names)
        if matched_names:
            keys[key] = matched_names[0]
    if isinstance(cutoff, str) and "cutoff" not in keys and not may_be_fixed_cutoff(cutoff):
        remedy = "cutoff= takes a column of X, one time for all rows, or tabseq.FULL_HISTORY."
        raise make_missing_column_error(cutoff, "X", names, remedy)
    return KeyColumns(history.row_columns, keys, history.allows_null_key)


def select_input_columns(names: list[str], keys: KeyColumns, features: Iterable[str]) -> list[str]:
    """The columns of X that a model reads: the keys, the features, and an imputer's flags for those features."""
    feature_names = _match_names(features, names)
    flag_names = [name + flags.FILLED_SUFFIX for name in feature_names if name + flags.FILLED_SUFFIX in names]
    return list(dict.fromkeys([*keys.names, *feature_names, *flag_names]))


def _match_names(requested_names: Iterable[str], names: list[str]) -> list[str]:
    """The spellings in `names` of those of `requested_names` that it has."""
    return list(filter(None, (match_name(name, names) for name in requested_names)))


def _check_not_null(values: pl.Series, key: str, name: str) -> None:
    if values.has_nulls():
        is_null = values.is_null()
        raise InputError(
            f"Column {name!r} of X is null in {is_null.sum():,} row(s), first at position {is_null.arg_max()}. "
            f"Every row needs its {key}: fill those rows in or drop them."
        )
