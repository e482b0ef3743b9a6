"""Detects the calendar frequency of a training log, by comparing how well each one predicts the next date."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tabseq.io.events import Events
from tabseq.io.times import read_time_template
from tabseq.io.types import DAY, TimeType
from tabseq.preprocess.schema import Schema
from tabseq.sequences.frequency.calendar_frequency import (
    DEFAULT_MIN_MONTHLY_GAP_DAYS,
    DEFAULT_RECENCY_WEIGHTS,
    CalendarFrequency,
    find_distinct_times,
)
from tabseq.sequences.frequency.local_times import convert_to_local
from tabseq.sequences.frequency.schedules import (
    FIXED_MONTH_DAYS,
    MOVING_MONTH_DAYS,
    TWICE_MONTHLY,
    WORK_WEEKS,
    Schedule,
)
from tabseq.sequences.steps import Steps

MAX_SAMPLE_GAPS = 20_000  # entities are in hash order, so the first gaps are a random sample
MIN_TYPICAL_GAP = 0.9 * DAY
TWICE_MONTHLY_GAP_DAYS = range(12, 20)
MIN_MONTHLY_TYPICAL_GAP_DAYS = 26
MIN_REGULAR_FRACTION = 0.6  # of the gaps; an event that a holiday moves makes two of them irregular
MIN_SAME_TIME_FRACTION = 0.9  # of the gaps, to conclude that events follow the clock of a time zone
DAILY = [Schedule()]
# A file with UTC offsets doesn't name its zone. These cover the common daylight-saving rules.
CANDIDATE_TIME_ZONES = (
    "UTC",
    "Europe/Berlin",
    "America/New_York",
    "America/Chicago",
    "America/Denver",
    "America/Los_Angeles",
    "Australia/Sydney",
    "Pacific/Auckland",
)


class Gaps(NamedTuple):
    """Pairs of consecutive distinct times of one entity."""

    entity: np.ndarray
    times: np.ndarray  # (gap, 2)


@dataclass(frozen=True)
class Candidate:
    schedules: list[Schedule]  # the most used first
    stride: int
    exact_fraction: float  # of the gaps, those of exactly one stride
    regular_fraction: float  # those of any number of strides, as periods may be missing


def detect_frequency(schema: Schema, steps: Steps, events: Events) -> CalendarFrequency | None:
    """Returns None if the log is irregular, or if its typical gap already describes it."""
    if not schema.time_type.has_calendar or schema.typical_gap < MIN_TYPICAL_GAP:
        return None
    gaps = _sample_gaps(steps)
    if not len(gaps.entity):
        return None
    time_zone = _choose_time_zone(gaps, events) if schema.time_type == TimeType.ZONED else None
    dates = convert_to_local(gaps.times, time_zone).dates
    families = _list_schedule_families(round(schema.typical_gap / DAY))
    candidates = [_fit_candidate(schedules, gaps.entity, dates) for schedules in families]
    best = max(candidates, key=lambda candidate: candidate.exact_fraction)
    if best.regular_fraction < MIN_REGULAR_FRACTION:
        return None
    if best.schedules == DAILY and not _follows_local_clock(gaps, time_zone):
        return None
    min_gap_days = DEFAULT_MIN_MONTHLY_GAP_DAYS if best.schedules[0].month_days else 1
    return CalendarFrequency(best.schedules, best.stride, time_zone, DEFAULT_RECENCY_WEIGHTS, min_gap_days)


def _sample_gaps(steps: Steps) -> Gaps:
    indices = find_distinct_times(steps)
    pairs = np.column_stack([indices[:-1], indices[1:]])
    pairs = pairs[np.diff(steps.entity[indices]) == 0][:MAX_SAMPLE_GAPS]
    return Gaps(steps.entity[pairs[:, 0]], steps.time[pairs])


def _choose_time_zone(gaps: Gaps, events: Events) -> str:
    """The zone of the log's time column, unless the time of day is constant only in another one."""
    column_zone = getattr(read_time_template(events).dtype, "time_zone", None) or "UTC"
    fractions = {zone: _measure_same_time_fraction(gaps, zone) for zone in (column_zone, *CANDIDATE_TIME_ZONES)}
    best_zone = max(fractions, key=lambda zone: fractions[zone])
    return best_zone if fractions[best_zone] >= MIN_SAME_TIME_FRACTION else column_zone


def _measure_same_time_fraction(gaps: Gaps, time_zone: str) -> float:
    """The fraction of `gaps` that start and end at the same time of day."""
    times_of_day = convert_to_local(gaps.times, time_zone).times_of_day
    return float(np.mean(times_of_day[:, 0] == times_of_day[:, 1]))


def _follows_local_clock(gaps: Gaps, time_zone: str | None) -> bool:
    if time_zone is None or time_zone == "UTC":
        return False
    return _measure_same_time_fraction(gaps, time_zone) >= MIN_REGULAR_FRACTION


def _list_schedule_families(gap_days: int) -> list[list[Schedule]]:
    """Each entity may have any schedule of a family. The earlier family wins if several predict equally well."""
    if gap_days == 1:
        return [DAILY, *([schedule] for schedule in WORK_WEEKS)]
    if gap_days in TWICE_MONTHLY_GAP_DAYS:
        return [DAILY, TWICE_MONTHLY]
    if gap_days >= MIN_MONTHLY_TYPICAL_GAP_DAYS:
        return [FIXED_MONTH_DAYS, DAILY, FIXED_MONTH_DAYS + MOVING_MONTH_DAYS]
    return [DAILY]


def _fit_candidate(schedules: list[Schedule], entity: np.ndarray, dates: np.ndarray) -> Candidate:
    """Give each entity the schedule that matches most of its gaps, whose `dates` have shape (gap, 2)."""
    entity = np.unique_inverse(entity).inverse_indices
    match_counts = [np.bincount(entity, schedule.match_dates(dates).all(axis=1)) for schedule in schedules]
    schedule_indices = np.argmax(match_counts, axis=0)[entity]
    lengths = np.zeros(len(dates), np.int64)  # in dates of the schedule
    for index in np.unique(schedule_indices):
        is_selected = schedule_indices == index
        lengths[is_selected] = _measure_gap_lengths(schedules[index], dates[is_selected])
    is_matched = lengths > 0
    stride = int(np.quantile(lengths[is_matched], 0.5, method="lower")) if is_matched.any() else 1
    return Candidate(
        schedules=_rank_schedules(schedules, schedule_indices[is_matched]),
        stride=stride,
        exact_fraction=float(np.mean(lengths == stride)),
        regular_fraction=float(np.mean(is_matched & (lengths % stride == 0))),
    )


def _measure_gap_lengths(schedule: Schedule, dates: np.ndarray) -> np.ndarray:
    """By how many dates of `schedule` each gap advances; zero if either of its ends is not on the schedule."""
    indices = np.searchsorted(schedule.list_dates(dates.min(), dates.max()), dates)
    return np.where(schedule.match_dates(dates).all(axis=1), indices[:, 1] - indices[:, 0], 0)


def _rank_schedules(schedules: list[Schedule], used_indices: np.ndarray) -> list[Schedule]:
    """The most used first, so that a short history that matches several follows the rest of the log."""
    counts = np.bincount(used_indices, minlength=len(schedules))
    return [schedules[index] for index in np.argsort(-counts, kind="stable")]
