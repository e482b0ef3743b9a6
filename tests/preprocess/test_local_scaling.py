from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tabseq.preprocess.baselines import STATE_WIDTH, BaselineConfig
from tabseq.preprocess.local_scaling import LocalScaler
from tabseq.preprocess.scaling import Scaler

STEP_COUNT = 100


def make_value_steps(values):
    """`values` has shape (entity, step)."""
    entity, time = np.indices(values.shape)
    return SimpleNamespace(entity=entity.ravel(), time=time.ravel().astype(float), values=values.reshape(-1, 1))


def draw_noise(seed, entity_count=4):
    return np.random.default_rng(seed).normal(size=(entity_count, STEP_COUNT))


TRAINING_STEPS = make_value_steps(50 + draw_noise(0, entity_count=20))
SCALER = LocalScaler.fit(TRAINING_STEPS, [0], BaselineConfig())
(COLUMN,) = SCALER.columns


def scale_steps(steps, scaler=SCALER):
    return scaler.scale_values(steps.values[:, 0], scaler.compute_baselines(COLUMN, steps))


def test_ordinary_entities_have_the_column_baseline():
    steps = make_value_steps(50 + draw_noise(1))
    expected = Scaler.fit(TRAINING_STEPS.values).transform(steps.values)[:, 0]
    np.testing.assert_allclose(scale_steps(steps), expected, atol=1e-5)


@given(
    level=st.sampled_from([-7e9, -50, 0, 5e3, 7e9]),
    noise_scale=st.sampled_from([0.01, 1, 1e4]),
    seed=st.integers(0, 99),
)
@settings(max_examples=20)
def test_scaled_values_are_ordinary_and_invertible_at_any_level_and_scale(level, noise_scale, seed):
    steps = make_value_steps(level + noise_scale * draw_noise(seed))
    scaled = scale_steps(steps)
    is_late = steps.time > 30
    assert 0.5 < scaled[is_late].std() < 1.5
    restored = SCALER.unscale_quantiles(COLUMN, steps, slice(None), scaled[:, None])
    np.testing.assert_allclose(restored[is_late], steps.values[is_late], rtol=0, atol=0.01 * noise_scale)


@given(split_step=st.integers(1, STEP_COUNT - 1), seed=st.integers(0, 99))
@settings(max_examples=20)
def test_baselines_are_causal_and_continue_from_their_state(split_step, seed):
    rng = np.random.default_rng(seed)
    values = rng.choice([50, 5e3, np.nan], STEP_COUNT // 10).repeat(10) + draw_noise(seed, entity_count=1)
    states = np.zeros((1, STATE_WIDTH))
    parts = [make_value_steps(part) for part in np.hsplit(values, [split_step])]
    actual = np.hstack([SCALER.track_column(COLUMN, part, part.entity, states)[1] for part in parts])
    np.testing.assert_array_equal(actual, SCALER.compute_baselines(COLUMN, make_value_steps(values)))


@pytest.mark.parametrize("spike_length", [1, 3])
def test_entity_returns_to_the_column_baseline_after_a_spike(spike_length):
    values = 50 + draw_noise(1, entity_count=1)
    values[0, 40 : 40 + spike_length] *= 1e5
    levels, scales = SCALER.compute_baselines(COLUMN, make_value_steps(values))
    assert (levels[45:] == COLUMN.center).all()
    assert (scales[45:] == COLUMN.scale).all()


def test_trend_that_leaves_the_training_range_has_no_jump_in_scaled_values():
    trend = np.arange(STEP_COUNT) + 0.1 * draw_noise(0)
    scaler = LocalScaler.fit(make_value_steps(trend), [0], BaselineConfig())
    steps = make_value_steps(trend[:1] + 150)
    baselines = scaler.compute_baselines(scaler.columns[0], steps)
    assert baselines.levels[0] < 100 < 200 < baselines.levels[-1]
    assert np.abs(np.diff(scaler.scale_values(steps.values[:, 0], baselines))).max() < 0.5


def test_scale_of_rare_values_is_independent_of_nulls_and_of_the_sample():
    values = np.zeros((200_000, 1))
    values[[5, 77, 150_000], 0] = [400, 500, 600]
    values[1000:3000] = np.nan
    assert Scaler.fit(values).scale == [500]
