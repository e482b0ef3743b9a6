"""Seasonal lag features: their definitions, the detection of cycles, and their accuracy in a linear forecast."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression
from sklearn.metrics import root_mean_squared_error

import tabseq
from tabseq.features.lag_defaults import plan_fold_lags
from tabseq.features.lag_spec import Channel, ChannelType, LagFeature, Season
from tabseq.features.seasonal_kernels import SEASONAL_STATISTICS
from tabseq.features.seasonal_lags import SeasonalRecurrence
from tabseq.features.time_grid import TimeGrid
from tabseq.sequences import recurrence
from tabseq.sequences.blocks import LAGS
from tabseq.splitting import Split

ENTITY_COUNT = 4
START = pd.Timestamp("2021-02-01")


def make_times(count, frequency, time_zone=None):
    return pd.date_range(START, periods=count, freq=frequency, tz=time_zone)


HOURS = make_times(24 * 7 * 8, "h")
LOCAL_HOURS = make_times(24 * 7 * 10, "h", "America/New_York")
JITTER = pd.to_timedelta(np.random.default_rng(0).integers(-900, 900, len(HOURS)), "s")


def wrap_log(log):
    return tabseq.Events(log, entity="shop", time="at")


def make_readings(times, periods, phases=None, missing_fraction=0.0):
    """Each shop's sales are a trend, a random walk, noise, and a random pattern for each of `periods`."""
    rng = np.random.default_rng(0)
    indices = np.arange(len(times))
    phases = indices if phases is None else np.asarray(phases)
    shops = []
    for shop in range(ENTITY_COUNT):
        sales = 100 + 0.04 * indices + rng.normal(0, 0.5, len(times)).cumsum() + rng.normal(size=len(times))
        for period, scale in zip(periods, (8, 3), strict=False):
            sales += rng.normal(0, scale, period)[phases % period]
        sales[rng.random(len(times)) < missing_fraction] = np.nan
        shops.append(pd.DataFrame({"shop": shop, "at": times, "sales": sales}))
    return pd.concat(shops, ignore_index=True)


