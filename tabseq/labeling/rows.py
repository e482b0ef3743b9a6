"""`make_rows`."""

from typing import Any

import polars as pl

from tabseq.forking import make_fork_safe
from tabseq.io.durations import Duration
from tabseq.io.events import Logs, Source
from tabseq.io.frames import wrap_frame
from tabseq.io.log_view import LogView
from tabseq.io.whole_log import convert_like, select_typed_columns
from tabseq.labeling.cutoffs import CUTOFF_COLUMN, CutoffArguments
from tabseq.labeling.row_builder import open_row_builder
from tabseq.labeling.row_query import LABEL_COLUMN


@make_fork_safe
def make_rows(
    events: Logs,
    *,
    label: str | None = None,
    horizon: Duration | None = None,
    frequency: Duration | None = None,
    cutoffs: object = None,
    activity_window: Duration | None = None,
) -> Any:
    """Return X, with the log's key and a column `cutoff`, and y. Without `label`, return X alone, for scoring.

    An entity gets a row at a cutoff if one of its events was known before then. Rows are sorted by cutoff and key.
    X and y have the frame type of the source, or are in Polars for a file or a relation.

    Args:
        events: The log, or a dict of logs. Rows are made for the key of the first one, from the logs with that key.
        label: An SQL aggregate over the entity's events with a time in `[cutoff, cutoff + horizon)`, such as
            "count(*) = 0". It may name the log's columns and `cutoff`. Rows for which it is null are left out.
        horizon: How far labels look ahead. Rows whose horizon passes the end of the log are left out.
        frequency: The time between cutoffs. The default is `horizon` or, without a label, one cutoff at the log's end.
        cutoffs: One time or several, in place of `frequency`.
        activity_window: An entity gets a row only if one of its events became known this recently.
    """
    with open_row_builder(events, label, CutoffArguments(horizon, frequency, cutoffs, activity_window)) as builder:
        table = pl.concat(builder.iterate_batches())
        rows = convert_like(_select_source_types(builder.cutoffs.view, table), table, same_rows=False)
    if label is None:
        return rows
    frame = wrap_frame(rows, "X")
    return frame.drop(LABEL_COLUMN).to_native(), frame[LABEL_COLUMN].to_native()


def _select_source_types(view: LogView, table: pl.DataFrame) -> Source | None:
    """The columns of a pandas or Arrow source whose types the key and the cutoff keep, under their names in `table`."""
    source_names = dict(zip(table.columns, view.entity_columns, strict=False))
    cutoffs = table[CUTOFF_COLUMN]
    # Polars reads whole seconds as milliseconds, so the source's own type may be too coarse.
    if getattr(cutoffs.dtype, "time_unit", None) != "ms" or (cutoffs.to_physical() % 1000 == 0).all():
        source_names[CUTOFF_COLUMN] = view.key_columns["time"]
    return select_typed_columns(view, table, source_names)
