"""`compare`, `tune` and `drift` on logs with several keys."""

import dataclasses

import polars as pl
import pytest

import tabseq
from related_logs import make_related_rows, make_tables, wrap_tables
from synthetic_logs import create_model
from tabseq.evaluation import drift as drift_module
from tabseq.evaluation.study_key import compute_study_key

TABLES = make_tables(0)
LOGS = wrap_tables(TABLES)
X, Y = make_related_rows(0, row_count=300)
SETTINGS = {"network": tabseq.Network(units=16, embedding=4), "training": tabseq.Training(folds=3, epochs=1)}
TWO_HISTORIES = {name: LOGS[name] for name in ("card", "shop", "reports")}


def test_compare_gives_related_histories_to_lag_trees_but_not_to_static_columns():
    comparison = tabseq.compare(
        TWO_HISTORIES, X.drop("friend"), Y, cutoff="cutoff", seeds=1, model_params={"n_estimators": 20}, **SETTINGS
    )
    scores = dict(comparison.table["model", "score"].rows())
    assert scores["static columns"] < 0.65
    assert min(scores["lag-feature trees"], scores["full model"]) > 0.75


def test_tune_scores_networks_that_read_related_histories():
    def compute_loss(logs):
        return tabseq.tune(create_model("SequenceClassifier", logs, **SETTINGS), X, Y, trials=1).loss

    other_reports = dataclasses.replace(LOGS["reports"], source=make_tables(1)["reports"])
    loss = compute_loss(TWO_HISTORIES)
    assert 0 < loss < 1
    assert compute_loss(TWO_HISTORIES | {"reports": other_reports}) != loss


def test_study_key_covers_related_events_and_keys_but_not_row_order():
    def compute_key(tables, X, y):
        model = create_model("SequenceClassifier", wrap_tables(tables))
        return compute_study_key(model, model.read_training_data(X, y, None), None)

    def list_changes(tables=TABLES, X=X, y=Y):
        return [name for name, digest in compute_key(tables, X, y).items() if digest != key[name]]

    key = compute_key(TABLES, X, Y)
    assert list_changes({name: table.reverse() for name, table in TABLES.items()}, X.reverse(), Y[::-1]) == []
    assert list_changes(TABLES | {"reports": TABLES["reports"].with_columns(pl.col("t") - 1)}) == ["events"]
    assert "X" in list_changes(X=X.with_columns(pl.col("friend").reverse()))


@pytest.fixture(scope="module")
def lag_model():
    rows = TABLES["payments"].select("id", "shop", friend="id", cutoff=99)
    return create_model("LagFeatures", LOGS).fit(rows)


def find_alarms(model, logs):
    return tabseq.drift(model, logs).filter("alarm")["history", "column", "aspect"].rows()


def test_drift_tests_each_column_of_a_table_once(lag_model):
    table = tabseq.drift(lag_model, {"card": TABLES["payments"], "reports": TABLES["reports"]})
    assert not table["alarm"].any()
    assert table.filter(aspect="gaps")["history"].to_list() == ["card", "by_shop"]
    expected_columns = {"card.amount", "card.kind", "card.shop", "shop.id", "reports.id", "log"}
    assert sorted(table.filter(aspect="values")["column"]) == sorted(expected_columns)


def test_drift_finds_change_in_each_table(lag_model):
    payments = TABLES["payments"].with_columns(pl.col("amount") * 5)
    assert find_alarms(lag_model, wrap_tables(TABLES | {"payments": payments})) == [("card", "card.amount", "values")]
    reports = TABLES["reports"].with_columns(pl.col("id") + 1000)
    assert ("by_shop", "reports.id", "unseen levels") in find_alarms(
        lag_model, wrap_tables(TABLES | {"reports": reports})
    )


def test_drift_tests_key_that_is_given_another_table(lag_model):
    friend = dataclasses.replace(LOGS["friend"], source=TABLES["payments"].with_columns(pl.col("amount") * 5))
    assert find_alarms(lag_model, LOGS | {"friend": friend}) == [("friend", "friend.amount", "values")]


def test_drift_divides_false_alarm_rate_among_all_histories(lag_model, monkeypatch):
    significance_levels = []

    def record_levels(test, reference, current):
        significance_levels.extend([test.significance_level] * len(reference.fractions))
        return reference.fractions < 0

    monkeypatch.setattr(drift_module.DriftTest, "find_alarms", record_levels)
    tabseq.drift(lag_model, LOGS)
    assert sum(significance_levels) == pytest.approx(drift_module.FALSE_ALARM_RATE)


def test_drift_names_missing_log(lag_model):
    with pytest.raises(tabseq.InputError, match=r"fitted on the logs .*'reports'"):
        tabseq.drift(lag_model, {"card": TABLES["payments"]})
