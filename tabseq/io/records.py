"""Converts plain dicts to a table, which is then read and validated like any other."""

import datetime as dt
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from tabseq.errors import InputError
from tabseq.io.frames import create_frame

type Record = Mapping[str, Any]  # one row, by column name
type Records = Record | Sequence[Record]

MAX_EXACT_INTEGER = 2**53  # in a float64


def is_record_list(value: object) -> bool:
    return isinstance(value, list | tuple) and (not value or isinstance(value[0], Mapping))


def tabulate_records(records: Records, label: str, default_names: Iterable[str]) -> pl.DataFrame:
    """A key that only some records have is null in the others. An empty list gives the columns `default_names`."""
    records = [records] if isinstance(records, Mapping) else records
    for index, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise InputError(f"{label} is a list of dicts, but has a {type(record).__name__} at index {index}.")
    names = dict.fromkeys((name for record in records for name in record) if records else default_names)
    return create_frame({str(name): _create_column([record.get(name) for record in records]) for name in names})


def _create_column(values: list[object]) -> pl.Series:
    """Values without a common type stay objects, which can be ids or categories, but not numbers or times."""
    values = [_normalize_value(value) for value in values]
    value_types = {_classify_value(value) for value in values if value is not None}
    if value_types == {int, float} and all(abs(value) <= MAX_EXACT_INTEGER for value in values if type(value) is int):
        return pl.Series(values, dtype=pl.Float64)
    if len(value_types) <= 1:  # Polars would otherwise coerce, for example, a date to midnight
        with suppress(TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
            return pl.Series(values, strict=value_types != {list})  # a grid may mix integers and floats
    return pl.Series(values, dtype=pl.Object)


def _normalize_value(value: object) -> object:
    """A NumPy value becomes a Python one, and any missing value becomes None."""
    if type(value) in (int, str, dt.datetime):
        return value
    if isinstance(value, np.datetime64 | np.timedelta64):
        return pl.Series(np.array([value + np.timedelta64(0, "D" if value.dtype == "M8[D]" else "us")])).item()
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    is_nan = isinstance(value, float | dt.datetime) and value != value
    return None if is_nan or value is getattr(nw.dependencies.get_pandas(), "NA", None) else value


def _classify_value(value: object) -> object:
    return (dt.datetime, value.tzinfo is None) if isinstance(value, dt.datetime) else type(value)
