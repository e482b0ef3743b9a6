"""The backtest, the drivers and the reasons in a report, and the commands that run a backtest."""

import shlex

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import tabseq
from related_logs import make_related_rows, make_tables
from synthetic_logs import create_model, make_log, make_rows, wrap_log
from tabseq import cli
from tabseq.reporting import prediction_sections

pytestmark = pytest.mark.filterwarnings("ignore::tabseq.TabseqWarning")  # `size` determines the labels

LOG = make_log(0)
X, _ = make_rows(0)
Y = np.where(X["size"] > 0, "churn", "active")
QUICK_SETTINGS = {"network": None, "model_params": {"n_estimators": 10}, "training": tabseq.Training(folds=3)}


@pytest.fixture(scope="module")
def model():
    return create_model("SequenceClassifier", wrap_log(LOG), horizon=1, **QUICK_SETTINGS).fit(X, Y)


@pytest.fixture(scope="module")
def backtest(model):
    return tabseq.run_backtest(model, X, Y, period_count=1)


@pytest.mark.parametrize(
    ("has_new_rows", "argument", "expected_run_count"),
    [(False, None, 1), (False, False, 0), (True, None, 0), (True, True, 1)],
)
def test_backtest_runs_by_default_on_training_rows(
    model, backtest, monkeypatch, has_new_rows, argument, expected_run_count
):
    runs = []
    monkeypatch.setattr(prediction_sections, "run_backtest", lambda *arguments: runs.append(arguments) or backtest)
    report = tabseq.report(model, X.with_columns(pl.col("cutoff") + 0.5 * has_new_rows), Y, backtest=argument)
    assert len(runs) == expected_run_count
    assert report.backtest is (backtest if runs else None)
    assert report.tables["lift"]["lift"][0] > 1.5


def test_given_backtest_is_not_fitted_again(model, backtest, monkeypatch):
    monkeypatch.setattr(tabseq.SequenceClassifier, "fit", lambda *_, **__: pytest.fail("the report fitted a model"))
    assert tabseq.report(model, X, Y, backtest=backtest).tables["backtest"].equals(backtest.table)
    assert tabseq.report(model, backtest=backtest).tables["lift"].equals(backtest.lift)


def test_rows_of_one_cutoff_get_reason_for_missing_backtest(model):
    is_selected = (X["cutoff"] == X["cutoff"][0]).to_numpy()
    assert "same cutoff" in tabseq.report(model, X.filter(is_selected), Y[is_selected]).captions.backtest_absence
    with pytest.raises(tabseq.InputError, match="same cutoff"):
        tabseq.report(model, X.filter(is_selected), Y[is_selected], backtest=True)


@pytest.mark.parametrize(("argument", "message"), [(True, "needs both X and y"), (4, "backtest has type int")])
def test_invalid_backtest_argument_is_refused(model, argument, message):
    with pytest.raises(tabseq.InputError, match=message):
        tabseq.report(model, X, backtest=argument)


def test_drivers_and_reasons_are_those_of_model(model):
    report = tabseq.report(model, X.to_pandas(), show=7)
    driver, _, raises, lowers = report.tables["drivers"].row(0)
    assert driver == "size"
    assert float(raises) > 0 > float(lowers)
    assert report.tables["importances"].row(0) == ("size", model.feature_importances_.max())
    shown_row = X.filter(id=7).top_k(1, by="cutoff")
    expected_reasons = model.explain_predictions(shown_row, top_k=6)
    assert report.tables["reasons"]["description"].equals(expected_reasons["description"])
    assert (
        report.captions.prediction == f"a probability of {model.predict_proba(shown_row)[0, 1]:.0%} for class 'churn'"
    )


def test_drivers_of_several_classes_name_their_class():
    y = np.digitize(X["size"], [-0.5, 0.5])
    model = create_model("SequenceClassifier", wrap_log(LOG), **QUICK_SETTINGS).fit(X, y)
    driver = tabseq.report(model, X).tables["drivers"].row(0, named=True)
    assert driver["driver"] == "size"
    assert np.digitize(float(driver["raises"]), [-0.5, 0.5]) == driver["class"]


def test_backtest_command_refits_saved_model_of_several_keys(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    make_tables(0)["payments"].write_parquet("payments.parquet")
    rows, y = make_related_rows(0)
    rows.with_columns(y=y).write_parquet("rows.parquet")
    payments = wrap_log("payments.parquet")
    logs = {"card": payments, "shop": payments.key_by("shop")}
    create_model("SequenceClassifier", logs, horizon=1, **QUICK_SETTINGS).fit(rows, y).save("model")
    command = "backtest payments.parquet --load model --rows rows.parquet --label y --period-count 1 -o scored.parquet"
    cli.app(shlex.split(command), standalone_mode=False)
    scored = pl.read_parquet("scored.parquet")
    assert scored["id", "shop", "cutoff"].equals(rows[scored["row_index"], ["id", "shop", "cutoff"]])
    assert f"{roc_auc_score(y[scored['row_index']], scored['probability_1']):#.4g}" in capsys.readouterr().out
