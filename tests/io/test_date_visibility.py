"""An event with only a date is unknown until that day ends."""

import datetime as dt

import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tabseq

START = dt.datetime(2025, 3, 1)
DATES = [dt.date(2025, 3, 1), dt.date(2025, 3, 2)]
X = pl.DataFrame({"user": "a", "as_of": [START + dt.timedelta(hours=hours) for hours in (24, 24.1, 47.9, 48)]})


def make_events(times, **arguments):
    columns = {name: arguments.pop(name) for name in ("reported", "rank") if name in arguments}
    return tabseq.Events(pd.DataFrame({"user": "a", "at": times, **columns}), entity="user", time="at", **arguments)


def compute_features(events, X):
    return tabseq.LagFeatures(events, cutoff="as_of").fit_transform(X)


@pytest.mark.parametrize(
    "times",
    [
        DATES,
        ["2025-03-01", "2025-03-02"],
        ["1 Mar 2025", "2 Mar 2025"],
        [20250301, 20250302],
        pd.PeriodIndex(DATES, freq="D"),
    ],
)
def test_date_is_visible_from_next_midnight(times):
    features = compute_features(make_events(times), X)
    assert features["lag_count"].to_list() == [1, 1, 1, 2]
    assert features["lag_events_since"][[0, 3]].to_list() == [1, 1]


def test_month_is_visible_once_it_ends():
    events = make_events(pd.period_range("2025-01", periods=3, freq="M"))
    rows = pl.DataFrame({"user": "a", "as_of": [dt.date(2025, 3, 1), dt.date(2025, 3, 31), dt.date(2025, 4, 1)]})
    assert compute_features(events, rows)["lag_count"].to_list() == [2, 2, 3]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"times": ["2025-03-02", "2025-03-02 00:01"]}, [0, 1, 1, 2]),
        ({"times": [START, START], "reported": DATES, "known_at": "reported"}, [1, 1, 1, 2]),
        ({"times": DATES, "reported": [START + dt.timedelta(hours=30)] * 2, "known_at": "reported"}, [0, 0, 2, 2]),
        ({"times": [DATES[0]] * 2, "known_at": "1d"}, [0, 0, 0, 2]),
    ],
)
def test_dates_beside_times_of_day(arguments, expected):
    assert compute_features(make_events(**arguments), X)["lag_count"].to_list() == expected


def test_order_reveals_only_earlier_events_of_the_day():
    events = make_events([DATES[0]] * 3, rank=[1, 2, 3], order="rank")
    rows = pl.DataFrame(
        {"user": "a", "as_of": [START + dt.timedelta(hours=hours) for hours in (0, 9, 10)], "rank": [2, 3, 1]}
    )
    assert compute_features(events, rows)["lag_count"].to_list() == [1, 2, 0]


@given(
    days=st.lists(st.integers(0, 4), min_size=1, max_size=6),
    event_hours=st.lists(st.integers(0, 120), max_size=6),
    cutoff_hours=st.lists(st.integers(0, 120), max_size=5),
)
def test_counts_match_end_of_day_rule(days, event_hours, cutoff_hours):
    cutoff_hours = [*cutoff_hours, 121]
    logs = {"bills": make_events([START.date() + dt.timedelta(days=day) for day in days])}
    if event_hours:
        logs["clicks"] = make_events([START + dt.timedelta(hours=hours) for hours in event_hours])
    rows = pl.DataFrame({"user": "a", "as_of": [START + dt.timedelta(hours=hours) for hours in cutoff_hours]})
    expected = [
        sum(24 * (day + 1) <= cutoff for day in days) + sum(hours < cutoff for hours in event_hours)
        for cutoff in cutoff_hours
    ]
    assert compute_features(logs, rows)["lag_count"].to_list() == expected


def test_saved_stream_hides_events_of_the_day(tmp_path):
    events = make_events(DATES)
    model = tabseq.LagFeatures(events, cutoff="as_of").fit(X)
    tabseq.Stream(model).update(events).save(tmp_path / "state.tabseq")
    assert tabseq.Stream.load(tmp_path / "state.tabseq", model).transform(X).equals(model.transform(X))


def test_midnight_timestamps_with_intraday_cutoffs_warn():
    events = make_events(pd.date_range(end=DATES[1], periods=30))
    with pytest.warns(tabseq.TabseqWarning, match="Every time in column 'at' is midnight"):
        compute_features(events, X)


def test_lag_features_fit_without_visible_events():
    with pytest.warns(tabseq.TabseqWarning, match="No event comes before the cutoff"):
        assert compute_features(make_events(DATES[1:]), X[:3])["lag_count"].to_list() == [0, 0, 0]


@pytest.mark.parametrize("frequency", ["D", "MS"])
def test_forecast_starts_with_day_that_has_not_ended(frequency):
    dates = pd.date_range("2022-01-01", periods=30, freq=frequency).date
    events = tabseq.Events(pd.DataFrame({"user": "a", "at": dates, "load": range(30)}), entity="user", time="at")
    forecaster = tabseq.Forecaster("load", steps=1, training=tabseq.Training(epochs=1), verbose=False).fit(events)
    forecast = forecaster.predict(events, cutoff=dt.datetime.combine(dates[20], dt.time(12)))
    assert forecast["at"].tolist() == [dates[20]]
