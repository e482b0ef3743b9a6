"""Overlaps the decoding of one batch with the work on the previous one."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from tabseq.io.databases import get_thread_count


def prefetch_batches[Batch](batches: Iterable[Batch]) -> Iterator[Batch]:
    """The same batches, none of which may be None. Each is produced in another thread, if two may be used."""
    iterator = iter(batches)
    if get_thread_count() == 1:
        yield from iterator
        return
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(next, iterator, None)
        while (batch := future.result()) is not None:
            future = executor.submit(next, iterator, None)
            yield batch
