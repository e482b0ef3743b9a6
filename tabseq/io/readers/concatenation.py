"""Joins the files or batches of one source into a table, with columns matched by name and cast to a common type."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import polars as pl

from tabseq.errors import InputError
from tabseq.io.frames import join_columns
from tabseq.io.names import match_name
from tabseq.io.readers.tables import RawTable


class ConcatenatedTable:
    """The rows of `parts`, in `schema` if that is given. A column that a part lacks is null."""

    def __init__(self, parts: Sequence[RawTable], schema: pl.Schema | None = None) -> None:
        self.parts = parts
        self.schema = _unify_schemas(parts) if schema is None else schema
        self.row_count = sum(part.row_count for part in parts)

    def iterate_batches(self, names: Sequence[str], batch_size: int) -> Iterator[pl.DataFrame]:
        batches = (batch for part in self.parts for batch in self._iterate_part(part, names, batch_size))
        return _merge_batches(batches, batch_size)

    def _iterate_part(self, part: RawTable, names: Sequence[str], batch_size: int) -> Iterator[pl.DataFrame]:
        part_names = {name: part_name for part_name, name in _align_names(part.schema, self.schema).items()}
        stored_names = [part_names[name] for name in names if name in part_names]
        for batch in part.iterate_batches(stored_names or part.schema.names()[:1], batch_size):
            nulls = pl.Series([None]).new_from_index(0, batch.height)
            columns = [(batch[part_names[name]] if name in part_names else nulls).alias(name) for name in names]
            yield join_columns(_cast_column(column, self.schema[column.name]) for column in columns)


class PartitionedTable:
    """`table` followed by a text column for each of `partition_values` that it has no column for."""

    def __init__(self, table: RawTable, partition_values: Mapping[str, str | None]) -> None:
        self.table = table
        self.values = {key: value for key, value in partition_values.items() if match_name(key, table.schema) is None}
        self.schema = pl.Schema({**table.schema, **dict.fromkeys(self.values, pl.String())})
        self.row_count = table.row_count

    def iterate_batches(self, names: Sequence[str], batch_size: int) -> Iterator[pl.DataFrame]:
        stored_names = [name for name in names if name not in self.values]
        for batch in self.table.iterate_batches(stored_names or self.table.schema.names()[:1], batch_size):
            yield join_columns(self._get_column(batch, name) for name in names)

    def _get_column(self, batch: pl.DataFrame, name: str) -> pl.Series:
        if name not in self.values:
            return batch[name]
        return pl.Series(name, [self.values[name]], pl.String).new_from_index(0, batch.height)


def concatenate_tables(parts: Sequence[RawTable]) -> RawTable:
    return parts[0] if len(parts) == 1 else ConcatenatedTable(parts)


def _align_names(part_names: Collection[str], names: Collection[str]) -> dict[str, str]:
    """Each of `part_names` as `names` spells it, or unchanged if it is new."""
    unmatched_names = [name for name in names if name not in part_names]
    aligned_names = {}
    for part_name in part_names:
        name = None if part_name in names else match_name(part_name, unmatched_names)
        if name is not None:
            unmatched_names.remove(name)
        aligned_names[part_name] = part_name if name is None else name
    return aligned_names


def _unify_schemas(parts: Sequence[RawTable]) -> pl.Schema:
    dtypes: dict[str, list[pl.DataType]] = {}
    for part in parts:
        for part_name, name in _align_names(part.schema, dtypes).items():
            column_dtypes = dtypes.setdefault(name, [])
            if part.schema[part_name] not in [pl.Null, *column_dtypes]:
                column_dtypes.append(part.schema[part_name])
    return pl.Schema({name: _find_common_type(name, column_dtypes) for name, column_dtypes in dtypes.items()})


def _find_common_type(name: str, dtypes: list[pl.DataType]) -> pl.DataType:
    """Dates, naive timestamps and zoned ones meet as text, as a cast would invent a time of day or a zone."""
    if len(dtypes) <= 1:
        return dtypes[0] if dtypes else pl.Null()
    if all(isinstance(dtype, pl.Categorical | pl.Enum) for dtype in dtypes):
        return pl.Categorical()
    timestamp_types = [dtype for dtype in dtypes if isinstance(dtype, pl.Datetime)]
    zones = {dtype.time_zone for dtype in timestamp_types}
    if timestamp_types == dtypes and (len(zones) == 1 or None not in zones):
        has_nanoseconds = any(dtype.time_unit == "ns" for dtype in timestamp_types)
        return pl.Datetime("ns" if has_nanoseconds else "us", zones.pop() if len(zones) == 1 else "UTC")
    if all(isinstance(dtype, pl.Duration) for dtype in dtypes):
        return pl.Duration("ns" if pl.Duration("ns") in dtypes else "us")
    is_numeric = all(dtype.is_numeric() or dtype == pl.Boolean for dtype in dtypes)
    if not is_numeric and not any(dtype.is_nested() for dtype in dtypes):
        return pl.String()
    try:
        return pl.concat([pl.DataFrame(schema={"": dtype}) for dtype in dtypes], how="vertical_relaxed").dtypes[0]
    except pl.exceptions.PolarsError:
        raise InputError(f"Column {name!r} has the incompatible types {dtypes} in one source. Give it one.") from None


def _cast_column(column: pl.Series, dtype: pl.DataType) -> pl.Series:
    if column.dtype == dtype:
        return column
    if column.dtype.is_float() and dtype == pl.String:
        column = column.fill_nan(None)
    try:
        return column.cast(dtype)
    except pl.exceptions.PolarsError:
        raise InputError(
            f"Column {column.name!r} has type {column.dtype} in part of the source, which can't be cast to {dtype}. "
            "Give it one type."
        ) from None


def _merge_batches(batches: Iterable[pl.DataFrame], batch_size: int) -> Iterator[pl.DataFrame]:
    """Merge consecutive small batches, so that thousands of small files don't each cost the caller a batch."""
    pending: list[pl.DataFrame] = []
    row_count = 0
    for batch in batches:
        if row_count + batch.height > batch_size:
            yield pl.concat(pending)
            pending = []
            row_count = 0
        pending.append(batch)
        row_count += batch.height
    if pending:
        yield pl.concat(pending)
