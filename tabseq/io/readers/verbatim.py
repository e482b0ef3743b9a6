"""A second view of a table that `open_table` opened with `keeps_verbatim`: its cells as they were written."""

from tabseq.io.readers.concatenation import ConcatenatedTable, PartitionedTable
from tabseq.io.readers.headers import TableWithVerbatim
from tabseq.io.readers.tables import RawTable


def get_verbatim_view(table: RawTable) -> RawTable:
    """The same rows, with the spaces around CSV cells, and with an unnamed first column under the empty name.

    This is `table` itself if no file of it is CSV or Excel.
    """
    match table:
        case TableWithVerbatim():
            return table.verbatim
        case PartitionedTable():
            view = get_verbatim_view(table.table)
            return table if view is table.table else PartitionedTable(view, table.values)
        case ConcatenatedTable():
            views = [get_verbatim_view(part) for part in table.parts]
            return table if views == list(table.parts) else ConcatenatedTable(views)
    return table
