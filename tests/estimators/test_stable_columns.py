"""`half_lives=` and `features=` keep the columns of lag features from changing between fits."""

import datetime as dt
import functools
import re

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.base import clone
from typer.testing import CliRunner

import tabseq
from related_logs import make_related_rows, make_tables, wrap_tables
from synthetic_logs import create_model, make_log, make_rows, wrap_log
from tabseq.cli import app

pytestmark = pytest.mark.filterwarnings("ignore::tabseq.SparseLogWarning")

LOG = make_log(0)
X, Y = make_rows(0)
# It has a slower pace, another column and a new category, and lacks the most frequent one.
NEW_LOG = make_log(1).with_columns(pl.col("t") * 5, pl.col("kind").replace("k2", "new"), extra=1.5)
NEW_ROWS = X.with_columns(pl.col("cutoff") * 5)


@functools.cache
def fit_template(**arguments):
    return create_model("LagFeatures", wrap_log(LOG), **arguments).fit(X, Y)


def list_half_life_names(names):
    return [match[1] for name in names if (match := re.fullmatch(r"(?:lag_)?amount_mean_([^_]+)", name))]


def assert_refit_equals_template(template, events, rows, y=None):
    """Returns the refitted transformer. A fit without `features` must give other columns."""
    assert create_model("LagFeatures", events).fit(rows).list_feature_names() != template.list_feature_names()
    refitted = clone(create_model("LagFeatures", events, features=template))
    expected = tabseq.LagFeatures.from_spec(template.to_spec()).set_params(events=events).transform(rows)
    assert_frame_equal(refitted.fit_transform(rows, y), expected, check_exact=True)
    return refitted


def test_half_lives_set_names_and_decay():
    log = pl.DataFrame({"id": 1, "t": [dt.datetime(2025, 1, 1, 6)], "amount": 8.0})
    rows = pl.DataFrame({"id": [1], "cutoff": dt.datetime(2025, 1, 15, 6)})
    half_lives = [dt.timedelta(days=14), "7d", "84 hours"]
    table = create_model("LagFeatures", wrap_log(log), half_lives=half_lives).fit_transform(rows)
    sums = table.select("^lag_amount_sum_.*$").row(0, named=True)
    expected = {"84h": 0.5, "7d": 2, "14d": 4, "all": 8}
    assert sums == pytest.approx({f"lag_amount_sum_{name}": value for name, value in expected.items()})


def test_one_half_life_applies_to_every_history():
    rows, _ = make_related_rows(0)
    lags = create_model("LagFeatures", wrap_tables(make_tables(0)), half_lives=6).fit(rows).join_lags()
    assert {feature.half_life for feature in lags.features} == {None, 6, np.inf}


def test_model_saves_half_lives(tmp_path):
    model = create_model("SequenceClassifier", wrap_log(LOG), half_lives=(3, 11), network=None)
    clone(model).fit(X, Y).save(tmp_path / "model")
    loaded = tabseq.load(tmp_path / "model")
    assert loaded.half_lives == [3, 11]
    assert list_half_life_names(loaded.join_lags().names) == ["3", "11", "all"]


@pytest.mark.parametrize("arguments", [{}, {"width": 12, "prefix": "past_"}])
def test_refit_keeps_names_order_and_values(arguments, tmp_path):
    template = fit_template(**arguments)
    refitted = assert_refit_equals_template(template, wrap_log(NEW_LOG), NEW_ROWS, 1 - Y)
    refitted.save(tmp_path / "model")
    loaded = tabseq.load(tmp_path / "model", NEW_LOG)
    expected = refitted.transform(NEW_ROWS)
    assert_frame_equal(loaded.transform(NEW_ROWS), expected)
    assert_frame_equal(clone(loaded).fit_transform(NEW_ROWS), expected)
    assert_frame_equal(
        clone(template).set_params(events=loaded.events, features=loaded).fit_transform(NEW_ROWS), expected
    )


def test_absent_category_has_zero_count():
    table = create_model("LagFeatures", wrap_log(NEW_LOG), features=fit_template()).fit_transform(NEW_ROWS)
    assert table["lag_kind_k2_count"].max() == 0
    assert table["lag_kind_k3_count"].max() > 0


def test_refit_keeps_seasonal_features():
    times = np.tile(np.arange(120), 4)
    noise = np.random.default_rng(0).normal(size=len(times))
    log = pl.DataFrame({"id": np.repeat(range(4), 120), "t": times, "sales": noise + 9 * (times % 7 == 0)})
    rows = log.select("id", cutoff="t").gather_every(5)
    template = create_model("LagFeatures", wrap_log(log)).fit(rows)
    assert "lag_sales_cycle_7_last" in template.list_feature_names()
    assert_refit_equals_template(template, wrap_log(log.with_columns(sales=noise)), rows)


def test_refit_keeps_features_of_several_histories():
    rows, y = make_related_rows(0)
    template = create_model("LagFeatures", wrap_tables(make_tables(0))).fit(rows, y)
    tables = make_tables(1, event_count=200)
    tables = {"payments": tables["payments"].filter(kind="chip"), "reports": tables["reports"].clear()}
    assert_refit_equals_template(template, wrap_tables(tables), rows)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"features": ["lag_count"]}, "Column names don't hold the category codes"),
        ({"features": create_model("LagFeatures", wrap_log(LOG))}, "not fitted"),
        ({"features": 3}, "but is a int"),
        ({"width": 3}, "width=3 contradicts features="),
        ({"half_lives": [2, 9]}, "differs from those of features="),
        ({"events": wrap_log(LOG.drop("amount"))}, "no column 'amount'"),
        ({"features": None, "half_lives": ["7d"]}, "half_lives='7d' must be a number"),
    ],
)
def test_invalid_argument_names_cause(arguments, message):
    with pytest.raises(tabseq.InputError, match=message):
        create_model("LagFeatures", wrap_log(LOG), features=fit_template()).set_params(**arguments).fit(X)


def test_command_reuses_saved_features(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, table in {"old": LOG, "new": NEW_LOG, "rows": X}.items():
        table.write_parquet(f"{name}.parquet")
    options = "--rows rows.parquet --cutoff cutoff --transformer lags"
    for command in (
        "old.parquet --entity id --time t --half-lives 3 --half-lives 11 --save old.tabseq -o old_features.parquet",
        "new.parquet --features old.tabseq -o new_features.parquet",
    ):
        result = CliRunner().invoke(app, f"encode {command} {options}")
        assert result.exit_code == 0, result.output
    table = pl.read_parquet("new_features.parquet")
    assert list_half_life_names(table.columns) == ["3", "11", "all"]
    assert_frame_equal(table, tabseq.load("old.tabseq", NEW_LOG).transform(X))
