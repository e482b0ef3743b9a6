"""A synthetic log of hourly meter readings, for the pipelines that need no labels."""

import datetime as dt

import numpy as np
import polars as pl


def make_readings(meter_count: int = 4, day_count: int = 60) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    hour_count = 24 * day_count
    meter = np.arange(meter_count).repeat(hour_count)
    hour = np.tile(np.arange(hour_count), meter_count)
    is_holiday = (rng.random(day_count) < 0.2)[hour // 24]
    load = 50 + 20 * np.sin(hour * np.pi / 12) - 15 * is_holiday + rng.normal(size=len(hour))
    current = load / 4 + rng.normal(0, 0.1, len(hour))
    log = pl.DataFrame({"meter": meter, "at": hour, "load": load, "current": current, "holiday": is_holiday})
    return log.with_columns(at=dt.datetime(2024, 1, 1) + pl.duration(hours="at"))
