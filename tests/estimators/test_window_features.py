"""The interface of `WindowFeatures`. tests/features/test_windows_against_sql.py checks its values."""

import datetime as dt
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal
from sklearn.base import clone
from typer.testing import CliRunner

import tabseq
from related_logs import make_related_rows, make_tables, wrap_tables
from synthetic_logs import wrap_log
from tabseq.cli import app
from tabseq.persistence.archive import open_archive

LOG = pl.DataFrame(
    {
        "id": [1, 1, 1, 2],
        "t": [dt.datetime(2025, 3, day, 12) for day in (1, 20, 28, 2)],
        "amount": [10.0, 20.0, 40.0, None],
        "unit price": [1, -1, 1, 1],
        "kind": ["buy", "refund", "game over 2", "buy"],
    }
)
X = pl.DataFrame({"id": [2, 1], "cutoff": dt.datetime(2025, 3, 30)})


def create_transformer(events=None, **arguments):
    return tabseq.WindowFeatures(events or wrap_log(LOG), **{"cutoff": "cutoff"} | arguments)


def test_default_features_have_documented_names():
    table = create_transformer(wrap_log(LOG.drop("unit price"))).fit_transform(X)
    stems = ["count", *(f"amount_{name}" for name in ("sum", "mean", "min", "max", "std")), "kind_distinct"]
    assert table.columns[2:] == [f"window_{stem}_{window}" for stem in stems for window in ("7d", "30d", "90d")]
    assert table["window_count_7d"].to_list() == [0, 1]
    assert table["window_amount_mean_30d"].to_list() == [None, pytest.approx(70 / 3)]


@pytest.mark.parametrize(
    ("feature", "name", "value"),
    [
        ("count(*) over 24h", "count_24h", 0),
        ("COUNT(DISTINCT kind)", "kind_distinct_30d", 3),
        ("avg(Amount) WHERE kind = 'refund' OVER 2 weeks", "kind_refund_amount_mean_14d", 20),
        ("count where kind='game over 2'", "kind_game_over_2_count_30d", 1),
        ("sum(amount) where unit price=-1", "unit_price_minus_1_amount_sum_30d", 20),
        ('max("unit price")', "unit_price_max_30d", 1),
        ("unit_price_sum_11d", "unit_price_sum_11d", 0),
        ("window_count_7d", "count_7d", 1),
        ("amount_max", "amount_max_30d", 40),
    ],
)
def test_feature_selects_one_column(feature, name, value):
    table = create_transformer(windows=dt.timedelta(days=30), features=feature).fit_transform(X)
    assert table.drop(X.columns).row(1, named=True) == {f"window_{name}": value}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"features": ["median(amount)"]}, "no statistic 'median'"),
        ({"features": ["sum"]}, "sum needs a column"),
        ({"features": ["sum(amont)"]}, "no log has 'amont' as a number or a category. Besides keys and times, there"),
        ({"features": ["count where knd=buy"]}, "no log has 'knd'"),
        ({"features": ["kind_refund_count_7d"]}, "write 'count where COLUMN=VALUE'"),
        ({"features": ["mean(kind)"]}, "column 'kind' holds categories"),
        ({"features": ["count where amount=many"]}, "'many' is not one"),
        ({"features": ["count where amount>=5"]}, "which is not a feature"),
        ({"features": ["count where kind=buy and amount=5"]}, "which is not a feature"),
        ({"features": ["count over 1mo"]}, "months, quarters and years vary"),
        ({"features": [("amount", "sum")]}, "a tuple, but takes text"),
        ({"features": []}, "selects 0 features"),
        ({"windows": [7]}, "windows=7 must be a duration with a unit"),
        ({"windows": ["0d"]}, "windows='0d' must be more than zero"),
        ({"windows": ["7d", "1w"]}, "equals its earlier '7d'"),
        ({"windows": "7d,30d"}, "could be a sum or several durations"),
        ({"features": "sum(amount),max(amount)"}, "which is several features"),
        ({"windows": []}, "at least one duration"),
        ({"cutoff": tabseq.FULL_HISTORY}, "gives the windows no end"),
    ],
)
def test_invalid_argument_names_cause(arguments, message):
    with pytest.raises(tabseq.InputError, match=re.escape(message)):
        create_transformer(**arguments).fit(X)


def test_absent_filter_value_warns():
    with pytest.warns(tabseq.TabseqWarning, match="no event that the fit reads has the value 'Refund'"):
        table = create_transformer(features="count where kind=Refund over 90d").fit_transform(X)
    assert table["window_kind_Refund_count_90d"].to_list() == [0, 0]


