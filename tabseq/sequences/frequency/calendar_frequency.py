"""Continues each row's history on a calendar."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tabseq.persistence.spec import Spec
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.sequences.frequency.local_times import convert_from_local, convert_to_local
from tabseq.sequences.frequency.schedules import Schedule
from tabseq.sequences.steps import Steps

DEFAULT_RECENCY_WEIGHTS = [0.75**age for age in range(12)]  # three changed times outweigh all earlier ones
DEFAULT_MIN_MONTHLY_GAP_DAYS = 5  # an event that comes up to four days early, as before a holiday, counts as its step


@dataclass(frozen=True)
class CalendarFrequency:
    """Every `stride`-th date of a schedule. Each row gets the schedule and time of day of its own recent history."""

    schedules: list[Schedule]  # the earlier one wins if a history matches several equally well
    stride: int
    time_zone: str | None
    recency_weights: list[float]  # of a history's last times, the latest first
    min_gap_days: int  # from a history's last date to its first future date

    def compute_future_times(self, dataset: PointInTimeDataset, step_count: int) -> np.ndarray:
        """Times of shape (row, step), after each row's last step and at or after its cutoff."""
        recent_times, weights = self._select_recent_times(dataset)
        recent_dates, times_of_day = convert_to_local(recent_times, self.time_zone)
        cutoffs = np.where(np.isfinite(dataset.rows.cutoff), dataset.rows.visible_before, recent_times[:, 0])
        cutoff_dates = convert_to_local(cutoffs, self.time_zone).dates
        start_dates = np.maximum(cutoff_dates, recent_dates[:, 0] + np.timedelta64(self.min_gap_days, "D"))

        scores = [(schedule.match_dates(recent_dates) * weights).sum(axis=1) for schedule in self.schedules]
        schedule_indices = np.argmax(scores, axis=0)
        # One more date than needed, since the first may be on the cutoff's date but before its time.
        dates = np.empty((len(cutoffs), step_count + 1), "datetime64[D]")
        for index in np.unique(schedule_indices):
            rows = schedule_indices == index
            schedule = self.schedules[index]
            dates[rows] = self._continue_dates(schedule, recent_dates[rows], start_dates[rows], step_count + 1)

        times = convert_from_local(dates + _find_weighted_modes(times_of_day, weights)[:, None], self.time_zone)
        return np.where(times[:, :1] < cutoffs[:, None], times[:, 1:], times[:, :-1])

    def _select_recent_times(self, dataset: PointInTimeDataset) -> tuple[np.ndarray, np.ndarray]:
        """Each row's last distinct visible times, the latest first, and their weights. Padding has zero weight."""
        distinct_steps = find_distinct_times(dataset.steps)
        starts = np.searchsorted(distinct_steps, dataset.starts)[:, None]
        ends = np.searchsorted(distinct_steps, dataset.ends)[:, None]
        indices = ends - 1 - np.arange(len(self.recency_weights))
        weights = np.where(indices >= starts, self.recency_weights, 0)
        return dataset.steps.time[distinct_steps[indices.clip(starts)]], weights

    def _continue_dates(
        self, schedule: Schedule, recent_dates: np.ndarray, start_dates: np.ndarray, date_count: int
    ) -> np.ndarray:
        """Per row, `date_count` dates from its start date on, in phase with its latest date on `schedule`."""
        calendar = schedule.list_dates(recent_dates.min(), start_dates.max(), (date_count + 1) * self.stride)
        latest_matches = schedule.match_dates(recent_dates).argmax(axis=1)
        phases = np.searchsorted(calendar, recent_dates[np.arange(len(recent_dates)), latest_matches])
        start_indices = np.searchsorted(calendar, start_dates)
        first_indices = start_indices + (phases - start_indices) % self.stride
        return calendar[first_indices[:, None] + self.stride * np.arange(date_count)]

    def to_spec(self) -> Spec:
        return {
            "schedules": [schedule.to_spec() for schedule in self.schedules],
            "stride": self.stride,
            "time_zone": self.time_zone,
            "recency_weights": self.recency_weights,
            "min_gap_days": self.min_gap_days,
        }

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(
            schedules=[Schedule.from_spec(schedule) for schedule in spec["schedules"]],
            stride=spec["stride"],
            time_zone=spec["time_zone"],
            recency_weights=spec["recency_weights"],
            min_gap_days=spec["min_gap_days"],
        )


def find_distinct_times(steps: Steps) -> np.ndarray:
    """The index of the first step of each entity and time. With `order`, several steps can share a time."""
    return np.flatnonzero((np.diff(steps.entity, prepend=-1) != 0) | (np.diff(steps.time, prepend=np.nan) != 0))


def _find_weighted_modes(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Per row, the value with the largest total weight."""
    totals = [((values == column[:, None]) * weights).sum(axis=1) for column in values.T]
    return values[np.arange(len(values)), np.argmax(totals, axis=0)]
