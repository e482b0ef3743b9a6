"""The ids of the batches that a stream has applied."""

import datetime as dt
import numbers
import uuid
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import PurePath

from tabseq.errors import InputError
from tabseq.serving.undo_log import UndoLog

MAX_BATCH_IDS = 100_000
BatchId = str | int | dt.date | uuid.UUID | PurePath


def format_batch_id(batch_id: BatchId) -> str:
    """Return the text by which `batch_id` is compared. Only types with a stable, unique text are accepted."""
    is_supported = isinstance(batch_id, BatchId | numbers.Integral) and not isinstance(batch_id, bool)
    if not is_supported or not str(batch_id):
        raise InputError(
            f"batch_id={batch_id!r} must be a non-empty string, an integer, a date, a UUID or a path. "
            "Pass None to apply the batch unconditionally."
        )
    return str(batch_id)


class AppliedBatchIds:
    """The latest `MAX_BATCH_IDS` ids, oldest first."""

    def __init__(self, undo_log: UndoLog) -> None:
        self._undo_log = undo_log
        self._ids: OrderedDict[str, None] = OrderedDict()

    def __contains__(self, batch_id: str) -> bool:
        return batch_id in self._ids

    def __iter__(self) -> Iterator[str]:
        return iter(self._ids)

    def restore_ids(self, batch_ids: list[str]) -> None:
        self._ids = OrderedDict.fromkeys(batch_ids)

    def add_id(self, batch_id: str) -> None:
        """Add an id that is not yet present, and evict the oldest if there are too many."""
        self._undo_log.record_action(self._ids.pop, batch_id, None)
        self._ids[batch_id] = None
        if len(self._ids) > MAX_BATCH_IDS:
            oldest_id = next(iter(self._ids))
            self._undo_log.record_action(self._prepend_id, oldest_id)
            del self._ids[oldest_id]

    def _prepend_id(self, batch_id: str) -> None:
        self._ids[batch_id] = None
        self._ids.move_to_end(batch_id, last=False)
