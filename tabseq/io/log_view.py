"""One opened log: the keys of its events, and which of them are visible."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from tabseq.errors import InputError
from tabseq.io import flags
from tabseq.io.columns import ENTITY, ORDER, TIME
from tabseq.io.durations import convert_duration
from tabseq.io.entity_cutoffs import EntityCutoffs, fits_int64
from tabseq.io.events import KEY_ARGUMENTS, Events, describe_log
from tabseq.io.formats import TableFormat
from tabseq.io.frames import create_frame
from tabseq.io.keys import describe_columns, get_id_format_key
from tabseq.io.readers import RawTable
from tabseq.io.typed_table import TypedTable, compute_batch_size, get_empty_column
from tabseq.io.types import DAY, TimeType
from tabseq.io.typing.epochs import check_epoch_units
from tabseq.io.typing.roles import SAMPLE_SIZE
from tabseq.io.typing.text import is_text_dtype
from tabseq.io.typing.times import NUMERIC_TIME_FORMAT, ParsedTimes

TIME_KEYS = ("time", "known_at")
EVENT_TIME = "tabseq.event_time"  # when the event happened; `TIME` is when it became known
REPORTED_TIME = "tabseq.reported_time"  # the column `known_at`
_LAST_ORDER = pl.Series([np.inf])

type TimeObserver = Callable[[str, np.ndarray], None]  # gets a log's name and a batch's known times, visible or not


class EventBatch(NamedTuple):
    keys: pl.DataFrame  # `KEYS`, `EVENT_TIME` and, with a `known_at` column, `REPORTED_TIME`
    cells: pl.DataFrame  # as the source has them


def _select_visible_events(batch: EventBatch, cutoffs: EntityCutoffs) -> EventBatch:
    """The entity key becomes the entity's number."""
    entities = cutoffs.number_entities(batch.keys[ENTITY])
    is_visible = cutoffs.find_visible_events(entities, batch.keys[TIME].to_numpy(), batch.keys[ORDER].to_numpy())
    batch.keys.replace_column(0, pl.Series(ENTITY, entities))
    return _filter_batch(batch, pl.Series(is_visible))


def _filter_batch(batch: EventBatch, mask: pl.Series) -> EventBatch:
    return batch if mask.all() else EventBatch(batch.keys.filter(mask), batch.cells.filter(mask))


