"""Reads a file source, and converts its text to numbers and times where no cell is lost."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import polars as pl

from tabseq.io.frames import join_columns
from tabseq.io.names import match_name
from tabseq.io.paths import PathLike
from tabseq.io.readers import RawTable, collect_table, open_table
from tabseq.io.readers.listing import select_untyped_names
from tabseq.io.typed_table import TypedTable, compute_batch_size
from tabseq.io.types import Role, TimeType
from tabseq.io.typing.numbers import convert_numbers, infer_decimal_mark
from tabseq.io.typing.roles import SAMPLE_SIZE, infer_role
from tabseq.io.typing.text import drop_missing_text
from tabseq.io.typing.time_text import MonthPosition
from tabseq.io.typing.times import TimeFormat, convert_times, infer_time_format, make_time_column

NANOSECOND_DIGITS = r":\d\d[.,]\d{6}\d*[1-9]"  # parsed times are in microseconds
MAX_EXACT_INTEGER = 2**53


def read_table(
    path: PathLike, text_names: Sequence[str] = (), time_names: Sequence[str] = (), **options: Any
) -> pl.DataFrame:
    """All of `open_converted_table`, in memory."""
    with open_converted_table(path, text_names, time_names, **options) as table:
        return collect_table(table)


@contextmanager
def open_converted_table(
    path: PathLike,
    text_names: Sequence[str] = (),
    time_names: Sequence[str] = (),
    *,
    decimal_mark: str | None = None,
    time_formats: Mapping[str, TimeFormat] | None = None,
    period_end_names: Collection[str] = (),
    required_names: Collection[str] = (),
) -> Iterator[RawTable]:
    """`text_names` stay text, `time_names` become times, and other text becomes numbers if it has nothing else.

    The string columns of Parquet and Arrow files keep their type, unless they are times. `decimal_mark` and
    `time_formats` are those of a fitted model, and settle what the file leaves ambiguous.
    """
    with open_table(
        path,
        repr(os.fspath(path)),
        opaque_names=text_names,
        period_end_names=period_end_names,
        required_names=[*text_names, *time_names, *required_names],
    ) as raw:
        string_names = [name for name, dtype in raw.schema.items() if dtype == pl.String]
        time_columns = [name for name in string_names if match_name(name, time_names)]
        untyped_names = select_untyped_names(path, string_names)
        number_columns = [name for name in untyped_names if not match_name(name, [*text_names, *time_names])]
        samples = TypedTable(raw, "the table", None).sample_columns([*time_columns, *number_columns])
        decimal_mark = find_decimal_mark(list(samples.values()), path, decimal_mark)
        time_formats = time_formats or {}
        parsers = {}
        for name, sample in samples.items():
            label = describe_column(sample, path)
            time_format = None
            if name in time_columns:
                fitted_format = time_formats.get(match_name(name, time_formats) or "")
                batches = (batch[name] for batch in raw.iterate_batches([name], compute_batch_size(1)))
                with closing(batches):
                    time_format = infer_time_format(batches, fitted_format, label)
            parsers[name] = _TextParser(label, decimal_mark, time_format)
        yield _ConvertedTable(raw, parsers)


@dataclass(frozen=True)
class _TextParser:
    """Converts the batches of one text column."""

    label: str
    decimal_mark: str | None
    time_format: TimeFormat | None  # None for a column of numbers

    def infer_values(self, text: pl.Series) -> pl.Series:
        """The batch in the narrowest type that holds it."""
        if self.time_format is None:
            return convert_number_text(text, self.decimal_mark, self.label)
        return _convert_with_time_format(text, self.time_format, self.decimal_mark, self.label)

    def parse_values(self, text: pl.Series, dtype: pl.DataType) -> pl.Series:
        if dtype in (pl.String, pl.Int64):
            return text.cast(dtype, strict=False)
        if self.time_format is not None and dtype.is_temporal():
            times = convert_times(text, self.time_format, self.decimal_mark, self.label)
            return make_time_column(times, text.name).cast(dtype)
        return convert_numbers(text, self.decimal_mark, clip=False).values.cast(dtype)


class _ConvertedTable:
    """`raw`, in which each column of `parsers` has the narrowest type that holds all its batches."""

    def __init__(self, raw: RawTable, parsers: Mapping[str, _TextParser]) -> None:
        self._raw = raw
        self._parsers = parsers
        self.row_count = raw.row_count
        self.schema = pl.Schema(dict(raw.schema) | {name: self._infer_dtype(name) for name in parsers})

    def _infer_dtype(self, name: str) -> pl.DataType:
        parser = self._parsers[name]
        dtypes: set[pl.DataType] = set()
        has_long_integer = False
        for batch in self._raw.iterate_batches([name], compute_batch_size(1)):
            values = parser.infer_values(batch.to_series())
            if values.dtype == pl.String:
                return values.dtype
            if values.count():
                dtypes.add(values.dtype)
            if values.dtype == pl.Int64:
                has_long_integer |= not values.is_between(-MAX_EXACT_INTEGER, MAX_EXACT_INTEGER, "none").all()
        if not dtypes:
            return parser.infer_values(pl.Series(name, dtype=pl.String)).dtype
        if len(dtypes) == 1:
            return dtypes.pop()
        return pl.String() if has_long_integer or any(dtype.is_temporal() for dtype in dtypes) else pl.Float64()

    def iterate_batches(self, names: Sequence[str], batch_size: int) -> Iterator[pl.DataFrame]:
        for batch in self._raw.iterate_batches(names, batch_size):
            yield join_columns(map(self._parse_column, batch))

    def _parse_column(self, column: pl.Series) -> pl.Series:
        parser = self._parsers.get(column.name)
        return parser.parse_values(column, self.schema[column.name]).alias(column.name) if parser else column


def describe_column(column: pl.Series, path: PathLike) -> str:
    return f"Column {column.name!r} of {os.fspath(path)!r}"


def find_decimal_mark(columns: Sequence[pl.Series], path: PathLike, fitted: str | None) -> str | None:
    samples = {describe_column(column, path): column.drop_nulls().head(SAMPLE_SIZE) for column in columns}
    return infer_decimal_mark(samples, fitted)


def convert_number_text(text: pl.Series, decimal_mark: str | None, label: str) -> pl.Series:
    """The column as integers, booleans or floats. It stays text if it has a remark, or codes such as 007."""
    if len(convert_numbers(text.head(SAMPLE_SIZE), decimal_mark).remarks):  # the quick answer for most categories
        return text
    numbers = _convert_to_narrowest_type(text, decimal_mark)
    if numbers.dtype == pl.String or infer_role(text.unique(), decimal_mark, label) == Role.CATEGORY:
        return text
    return numbers


def convert_time_text(
    text: pl.Series,
    fitted: TimeFormat | None,
    decimal_mark: str | None,
    label: str,
    month_position: MonthPosition = "end",
) -> pl.Series:
    """The column as times. It stays text if it mixes dates and timestamps, or has nanoseconds."""
    return _convert_with_time_format(
        text, infer_time_format([text], fitted, label), decimal_mark, label, month_position
    )


def _convert_with_time_format(
    text: pl.Series,
    time_format: TimeFormat,
    decimal_mark: str | None,
    label: str,
    month_position: MonthPosition = "end",
) -> pl.Series:
    times = convert_times(text, time_format, decimal_mark, label, month_position=month_position)
    if times.time_type == TimeType.NUMBER:
        return _convert_to_narrowest_type(text, decimal_mark)
    if isinstance(times.is_date, pl.Series) or text.str.contains(NANOSECOND_DIGITS).any():
        return text
    return make_time_column(times, text.name)


def _convert_to_narrowest_type(text: pl.Series, decimal_mark: str | None) -> pl.Series:
    values = drop_missing_text(text)
    floats, remarks = convert_numbers(text, decimal_mark, clip=False)
    if len(remarks):
        return text
    if len(values) and values.str.contains(r"^[+-]?[0-9]+$").all():
        integers = text.cast(pl.Int64, strict=False)
        return integers if integers.count() == len(values) else text
    if len(values) and values.str.contains(r"(?i)^(true|false)$").all():
        return floats.cast(pl.Boolean)
    has_long_integer = text.filter(floats.abs() >= MAX_EXACT_INTEGER).str.contains(r"^[+-]?[0-9]+$").any()
    return text if has_long_integer else floats
