"""Reads dates, periods, text and epochs as calendar intervals, to compare them with a log's range.

The parsing is lenient, unlike that of a log's time column, because it only decides whether to refuse or warn.
Each result has shape (value, 2): the start and the end of an interval, in microseconds since 1970.
"""

import datetime as dt
import re
import warnings
from functools import cache
from itertools import chain

import numpy as np

from tabseq.io.types import DAY, SECOND, WEEK

type Interval = tuple[float, float]

MIN_FRACTION = 0.9  # of a column's values must agree, which allows for sentinels such as 0 and "unknown"
EPOCH_UNITS = (1e6, 1e3, 1.0, 1e-3)  # microseconds in a second, millisecond, microsecond and nanosecond
MIN_EPOCH = 3.2e14  # 1980
MAX_EPOCH = 4.1e15  # 2100, so that the ranges of the four units don't overlap
MIN_YEAR = 1900
END_YEAR = 2100  # exclusive

_DATE_TEXT = re.compile(r"(?<!\d)(19|20)\d\d(?!\d)|^(19|20)\d{6}T|^\d\d?[-/. ]\w{1,9}[-/. ]\d\d(?!\d)")
_DAY_AND_MONTH = re.compile(r"^(\d\d?)([-/.])(\d\d?)(?=[-/.])")
_ZONE_SUFFIX = re.compile(r":\d\d(\.\d+)? ?(Z|UTC|[+-]\d\d(:?\d\d)?)$")
_ISO_WEEK = re.compile(r"\d{4}-?W\d\d")


def convert_dates(values: list) -> np.ndarray | None:
    """Convert dates, datetimes, pandas periods or text dates. Returns None unless most values are one of these."""
    parse_text = cache(_parse_text)
    candidates = [parse_text(value.strip()) if isinstance(value, str) else _convert_date(value) for value in values]
    parsed_count = sum(map(bool, candidates))
    if parsed_count <= len(values) / 2:
        return None
    return np.array(list(chain.from_iterable(candidates)))


def convert_numbers(values: np.ndarray, *, allow_years: bool) -> np.ndarray | None:
    """Convert epochs, or integers written as YYYYMMDD or YYYYMM. Returns None for other numbers."""
    digit_counts = (8, 6, 4) if allow_years else (8, 6)
    for digit_count in digit_counts:
        years = values // 10 ** (digit_count - 4)
        is_plausible = (values % 1 == 0) & (years >= MIN_YEAR) & (years < END_YEAR)
        if is_plausible.mean() >= MIN_FRACTION:
            return convert_dates([_format_iso_date(value) for value in np.unique(values[is_plausible])])
    for unit in EPOCH_UNITS:
        is_plausible = (values >= MIN_EPOCH / unit) & (values <= MAX_EPOCH / unit)
        if is_plausible.mean() >= MIN_FRACTION:
            return np.repeat(values[is_plausible, None] * unit, 2, axis=1)
    return None


def has_zone(value: object) -> bool:
    if isinstance(value, str):
        return bool(_ZONE_SUFFIX.search(value))
    return bool(getattr(value, "tzinfo", None))


def _format_iso_date(number: float) -> str:
    """From 20240131 to "2024-01-31", and from 202401 to "2024-01"."""
    digits = f"{number:.0f}"
    return "-".join(filter(None, (digits[:4], digits[4:6], digits[6:])))


def _convert_date(value: object) -> list[Interval]:
    """The value's interval, or an empty list if it is not a date."""
    if isinstance(value, dt.datetime | np.datetime64):
        return [(_to_microseconds(value), _to_microseconds(value))]
    if isinstance(value, dt.date):
        return [(_to_microseconds(value), _to_microseconds(value) + DAY - 1)]
    if hasattr(value, "start_time") and hasattr(value, "end_time"):  # a pandas Period
        return [(_to_microseconds(value.start_time), _to_microseconds(value.end_time))]
    return []


def _parse_text(text: str) -> list[Interval]:
    """Every interpretation of the text: none if it is not a date, and two if its day and month could be swapped."""
    if _ISO_WEEK.fullmatch(text):
        return _parse_iso_week(text)
    if not _DATE_TEXT.search(text):
        return []
    import pandas as pd  # slow to import, and needed only for text that looks like a date

    intervals = []
    for variant in {text, _DAY_AND_MONTH.sub(r"\3\2\1", text)}:
        try:
            with warnings.catch_warnings(action="ignore"):  # about day-first dates
                intervals += _convert_date(pd.Timestamp(variant) if has_zone(variant) else pd.Period(variant))
        except (ValueError, OverflowError):
            continue
    return intervals


def _parse_iso_week(text: str) -> list[Interval]:
    try:
        monday = _to_microseconds(dt.date.fromisoformat(text))
    except ValueError:
        return []
    return [(monday, monday + WEEK - 1)]


def _to_microseconds(value: dt.date | np.datetime64) -> float:
    if isinstance(value, dt.datetime) and value.tzinfo is not None:
        return value.timestamp() * SECOND
    return float(np.datetime64(value, "us").astype(np.int64))
