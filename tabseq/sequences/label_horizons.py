"""Warns of rows whose labels would be incomplete if they were computed from the log."""

import numpy as np

from tabseq.errors import emit_warning
from tabseq.io.durations import Duration, convert_duration
from tabseq.io.log_period import measure_log_period
from tabseq.io.log_scanner import LogScanner
from tabseq.io.times import format_time


def warn_of_incomplete_horizons(scanner: LogScanner, cutoffs: np.ndarray, horizon: Duration) -> None:
    """The labels may come from any of the logs, so the latest end counts."""
    cutoffs = cutoffs[np.isfinite(cutoffs)]
    if not len(cutoffs):
        return
    horizon_ends = cutoffs + convert_duration(horizon, scanner.time_type, "horizon")
    log_end = max(measure_log_period(view).end for view in scanner.views)
    incomplete_count = np.count_nonzero(horizon_ends > log_end)
    if incomplete_count and np.isfinite(log_end):
        emit_warning(
            f"For {incomplete_count:,} of {len(cutoffs):,} labelled rows, horizon={horizon!r} passes the end of the "
            f"log, {format_time(log_end, scanner.time_type)}. If the labels were computed from this log, those are "
            "incomplete: drop the rows, as make_rows does."
        )
