"""The feature columns of a log, and the key columns of a scanned batch of events."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import polars as pl

from tabseq.io.types import Role

ENTITY = "tabseq.entity"
TIME = "tabseq.time"
ORDER = "tabseq.order"
KEYS = (ENTITY, TIME, ORDER)
LOG_NAME_COLUMN = "log"  # added where logs have names
ROLE_DTYPES = {Role.NUMBER: pl.Float64, Role.CATEGORY: pl.String}


class GridCell(NamedTuple):
    row: int
    column: int
    height: int  # of the entire grid
    width: int


@dataclass(frozen=True)
class Column:
    log: str  # the log's name; empty for a single log
    field: str
    role: Role
    is_variable: bool = False  # whether `field` is a variable of a long log
    is_text: bool = False  # whether networks read this category byte by byte
    grid_cell: GridCell | None = None
    is_code: bool = False  # whether this holds the variables of a long log that have no value
    is_raw: bool = False  # whether each event keeps its own value, which is not pooled, scaled or given a code

    @property
    def name(self) -> str:
        return f"{self.log}.{self.field}" if self.log else self.field

    def to_spec(self) -> dict[str, Any]:
        return {
            "log": self.log,
            "field": self.field,
            "role": self.role.value,
            "is_variable": self.is_variable,
            "is_text": self.is_text,
            "grid_cell": self.grid_cell and list(self.grid_cell),
            "is_code": self.is_code,
            "is_raw": self.is_raw,
        }

    @classmethod
    def from_spec(cls, spec: dict[str, Any]) -> Self:
        return cls(
            log=spec["log"],
            field=spec["field"],
            role=Role(spec["role"]),
            is_variable=spec["is_variable"],
            is_text=spec["is_text"],
            grid_cell=GridCell(*spec["grid_cell"]) if spec["grid_cell"] else None,
            is_code=spec["is_code"],
            is_raw=spec["is_raw"],
        )


def get_event_dtypes(columns: Iterable[Column]) -> dict[str, type[pl.DataType]]:
    """The columns of a scanned batch of events."""
    key_dtypes: dict[str, type[pl.DataType]] = {ENTITY: pl.Int64, TIME: pl.Float64, ORDER: pl.Float64}
    return key_dtypes | {column.name: ROLE_DTYPES[column.role] for column in columns}
