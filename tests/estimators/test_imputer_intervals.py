"""The 80% interval covers 75% to 85% of the cells, whatever the pattern in which they are missing."""

import functools

import numpy as np
import polars as pl
import pytest

import tabseq
from synthetic_logs import SMALL_SETTINGS, wrap_log

COLUMNS = ["weight", "pulse"]
STEP_COUNT = 24
# The rows and the columns that are masked together.
BLOCK_SHAPES = {"single cells": (1, 1), "outages": (12, 1), "unobserved": (STEP_COUNT, 1), "empty rows": (1, 2)}


def make_vitals(entity_count, seed, rows_per_step=1):
    """`weight` hardly changes, so it is scaled by each entity's own baseline. `pulse` is a random walk."""
    rng = np.random.default_rng(seed)
    shape = (entity_count, STEP_COUNT * rows_per_step)
    entity, position = np.indices(shape)
    weight = rng.normal(80, 15, (entity_count, 1)) + rng.normal(0, 0.05, shape)
    pulse = 75 + rng.normal(0, 3 / rows_per_step**0.5, shape).cumsum(1)
    columns = {"id": entity, "t": position / rows_per_step, "weight": weight, "pulse": pulse}
    return pl.DataFrame({name: values.ravel() for name, values in columns.items()})


@functools.cache
def fit_imputer(causal):
    training = tabseq.Training(epochs=4)
    imputer = tabseq.SequenceImputer(causal=causal, **SMALL_SETTINGS | {"training": training})
    return imputer.fit(wrap_log(make_vitals(800, seed=0)))


def mask_cells(log, mask):
    return log.with_columns(
        pl.when(pl.Series(~mask[:, index])).then(name).alias(name) for index, name in enumerate(COLUMNS)
    )


def assert_nominal_coverage(filled, log):
    for name in COLUMNS:
        is_covered = log.select(pl.col(name).is_between(filled[f"{name}__low"], filled[f"{name}__high"]).mean())
        assert 0.75 < is_covered.item() < 0.85, name


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("pattern", BLOCK_SHAPES)
def test_interval_covers_each_pattern(pattern, causal):
    log = make_vitals(1500, seed=1)
    row_count, column_count = BLOCK_SHAPES[pattern]
    draws = np.random.default_rng(2).random((len(log) // row_count, len(COLUMNS) // column_count))
    mask = (draws < (0.4 if pattern == "unobserved" else 0.15)).repeat(row_count, 0).repeat(column_count, 1)
    assert_nominal_coverage(fit_imputer(causal).transform(mask_cells(log, mask), interval=True), log)


@pytest.mark.parametrize("causal", [False, True])
def test_grid_finer_than_in_training_is_accurate_and_covered(causal):
    log = make_vitals(100, seed=1, rows_per_step=5)
    is_masked = (log["t"] % 1 > 0).to_numpy()
    masked_log = mask_cells(log, np.column_stack([is_masked, is_masked]))
    filled = fit_imputer(causal).transform(masked_log, interval=True)
    assert_nominal_coverage(filled, log)
    optimal = pl.col("pulse") if causal else pl.col("pulse").interpolate()
    optimal_pulse = masked_log.select(optimal.forward_fill().over("id"))["pulse"]
    assert (filled["pulse"] - log["pulse"]).abs().mean() < 1.05 * (optimal_pulse - log["pulse"]).abs().mean()
