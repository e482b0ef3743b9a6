"""scikit-learn's `set_output` for transformers that return frames.

scikit-learn's own wrapper passes one library's frame to the other's constructor, which loses the column types.
"""

from collections.abc import Callable
from functools import wraps
from typing import Concatenate

import narwhals as nw
import polars as pl
from narwhals.typing import IntoDataFrame
from sklearn import get_config
from sklearn.base import BaseEstimator

from tabseq.errors import InputError
from tabseq.io.readers import read_frame

OUTPUT_TYPES = ("default", "pandas", "polars")


def check_output_type(output_type: str) -> None:
    if output_type not in OUTPUT_TYPES:
        raise InputError(
            f"The transform output {output_type!r} is not supported. Pass one of {', '.join(map(repr, OUTPUT_TYPES))} "
            "to set_output(transform=) or set_config(transform_output=)."
        )


def convert_output(transformer: BaseEstimator, table: IntoDataFrame) -> IntoDataFrame:
    """Return `table` in the frame type that `set_output`, or otherwise `sklearn.set_config`, selects."""
    output_config = getattr(transformer, "_sklearn_output_config", {})
    output_type = output_config.get("transform", get_config()["transform_output"])
    check_output_type(output_type)
    frame = nw.from_native(table, pass_through=True)  # a user's subclass may return an array
    if not isinstance(frame, nw.DataFrame) or output_type in ("default", frame.implementation.value):
        return table
    polars_table = read_frame(table, "X")
    return polars_table if output_type == "polars" else _convert_to_pandas(polars_table)


def _convert_to_pandas(table: pl.DataFrame) -> IntoDataFrame:
    frame = table.to_pandas()
    for column in table:
        if column.dtype.is_integer() and column.has_nulls():  # the default conversion, to float64, rounds large values
            arrow_column = column.to_pandas(use_pyarrow_extension_array=True)
            frame[column.name] = arrow_column.convert_dtypes(dtype_backend="numpy_nullable")
    return frame


def wrap_output[E: BaseEstimator, **P](
    method: Callable[Concatenate[E, P], IntoDataFrame],
) -> Callable[Concatenate[E, P], IntoDataFrame]:
    """Apply `convert_output` to the result of `method`."""

    @wraps(method)
    def call_and_convert(transformer: E, /, *args: P.args, **kwargs: P.kwargs) -> IntoDataFrame:
        return convert_output(transformer, method(transformer, *args, **kwargs))

    return call_and_convert
