"""Times have the same value in every dtype and spelling, or are refused."""

import datetime as dt
import json
import math
import re

import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tabseq import InputError
from tabseq.io.types import TimeType
from tabseq.io.typing.times import NUMERIC_TIME_FORMAT, TimeFormat, convert_times, infer_time_format, make_time_column

LABEL = "Column 'at' of the log"
DATE_FORMATS = [
    *("%Y-%m-%d", "%Y/%-m/%-d", "%Y.%m.%d.", "%Y%m%d", "%Y年%-m月%-d日", "%Y-%b-%d"),
    *("%d/%m/%Y", "%-m/%-d/%Y", "%d.%m.%Y", "%m-%d-%Y", "%d/%m/%y", "%m/%d/%y", "%y/%m/%d"),
    *("%d %b %Y", "%d-%b-%y", "%d%b%Y", "%A, %B %-dth, %Y", "%b %d %Y"),
]
CLOCK_FORMATS = [" %H:%M:%S", "T%H:%M:%S.%f", ", %-I:%M:%S\u202f%p", " %I:%M:%S%P", " %H:%M:%S,000", " at %-H:%-M:%-S"]
TIMESTAMP_FORMATS = ["%a %b %e %H:%M:%S %Y", "%Y-%m-%d-%H.%M.%S.%f", "%Y%m%d%H%M%S", "%Y%m%dT%H%M%S", "%X %d.%m.%Y"]
ZONED_FORMATS = [
    *("%Y-%m-%dT%H:%M:%S%:z", "%Y-%m-%d %H:%M:%S %z", "%d/%b/%Y:%H:%M:%S %z", "%a, %d %b %Y %H:%M:%S %z"),
    *("%a %b %d %H:%M:%S %z %Y", "%a %b %d %Y %H:%M:%S GMT%z (Local Time)", "%m/%d/%Y %I:%M:%S %p %Z"),
]
# The first time of every generated column is valid in one day order only.
TIMES = st.lists(st.datetimes(dt.datetime(1970, 1, 1), dt.datetime(2060, 1, 1)), max_size=6).map(
    lambda times: [dt.datetime(1999, 12, 31), *(time.replace(microsecond=0) for time in times)]
)
OFFSETS = st.integers(-48, 56).map(lambda count: dt.timezone(count * dt.timedelta(minutes=15)))


def parse_times(values, fitted=None, **options):
    column = pl.Series(values)
    return convert_times(column, infer_time_format([column], fitted, LABEL), None, LABEL, **options)


def convert_to_list(values, fitted=None, **options):
    return make_time_column(parse_times(values, fitted, **options), "at").to_list()


def assert_same_times(texts, typed_values):
    actual = parse_times([*texts, None])
    expected = parse_times([*typed_values, None])
    assert actual.values.to_list() == expected.values.to_list(), texts
    assert (actual.time_type, actual.is_date) == (expected.time_type, expected.is_date), texts


@given(TIMES, st.sampled_from(CLOCK_FORMATS))
def test_naive_text_equals_typed_column(times, clock_format):
    for date_format in DATE_FORMATS:
        assert_same_times([f"{time:{date_format}}" for time in times], [time.date() for time in times])
    for time_format in TIMESTAMP_FORMATS + [date_format + clock_format for date_format in DATE_FORMATS]:
        assert_same_times([f"{time:{time_format}}" for time in times], times)


@given(TIMES, OFFSETS)
def test_zoned_text_equals_typed_column(times, zone):
    zoned_times = [time.replace(tzinfo=zone if index else dt.UTC) for index, time in enumerate(times)]
    for time_format in ZONED_FORMATS:
        texts = [f"{time:{time_format}}" for time in zoned_times]
        assert_same_times(texts, [time.astimezone(dt.UTC) for time in zoned_times])


@given(st.lists(st.integers(-(10**17), 10**17), min_size=1, max_size=5))
def test_nanoseconds_are_floored(nanoseconds):
    expected = [float(count // 1000) for count in nanoseconds]
    for dtype, make_value in ((pl.Datetime("ns"), pd.Timestamp), (pl.Duration("ns"), pd.Timedelta)):
        assert parse_times(pl.Series(nanoseconds).cast(dtype)).values.to_list() == expected
        assert parse_times([str(make_value(count)) for count in nanoseconds]).values.to_list() == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2025-03-01 12:05 am", "2025-03-01 00:05"),
        ("2025-03-01 12 P.M.", "2025-03-01 12:00"),
        ("2025-03-01 24:00:00", "2025-03-02 00:00"),
        (" 1st of Sept. 2025 ", "2025-09-01"),
        ("01.02.2025", "2025-02-01"),
        ("02/02/2025", "2025-02-02"),
        ("2025年3月1日 8時30分", "2025-03-01 08:30"),
        ("2025-03-01 10:00-08", "2025-03-01 18:00Z"),
        ("2025-03-01 10:00:00 utc", "2025-03-01 10:00Z"),
        ("Sat Mar 01 10:00:00 EST 2025", "2025-03-01 15:00Z"),
        ("2025-07-01 10:00 Europe/Paris", "2025-07-01 08:00Z"),
        ("2025-07-01T10:00+02:00[Europe/Paris]", "2025-07-01 08:00Z"),
    ],
)
def test_spelling_equals_iso_text(text, expected):
    assert_same_times([text], [expected])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["01/02/2025"], "'01/02/2025', where the day or the month"),
        (["17/06/09"], "'17/06/09', where the day or the year"),
        (["2025-03-01", "01/02/24"], "'01/02/24', where the day or the month"),
        (["13/01/2025", "01/13/2025"], "'13/01/2025' and '01/13/2025'"),
        (["2025-03-01 10:00Z", "2025-03-01 11:00"], "with and without a zone, such as '2025-03-01 11:00'"),
        (["2025-03-01 10:00 IST"], "zone 'IST' is ambiguous"),
        (["2025-10-26 02:30 Europe/Paris"], "not a time"),
        (["2025-03-01", "2025-02-30"], "'2025-02-30', which is not a time"),
        (["2025-03-01 10:00 tomorrow"], "not a time"),
        (["2025-03-01 13:00 AM"], "not a time"),
        (["2025-03-01 10:61"], "not a time"),
        (["2025-03-01-05:00"], "not a time"),
        (["Jun 14 15:16:01"], "not a time"),
        (["08:30:00"], "not a time"),
        (["1", "2", "soon"], "'soon', which is not a time"),
        (["1", "2", "1 days"], "'1 days', which is not a time"),
        (["1 days", "soon"], "'soon', which is not a time"),
        ([dt.time(8, 30)], "has type Time"),
        ([True], "has type Boolean"),
    ],
)
def test_invalid_times_are_refused(values, message):
    with pytest.raises(InputError, match=f"^{LABEL}.*{re.escape(message)}"):
        parse_times(values)


