"""The detector keeps its false-alarm rate on later data, and still flags anomalies there."""

import numpy as np
import polars as pl
import pytest

import tabseq
from synthetic_logs import assert_close, wrap_log
from tabseq.inference.anomaly_adaptation import AdaptationConfig, ErrorAdaptation
from tabseq.inference.anomaly_thresholds import fit_thresholds

RATE = 0.02
SETTINGS = {
    "false_alarm_rate": RATE,
    "network": tabseq.Network(units=8),
    "training": tabseq.Training(epochs=4, window=32, batch=512),
    "random_state": 0,
}
VALUE_FUNCTIONS = {  # of standard normal noise, and of the time, which is 1 where training ends
    "trend": lambda noise, time: noise + 30 * time,
    "growth": lambda noise, time: np.exp(1.5 * time + 0.05 * noise),
    "heavy_tails": lambda noise, time: np.sinh(noise),
    "later_volatility": lambda noise, time: noise * np.where(time < 1, 1, 1.7),
    "later_shift": lambda noise, time: noise + 2 * (time >= 1),
}


def make_split_logs(value_function, entity_count, step_count):
    """The training log, and a later one of the same length."""
    entity, step = np.indices((entity_count, 2 * step_count)).reshape(2, -1)
    values = value_function(np.random.default_rng(0).normal(size=len(step)), step / step_count)
    log = pl.DataFrame({"id": entity, "t": step, "x": values})
    return log.filter(step < step_count), log.filter(step >= step_count)


@pytest.mark.parametrize(
    ("name", "entity_count", "min_ratio", "max_ratio"),
    [
        ("trend", 2, 0.33, 1.5),
        ("trend", 150, 0.33, 1.5),
        ("growth", 20, 0.33, 1.5),
        ("heavy_tails", 1, 0.5, 1.5),
        ("heavy_tails", 600, 0.5, 1.5),
        ("later_shift", 2, 0.1, 1.5),  # scaling compresses the errors of values far from the center
        ("later_volatility", 2, 0.5, 3),  # an increase of up to `size_tolerance` is not discounted
    ],
)
def test_later_log_has_bounded_alarm_rate_and_spike_is_flagged(name, entity_count, min_ratio, max_ratio):
    training_log, later_log = make_split_logs(VALUE_FUNCTIONS[name], entity_count, 6000 // entity_count)
    detector = tabseq.AnomalyDetector(**SETTINGS).fit(wrap_log(training_log))
    assert min_ratio * RATE < detector.transform(later_log)["anomaly"].mean() < max_ratio * RATE
    spike_size = 20 * later_log["x"].diff().abs().median()
    spiked_log = later_log.with_columns(pl.col("x") + spike_size * (pl.int_range(pl.len()) == len(later_log) - 1))
    assert detector.transform(spiked_log)["anomaly"][-1]


def test_new_category_is_flagged_only_where_training_had_no_turnover():
    logs = make_split_logs(VALUE_FUNCTIONS["heavy_tails"], 10, 300)
    training_log, later_log = (
        log.with_columns(release=pl.format("v{}", pl.col("t") // 30), status=pl.lit("ok")) for log in logs
    )
    detector = tabseq.AnomalyDetector(**SETTINGS).fit(wrap_log(training_log))
    scored_log = detector.transform(later_log.with_columns(later_log["status"].clone().scatter(100, "failed")))
    assert scored_log["anomaly"].mean() < 1.5 * RATE
    assert scored_log.row(100, named=True).items() >= {"anomaly": True, "surprise_column": "status"}.items()


def test_adaptation_continues_from_its_state_and_keeps_lasting_fault_large():
    adaptation = ErrorAdaptation(np.ones(1), np.ones(1, bool), AdaptationConfig())
    errors = np.tile(np.float32([40, -40]), 200)[:, None]
    event_counts = np.ones(len(errors))
    slots = np.zeros(len(errors), np.int64)
    expected = adaptation.adapt_errors(errors, event_counts, slots, adaptation.create_state(1))
    assert expected[0] == 40
    assert 9 < expected[-1] <= 10
    state = adaptation.create_state(1)
    parts = [adaptation.adapt_errors(errors[part], event_counts[part], slots[part], state) for part in np.s_[:7, 7:]]
    assert_close(np.vstack(parts), expected)


@pytest.mark.parametrize(
    ("cluster_length", "training_scale"), [(1, 1), (10, 1), (1, 0.8)], ids=["independent", "clustered", "overfitted"]
)
def test_thresholds_bound_true_rate_in_most_samples(cluster_length, training_scale):
    rng = np.random.default_rng(0)
    times = np.arange(8000)
    is_validation = times // 100 % 8 == 0
    rates = np.geomspace(1e-4, 1, 41)
    ratios = []
    for _ in range(50):
        scores = rng.exponential(size=len(times) // cluster_length).repeat(cluster_length)
        thresholds = fit_thresholds(np.where(is_validation, 1, training_scale) * scores, times, is_validation, rates)
        ratios.append(np.exp(-thresholds[20]) / rates[20])  # at a rate of 0.01
    assert 0.5 < np.median(ratios) < 1.3
    assert np.quantile(ratios, 0.8) < 1.5
