"""Cuts histories into segments of bounded length."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Segments:
    """Consecutive ranges of steps that together cover every step. Each array has one value for each segment."""

    starts: np.ndarray
    ends: np.ndarray
    positions: np.ndarray  # the segment's number within its history
    history_starts: np.ndarray
    history_ends: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        return self.ends - self.starts


def split_into_segments(history: np.ndarray, length: int) -> Segments:
    """Segments of up to `length` steps. `history` holds each step's history, such as its entity, and is sorted."""
    history_starts = np.flatnonzero(np.diff(history, prepend=-1))
    history_ends = np.append(history_starts, len(history))[1:]
    segment_counts = (history_ends - history_starts + length - 1) // length
    first_segments = segment_counts.cumsum() - segment_counts
    segment_history = np.repeat(np.arange(len(history_starts)), segment_counts)
    positions = np.arange(len(segment_history)) - first_segments[segment_history]
    starts = history_starts[segment_history] + positions * length
    return Segments(
        starts=starts,
        ends=np.minimum(starts + length, history_ends[segment_history]),
        positions=positions,
        history_starts=history_starts[segment_history],
        history_ends=history_ends[segment_history],
    )
