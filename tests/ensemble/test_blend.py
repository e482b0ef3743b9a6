import numpy as np
import pytest

from tabseq.ensemble.blend import fit_bias, fit_weights
from tabseq.ensemble.stopping import DEFAULT_STAGE_COUNT, LossCurves
from tabseq.preprocess.labels import Labels

EQUAL_WEIGHTS = np.array([0.5, 0.5])
MIN_PENALTY = 0.005


def test_blend_ignores_noise_and_corrects_overconfidence():
    row_count = 20_000
    rng = np.random.default_rng(0)
    true_logits = rng.normal(size=row_count)
    labels = Labels.from_arguments(true_logits > rng.logistic(size=row_count), None, row_count, "auto")
    overconfident_scores = 3 * true_logits + 3
    member_scores = np.stack([overconfident_scores, rng.normal(size=row_count)])[..., None]
    weights = fit_weights(member_scores, np.zeros((row_count, 1)), labels, EQUAL_WEIGHTS, MIN_PENALTY)
    assert weights == pytest.approx([1 / 3, 0], abs=0.1)
    assert fit_bias(np.tensordot(weights, member_scores, 1), labels) == pytest.approx([-1], abs=0.07)


@pytest.mark.parametrize("seed", range(5))
def test_few_positives_leave_equally_good_members_near_default_weights(seed):
    row_count = 2000
    rng = np.random.default_rng(seed)
    true_logits = rng.normal(-6, 1, row_count)  # about eight positives
    labels = Labels.from_arguments(true_logits > rng.logistic(size=row_count), None, row_count, "auto")
    member_scores = (true_logits + rng.normal(0, 0.7, (2, row_count)))[..., None]
    weights = fit_weights(member_scores, np.full((row_count, 1), -6.0), labels, EQUAL_WEIGHTS, MIN_PENALTY)
    assert weights / weights.sum() == pytest.approx(EQUAL_WEIGHTS, abs=0.1)


@pytest.mark.parametrize(("effective_row_count", "expected"), [(10, DEFAULT_STAGE_COUNT), (100_000, 3)])
def test_stage_count_follows_losses_only_with_enough_rows(effective_row_count, expected):
    losses = 1 + 0.001 * np.abs(np.arange(1, 60) - 3)
    stage_count = LossCurves(losses[:, None], effective_row_count).choose_stage_count()
    assert stage_count == pytest.approx(expected, rel=0.1)


def test_part_does_not_choose_its_own_stage_count():
    stages = np.arange(1, 60)
    losses = np.column_stack([1 + np.abs(stages - 5), 1 + np.abs(stages - 40)])
    curves = LossCurves(losses, effective_row_count=1000)
    assert [curves.choose_stage_count(excluded_part=part) for part in (0, 1)] == [40, 5]
