"""The table of --rows. A model gets its text untyped, and the output gets its cells as they went in."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from tabseq.errors import InputError
from tabseq.io.frames import join_columns
from tabseq.io.names import make_missing_column_error, match_name
from tabseq.io.paths import expand_path, is_parquet
from tabseq.io.readers import collect_table, open_table
from tabseq.io.readers.listing import select_untyped_names
from tabseq.io.readers.verbatim import get_verbatim_view
from tabseq.io.table_reading import convert_number_text, convert_time_text, describe_column, find_decimal_mark
from tabseq.io.table_writing import infer_output_format
from tabseq.io.types import Role
from tabseq.io.typing.numbers import convert_numbers
from tabseq.io.typing.roles import infer_role
from tabseq.io.typing.text import TextFormat, convert_text, drop_missing_text, infer_category_format
from tabseq.io.typing.times import TimeFormat

# Without a unit, a plus sign, or an exponent that may be part of a code, as in 12E3.
PLAIN_NUMBER = r"(?i)^(-?[\d.,]+(e[+-]\d+)?|-?\d[.,]\d+e\d+|-?inf|true|false)$"


@dataclass(frozen=True)
class InputRows:
    table: pl.DataFrame  # as a model reads it
    source_columns: Sequence[pl.Series] = ()  # as they were read, where `table` has converted them
    path: str = ""  # empty if the rows are the log's entities
    untyped_names: Sequence[str] = ()  # the text columns whose type the file doesn't declare
    text_names: Sequence[str] = ()  # ids and categories, whatever they hold
    cutoff_name: str | None = None
    decimal_mark: str | None = None
    pandas_source: pa.Table | None = None  # a Parquet file that pandas wrote, with types that Polars lacks
    verbatim_cells: pl.DataFrame | None = None  # of a CSV or Excel file, as they were written

    @classmethod
    def from_path(
        cls,
        path: str,
        text_names: Sequence[str],
        cutoff: object,
        required_names: Sequence[str],
        fitted_mark: str | None,
    ) -> Self:
        cutoff_names = [cutoff] if isinstance(cutoff, str) else []
        table, verbatim_cells = _read_cells(path, [*text_names, *cutoff_names, *required_names])
        cutoff_name = match_name(cutoff, table.columns) if isinstance(cutoff, str) else None
        untyped_names = select_untyped_names(path, [column.name for column in table if column.dtype == pl.String])
        rows = cls(
            table,
            path=path,
            untyped_names=untyped_names,
            text_names=text_names,
            cutoff_name=cutoff_name,
            pandas_source=_read_pandas_source(path),
            verbatim_cells=verbatim_cells,
        )
        return replace(rows, decimal_mark=find_decimal_mark(rows._list_value_columns(), path, fitted_mark))

    def split_label(self, label: str) -> tuple[pl.DataFrame, pl.Series]:
        name = match_name(label, self.table.columns)
        if name is None:
            raise make_missing_column_error(label, "--rows", self.table.columns, "Check --label.")
        return self.table.drop(name), self._convert_label(self.table.with_columns(self.source_columns)[name])

    def apply_label_decimal_mark(self, label: str) -> Self:
        """A model doesn't see the label's text, so if only that shows the decimal mark, the numbers are typed here."""
        columns = [column for column in self._list_value_columns() if not match_name(column.name, [label])]
        columns = [column for column in columns if column.name != self.cutoff_name]
        with suppress(InputError):
            if (find_decimal_mark(columns, self.path, None) or ".") == (self.decimal_mark or "."):
                return self
        numbers = [convert_number_text(column, self.decimal_mark, self._describe_column(column)) for column in columns]
        return self._replace_columns(numbers)

    def mark_categorical(self, names: Sequence[str]) -> Self:
        """Give the columns `names` a type that a model reads as categories, although no `Events` names them."""
        columns = [column for column in self.table if match_name(column.name, names)]
        text_format = TextFormat(strips_zero_fraction=False)
        return self._replace_columns([convert_text(column, text_format).cast(pl.Categorical) for column in columns])

    def restore_cells(
        self, tables: Iterable[pl.DataFrame], output_path: Path, cutoff_format: TimeFormat | None
    ) -> Iterator[pl.DataFrame]:
        """`tables` are consecutive parts of `table`, each followed by new columns."""
        cells = self.table.with_columns(self.source_columns)
        if infer_output_format(output_path) == "parquet":
            cells = join_columns(self._convert_losslessly(column, cutoff_format) for column in cells)
        elif self.verbatim_cells is not None:
            cells = self.verbatim_cells
        offset = 0
        for table in tables:
            yield cells.slice(offset, len(table)).hstack(table.get_columns()[self.table.width :])
            offset += len(table)

    def _replace_columns(self, columns: Sequence[pl.Series]) -> Self:
        source_columns = [*self.source_columns, *(self.table[column.name] for column in columns)]
        return replace(self, table=self.table.with_columns(columns), source_columns=source_columns)

    def _list_value_columns(self) -> list[pl.Series]:
        return [self.table[name] for name in self.untyped_names if not match_name(name, self.text_names)]

    def _describe_column(self, column: pl.Series) -> str:
        return describe_column(column, self.path)

    def _convert_label(self, column: pl.Series) -> pl.Series:
        if self.pandas_source is not None and column.dtype == pl.Categorical:  # its classes may be numbers
            return pl.Series(column.name, self.pandas_source[column.name])
        if column.name not in self.untyped_names:
            return column
        label = self._describe_column(column)
        if not match_name(column.name, self.text_names):
            numbers = convert_number_text(column, self.decimal_mark, label)
            if numbers.dtype != pl.String:
                return numbers
            remarks = convert_numbers(column, self.decimal_mark).remarks
            if len(remarks) and infer_role(column, self.decimal_mark, label) == Role.NUMBER:
                raise InputError(
                    f"{label} holds numbers, but also {remarks[0]!r}. Correct it, or name the column as categorical."
                )
        missing_markers = infer_category_format(column).missing_markers
        return convert_text(column, TextFormat(missing_markers, strips_zero_fraction=False))

    def _convert_losslessly(self, column: pl.Series, cutoff_format: TimeFormat | None) -> pl.Series:
        """For Parquet: the cutoffs as times, and plain numbers as numbers unless two spellings would become one."""
        if column.name not in self.untyped_names or match_name(column.name, self.text_names):
            return column
        label = self._describe_column(column)
        if column.name == self.cutoff_name:
            return convert_time_text(column, cutoff_format, self.decimal_mark, label, month_position="start")
        spellings = drop_missing_text(column).unique()
        if not spellings.str.contains(PLAIN_NUMBER).all():
            return column
        # 1.1 and 1.10 may be two versions, but 1 and 1.0 are one number.
        fractions = spellings.filter(spellings.str.contains(r"^\d+[.,]\d*[1-9]0*$"))
        if convert_numbers(fractions, self.decimal_mark).values.is_duplicated().any():
            return column
        return convert_number_text(column, self.decimal_mark, label)


def _read_cells(path: str, required_names: Sequence[str]) -> tuple[pl.DataFrame, pl.DataFrame | None]:
    """The table and its verbatim cells, from one parse. A column that is equal in both is held once."""
    with open_table(path, "--rows", required_names=required_names, keeps_verbatim=True) as raw:
        table = collect_table(raw)
        verbatim_view = get_verbatim_view(raw)
        if verbatim_view is raw:
            return table, None
        cells = collect_table(verbatim_view)
    equal_columns = [column for column in table if column.name in cells.columns and column.equals(cells[column.name])]
    return table, cells.with_columns(equal_columns)


def _read_pandas_source(path: str) -> pa.Table | None:
    file = expand_path(path)
    if not (is_parquet(file) and os.path.isfile(file)):
        return None
    with pq.ParquetFile(file, coerce_int96_timestamp_unit="us") as reader:
        return reader.read() if reader.schema_arrow.pandas_metadata else None
