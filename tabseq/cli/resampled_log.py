"""Resamples the log of `tabseq impute` into a temporary file, as a loaded imputer's own log was."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tabseq.cli.assignments import parse_assignments
from tabseq.cli.command_options import ImputeOptions
from tabseq.cli.inputs import create_events
from tabseq.cli.loading import make_conflict_error
from tabseq.errors import InputError
from tabseq.estimators.imputer import SequenceImputer
from tabseq.io.durations import parse_duration
from tabseq.io.events import Events
from tabseq.io.fitted_events import inherit_arguments
from tabseq.io.table_writing import write_tables
from tabseq.io.temporary import translate_space_errors
from tabseq.io.types import Role
from tabseq.resampling.layout import BinRange
from tabseq.resampling.plan import ResamplingPlan, match_aggregations
from tabseq.resampling.resampler import Resampler, open_view


class ResampledLog(NamedTuple):
    events: Events  # has the bins around the requested range too, as context
    plan: ResamplingPlan
    start: object  # the arguments of `transform` that select the range's bins
    end: object


def resample_log(options: ImputeOptions, loaded_imputer: SequenceImputer | None, path: Path) -> ResampledLog:
    """Write the table to the Parquet file `path`."""
    aggregations = parse_assignments("aggregations", options.aggregations)
    plan = loaded_imputer.resampling_ if loaded_imputer else None
    if plan:
        _check_saved_plan(options, aggregations, plan)
        events = inherit_arguments(plan.events, create_events(options, plan.events), list(plan.aggregations))
    else:
        events = _create_raw_events(options, loaded_imputer)
    is_causal = loaded_imputer.causal if loaded_imputer else options.causal
    # A row before an entity's first event would reveal that the entity is going to appear.
    bin_range = BinRange(options.start, options.end, keeps_context=True, pads_entities=not is_causal)

    with open_view(events, plan) as view:
        if plan is None:
            fitted_columns = loaded_imputer.get_only_history().schema.columns if loaded_imputer else []
            plan = ResamplingPlan.from_log(view, str(options.frequency), aggregations, fitted_columns)
        resampler = Resampler(view, plan, bin_range)
        start, end = map(resampler.axis.find_next_label, resampler.axis.convert_range(options.start, options.end))
        if start is not None and start == end:
            raise InputError(f"No bin ends after --start {options.start} and by --end {options.end}. Widen the range.")
        with translate_space_errors():
            write_tables(resampler.iterate_batches(), path, path)
    categories = [column.field for column in plan.aggregations if column.role == Role.CATEGORY]
    return ResampledLog(Events(path, entity=events.entity, time=events.time, categorical=categories), plan, start, end)


def _create_raw_events(options: ImputeOptions, loaded_imputer: SequenceImputer | None) -> Events:
    """An imputer without a plan, such as one from Python, knows only the table that it was fitted on."""
    if loaded_imputer is None:
        return create_events(options)
    events = create_events(options, loaded_imputer.events_)
    columns = loaded_imputer.get_only_history().schema.columns
    categories = [column.field for column in columns if column.role == Role.CATEGORY]
    return replace(events, categorical=[*events.categorical, *categories])


def _check_saved_plan(options: ImputeOptions, aggregations: dict[str, str], plan: ResamplingPlan) -> None:
    if options.frequency and parse_duration(options.frequency, "frequency") != plan.frequency:
        raise make_conflict_error("frequency", options.frequency, str(plan.frequency))
    for column, aggregation in match_aggregations(aggregations, plan.aggregations, plan.events).items():
        if aggregation != plan.aggregations[column]:
            name = column.field
            raise make_conflict_error("aggregations", f"{name}={aggregation}", f"{name}={plan.aggregations[column]}")
