"""How the training data's text and times were parsed. It settles what a later, shorter table leaves ambiguous."""

from dataclasses import dataclass, field
from typing import Any, Self

from tabseq.io.typing.text import TextFormat
from tabseq.io.typing.times import TimeFormat


@dataclass(frozen=True)
class TableFormat:
    """A key is an argument that names a column, such as "entity", "time" or "cutoff"."""

    decimal_mark: str | None = None  # None without evidence
    id_formats: dict[str, TextFormat] = field(default_factory=dict)  # by key
    time_formats: dict[str, TimeFormat] = field(default_factory=dict)  # by key
    category_formats: dict[str, TextFormat] = field(default_factory=dict)  # by column
    remark_columns: frozenset[str] = frozenset()  # the numeric columns in which text is read as missing

    def to_spec(self) -> dict[str, Any]:
        return {
            "decimal_mark": self.decimal_mark,
            "ids": [{"key": key, "format": value.to_spec()} for key, value in self.id_formats.items()],
            "times": [{"key": key, "format": value.to_spec()} for key, value in self.time_formats.items()],
            "categories": [{"column": key, "format": value.to_spec()} for key, value in self.category_formats.items()],
            "remark_columns": sorted(self.remark_columns),
        }

    @classmethod
    def from_spec(cls, spec: dict[str, Any]) -> Self:
        return cls(
            decimal_mark=spec["decimal_mark"],
            id_formats={item["key"]: TextFormat.from_spec(item["format"]) for item in spec["ids"]},
            time_formats={item["key"]: TimeFormat.from_spec(item["format"]) for item in spec["times"]},
            category_formats={item["column"]: TextFormat.from_spec(item["format"]) for item in spec["categories"]},
            remark_columns=frozenset(spec["remark_columns"]),
        )


@dataclass(frozen=True)
class HistoryFormat:
    """The formats of one history's logs."""

    tables: dict[str, TableFormat]  # by the log's name
    dates_at_day_end: bool  # whether events with only a date are placed after that day's other events
    numeric_time_range: tuple[float, float] | None  # of some training events, which shows an epoch's unit

    def to_spec(self) -> dict[str, Any]:
        return {
            "tables": [{"log": name, "format": table.to_spec()} for name, table in self.tables.items()],
            "dates_at_day_end": self.dates_at_day_end,
            "numeric_time_range": self.numeric_time_range and list(self.numeric_time_range),
        }

    @classmethod
    def from_spec(cls, spec: dict[str, Any]) -> Self:
        time_range = spec["numeric_time_range"]
        return cls(
            tables={table["log"]: TableFormat.from_spec(table["format"]) for table in spec["tables"]},
            dates_at_day_end=spec["dates_at_day_end"],
            numeric_time_range=time_range and (time_range[0], time_range[1]),
        )
