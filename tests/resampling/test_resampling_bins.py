"""Where bins end: in time zones, for dates, and for fractions."""

import datetime as dt

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tabseq
from synthetic_logs import wrap_log


def count_events(times, frequency, **arguments):
    log = pl.DataFrame({"id": 1, "t": times, "count": 1})
    return tabseq.resample_events(wrap_log(log), frequency, aggregations={"count": "sum"}, **arguments)


def make_quarter_hours(first_day, day_count, time_zone):
    """From a quarter past the first midnight to the last midnight."""
    start = dt.datetime.fromisoformat(first_day)
    end = start + dt.timedelta(days=day_count)
    return pl.datetime_range(start, end, "15m", closed="right", time_zone=time_zone, eager=True)


@pytest.mark.parametrize(
    ("time_zone", "first_day", "frequency", "bin_hours"),
    [
        ("Europe/Berlin", "2024-03-30", "1d", [24, 23]),
        ("Europe/Berlin", "2024-10-26", "1d", [24, 25]),
        ("Europe/Berlin", "2024-10-26", "1h", [1] * 49),
        ("Europe/Berlin", "2024-03-30", "1h", [1] * 47),
        ("Europe/Berlin", "2024-10-26", "12h", [12, 12, 13, 12]),
        ("America/New_York", "2024-03-09", "2h", [2] * 13 + [1] + [2] * 10),
        ("America/Sao_Paulo", "2018-11-03", "1d", [24, 23]),  # which skips midnight
        ("Asia/Kolkata", "2024-01-01", "1h", [1] * 48),
        ("Asia/Kathmandu", "2024-01-01", "1d", [24, 24]),
    ],
)
def test_bins_follow_local_time(time_zone, first_day, frequency, bin_hours):
    times = make_quarter_hours(first_day, 2, time_zone)
    table = count_events(times, frequency)
    assert (table["count"] / 4).to_list() == bin_hours
    assert table["t"].to_list() == times.gather(table["count"].cum_sum() - 1).to_list()
    assert table["t"].dtype == times.dtype


@pytest.mark.parametrize("offset", ["+05:30", "-08:00"])
@pytest.mark.parametrize("frequency", ["1h", "24h"])
@pytest.mark.parametrize("convert_frame", [pd.DataFrame, pa.table])
def test_bins_follow_fixed_offset(offset, frequency, convert_frame):
    times = pd.date_range(f"2024-01-02 00:00{offset}", periods=3, freq=frequency)
    log = convert_frame({"id": [1] * 3, "t": times - pd.Timedelta("1min")})
    table = tabseq.resample_events(wrap_log(log), frequency, end=times[-1].tz_localize(None))
    assert table.equals(convert_frame({"id": [1] * 3, "t": times}))


def test_weeks_end_at_midnight_before_monday():
    table = count_events(make_quarter_hours("2024-03-25", 14, "Europe/Berlin"), "1w")
    assert table["t"].dt.to_string("%a %F %R").to_list() == ["Mon 2024-04-01 00:00", "Mon 2024-04-08 00:00"]
    assert table["count"].to_list() == [4 * 167, 4 * 168]


def test_bounds_without_zone_are_local_and_consecutive_ranges_concatenate():
    times = make_quarter_hours("2024-10-26", 2, "Europe/Berlin")
    first_part = count_events(times, "6h", start="2024-10-26", end=dt.datetime(2024, 10, 27, 7))
    second_part = count_events(times, "6h", start=pd.Timestamp("2024-10-27 06:00Z"), end=dt.date(2024, 10, 28))
    assert pl.concat([first_part, second_part]).equals(count_events(times, "6h"))


@pytest.mark.parametrize("date_format", [None, "%d.%m.%Y", "%Y%m%d"])
def test_bin_of_dates_has_its_last_date(date_format):
    dates = pl.date_range(dt.date(2024, 1, 13), dt.date(2024, 1, 22), eager=True)
    times = dates.dt.to_string(date_format) if date_format else dates
    assert count_events(times, "1d")["t"].to_list() == dates.to_list()
    weeks = count_events(times, "1w", start="2024-01-08", end="2024-01-22")
    assert weeks["t", "count"].rows() == [(dt.date(2024, 1, 14), 2), (dt.date(2024, 1, 21), 7)]
    with pytest.raises(tabseq.InputError, match="whole number of days"):
        count_events(times, "36h")


def test_date_among_timestamps_is_in_last_bin_of_its_day():
    table = count_events(["2024-01-01", "2024-01-01 05:00"], "12h")
    assert table["t", "count"].rows() == [(dt.datetime(2024, 1, 1, 12), 1), (dt.datetime(2024, 1, 2), 1)]


def test_date_holds_no_event_known_at_following_midnight():
    log = pl.DataFrame({"id": 1, "t": dt.date(2024, 1, 1), "received": dt.datetime(2024, 1, 3), "x": 1.0})
    table = tabseq.resample_events(wrap_log(log, known_at="received"), "1d")
    assert table.rows() == [(1, dt.date(2024, 1, 3), 1.0)]


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64])
def test_fractional_frequency_keeps_regular_log(dtype):
    times = pl.Series([index / 10 for index in range(-20, 90)], dtype=dtype)
    table = count_events(times, 0.1)
    assert table["t"].to_list() == times.to_list()
    assert set(table["count"]) == {1}


def test_durations_are_binned_from_zero():
    table = count_events([dt.timedelta(minutes=minutes) for minutes in (7, 60, 61)], "1h", start="0h", end="3h")
    assert table["t"].dt.total_hours().to_list() == [1, 2, 3]
    assert table["count"].to_list() == [2, 1, None]
