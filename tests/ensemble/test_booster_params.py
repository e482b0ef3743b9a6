"""`model_params=`, and the defaults that make XGBoost behave like LightGBM."""

import numpy as np
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

import tabseq
from synthetic_logs import create_model, wrap_log
from tabseq.ensemble import table
from tabseq.ensemble.booster_params import ROUND_COUNT, BoostingSchedule
from tabseq.ensemble.learners import BOOSTERS

ENTITY_COUNT = 900
TRAIN_COUNT = 700
SIGNAL, NOISE = np.random.default_rng(0).normal(size=(2, ENTITY_COUNT))
Y = np.abs(SIGNAL) + 0.3 * NOISE  # not linear, so that no anchor predicts it
LOG = pl.DataFrame({"id": np.arange(ENTITY_COUNT), "t": 1, "signal": SIGNAL})
X = pl.DataFrame({"id": np.arange(ENTITY_COUNT), "cutoff": 5})

each_booster = pytest.mark.parametrize("booster", BOOSTERS)


def create_trees(booster, model_params, class_name="SequenceRegressor", **arguments):
    arguments = {"model": booster, "model_params": model_params, "network": None} | arguments
    return create_model(class_name, wrap_log(LOG), **arguments)


def list_leaf_counts(model):
    """For each booster, the number of leaves in each of its trees."""
    members = [member for members in model.ensemble_.members for member in members]
    if model.model == "xgboost":
        return [[tree.count("leaf=") for tree in member.booster.get_dump()] for member in members]
    return [[tree["num_leaves"] for tree in member.booster.dump_model()["tree_info"]] for member in members]


@pytest.mark.parametrize(
    ("booster", "model_params"),
    [
        ("lightgbm", {"num_iterations": 7, "num_leaves": 2}),
        ("lightgbm", {"n_estimators": np.int64(7), "max_leaf_nodes": 2, "max_depth": None}),
        ("lightgbm", {"num_trees": 7, "max_depth": 1, "boosting_type": "goss", "force_row_wise": True}),
        ("xgboost", {"n_estimators": 7, "max_leaves": 2, "max_bin": 8}),
        ("xgboost", {"num_boost_round": 7, "max_depth": 1}),
    ],
)
def test_any_alias_sets_exact_tree_count_and_size(booster, model_params):
    leaf_counts = np.array(list_leaf_counts(create_trees(booster, model_params).fit(X, Y)))
    assert leaf_counts.shape == (6, 7)
    assert leaf_counts.max() == 2


@pytest.mark.parametrize(
    ("booster", "model_params"),
    [
        ("lightgbm", {"reg_lambda": 1e12}),
        ("lightgbm", {"min_child_samples": 10_000}),
        ("lightgbm", {"shrinkage_rate": 1e-12}),
        ("xgboost", {"lambda": 1e12}),
        ("xgboost", {"eta": 1e-12}),
    ],
)
def test_alias_replaces_default_that_has_another_name(booster, model_params):
    model = create_trees(booster, {"n_estimators": 5} | model_params).fit(X, Y)
    assert abs(model.validation_scores_["members"][booster] / model.validation_scores_["constant"] - 1) < 0.01


@each_booster
def test_max_depth_lifts_default_leaf_limit(booster):
    model = create_trees(booster, {"n_estimators": 2, "max_depth": 5}).fit(X, Y)
    assert 10 < np.max(list_leaf_counts(model)) <= 32


def test_tree_count_holds_for_final_boosters_of_time_split():
    model = create_trees("lightgbm", {"n_estimators": 7}, split="time")
    model.fit(X.with_columns(cutoff=5 + pl.col("id") % 10), Y)
    assert {len(counts) for counts in list_leaf_counts(model)} == {7}


@each_booster
def test_tree_count_is_a_limit_with_early_stopping(booster):
    model_params = {"n_estimators": 300, "learning_rate": 0.5, "early_stopping_rounds": 5}
    assert max(map(len, list_leaf_counts(create_trees(booster, model_params).fit(X, Y)))) < 30
    model_params |= {"n_estimators": 12, "learning_rate": 0.05}
    assert max(map(len, list_leaf_counts(create_trees(booster, model_params).fit(X, Y)))) == 12


def test_early_stopping_rounds_decide_how_long_boosters_continue(monkeypatch):
    round_counts = []
    trainer_class = BOOSTERS["lightgbm"]
    create_member = trainer_class.create_member

    def record_round_count(trainer, stage_count, budget):
        round_counts.append(trainer.round_count)
        return create_member(trainer, stage_count, budget)

    monkeypatch.setattr(trainer_class, "create_member", record_round_count)
    create_trees("lightgbm", {"learning_rate": 0.5, "n_iter_no_change": 150}).fit(X, Y)
    assert 150 < max(round_counts) < 250


def test_schedule_follows_learning_rate():
    assert BoostingSchedule.from_params({"learning_rate": 0.005}) == BoostingSchedule(15_000, rounds_per_stage=50)
    assert BoostingSchedule.from_params({"early_stopping_round": 0}) == BoostingSchedule(100, stops_early=False)


