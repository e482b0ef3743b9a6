"""Forecast tomorrow's load, given whether tomorrow is a holiday."""

import datetime as dt

import polars as pl

import tabseq
from sensors import make_readings

log = make_readings()
is_tomorrow = pl.col("at") >= dt.datetime(2024, 2, 29)
history = log.filter(~is_tomorrow)
tomorrow = log.filter(is_tomorrow)
events = tabseq.Events(history, entity="meter", time="at")

forecaster = tabseq.Forecaster("load", steps=24, known="holiday", random_state=0)
forecaster.fit(events)
forecast = forecaster.predict(events, future=tomorrow.select("meter", "at", "holiday"))

errors = forecast["load"] - tomorrow["load"]
print(forecast.head(3))
print(f"Mean absolute error {errors.abs().mean():.2f}")
