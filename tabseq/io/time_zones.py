"""A log's time zone: an IANA name, or a fixed offset such as "+05:30", which Polars reads as UTC."""

import datetime as dt

import narwhals as nw
import pyarrow as pa

from tabseq.io.frames import flatten_index
from tabseq.io.log_view import LogView


def parse_fixed_offset(time_zone: str | None) -> dt.timedelta | None:
    """None unless `time_zone` is a fixed offset."""
    if time_zone is None or time_zone[0] not in "+-":
        return None
    return dt.datetime.strptime(time_zone, "%z").utcoffset()


def read_time_zone(view: LogView) -> str | None:
    """The zone of the time column of a table that is returned for this log. None if its type has none."""
    name = view.key_columns["time"]
    time_zone = getattr(view.table.raw.schema[name], "time_zone", None)
    source = None if view.events.is_lookup_column(name) else view.events.source
    if time_zone == "UTC" and nw.dependencies.is_pandas_dataframe(source):
        source = pa.Table.from_pandas(flatten_index(source.head(1)).rename(columns=str), columns=[name])
    if time_zone == "UTC" and isinstance(source, pa.Table):
        source_zone = getattr(source.schema.field(name).type, "tz", None)
        return source_zone if parse_fixed_offset(source_zone) else time_zone
    return time_zone
