"""What resampling does with a log: its bins, and each column's aggregation."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

from tabseq.errors import InputError
from tabseq.io.columns import Column
from tabseq.io.durations import Duration, parse_duration
from tabseq.io.events import Events
from tabseq.io.formats import TableFormat
from tabseq.io.log_columns import DELAY_COLUMN, infer_log_columns
from tabseq.io.log_view import LogView
from tabseq.io.names import make_missing_column_error, match_name
from tabseq.io.time_zones import read_time_zone
from tabseq.io.types import Role
from tabseq.persistence.spec import Spec
from tabseq.resampling.aggregation import AGGREGATIONS

DEFAULT_AGGREGATIONS = {Role.NUMBER: "mean", Role.CATEGORY: "last"}


@dataclass(frozen=True)
class ResamplingPlan:
    """An imputer saves this, so that a later, shorter log gets the same bins and columns."""

    events: Events  # without its source
    frequency: Duration
    aggregations: dict[Column, str]  # for each column of the output, in order
    time_zone: str | None
    table_format: TableFormat

    @classmethod
    def from_log(
        cls,
        view: LogView,
        frequency: Duration,
        aggregations: Mapping[str, str] | None,
        fitted_columns: Collection[Column] = (),
    ) -> Self:
        """For a long log, each of a model's `fitted_columns` is in the output even if the log has no value of it."""
        columns = _list_columns(view)
        if view.events.variable:
            names = [column.field for column in columns]
            absent_columns = [column for column in fitted_columns if not match_name(column.field, names)]
            columns += [Column("", column.field, column.role, is_variable=True) for column in absent_columns]
        chosen_aggregations = {column: DEFAULT_AGGREGATIONS[column.role] for column in columns}
        chosen_aggregations |= match_aggregations(aggregations, columns, view.events)
        return cls(
            events=view.events.detach_source(),
            frequency=parse_duration(frequency, "frequency") or frequency,
            aggregations=chosen_aggregations,
            time_zone=read_time_zone(view),
            table_format=view.table.get_format(),
        )

    def to_spec(self) -> Spec:
        return {
            "events": self.events.to_spec(),
            "frequency": self.frequency,
            "columns": [
                {"column": column.to_spec(), "aggregation": name} for column, name in self.aggregations.items()
            ],
            "time_zone": self.time_zone,
            "table_format": self.table_format.to_spec(),
        }

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(
            events=Events.from_spec(spec["events"]),
            frequency=spec["frequency"],
            aggregations={Column.from_spec(item["column"]): item["aggregation"] for item in spec["columns"]},
            time_zone=spec["time_zone"],
            table_format=TableFormat.from_spec(spec["table_format"]),
        )


def _list_columns(view: LogView) -> list[Column]:
    """The log's own columns in their order, followed by the variables of a long log."""
    if view.events.grid:
        raise InputError(f"grid={view.events.grid!r} can't be resampled. List that column in ignore= instead.")
    columns = infer_log_columns(view, None)
    if "known_at" in view.key_columns:
        columns = [column for column in columns if column.field != DELAY_COLUMN]
    positions = {name: index for index, name in enumerate(view.table.names)}
    return sorted(columns, key=lambda column: positions.get(column.field, len(positions)))


def match_aggregations(
    aggregations: Mapping[str, str] | None, columns: Collection[Column], events: Events
) -> dict[Column, str]:
    """The argument `aggregations`, by column. The `value` column of a long log stands for its numeric variables."""
    if not isinstance(aggregations, Mapping | None):
        raise InputError(f"aggregations={aggregations!r} must be a dict from a column to one of {AGGREGATIONS}.")
    columns_by_name = {column.field: column for column in columns}
    variable_defaults = {}
    matched = {}
    for name, aggregation in (aggregations or {}).items():
        if not isinstance(aggregation, str) or aggregation not in AGGREGATIONS:
            raise InputError(f"aggregations has {aggregation!r} for {name!r}, but takes one of {AGGREGATIONS}.")
        field = match_name(name, columns_by_name)
        if field is not None:
            matched[columns_by_name[field]] = aggregation
        elif events.value and match_name(name, [events.value]):
            numeric_variables = [column for column in columns if column.is_variable and column.role == Role.NUMBER]
            variable_defaults = dict.fromkeys(numeric_variables, aggregation)
        else:
            raise make_missing_column_error(name, "the log's data", list(columns_by_name), "Check aggregations=.")
    for column, aggregation in matched.items():
        if column.role == Role.CATEGORY and aggregation != "last":
            raise InputError(
                f"aggregations has {aggregation!r} for {column.field!r}, but that column is categorical. Use 'last'."
            )
    return variable_defaults | matched