class LogView:
    """A log whose source is open.

    Attributes:
        entity_columns: The table's own names for the columns of the key.
        key_columns: For each of `KEY_ARGUMENTS` that names a column, the table's own name for it.
        event_count: The number of rows in the source, including any that are skipped.
        numeric_time_range: Of the first events; None unless the times are numbers.
        delay: The duration `known_at`; zero if that is a column or None.
        dates_at_day_end: Set by the scanner, as it depends on the other logs too.
    """

    def __init__(self, name: str, events: Events, raw: RawTable, fitted: TableFormat | None, label: str = "") -> None:
        self.name = name
        self.events = events
        self.table = TypedTable(raw, label or describe_log(name), fitted, events.list_non_numeric_columns())
        self.event_count = raw.row_count
        self.entity_columns = find_entity_columns(self.table, events)
        self.key_columns = {
            key: self.table.find_column(getattr(events, key), f"Check {key}=.")
            for key in KEY_ARGUMENTS
            if isinstance(getattr(events, key), str)
        }
        for index, column in enumerate(self.entity_columns):
            self.table.find_id_format(get_id_format_key(index), column)
        self.dates_at_day_end = False
        first_times = self._read_first_times("time")
        self.time_type = first_times.time_type
        self.numeric_time_range = find_numeric_range(first_times)
        self.delay = 0.0
        if "known_at" in self.key_columns:
            self._check_known_at_type()
        elif events.known_at is not None and self.event_count:
            self.delay = convert_duration(events.known_at, self.time_type, "known_at")
        if "order" in self.key_columns:
            self.table.find_time_format("order", self.key_columns["order"], NUMERIC_TIME_FORMAT)

    def list_key_columns(self) -> list[str]:
        return [*self.entity_columns, *self.key_columns.values()]

    def describe_entity_columns(self) -> str:
        return f"{describe_columns(self.entity_columns)} of {self.table.label}"

    def _iterate_times(self, key: str) -> Generator[ParsedTimes]:
        """Batches of a time column. A temporal type says all that callers need, so its one batch is empty."""
        name = self.key_columns[key]
        dtype = self.table.raw.schema[name]
        if dtype.is_temporal() or not self.event_count:
            yield self.table.convert_times(key, get_empty_column(name, dtype))
        else:
            yield from (self.table.convert_times(key, column) for column in self.table.iterate_column(name))

    def _read_first_times(self, key: str) -> ParsedTimes:
        with closing(self._iterate_times(key)) as batches:
            return next(batches)

    def _check_known_at_type(self) -> None:
        name = self.key_columns["known_at"]
        self.table.find_time_format("known_at", name, self.table.find_time_format("time", self.key_columns["time"]))
        time_type = self._read_first_times("known_at").time_type
        if time_type != self.time_type and self.event_count:
            raise InputError(
                f"Column {name!r} holds {time_type.description}, "
                f"but {self.key_columns['time']!r} holds {self.time_type.description}. Convert one of them."
            )

    @cached_property
    def has_dates(self) -> bool:
        """Whether some event's time of becoming known has only a date."""
        return self._contains_time("known_at" if "known_at" in self.key_columns else "time", is_date=True)

    @cached_property
    def has_times_of_day(self) -> bool:
        return any(self._contains_time(key, is_date=False) for key in TIME_KEYS if key in self.key_columns)

    @cached_property
    def has_only_dates(self) -> bool:
        """Whether every value of the column `time` is a date."""
        if self.table.raw.schema[self.key_columns["time"]] == pl.Date:
            return True
        return self._contains_time("time", is_date=True) and not self._contains_time("time", is_date=False)

    def _contains_time(self, key: str, *, is_date: bool) -> bool:
        if self.time_type != TimeType.NAIVE or not self.event_count:
            return False
        is_text = is_text_dtype(self.table.raw.schema[self.key_columns[key]])
        for times in self._iterate_times(key):
            if not is_text:
                return times.is_date is is_date
            if (times.values.is_not_null() & (times.is_date == is_date)).any():
                return True
        return False

    def iterate_events(
        self,
        names: Iterable[str] = (),
        cutoffs: EntityCutoffs | None = None,
        batch_size: int | None = None,
        observe_times: TimeObserver | None = None,
    ) -> Generator[EventBatch]:
        """Events in the source's order, with the columns `names`. With `cutoffs`, only the visible ones.

        Without `cutoffs`, the entity key is text or an integer. Formatting integers would be much of a scan's time.
        """
        names = [*self.entity_columns, *(self.key_columns[key] for key in self._time_keys), *names]
        has_added_rows = flags.ADDED_COLUMN in self.table.raw.schema
        if has_added_rows:
            names.append(flags.ADDED_COLUMN)
        for cells in self.table.iterate_batches(names, batch_size or compute_batch_size(len(names))):
            if has_added_rows:
                cells = cells.filter(flags.find_unflagged_rows(cells[flags.ADDED_COLUMN]))
            batch = self._convert_keys(cells)
            if observe_times:
                observe_times(self.name, batch.keys[TIME].to_numpy())
            if cutoffs is not None:
                batch = _select_visible_events(batch, cutoffs)
            if len(batch.keys):
                yield batch

    @property
    def _time_keys(self) -> list[str]:
        return [key for key in ("time", "order", "known_at") if key in self.key_columns]

    def _convert_entity(self, cells: pl.DataFrame) -> pl.Series:
        columns = [cells[name] for name in self.entity_columns]
        is_integer = len(columns) == 1 and fits_int64(columns[0].dtype)
        return columns[0] if is_integer else self.table.convert_entity_ids(columns)

    def _convert_key(self, key: str, column: pl.Series) -> pl.Series:
        """`key` is one of `_time_keys`, or names an id format."""
        if key in self._time_keys:
            return self.table.convert_times(key, column).values
        return self.table.convert_ids(key, column)

    def _convert_keys(self, cells: pl.DataFrame) -> EventBatch:
        times = {key: self._convert_times(key, cells) for key in TIME_KEYS if key in self.key_columns}
        values = {
            key: times[key].values if key in times else self._convert_key(key, cells[self.key_columns[key]])
            for key in self._time_keys
        }
        values["entity"] = self._convert_entity(cells)
        keys = {
            ENTITY: values["entity"],
            TIME: self._compute_known_times(times["time"], times.get("known_at")),
            # Events of a log without `order` come after all ties, so no row at their time sees them.
            ORDER: values["order"] if "order" in values else _LAST_ORDER.new_from_index(0, len(cells)),
            EVENT_TIME: values["time"],
        }
        if "known_at" in values:
            keys[REPORTED_TIME] = values["known_at"]
        batch = EventBatch(create_frame(keys), cells)
        if not any(column.has_nulls() for column in values.values()):
            return batch
        if not self.events.drop_null_keys:
            self._refuse_null_keys(cells)
        return _filter_batch(batch, batch.keys.select(pl.all_horizontal(pl.all().is_not_null())).to_series())

    def _convert_times(self, key: str, cells: pl.DataFrame) -> ParsedTimes:
        name = self.key_columns[key]
        times = self.table.convert_times(key, cells[name])
        time_range = find_numeric_range(times)
        if time_range and self.numeric_time_range:
            label = self.table.describe_column(name)
            check_epoch_units({label: time_range, "the log's first batch of times": self.numeric_time_range})
        return times

    def read_known_times(self, cells: pl.DataFrame) -> np.ndarray:
        """The key `TIME` of each row of `cells`; NaN where one of its times is null."""
        times = {key: self._convert_times(key, cells) for key in TIME_KEYS if key in self.key_columns}
        has_null = np.any([time.values.is_null().to_numpy() for time in times.values()], axis=0)
        return np.where(has_null, np.nan, self._compute_known_times(times["time"], times.get("known_at")).to_numpy())

    def _compute_known_times(self, time: ParsedTimes, known_at: ParsedTimes | None) -> pl.Series:
        if known_at is None:
            known_times = self._position_dates(time)
            return known_times + self.delay if self.delay else known_times
        reported_times = self._position_dates(known_at)
        latest_times = pl.max_horizontal(reported_times, self._position_dates(time).alias("time"))
        return pl.select(
            pl.when(known_at.values >= time.values).then(reported_times).otherwise(latest_times)
        ).to_series()

    def _position_dates(self, times: ParsedTimes) -> pl.Series:
        return move_dates_to_day_end(times) if self.dates_at_day_end else times.values

    def _refuse_null_keys(self, cells: pl.DataFrame) -> None:
        required_columns = [] if self.events.allows_null_key else self.entity_columns
        names = {get_id_format_key(index): name for index, name in enumerate(required_columns)}
        names |= {key: self.key_columns[key] for key in self._time_keys}
        for key, name in names.items():
            if self._convert_key(key, cells[name]).has_nulls():
                raise self._make_null_key_error(key, name)

    def _make_null_key_error(self, key: str, name: str) -> InputError:
        batches = self.table.iterate_batches([name], compute_batch_size(1))
        null_count = sum(self._convert_key(key, cells[name]).null_count() for cells in batches)
        return InputError(
            f"{self.table.describe_column(name)} is null in {null_count:,} event(s). "
            "Fill them in, or skip those events with drop_null_keys=True (--drop-null-keys)."
        )

    def contains_any_entity(self, cutoffs: EntityCutoffs) -> bool:
        return any(cutoffs.contains_any_id(batch.keys[ENTITY]) for batch in self.iterate_events(batch_size=SAMPLE_SIZE))

    def read_entity_ids(self) -> pl.Series:
        return collect_distinct(
            (batch.keys[ENTITY].unique().cast(pl.String) for batch in self.iterate_events()), pl.String
        )


def find_entity_columns(table: TypedTable, events: Events) -> list[str]:
    """The table's own names for the columns of the log's key."""
    remedy = "Check key_by." if events.row_entity else "Check entity=."
    return [table.find_column(name, remedy) for name in events.key.log_columns]


def move_dates_to_day_end(times: ParsedTimes) -> pl.Series:
    """The values, with each date at its last microsecond."""
    is_date = times.is_date if isinstance(times.is_date, bool) else times.is_date.cast(pl.Float64)
    return times.values if is_date is False else times.values + is_date * (DAY - 1)


def find_numeric_range(times: ParsedTimes) -> tuple[float, float] | None:
    if times.time_type != TimeType.NUMBER or not times.values.count():
        return None
    values = times.values.drop_nulls().to_numpy()
    return float(values.min()), float(values.max())


def collect_distinct(batches: Iterable[pl.Series], dtype: pl.DataType | type[pl.DataType]) -> pl.Series:
    """Duplicates are removed whenever the list has doubled, so time is linear and memory follows the result."""
    values = pl.Series(dtype=dtype)
    distinct_count = 0
    for batch in batches:
        values.append(batch)
        if len(values) > 2 * distinct_count:
            values = values.unique()
            distinct_count = len(values)
    return values.unique()
