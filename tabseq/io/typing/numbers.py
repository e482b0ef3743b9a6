"""Converts columns to numbers, including text as spreadsheets and accounting software write it."""

import math
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from tabseq.errors import InputError
from tabseq.io.types import SECOND
from tabseq.io.typing.text import drop_missing_text, is_text_dtype
from tabseq.io.typing.time_text import parse_durations

MAX_MAGNITUDE = 1e30  # numbers are clipped to this, so that their sums fit float32

_UNITS_PER_SECOND = {"ms": 1e3, "us": 1e6, "ns": 1e9}
# For each decimal mark, the thousands separator and the pattern of a number that has it.
_GROUPED_NUMBERS = {
    ".": (",", r"^[+-]?([1-9]\d{0,2}(,\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d+)?$"),
    ",": (".", r"^[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?([eE][+-]?\d+)?$"),
}
_SIGN = r"[+\x{2212}-]"
_SPACE = r"[ \x{a0}\x{202f}\x{2009}]"
_CURRENCY = rf"([$€£¥₹]{_SPACE}?)"
_SUFFIX = rf"({_SPACE}?[$€£¥₹%])"
_DIGITS = rf"([0-9]{{1,3}}(({_SPACE}|['\x{{2019}}_])[0-9]{{3}})+([.,][0-9]+)?|[.,]?[0-9][0-9.,]*)"
_AMOUNT = rf"{_CURRENCY}?{_DIGITS}{_SUFFIX}?"
_FORMATTED_NUMBER = "|".join(
    f"^{pattern}$"
    for pattern in (
        rf"{_SIGN}?{_AMOUNT}",
        rf"{_CURRENCY}{_SIGN}{_DIGITS}{_SUFFIX}?",
        rf"{_CURRENCY}?\({_AMOUNT}\){_SUFFIX}?",
        rf"{_AMOUNT}[\x{{2212}}-]{_SUFFIX}?",
    )
)
_DURATION_HINT = r"\d days?\b|^P-?\d+DT"  # a code such as P1D, or a time of day, is no duration
_NO_REMARKS = pl.Series(dtype=pl.String)
_FULL_WIDTH_CHARACTERS = {chr(ord(character) + 0xFEE0): character for character in "0123456789.,+-%"}


class ParsedNumbers(NamedTuple):
    values: pl.Series  # Float64, with null for NaN
    remarks: pl.Series  # each text that is neither a number nor missing; it is null in `values`


def infer_decimal_mark(samples: Mapping[str, pl.Series], fitted: str | None) -> str | None:
    """The decimal mark that parses more of a table's text, else `fitted`. `samples` maps labels to columns."""
    point_advantage = 0
    ambiguous_values = []
    for label, sample in samples.items():
        if not is_text_dtype(sample.dtype):
            continue
        text = drop_missing_text(sample)
        if not text.str.contains(r"^[^\pL]*[.,]\d").any():
            continue
        with_point = parse_numbers(text, ".")
        with_comma = parse_numbers(text, ",")
        if max(with_point.count(), with_comma.count()) <= len(text) / 2:
            continue
        point_advantage += with_point.count() - with_comma.count()
        ambiguous_text = text.filter((with_point != with_comma) & text.str.contains(",", literal=True))
        if len(ambiguous_text):
            ambiguous_values.append((label, ambiguous_text[0]))
    if point_advantage:
        return "." if point_advantage > 0 else ","
    if fitted is None and ambiguous_values:
        label, value = ambiguous_values[0]
        raise InputError(
            f"{label} holds {value!r}, where the comma could mark decimals or thousands. "
            "Write numbers with a decimal point and no thousands separator."
        )
    return fitted


def convert_numbers(
    column: pl.Series, decimal_mark: str | None, label: str = "The column", *, clip: bool = True
) -> ParsedNumbers:
    """The column as Float64. Durations are in seconds, and `clip` limits magnitudes to `MAX_MAGNITUDE`."""
    dtype = column.dtype
    remarks = _NO_REMARKS
    if is_text_dtype(dtype):
        values, remarks = _convert_number_text(column.cast(pl.String), decimal_mark)
    elif isinstance(dtype, pl.Duration):
        values = _divide_exactly(column.to_physical(), _UNITS_PER_SECOND[dtype.time_unit])
    elif dtype.is_numeric() or isinstance(dtype, pl.Boolean | pl.Null):
        values = column.cast(pl.Float64)
    elif column.null_count() == len(column):
        values = pl.Series(column.name, dtype=pl.Float64).clear(len(column))
    else:
        raise InputError(f"{label} has type {dtype}, but must hold numbers.")
    return ParsedNumbers(_limit_magnitude(values, MAX_MAGNITUDE if clip else math.inf), remarks)


