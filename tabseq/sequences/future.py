"""The future steps that a forecast is for. Every row of the dataset must see at least one step."""

from typing import NamedTuple

import numpy as np
import polars as pl

from tabseq.errors import InputError, emit_warning
from tabseq.io.columns import ENTITY, TIME, get_event_dtypes
from tabseq.io.events import Events, Source
from tabseq.preprocess.coding import CodedEvents
from tabseq.preprocess.schema import Schema
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.sequences.frequency.calendar_frequency import CalendarFrequency
from tabseq.sequences.future_table import ENTITY_ID, SHARED_ID, read_future_table
from tabseq.sequences.preprocessor import Preprocessor
from tabseq.sequences.steps import Steps, make_steps

GAP_TOLERANCE = 1e-9  # in typical gaps, so that rounding doesn't skip a step that falls on the cutoff


class FutureSteps(NamedTuple):
    row_indices: np.ndarray  # per step, the row of the dataset that it is forecast for
    steps: Steps


def make_regular_future(
    schema: Schema, frequency: CalendarFrequency | None, dataset: PointInTimeDataset, step_count: int
) -> FutureSteps:
    """The steps that continue each row's history, from the first one at or after its cutoff."""
    if frequency is None:
        times = _compute_fixed_gap_times(schema.typical_gap, dataset, step_count)
    else:
        times = frequency.compute_future_times(dataset, step_count)
    row_indices = np.repeat(np.arange(len(times)), step_count)
    return _encode_future(schema, pl.DataFrame({ENTITY: row_indices, TIME: times.ravel()}))


def _compute_fixed_gap_times(gap: float, dataset: PointInTimeDataset, step_count: int) -> np.ndarray:
    last_times = _get_last_times(dataset)
    cutoffs = dataset.rows.visible_before
    gaps_to_cutoff = np.ceil((cutoffs - last_times) / gap - GAP_TOLERANCE)
    first_gap_counts = np.where(np.isfinite(cutoffs), gaps_to_cutoff.clip(1), 1)
    gap_counts = first_gap_counts[:, None] + np.arange(step_count)
    return last_times[:, None] + gap_counts * gap


def read_future(
    preprocessor: Preprocessor,
    dataset: PointInTimeDataset,
    step_count: int,
    events: Events,
    future: Source,
    known_names: list[str],
) -> FutureSteps:
    """Each row's next `step_count` times in the table `future`, with the columns that are known in advance."""
    table, has_entity = read_future_table(preprocessor, events, future, known_names)
    _check_unique_times(table, has_entity)
    matches = _match_future_rows(dataset, table, has_entity, step_count)
    row_indices = matches["row"].cast(pl.Int64).alias(ENTITY)
    matched_table = table[matches["future_index"]].drop(ENTITY_ID)
    _warn_of_missing_values(preprocessor.schema, matched_table)
    return _encode_future(preprocessor.schema, matched_table.with_columns(row_indices))


def _get_last_times(dataset: PointInTimeDataset) -> np.ndarray:
    return dataset.steps.time[dataset.ends - 1]


def _encode_future(schema: Schema, events: pl.DataFrame) -> FutureSteps:
    """Each row of the dataset is an entity of `events`. The columns that `events` lacks are null."""
    dtypes = get_event_dtypes(schema.columns)
    null_columns = [pl.lit(None, dtype).alias(name) for name, dtype in dtypes.items() if name not in events.columns]
    coded_events = CodedEvents.from_frame(events.with_columns(null_columns), schema)
    row_indices = events[ENTITY].to_numpy()
    return FutureSteps(row_indices, make_steps(coded_events, schema, np.full(row_indices.max() + 1, np.nan)))


def _check_unique_times(table: pl.DataFrame, has_entity: bool) -> None:
    duplicate_ids = table[ENTITY_ID].filter(table.select(ENTITY_ID, TIME).is_duplicated())
    if len(duplicate_ids):
        detail = f"such as entity {duplicate_ids[0]!r}" if has_entity else "as it has no entity column"
        raise InputError(
            f"future has several rows for one entity and time ({len(duplicate_ids):,} in all, {detail}). Give it one."
        )


def _warn_of_missing_steps(entity_ids: pl.Series, available_counts: pl.Series, step_count: int) -> None:
    is_short = available_counts < step_count
    if is_short.any():
        emit_warning(
            f"future has fewer than steps={step_count} times for {is_short.sum():,} of the {len(is_short):,} "
            f"forecasts, such as {available_counts.filter(is_short)[0]} for entity {entity_ids.filter(is_short)[0]!r}. "
            "Those forecasts end early. Add the missing times."
        )


def _warn_of_missing_values(schema: Schema, events: pl.DataFrame) -> None:
    """The network has not learned what a null means in a number that had none in training."""
    for name, observed_fraction in zip(schema.number_names, schema.observed_fractions, strict=False):
        if name in events.columns and observed_fraction == 1:
            null_count = events[name].fill_nan(None).null_count()
            if null_count:
                emit_warning(
                    f"Column {name!r} of future is null in {null_count:,} forecast step(s), but never was in "
                    "training, so those forecasts are unreliable. Fill it in."
                )


def _match_future_rows(
    dataset: PointInTimeDataset, table: pl.DataFrame, has_entity: bool, step_count: int
) -> pl.DataFrame:
    """Pairs of a `row` of the dataset and a `future_index` in `table`, sorted by both."""
    rows = dataset.rows
    start_times = np.where(
        np.isfinite(rows.cutoff), rows.visible_before, np.nextafter(_get_last_times(dataset), np.inf)
    )
    entity_ids = rows.entity_ids.gather(rows.entity)
    queries = pl.DataFrame({ENTITY_ID: entity_ids if has_entity else SHARED_ID, TIME: start_times})
    queries = queries.with_row_index("row").sort(TIME)
    candidates = table.select(ENTITY_ID, TIME, first_index=pl.int_range(pl.len()))
    candidates = candidates.with_columns(entity_end=pl.max("first_index").over(ENTITY_ID) + 1)
    matches = queries.join_asof(candidates, on=TIME, by=ENTITY_ID, strategy="forward", check_sortedness=False)
    matches = matches.sort("row")
    unmatched_ids = entity_ids.filter(matches["first_index"].is_null())
    if len(unmatched_ids):
        raise InputError(
            f"future has no row for entity {unmatched_ids[0]!r} after its last event and cutoff. Add its future times."
        )
    _warn_of_missing_steps(entity_ids, matches["entity_end"] - matches["first_index"], step_count)
    end_index = pl.min_horizontal("entity_end", pl.col("first_index") + step_count)
    return matches.select("row", future_index=pl.int_ranges("first_index", end_index)).explode("future_index")
