"""Logs in long format. A variable with values becomes a column. Variables without any are codes, in one column."""

from typing import NamedTuple

import polars as pl

from tabseq.io.columns import ROLE_DTYPES, Column
from tabseq.io.entity_cutoffs import EntityCutoffs
from tabseq.io.log_view import LogView
from tabseq.io.names import match_name
from tabseq.io.typed_table import NUMERIC_SAMPLE_SIZE
from tabseq.io.types import Role
from tabseq.io.typing.text import MISSING_MARKERS, TextFormat, convert_text, is_text_dtype

VARIABLE_SAMPLE_SIZE = 2000  # values from which each variable's role is inferred


class VariableSamples(NamedTuple):
    samples: dict[str, pl.Series]  # for each variable that has a value
    has_codes: bool  # whether any other variable occurs


def _find_present_values(values: pl.Series) -> pl.Series:
    if is_text_dtype(values.dtype):
        return convert_text(values, TextFormat(tuple(MISSING_MARKERS))).is_not_null()
    return (values.fill_nan(None) if values.dtype.is_float() else values).is_not_null()


def _read_pairs(view: LogView, cells: pl.DataFrame) -> tuple[pl.Series, pl.Series]:
    return view.table.convert_ids("variable", cells[view.key_columns["variable"]]), cells[view.key_columns["value"]]


def sample_variables(view: LogView, cutoffs: EntityCutoffs | None, max_count: int) -> VariableSamples:
    """Of the visible events. This stops once more than `max_count` variables have values."""
    source_names = [view.key_columns["variable"], view.key_columns["value"]]
    value_type = view.table.raw.schema[view.key_columns["value"]]
    sample_size = VARIABLE_SAMPLE_SIZE if is_text_dtype(value_type) else NUMERIC_SAMPLE_SIZE
    samples: dict[str, pl.Series] = {}
    names_without_value: set[str] = set()
    for batch in view.iterate_events(source_names, cutoffs):
        variables, values = _read_pairs(view, batch.cells)
        is_present = _find_present_values(values)
        names_without_value.update(variables.filter(~is_present).drop_nulls().unique())
        complete_names = [name for name, sample in samples.items() if len(sample) >= sample_size]
        pairs = pl.DataFrame({"variable": variables, "value": values})
        pairs = pairs.filter(is_present & ~variables.is_in(complete_names))
        groups = pairs.group_by("variable").agg(pl.col("value").head(sample_size)).head(max_count + 1)
        for name, sample in zip(groups["variable"], groups["value"], strict=True):
            samples[name] = pl.concat([samples[name], sample]) if name in samples else sample
        if len(samples) > max_count:
            break
    codes = names_without_value - samples.keys()
    return VariableSamples(samples, has_codes=any(not match_name(code, view.events.ignore) for code in codes))


def pivot_variables(view: LogView, cells: pl.DataFrame, columns: list[Column]) -> dict[Column, pl.Series]:
    """Each of `columns` is a variable, or the column of codes."""
    variables, values = _read_pairs(view, cells)
    variable_columns = [column for column in columns if column.is_variable]
    names = [column.field for column in variable_columns]
    row_indices = pl.DataFrame({"variable": variables}).with_row_index().group_by("variable").agg("index")
    row_indices = row_indices.filter(pl.col("variable").is_in(names))
    indices_by_name = dict(zip(row_indices["variable"], row_indices["index"], strict=True))
    null_columns = {role: pl.Series(dtype=dtype).clear(len(cells)) for role, dtype in ROLE_DTYPES.items()}
    pivoted = {column: null_columns[column.role] for column in variable_columns}
    for column in variable_columns:
        if column.field in indices_by_name:
            indices = indices_by_name[column.field]
            converted = _convert_variable(view, column, values.gather(indices))
            pivoted[column] = pivoted[column].clone().scatter(indices, converted)
    for column in columns:
        if column.is_code:
            pivoted[column] = select_codes(view, variables, values, names)
    return pivoted


def _convert_variable(view: LogView, column: Column, values: pl.Series) -> pl.Series:
    if column.role == Role.NUMBER:  # any measurement may be a remark, whether or not training had one
        return view.table.convert_numbers(column.field, values, allows_remarks=True)
    return view.table.convert_feature(column.field, column.role, values)


def select_codes(view: LogView, variables: pl.Series, values: pl.Series, column_names: list[str]) -> pl.Series:
    """The variable's name, where it has no value and no column."""
    is_code = ~_find_present_values(values) & ~variables.is_in(column_names)
    if view.events.ignore:
        candidates = variables.filter(is_code).drop_nulls().unique()
        is_code &= ~variables.is_in([name for name in candidates if match_name(name, view.events.ignore)])
    return pl.select(pl.when(is_code).then(variables)).to_series()
