"""Arguments that take several values accept any container, and tables need distinct column names."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone

import tabseq
from synthetic_logs import SMALL_SETTINGS, wrap_log

TIMES = pd.date_range("2025-01-01", periods=24)
TABLE = pd.DataFrame({"id": np.repeat([1, 2], 24), "t": np.tile(TIMES, 2), "promo": np.arange(48.0) % 2})
LOG = TABLE.assign(units=np.arange(48.0))[TABLE["t"] < TIMES[20]]
FUTURE = TABLE[TABLE["t"] >= TIMES[20]]
X = pd.DataFrame({"id": [1, 2], "age": [30, 40]})
CONTAINERS = [tuple, set, np.array, pd.Index, pd.Series, pd.array, pl.Series, pa.array, dict.fromkeys]

each_container = pytest.mark.parametrize("container", CONTAINERS)


@pytest.fixture(scope="module")
def forecaster():
    columns = pd.Index(["units"])
    return clone(tabseq.Forecaster(columns, steps=4, known=np.array(["promo"]), **SMALL_SETTINGS)).fit(wrap_log(LOG))


@pytest.fixture(scope="module")
def lag_features():
    return tabseq.LagFeatures(wrap_log(LOG)).fit(X)


@pytest.mark.parametrize("container", [*CONTAINERS, iter])
@pytest.mark.parametrize("argument", ["categorical", "text", "ignore"])
@pytest.mark.parametrize("names", [[], ["promo", "units"]])
def test_events_take_names_in_any_container(container, argument, names):
    assert getattr(wrap_log(LOG, **{argument: container(names)}), argument) == tuple(names)


def test_events_take_one_integer_label():
    assert wrap_log(LOG.rename(columns={"promo": 0}), ignore=0).ignore == ("0",)


def test_forecaster_saves_names_from_arrays(forecaster, tmp_path):
    forecaster.save(tmp_path / "model")
    loaded = tabseq.load(tmp_path / "model")
    assert loaded.columns == ["units"]
    assert loaded.known == ["promo"]


def test_forecaster_refuses_iterator_of_names():
    with pytest.raises(tabseq.InputError, match="not a list_iterator"):
        tabseq.Forecaster("units", known=iter(["promo"]), **SMALL_SETTINGS).fit(wrap_log(LOG))


@pytest.mark.parametrize("container", [*CONTAINERS, lambda times: np.array(times, "datetime64[s]")])
def test_forecaster_takes_cutoffs_in_any_container(forecaster, container):
    cutoffs = list(TIMES[[10, 15]].to_pydatetime())
    actual = forecaster.predict(LOG, cutoff=container(cutoffs), future=TABLE)
    assert actual["t"].tolist() == 2 * [*TIMES[10:14], *TIMES[15:19]]


@each_container
def test_stream_resets_ids_in_any_container(lag_features, container):
    stream = tabseq.Stream(lag_features).update(LOG).reset(container([2, 3]))
    assert stream.transform(X)["lag_count"].tolist() == [20, 0]


@pytest.mark.parametrize(
    ("future", "message"),
    [
        (FUTURE[:-2], "steps=4 times for 1 of the 2 forecasts, such as 2 for entity '2'"),
        (FUTURE[:3].drop(columns="id"), "steps=4 times for 2 of the 2 forecasts"),
        (FUTURE.assign(t=FUTURE["t"].mask(FUTURE.index == 21)), "such as 3 for entity '1'"),
        (FUTURE.assign(promo=FUTURE["promo"].shift()), "'promo' of future is null in 1 forecast step"),
    ],
)
def test_incomplete_future_causes_warning(forecaster, future, message):
    with pytest.warns(tabseq.TabseqWarning, match=message):
        forecaster.predict(LOG, future=future)


@pytest.mark.filterwarnings("error::tabseq.TabseqWarning")
def test_complete_future_has_no_warning(forecaster):
    assert len(forecaster.predict(LOG, future=FUTURE)) == 8


def duplicate_in_pandas(table):
    return pd.concat([table, table.iloc[:, -1:]], axis=1)


def duplicate_in_arrow(table):
    return pa.Table.from_pandas(table, preserve_index=False).append_column(table.columns[-1], [table.iloc[:, -1]])


@pytest.mark.parametrize("duplicate_column", [duplicate_in_pandas, duplicate_in_arrow])
def test_duplicate_column_names_are_refused(duplicate_column, forecaster, lag_features):
    stream = tabseq.Stream(lag_features)
    calls = [
        (wrap_log, LOG),
        (stream.update, LOG),
        (stream.transform, X),
        (clone(lag_features).fit_transform, X),
        (lag_features.transform, X),
        (lambda rows: tabseq.SequenceClassifier(wrap_log(LOG)).fit(rows, [0, 1]), X),
        (lambda rows: tabseq.compare(wrap_log(LOG), rows, [0, 1]), X),
        (lambda rows: tabseq.report(lag_features, rows), X),
        (lambda log: tabseq.drift(lag_features, log), LOG),
        (lambda log: forecaster.predict(log, future=FUTURE), LOG),
        (lambda future: forecaster.predict(LOG, future=future), FUTURE),
    ]
    for call, table in calls:
        with pytest.raises(tabseq.InputError, match=f"'{table.columns[-1]}' appears 2 times"):
            call(duplicate_column(table))
