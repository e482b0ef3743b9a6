"""The features that an explanation lists. Each reads and describes its own value in a row."""

import datetime as dt
import math
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tabseq.attribution.formatting import format_category, format_number, format_quantity
from tabseq.attribution.lag_phrases import Formatter
from tabseq.io.types import DAY, HOUR, WEEK
from tabseq.sequences.rows import Rows

ROW_NUMBER_DIGITS = 6  # a number of X is shown about as the user wrote it
_EPOCH = dt.datetime(1970, 1, 1)


@dataclass(frozen=True)
class RowValues:
    """What the descriptions of a batch of rows read. Each array has a row for each of `rows`."""

    rows: Rows
    lags: np.ndarray  # the ensemble's block
    observed_lags: list[np.ndarray]  # per history, with NaN for no value; the last column is its idle time
    table: np.ndarray  # the table models' input
    term_counts: np.ndarray | None  # (row, term of the bag)

    def mark_empty_rows(self, history_index: int) -> np.ndarray:
        return np.isnan(self.observed_lags[history_index][:, -1])


class Description(NamedTuple):
    value: float | None  # None for a category, or where there is no value
    text: str


@dataclass(frozen=True)
class Feature(ABC):
    name: str
    source: str  # the column of X or of a log under which its importance is counted
    group: Hashable  # equal for near copies
    history_index: int | None  # None unless it reads just one history
    phrase: str

    @abstractmethod
    def describe_row(self, values: RowValues, row: int) -> Description: ...


@dataclass(frozen=True)
class RowColumn(Feature):
    """The column `name` of X."""

    def describe_row(self, values: RowValues, row: int) -> Description:
        cell = values.rows.static[self.name][row]
        if not isinstance(cell, float):
            return Description(None, f"{self.phrase}: {format_category(cell)}")
        if math.isnan(cell):
            return Description(None, f"{self.phrase}: missing")
        return Description(cell, f"{self.phrase}: {format_number(cell, ROW_NUMBER_DIGITS)}")


@dataclass(frozen=True)
class CalendarPhase(Feature):
    period: float

    def describe_row(self, values: RowValues, row: int) -> Description:
        cutoff = values.rows.cutoff[row]
        if not np.isfinite(cutoff):
            return Description(None, f"{self.phrase}: no cutoff")
        time = _EPOCH + dt.timedelta(microseconds=cutoff)
        if self.period == DAY:
            return Description(cutoff % DAY / HOUR, f"{self.phrase}: {time:%H:%M}")
        if self.period == WEEK:
            return Description(time.isoweekday(), f"{self.phrase}: {time:%A}")
        return Description(time.timetuple().tm_yday, f"{self.phrase}: {time.day} {time:%B}")


@dataclass(frozen=True)
class TargetMean(Feature):
    """Its `phrase` names what is averaged."""

    category: Feature
    table_column: int

    def describe_row(self, values: RowValues, row: int) -> Description:
        deviation = float(values.table[row, self.table_column])
        comparison = f"{format_number(abs(deviation), 2)} {'below' if deviation < 0 else 'above'} average"
        category_text = self.category.describe_row(values, row).text
        return Description(deviation, f"{category_text} (in training, its {self.phrase} was {comparison})")


@dataclass(frozen=True)
class HistoryValue(Feature):
    """A column of a history's `observed_lags`."""

    history_index: int
    column: int | None  # None if it has no value to show
    format_value: Formatter
    empty_text: str  # for a history without events
    missing_text: str  # for one without a value of this feature
    row_column: str | None = None  # only the events with the row's category in this column of X are read
    is_category: bool = False

    def read_value(self, values: RowValues, row: int) -> float:
        return math.nan if self.column is None else float(values.observed_lags[self.history_index][row, self.column])

    def describe_row(self, values: RowValues, row: int) -> Description:
        phrase = self.phrase
        if self.row_column:
            phrase += f", where {self.row_column} = {format_category(values.rows.static[self.row_column][row])}"
        value = self.read_value(values, row)
        number = None if self.is_category or math.isnan(value) else value
        if math.isnan(values.observed_lags[self.history_index][row, -1]):
            return Description(number, f"{phrase}: {self.empty_text}")
        if self.column is None:
            return Description(None, phrase)
        return Description(number, f"{phrase}: {self.missing_text if math.isnan(value) else self.format_value(value)}")


@dataclass(frozen=True)
class TimingSequence(Feature):
    """What the networks read from the events' times alone. Its value is the time since the latest one."""

    count: HistoryValue | None  # of the entire history
    count_unit: str
    idle_time: HistoryValue

    def describe_row(self, values: RowValues, row: int) -> Description:
        idle_time = self.idle_time.read_value(values, row)
        if math.isnan(idle_time):
            return Description(None, f"{self.phrase}: {self.idle_time.empty_text}")
        text = f"the latest {self.idle_time.format_value(idle_time)} ago"
        if self.count:
            text = f"{format_quantity(self.count.read_value(values, row), self.count_unit)}, {text}"
        return Description(idle_time, f"{self.phrase}: {text}")


@dataclass(frozen=True)
class CrossValue(Feature):
    operands: tuple[Feature, Feature]
    column: int  # of `lags`
    format_value: Formatter

    def describe_row(self, values: RowValues, row: int) -> Description:
        for operand in self.operands:
            description = operand.describe_row(values, row)
            if description.value is None:  # the model read a fill value
                return description
        value = float(values.lags[row, self.column])
        return Description(value, f"{self.phrase}: {self.format_value(value)}")


@dataclass(frozen=True)
class BagTerm(Feature):
    term: int

    def describe_row(self, values: RowValues, row: int) -> Description:
        assert values.term_counts is not None
        count = float(values.term_counts[row, self.term])
        return Description(count, f"{self.phrase}: {format_number(count)}")
