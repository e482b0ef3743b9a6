"""Ids that X and the log spell differently are refused, and the ids of new entities are not."""

import functools
import uuid

import polars as pl
import pytest

import tabseq
from synthetic_logs import create_model, make_log, make_rows, wrap_log

LOG = make_log(0)
X, _ = make_rows(0)


@functools.cache
def fit_lag_features():
    return create_model("LagFeatures", wrap_log(LOG), cutoff=99).fit(X.select("id"))


def count_events(log_ids, row_ids):
    log = LOG[: len(log_ids)].with_columns(id=pl.Series(log_ids))
    model = fit_lag_features().set_params(events=wrap_log(log))
    return model.transform(pl.DataFrame({"id": row_ids}))["lag_count"].to_list()


def test_id_written_as_float_matches_integer():
    assert count_events(["7.0", "8.0"], [7]) == [1]


@pytest.mark.parametrize(
    ("log_ids", "row_ids"),
    [
        (["000007", "000008"], [7]),
        ([7, 8], ["007", "009"]),
        (["C007"], ["C7"]),
        (["ann ", "bob "], ["ann"]),
        (["Ann", "Bob"], ["ANN"]),
        (["user_7", "user_8"], [7]),
        (list(range(30)), [f"user_{number}" for number in range(30)]),
        ([str(uuid.UUID(int=10**30))], [uuid.UUID(int=10**30).hex]),
    ],
)
def test_differently_spelled_ids_are_refused(log_ids, row_ids):
    with pytest.raises(tabseq.InputError, match=r"None of X's entities.*Spell them the same way"):
        count_events(log_ids, row_ids)


@pytest.mark.parametrize(
    ("log_ids", "row_ids"),
    [
        ([7, 8], [9, 70, -7]),
        ([1, 2], ["new_1", "new_2"]),
        (["A7"], ["B7"]),
        (["12-3"], ["1-23"]),
        (["1.5"], ["1.05"]),
        (["aB3x"], ["Ab3x"]),
    ],
)
@pytest.mark.filterwarnings("error::tabseq.TabseqWarning")
def test_new_entities_get_empty_histories_silently(log_ids, row_ids):
    assert count_events(log_ids, row_ids) == [0] * len(row_ids)


def test_many_unknown_ids_are_warned_of():
    with pytest.warns(tabseq.TabseqWarning, match="None of X's 100 entities"):
        count_events(["ann", "bob"], list(range(100)))


def test_one_misspelled_log_among_several_is_refused():
    padded_log = LOG.with_columns(pl.col("id").cast(pl.String).str.zfill(6))
    logs = {"orders": wrap_log(LOG), "calls": wrap_log(padded_log)}
    with pytest.raises(tabseq.InputError, match="column 'id' of the log 'calls'"):
        create_model("LagFeatures", logs).fit(X)
