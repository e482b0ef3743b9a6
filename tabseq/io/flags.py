"""The columns that the imputer adds to a log. In a log and in X, what they mark is undone, so a fill can't leak."""

from collections.abc import Iterable

import polars as pl

from tabseq.errors import InputError, emit_warning
from tabseq.io.readers.tables import RawTable, get_batch_size
from tabseq.io.typing.numbers import convert_numbers

FILLED_SUFFIX = "__filled"  # whether a cell was imputed
LOW_SUFFIX = "__low"  # the bounds of an imputed cell's interval
HIGH_SUFFIX = "__high"
DISTANCE_SUFFIX = "__distance"  # the time from an imputed cell to the nearest observation
ADDED_COLUMN = "row__added"  # whether a row was added


def is_flag_column(name: object) -> bool:
    return name == ADDED_COLUMN or str(name).endswith(FILLED_SUFFIX)


def list_companion_columns(name: str) -> list[str]:
    """The flag, interval and distance columns that an imputer may add for the column `name`."""
    return [name + FILLED_SUFFIX, name + LOW_SUFFIX, name + HIGH_SUFFIX, name + DISTANCE_SUFFIX]


def find_imputer_columns(names: Iterable[object]) -> set[str]:
    """The flag columns among `names`, and the names of the other companion columns that would belong to them."""
    imputer_names = {ADDED_COLUMN}
    for name in names:
        if isinstance(name, str) and name.endswith(FILLED_SUFFIX):
            imputer_names.update(list_companion_columns(name.removesuffix(FILLED_SUFFIX)))
    return imputer_names


def find_unflagged_rows(flag: pl.Series) -> pl.Series:
    """A mask of the rows in which `flag` is false or null."""
    label = f"Column {flag.name!r}"
    values, remarks = convert_numbers(flag, None, label)
    if len(remarks):
        raise InputError(f"{label} is an imputer's flag, but holds {remarks[0]!r}. It must be true or false.")
    return values.fill_null(0) == 0


def warn_of_added_rows(table: RawTable, label: str) -> None:
    """Warn if most rows of the log `table` are skipped, since its user then probably expects them to be read."""
    if ADDED_COLUMN not in table.schema:
        return
    batches = table.iterate_batches([ADDED_COLUMN], get_batch_size(1))
    added_count = sum((~find_unflagged_rows(batch.to_series())).sum() for batch in batches)
    if added_count > table.row_count / 2:
        emit_warning(
            f"{added_count:,} of the {table.row_count:,} rows of {label} were added by an imputer, and are skipped "
            f"so that later events can't leak. For a regular table, use resample_events. To read filled values, "
            f"impute with causal=True, and drop {ADDED_COLUMN!r} and the columns that end in {FILLED_SUFFIX!r}."
        )


def mask_filled_cells(frame: pl.DataFrame) -> pl.DataFrame:
    """Make the cells that an imputer filled null."""
    names = set(frame.columns)
    return frame.with_columns(
        pl.when(find_unflagged_rows(frame[name + FILLED_SUFFIX])).then(frame[name]).alias(name)
        for name in frame.columns
        if name + FILLED_SUFFIX in names
    )
