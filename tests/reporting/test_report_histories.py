"""Reports on logs with several keys."""

import polars as pl
import pytest

import tabseq
from related_logs import make_related_rows, make_tables, wrap_tables
from synthetic_logs import create_model, wrap_log

TABLES = make_tables(0)
PAYMENTS = TABLES["payments"]
LOGS = wrap_tables(TABLES)
X, Y = make_related_rows(0)


def get_facts(report, name):
    return dict(report.tables["log"].filter(fact=name)["history", "value"].rows())


@pytest.fixture(scope="module")
def model():
    logs = {name: LOGS[name] for name in ("card", "shop", "reports")}
    training = tabseq.Training(folds=3, epochs=1)
    return create_model("SequenceClassifier", logs, training=training, model_params={"n_estimators": 20}).fit(X, Y)


def test_report_of_logs_keeps_different_keys_apart():
    shops = tabseq.Events(TABLES["reports"].select("shop", "t").drop_nulls(), entity="shop", time="t")
    report = tabseq.report({"cards": wrap_log(PAYMENTS), "shops": shops})
    assert get_facts(report, "entities") == {"cards": "50", "shops": str(shops.source["shop"].n_unique())}
    assert get_facts(report, "events") == {"cards": "900", "shops": str(len(shops.source))}


def test_report_of_logs_describes_each_key_of_one_table():
    report = tabseq.report(LOGS)
    pair_count = len(PAYMENTS.select("id", "shop").drop_nulls().unique())
    assert get_facts(report, "entities") == {"card": "50", "by_shop": "12", "friend": "50", "pair": str(pair_count)}
    assert report.tables["columns"].filter(column="card.shop")["role"].item() == "category"
    assert "History by_shop" in report.html


def test_report_of_logs_with_one_key_has_one_history():
    report = tabseq.report({name: wrap_log(table) for name, table in TABLES.items()})
    assert dict(report.tables["log"].rows())["entities"] == "50"


def test_report_of_model_describes_what_each_history_gives_to_rows(model):
    report = tabseq.report(model, X, Y, backtest=False)
    last_cutoffs = X.group_by("shop").agg(pl.max("cutoff"))
    shop_events = [
        table.join(last_cutoffs, on="shop").filter(pl.col("t") < pl.col("cutoff")) for table in TABLES.values()
    ]
    assert get_facts(report, "events")["by_shop"] == f"{sum(map(len, shop_events)):,}"
    probabilities = model.predict_proba(X)[:, 1]
    bins = report.tables["predictions"]
    assert bins["predicted"].dot(bins["rows"]) == pytest.approx(probabilities.sum())
    assert {"effects", "gates"} <= report.tables.keys()


def test_report_of_model_without_rows_describes_entire_logs(model):
    assert get_facts(tabseq.report(model), "entities") == {"card": "50", "by_shop": "12"}


@pytest.mark.parametrize(("column", "value", "history"), [("shop", None, "by_shop"), ("id", 99, "card")])
@pytest.mark.filterwarnings("ignore::tabseq.TabseqWarning")
def test_report_allows_history_without_events(model, column, value, history):
    report = tabseq.report(model, X.tail(5).with_columns(pl.lit(value, pl.Int64).alias(column)))
    assert get_facts(report, "events")[history] == "0"
    assert f"History {history}" in report.html
