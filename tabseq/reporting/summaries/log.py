"""A log as a model reads it: its size, its timing and each column's role."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from tabseq.io.columns import Column
from tabseq.io.types import DAY, HOUR, MINUTE, SECOND, Role, TimeType
from tabseq.preprocess.sampling import sample_indices
from tabseq.preprocess.schema import Schema
from tabseq.sequences.dataset import PointInTimeDataset

MAX_SAMPLED_STEPS = 200_000
HISTOGRAM_BIN_COUNT = 24
MAX_CATEGORY_LENGTH = 40
COLUMN_TABLE_SCHEMA = {"column": pl.String, "role": pl.String, "missing": pl.Float64, "note": pl.String}
HISTOGRAM_SCHEMA = {"from": pl.Float64, "to": pl.Float64, "count": pl.Int64}


class TimeUnit(NamedTuple):
    name: str
    duration: float


class _ColumnSummary(NamedTuple):
    name: str
    role: str
    missing_fraction: float
    note: str


def choose_time_unit(schema: Schema) -> TimeUnit:
    """The largest unit that does not exceed the typical gap."""
    if schema.time_type == TimeType.NUMBER:
        return TimeUnit("the log's units", 1.0)
    for unit in (TimeUnit("days", DAY), TimeUnit("hours", HOUR), TimeUnit("minutes", MINUTE)):
        if schema.typical_gap >= unit.duration:
            return unit
    return TimeUnit("seconds", SECOND)


def summarize_log(schema: Schema, dataset: PointInTimeDataset) -> dict[str, pl.DataFrame]:
    sampled_steps = sample_indices(len(dataset.steps), MAX_SAMPLED_STEPS)
    gaps = dataset.steps.gap[sampled_steps] / choose_time_unit(schema).duration
    return {
        "log": _summarize_size(schema, dataset),
        "columns": _summarize_columns(schema, dataset, sampled_steps),
        "lengths": _compute_histogram(dataset.ends - dataset.starts, is_integer=True),
        "gaps": _compute_histogram(gaps, is_integer=False),
    }


def join_log_summaries(summaries: Mapping[str, dict[str, pl.DataFrame]]) -> dict[str, pl.DataFrame]:
    """From each history's tables, by its name. If there are several histories, each table starts with that name."""
    first_tables, *others = summaries.values()
    if not others:
        return first_tables
    return {
        table_name: pl.concat(
            tables[table_name].select(pl.repeat(name, pl.len()).alias("history"), pl.all())
            for name, tables in summaries.items()
        )
        for table_name in first_tables
    }


def select_history(tables: Mapping[str, pl.DataFrame], history_name: str) -> dict[str, pl.DataFrame]:
    """One history's part of the tables of `join_log_summaries`."""
    log_tables = {name: tables[name] for name in ("log", "columns", "lengths", "gaps") if name in tables}
    if "history" not in tables["log"].columns:
        return log_tables
    return {name: table.filter(history=history_name).drop("history") for name, table in log_tables.items()}


def _summarize_size(schema: Schema, dataset: PointInTimeDataset) -> pl.DataFrame:
    unit = choose_time_unit(schema)
    history_lengths = dataset.ends - dataset.starts
    event_counts = dataset.steps.event_counts
    tied_event_count = event_counts[event_counts > 1].sum(dtype=np.float64)
    facts = {
        "events": f"{dataset.event_count:,}",
        "entities": f"{dataset.rows.entity_count:,}",
        "steps (distinct times)": f"{len(dataset.steps):,}",
        "events that tie in time": f"{tied_event_count / max(dataset.event_count, 1):.0%}",
        "median steps in a history": f"{np.median(history_lengths):,.0f}",
        "rows with no history": f"{np.mean(history_lengths == 0):.0%}",
        f"typical gap, in {unit.name}": f"{schema.typical_gap / unit.duration:.3g}",
    }
    return pl.DataFrame({"fact": list(facts), "value": list(facts.values())})


def _summarize_columns(schema: Schema, dataset: PointInTimeDataset, sampled_steps: np.ndarray) -> pl.DataFrame:
    steps = dataset.steps[sampled_steps]
    modes = dict(zip(schema.category_names, steps.compute_modes().T, strict=True))
    summaries = []
    for column in schema.columns:
        if column.role == Role.NUMBER:
            values = steps.values[:, schema.number_names.index(column.name)]
            summaries.append(_summarize_number_column(column, values))
        else:
            categories = schema.vocabularies[column.name].categories
            summaries.append(_summarize_category_column(column, modes[column.name], categories))
    summaries += [_summarize_static_column(name, values) for name, values in dataset.rows.static.items()]
    return pl.DataFrame(summaries, COLUMN_TABLE_SCHEMA, orient="row")


def _summarize_number_column(column: Column, values: np.ndarray) -> _ColumnSummary:
    is_missing = np.isnan(values)
    role = "grid cell" if column.grid_cell else "number"
    note = "" if is_missing.all() else f"median {np.median(values[~is_missing]):.4g}"
    return _ColumnSummary(column.name, role, _compute_missing_fraction(is_missing), note)


def _summarize_category_column(column: Column, modes: np.ndarray, categories: pl.Series) -> _ColumnSummary:
    role = "text" if column.is_text else "category"
    note = f"{len(categories):,} levels"
    if len(categories):
        note += f"; commonest: {categories[0][:MAX_CATEGORY_LENGTH]}"
    return _ColumnSummary(column.name, role, _compute_missing_fraction(modes < 0), note)


def _compute_missing_fraction(is_missing: np.ndarray) -> float:
    """One for a history without steps."""
    return float(is_missing.mean()) if len(is_missing) else 1.0


def _summarize_static_column(name: str, values: pl.Series) -> _ColumnSummary:
    role = "number of X" if values.dtype.is_float() else "category of X"
    return _ColumnSummary(name, role, values.null_count() / len(values), "")


def _compute_histogram(values: np.ndarray, is_integer: bool) -> pl.DataFrame:
    """The positive values in logarithmic bins, as both lengths and gaps span orders of magnitude."""
    values = values[values > 0]
    minimum = values.min() if len(values) else 1
    maximum = values.max() if len(values) else 1
    if is_integer:
        edges = np.unique(np.geomspace(minimum, maximum + 1, HISTOGRAM_BIN_COUNT + 1).round())
    else:
        edges = np.geomspace(minimum, maximum * 1.1, HISTOGRAM_BIN_COUNT + 1)
    counts, edges = np.histogram(values, edges)
    return pl.DataFrame({"from": edges[:-1], "to": edges[1:], "count": counts}, HISTOGRAM_SCHEMA)
