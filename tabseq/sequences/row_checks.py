"""Checks that X and its cutoff are what the caller means. docs/leakage.md states the rules."""

import numpy as np

from tabseq.errors import InputError, emit_warning
from tabseq.io.frames import Frame, wrap_with_index
from tabseq.io.log_scanner import LogScanner
from tabseq.io.names import match_name
from tabseq.io.types import DAY, TimeType
from tabseq.sequences.cutoffs import Cutoff, LogExtent, SavedCutoff, may_be_fixed_cutoff, unwrap_cutoff
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.sequences.entity_ids import check_entity_ids
from tabseq.sequences.rows import Rows, floor_to_day
from tabseq.sequences.time_columns import Overlap, TimeColumnDetector

MIN_MIDNIGHT_STEPS = 20  # fewer timestamps could all be at midnight by design


def check_rows(scanner: LogScanner, rows: Rows, X: Frame, cutoff: Cutoff, *, has_labels: bool) -> bool:
    """Check X against a log that is restricted to its `rows`. Returns False if the log has none of its entities."""
    if not len(rows) or scanner.time_type is None:
        return True
    if cutoff is None and scanner.event_count:
        _check_unused_time_columns(TimeColumnDetector(scanner, rows, wrap_with_index(X)), has_labels)
    if isinstance(cutoff, SavedCutoff):
        _check_saved_cutoff(cutoff, float(rows.cutoff[0]), measure_log_extent(scanner, X, cutoff))
    if (
        rows.has_daily_visibility
        and _has_intraday_cutoff(rows)
        and any(view.has_times_of_day for view in scanner.views)
    ):
        emit_warning(
            "Some events have only a date and others a time of day, which the model was not fitted for. A row sees no "
            "event of its cutoff's day. Fit again to use those that have a time."
        )
    return check_entity_ids(scanner, rows.entity_ids)


def _has_intraday_cutoff(rows: Rows) -> bool:
    return bool((floor_to_day(rows.cutoff) != rows.cutoff).any())


def warn_of_midnight_timestamps(scanner: LogScanner, dataset: PointInTimeDataset) -> None:
    """pandas holds dates as timestamps, which can't be told from events that did happen at midnight."""
    times = dataset.steps.time
    if scanner.time_type != TimeType.NAIVE or not scanner.dates_at_day_end or len(times) < MIN_MIDNIGHT_STEPS:
        return
    if _has_intraday_cutoff(dataset.rows) and not np.any(times % DAY):
        emit_warning(
            f"Every time in column {scanner.views[0].key_columns['time']!r} is midnight, so a row sees the "
            "events of its cutoff's day. If they are dates, give the column a date type (.dt.date), which hides an "
            "event until its day ends."
        )


def measure_log_extent(scanner: LogScanner, X: Frame, cutoff: Cutoff) -> LogExtent | None:
    """The log's extent if `cutoff` is one time for all rows, and otherwise None."""
    value = unwrap_cutoff(cutoff)
    if not scanner.event_count or not may_be_fixed_cutoff(value):
        return None
    if isinstance(value, str) and match_name(value, wrap_with_index(X).columns):
        return None
    _, end = scanner.compute_time_range()
    return LogExtent(end, scanner.event_count)


def _check_unused_time_columns(detector: TimeColumnDetector, has_labels: bool) -> None:
    """With `cutoff=None`, refuse or warn of a column of X that looks like the cutoff."""
    overlaps = detector.classify_columns()
    overlapping_names = [name for name, overlap in overlaps.items() if overlap is Overlap.INSIDE]
    overlapping_names = overlapping_names or detector.find_event_time_columns()
    names = overlapping_names or [name for name, overlap in overlaps.items() if overlap is Overlap.UNKNOWN]
    if not names:
        return
    name = next(filter(detector.has_cutoff_name, names), names[0])
    message = (
        f"cutoff=None lets each row read its entity's whole history, including the events from its {name!r} on. If "
        f"that column of X says when the prediction is made, pass cutoff={name!r} (--cutoff). If every event may be "
        "read, pass cutoff=tabseq.FULL_HISTORY (--full-history)."
    )
    if has_labels and overlapping_names:
        raise InputError(message)
    emit_warning(message)


def _check_saved_cutoff(cutoff: SavedCutoff, cutoff_time: float, extent: LogExtent | None) -> None:
    """Refuse a model file's fixed cutoff if it hides events that the training log did not have."""
    if extent is None or extent.end < cutoff_time:
        return
    if cutoff.extent is None or extent.is_newer_than(cutoff.extent):
        raise InputError(
            f"The model was saved with the fixed cutoff={cutoff.value!r}, which would hide this log's newer events. "
            "Give the cutoff to use now, even if it is the same, with set_params(cutoff=...) (--cutoff)."
        )
