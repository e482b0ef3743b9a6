"""Formats numbers, durations and categories for a reader of reasons."""

import math

import numpy as np

from tabseq.io.types import DAY, HOUR, MINUTE, SECOND, YEAR, TimeType

SIGNIFICANT_DIGITS = 3
MAX_PLAIN_MAGNITUDE = 1e15
MIN_PLAIN_MAGNITUDE = 1e-6
MAX_CATEGORY_LENGTH = 60
# Each unit is used from this many of it.
_DURATION_UNITS = (
    ("year", YEAR, 3),
    ("day", DAY, 1),
    ("hour", HOUR, 1),
    ("minute", MINUTE, 1),
    ("second", SECOND, 1),
    ("millisecond", SECOND / 1000, 0),
)


def format_number(value: float, digit_count: int = SIGNIFICANT_DIGITS) -> str:
    """With `digit_count` significant digits, or all those of its integer part, such as "0.0312" or "12,345"."""
    if not value:
        return "0"
    if not MIN_PLAIN_MAGNITUDE <= abs(value) < MAX_PLAIN_MAGNITUDE:
        return f"{value:.{digit_count}g}"
    decimal_count = max(digit_count - 1 - math.floor(math.log10(abs(value))), 0)
    text = f"{value:,.{decimal_count}f}"
    return text.rstrip("0").rstrip(".") if decimal_count else text


def count_significant_digits(center: float, scale: float) -> int:
    """Enough to show the differences in a column whose values lie near `center`."""
    ratio = abs(center) / scale if scale else 1.0
    return SIGNIFICANT_DIGITS + int(np.log10(max(ratio, 1)))


def format_time_span(duration: float, time_type: TimeType) -> str:
    """Such as "30 days". `duration` is in the log's units."""
    if time_type == TimeType.NUMBER:
        return format_quantity(duration, "time unit")
    if not duration:
        return format_quantity(0, "day")
    name, unit = next((name, unit) for name, unit, count in _DURATION_UNITS if abs(duration) >= count * unit)
    return format_quantity(duration / unit, name)


def format_quantity(count: float, unit_name: str) -> str:
    text = format_number(count, 2 if abs(count) < 10 else 0)
    return f"{text} {unit_name}" if text == "1" else f"{text} {unit_name}s"


def format_category(category: str | None) -> str:
    if category is None:
        return "missing"
    return category if len(category) <= MAX_CATEGORY_LENGTH else category[: MAX_CATEGORY_LENGTH - 1] + "…"
