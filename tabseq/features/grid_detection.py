"""Proposes the time grids on which a training log may have cycles."""

from dataclasses import replace

import numpy as np

from tabseq.features.time_grid import MONTH, TimeGrid
from tabseq.io.types import DAY, HOUR, MINUTE, SECOND, TimeType
from tabseq.preprocess.schema import Schema
from tabseq.sequences.dataset import PointInTimeDataset

MAX_SAMPLE_TIMES = 8192  # entities are in hash order, so the first times are a random sample
MIN_SAMPLE_GAPS = 8
MIN_CONCENTRATION = 0.4  # of the phases of an entity's times; 1 if they are exactly on a grid
MAX_DURATION_ERROR = 0.15  # of a bin duration, relative to the median gap
MONTHLY_DURATIONS = (MONTH, 3 * MONTH, MONTH / 2)
END_TOLERANCE = 0.1  # in bins; it covers a daylight-saving shift of a daily cutoff


def list_grids(schema: Schema, dataset: PointInTimeDataset, time_zone: str | None) -> list[TimeGrid]:
    """In order of preference: regular readings keep their own interval, and transactions get that of the cutoffs."""
    step_grid = _fit_step_grid(schema, dataset, time_zone)
    cutoff_grid = _fit_cutoff_grid(schema, dataset, time_zone)
    has_readings = schema.number_names and not schema.summed_names
    fitted_grids = [step_grid, cutoff_grid] if has_readings else [cutoff_grid, step_grid]
    default_durations = [1.0] if schema.time_type == TimeType.NUMBER else [HOUR, DAY]
    default_grids = [_align_to_cutoffs(TimeGrid(duration, time_zone=time_zone), 0.0) for duration in default_durations]
    grids_by_duration: dict[float, TimeGrid] = {}
    for grid in [*fitted_grids, *default_grids]:
        if grid and (step_grid is None or grid is step_grid or grid.bin_duration > step_grid.bin_duration):
            grids_by_duration.setdefault(grid.bin_duration, grid)
    return list(grids_by_duration.values())


def _align_to_cutoffs(grid: TimeGrid, origin: float) -> TimeGrid:
    """A row's target is the bin that starts nearest to its cutoff."""
    return replace(grid, origin=origin, target_shift=0.5, end_tolerance=END_TOLERANCE)


def _fit_step_grid(schema: Schema, dataset: PointInTimeDataset, time_zone: str | None) -> TimeGrid | None:
    """Bins that are centered on the steps, if those are regular."""
    times = dataset.steps.time[:MAX_SAMPLE_TIMES]
    if schema.time_type.has_calendar and (times % DAY == DAY - 1).all():
        times = times + 1 - DAY / 2  # an event with only a date is at its day's end, but the bin must span the day
    grid = _fit_bin_duration(schema.time_type, dataset.steps.entity[:MAX_SAMPLE_TIMES], times, time_zone)
    if grid is None:
        return None
    center = np.angle(_compute_phasors(grid, times).sum()) / (2 * np.pi)
    return replace(grid, origin=float(center - 0.5) * grid.bin_duration, is_regular=True)


def _fit_cutoff_grid(schema: Schema, dataset: PointInTimeDataset, time_zone: str | None) -> TimeGrid | None:
    """Bins that start at the cutoffs, if those are regular."""
    rows = np.flatnonzero(np.isfinite(dataset.rows.cutoff))[:MAX_SAMPLE_TIMES]
    cutoffs = dataset.rows.cutoff[rows]
    grid = _fit_bin_duration(schema.time_type, dataset.rows.entity[rows], cutoffs, time_zone)
    if grid is None:
        return None
    offsets = grid.convert_times(cutoffs) % grid.bin_duration
    return _align_to_cutoffs(grid, float(np.quantile(offsets, 0.5, method="lower")))


def _fit_bin_duration(
    time_type: TimeType, entity: np.ndarray, times: np.ndarray, time_zone: str | None
) -> TimeGrid | None:
    """The grid with a duration near the median gap that `times` follow best, if they follow any."""
    gaps = np.diff(times)[np.diff(entity) == 0]
    gaps = gaps[gaps > 0]
    if len(gaps) < MIN_SAMPLE_GAPS:
        return None
    grids = _list_candidates(time_type, float(np.quantile(gaps, 0.5, method="lower")), time_zone)
    concentrations = [_measure_concentration(grid, entity, times) for grid in grids]
    best_index = np.argmax(np.round(concentrations, 6))
    return grids[best_index] if concentrations[best_index] >= MIN_CONCENTRATION else None


def _list_candidates(time_type: TimeType, gap: float, time_zone: str | None) -> list[TimeGrid]:
    """The roundest durations come first."""
    units = [1.0] if time_type == TimeType.NUMBER else [DAY, HOUR, MINUTE, SECOND]
    durations = [float(f"{gap / unit:.{digit_count}g}") * unit for digit_count in (1, 2, 3) for unit in units]
    grids = [TimeGrid(duration, time_zone=time_zone) for duration in dict.fromkeys([*durations, gap])]
    if time_type.has_calendar:
        grids += [TimeGrid(duration, time_zone=time_zone, uses_months=True) for duration in MONTHLY_DURATIONS]
    return [grid for grid in grids if abs(grid.bin_duration / gap - 1) < MAX_DURATION_ERROR]


def _compute_phasors(grid: TimeGrid, times: np.ndarray) -> np.ndarray:
    """Each time's position in its bin, as a point on the complex unit circle."""
    return np.exp(2j * np.pi * (grid.convert_times(times) % grid.bin_duration / grid.bin_duration))


def _measure_concentration(grid: TimeGrid, entity: np.ndarray, times: np.ndarray) -> float:
    """The mean resultant length of each entity's phases, corrected for the bias of short histories."""
    starts = np.flatnonzero(np.diff(entity, prepend=-1))
    counts = np.diff(starts, append=len(entity))
    squared_lengths = np.abs(np.add.reduceat(_compute_phasors(grid, times), starts)) ** 2
    return float(np.sqrt(max((squared_lengths - counts).sum() / (counts * (counts - 1)).sum(), 0)))
