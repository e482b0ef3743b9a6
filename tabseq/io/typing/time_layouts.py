"""The spellings of dates, timestamps and durations.

A text's *mask* is the text with every digit replaced by 0. Values with the same mask have their fields at the same
byte offsets, so one regular expression match gives the *layout* of them all. Every pattern here matches a mask.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

FIELD_NAMES = ("year", "month", "day", "hour", "minute", "second", "fraction", "offset_hour", "offset_minute")

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: number for number, name in enumerate(_MONTHS.split(), 1) for length in (3, len(name))
} | {"sept": 9}
# Abbreviations with several meanings in common use, such as CST, IST and BST, are left out.
_ZONE_OFFSET_HOURS = {
    **dict.fromkeys(["Z", "UT", "UTC", "GMT", "WET"], 0),
    **{"EDT": -4, "EST": -5, "CDT": -5, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8, "AKDT": -8, "AKST": -9, "HST": -10},
    **{"WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "SAST": 2, "EEST": 3, "MSK": 3, "HKT": 8, "SGT": 8, "AWST": 8},
    **{"JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13},
}
_FRACTION_DIGIT_COUNT = 6  # further digits are dropped, which rounds down

_WEEKDAY = (
    r"\b(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?\b\.?"
    r"|\([月火水木金土日]\)|[月火水木金土日]曜日|星期[一二三四五六日天]"
)
_YEAR = r"(?P<year>0000)"
_ANY_YEAR = r"(?P<year>0000|00)"
_MONTH = r"(?P<month>00?)"
_MONTH_NAME = rf"(?P<month_name>{'|'.join(_MONTH_NUMBERS)})"
_DAY = r"(?P<day>00?)(st|nd|rd|th)?"
_GAP = r"[-/.,\s]"
_DATES = (
    rf"{_YEAR}[-/._\s]\s?{_MONTH}[-/._\s]\s?{_DAY}",
    rf"{_YEAR}(?P<month>00)(?P<day>00)",
    rf"{_YEAR}\s?[年년]\s?{_MONTH}\s?[月월]\s?{_DAY}\s?[日일]",
    # The group `separator` marks the one spelling whose fields may be in another order.
    rf"(?P<day>00?)(?P<separator>[-/.\s])\s?{_MONTH}(?P=separator)\s?{_ANY_YEAR}",
    rf"{_DAY}(\sof)?{_GAP}*{_MONTH_NAME}{_GAP}*{_ANY_YEAR}",
    rf"{_MONTH_NAME}{_GAP}*{_DAY}{_GAP}+{_ANY_YEAR}",
    rf"{_YEAR}{_GAP}*{_MONTH_NAME}{_GAP}*{_DAY}",
)
_PERIODS = (
    rf"{_YEAR}[-/]{_MONTH}",
    rf"{_MONTH}[-/]{_YEAR}",
    rf"{_YEAR}[年년]\s?{_MONTH}[月월]",
    rf"{_MONTH_NAME}{_GAP}*{_YEAR}",
    rf"{_YEAR}{_GAP}*{_MONTH_NAME}",
    rf"{_YEAR}[-\s]?(?P<quarter>Q)(?P<month>0)",
    rf"(?P<quarter>Q)(?P<month>0)[-/\s]{_YEAR}",
)

_HOUR = r"(?P<hour>00?)"
_FRACTION = r"(([.,]|:(?=000(?!0)))(?P<fraction>0+))?"
_MERIDIEM = r"(\s*(?P<meridiem>[ap])\.?\s?m\b\.?)?"
_OFFSET = r"(UTC|GMT)?(?P<offset_sign>[-+\u2212])(?P<offset_hour>00?)(:?(?P<offset_minute>00))?(?!0)"
_ZONE_NAME = r"(?-i:[A-Z][a-z]+(/[A-Za-z_-]+)+|[A-Z]{1,5}|z|utc|gmt)\b"
# A zone name after an offset only repeats it.
_ZONE = rf"(\s*({_OFFSET}(\s*(\([^)]*\)|\[[^]]*\]|{_ZONE_NAME}))?|(?P<zone>{_ZONE_NAME})))?"
_CLOCK_PREFIX = r"([T_]|(?<=0000):|-(?=00?:00?:)|\s(at|-|@)\s|(?<![-+0:]))"
_CLOCKS = (
    rf"{_CLOCK_PREFIX}{_HOUR}:(?P<minute>00?)(:(?P<second>00?){_FRACTION})?{_MERIDIEM}{_ZONE}",
    rf"[-T_\s]{_HOUR}\.(?P<minute>00)(\.(?P<second>00){_FRACTION})?{_MERIDIEM}{_ZONE}\s*$",
    rf"[T_\s]{_HOUR}-(?P<minute>00)-(?P<second>00){_FRACTION}{_ZONE}\s*$",
    rf"([T_\s]|(?<=^0{{8}})-?)(?P<hour>00)(?P<minute>00)((?P<second>00){_FRACTION})?{_ZONE}\s*$",
    rf"\s(at\s)?{_HOUR}(?=\s*[ap]\.?m){_MERIDIEM}{_ZONE}\s*$",
    rf"(?<=^0000-00-00)[T\s](?P<hour>00){_ZONE}\s*$",
    rf"{_HOUR}[时時시]\s?(?P<minute>00?)[分분](\s?(?P<second>00?)[秒초])?{_ZONE}\s*$",
)

_COUNT = r"0{1,7}"  # exact in float32
_DURATION_CLOCK = rf"(?P<hour>{_COUNT}):(?P<minute>00):(?P<second>00)(\.(?P<fraction>0+))?"
_DURATIONS = (
    rf"(?P<day_sign>-)?(?P<day>{_COUNT}) days?(,? \+?{_DURATION_CLOCK})?",
    rf"P(?=.*0)((?P<day_sign>-)?(?P<day>{_COUNT})D)?"
    rf"(T((?P<hour>{_COUNT})H)?((?P<minute>{_COUNT})M)?((?P<second>{_COUNT})(\.(?P<fraction>0+))?S)?)?",
    _DURATION_CLOCK,
)


@dataclass(frozen=True)
class Layout:
    """A value's fields, in the order of `FIELD_NAMES`, are `digits @ weights + constants`."""

    weights: np.ndarray  # (byte count, field count)
    constants: np.ndarray  # (field count,)
    has_clock: bool = False
    has_short_year: bool = False
    meridiem: str | None = None  # "a" or "p"
    separator: str | None = None  # set if the day and the month may be in either order
    period_months: int = 0  # 1 for a month and 3 for a quarter, whose number is in the field `month`
    has_offset: bool = False
    zone_name: str | None = None  # set if the offset is not known from the text alone

    @property
    def is_zoned(self) -> bool:
        return self.has_offset or self.zone_name is not None


