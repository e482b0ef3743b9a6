"""Forecast times continue a log's calendar frequency. pandas generates the expected times."""

import numpy as np
import pandas as pd
import pytest

import tabseq
from synthetic_logs import wrap_log
from tabseq.io.times import convert_to_time_type
from tabseq.sequences.frequency.detection import detect_frequency
from tabseq.sequences.future import make_regular_future
from tabseq.sequences.training_data import read_training_data

STEP_COUNT = 6


def make_times(frequency, start="2021-01-01", count=40, time_zone=None):
    return pd.date_range(start, periods=count, freq=frequency, tz=time_zone)


def make_month_days(day, count=40):
    return pd.DatetimeIndex([pd.Timestamp(2021, 1, day) + pd.DateOffset(months=index) for index in range(count)])


def make_panel(*entity_times):
    frames = [pd.DataFrame({"id": index, "t": times, "load": 1.0}) for index, times in enumerate(entity_times)]
    return pd.concat(frames, ignore_index=True)


def fit_frequency(log, **roles):
    events = wrap_log(log, **roles)
    data = read_training_data(events, None, None, None, tabseq.Training())
    return data.preprocessor, detect_frequency(data.preprocessor.schema, data.dataset.steps, events)


def predict_times(log, cutoff=None, training_log=None, **roles):
    """A list of future times for each entity, without training a network."""
    preprocessor, frequency = fit_frequency(log if training_log is None else training_log, **roles)
    dataset = preprocessor.read_dataset(wrap_log(log, **roles), log[["id"]].drop_duplicates(), cutoff)
    future = make_regular_future(preprocessor.schema, frequency, dataset, STEP_COUNT)
    times = convert_to_time_type(future.steps.time, preprocessor.schema.time_type).to_pandas()
    return times.groupby(dataset.rows.position[future.row_indices]).agg(list).tolist()


CALENDAR_TIMES = {
    **{name: make_times(name) for name in ["MS", "ME", "2MS", "QS", "QE-NOV", "6MS", "YS", "YE", "BMS", "BME", "BQE"]},
    **{name: make_times(name) for name in ["SMS", "SME", "WOM-3FRI", "B"]},
    "day 15": make_month_days(15),
    "day 30": make_month_days(30, count=44),  # the history ends on February 29
    "month end at 17:30": make_times("ME", "2021-01-31 17:30"),
    "business day at 16:00": make_times("B", "2021-01-04 16:00"),
    "zoned month start": make_times("MS", time_zone="Europe/Berlin"),
    "zoned business day": make_times("B", "2021-02-05 09:00", time_zone="Europe/Berlin"),
    "first spring change": make_times("D", "2021-02-06", time_zone="America/New_York"),
    "first autumn change": make_times("W", "2021-02-28 08:00", time_zone="Europe/London"),
    "zone of another column type": make_times("W", count=64, time_zone="Europe/Berlin").tz_convert("UTC"),
    "business day in UTC": make_times("B", time_zone="Asia/Tokyo").tz_convert("UTC"),
    "UTC month start in a zone": make_times("MS", time_zone="UTC").tz_convert("America/Chicago"),
}


@pytest.mark.parametrize("name", CALENDAR_TIMES)
def test_future_continues_calendar(name):
    times = CALENDAR_TIMES[name]
    history = times[:-STEP_COUNT]
    log = make_panel(history, history.delete([3, 10, 11, -2]), history[-1:])
    assert predict_times(log) == [list(times[-STEP_COUNT:])] * 3


@pytest.mark.parametrize("name", ["ME", "QS", "SMS", "business day at 16:00", "first spring change"])
@pytest.mark.parametrize(("delay", "first_index"), [("0s", 30), ("1s", 31), ("-1s", 30)])
def test_first_step_is_at_or_after_cutoff(name, delay, first_index):
    times = CALENDAR_TIMES[name]
    log = make_panel(times, times[:20])
    actual = predict_times(log, times[30] + pd.Timedelta(delay))
    assert actual == [list(times[first_index : first_index + STEP_COUNT])] * 2


def test_entities_keep_their_own_month_days():
    entity_times = [make_month_days(day, count=32) for day in (1, 9, 28, 29, 30, 31)]  # February ends each history
    actual = predict_times(make_panel(*(times[:-STEP_COUNT] for times in entity_times)))
    assert actual == [list(times[-STEP_COUNT:]) for times in entity_times]


def test_month_day_ignores_events_from_cutoff_onward():
    history = make_month_days(5, count=10)
    log = make_panel(history.append(make_month_days(20)[10:]))
    actual = predict_times(log, pd.Timestamp("2021-10-06"), training_log=make_panel(history))
    assert actual == [list(make_month_days(5)[10:16])]


@pytest.mark.parametrize(("last_date", "first_index"), [("2023-05-17 13:00", 9), ("2023-06-29", 10)])
def test_unscheduled_last_event_keeps_phase(last_date, first_index):
    times = make_times("QE")
    log = make_panel(times[:9].append(pd.DatetimeIndex([last_date])))
    assert predict_times(log) == [list(times[first_index : first_index + STEP_COUNT])]


def test_ordered_ties_count_as_one_time():
    times = make_month_days(30)
    log = make_panel(times[:14].repeat(20), times[:14], times[:14]).reset_index(names="sequence")
    training_log = make_panel(make_times("ME")).reset_index(names="sequence")
    assert predict_times(log, training_log=training_log, order="sequence") == [list(times[14:20])] * 3


@pytest.mark.parametrize(("start", "expected"), [("2021-03-01", "03:30+02:00"), ("2021-10-04", "02:30+02:00")])
def test_skipped_or_repeated_local_time_occurs_once(start, expected):
    history = make_times("D", f"{start} 02:30", count=27, time_zone="Europe/Berlin")
    (times,) = predict_times(make_panel(history))
    local_times = pd.DatetimeIndex(times).tz_convert("Europe/Berlin")
    assert local_times[0].isoformat(timespec="minutes").endswith(expected)
    assert set(local_times[1:].strftime("%H:%M")) == {"02:30"}


@pytest.mark.parametrize("count", [3, 40])
@pytest.mark.parametrize("frequency", ["h", "D", "25h", "2D", "7D", "14D", "15D", "28D", "30D", "91D", "364D"])
def test_fixed_gap_has_no_calendar_frequency(frequency, count):
    assert fit_frequency(make_panel(make_times(frequency, count=count)))[1] is None


def test_fixed_gap_across_clock_change_stays_fixed():
    times = make_times("24h", "2021-03-01", count=250, time_zone="Europe/Berlin")
    assert predict_times(make_panel(times[:-STEP_COUNT])) == [list(times[-STEP_COUNT:])]


@pytest.mark.parametrize("max_gap_days", [2, 6, 30, 60])
def test_irregular_log_has_no_calendar_frequency(max_gap_days):
    days = np.random.default_rng(0).integers(1, max_gap_days + 1, (30, 4)).cumsum(axis=1) + 10 * np.arange(30)[:, None]
    log = make_panel(*(pd.to_datetime(entity_days, unit="D") for entity_days in days))
    assert fit_frequency(log)[1] is None