def make_transactions(day_count, hourly_rate):
    rng = np.random.default_rng(0)
    hours = np.arange(24 * day_count)
    shops = []
    for shop in range(ENTITY_COUNT):
        log_rates = rng.normal(0, 0.7, 24)[hours % 24] + rng.normal(0, 0.5, 7)[hours // 24 % 7]
        event_hours = hours.repeat(rng.poisson(hourly_rate * np.exp(log_rates) * (1 + hours / len(hours))))
        times = START + pd.to_timedelta(3600 * event_hours + rng.integers(3600, size=len(event_hours)), "s")
        shops.append(pd.DataFrame({"shop": shop, "at": times, "amount": rng.gamma(4, 5, len(times))}))
    return pd.concat(shops, ignore_index=True)


def list_seasonal_prefixes(model):
    return [name.removesuffix("_forecast") for name in model.get_feature_names_out() if name.endswith("_forecast")]


def assert_beats_shifted_values(log, series, y, shifts, prefixes, extra_columns=()):
    """On later rows, a regression on the features with `prefixes` beats one on the `shifts` of `series["sales"]`."""
    filled = series.groupby("shop")["sales"].ffill().groupby(series["shop"])
    shifted = pd.concat([filled.shift(shift) for shift in shifts], axis=1)
    is_complete = shifted.notna().all(axis=1) & y.notna()
    X = series.loc[is_complete, ["shop", "at"]]
    y = y[is_complete]
    is_train = X["at"].rank(pct=True) < 0.75
    model = tabseq.LagFeatures(wrap_log(log), cutoff="at", task="regression").fit(X[is_train], y[is_train])

    def compute_error(features):
        regression = LinearRegression().fit(features[is_train].to_numpy(), y[is_train])
        return root_mean_squared_error(y[~is_train], regression.predict(features[~is_train].to_numpy()))

    columns = [f"{prefix}_{statistic}" for prefix in prefixes for statistic in ("forecast", "mean", "excess")]
    assert compute_error(model.transform(X)[[*columns, *extra_columns]]) < compute_error(shifted[is_complete])


@pytest.mark.parametrize(
    ("times", "periods", "lead", "options", "names"),
    [
        pytest.param(HOURS, [24, 168], 0, {}, ["1d", "7d"], id="hours"),
        pytest.param(HOURS, [24, 168], 5, {}, ["1d_lead_5h", "7d_lead_5h"], id="lead"),
        pytest.param(HOURS, [24, 168], 0, {"missing_fraction": 0.2}, ["1d", "7d"], id="missing"),
        pytest.param(HOURS + JITTER, [24, 168], 0, {}, ["1d", "7d"], id="jitter"),
        pytest.param(LOCAL_HOURS, [24], 0, {"phases": LOCAL_HOURS.hour}, ["1d"], id="daylight saving"),
        pytest.param(make_times(1200, "15min"), [96], 0, {}, ["1d"], id="quarter hours"),
        pytest.param(make_times(200, "D").date, [7], 2, {}, ["7d_lead_2d"], id="dates"),
        pytest.param(make_times(200, "B").date, [5], 0, {}, ["7d"], id="business days"),
        pytest.param(make_times(260, "W"), [52], 0, {}, ["364d"], id="weeks"),
        pytest.param(make_times(96, "MS"), [12], 0, {}, ["12mo"], id="month starts"),
        pytest.param(make_times(96, "ME").date, [12], 0, {}, ["12mo"], id="month ends"),
        pytest.param(np.arange(300), [7], 0, {}, ["7"], id="integers"),
        pytest.param(np.arange(300) / 10, [12], 0, {}, ["1_2"], id="floats"),
        pytest.param(np.arange(len(HOURS)), [24, 168], 0, {}, ["24", "168"], id="two searched periods"),
    ],
)
def test_forecast_of_readings_beats_shifted_values(times, periods, lead, options, names):
    series = make_readings(times, periods, **options)
    y = series.groupby("shop")["sales"].shift(-lead)
    shifts = [1, 2, *(period - lead for period in periods), *(period + 1 for period in periods)]
    prefixes = [f"lag_sales_cycle_{name}" for name in names]
    assert_beats_shifted_values(series.dropna(), series, y, shifts, prefixes, ["lag_sales_second_last"])


@pytest.mark.parametrize(
    ("frequency", "aggregation", "length", "shifts", "prefixes"),
    [
        ("h", "count", 1, [1, 2, 24, 25, 168, 169], ["lag_events_cycle_1d", "lag_events_cycle_7d"]),
        (
            "h",
            "count",
            3,
            [1, 22, 23, 24, 166, 167, 168],
            ["lag_events_cycle_1d_next_3h", "lag_events_cycle_7d_next_3h"],
        ),
        ("D", "sum", 1, [1, 2, 7, 8], ["lag_amount_total_cycle_7d"]),
    ],
)
def test_forecast_of_transaction_totals_beats_shifted_values(frequency, aggregation, length, shifts, prefixes):
    log = make_transactions(day_count=70, hourly_rate=2)
    totals = log.set_index("at").groupby("shop")["amount"].resample(frequency).agg(aggregation)
    series = totals.rename("sales").reset_index()
    y = sum(series.groupby("shop")["sales"].shift(-lead) for lead in range(length))
    assert_beats_shifted_values(log, series, y, shifts, prefixes)


@pytest.mark.parametrize(
    "log",
    [
        pytest.param(make_readings(HOURS, []), id="no cycle"),
        pytest.param(make_readings(np.arange(500), [], missing_fraction=0.3), id="no cycle in numeric time"),
        pytest.param(make_readings(HOURS, []).assign(sales=lambda log: log.index / 10), id="linear trend"),
        pytest.param(make_readings(HOURS[:24], [24]), id="one cycle"),
        pytest.param(make_transactions(day_count=400, hourly_rate=0.002), id="sparse"),
    ],
)
def test_log_without_measurable_cycle_gets_no_seasonal_features(log):
    model = tabseq.LagFeatures(wrap_log(log), cutoff="at").fit(log[["shop", "at"]])
    assert list_seasonal_prefixes(model) == []
    assert list(model.create_block_recurrence().create_state(1)) == ["lags.channels"]


@pytest.mark.parametrize("time_zone", ["America/New_York", "UTC"])
def test_cycle_follows_time_zone_of_its_pattern(time_zone):
    log = make_readings(LOCAL_HOURS, [24], LOCAL_HOURS.tz_convert(time_zone).hour)
    model = tabseq.LagFeatures(wrap_log(log), cutoff="at").fit(log[["shop", "at"]])
    cutoff = pd.Timestamp("2021-03-14 12:00", tz=time_zone)  # daylight saving time began that morning
    features = model.transform(pd.DataFrame({"shop": [0], "at": cutoff.tz_convert(LOCAL_HOURS.tz)}))
    expected = log.loc[(log["shop"] == 0) & (log["at"] == cutoff - pd.DateOffset(days=1)), "sales"]
    assert features["lag_sales_cycle_1d_last"].item() == expected.item()


def test_outlier_does_not_hide_cycle():
    log = make_readings(HOURS, [24])
    log.loc[log["at"] == HOURS[500], "sales"] = 1e5
    model = tabseq.LagFeatures(wrap_log(log), cutoff="at").fit(log[["shop", "at"]])
    assert list_seasonal_prefixes(model) == ["lag_sales_cycle_1d"]


def test_label_adds_channel_beyond_default_limit():
    log = make_readings(HOURS[:500], [24])
    patterns = np.random.default_rng(1).normal(size=(24, 8))
    log[[f"sensor_{index}" for index in range(8)]] = patterns[log["at"].dt.hour]
    X = log[["shop", "at"]]
    unlabelled_prefixes = list_seasonal_prefixes(tabseq.LagFeatures(wrap_log(log), cutoff="at").fit(X))
    labelled_prefixes = list_seasonal_prefixes(tabseq.LagFeatures(wrap_log(log), cutoff="at").fit(X, log["sales"] + 1))
    assert len(unlabelled_prefixes) == 4
    assert labelled_prefixes == [*unlabelled_prefixes, "lag_sales_cycle_1d"]


def test_each_fold_selects_lead_from_its_own_labels():
    log = make_readings(HOURS[:500], [24])
    sales = log.groupby("shop")["sales"]
    y = sales.shift(-3).where(log["shop"] < 2, sales.shift(-8)).dropna()
    X = log.loc[y.index, ["shop", "at"]]
    data = tabseq.LagFeatures(wrap_log(log), cutoff="at").read_training_data(X, y, None, read_all_static=False)
    is_first_fold = X["shop"].to_numpy()[data.rows.position] < 2
    splits = [Split(mask, np.zeros_like(mask)) for mask in (is_first_fold, ~is_first_fold)]
    lags, fold_columns = plan_fold_lags(data.preprocessor, data.dataset, data.labels, splits)
    fold_names = [{lags.names[column] for column in columns} for columns in fold_columns]
    assert {name.split("_")[4] for name in fold_names[0] - fold_names[1]} == {"3h"}
    assert {name.split("_")[4] for name in fold_names[1] - fold_names[0]} == {"8h"}


def compute_expected_statistics(history, cutoff, channel, season):
    """The statistics from all events of `history`, in bins of duration 1. `cutoff` is an integer."""
    is_total = channel.type != ChannelType.MEAN
    values = history["amount"].dropna() if channel.column else pd.Series(1.0, history.index)
    if values.empty:
        return [-1.0] * len(SEASONAL_STATISTICS)
    bins = np.floor(history.loc[values.index, "at"])
    bin_values = values.groupby(bins).agg("sum" if is_total else "mean").to_dict()

    def read_window(end, length):
        window = [bin_values[index] for index in range(end - length + 1, end + 1) if index in bin_values]
        if end - length + 1 < min(bin_values) or not (window or is_total):
            return np.nan
        return sum(window) if is_total else np.mean(window)

    latest_bin = cutoff - 1 if is_total else int(max(bin_values))
    latest_length = season.length if is_total else 1
    latest = read_window(latest_bin, latest_length)
    end = cutoff + season.lead + season.length - 1
    while end > latest_bin:
        end -= season.period
    shifts = season.period * np.arange(season.cycle_count)
    targets = pd.Series([read_window(end - shift, season.length) for shift in shifts])
    references = pd.Series([read_window(latest_bin - season.period - shift, latest_length) for shift in shifts])
    observed = targets.dropna().tolist() or [latest]
    changes = (targets - references).dropna().tolist() or [0]
    excesses = (latest - references).dropna().tolist() or [0]
    statistics = [observed[0], np.mean(observed), changes[0], np.mean(changes), np.mean(excesses)]
    return np.nan_to_num([latest, *statistics, latest + np.mean(changes)], nan=-1).tolist()


@given(
    seed=st.integers(0, 1000),
    season=st.builds(Season, st.integers(2, 7), st.integers(1, 4), st.integers(0, 9), st.integers(1, 4)),
)
@settings(max_examples=10)
def test_statistics_match_direct_computation_from_earlier_events(seed, season):
    rng = np.random.default_rng(seed)
    times = rng.integers(120, size=200) / 2
    log = pd.DataFrame({"shop": rng.integers(2, size=200), "at": times + 40 * (times > 30), "amount": rng.random(200)})
    log.loc[rng.random(200) < 0.2, "amount"] = np.nan
    X = pd.DataFrame({"shop": rng.integers(3, size=12), "at": rng.integers(130, size=12)})
    channels = [
        Channel(ChannelType.EVENT_COUNT),
        Channel(ChannelType.SUM, "amount"),
        Channel(ChannelType.MEAN, "amount"),
    ]
    features = [
        LagFeature("", channel, statistic, None, -1.0, season=season)
        for channel in channels
        for statistic in SEASONAL_STATISTICS
    ]
    model = tabseq.LagFeatures(wrap_log(log), cutoff="at").fit(log[["shop", "at"]])
    preprocessor = model.get_only_history().preprocessor
    lags = SeasonalRecurrence(features, TimeGrid(1.0), preprocessor.schema)
    outputs = preprocessor.compute_outputs(wrap_log(log), X, "at", lags)[LAGS].reshape(len(X), len(channels), -1)
    for (shop, cutoff), output in zip(X.to_numpy(), outputs, strict=True):
        history = log[(log["shop"] == shop) & (log["at"] < cutoff)]
        step_means = history.groupby("at", as_index=False)["amount"].mean()
        for channel, actual in zip(channels, output, strict=True):
            events = step_means if channel.type == ChannelType.MEAN else history
            assert actual == pytest.approx(compute_expected_statistics(events, cutoff, channel, season))


@pytest.mark.parametrize(
    "log",
    [
        pytest.param(make_readings(LOCAL_HOURS, [24], LOCAL_HOURS.hour, 0.1), id="readings"),
        pytest.param(make_transactions(day_count=30, hourly_rate=1), id="transactions"),
    ],
)
def test_stream_and_small_chunks_equal_batch_path(log, tmp_path, monkeypatch):
    X = log[["shop", "at"]]
    model = tabseq.LagFeatures(wrap_log(log), cutoff="at").fit(X)
    assert list_seasonal_prefixes(model)
    model.save(tmp_path / "model")
    stream = tabseq.Stream(model)
    boundaries = X["at"].quantile([0, 0.1, 0.6, 1], interpolation="lower").tolist()
    for start, end in pairwise(boundaries):
        stream.update(log[log["at"].between(start, end, inclusive="left")]).save(tmp_path / "state")
        stream = tabseq.Stream.load(tmp_path / "state", tabseq.load(tmp_path / "model"))
        rows = pd.DataFrame({"shop": range(ENTITY_COUNT + 1), "at": end})
        pd.testing.assert_frame_equal(stream.transform(rows), model.transform(rows))

    expected = model.transform(X[::7])
    monkeypatch.setattr(recurrence, "MAX_CHUNK_STEPS", 300)
    pd.testing.assert_frame_equal(model.transform(X[::7]), expected)


def test_full_history_targets_next_reading():
    log = make_readings(HOURS, [24])
    X = pd.DataFrame({"shop": range(ENTITY_COUNT)})
    features = tabseq.LagFeatures(wrap_log(log)).fit_transform(X)
    assert features["lag_sales_cycle_1d_last"].tolist() == log.loc[log["at"] == HOURS[-24], "sales"].tolist()
