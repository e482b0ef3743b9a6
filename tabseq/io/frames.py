"""Accepts a user's pandas, Polars or Arrow table, and adds columns to it."""

from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING

import narwhals as nw
import numpy as np
import polars as pl
import pyarrow as pa

from tabseq.errors import InputError
from tabseq.io.names import check_unique_names

if TYPE_CHECKING:
    import pandas as pd

type Frame = pd.DataFrame | pl.DataFrame | pa.Table

ROW_INDEX = "tabseq.row"  # a temporary column that numbers a table's rows
# The type of a stand-in for a column that Polars can't hold. The module `passthrough` puts the original back.
PLACEHOLDER_TYPE = pl.Struct({"tabseq.source_row": pl.Int64})


def wrap_frame(table: object, label: str, other_types: str = "") -> nw.DataFrame:
    """`table` behind narwhals' interface. Errors name it `label`, and list the `other_types` that the caller takes."""
    if isinstance(table, pa.Table):
        check_unique_names(table.column_names, label)
    elif nw.dependencies.is_pandas_dataframe(table):
        check_unique_names(table.columns, label)
    frame = nw.from_native(table, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        subject = label[:1].upper() + label[1:]
        raise InputError(f"{subject} must be {other_types}a pandas, Polars or Arrow table, not {type(table).__name__}.")
    return frame


def join_columns(columns: Iterable[pl.Series]) -> pl.DataFrame:
    """Unlike Polars' constructor for a list, this keeps an empty name."""
    return create_frame({column.name: column for column in columns})


def create_frame(columns: Mapping[str, pl.Series]) -> pl.DataFrame:
    """The columns must have one length. This takes a third of the fixed time of Polars' constructor."""
    named_columns = [column.alias(name) for name, column in columns.items()]
    return named_columns[0].to_frame().hstack(named_columns[1:]) if columns else pl.DataFrame()


def find_index_levels(frame: "pd.DataFrame") -> dict[str, Hashable]:
    """The labels of the index levels that count as columns, by name."""
    labels = [label for label in frame.index.names if label is not None]
    column_names = set(map(str, frame.columns)) if labels else set()
    return {str(label): label for label in labels if str(label) not in column_names}


def flatten_index(frame: "pd.DataFrame") -> "pd.DataFrame":
    """The frame with the named levels of its index as columns."""
    levels = list(find_index_levels(frame).values())
    return frame.reset_index(levels) if levels else frame


def wrap_with_index(X: Frame) -> nw.DataFrame:
    """`wrap_frame`, with the named levels of a pandas index as columns."""
    return wrap_frame(flatten_index(X) if nw.dependencies.is_pandas_dataframe(X) else X, "X")


def make_time_array(time: object) -> pa.Array:
    """A column that holds one Python, NumPy or pandas time."""
    if isinstance(time, np.timedelta64):
        time = time + np.timedelta64(0, "s")  # Arrow has no unit longer than a second
    values = np.array([time]) if isinstance(time, np.generic) else [time]
    try:
        return pa.array(values)
    except (pa.ArrowException, TypeError):
        raise InputError(f"cutoff= takes a column's name, one time or None, not {type(time).__name__}.") from None


def append_columns(X: Frame, names: list[str], values: np.ndarray) -> Frame:
    """X in its own type, followed by the columns of `values`."""
    frame = wrap_frame(X, "X")
    return _join_frames(frame, nw.from_numpy(values, schema=names, backend=frame.implementation))


def append_nullable_columns(X: Frame, names: list[str], values: np.ndarray, is_integer: np.ndarray) -> Frame:
    """As `append_columns`, with the frame type's null for NaN, and int64 for the columns that are `is_integer`."""
    frame = wrap_frame(X, "X")
    columns = {
        name: column.astype(np.int64) if has_integers else column
        for name, column, has_integers in zip(names, np.asfortranarray(values, np.float64).T, is_integer, strict=True)
    }
    if frame.implementation.is_pandas_like():
        new_columns = frame.implementation.to_native_namespace().DataFrame(columns, copy=False)
    else:
        table = pl.DataFrame(columns, nan_to_null=True)
        new_columns = table if frame.implementation.is_polars() else table.to_arrow()
    return _join_frames(frame, nw.from_native(new_columns))


def _join_frames(frame: nw.DataFrame, new_columns: nw.DataFrame) -> Frame:
    duplicate_names = set(new_columns.columns) & set(frame.columns)
    if duplicate_names:
        raise InputError(f"X already has a column {min(duplicate_names)!r}. Drop it, or choose another prefix=.")
    if frame.implementation.is_pandas_like():
        new_columns.to_native().index = frame.to_native().index
    return nw.concat([frame, new_columns], how="horizontal").to_native()
