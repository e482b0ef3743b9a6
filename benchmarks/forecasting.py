"""Compares Forecaster with naive forecasts and XGBoost on lags, 1 to 24 hours ahead.

    python benchmarks/forecasting.py [AIR_FORECAST_DIRECTORY]

Models are fitted on the hours before a date, and forecast from every 23rd hour after it. The metric is the mean
absolute error.
"""

import datetime as dt
import sys
import time
from dataclasses import dataclass

import numpy as np
import polars as pl
import xgboost

import tabseq
from lag_baseline import Task

HOURS_PER_DAY = 24
HOURS_PER_WEEK = 168
HOURS_PER_YEAR = 8760
FORECAST_STEPS = 24
REPORTED_LEAD_TIMES = (1, 6, 12, 24)
XGBOOST_SAMPLE_COUNT = 400_000


@dataclass(frozen=True)
class XGBoostData:
    features: np.ndarray
    y: np.ndarray
    is_validation: np.ndarray


def make_load_log(meter_count=8, hour_count=2 * HOURS_PER_YEAR):
    """Daily and weekly seasons, heating and cooling, holidays, and a drifting level. The temperature is a forecast."""
    rng = np.random.default_rng(0)
    hour = np.arange(hour_count)

    def sample_autoregression(coefficient, noise_scale):
        return np.convolve(rng.normal(0, noise_scale, hour_count), coefficient ** np.arange(2000))[:hour_count]

    temperature = 12 - 10 * np.cos(hour * 2 * np.pi / HOURS_PER_YEAR) - 4 * np.cos(hour * np.pi / 12)
    temperature += sample_autoregression(0.98, 0.8)
    is_holiday = (rng.random(hour_count // HOURS_PER_DAY) < 0.04).repeat(HOURS_PER_DAY)
    is_workday = (hour // HOURS_PER_DAY % 7 < 5) & ~is_holiday
    meter_logs = []
    for meter in range(meter_count):
        peak_hour = rng.uniform(11, 18)
        daily_profile = np.exp(-(((hour % HOURS_PER_DAY - peak_hour) / 4) ** 2))
        heating = rng.uniform(0.01, 0.04) * (12 - temperature).clip(0)
        cooling = rng.uniform(0, 0.06) * (temperature - 20).clip(0)
        relative_load = 1 + daily_profile * (0.3 + 0.6 * is_workday) + (heating + cooling)
        load = rng.uniform(50, 150) * relative_load * np.exp(sample_autoregression(0.95, 0.015))
        temperature_forecast = temperature + rng.normal(0, 1, hour_count)
        columns = {
            "id": meter,
            "t": hour,
            "y": load + rng.normal(0, 2, hour_count),
            "holiday": is_holiday.astype(float),
            "temperature": temperature_forecast,
        }
        meter_logs.append(pl.DataFrame(columns))
    return pl.concat(meter_logs).with_columns(t=dt.datetime(2024, 1, 1) + pl.duration(hours="t"))


def encode_and_fill(log):
    """Replace text with its rank, and each null with the entity's previous value, or else with 0."""
    encoded_log = log.with_columns(pl.col(pl.String).exclude("id").rank("dense"))
    return encoded_log.with_columns(pl.exclude("id", "t").forward_fill().over("id").fill_null(0))


def compute_lag_features(filled_log, known_columns, origins, lead_times):
    """`filled_log` is a sorted hourly log without nulls, and `origins` are the indices of the last observed rows."""
    targets = origins + lead_times
    y = filled_log["y"].to_numpy()
    cumulative_y = np.append(0, y.cumsum())
    values = filled_log.drop("id", "t").select(pl.all().cast(pl.Float32)).to_numpy()
    calendar = filled_log.select(
        hour=pl.col("t").dt.hour(),
        day=pl.col("t").dt.weekday(),
        month=pl.col("t").dt.month(),
        id=pl.col("id").rank("dense"),
    )
    columns = [lead_times, values[origins], values[origins] - values[origins - 3], calendar.to_numpy()[targets]]
    columns += [y[origins - lag] for lag in (1, 2, 3, 6, 12, HOURS_PER_DAY, HOURS_PER_WEEK)]
    columns += [y[targets - lag] for lag in (HOURS_PER_DAY, 2 * HOURS_PER_DAY, HOURS_PER_WEEK)]
    for window in (6, HOURS_PER_DAY, HOURS_PER_WEEK):
        columns.append((cumulative_y[origins + 1] - cumulative_y[origins + 1 - window]) / window)
    for name in known_columns:
        columns += [filled_log[name].to_numpy()[targets - lag] for lag in (0, HOURS_PER_DAY, HOURS_PER_WEEK)]
    return np.column_stack(columns)


def sample_xgboost_data(log, filled_log, known_columns, split_time):
    """Sample origins and lead times before `split_time`. The latest tenth are the validation set."""
    rng = np.random.default_rng(0)
    y = log["y"].to_numpy()
    times = log["t"].to_numpy()
    is_interior = log.select(pl.col("id").shift(HOURS_PER_WEEK) == pl.col("id").shift(-FORECAST_STEPS)).to_series()
    is_before_split = times < np.datetime64(split_time - dt.timedelta(hours=FORECAST_STEPS))
    candidates = np.flatnonzero(is_interior.fill_null(False).to_numpy() & is_before_split)
    origins = rng.choice(candidates, XGBOOST_SAMPLE_COUNT)
    lead_times = rng.integers(1, FORECAST_STEPS + 1, len(origins))
    is_observed = np.isfinite(y[origins + lead_times])
    origins = origins[is_observed]
    lead_times = lead_times[is_observed]
    validation_start = np.sort(times[origins])[-len(origins) // 10]
    return XGBoostData(
        features=compute_lag_features(filled_log, known_columns, origins, lead_times),
        y=y[origins + lead_times],
        is_validation=times[origins] >= validation_start,
    )


def fit_xgboost(data, loss):
    booster = xgboost.XGBRegressor(
        objective=f"reg:{loss}error",
        n_estimators=600,
        learning_rate=0.1,
        subsample=0.8,
        colsample_bytree=0.6,
        early_stopping_rounds=30,
    )
    is_training = ~data.is_validation
    validation_set = (data.features[data.is_validation], data.y[data.is_validation])
    return booster.fit(data.features[is_training], data.y[is_training], eval_set=[validation_set], verbose=False)


def forecast_with_tabseq(log, known_columns, split_time, cutoffs):
    model = tabseq.Forecaster("y", steps=FORECAST_STEPS, known=known_columns, random_state=0)
    model.fit(tabseq.Events(log.filter(pl.col("t") < split_time), entity="id", time="t"))
    future = log.select("id", "t", *known_columns) if known_columns else None
    return model.predict(log, cutoff=cutoffs, future=future)


def print_errors(errors, lead_times):
    """`errors` maps each model's name to the absolute error of each forecast."""

    def compute_mean_error(model_name, lead_time):
        return np.nanmean(errors[model_name][lead_times == lead_time])

    print("| Hours ahead |", " | ".join(map(str, REPORTED_LEAD_TIMES)), "| all |")
    for model_name, model_errors in errors.items():
        cells = [compute_mean_error(model_name, lead_time) for lead_time in REPORTED_LEAD_TIMES]
        cells.append(np.nanmean(model_errors))
        print(f"| {model_name} |", " | ".join(f"{cell:.2f}" for cell in cells), "|")
    win_count = 0
    for lead_time in range(1, FORECAST_STEPS + 1):
        mean_errors = {model_name: compute_mean_error(model_name, lead_time) for model_name in errors}
        if min(mean_errors, key=mean_errors.get) == "tabseq":
            win_count += 1
    print(f"tabseq is best at {win_count} of {FORECAST_STEPS} lead times", flush=True)


def compare_forecasts(title, log, split_time, known_columns):
    log = log.sort("id", "t")
    filled_log = encode_and_fill(log)
    last_cutoff = log["t"].max() - dt.timedelta(hours=FORECAST_STEPS)
    cutoffs = pl.datetime_range(split_time, last_cutoff, "23h", eager=True)

    start_time = time.perf_counter()
    forecast_table = forecast_with_tabseq(log, known_columns, split_time, cutoffs)
    seconds = {"tabseq": time.perf_counter() - start_time}
    forecast_table = forecast_table.join(log.select("id", "t").with_row_index(), on=["id", "t"])
    targets = forecast_table["index"].cast(pl.Int64).to_numpy()
    lead_times = forecast_table["steps_ahead"].to_numpy()
    origins = targets - lead_times

    filled_y = filled_log["y"].to_numpy()
    forecasts = {
        "tabseq": forecast_table["y"].to_numpy(),
        "previous hour": filled_y[origins],
        "yesterday": filled_y[targets - HOURS_PER_DAY],
        "last week": filled_y[targets - HOURS_PER_WEEK],
    }
    xgboost_data = sample_xgboost_data(log, filled_log, known_columns, split_time)
    for loss in ("absolute", "squared"):
        start_time = time.perf_counter()
        booster = fit_xgboost(xgboost_data, loss)
        test_features = compute_lag_features(filled_log, known_columns, origins, lead_times)
        forecasts[f"XGBoost, {loss} loss"] = booster.predict(test_features)
        seconds[loss] = time.perf_counter() - start_time

    y_true = log["y"].to_numpy()[targets]
    print(f"{title}: seconds", {model_name: round(duration) for model_name, duration in seconds.items()})
    print_errors({model_name: np.abs(forecast - y_true) for model_name, forecast in forecasts.items()}, lead_times)


if __name__ == "__main__":
    compare_forecasts("synthetic load", make_load_log(), dt.datetime(2025, 9, 1), ["holiday", "temperature"])
    for task_directory in sys.argv[1:]:
        air_log = Task.load(task_directory).events.rename({"station": "id", "timestamp": "t", "PM2.5": "y"})
        compare_forecasts("PM2.5", air_log, dt.datetime(2016, 3, 1), [])
