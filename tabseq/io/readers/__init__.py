"""Opens any source as Polars batches. Text stays text: `tabseq.io.typing` converts it."""

from tabseq.io.readers.opening import open_table, read_frame
from tabseq.io.readers.tables import RawTable, collect_table

__all__ = ["RawTable", "collect_table", "open_table", "read_frame"]
