"""The rules that hold data out, on row keys alone."""

from typing import NamedTuple

import numpy as np
import pytest

from tabseq import splitting
from tabseq.errors import InputError
from tabseq.splitting import NO_FOLD, Folds, Split


class Keys(NamedTuple):
    entity: np.ndarray
    cutoff: np.ndarray
    entity_hashes: np.ndarray


def make_keys(entity_hashes, cutoffs):
    """A row for each entity at each cutoff."""
    hashes = np.array(entity_hashes, np.uint64)
    cutoffs = np.array(cutoffs, np.float64)
    return Keys(np.repeat(np.arange(len(hashes)), len(cutoffs)), np.tile(cutoffs, len(hashes)), hashes)


def measure_min_distance(times, other_times):
    return np.abs(times[:, None] - other_times).min()


MANY_ENTITIES = make_keys(range(0, 1000, 10), [10, 20, 30])
FEW_ENTITIES = make_keys([10, 20, 30, 40], range(200))


def test_holdout_selects_one_unit_per_stride():
    units = np.array([0, 0, 1, 2, 3, 4, 5, 5])
    assert units[splitting.select_holdout(units, 3, offset=0)].tolist() == [0, 0, 3]
    assert units[splitting.select_holdout(units, 3, offset=1)].tolist() == [2, 5, 5]


def test_hash_lookup_gives_default_for_unknown_hashes():
    known_hashes = np.array([10, 20, 2**63 + 1], np.uint64)
    hashes = np.array([5, 20, 2**63, 2**63 + 1, 2**64 - 1], np.uint64)
    assert splitting.look_up_hashes(known_hashes, np.array([1, 2, 3]), hashes, -1).tolist() == [-1, 2, -1, 3, -1]


def test_restricted_split_intersects_both_masks():
    split = Split(np.array([True, True, False, False]), np.array([False, False, True, True]))
    restricted = split.restrict_to(np.array([True, False, True, False]))
    assert restricted.train.tolist() == [True, False, False, False]
    assert restricted.validation.tolist() == [False, False, True, False]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (make_keys([1, 2], [0, 10, 10, 10, 20]), 25),  # repeated cutoffs are not intervals
        (Keys(np.arange(3), np.array([0.0, 500, 1000]), np.arange(3)), 5),  # one row each: 0.5% of the period
        (make_keys([1, 2], [np.inf]), 0),
    ],
)
def test_horizon_is_estimated_from_cutoffs(keys, expected):
    assert splitting.estimate_horizon(keys) == expected


@pytest.mark.parametrize(
    ("entity_count", "cutoff_count", "has_groups", "expected_type", "expected_count"),
    [
        (40, 100, False, "entity", 5),
        (39, 40, False, "time", 5),
        (39, 39, False, "entity", 5),  # too few cutoffs for a validation set in each fold
        (39, 100, True, "entity", 5),
        (3, 1, False, "entity", 3),
        (2, 3, False, "time", 3),
    ],
)
def test_split_type_depends_on_counts(entity_count, cutoff_count, has_groups, expected_type, expected_count):
    groups = np.arange(entity_count) if has_groups else None
    folds = Folds.fit(make_keys(range(entity_count), range(cutoff_count)), 5, groups, None)
    assert folds.split_type == expected_type
    assert folds.count == expected_count


def test_too_few_entities_and_cutoffs_are_refused():
    with pytest.raises(InputError, match=r"3 or more entities.*X has 2 and 1"):
        Folds.fit(make_keys([1, 2], [5]), 5, None, None)


def test_entity_folds_are_balanced_and_keep_groups_together():
    groups = np.arange(100) // 4
    row_folds = Folds.fit(MANY_ENTITIES, 5, groups, None).assign_rows(MANY_ENTITIES)
    assert np.bincount(row_folds).tolist() == [60] * 5
    assert not np.ptp(row_folds.reshape(25, 12), axis=1).any()


