"""`explain_predictions` and `feature_importances_`, for every type of member."""

import copy
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import RidgeClassifier
from sklearn.tree import DecisionTreeRegressor

import tabseq
from related_logs import make_related_rows, make_tables, wrap_tables
from synthetic_logs import compute_lags, create_model, make_log, make_rows, wrap_log
from tabseq.attribution import blend
from tabseq.attribution.training_sample import TrainingSample
from tabseq.sequences import recurrence

pytestmark = pytest.mark.filterwarnings("ignore:The history before the cutoffs is sparse")

FORMAT_2_DIRECTORY = Path(__file__).parents[1] / "formats" / "2"
LOG = make_log(0)
X, Y = make_rows(0)
MULTICLASS_Y = np.array(["low", "middle", "high"])[Y + (X["size"] > 1).to_numpy()]
COUNTS = np.random.default_rng(0).poisson(np.exp(X["size"].to_numpy() / 2 + X["cutoff"].to_numpy() / 20))


def fit_model(class_name, y, events=None, rows=X, **arguments):
    arguments = {"training": tabseq.Training(folds=2, epochs=2), "split": "entity"} | arguments
    if isinstance(arguments.get("model", ""), str):
        arguments["model_params"] = {"n_estimators": 10}
    return create_model(class_name, events or wrap_log(LOG), **arguments).fit(rows, y), rows


def fit_anchored_model(**arguments):
    """Each entity's amount is a random walk, and the label is its next value."""
    rng = np.random.default_rng(0)
    amounts = rng.uniform(20, 200, (30, 1)) + rng.normal(size=(30, 40)).cumsum(1)
    log = pl.DataFrame({"id": np.arange(30).repeat(40), "t": np.tile(np.arange(40), 30), "amount": amounts.ravel()})
    labelled = log.filter(pl.col("t") % 4 == 3)
    rows = labelled.select("id", cutoff="t")
    return fit_model("SequenceRegressor", labelled["amount"], wrap_log(log), rows, **arguments)


def fit_bag_model():
    """An entity's label is the half of 60 products that it prefers."""
    rng = np.random.default_rng(0)
    ids = rng.integers(150, size=2000)
    is_preferred = rng.random(len(ids)) < 0.8
    products = rng.integers(30, size=len(ids)) + 30 * ((ids % 2) == is_preferred)
    log = pl.DataFrame({"id": ids, "t": rng.integers(40, size=len(ids)), "product": [f"p{i}" for i in products]})
    rows = pl.DataFrame({"id": np.arange(150).repeat(2), "cutoff": np.tile([20, 40], 150)})
    return fit_model("SequenceClassifier", rows["id"] % 2, wrap_log(log), rows)


def fit_related_model():
    """Its probe reads each history's vector."""
    rows, y = make_related_rows(0)
    logs = wrap_tables(make_tables(0))
    del logs["pair"]
    encoder = create_model("SequenceEncoder", logs, training=tabseq.Training(epochs=1)).fit(rows)
    return fit_model("SequenceClassifier", y, logs, rows, pretrained=encoder)


def load_format_2_model():
    model = tabseq.load(FORMAT_2_DIRECTORY / "SequenceClassifier.tabseq", events=FORMAT_2_DIRECTORY / "log.parquet")
    return model, pl.read_parquet(FORMAT_2_DIRECTORY / "rows.parquet")


def fit_count_model(**arguments):
    return fit_model("SequenceRegressor", COUNTS, network=None, **arguments)


MODELS = {
    "binary": lambda: fit_model("SequenceClassifier", Y),
    "multiclass xgboost": lambda: fit_model("SequenceClassifier", MULTICLASS_Y, model="xgboost"),
    "multiclass scikit-learn": lambda: fit_model("SequenceClassifier", MULTICLASS_Y, model=RidgeClassifier(), width=12),
    "scikit-learn tree": lambda: fit_count_model(model=DecisionTreeRegressor(max_depth=4)),
    "absolute": lambda: fit_count_model(loss="absolute"),
    "quantile": lambda: fit_count_model(loss="quantile", quantile=0.8),
    "tweedie": lambda: fit_count_model(loss="tweedie"),
    "later bias": lambda: fit_count_model(split="time"),
    "anchor": fit_anchored_model,
    "poisson anchor": lambda: fit_anchored_model(loss="poisson"),
    "bag": fit_bag_model,
    "several histories with probe": fit_related_model,
    "format 2": load_format_2_model,
}