@pytest.mark.parametrize(
    ("first", "second"),
    [("2025-03-01 10:00", "2025-03-01 10:00Z"), ("2025-03-01 10:00Z", "2025-03-01"), ("13/01/2025", "01/13/2025")],
)
def test_later_batch_must_have_same_format(first, second):
    time_format = infer_time_format([pl.Series([first]), pl.Series([second])], None, LABEL)
    with pytest.raises(InputError, match=second):
        convert_times(pl.Series([second]), time_format, None, LABEL)


@pytest.mark.parametrize(
    "values",
    [[dt.date(2025, 3, 1)], [5], ["2025-03-01"], [None, "NA", "5"], ["01/02/2025", None, "13/02/2025"], [20250301, 5]],
)
def test_inference_stops_when_decided(values):
    batches = iter([pl.Series([value]) for value in [*values, "unread"]])
    infer_time_format(batches, None, LABEL)
    assert next(batches).to_list() == ["unread"]


def test_fitted_day_order_settles_only_ambiguity():
    time_format = infer_time_format([pl.Series(["28/03/2025"])], None, LABEL)
    fitted = TimeFormat.from_spec(json.loads(json.dumps(time_format.to_spec())))
    assert convert_to_list(["03/04/2025", "03/04/25"], fitted) == [dt.date(2025, 4, 3)] * 2
    assert convert_to_list(["03/04/2025", "03/14/2025"], fitted) == [dt.date(2025, 3, 4), dt.date(2025, 3, 14)]
    assert infer_time_format([pl.Series(["2025-03-01"])], fitted, LABEL) == fitted


def test_short_year_is_last_if_first_field_varies_more():
    assert convert_to_list(["13/04/25", "20/04/25"]) == [dt.date(2025, 4, 13), dt.date(2025, 4, 20)]


@pytest.mark.parametrize("value", [20250301, 20250301.0, "20250301", "20250301.0"])
def test_compact_dates_are_numbers_only_if_fitted_so(value):
    assert convert_to_list([value, None]) == [dt.date(2025, 3, 1), None]
    assert convert_to_list([value, None], NUMERIC_TIME_FORMAT) == [20250301, None]


def test_other_numbers_stay_numbers():
    assert convert_to_list([20250301, 20250332]) == [20250301, 20250332]
    assert convert_to_list([1.5, math.inf, math.nan]) == [1.5, None, None]
    assert convert_to_list(["1735689600", "NA", "-inf"]) == [1735689600, None, None]


def test_dates_are_marked_among_timestamps():
    assert parse_times(["2025-03-01", "2025-03-01 00:00", None]).is_date.to_list() == [True, False, False]
    assert parse_times(["1 Mar 2025", "2025-03-01 00:00", "NA"]).is_date.to_list() == [True, False, False]


def test_month_position_selects_day_of_period():
    periods = ["2024-02", "March 2025", "2025Q2"]
    assert convert_to_list(periods) == [dt.date(2024, 2, 29), dt.date(2025, 3, 31), dt.date(2025, 6, 30)]
    expected = [dt.date(2024, 2, 1), dt.date(2025, 3, 1), dt.date(2025, 4, 1)]
    assert convert_to_list(periods, month_position="start") == expected


@pytest.mark.parametrize("time_type", TimeType)
@pytest.mark.parametrize("dtype", [pl.String, pl.Null, pl.Float64])
@pytest.mark.parametrize("row_count", [0, 100])
def test_null_batch_has_type_of_format(time_type, dtype, row_count):
    parsed = convert_times(pl.Series([None] * row_count, dtype=dtype), TimeFormat(time_type), None, LABEL)
    assert parsed.time_type == time_type
    assert parsed.values.equals(pl.Series([None] * row_count, dtype=pl.Float64), check_dtypes=True)


@pytest.mark.parametrize(
    "value",
    [7, 1.5, dt.date(1960, 3, 1), dt.datetime(2025, 3, 1), dt.datetime(2025, 3, 1, tzinfo=dt.UTC), dt.timedelta(1)],
)
def test_time_column_has_natural_dtype(value):
    column = pl.Series("at", [value, None])
    assert make_time_column(parse_times(column), "at").equals(column, check_dtypes=True, check_names=True)