@each_booster
def test_supported_names_are_known_to_library(booster):
    names = set(BOOSTERS[booster].param_names.supported_names)
    if booster == "lightgbm":
        assert names <= set(BOOSTERS[booster].param_names.main_names.values())
        return
    member = create_trees(booster, {"n_estimators": 1}).fit(X, Y).ensemble_.members[0][0]
    config = member.booster.save_config()
    assert {name for name in names if f'"{name}"' not in config} <= {ROUND_COUNT, "early_stopping_round", "verbosity"}


@pytest.mark.parametrize(
    ("booster", "model_params", "message"),
    [
        ("lightgbm", {"num_leafs": 4}, "'num_leafs'.*LightGBM. Did you mean 'num_lea"),
        ("xgboost", {"num_leaves": 4}, "'num_leaves'.*XGBoost"),
        ("lightgbm", {"application": "huber"}, "'application'.*loss="),
        ("xgboost", {"objective": "reg:gamma"}, "'objective'.*loss="),
        ("xgboost", {"scale_pos_weight": 9}, "class_weight="),
        ("lightgbm", {"mc": [1, 0]}, "column positions"),
        ("xgboost", {"monotone_constraints": "(1,0)"}, "column positions"),
        ("lightgbm", {"eta": 0.1, "learning_rate": 0.2}, "0.2, and 0.1 for an alias"),
        ("lightgbm", {"n_estimators": 0}, "0 for the number of trees"),
        ("lightgbm", {"learning_rate": "fast"}, "learning rate of 'fast'"),
        ("lightgbm", {"boosting": "dart"}, "must be 'gbdt' or 'goss'"),
        ("lightgbm", {"num_leaves": 1}, "LightGBM refuses.*num_leaves"),
        ("xgboost", {"subsample": 2}, "XGBoost refuses.*subsample"),
        ("xgboost", {"tree_method": "exact"}, "XGBoost refuses"),
        ("lightgbm", "num_leaves=4", "must be a dict"),
        (Ridge(), {"alpha": 2}, r"Set them on model=Ridge\(\)"),
    ],
)
def test_invalid_model_params_are_refused(booster, model_params, message):
    with pytest.raises(tabseq.InputError, match=message):
        create_trees(booster, model_params).fit(X, Y)


def test_model_params_survive_clone_and_save(tmp_path):
    model_params = {"n_estimators": 3, "subsample": np.float32(0.5)}
    model = clone(create_trees("lightgbm", None).set_params(model_params=model_params)).fit(X, Y)
    model.save(tmp_path / "model")
    loaded_model = tabseq.load(tmp_path / "model", LOG)
    assert model.model_params == loaded_model.model_params == model_params
    np.testing.assert_array_equal(clone(loaded_model).fit(X, Y).predict(X), model.predict(X))


@each_booster
def test_fit_prints_nothing(booster, capfd):
    create_trees(booster, {"min_child_weight": 100, "n_estimators": 10}).fit(X, Y)
    assert capfd.readouterr() == ("", "")


@each_booster
@pytest.mark.parametrize("negative_weight", [200, 1e-3])
def test_extreme_weights_do_not_block_splits(booster, negative_weight):
    y = SIGNAL + 0.2 * NOISE > 1.5
    model = create_trees(booster, {"n_estimators": 20}, "SequenceClassifier")
    model.fit(X[:TRAIN_COUNT], y[:TRAIN_COUNT], np.where(y[:TRAIN_COUNT], 1, negative_weight))
    assert roc_auc_score(y[TRAIN_COUNT:], model.predict_proba(X[TRAIN_COUNT:])[:, 1]) > 0.95


def test_xgboost_splits_on_sets_of_categories(monkeypatch, tmp_path):
    monkeypatch.setattr(table, "MIN_ROWS_PER_CATEGORY", 10)
    shops = np.arange(ENTITY_COUNT) % 12
    y = np.where(shops % 2, 1, -1) * np.sign(SIGNAL) + 0.1 * NOISE  # no shop's mean label differs
    rows = X.with_columns(shop=pl.Series([f"s{shop}" for shop in shops]))
    model = create_trees("xgboost", {"n_estimators": 30, "eta": 0.4, "max_leaves": 8})
    model.fit(rows[:TRAIN_COUNT], y[:TRAIN_COUNT]).save(tmp_path / "model")
    loaded_model = tabseq.load(tmp_path / "model", LOG)
    assert loaded_model.score(rows[TRAIN_COUNT:], y[TRAIN_COUNT:]) > 0.9
    assert np.isfinite(loaded_model.predict(rows[:2].with_columns(shop=pl.Series(["new", None])))).all()

    member = loaded_model.ensemble_.members[-1][0]
    assert any("f0:{" in tree and "," in tree.split("f0:{")[1].split("}")[0] for tree in member.booster.get_dump())
    importances = dict(tabseq.report(loaded_model, rows).tables["shap"].rows())
    assert importances["shop"] > 0.2