def test_output_has_frame_type_and_nulls_of_input():
    transformer = create_transformer(windows="30d", features=["count", "sum(amount)"]).fit(X)
    frame = transformer.transform(X.to_pandas().set_axis([5, 3]))
    expected = pd.DataFrame({"window_count_30d": [1, 3], "window_amount_sum_30d": [np.nan, 70]}, index=[5, 3])
    pd.testing.assert_frame_equal(frame.iloc[:, 2:], expected)
    table = transformer.transform(X.to_arrow())
    assert isinstance(table, pa.Table)
    assert table["window_amount_sum_30d"].to_pylist() == [None, 70]
    assert transformer.transform(X[:0]).schema == transformer.transform(X).schema


def test_saved_transformer_reads_only_its_columns(tmp_path):
    transformer = clone(create_transformer(windows=np.array([30], "m8[D]"), features=("sum(amount)", "count"))).fit(X)
    transformer.save(tmp_path / "model")
    loaded = tabseq.load(tmp_path / "model", LOG.select("id", "t", "amount"))
    loaded.write(X, tmp_path / "features.parquet")
    assert_frame_equal(pl.read_parquet(tmp_path / "features.parquet"), transformer.transform(X))
    assert_frame_equal(clone(loaded).fit_transform(X), transformer.transform(X))


def test_stream_keeps_only_events_of_longest_window(tmp_path):
    log = pl.DataFrame({"id": 1, "t": range(1000), "amount": 1.0})
    rows = pl.DataFrame({"id": [1], "cutoff": 1000})
    stream = tabseq.Stream(create_transformer(wrap_log(log), windows=[5, 20]).fit(rows))
    stream.update(log[:600]).update(log[600:]).save(tmp_path / "state")
    with open_archive(tmp_path / "state") as spec:
        (buffer,) = spec["histories"][0]["buffers"]
    assert buffer["values"][::2].tolist() == list(range(978, 999))  # the last event is in the open step
    assert stream.transform(rows)["window_amount_sum_20"].to_list() == [20]


@pytest.mark.filterwarnings("ignore::tabseq.SparseLogWarning")
def test_each_log_equals_its_own_transformer():
    tables = make_tables(0)
    logs = wrap_tables(tables)
    rows, _ = make_related_rows(0, row_count=60)
    features = ["sum(amount) where kind=chip", "count", "distinct(card.shop)", "reports_count_2"]
    transformer = create_transformer(logs, windows=9, features=features)
    table = transformer.fit_transform(rows)
    stems = [f"{name}_kind_chip_amount_sum_9" for name in ("card", "shop", "friend", "pair")]
    stems += [f"{name}_count_9" for name in ("card", "reports", "shop", "friend", "pair")]
    stems += ["card_shop_distinct_9", "reports_count_2"]
    assert table.drop(rows.columns).columns == [f"window_{stem}" for stem in stems]
    for name, log in logs.items():
        own_features = ["count"] if name == "reports" else features[:2]
        own_table = create_transformer(log, windows=9, features=own_features, prefix=f"window_{name}_")
        expected = own_table.fit_transform(rows)
        assert_frame_equal(table.select(expected.columns), expected)

    late_rows = rows.with_columns(cutoff=44).drop("amount")
    stream = tabseq.Stream(transformer).update({"card": tables["payments"], "reports": tables["reports"]})
    assert_frame_equal(stream.transform(late_rows), transformer.transform(late_rows))


def test_command_fits_saves_and_loads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LOG.write_parquet("log.parquet")
    X.write_parquet("rows.parquet")
    features = ["count", "sum(amount) where kind=refund over 90d"]
    command = ["encode", "log.parquet", "--rows", "rows.parquet", "-o", "out.parquet"]
    fit_options = ["--entity", "id", "--time", "t", "--cutoff", "cutoff", "--transformer", "windows", "--save", "model"]
    fit_options += ["--windows", "7d", "--windows", "30d", "--features", features[0], "--features", features[1]]
    expected = create_transformer(windows=["7d", "30d"], features=features).fit_transform(X)
    for options in (fit_options, ["--load", "model"]):
        result = CliRunner().invoke(app, command + options)
        assert result.exit_code == 0, result.output
        assert_frame_equal(pl.read_parquet("out.parquet"), expected)
    for options, message in [
        (["--load", "model", "--windows", "7d"], "--windows is for fitting a model"),
        (["--windows", "7d"], "--windows does not apply to --transformer encoder"),
        ([*fit_options, "--width", "3"], "--width does not apply to --transformer windows"),
    ]:
        assert message in str(CliRunner().invoke(app, command + options).exception)
