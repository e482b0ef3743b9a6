"""Which constraints are evident from a column's training values."""

import math

import numpy as np
import pytest

from tabseq.preprocess.domains import Domain, Observations

SHAPE = (20, 100)  # (entity, step)
STEP = np.indices(SHAPE)[1]
NORMAL = np.random.default_rng(0).normal(size=SHAPE)
UNIFORM = np.random.default_rng(1).random(SHAPE)


def fit_domain(values):
    steps = np.flatnonzero(~np.isnan(values))
    entity, time = np.divmod(steps, values.shape[1])
    observations = Observations(values.ravel()[steps].astype(float), steps, entity, time.astype(float))
    return Domain.fit(observations, values.size, is_numeric=True)


BOUND_CASES = {
    "normal": (NORMAL, -math.inf, math.inf),
    "nonnegative": (500 + NORMAL, 0, math.inf),
    "nonpositive": (NORMAL - 500, -math.inf, 0),
    "saturated": ((40 + 9 * NORMAL).clip(30, 55), 30, 55),
    "saturated_trend": ((200 + STEP + NORMAL).clip(max=270), 0, 270),
    "score_with_rare_minimum": ((14 + 3 * NORMAL).round().clip(3, 15), 3, 15),
    "percentage": (100 - np.exp(2 + NORMAL / 2), 0, 100),
    "fraction": (1 - np.exp(NORMAL / 3 - 2), 0, 1),
    "uniform": (200 + 50 * UNIFORM, 200 + 50 * UNIFORM.min(), 200 + 50 * UNIFORM.max()),
    "rising_towards_100": (20 + 0.75 * STEP + NORMAL, 0, math.inf),
    "counter": (STEP + 500.0, 0, math.inf),
    "slow_counter": (STEP // 5, 0, math.inf),
    "countdown": (50.0 - STEP, -math.inf, math.inf),
    "stages": (1 + STEP // 25, 1, 4),
    "constant_per_entity": (500 + NORMAL[:, :1] + 0 * STEP, 0, math.inf),
}


@pytest.mark.parametrize("name", BOUND_CASES)
def test_only_evident_bounds_are_inferred(name):
    values, *expected = BOUND_CASES[name]
    domain = fit_domain(values)
    assert [domain.lower_bound, domain.upper_bound] == expected


GRID_CASES = {
    "continuous": (NORMAL, None, 1),
    "tiny": (1e-9 * NORMAL, None, 1),
    "integers": ((50 * NORMAL).round(), 0, 1),
    "integers_with_one_fraction": (np.where(NORMAL.max() == NORMAL, 0.5, (50 * NORMAL).round()), 0, 1),
    "mostly_zero": (np.where(UNIFORM < 0.005, NORMAL + 9, 0), None, 1),
    "some_hundredths": (NORMAL.round(1) + 0.01 * (UNIFORM < 0.03), 2, 1),
    "hundreds": (100 * (50 * NORMAL).round(), 0, 100),
    "half_points": ((50 * NORMAL).round() / 2, 1, 5),
    "float32_cents": ((1000 + NORMAL).round(2).astype(np.float32), 2, 1),
    "large_with_fractions": (7e9 + NORMAL.round(1), 1, 1),
}


@pytest.mark.parametrize("name", GRID_CASES)
def test_resolution_is_inferred(name):
    values, *expected = GRID_CASES[name]
    domain = fit_domain(values)
    assert [domain.decimals, domain.multiple] == expected


def test_discrete_values_require_repetition_across_runs():
    assert fit_domain(np.array([1, 2, 4, 8])[(4 * UNIFORM).astype(int)]).discrete_values.tolist() == [1, 2, 4, 8]
    assert fit_domain(NORMAL[:, :1] + 0 * STEP).discrete_values is None


@pytest.mark.parametrize(("missing_fraction", "expected"), [(0, False), (0.1, False), (0.4, True), (0.95, True)])
def test_single_value_is_a_presence_flag_if_often_missing(missing_fraction, expected):
    domain = fit_domain(np.where(missing_fraction > UNIFORM, np.nan, 1))
    assert domain.only_value == 1
    assert domain.is_presence_flag == expected
