"""Finds the columns of the logs that a label names, and converts them to the types that its SQL sees."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from tabseq.io.columns import LOG_NAME_COLUMN
from tabseq.io.events import Events
from tabseq.io.log_view import TIME_KEYS, LogView
from tabseq.io.names import match_name
from tabseq.io.types import Role
from tabseq.io.typing.roles import infer_role
from tabseq.io.typing.text import convert_text, infer_category_format, is_text_dtype
from tabseq.io.typing.times import make_time_column
from tabseq.labeling.cutoffs import CUTOFF_COLUMN
from tabseq.labeling.expression import LabelExpression, Reference

type Converter = Callable[[pl.Series], pl.Series]


def list_candidate_names(reference: Reference, log_name: str) -> list[str]:
    """The columns of one log that `reference` may name. A lookup's column has a dot, and so does `log.column`."""
    names = [".".join(reference)]
    if log_name and len(reference) > 1 and match_name(reference[0], [log_name]):
        names.insert(0, ".".join(reference[1:]))
    return names


def include_label_columns(log: Events, names: Sequence[str]) -> Events:
    """A label may read a column in `ignore`, such as a flag that is filled in afterward."""
    return replace(log, ignore=[name for name in log.ignore if not match_name(name, names)])


def find_cutoff_references(expression: LabelExpression) -> list[Reference]:
    return [reference for reference in expression.references if match_name(".".join(reference), [CUTOFF_COLUMN])]


class LabelColumns:
    """The columns of one log that a label names.

    Attributes:
        source_names: For each reference to a column of this log, the table's own name for it.
        references: Those, and the references to the log's name.
    """

    def __init__(self, view: LogView, expression: LabelExpression) -> None:
        self.view = view
        self._expression = expression
        self.source_names: dict[Reference, str] = {}
        self.references: list[Reference] = []
        for reference in expression.references:
            matches = [match_name(name, view.table.names) for name in list_candidate_names(reference, view.name)]
            if any(matches):
                self.source_names[reference] = next(filter(None, matches))
            if any(matches) or (view.name and match_name(".".join(reference), [LOG_NAME_COLUMN])):
                self.references.append(reference)
        if self.source_names.keys() & find_cutoff_references(expression):
            raise expression.make_error(
                f"{CUTOFF_COLUMN!r} is both the row's cutoff and a column of {view.table.label}. Rename that column"
            )
        self._converters = {name: _select_converter(view, name) for name in self.source_names.values()}

    def convert_cells(self, cells: pl.DataFrame) -> list[pl.Series]:
        """A column for each of `references`, under its generated name."""
        columns = {reference: self._converters[name](cells[name]) for reference, name in self.source_names.items()}
        log_names = pl.repeat(self.view.name, len(cells), dtype=pl.String, eager=True)
        return [
            columns.get(reference, log_names).alias(self._expression.get_column_name(reference))
            for reference in self.references
        ]

    def create_empty_columns(self) -> list[pl.Series]:
        return self.convert_cells(pl.DataFrame(schema=self.view.table.select_schema(self.source_names.values())))


def _select_converter(view: LogView, name: str) -> Converter:
    """Typed columns keep their types. Text is parsed as every estimator parses it."""
    table = view.table
    dtype = table.raw.schema[name]
    time_key = next((key for key in TIME_KEYS if view.key_columns.get(key) == name), None)
    if time_key and not dtype.is_temporal() and (is_text_dtype(dtype) or view.time_type.has_calendar):
        return partial(_convert_times, view, time_key)
    if not is_text_dtype(dtype):
        return _convert_typed_column

    sample = table.sample_columns([name])[name]
    category_names = [*view.events.key.log_columns, *view.events.categorical, *view.events.text]
    is_category = match_name(name, category_names) or name == view.key_columns.get("variable")
    role = Role.CATEGORY if is_category else infer_role(sample, table.decimal_mark, table.describe_column(name))
    if role == Role.CATEGORY:
        return partial(convert_text, text_format=infer_category_format(sample))
    if role == Role.NUMBER:
        return partial(table.convert_numbers, name)
    return partial(_convert_times, view, f"label column {name}")


def _convert_typed_column(column: pl.Series) -> pl.Series:
    return column.fill_nan(None) if column.dtype.is_float() else column


def _convert_times(view: LogView, key: str, column: pl.Series) -> pl.Series:
    """The type must be the same in every batch, so numbers are floats, and only the log's time can be a date."""
    view.table.find_time_format(key, column.name, view.table.get_format().time_formats["time"])
    times = view.table.convert_times(key, column)._replace(is_date=key == "time" and view.has_only_dates)
    converted = make_time_column(times, column.name)
    return converted.cast(pl.Float64) if converted.dtype.is_numeric() else converted