def test_time_folds_are_consecutive_periods():
    row_folds = Folds.fit(FEW_ENTITIES, 4, None, None).assign_rows(FEW_ENTITIES)
    np.testing.assert_array_equal(row_folds, FEW_ENTITIES.cutoff // 50)


def test_estimated_horizon_of_time_folds_is_capped():
    keys = make_keys([1, 2], range(0, 101, 10))
    assert Folds.fit(keys, 3, None, None).horizon == 5
    assert Folds.fit(keys, 3, None, 25).horizon == 25


def test_new_entities_and_later_cutoffs_have_no_fold():
    entity_folds = Folds.fit(MANY_ENTITIES, 5, None, None)
    row_folds = entity_folds.assign_rows(make_keys([15, 20], [30, 31, np.inf]))
    assert row_folds.tolist() == [NO_FOLD, NO_FOLD, NO_FOLD, 2, NO_FOLD, 2]
    time_folds = Folds.fit(FEW_ENTITIES, 4, None, None)
    assert time_folds.assign_rows(make_keys([15], [-5, 199, 200, np.inf])).tolist() == [0, 3, NO_FOLD, NO_FOLD]


def test_row_gets_output_of_own_fold_or_mean():
    folds = Folds.fit(MANY_ENTITIES, 3, None, None)
    fold_outputs = np.array([1.0, 2, 9])[:, None, None] * np.ones((3, 3, 2))
    outputs = folds.combine_outputs(make_keys([0, 5, 20], [30]), fold_outputs)
    assert outputs.tolist() == [[1, 1], [4, 4], [9, 9]]


@pytest.mark.parametrize("fold", range(4))
def test_entity_fold_shares_no_entity_with_training_or_validation(fold):
    folds = Folds.fit(MANY_ENTITIES, 4, None, None)
    outer = folds.split_fold(MANY_ENTITIES, fold)
    inner = folds.split_outside_fold(MANY_ENTITIES, fold)
    np.testing.assert_array_equal(outer.validation, folds.assign_rows(MANY_ENTITIES) == fold)
    np.testing.assert_array_equal(outer.train, ~outer.validation)
    np.testing.assert_array_equal(inner.train ^ inner.validation, outer.train)
    entity_sets = [set(MANY_ENTITIES.entity[mask]) for mask in (inner.train, inner.validation, outer.validation)]
    assert sum(map(len, entity_sets)) == 100
    assert len(entity_sets[1]) in (9, 10)  # an eighth of 75


@pytest.mark.parametrize("fold", range(4))
def test_time_fold_is_one_horizon_from_training_and_validation(fold):
    folds = Folds.fit(FEW_ENTITIES, 4, None, horizon=3)
    outer = folds.split_fold(FEW_ENTITIES, fold)
    inner = folds.split_outside_fold(FEW_ENTITIES, fold)
    cutoffs = FEW_ENTITIES.cutoff
    assert measure_min_distance(cutoffs[outer.train], cutoffs[outer.validation]) == 3
    assert measure_min_distance(cutoffs[inner.train], cutoffs[inner.validation]) == 3
    assert not ((inner.train | inner.validation) & ~outer.train).any()


def test_horizon_longer_than_period_leaves_no_rows():
    split = Folds.fit(FEW_ENTITIES, 4, None, horizon=500).split_outside_fold(FEW_ENTITIES, 0)
    assert not split.train.any()
    assert not split.validation.any()


def test_extended_folds_keep_known_entities_and_add_new_ones_to_their_groups():
    folds = Folds.fit(MANY_ENTITIES, 7, None, None)
    new_keys = make_keys([5, 25, 30], [40])
    extended = folds.extend_to(new_keys, np.array([0, 1, 1]))
    np.testing.assert_array_equal(extended.assign_rows(MANY_ENTITIES), folds.assign_rows(MANY_ENTITIES))
    assert extended.assign_rows(new_keys).tolist() == [100 % 7, 3, 3]


@pytest.mark.parametrize(("cutoffs", "expected"), [([250], [0]), (range(250, 258), [3, 3, 0, 0, 1, 1, 2, 2])])
def test_extended_time_folds_take_later_rows_in_turn(cutoffs, expected):
    later_keys = make_keys([10], list(cutoffs))
    folds = Folds.fit(FEW_ENTITIES, 4, None, None)
    extended = folds.extend_to(later_keys, None)
    assert extended.assign_rows(later_keys).tolist() == expected
    np.testing.assert_equal(extended.assign_rows(FEW_ENTITIES), folds.assign_rows(FEW_ENTITIES))


@pytest.mark.parametrize("keys", [MANY_ENTITIES, FEW_ENTITIES])
def test_folds_spec_round_trips(keys):
    folds = Folds.fit(keys, 4, None, None)
    np.testing.assert_equal(vars(Folds.from_spec(folds.to_spec())), vars(folds))


@pytest.mark.parametrize(
    ("step_count", "entity_count", "expected"), [(160, 40, 256), (160, 39, 10), (5, 1, 2), (10**6, 1, 256)]
)
def test_segments_are_shortened_only_for_few_entities(step_count, entity_count, expected):
    assert splitting.limit_segment_length(256, step_count, entity_count) == expected


def test_validation_segments_are_entire_entities_if_those_are_many():
    entity = np.repeat(np.arange(0, 80, 2), 2)
    is_validation = splitting.select_validation_segments(entity, np.tile([0, 1], 40), 40)
    assert entity[is_validation].tolist() == [2, 2, 18, 18, 34, 34, 50, 50, 66, 66]


def test_long_histories_hold_out_same_positions():
    position = np.tile(np.arange(10), 2)
    is_validation = splitting.select_validation_segments(np.repeat([0, 1], 10), position, 2)
    assert position[is_validation].tolist() == [1, 9, 1, 9]


@pytest.mark.parametrize(("segment_count", "expected_indices"), [(0, []), (1, []), (12, [1, 9])])
def test_short_histories_hold_out_every_eighth_segment_after_first(segment_count, expected_indices):
    entity, position = np.divmod(np.arange(segment_count), 3)
    assert np.flatnonzero(splitting.select_validation_segments(entity, position, 4)).tolist() == expected_indices


def test_entity_test_split_holds_out_fifth_of_groups():
    groups = np.arange(100) // 2
    split = splitting.split_test_rows(MANY_ENTITIES, "entity", groups, None, has_dates=True)
    test_groups = groups[MANY_ENTITIES.entity[split.test]]
    assert test_groups.tolist() == np.repeat(np.arange(0, 50, 5), 6).tolist()
    np.testing.assert_array_equal(split.train, ~split.test)
    np.testing.assert_array_equal(split.resampling_unit, test_groups // 5)


def test_time_test_split_holds_out_last_fifth_after_horizon():
    split = splitting.split_test_rows(FEW_ENTITIES, "time", None, 10, has_dates=False)
    np.testing.assert_array_equal(split.test, FEW_ENTITIES.cutoff >= 160)
    np.testing.assert_array_equal(split.train, FEW_ENTITIES.cutoff <= 150)
    np.testing.assert_array_equal(split.resampling_unit, (FEW_ENTITIES.cutoff[split.test] - 160) // 2)


@pytest.mark.parametrize(
    ("entity_count", "cutoff_count", "has_dates", "expected"),
    [(100, 50, False, "entity"), (100, 50, True, "time"), (100, 4, True, "entity"), (4, 50, False, "time")],
)
def test_automatic_test_split_type(entity_count, cutoff_count, has_dates, expected):
    keys = make_keys(range(entity_count), range(cutoff_count))
    assert splitting.split_test_rows(keys, "auto", None, None, has_dates).split_type == expected


@pytest.mark.parametrize(
    ("split_type", "message"), [("random", "split='random' must be"), ("time", "split='time' leaves 0 of X's 800 rows")]
)
def test_invalid_test_split_is_refused(split_type, message):
    with pytest.raises(InputError, match=message):
        splitting.split_test_rows(FEW_ENTITIES, split_type, None, 500, has_dates=False)
