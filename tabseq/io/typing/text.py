"""Converts ids and categories to text, so that equal values match whatever their source and dtype."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

MISSING_MARKERS = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", r"\N", "<NA>", "NaT")
SHORT_COLUMN_LENGTH = 64  # up to this length, a Python loop is faster than one Polars expression

_ZERO_FRACTION = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")
_UPPER_CASE_CODE = re.compile(r"[A-Z]{2,5}")
_ESCAPED_BYTE = re.compile(rb"""[^ -~]|[\\'"]""")
_MAX_INTEGRAL_FLOAT = 1e18  # larger floats keep their exponent


@dataclass(frozen=True)
class TextFormat:
    missing_markers: tuple[str, ...] = ()
    strips_zero_fraction: bool = True  # pandas writes integers as 501.0 if one of them is missing
    keeps_empty_text: bool = False

    def to_spec(self) -> dict[str, Any]:
        return {
            "missing_markers": list(self.missing_markers),
            "strips_zero_fraction": self.strips_zero_fraction,
            "keeps_empty_text": self.keeps_empty_text,
        }

    @classmethod
    def from_spec(cls, spec: dict[str, Any]) -> Self:
        return cls(tuple(spec["missing_markers"]), spec["strips_zero_fraction"], spec["keeps_empty_text"])


def is_text_dtype(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum)


def find_present_text(text: pl.Series) -> tuple[pl.Series, np.ndarray]:
    """The values of a String column that are not null, blank or a missing marker, and their indices."""
    missing_values = ["", *MISSING_MARKERS]
    if len(text) <= SHORT_COLUMN_LENGTH:
        is_missing = np.array([(value or "").strip() in missing_values for value in text.to_list()], bool)
    else:
        is_missing = text.str.strip_chars().is_in(missing_values).fill_null(True).to_numpy()
    indices = np.flatnonzero(~is_missing)
    return (text if len(indices) == len(text) else text.gather(indices)), indices


def drop_missing_text(column: pl.Series) -> pl.Series:
    """The values of a text column that can be numbers or times, as String."""
    text, _ = find_present_text(column.cast(pl.String))
    return text


def infer_id_format(sample: pl.Series) -> TextFormat:
    """Missing markers are ids like any other (MZ, NA, NB), unless all other ids are numbers."""
    ids = _find_distinct_values(sample)
    are_numbers = len(ids) > 0 and not ids.cast(pl.Float64, strict=False).has_nulls()
    return TextFormat(MISSING_MARKERS if are_numbers else (), _can_strip_zero_fraction(ids.to_list()))


def infer_category_format(sample: pl.Series) -> TextFormat:
    """Missing markers are missing, except `None` among words and `NA` among codes such as EU and APAC."""
    distinct_values = _find_distinct_values(sample)
    categories = distinct_values.to_list()
    valid_categories = set()
    if distinct_values.cast(pl.Float64, strict=False).has_nulls() or not categories:
        valid_categories.add("None")
    if sum(bool(_UPPER_CASE_CODE.fullmatch(category)) for category in categories) > len(categories) / 2:
        valid_categories.add("NA")
    markers = tuple(marker for marker in MISSING_MARKERS if marker not in valid_categories)
    return TextFormat(markers, _can_strip_zero_fraction(categories))


def _find_distinct_values(sample: pl.Series) -> pl.Series:
    return drop_missing_text(convert_text(sample, TextFormat(strips_zero_fraction=False)).unique())


def _can_strip_zero_fraction(distinct_values: list[str]) -> bool:
    """False if the number of zeros distinguishes values, as in the diagnosis codes 250.0 and 250.00."""
    integer_parts = [match[1] for match in map(_ZERO_FRACTION.fullmatch, distinct_values) if match]
    return len(set(integer_parts)) == len(integer_parts)


def convert_text(column: pl.Series, text_format: TextFormat) -> pl.Series:
    """The column as String. Saved vocabularies hold this text, so the spelling of each dtype is fixed."""
    dtype = column.dtype
    if is_text_dtype(dtype):
        return _normalize_text(column.cast(pl.String), text_format)
    if dtype.is_integer() or isinstance(dtype, pl.Boolean | pl.Date | pl.Null):
        return column.cast(pl.String)
    if dtype.is_float():
        return _format_floats(column)
    if dtype.is_decimal():
        return _normalize_text(column.cast(pl.String), TextFormat())
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        return _format_clock(column.dt.convert_time_zone("UTC"), "%Y-%m-%d %H:%M:%S%.6f") + "+00"
    if isinstance(dtype, pl.Datetime):
        return _format_clock(column, "%Y-%m-%d %H:%M:%S%.9f")
    if isinstance(dtype, pl.Time):
        return _format_clock(column, "%H:%M:%S%.9f")
    if isinstance(dtype, pl.Duration):
        return _format_values(column.dt.total_microseconds(), _format_duration)
    return _format_values(column, _format_object)


def _normalize_text(text: pl.Series, text_format: TextFormat) -> pl.Series:
    missing_values = [*text_format.missing_markers, *([] if text_format.keeps_empty_text else [""])]
    candidates = text
    if len(text) > SHORT_COLUMN_LENGTH:
        candidates = text.filter(text.is_in(missing_values) | text.str.ends_with("0"))
    if len(candidates) > SHORT_COLUMN_LENGTH:
        candidates = candidates.filter(candidates.is_in(missing_values) | candidates.str.contains(r"\.0+$")).unique()
    replacements: dict[str, str | None] = {}
    for value in candidates.to_list():
        if value is None:
            continue
        if value in missing_values:
            replacements[value] = None
        elif text_format.strips_zero_fraction and (match := _ZERO_FRACTION.fullmatch(value)):
            replacements[value] = "0" if match[1] == "-0" else match[1]
    return text.replace(replacements) if replacements else text


def _format_floats(column: pl.Series) -> pl.Series:
    floats = column.to_numpy()
    is_integral = (floats == np.trunc(floats)) & (np.abs(floats) < np.float64(_MAX_INTEGRAL_FLOAT))
    text = pl.Series(column.name, np.where(is_integral, floats, 0).astype(np.int64)).cast(pl.String)
    if is_integral.all():
        return text
    distinct_floats, inverse = np.unique(floats[~is_integral], return_inverse=True)
    # NumPy finds the shortest digits for the float's own width, and Python decides where an exponent starts.
    spellings = [None if np.isnan(value) else repr(float(str(value))) for value in distinct_floats]
    return text.scatter(np.flatnonzero(~is_integral), pl.Series(spellings, dtype=pl.String).gather(inverse))


def _format_clock(column: pl.Series, pattern: str) -> pl.Series:
    return column.dt.to_string(pattern).str.replace(r"\.?0*$", "")


def _format_values(column: pl.Series, format_value: Callable[[Any], str]) -> pl.Series:
    values = [None if value is None else format_value(value) for value in column.to_list()]
    return pl.Series(column.name, values, dtype=pl.String)


def _format_duration(microseconds: int) -> str:
    seconds, fraction = divmod(abs(microseconds), 10**6)
    clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:06}"
    return ("-" if microseconds < 0 else "") + clock.rstrip("0").removesuffix(".")


def _format_object(value: object) -> str:
    match value:
        case None:
            return "NULL"
        case bool():
            return str(value).lower()
        case bytes():
            return _ESCAPED_BYTE.sub(lambda match: b"\\x%02X" % ord(match[0]), value).decode()
        case list():
            return "[" + ", ".join(map(_format_object, value)) + "]"
        case dict():
            return "{" + ", ".join(f"'{key}': {_format_object(item)}" for key, item in value.items()) + "}"
    return str(value)
