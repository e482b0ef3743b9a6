"""One table's columns in the three forms that tabseq reads: text, numbers and times.

Logs, X and a stream's events all pass through here, so their ids, categories and times always compare alike.
"""

from collections.abc import Collection, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from functools import cached_property, lru_cache

import polars as pl

from tabseq.errors import InputError, emit_warning
from tabseq.io import flags
from tabseq.io.formats import TableFormat
from tabseq.io.keys import get_id_format_key, join_ids
from tabseq.io.names import make_missing_column_error, match_name
from tabseq.io.prefetch import prefetch_batches
from tabseq.io.readers import RawTable
from tabseq.io.types import Role, TimeType
from tabseq.io.typing.numbers import convert_numbers, infer_decimal_mark
from tabseq.io.typing.roles import SAMPLE_SIZE, infer_role
from tabseq.io.typing.text import TextFormat, convert_text, infer_id_format, is_text_dtype
from tabseq.io.typing.time_text import MonthPosition
from tabseq.io.typing.times import ParsedTimes, TimeFormat, convert_times, infer_time_format

BATCH_EVENTS = 1 << 18  # the most events, and cells, that are read at a time
BATCH_CELLS = 1 << 24
MIN_PREFETCH_EVENTS = 1 << 16  # smaller batches are for samples, which are abandoned early
NUMERIC_SAMPLE_SIZE = 200  # enough to recognise dates such as 20250301
DIGITS_AND_SEPARATORS = r"^\s*[+-]?[\d.,]*\d[\d.,]*\s*$"


