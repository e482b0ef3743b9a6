"""Which folds and validation rows a supervised fit chooses."""

import datetime as dt

import numpy as np
import polars as pl
import pytest

import tabseq
from tabseq.validation.planning import plan_validation

ENTITY_COUNT = 200
WEEK_COUNT = 20
ENTITY = np.tile(np.arange(ENTITY_COUNT), WEEK_COUNT)
WEEK = np.repeat(np.arange(WEEK_COUNT), ENTITY_COUNT)
NOISE = np.random.default_rng(0).normal(size=len(WEEK))
SHOP = np.random.default_rng(1).integers(10, size=len(WEEK))
LABELS = {
    "stationary": NOISE,
    "trend": NOISE + WEEK / 5,
    "weekly level": NOISE + np.random.default_rng(2).normal(size=WEEK_COUNT)[WEEK],
    "temporary shop effect": NOISE + 3 * (WEEK // 2 == SHOP),
    "lasting shop effect": 1.0 * (SHOP == 0),
    "fixed by entity": np.random.default_rng(3).normal(size=ENTITY_COUNT)[ENTITY],
}


def make_plan(y, split="auto", groups=None, horizon=None, row_mask=None, has_dates=False):
    log = pl.DataFrame({"id": ENTITY, "t": WEEK, "amount": NOISE[::-1]})
    if has_dates:
        log = log.with_columns(t=dt.datetime(2025, 1, 6, 12) + pl.duration(weeks="t"))
    X = log.select("id", cutoff="t", shop=pl.Series(SHOP).cast(pl.String))
    if row_mask is not None:
        X = X.filter(row_mask)
        y = y[row_mask]
    model = tabseq.SequenceRegressor(tabseq.Events(log, entity="id", time="t"), cutoff="cutoff")
    data = model.read_training_data(X, y, None)
    return plan_validation(data, split, 5, data.rows.read_entity_groups(groups), horizon), data.rows


@pytest.mark.parametrize(
    ("label_name", "fold_type", "has_temporary_level", "separates_entities"),
    [
        ("stationary", "entity", False, False),
        ("trend", "entity", False, False),
        ("weekly level", "time", True, False),
        ("temporary shop effect", "time", False, False),
        ("lasting shop effect", "entity", False, False),
        ("fixed by entity", "entity", False, True),
    ],
)
def test_labels_decide_what_folds_separate(label_name, fold_type, has_temporary_level, separates_entities):
    plan, _ = make_plan(LABELS[label_name], horizon=1)
    assert plan.split_type == "time"
    assert plan.folds.split_type == fold_type
    assert plan.has_temporary_level == has_temporary_level
    assert (plan.entity_parts is not None) == separates_entities


@pytest.mark.parametrize(("lasting_scale", "expected"), [(0, ("shop",)), (1, ())])
def test_column_is_left_out_unless_its_effect_also_lasts(lasting_scale, expected):
    plan, _ = make_plan(LABELS["temporary shop effect"] + lasting_scale * (SHOP % 2))
    assert plan.misleading_columns == expected


def test_validation_separates_entities_if_horizon_is_estimated():
    plan, rows = make_plan(NOISE)
    splits = plan.list_validation_splits(rows, np.ones(len(rows)))
    assert np.array_equal(np.sum([split.validation for split in splits], 0), rows.cutoff >= 16)
    assert not any(np.intersect1d(rows.entity[s.train], rows.entity[s.validation]).size for s in splits)


@pytest.mark.parametrize("split", ["entity", "time"])
def test_stated_split_applies_to_folds_and_validation(split):
    plan, _ = make_plan(LABELS["weekly level"], split)
    assert plan.split_type == split
    assert plan.folds.split_type == split


@pytest.mark.parametrize("label_name", ["stationary", "weekly level", "fixed by entity"])
@pytest.mark.parametrize("horizon", [0, 2])
def test_every_validation_row_is_a_horizon_after_its_training_rows(label_name, horizon):
    plan, rows = make_plan(LABELS[label_name], horizon=horizon)
    for split in [*plan.list_validation_splits(rows, np.ones(len(rows))), *plan.list_inner_splits(rows)]:
        assert rows.cutoff[split.validation].min() - rows.cutoff[split.train].max() >= max(horizon, 1)


@pytest.mark.parametrize("split", ["auto", "time"])
def test_groups_stay_apart_in_split_by_time(split):
    plan, rows = make_plan(LABELS["weekly level"], split, groups=ENTITY // 4)
    row_groups = (ENTITY // 4)[rows.position]
    weights = np.ones(len(rows))
    assert plan.split_type == "time"
    for held_out in [*plan.list_fold_splits(rows, weights), *plan.list_validation_splits(rows, weights)]:
        assert held_out.validation.any()
        assert not np.intersect1d(row_groups[held_out.train], row_groups[held_out.validation]).size


@pytest.mark.parametrize(("has_dates", "expected"), [(False, "entity"), (True, "time")])
def test_numbers_that_count_each_lifetime_are_not_periods(has_dates, expected):
    is_alive = WEEK <= 5 + ENTITY % 15
    plan, _ = make_plan(NOISE, row_mask=is_alive, has_dates=has_dates)
    assert plan.split_type == expected


@pytest.mark.parametrize("arguments", [{"row_mask": WEEK == 9}, {"horizon": 18}])
def test_rows_without_earlier_labels_are_split_by_entity(arguments):
    assert make_plan(NOISE, **arguments)[0].split_type == "entity"
    with pytest.raises(tabseq.InputError, match=r"split='time' (needs rows with different cutoffs|leaves 0 of)"):
        make_plan(NOISE, "time", **arguments)


def test_unknown_split_is_refused():
    with pytest.raises(tabseq.InputError, match="split='random' must be 'auto', 'entity' or 'time'"):
        make_plan(NOISE, "random")