def _divide_exactly(column: pl.Series, divisor: float) -> pl.Series:
    # Polars multiplies by the reciprocal, which can differ in the last bit.
    return pl.Series(column.name, column.cast(pl.Float64).to_numpy() / divisor, nan_to_null=True)


def _limit_magnitude(values: pl.Series, limit: float) -> pl.Series:
    """Clips to `limit`, and replaces NaN with null."""
    bounds = cast(list[float], [values.min() or 0, values.max() or 0])  # these ignore NaN, but the sum doesn't
    if max(map(abs, bounds)) <= limit and not math.isnan(values.sum()):
        return values
    return pl.Series(values.name, np.clip(values.to_numpy(), -limit, limit), nan_to_null=True)


def _convert_number_text(text: pl.Series, decimal_mark: str | None) -> ParsedNumbers:
    values = parse_numbers(text, decimal_mark)
    remarks = find_remarks(text, values)
    if len(remarks) == 0:
        return ParsedNumbers(values, remarks)
    durations = remarks.filter(remarks.str.contains(_DURATION_HINT)).unique()
    if len(durations) == 0:
        return ParsedNumbers(values, remarks)
    seconds = pl.Series(parse_durations(durations) / SECOND, nan_to_null=True)
    values = values.fill_null(text.replace_strict(durations, seconds, default=None))
    return ParsedNumbers(values, find_remarks(text, values))


def find_remarks(text: pl.Series, values: pl.Series) -> pl.Series:
    """The values of `text` that are not missing, but are null in its parsed `values`."""
    if values.null_count() == text.null_count():
        return _NO_REMARKS
    return drop_missing_text(text.filter(values.is_null()))


def parse_numbers(text: pl.Series, decimal_mark: str | None) -> pl.Series:
    """A String column as Float64, with null for text that is no number with this decimal mark."""
    if decimal_mark == ",":
        values = text.to_frame("text").select(_build_comma_cast(pl.col("text"))).to_series().alias(text.name)
    else:
        values = text.cast(pl.Float64, strict=False)
    if values.null_count() == text.null_count():
        return values
    failed_text = drop_missing_text(text.filter(values.is_null()).unique())
    if len(failed_text) == 0:
        return values
    numbers = _parse_formatted_numbers(failed_text, decimal_mark or ".")
    return values.fill_null(text.replace_strict(failed_text, numbers, default=None))


def _build_comma_cast(text: pl.Expr) -> pl.Expr:
    number = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return pl.when(~text.str.contains(".", literal=True)).then(number)


def _parse_formatted_numbers(text: pl.Series, decimal_mark: str) -> pl.Series:
    stripped = text.str.strip_chars().str.replace_many(_FULL_WIDTH_CHARACTERS).to_frame("text")
    parts = stripped.select(_build_number_parts())
    numbers = parts.select(_build_signed_number(decimal_mark)).to_series()
    return pl.Series(numbers.to_numpy() / parts["divisor"].to_numpy(), nan_to_null=True)


@cache
def _build_number_parts() -> list[pl.Expr]:
    """Splits the column `text` into `digits` with their separators, a `sign` and a `divisor`."""
    text = pl.col("text")
    is_formatted = text.str.contains(_FORMATTED_NUMBER)
    digits = pl.when(is_formatted).then(text.str.replace_all(r"[^0-9.,]+", ""))
    plain_text = text.str.to_lowercase().str.replace_all("\u2212", "-", literal=True)
    return [
        digits.otherwise(plain_text.replace({"true": "1", "false": "0"})).alias("digits"),
        pl.when(is_formatted & text.str.contains(r"[(\x{2212}-]")).then(-1.0).otherwise(1.0).alias("sign"),
        pl.when(text.str.contains("%", literal=True)).then(100.0).otherwise(1.0).alias("divisor"),
    ]


@cache
def _build_signed_number(decimal_mark: str) -> pl.Expr:
    separator, grouped_pattern = _GROUPED_NUMBERS[decimal_mark]
    digits = pl.col("digits")
    without_separators = digits.str.replace_all(separator, "", literal=True)
    ungrouped = pl.when(digits.str.contains(grouped_pattern)).then(without_separators).otherwise(digits)
    number = _build_comma_cast(ungrouped) if decimal_mark == "," else ungrouped.cast(pl.Float64, strict=False)
    return number * pl.col("sign")