@cache
def get_model(name):
    """The fitted model, and its training rows. Barely trained networks would add almost nothing to its scores."""
    model, rows = MODELS[name]()
    generator = torch.Generator().manual_seed(0)
    for network in model.fold_ensemble_.networks if model.fold_ensemble_ else []:
        for head in (network.sequence_head, network.lag_head):
            torch.nn.init.normal_(head.output_layer.weight, std=0.3, generator=generator)
    return model, rows


def draw_rows(rows, seed):
    """Training rows, later rows, and rows whose histories are empty."""
    sample = rows.sample(12, seed=seed)
    shifts = np.repeat([0, 0, 0, 45, 45, -100], 2)
    return sample.with_columns(cutoff=sample["cutoff"] + pl.Series(shifts))


def convert_to_predictions(model, raw_scores):
    if hasattr(model, "predict_proba"):
        return model.convert_to_probabilities(raw_scores)
    return np.exp(raw_scores[:, 0]) if model.loss in ("poisson", "tweedie") else raw_scores[:, 0]


def sum_by_row(table):
    """As (row, output)."""
    keys = table.select("row_index", "^class$").columns
    sums = table.group_by(keys).agg(pl.col("contribution").sum()).sort(keys)
    return sums["contribution"].to_numpy().reshape(table["row_index"].n_unique(), -1)


def test_models_have_the_members_that_they_test():
    assert get_model("later bias")[0].ensemble_.blend.later_bias.any()
    assert get_model("bag")[0].bag_model_ and get_model("several histories with probe")[0].probe_
    for name in ("anchor", "poisson anchor"):
        model, _ = get_model(name)
        assert all(len(anchor.columns) for anchor in model.ensemble_.anchors + model.fold_ensemble_.anchors)


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=2, phases=[Phase.generate])
@given(seed=st.integers(0, 1000))
def test_contributions_sum_to_raw_prediction_with_one_intercept_for_each_fold(name, seed):
    model, training_rows = get_model(name)
    rows = draw_rows(training_rows, seed)
    table = model.explain_predictions(rows, group_features=bool(seed % 2))
    expected = getattr(model, "predict_proba", model.predict)(rows)
    np.testing.assert_allclose(convert_to_predictions(model, sum_by_row(table)), expected, rtol=1e-5, atol=1e-6)

    # The intercept is the remainder, so it would vary if any member's contributions were incomplete.
    folds = model.ensemble_.folds
    sorted_rows = (
        model.create_reader().read_dataset(model.events, rows, "cutoff", model.create_related_recurrences()).rows
    )
    fold_keys = sorted_rows.restore_order(2 * folds.assign_rows(sorted_rows) + (sorted_rows.cutoff > folds.last_cutoff))
    intercepts = sum_by_row(table.filter(feature="intercept"))
    tolerance = 1e-4 * table.filter(pl.col("feature") != "intercept")["contribution"].abs().max()
    for key in np.unique(fold_keys):
        assert np.ptp(intercepts[fold_keys == key], axis=0).max() < tolerance


@pytest.mark.parametrize("name", ["binary", "multiclass scikit-learn", "bag", "several histories with probe"])
def test_row_gets_same_reasons_alone_as_in_batch(name):
    model, rows = get_model(name)
    rows = rows.head(40)
    batch = model.explain_predictions(rows, top_k=5).filter(row_index=7)
    alone = model.explain_predictions(rows[7:8], top_k=5)
    assert_frame_equal(alone.drop("row_index"), batch.drop("row_index"), abs_tol=1e-5)


def test_reasons_do_not_depend_on_chunks_or_batches(monkeypatch):
    model, rows = get_model("bag")
    rows = rows.head(12)
    expected = model.explain_predictions(rows, top_k=5)
    monkeypatch.setattr(recurrence, "MAX_CHUNK_STEPS", 17)
    monkeypatch.setattr(blend, "MAX_BATCH_ROWS", 1)
    assert_frame_equal(model.explain_predictions(rows, top_k=5), expected, abs_tol=1e-5)


def test_top_k_is_largest_lines_of_full_table_for_predicted_class():
    model, rows = get_model("multiclass xgboost")
    rows = rows.head(10)
    predicted = pl.DataFrame({"row_index": range(10), "class": model.predict(rows).tolist()})
    lines = model.explain_predictions(rows).filter(pl.col("feature") != "intercept")
    lines = lines.join(predicted, on=predicted.columns, how="semi").sort("row_index", -pl.col("contribution").abs())
    expected = lines.group_by("row_index", maintain_order=True).head(3)
    assert_frame_equal(model.explain_predictions(rows, top_k=3), expected)


