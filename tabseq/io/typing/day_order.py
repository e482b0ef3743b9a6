"""Infers whether the day, the month or the year comes first in dates such as 01/02/03."""

from collections.abc import Iterable
from itertools import combinations

import numpy as np
import polars as pl

from tabseq.errors import InputError
from tabseq.io.typing.time_layouts import Layout, find_timestamp_layout
from tabseq.io.typing.time_text import DayOrder, compute_days, group_by_layout

DATE_REMEDY = "Write dates as 2024-01-31 or 2024-01-31 14:30:00."

_MIN_EXCESS_RANGE = 4  # more than the range of the last days of months, 28 to 31


def infer_day_order(batches: Iterable[pl.Series], fitted: DayOrder | None, label: str) -> DayOrder | None:
    """Reads batches of text until one order remains, or only the first if none of its values depends on the order."""
    evidence = _DayOrderEvidence(label)
    for batch in batches:
        text = batch.cast(pl.String)
        evidence.add_batch(text.filter(~text.str.contains(r"^\d{4}[-/.]")))
        if not evidence.has_dates or len(evidence.valid_orders) == 1:
            break
    return evidence.select_order(fitted)


class _DayOrderEvidence:
    """What the batches of one column show about its day order."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.has_dates = False  # whether any value depends on the order
        self._counterexamples: dict[DayOrder, str] = {}  # for each excluded order, a value that excludes it
        self._ambiguous_values: dict[tuple[DayOrder, DayOrder], str] = {}
        self._separators: set[str | None] = set()
        self._first_fields: set[int] = set()
        self._last_fields: set[int] = set()

    @property
    def valid_orders(self) -> list[DayOrder]:
        return [order for order in DayOrder if order not in self._counterexamples]

    def add_batch(self, text: pl.Series) -> None:
        """`text` is a String column without nulls. Values that are no date in any order are ignored."""
        for layout, indices, fields in group_by_layout(text, find_timestamp_layout):
            if layout is not None and layout.separator:
                self._add_group(text, indices, layout, fields)
        if not self.valid_orders:
            day_first_value = self._counterexamples[DayOrder.MONTH_FIRST]
            month_first_value = self._counterexamples[DayOrder.DAY_FIRST]
            raise InputError(
                f"{self.label} holds {day_first_value!r} and {month_first_value!r}, "
                f"which have the day and the month in different orders. {DATE_REMEDY}"
            )

    def _add_group(self, text: pl.Series, indices: np.ndarray, layout: Layout, fields: np.ndarray) -> None:
        self.has_dates = True
        self._separators.add(layout.separator)
        self._last_fields.update((fields[0].min(), fields[0].max()))
        self._first_fields.update((fields[2].min(), fields[2].max()))
        days = {}
        is_valid = {}
        for order in DayOrder:
            days[order], is_valid[order] = compute_days(layout, fields, order)
        is_date = np.any(list(is_valid.values()), axis=0)
        for order in DayOrder:
            for index in indices[is_date & ~is_valid[order]][:1]:
                self._counterexamples.setdefault(order, text[int(index)])
        for first, second in combinations(DayOrder, 2):
            for index in indices[is_date & (days[first] != days[second])][:1]:
                self._ambiguous_values.setdefault((first, second), text[int(index)])

    def select_order(self, fitted: DayOrder | None) -> DayOrder | None:
        """The only valid order, else `fitted`. None if every valid order gives the same dates."""
        orders = self.valid_orders
        if fitted in orders or not self.has_dates:
            return fitted
        if len(orders) > 1 and DayOrder.YEAR_FIRST in orders and self._has_year_last():
            orders.remove(DayOrder.YEAR_FIRST)
        if self._separators == {"."} and DayOrder.DAY_FIRST in orders:  # no country writes month.day.year
            orders = [order for order in orders if order != DayOrder.MONTH_FIRST]
        for pair in combinations(orders, 2):
            if pair in self._ambiguous_values:
                fields = " or the ".join(order.removesuffix("_first") for order in orders)
                raise InputError(
                    f"{self.label} holds {self._ambiguous_values[pair]!r}, where the {fields} could come first. "
                    + DATE_REMEDY
                )
        return orders[0] if len(orders) == 1 else None

    def _has_year_last(self) -> bool:
        """Most dates with a two-digit year are also valid with the year first, but a log's days vary more."""
        first_range = max(self._first_fields) - min(self._first_fields)
        last_range = max(self._last_fields) - min(self._last_fields)
        could_be_month_starts = self._last_fields == {1}
        return first_range >= last_range + _MIN_EXCESS_RANGE and not could_be_month_starts
