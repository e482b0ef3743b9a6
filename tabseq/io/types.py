"""The roles of columns and the types of time. Their values are saved in model files."""

from enum import StrEnum

SECOND = 1e6  # times other than plain numbers are held as microseconds
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY
YEAR = 365.2425 * DAY


class Role(StrEnum):
    NUMBER = "number"
    CATEGORY = "category"


class TimeType(StrEnum):
    ZONED = "zoned"
    NAIVE = "naive"
    DURATION = "duration"
    NUMBER = "number"

    @property
    def description(self) -> str:
        return _TIME_DESCRIPTIONS[self]

    @property
    def has_calendar(self) -> bool:
        return self in (TimeType.ZONED, TimeType.NAIVE)


_TIME_DESCRIPTIONS = {
    TimeType.ZONED: "timestamps with a zone",
    TimeType.NAIVE: "dates or timestamps without a zone",
    TimeType.DURATION: "durations",
    TimeType.NUMBER: "numbers",
}
