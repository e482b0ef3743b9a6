"""A column that holds a two-dimensional array in each event. Each cell becomes a numeric column."""

import itertools
from typing import cast

import polars as pl

from tabseq.errors import InputError
from tabseq.io.columns import Column, GridCell
from tabseq.io.entity_cutoffs import EntityCutoffs
from tabseq.io.log_view import LogView
from tabseq.io.types import Role

MAX_GRID_CELLS = 256


def _convert_to_lists(grids: pl.Series) -> pl.Series:
    dtype = grids.dtype
    for _ in range(2):
        if not isinstance(dtype, pl.List | pl.Array):
            break
        dtype = cast(pl.DataType, dtype.inner)
    else:
        if not dtype.is_nested():
            return grids.cast(pl.List(pl.List(dtype)))
    raise InputError(f"grid= takes a column that holds lists of lists of numbers, and {grids.name!r} does not.")


def infer_grid_columns(view: LogView, cutoffs: EntityCutoffs | None) -> list[Column]:
    """The shape comes from the visible events."""
    name = view.key_columns["grid"]
    height = 0
    width = 0
    for batch in view.iterate_events([name], cutoffs):
        grids = _convert_to_lists(batch.cells[name])
        height = max(height, int(grids.list.len().fill_null(0).to_numpy().max()))
        width = max(width, int(grids.list.first().list.len().fill_null(0).to_numpy().max()))
        if height * width > MAX_GRID_CELLS:
            raise InputError(
                f"Column {name!r} holds {height} × {width} grids; the limit is {MAX_GRID_CELLS} cells. Pool them."
            )
    return [
        Column(view.name, f"{name}_{row}_{column}", Role.NUMBER, grid_cell=GridCell(row, column, height, width))
        for row, column in itertools.product(range(height), range(width))
    ]


def convert_grid(view: LogView, cells: pl.DataFrame, columns: list[Column]) -> dict[Column, pl.Series]:
    name = view.key_columns["grid"]
    grids = cells[name]
    grids = grids.cast(pl.List(pl.List(pl.Float64))) if grids.dtype == pl.Null else _convert_to_lists(grids)
    positions = [cast(GridCell, column.grid_cell) for column in columns]
    _, _, height, width = positions[0]
    rows = [grids.list.get(index, null_on_oob=True) for index in range(height)]
    has_other_shape = grids.list.len() != height
    for row in rows:
        has_other_shape |= row.list.len() != width
    if has_other_shape.any():
        grid = grids.filter(has_other_shape).to_list()[0]
        raise InputError(f"Column {name!r} holds {height} × {width} grids, but also '{grid}'. Correct it.")
    return {
        column: view.table.convert_numbers(name, rows[position.row].list.get(position.column))
        for column, position in zip(columns, positions, strict=True)
    }
