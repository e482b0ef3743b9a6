"""Sorts typed events by entity and time, in DuckDB if there are many, so that they may exceed memory."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from tabseq.io.columns import ENTITY, KEYS
from tabseq.io.entity_order import argsort_by_entity
from tabseq.io.hashing import factorize_ids
from tabseq.io.prefetch import prefetch_batches
from tabseq.io.sql import Connection, open_connection, reserve_column_memory

MAX_BUFFER_BYTES = 1 << 28  # up to this size, a sort in memory takes at most half of DuckDB's time


def sort_events(frames: Iterator[pl.DataFrame], keys: Sequence[str], batch_size: int) -> Iterator[pl.DataFrame]:
    """Batches that are sorted by `keys`, which are the first columns, and that never split a step.

    Text ids are grouped, in any order.
    """
    buffer, is_complete = _fill_buffer(frames)
    if not buffer:
        return iter([])
    if is_complete and len(buffer) == len(buffer[0]) == 1:
        return iter(buffer)
    if is_complete:
        return _regroup_by_step(_sort_in_memory(pl.concat(buffer, rechunk=True), keys, batch_size))
    buffered_frames = (buffer.pop() for _ in range(len(buffer)))  # releases each frame once it is stored
    return _regroup_by_step(_sort_in_database(itertools.chain(buffered_frames, frames), keys, batch_size))


def _sort_in_memory(events: pl.DataFrame, keys: Sequence[str], batch_size: int) -> Iterator[pl.DataFrame]:
    ids = events[ENTITY]
    entities = ids.to_numpy() if ids.dtype.is_integer() else factorize_ids(ids)[1].astype(np.int64)
    order = pl.Series(argsort_by_entity(entities, *(events[key].to_numpy() for key in keys[1:])), dtype=pl.UInt32)
    batches = (events[order[start : start + batch_size]] for start in range(0, len(events), batch_size))
    return prefetch_batches(batches) if len(events) > batch_size else batches


def _sort_in_database(frames: Iterator[pl.DataFrame], keys: Sequence[str], batch_size: int) -> Iterator[pl.DataFrame]:
    first_frame = next(frames)
    schema = first_frame.schema
    # Narrower rows sort faster: without `order` that key is constant, and entity numbers fit 32 bits.
    constants = {key: first_frame[key][0] for key in KEYS if key not in keys}
    stored_schema = pl.Schema({name: dtype for name, dtype in schema.items() if name not in constants})
    if schema[ENTITY].is_integer():
        stored_schema[ENTITY] = pl.UInt32()
    with open_connection() as connection, reserve_column_memory(len(schema)):
        _store_frame(connection, "CREATE TEMP TABLE events AS", first_frame, stored_schema)
        del first_frame
        for frame in frames:
            _store_frame(connection, "INSERT INTO events", frame, stored_schema)
        order = ", ".join(f"c{index}" for index in range(len(keys)))
        for batch in connection.sql(f"FROM events ORDER BY {order}").to_arrow_reader(batch_size):
            frame = pl.DataFrame(batch.rename_columns(stored_schema.names())).cast({ENTITY: schema[ENTITY]})
            for key, value in constants.items():
                frame.insert_column(KEYS.index(key), pl.repeat(value, len(frame), eager=True).alias(key))
            yield frame


def _fill_buffer(frames: Iterator[pl.DataFrame]) -> tuple[list[pl.DataFrame], bool]:
    """The first frames, and whether they are all."""
    buffer = []
    byte_count = 0.0
    for frame in frames:
        buffer.append(frame)
        byte_count += frame.estimated_size()
        if byte_count > MAX_BUFFER_BYTES:
            return buffer, False
    return buffer, True


def _store_frame(connection: Connection, statement: str, frame: pl.DataFrame, schema: pl.Schema) -> None:
    """The columns get generated names, since DuckDB ignores letter case."""
    frame = pl.DataFrame([frame[name].cast(dtype) for name, dtype in schema.items()])
    table = frame.to_arrow(compat_level=pl.CompatLevel.newest())
    connection.register("batch", table.rename_columns([f"c{index}" for index in range(frame.width)]))
    connection.execute(f"{statement} FROM batch")
    connection.unregister("batch")


def _regroup_by_step(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Move each batch's last step to the next batch, in which it may continue."""
    pending = None
    for frame in frames:
        if pending is None:
            pending = frame
            continue
        is_in_last_step = pl.all_horizontal(pl.col(KEYS) == pl.col(KEYS).last())
        last_step_size = pending.select(is_in_last_step.sum()).item()
        if last_step_size < len(pending):
            yield pending[:-last_step_size]
        pending = pl.concat([pending[-last_step_size:], frame])
    if pending is not None:
        yield pending