def test_grouping_merges_near_copies_and_keeps_their_sum():
    model, rows = get_model("binary")
    row = rows.head(1).with_columns(cutoff=40)
    is_count = pl.col("feature").str.contains(r"^(lag_count$|lag_events_(sum|count|steps)_|sequence_timing)")
    copies = model.explain_predictions(row, group_features=False).filter(is_count)
    merged = model.explain_predictions(row).filter(is_count)
    assert len(copies) > 3
    assert merged["contribution"].to_list() == pytest.approx([copies["contribution"].sum()])
    assert merged["description"][0] in copies["description"]


def test_empty_history_is_one_reason():
    model, rows = get_model("binary")
    table = model.explain_predictions(rows.head(1).with_columns(cutoff=-5))
    assert set(table["feature"]) <= {"intercept", "size", "kind", "kind_target_mean", "lag_count"}
    assert "events in the full history: 0 (no earlier events)" in table["description"]


def test_bag_reasons_name_categories_with_their_counts():
    model, rows = get_model("bag")
    terms = model.explain_predictions(rows[1:2], group_features=False).filter(pl.col("feature").str.starts_with("bag_"))
    counts = model.events.source.filter(id=0)["product"].value_counts()
    expected = {f"events with product = {name} in the full history: {count}" for name, count in counts.iter_rows()}
    assert len(terms) and set(terms["description"]) <= expected


def test_network_state_is_traced_only_to_columns_that_networks_read():
    def list_sequence_features(model):
        features = model.explain_predictions(X.head(20), group_features=False)["feature"]
        return set(features.filter(features.str.starts_with("sequence_")))

    model = copy.deepcopy(get_model("binary")[0])
    model._training_sample = TrainingSample(None)  # its means are those of the original networks
    assert list_sequence_features(model) == {"sequence_amount", "sequence_level", "sequence_kind", "sequence_timing"}
    is_amount = np.strings.startswith(model.get_only_history().schema.value_names * 2, "amount")  # values, and masks
    for network in model.fold_ensemble_.networks:
        network.backbone.rnn.top_cell.input_weight.data[np.flatnonzero(is_amount)] = 0
    assert list_sequence_features(model) == {"sequence_level", "sequence_kind", "sequence_timing"}


def test_main_reason_and_importance_name_the_feature_that_determines_the_label():
    levels = compute_lags(LOG, X)["lag_level_last"]
    model, _ = fit_model("SequenceRegressor", levels.sign(), network=None)
    reasons = model.explain_predictions(X, top_k=1).filter(pl.col("feature").str.contains("lag_level.*_last"))
    assert len(reasons) > len(X) / 2
    reasons = reasons.filter(feature="lag_level_last")
    np.testing.assert_allclose(reasons["value"], levels[reasons["row_index"]])
    assert model.feature_importance_names_[model.feature_importances_.argmax()] == "history of level"


def test_importances_start_with_columns_of_x_and_survive_saving(tmp_path):
    model, rows = fit_model("SequenceRegressor", X["size"] + Y)
    importances = dict(zip(model.feature_importance_names_, model.feature_importances_, strict=True))
    assert list(importances)[: model.n_features_in_] == X.columns
    assert importances["id"] == 0 and max(importances, key=importances.get) == "size"
    assert sum(importances.values()) == pytest.approx(1)
    model.save(tmp_path / "model.tabseq")
    loaded = tabseq.load(tmp_path / "model.tabseq", events=LOG)
    np.testing.assert_array_equal(loaded.feature_importances_, model.feature_importances_)
    assert_frame_equal(loaded.explain_predictions(rows.head(3)), model.explain_predictions(rows.head(3)))


def test_importances_are_absent_before_fit_and_in_format_2():
    unfitted = create_model("SequenceClassifier", wrap_log(LOG))
    assert not hasattr(unfitted, "feature_importances_")
    assert not hasattr(get_model("format 2")[0], "feature_importances_")
    with pytest.raises(NotFittedError):
        unfitted.explain_predictions(X)


@pytest.mark.parametrize(("convert", "frame_type"), [("to_pandas", pd.DataFrame), ("to_arrow", pa.Table)])
def test_table_has_frame_type_of_x(convert, frame_type):
    model, rows = get_model("absolute")
    assert isinstance(model.explain_predictions(getattr(rows.head(2), convert)(), top_k=1), frame_type)


def test_no_rows_give_empty_table():
    table = get_model("binary")[0].explain_predictions(X.clear())
    assert table.shape == (0, 5)
    assert table.columns == ["row_index", "feature", "value", "contribution", "description"]


@pytest.mark.parametrize("top_k", [0, -1, 1.5, True, "3"])
def test_invalid_top_k_is_refused(top_k):
    with pytest.raises(tabseq.InputError, match="top_k="):
        get_model("absolute")[0].explain_predictions(X, top_k)
