import datetime as dt

import numpy as np
import polars as pl
import pytest

import tabseq
from synthetic_logs import SMALL_SETTINGS, assert_close, wrap_log

START_TIME = dt.datetime(2024, 1, 1)
HOUR_COUNT = 2400
CUTOFF = START_TIME + dt.timedelta(hours=HOUR_COUNT - 48)
METER_IDS = ["a", "b", "c"]


def make_meter_log():
    """A daily sine wave, which a planned shutdown lowers."""
    rng = np.random.default_rng(0)
    hour = np.tile(np.arange(HOUR_COUNT), len(METER_IDS))
    is_shutdown = (rng.random(HOUR_COUNT // 4) < 0.3)[hour // 4]
    log = pl.DataFrame(
        {
            "id": np.repeat(METER_IDS, HOUR_COUNT),
            "t": hour,
            "load": 10 + 3 * np.sin(hour * np.pi / 12) - 4 * is_shutdown + rng.normal(0, 0.2, len(hour)),
            "plan": np.where(is_shutdown, "shut", "open"),
        }
    )
    return log.with_columns(t=START_TIME + pl.duration(hours="t"))


LOG = make_meter_log()
HISTORY = LOG.filter(pl.col("t") < CUTOFF)
FUTURE = LOG.filter(pl.col("t") >= CUTOFF).drop("load")


def fit_forecaster(log=HISTORY, epochs=30, **parameters):
    training = tabseq.Training(epochs=epochs, window=96)
    model = tabseq.Forecaster("load", network=SMALL_SETTINGS["network"], training=training, random_state=0)
    return model.set_params(**parameters).fit(wrap_log(log))


@pytest.fixture(scope="module")
def forecaster():
    return fit_forecaster(known="plan")


def compute_mean_error(forecast):
    joined = forecast.join(LOG, on=["id", "t"], suffix="_true")
    assert len(joined) == len(forecast)
    return (joined["load"] - joined["load_true"]).abs().mean()


def test_forecaster_learns_seasonality():
    forecast = fit_forecaster().predict(HISTORY)
    assert forecast.columns == ["id", "t", "steps_ahead", "load"]
    keys = forecast["id", "t", "steps_ahead"]
    assert keys.row(23) == ("a", CUTOFF + dt.timedelta(hours=23), 24)
    assert keys.row(24) == ("b", CUTOFF, 1)
    seasonal_naive_forecast = LOG.with_columns(pl.col("load").shift(24)).join(forecast["id", "t"], on=["id", "t"])
    assert 0.4 < compute_mean_error(forecast) < compute_mean_error(seasonal_naive_forecast)


def test_known_column_lowers_error(forecaster):
    assert compute_mean_error(forecaster.predict(HISTORY, future=FUTURE)) < 0.4


def test_forecast_ignores_target_values_from_cutoff_onward(forecaster):
    expected = forecaster.predict(HISTORY, future=FUTURE)
    corrupted_log = LOG.with_columns(pl.col("load") + 99 * (pl.col("t") >= CUTOFF))
    cutoffs = [CUTOFF - dt.timedelta(hours=5), CUTOFF]
    actual = forecaster.predict(corrupted_log, cutoff=cutoffs, future=corrupted_log).filter(cutoff=CUTOFF)
    assert actual["id", "t"].equals(expected["id", "t"])
    assert_close(actual["load"], expected["load"])


def test_saved_forecaster_accepts_future_shared_by_all_entities(forecaster, tmp_path):
    forecaster.save(tmp_path / "model")
    shared_future = FUTURE.filter(id="a").drop("id").reverse()
    actual = tabseq.load(tmp_path / "model").predict(HISTORY.to_pandas(), future=shared_future)
    assert_close(actual["load"], forecaster.predict(HISTORY, future=FUTURE)["load"])


def test_short_log_with_numeric_time():
    log = pl.DataFrame({"id": [1, 1, 1, 2], "t": [2, 4, 6, 1], "load": [1, None, 3, 2]})
    forecast = fit_forecaster(log, epochs=1, steps=2).predict(log)
    assert forecast["id", "t"].rows() == [(1, 8), (1, 10), (2, 3), (2, 5)]


@pytest.mark.parametrize(
    ("log", "arguments", "message"),
    [
        (HISTORY, {}, "future="),
        (HISTORY, {"future": FUTURE.drop("plan")}, "no column 'plan' in future"),
        (HISTORY, {"future": FUTURE.filter(pl.col("id") != "b")}, "no row for entity 'b'"),
        (HISTORY, {"future": FUTURE, "cutoff": START_TIME}, "nothing to forecast from"),
        (wrap_log(HISTORY, known_at=dt.timedelta(days=1)), {}, "known_at="),
    ],
)
def test_predict_refuses_invalid_input(forecaster, log, arguments, message):
    with pytest.raises(tabseq.InputError, match=message):
        forecaster.predict(log, **arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"log": HISTORY.with_columns(load=pl.col("plan"))}, "columns of numbers"), ({"steps": 500}, "steps=500")],
)
def test_fit_refuses_invalid_input(arguments, message):
    with pytest.raises(tabseq.InputError, match=message):
        fit_forecaster(**arguments)


def test_saved_forecaster_keeps_calendar_frequency(tmp_path):
    month_ends = pl.date_range(dt.date(2020, 1, 31), dt.date(2024, 4, 30), "1mo", eager=True).dt.month_end()
    log = pl.DataFrame({"id": "a", "t": month_ends[:-4], "load": np.arange(48.0)})
    fit_forecaster(log, epochs=1, steps=4).save(tmp_path / "model")
    assert tabseq.load(tmp_path / "model").predict(log)["t"].equals(month_ends[-4:])
