"""The sizes of a log's steps, which fix the shapes of a network's weights."""

from dataclasses import dataclass
from typing import Any, Self

from tabseq.nn.config import Config


@dataclass(frozen=True)
class GridLayout(Config):
    """A grid's cells are consecutive columns of `Batch.values`, in row-major order."""

    first_column: int
    height: int
    width: int


@dataclass(frozen=True)
class InputSizes:
    value_count: int  # the columns of `Batch.values`
    calendar_width: int  # the columns of `Batch.calendar`
    cardinalities: list[int]  # per category column, its number of codes
    text_columns: list[int]  # the indices of the category columns that are read as text
    grid: GridLayout | None

    def to_spec(self) -> dict[str, Any]:
        return {
            "value_count": self.value_count,
            "calendar_width": self.calendar_width,
            "cardinalities": self.cardinalities,
            "text_columns": self.text_columns,
            "grid": None if self.grid is None else self.grid.to_spec(),
        }

    @classmethod
    def from_spec(cls, spec: dict[str, Any]) -> Self:
        return cls(
            value_count=spec["value_count"],
            calendar_width=spec["calendar_width"],
            cardinalities=spec["cardinalities"],
            text_columns=spec["text_columns"],
            grid=None if spec["grid"] is None else GridLayout.from_spec(spec["grid"]),
        )
