"""Reads the value of a duration parameter: text such as "30d", a timedelta, or a number for numeric times."""

import datetime as dt
import math
import numbers
import re
from fractions import Fraction
from typing import Any

import numpy as np

from tabseq.errors import InputError
from tabseq.io.list_arguments import list_values
from tabseq.io.types import DAY, HOUR, MINUTE, SECOND, WEEK, TimeType

type Duration = str | float | dt.timedelta | np.timedelta64

_UNIT_NAMES: dict[float | Fraction, tuple[str, ...]] = {  # by length in microseconds
    Fraction(1, 1000): ("ns", "nanosecond", "nanoseconds"),
    1: ("us", "µs", "microsecond", "microseconds"),
    1000: ("ms", "millisecond", "milliseconds"),
    SECOND: ("s", "sec", "secs", "second", "seconds"),
    MINUTE: ("min", "mins", "minute", "minutes"),
    HOUR: ("h", "hr", "hrs", "hour", "hours"),
    DAY: ("d", "day", "days"),
    WEEK: ("w", "wk", "wks", "week", "weeks"),
}
_UNIT_LENGTHS = {name: Fraction(length) for length, names in _UNIT_NAMES.items() for name in names}
_CALENDAR_UNITS = ("mo", "mon", "mos", "month", "months", "q", "quarter", "quarters", "y", "yr", "yrs", "year", "years")
_AMBIGUOUS_UNITS = {"m": "minutes or months", "M": "minutes or months", "MS": "milliseconds or month starts"}
_NAME_UNITS = {"d": DAY, "h": HOUR, "min": MINUTE, "s": SECOND, "ms": 1000, "us": 1}

_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d{1,2})?"
_TERM = rf"({_NUMBER})\s*({'|'.join([*_UNIT_LENGTHS, *_CALENDAR_UNITS, 'm'])})(?![a-z])"
_NUMBER_PATTERN = re.compile(rf"[-+]?{_NUMBER}", re.IGNORECASE)
_TERM_PATTERN = re.compile(_TERM, re.IGNORECASE)
_DURATION_PATTERN = re.compile(rf"[-+]?(?:{_TERM}[\s,]*)+", re.IGNORECASE)


def parse_duration(value: Duration | None, parameter: str) -> Duration | None:
    """`normalize_duration`, which also converts text without a unit, such as "30", to a number."""
    if isinstance(value, str) and _NUMBER_PATTERN.fullmatch(value.strip()):
        return float(value)
    return normalize_duration(value, parameter)


def normalize_duration(value: Any, parameter: str) -> Any:
    """Convert text with a unit, and NumPy and pandas durations, to a `datetime.timedelta`.

    Other values, such as a column's name, are returned unchanged. Nanoseconds round up, since a shorter delay or
    horizon could leak.
    """
    if isinstance(value, str) and _DURATION_PATTERN.fullmatch(value.strip()):
        microseconds = _convert_text(value, parameter)
    elif isinstance(value, np.timedelta64):
        microseconds = _convert_timedelta64(value, parameter)
    elif hasattr(value, "to_timedelta64"):  # a pandas Timedelta
        microseconds = _convert_timedelta64(value.to_timedelta64(), parameter)
    else:
        return value
    try:
        return dt.timedelta(microseconds=math.ceil(microseconds))
    except OverflowError:
        raise InputError(f"{parameter}={value!r} exceeds the limit of {dt.timedelta.max.days:,} days.") from None


def convert_duration(duration: Duration, time_type: TimeType | None, parameter: str) -> float:
    """The value of `parameter` in the log's unit: microseconds, unless its times are plain numbers."""
    value = parse_duration(duration, parameter)
    if time_type == TimeType.NUMBER:
        if not isinstance(value, numbers.Real):
            raise InputError(f"{parameter}={duration!r} must be a number, as the log's times are.")
        length = float(value)
    elif isinstance(value, dt.timedelta):
        length = value / dt.timedelta(microseconds=1)
    else:
        raise InputError(
            f"{parameter}={duration!r} must be a duration with a unit, such as '30d', '6h' or '90min', or a timedelta."
        )
    if not 0 <= length < math.inf:
        raise InputError(f"{parameter}={duration!r} must be zero or more.")
    return length


def name_durations(durations: object, time_type: TimeType, parameter: str) -> dict[str, float]:
    """One or several positive durations in the log's unit, each by its text in the name of a column."""
    names: dict[float, str] = {}
    for duration in list_values(durations):
        if isinstance(duration, str) and _is_duration_list(duration):
            raise InputError(
                f"{parameter}={duration!r} could be a sum or several durations. Pass a list, or repeat the option."
            )
        length = convert_duration(duration, time_type, parameter)
        if not length:
            raise InputError(f"{parameter}={duration!r} must be more than zero.")
        if length in names:
            raise InputError(f"{parameter} has {duration!r}, which equals its earlier {names[length]!r}. Remove one.")
        names[length] = _name_duration(duration, length, time_type)
    if not names:
        raise InputError(f"{parameter}={durations!r} must hold at least one duration.")
    return {name: length for length, name in names.items()}


def _is_duration_list(text: str) -> bool:
    units = [unit for _, unit in _TERM_PATTERN.findall(text)]
    return "," in text or len(set(units)) < len(units)


def _name_duration(duration: Duration, length: float, time_type: TimeType) -> str:
    """Text such as "24h" keeps its unit. Any other duration gets the largest unit that divides it."""
    if time_type == TimeType.NUMBER:
        return np.format_float_positional(length, trim="-")
    if isinstance(duration, str) and re.fullmatch(r"\d+(w|d|h|min|s|ms|us)", duration):
        return duration
    unit_name = next(name for name, unit in _NAME_UNITS.items() if length % unit == 0)
    return f"{length // _NAME_UNITS[unit_name]:.0f}{unit_name}"


def _convert_text(text: str, parameter: str) -> Fraction:
    """The sum of the terms of `text`, in microseconds."""
    microseconds = Fraction(0)
    for number, unit in _TERM_PATTERN.findall(text):
        if unit in _AMBIGUOUS_UNITS:
            raise InputError(
                f"{parameter}={text!r} is ambiguous: the unit {unit!r} can mean {_AMBIGUOUS_UNITS[unit]}. "
                "Use ms, s, min, h, d or w."
            )
        if unit.lower() not in _UNIT_LENGTHS:
            raise InputError(
                f"{parameter}={text!r} is ambiguous: months, quarters and years vary in length. "
                "Use days, such as '30d' or '365d'."
            )
        microseconds += Fraction(number) * _UNIT_LENGTHS[unit.lower()]
    return -microseconds if text.strip().startswith("-") else microseconds


def _convert_timedelta64(value: np.timedelta64, parameter: str) -> Fraction:
    """`value` in microseconds."""
    unit, multiplier = np.datetime_data(value.dtype)
    unit_length = _UNIT_LENGTHS.get("min" if unit == "m" else unit.lower())
    if unit_length is None or np.isnat(value):
        raise InputError(f"{parameter}={value!r} has no fixed length. Use a unit from nanoseconds to weeks.")
    return int(value.astype(np.int64)) * multiplier * unit_length


def format_duration(duration: float, time_type: TimeType | None) -> str:
    """For a message. `duration` is in the log's units."""
    return f"{duration:g}" if time_type == TimeType.NUMBER else str(dt.timedelta(microseconds=duration))
