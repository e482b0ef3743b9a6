"""Groups the rows of many tables into numbered buckets, through a temporary file."""

import io
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from tabseq.io.temporary import open_temporary_file


def serialize_table(table: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    table.write_ipc(buffer, compression="lz4")
    return buffer.getvalue()


def deserialize_table(content: bytes) -> pl.DataFrame:
    return pl.read_ipc(io.BytesIO(content))


def iterate_buckets(parts: Iterable[tuple[pl.DataFrame, np.ndarray]], bucket_count: int) -> Iterator[pl.DataFrame]:
    """The rows of each bucket that has any, in their order of arrival, and with one schema.

    Args:
        parts: Tables, each with the bucket index of each of its rows. All are consumed before the first bucket.
    """
    if bucket_count == 1:
        tables = [table for table, _ in parts if len(table)]
        if tables:
            yield pl.concat(tables, how="diagonal_relaxed")
        return
    with open_temporary_file() as file:
        template = pl.DataFrame()
        byte_ranges: list[list[tuple[int, int]]] = [[] for _ in range(bucket_count)]
        object_tables: list[list[pl.DataFrame]] = [[] for _ in range(bucket_count)]
        for table, bucket_indices in parts:
            template = pl.concat([template, table.clear()], how="diagonal_relaxed")
            for bucket_index, rows in _group_rows(table, bucket_indices):
                if pl.Object in rows.dtypes:  # Python objects have no Arrow type, and are in memory already
                    object_tables[bucket_index].append(rows)
                else:
                    byte_ranges[bucket_index].append((file.tell(), file.write(serialize_table(rows))))
        for ranges, tables in zip(byte_ranges, object_tables, strict=True):
            for offset, size in ranges:
                file.seek(offset)
                tables.append(deserialize_table(file.read(size)))
            if tables:
                bucket = pl.concat([template, *tables], how="diagonal_relaxed", rechunk=True)
                tables.clear()
                yield bucket


def _group_rows(table: pl.DataFrame, bucket_indices: np.ndarray) -> Iterator[tuple[int, pl.DataFrame]]:
    order = np.argsort(bucket_indices, kind="stable")
    indices, starts, counts = np.unique(bucket_indices[order], return_index=True, return_counts=True)
    for index, start, count in zip(indices, starts, counts, strict=True):
        yield int(index), table[order[start : start + count]]