@lru_cache(maxsize=4096)
def find_timestamp_layout(mask: str) -> Layout | None:
    """The layout of a date or timestamp, or None unless every character of `mask` is accounted for."""
    text = re.sub(_WEEKDAY, lambda match: " " * len(match[0]), mask, flags=re.IGNORECASE)
    date = _match_any(_DATES + _PERIODS, text)
    if date:
        return _build_timestamp_layout(mask, [date])
    for pattern in _CLOCKS:
        clock = re.search(pattern, text, re.IGNORECASE)
        if clock is None:
            continue
        date = _match_any(_DATES, text[: clock.start()] + " " * len(clock[0]) + text[clock.end() :])
        if date:
            return _build_timestamp_layout(mask, [date, clock])
    return None


@lru_cache(maxsize=4096)
def find_duration_layout(mask: str) -> Layout | None:
    match = _match_any(_DURATIONS, mask)
    if match is None:
        return None
    weights = _build_weights(mask, [match])
    if match.groupdict().get("day_sign"):  # as in "-1 days +23:00:00", where the clock is positive
        weights[:, FIELD_NAMES.index("day")] *= -1
    return Layout(weights, np.zeros(len(FIELD_NAMES), np.float32))


def _match_any(patterns: tuple[str, ...], text: str) -> re.Match[str] | None:
    matches = (re.fullmatch(rf"[\s,]*{pattern}\.?[\s,]*", text, re.IGNORECASE) for pattern in patterns)
    return next(filter(None, matches), None)


def _build_weights(mask: str, matches: list[re.Match[str]]) -> np.ndarray:
    weights = np.zeros((len(mask.encode()), len(FIELD_NAMES)), np.float32)
    for match in matches:
        for name, digits in match.groupdict().items():
            if name not in FIELD_NAMES or not digits:
                continue
            digit_count = _FRACTION_DIGIT_COUNT if name == "fraction" else len(digits)
            powers = (10 ** np.arange(digit_count))[::-1][: len(digits)]
            start = len(mask[: match.start(name)].encode())
            weights[start : start + len(powers), FIELD_NAMES.index(name)] = powers
    return weights


def _build_timestamp_layout(mask: str, matches: list[re.Match[str]]) -> Layout:
    groups = {name: text for match in matches for name, text in match.groupdict().items() if text}
    weights = _build_weights(mask, matches)
    if groups.get("offset_sign", "+") != "+":
        weights[:, FIELD_NAMES.index("offset_hour") :] *= -1
    zone = groups.get("zone", "")
    offset_hours = _ZONE_OFFSET_HOURS.get(zone.upper())
    constants = np.zeros(len(FIELD_NAMES), np.float32)
    constants[FIELD_NAMES.index("month")] = _MONTH_NUMBERS.get(groups.get("month_name", "").casefold(), 0)
    constants[FIELD_NAMES.index("offset_hour")] = offset_hours or 0
    period_months = 3 if "quarter" in groups else 1
    return Layout(
        weights,
        constants,
        has_clock="hour" in groups,
        has_short_year=len(groups["year"]) == 2,
        meridiem=groups.get("meridiem", "").lower() or None,
        separator=groups.get("separator"),
        period_months=0 if "day" in groups else period_months,
        has_offset="offset_sign" in groups or offset_hours is not None,
        zone_name=zone if zone and offset_hours is None else None,
    )
