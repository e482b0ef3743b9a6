"""What a fit saw of one history's volume, and the check of a later log against it. docs/serving.md has the rules."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from tabseq.errors import SparseLogWarning, emit_warning
from tabseq.io.columns import ENTITY, TIME
from tabseq.io.events import describe_log
from tabseq.io.log_scanner import LogScanner
from tabseq.io.times import format_time
from tabseq.io.types import DAY, TimeType
from tabseq.io.typing.epochs import find_day_length
from tabseq.persistence.spec import Spec
from tabseq.sequences.cutoffs import LogExtent
from tabseq.sequences.rows import Rows
from tabseq.sequences.volume.histogram import (
    TimeHistogram,
    VolumeCounter,
    find_bins,
    histograms_from_spec,
    histograms_to_spec,
)
from tabseq.sequences.volume.shortfalls import (
    REFERENCE_BINS,
    WEEK_BINS,
    YEAR_BINS,
    Reference,
    Shortfall,
    list_shortfalls,
)

MIN_ROW_COUNT = 11  # fewer rows are not checked, and fewer outliers don't move the cutoff that is
SUBSET_FRACTION = 0.5  # a log with less than this fraction of the entities is an extract, and may not be typical
SUBSET_TOLERANCE = 0.2  # multiplies the events that are expected of an extract
SAMPLING_DEVIATIONS = 3
MIN_LATE_FRACTION = 0.75  # of the first half's events. With fewer in the second half, numeric times are likely ages.

type EntityCounter = Callable[[float], int]  # the number of entities with an event before a time


@dataclass(frozen=True)
class VolumeGuard:
    time_type: TimeType
    bin_width: float  # in the log's unit
    has_calendar: bool  # whether a bin is a day
    end_bin: int  # holds the last training cutoff; `histograms` end before it
    histograms: dict[str, TimeHistogram]  # by log
    entity_count: int  # of the logs, before `end_bin`
    effective_entity_count: float  # as many equally active entities would give a sample the same variance
    log_extent: LogExtent  # of the entire training logs

    @classmethod
    def fit(cls, scanner: LogScanner, cutoffs: np.ndarray, step_times: np.ndarray) -> Self | None:
        """Reads the keys of all entities' events, since a later X may be any subset. None without evidence."""
        time_type = scanner.time_type
        if time_type is None or not len(step_times):
            return None
        day_length = find_day_length((step_times.min(), step_times.max())) if time_type == TimeType.NUMBER else DAY
        has_calendar = day_length is not None and time_type != TimeType.DURATION
        bin_width = day_length or _choose_bin_width(step_times)
        end_time = np.floor(_find_checked_cutoff(cutoffs) / bin_width) * bin_width
        counter = VolumeCounter(bin_width, end_time if has_calendar else np.inf)
        event_counts = _count_entity_events(scanner, end_time, counter).astype(np.float64)
        end_bin = _find_end_bin(cutoffs, counter)
        if end_bin is None:
            return None
        histograms = {
            name: histogram.select_bins(end_bin - REFERENCE_BINS, end_bin)
            for name, histogram in counter.histograms.items()
            if has_calendar or not _is_declining(histogram)
        }
        if not len(event_counts) or not histograms:
            return None
        effective_count = float(event_counts.sum() ** 2 / np.square(event_counts).sum())
        extent = LogExtent(counter.last_time, scanner.event_count)
        return cls(time_type, bin_width, has_calendar, end_bin, histograms, len(event_counts), effective_count, extent)

    @contextmanager
    def check_scan(self, scanner: LogScanner, rows: Rows) -> Iterator[None]:
        """Count the events of the one sorted scan that the block makes, and check them afterward."""
        counter = self._create_counter(rows)
        scanner.observe_times = counter.add_events
        yield
        self.check_volume(counter, rows, scanner.event_count, partial(_count_entities, scanner))

    def check_log(self, scanner: LogScanner, rows: Rows) -> None:
        """With a scan of its own, for outputs that are computed elsewhere."""
        counter = self._create_counter(rows)
        for view in scanner.views:
            for batch in view.iterate_events():
                counter.add_events(view.name, batch.keys[TIME].to_numpy())
        self.check_volume(counter, rows, scanner.event_count, partial(_count_entities, scanner))

    def _create_counter(self, rows: Rows) -> VolumeCounter:
        return VolumeCounter(self.bin_width, end_time=rows.cutoff.max(initial=-np.inf))

    def check_volume(
        self,
        counter: VolumeCounter,
        rows: Rows,
        event_count: int,
        count_entities: EntityCounter,
        requires_history: bool = True,
    ) -> None:
        """Warn of the first log that is sparse before the latest cutoffs of `rows`.

        Args:
            event_count: Of the entire logs.
            count_entities: It may take a scan, so it is called only if a log has too few events.
        """
        end_bin = _find_end_bin(rows.cutoff, counter) if len(rows) >= MIN_ROW_COUNT else None
        if end_bin is None or self._is_within_training_log(event_count, end_bin):
            return
        shortfalls = [
            (name, shortfall)
            for name, histogram in self.histograms.items()
            for shortfall in list_shortfalls(
                Reference(histogram, self.end_bin, self.has_calendar),
                counter.histograms.get(name, TimeHistogram()),
                end_bin,
                requires_history,
            )
        ]
        if not shortfalls:
            return
        entity_fraction = self._estimate_entity_fraction(counter, rows, count_entities)
        for name, shortfall in shortfalls:
            if shortfall.is_significant(self._compute_scale(entity_fraction)):
                emit_warning(self._describe_shortfall(name, shortfall, entity_fraction), SparseLogWarning)
                return

    def _is_within_training_log(self, event_count: int, end_bin: int) -> bool:
        """Such logs have lost nothing since the fit, as in a cross-validation by time, and reach the cutoff."""
        extent = self.log_extent
        return event_count == extent.event_count and (end_bin - 1) * self.bin_width <= extent.end

    def _estimate_entity_fraction(self, counter: VolumeCounter, rows: Rows, count_entities: EntityCounter) -> float:
        """How much of the training population the logs should hold. Entities that only X has may have been lost."""
        log_entity_count = count_entities(np.inf)
        entity_count = float(max(log_entity_count, rows.entity_count))
        if _find_first_bin(counter.histograms) <= _find_first_bin(self.histograms) + WEEK_BINS:
            # The logs cover the training period, so entities that are new since then can be discounted.
            entity_count *= max(count_entities(self.end_bin * self.bin_width), 1) / max(log_entity_count, 1)
        return min(entity_count / self.entity_count, 1)

    def _compute_scale(self, entity_fraction: float) -> float:
        """The least fraction of the events that a log with this fraction of the entities should have."""
        relative_error = math.sqrt((1 - entity_fraction) / (entity_fraction * self.effective_entity_count))
        scale = entity_fraction * max(1 - SAMPLING_DEVIATIONS * relative_error, 0)
        return scale if entity_fraction >= SUBSET_FRACTION else SUBSET_TOLERANCE * scale

    def _describe_shortfall(self, log_name: str, shortfall: Shortfall, entity_fraction: float) -> str:
        start = format_time(shortfall.start_bin * self.bin_width, self.time_type).removesuffix(" 00:00:00")
        end = format_time(shortfall.end_bin * self.bin_width, self.time_type).removesuffix(" 00:00:00")
        expected_count = f"{shortfall.expected_count:,.0f}"
        if shortfall.is_overlap:
            comparison = f"{expected_count} in that period"
        else:
            comparison = f"{expected_count} or more in comparable periods of that length"
        if entity_fraction < 0.99:
            comparison += f", for {1 / entity_fraction:.3g} times as many entities"
        return (
            f"The history before the cutoffs is sparse: {describe_log(log_name)} has {shortfall.event_count:,} events "
            f"from {start} to before {end}, but the training log had {comparison}. Check that the log is complete "
            "and up to date."
        )

    def to_spec(self) -> Spec:
        return {
            "time_type": self.time_type.value,
            "bin_width": self.bin_width,
            "has_calendar": self.has_calendar,
            "end_bin": self.end_bin,
            "histograms": histograms_to_spec(self.histograms),
            "entity_count": self.entity_count,
            "effective_entity_count": self.effective_entity_count,
            "log_extent": self.log_extent.to_spec(),
        }

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(
            time_type=TimeType(spec["time_type"]),
            bin_width=spec["bin_width"],
            has_calendar=spec["has_calendar"],
            end_bin=spec["end_bin"],
            histograms=histograms_from_spec(spec["histograms"]),
            entity_count=spec["entity_count"],
            effective_entity_count=spec["effective_entity_count"],
            log_extent=LogExtent.from_spec(spec["log_extent"]),
        )


