"""Sets of dates on which events recur."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from tabseq.persistence.spec import Spec

type Roll = Literal["modifiedfollowing", "modifiedpreceding"]

ALL_WEEKDAYS = "Mon Tue Wed Thu Fri Sat Sun"
BUSINESS_WEEKDAYS = "Mon Tue Wed Thu Fri"
FORWARD: Roll = "modifiedfollowing"
BACKWARD: Roll = "modifiedpreceding"
MONTH_END = 31


@dataclass(frozen=True)
class Schedule:
    """Each of `month_days` in every month, rolled to one of `weekdays`. Without `month_days`, all such weekdays."""

    month_days: tuple[int, ...] = ()  # sorted; a day that a month lacks is clamped to its end
    weekdays: str = ALL_WEEKDAYS
    roll: Roll = FORWARD  # as in `np.busday_offset`; neither direction leaves the month

    def list_dates(self, first_date: np.datetime64, last_date: np.datetime64, extra_count: int = 0) -> np.ndarray:
        """The sorted dates in a range that covers both arguments, and at least `extra_count` later ones."""
        if not self.month_days:
            date_count = np.busday_count(first_date, last_date, self.weekdays) + 1 + extra_count
            return np.busday_offset(first_date, np.arange(date_count + 1), "backward", self.weekdays)
        end_month = np.datetime64(last_date, "M") + np.timedelta64(1 + extra_count, "M")
        months = np.arange(np.datetime64(first_date, "M"), end_month)[:, None]
        month_ends = months + np.timedelta64(1, "M") - np.timedelta64(1, "D")
        dates = np.minimum(months + (np.array(self.month_days) - 1).astype("timedelta64[D]"), month_ends)
        return np.busday_offset(dates.ravel(), 0, self.roll, self.weekdays)

    def match_dates(self, dates: np.ndarray) -> np.ndarray:
        """Whether each of `dates` is on the schedule."""
        return np.isin(dates.view(np.int64), self.list_dates(dates.min(), dates.max()).view(np.int64))

    def to_spec(self) -> Spec:
        return {"month_days": list(self.month_days), "weekdays": self.weekdays, "roll": self.roll}

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(tuple(spec["month_days"]), spec["weekdays"], spec["roll"])


def _roll_to_business_days(schedules: list[Schedule]) -> list[Schedule]:
    rolls = (FORWARD, BACKWARD)
    return [Schedule(schedule.month_days, BUSINESS_WEEKDAYS, roll) for schedule in schedules for roll in rolls]


# In each list, the earlier schedule wins if several match equally well: June 30 and September 30 are month ends.
FIXED_MONTH_DAYS = [Schedule((day,)) for day in (MONTH_END, *range(1, MONTH_END))]
MOVING_MONTH_DAYS = [
    *_roll_to_business_days(FIXED_MONTH_DAYS),
    *(Schedule((day,), weekday) for day in (1, 8, 15, 22) for weekday in ALL_WEEKDAYS.split()),  # the nth weekday
    *(Schedule((MONTH_END,), weekday, BACKWARD) for weekday in ALL_WEEKDAYS.split()),
]
_FIXED_DAY_PAIRS = [Schedule((day, day + gap)) for gap in (16, 15, 14) for day in range(1, MONTH_END - gap + 1)]
TWICE_MONTHLY = _FIXED_DAY_PAIRS + _roll_to_business_days(_FIXED_DAY_PAIRS)
# Monday to Friday in another time zone can be one day earlier or later in UTC.
WORK_WEEKS = [Schedule(weekdays=names) for names in (BUSINESS_WEEKDAYS, "Sun Mon Tue Wed Thu", "Tue Wed Thu Fri Sat")]