def compute_batch_size(column_count: int) -> int:
    """How many events are read at a time."""
    return min(BATCH_EVENTS, BATCH_CELLS // max(column_count, 1))


@lru_cache(maxsize=256)
def get_empty_column(name: str, dtype: pl.DataType) -> pl.Series:
    """The result is shared, and must not be modified."""
    return pl.Series(name, dtype=dtype)


def _get_sample_size(dtype: pl.DataType) -> int:
    """Any other type shows its role without values."""
    if is_text_dtype(dtype):
        return SAMPLE_SIZE
    return NUMERIC_SAMPLE_SIZE if dtype.is_numeric() else 0


def list_sampled_names(schema: Mapping[str, pl.DataType]) -> list[str]:
    return [name for name, dtype in schema.items() if _get_sample_size(dtype)]


def collect_samples(frames: Iterable[pl.DataFrame], schema: dict[str, pl.DataType]) -> dict[str, pl.Series]:
    """The first values of each column of `schema` that are not null. `frames` is read only as far as necessary."""
    samples = {name: pl.Series(name, dtype=dtype) for name, dtype in schema.items()}
    missing_counts = {name: _get_sample_size(dtype) for name, dtype in schema.items()}
    for frame in frames if any(missing_counts.values()) else ():
        for name, missing_count in missing_counts.items():
            if missing_count:
                values = frame[name].drop_nulls().head(missing_count)
                samples[name].append(values)
                missing_counts[name] -= len(values)
        if not any(missing_counts.values()):
            break
    return samples


class TypedTable:
    """Converts the batches of a source, and records the formats that it finds.

    Args:
        label: Names the table in messages.
        fitted: The format of the training data; None during a fit.
        non_numeric_names: The columns that say nothing about the decimal mark, such as ids.
    """

    def __init__(
        self, raw: RawTable, label: str, fitted: TableFormat | None, non_numeric_names: Iterable[str] = ()
    ) -> None:
        self.raw = raw
        self.label = label
        self.names = list(raw.schema)
        self._is_fitting = fitted is None
        self._fitted = fitted or TableFormat()
        self._non_numeric_names = [*non_numeric_names, *self._fitted.category_formats]
        self._id_formats = dict(self._fitted.id_formats)
        self._time_formats: dict[str, TimeFormat] = {}
        self._category_formats = dict(self._fitted.category_formats)
        self._remark_columns: set[str] = set()

    def get_format(self) -> TableFormat:
        """What has been found so far, and otherwise what was fitted."""
        return TableFormat(
            decimal_mark=vars(self).get("decimal_mark", self._fitted.decimal_mark),
            id_formats=self._id_formats,
            time_formats=self._fitted.time_formats | self._time_formats,
            category_formats=self._category_formats,
            remark_columns=self._fitted.remark_columns | self._remark_columns,
        )

    def find_column(self, name: str, remedy: str) -> str:
        """This table's own name for the column `name`. `remedy` ends the error message if there is none."""
        matched_name = match_name(name, self.raw.schema)
        if matched_name is None:
            raise make_missing_column_error(name, self.label, self.names, remedy)
        return matched_name

    def describe_column(self, name: str) -> str:
        return f"Column {name!r} of {self.label}"

    def iterate_batches(self, names: Iterable[str], batch_size: int) -> Generator[pl.DataFrame]:
        """The columns `names`, not yet converted. The cells that an imputer filled are null."""
        names = list(dict.fromkeys(names))
        flag_names = [name + flags.FILLED_SUFFIX for name in names if name + flags.FILLED_SUFFIX in self.raw.schema]
        frames = self.raw.iterate_batches(list(dict.fromkeys(names + flag_names)), batch_size)
        is_long_scan = MIN_PREFETCH_EVENTS <= batch_size < self.raw.row_count
        for frame in prefetch_batches(frames) if is_long_scan else frames:
            yield flags.mask_filled_cells(frame) if flag_names else frame

    def read_columns(self, names: Collection[str]) -> pl.DataFrame:
        """All rows at once."""
        frames = list(self.iterate_batches(names, max(self.raw.row_count, 1)))
        return pl.concat(frames) if frames else pl.DataFrame(schema=self.select_schema(names))

    def iterate_column(self, name: str) -> Generator[pl.Series]:
        """Small batches, for a consumer that usually needs only the first."""
        return (frame[name] for frame in self.iterate_batches([name], SAMPLE_SIZE))

    def sample_columns(self, names: Sequence[str]) -> dict[str, pl.Series]:
        schema = self.select_schema(names)
        with closing(self.iterate_batches(list_sampled_names(schema), SAMPLE_SIZE)) as frames:
            return collect_samples(frames, schema)

    def select_schema(self, names: Iterable[str]) -> dict[str, pl.DataType]:
        return {name: self.raw.schema[name] for name in names}

    @cached_property
    def decimal_mark(self) -> str | None:
        excluded_names = {match_name(name, self.raw.schema) for name in self._non_numeric_names}
        names = [name for name, dtype in self.raw.schema.items() if dtype == pl.String and name not in excluded_names]
        samples = {self.describe_column(name): sample for name, sample in self.sample_columns(names).items()}
        return infer_decimal_mark(samples, self._fitted.decimal_mark)

    def _get_decimal_mark(self, column: pl.Series) -> str | None:
        """Finding the mark reads the table, which a typed column doesn't need."""
        return self.decimal_mark if is_text_dtype(column.dtype) else None

    def infer_role(self, name: str, sample: pl.Series) -> Role | None:
        """None, with a warning, for a column that can't be a feature: a list, say, or a date."""
        role = infer_role(sample, self._get_decimal_mark(sample), self.describe_column(name))
        if role is None:
            content = "dates or times" if _get_sample_size(sample.dtype) else f"the type {sample.dtype}"
            emit_warning(
                f"{self.describe_column(name)} has {content} and is left out. Derive a number from it, or drop it."
            )
        return role

    def set_category_format(self, field: str, text_format: TextFormat) -> None:
        self._category_formats[field] = text_format

    def find_id_format(self, key: str, name: str) -> TextFormat:
        if key not in self._id_formats:
            dtype = self.raw.schema[name]
            sample = self.sample_columns([name])[name] if is_text_dtype(dtype) else pl.Series(name, [0])
            self._id_formats[key] = infer_id_format(sample)
        return self._id_formats[key]

    def find_time_format(self, key: str, name: str, default: TimeFormat | None = None) -> TimeFormat:
        """`default` takes the place of a fitted format."""
        if key not in self._time_formats:
            dtype = self.raw.schema[name]
            fitted = self._fitted.time_formats.get(key, default)
            with closing(self.iterate_column(name)) as batches:
                columns = [get_empty_column(name, dtype)] if dtype.is_temporal() else batches
                self._time_formats[key] = infer_time_format(columns, fitted, self.describe_column(name))
        return self._time_formats[key]

    def convert_ids(self, key: str, column: pl.Series) -> pl.Series:
        return convert_text(column, self.find_id_format(key, column.name))

    def convert_entity_ids(self, columns: Iterable[pl.Series]) -> pl.Series:
        """One id for each row of a key's `columns`."""
        return join_ids([self.convert_ids(get_id_format_key(index), column) for index, column in enumerate(columns)])

    def convert_times(self, key: str, column: pl.Series) -> ParsedTimes:
        time_format = self.find_time_format(key, column.name)
        month_position: MonthPosition = "start" if key == "cutoff" else "end"
        label = self.describe_column(column.name)
        decimal_mark = self._get_decimal_mark(column) if time_format.time_type == TimeType.NUMBER else None
        return convert_times(column, time_format, decimal_mark, label, month_position=month_position)

    def convert_feature(self, field: str, role: Role, column: pl.Series) -> pl.Series:
        """`field` is the column's name in the fit."""
        if role == Role.NUMBER:
            return self.convert_numbers(field, column)
        return convert_text(column, self._category_formats.get(field, TextFormat()))

    def convert_numbers(self, field: str, column: pl.Series, *, allows_remarks: bool = False) -> pl.Series:
        """Text that is no number is missing if the column had such text in training, and otherwise an error."""
        label = self.describe_column(field)
        values, remarks = convert_numbers(column, self._get_decimal_mark(column), label)
        if remarks.is_empty():
            return values
        malformed_numbers = remarks.filter(remarks.str.contains(DIGITS_AND_SEPARATORS))
        allows_remarks = allows_remarks or self._is_fitting or field in self._fitted.remark_columns
        refused_values = malformed_numbers if allows_remarks else remarks
        if len(refused_values):
            raise InputError(
                f"{label} holds numbers, but also {refused_values[0]!r}. Correct it, or name the column as categorical."
            )
        if field not in self._remark_columns:
            self._remark_columns.add(field)
            emit_warning(f"{label} holds numbers, but also text such as {remarks[0]!r}, which is read as missing.")
        return values