def _find_checked_cutoff(cutoffs: np.ndarray) -> float:
    index = max(len(cutoffs) - MIN_ROW_COUNT, 0)
    return float(np.partition(cutoffs, index)[index])


def _find_end_bin(cutoffs: np.ndarray, counter: VolumeCounter) -> int | None:
    """Rows without a cutoff are checked at the end of the logs. None if those have too few events to show it."""
    cutoff = _find_checked_cutoff(cutoffs)
    if np.isfinite(cutoff):
        return int(find_bins(np.array(cutoff), counter.bin_width))
    end_bins = [
        int(histogram.bins[-1 - np.searchsorted(histogram.counts[::-1].cumsum(), MIN_ROW_COUNT)])
        for histogram in counter.histograms.values()
        if histogram.counts.sum() >= MIN_ROW_COUNT
    ]
    return max(end_bins, default=None)


def _find_first_bin(histograms: dict[str, TimeHistogram]) -> float:
    return min((item.bins[0] for item in histograms.values() if len(item.bins)), default=math.inf)


def _choose_bin_width(step_times: np.ndarray) -> float:
    """For times of an unknown unit, a power of two. Integers may be days, whose windows must be whole weeks."""
    width = 2.0 ** math.ceil(math.log2(max(np.ptp(step_times), 1e-9) / YEAR_BINS))
    return width if width >= 1 or np.any(step_times % 1) else 1.0


