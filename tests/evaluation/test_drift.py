import numpy as np
import polars as pl
import pytest

import tabseq
from synthetic_logs import wrap_log
from tabseq.sequences import profile


def make_correlated_log(seed, entity_count=200):
    """One entity's events are correlated, so a test that assumes independent events raises false alarms."""
    rng = np.random.default_rng(seed)
    entity = np.repeat(np.arange(entity_count), rng.integers(1, 30, entity_count))
    event_count = len(entity)
    entity_effect = rng.normal(size=entity_count)[entity]
    level = 0.7 * entity_effect + 0.7 * rng.normal(size=event_count)
    amount = np.where(entity_effect > 1, np.nan, rng.lognormal(size=event_count))
    time = rng.uniform(0, 100, event_count)
    item = [f"item{rank}" for rank in rng.zipf(1.3, event_count)]
    return pl.DataFrame({"id": entity, "t": time, "level": level, "amount": amount, "item": item})


def fit_model(log):
    return tabseq.LagFeatures(wrap_log(log)).fit(log.select("id").unique())


def find_alarms(model, log):
    return tabseq.drift(model, log).filter("alarm")["column", "aspect"].rows()


@pytest.fixture(scope="module")
def model():
    return fit_model(make_correlated_log(0, entity_count=400))


def test_new_samples_rarely_raise_alarm_and_shifted_samples_do(model):
    logs = [make_correlated_log(seed) for seed in range(1, 101)]
    shifted_logs = [log.with_columns(pl.col("level") + 0.5) for log in logs]
    assert sum(bool(find_alarms(model, log)) for log in logs) <= 5
    assert sum(("level", "values") in find_alarms(model, log) for log in shifted_logs) >= 90


@pytest.mark.parametrize(
    ("change", "expected_alarm"),
    [
        (pl.when(pl.col("t") < 60).then("amount"), ("amount", "missing rate")),
        (pl.col("item").replace({"item1": "new"}), ("item", "unseen levels")),
        (pl.col("t") * 2, ("t", "gaps")),
    ],
)
def test_change_raises_alarm_for_its_aspect(model, change, expected_alarm):
    assert expected_alarm in find_alarms(model, make_correlated_log(1).with_columns(change))


def test_constant_column_raises_alarm_for_one_other_value():
    log = make_correlated_log(0).with_columns(fee=0.1)
    model = fit_model(log)
    assert find_alarms(model, pl.concat([log, log, log]).sample(fraction=1, shuffle=True, seed=0)) == []
    changed_log = log.with_columns(log["fee"].clone().scatter(7, 0.2))
    assert tabseq.drift(model, changed_log).filter("alarm").rows() == [("fee", "values", 0, 1 / len(log), True)]


def test_values_that_profile_sample_misses_are_measured(monkeypatch):
    monkeypatch.setattr(profile, "SAMPLE_SIZE", 20)
    log = make_correlated_log(0).with_columns(
        chargeback=pl.when(pl.int_range(pl.len()) == 7).then(500).otherwise(0),
        lab_result=pl.when(pl.int_range(pl.len()) % 50 == 0).then(pl.col("level") + 100),
    )
    model = fit_model(log.select("id", "t", "chargeback", "lab_result"))
    assert find_alarms(model, log) == []
    assert find_alarms(model, log.with_columns(pl.col("lab_result") + 5)) == [("lab_result", "values")]


def test_single_series_raises_alarm_only_when_shifted():
    log = make_correlated_log(1).with_columns(id=1, t=pl.int_range(pl.len()))
    model = fit_model(log[:1500])
    later_log = log[1500:]
    assert find_alarms(model, later_log) == []
    assert find_alarms(model, later_log.with_columns(pl.col("level") - 1)) == [("level", "values")]


DAY = pl.col("t") // 24


def make_seasonal_log(entity_count):
    """Three years of about 8,000 events each, with a yearly cycle, and a new product every ten days."""
    rng = np.random.default_rng(0)
    event_count = 24_000
    hours = rng.uniform(0, 3 * 360 * 24, event_count)
    season = np.sin(2 * np.pi * hours / (360 * 24))
    columns = {
        "id": rng.integers(entity_count, size=event_count),
        "t": hours,
        "temperature": 10 * season + rng.normal(0, 3, event_count),
        "load": rng.normal(50, 5, event_count),
        "price": rng.lognormal(size=event_count),
        "lab_result": np.where(rng.random(event_count) < 0.035, rng.normal(size=event_count), np.nan),
        "wind": np.where(rng.normal(season) > 0, "south", "north"),
        "product": [f"product{index:.0f}" for index in hours // 240 - rng.integers(20, size=event_count)],
    }
    return pl.DataFrame(columns, nan_to_null=True)


@pytest.fixture(scope="module", params=[5, 1000], ids=["few_entities", "long_gaps"])
def seasonal_case(request):
    log = make_seasonal_log(request.param)
    return fit_model(log.filter(DAY < 900)), log


@pytest.mark.parametrize("day_count", [7, 30, 180])
def test_ordinary_period_during_or_after_training_raises_no_alarm(seasonal_case, day_count):
    model, log = seasonal_case
    for first_day in (0, 75, 255, 500, 900):
        assert find_alarms(model, log.filter(DAY.is_between(first_day, first_day + day_count, "left"))) == []


def replace_sparsely(name, value):
    return pl.when(pl.int_range(pl.len()) % 40 == 0).then(pl.lit(value)).otherwise(name).alias(name)


@pytest.mark.parametrize(
    ("change", "expected_alarm"),
    [
        pytest.param(replace_sparsely("temperature", -9999), ("temperature", "values"), id="sentinel"),
        pytest.param(replace_sparsely("price", -1), ("price", "values"), id="negative_sentinel"),
        pytest.param(pl.col("temperature") * 1.8 + 32, ("temperature", "values"), id="unit"),
        pytest.param(pl.col("load") + 3, ("load", "values"), id="shift"),
        pytest.param(pl.when(False).then("load"), ("load", "missing rate"), id="null"),
        pytest.param(pl.when(False).then("lab_result"), ("lab_result", "missing rate"), id="sparse_null"),
        pytest.param(replace_sparsely("wind", "calm"), ("wind", "unseen levels"), id="new_category"),
    ],
)
def test_change_in_two_months_of_seasonal_log_raises_alarm(seasonal_case, change, expected_alarm):
    model, log = seasonal_case
    assert find_alarms(model, log.filter(DAY.is_between(900, 960)).with_columns(change)) == [expected_alarm]


def test_sentinel_values_in_few_entities_raise_alarm(model):
    log = make_correlated_log(1).with_columns(level=pl.when(pl.col("id") < 4).then(-9999).otherwise("level"))
    expected_fraction = (log["id"] < 4).mean()
    assert tabseq.drift(model, log).filter("alarm").rows() == [("level", "values", 0, expected_fraction, True)]