def _is_declining(histogram: TimeHistogram) -> bool:
    """Where each entity counts its own time, as with an engine's cycles, later times have ever fewer events."""
    if not len(histogram.bins):
        return False
    start_bin = int(histogram.bins[0])
    half_length = (int(histogram.bins[-1]) - start_bin) // 2
    middle_bin = start_bin + half_length
    late_count = histogram.count_between(middle_bin, middle_bin + half_length)
    return late_count < MIN_LATE_FRACTION * histogram.count_between(start_bin, middle_bin)


def _count_entities(scanner: LogScanner, end_time: float) -> int:
    return len(_count_entity_events(scanner, end_time))


def _count_entity_events(scanner: LogScanner, end_time: float, counter: VolumeCounter | None = None) -> np.ndarray:
    """For each entity that has any, the number of events known before `end_time`. `counter` gets all events."""
    parts = [pl.DataFrame(schema={ENTITY: pl.String, "count": pl.Int64})]
    for view in scanner.views:
        for batch in view.iterate_events(observe_times=counter.add_events if counter else None):
            keys = batch.keys.select(ENTITY, TIME).filter(pl.col(TIME) < end_time)
            parts.append(keys.group_by(ENTITY).len("count").cast(parts[0].schema))
            if sum(map(len, parts)) > 3 * len(parts[0]):  # keeps time linear, and memory near the number of entities
                parts = [_sum_counts(parts)]
    return _sum_counts(parts)["count"].sort().to_numpy()


def _sum_counts(parts: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(parts).group_by(ENTITY).sum()
