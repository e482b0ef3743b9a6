"""The imputer, the detector and the forecaster follow each entity's own level and scale, even when barely trained."""

from functools import cache

import numpy as np
import polars as pl
import pytest

import tabseq
from synthetic_logs import assert_close, wrap_log

ENTITY_COUNT = 12
STEP_COUNT = 150
STEP = np.arange(STEP_COUNT)
CHANGED_STEP = 120
SETTINGS = {
    "network": tabseq.Network(units=8),
    "training": tabseq.Training(epochs=3, window=32, batch=256),
    "random_state": 0,
}


def draw_noise(seed):
    return np.random.default_rng(seed).normal(size=(ENTITY_COUNT, STEP_COUNT))


def make_value_log(values):
    entity, step = np.indices(values.shape)
    return pl.DataFrame({"id": entity.ravel(), "t": step.ravel(), "x": values.ravel()}, nan_to_null=True)


def get_matrix(log, name):
    return log[name].to_numpy().reshape(ENTITY_COUNT, -1)


METER_LEVELS = np.linspace(1e8, 5e8, ENTITY_COUNT)[:, None]
ZEROS = np.zeros((ENTITY_COUNT, STEP_COUNT))
TRAINING_VALUES = {
    "ordinary": 50 + draw_noise(0),
    "meters": METER_LEVELS + draw_noise(0),
    "constant": ZEROS + 0.1,
    "rare": np.select([draw_noise(0) > 2.7, draw_noise(0) < -2], [500, np.nan], 0),
}


@cache
def fit_model(model_name, training_name):
    models = {
        "forecaster": tabseq.Forecaster("x", steps=3, **SETTINGS),
        "imputer": tabseq.SequenceImputer(**SETTINGS),
        "causal_imputer": tabseq.SequenceImputer(causal=True, **SETTINGS),
        "detector": tabseq.AnomalyDetector(false_alarm_rate=0.02, **SETTINGS),
    }
    return models[model_name].fit(wrap_log(make_value_log(TRAINING_VALUES[training_name])))


for_each_range = pytest.mark.parametrize(
    ("training_name", "levels", "noise_scale"),
    [
        pytest.param("ordinary", 5e5, 1e4, id="larger"),
        pytest.param("ordinary", 5e-3, 1e-4, id="smaller"),
        pytest.param("ordinary", 7e9, 1, id="large_with_small_changes"),
        pytest.param("ordinary", np.where(STEP < 60, 50, -1000), 1, id="shift_to_negative"),
        pytest.param("meters", METER_LEVELS, 1, id="meters"),
        pytest.param("constant", 7, 1, id="constant_in_training"),
    ],
)
for_each_constant = pytest.mark.parametrize(
    ("training_name", "value"), [("constant", 0.1), ("constant", 7), ("rare", 0), ("rare", 7)]
)


@for_each_range
def test_forecast_is_at_the_entity_level(training_name, levels, noise_scale):
    values = levels + noise_scale * draw_noise(1)
    forecast = fit_model("forecaster", training_name).predict(make_value_log(values[:, :-3]))
    assert np.abs(get_matrix(forecast, "x") - values[:, -3:]).mean() < 1.5 * noise_scale


@for_each_range
@pytest.mark.parametrize("model_name", ["imputer", "causal_imputer"])
def test_imputed_value_and_interval_are_at_the_entity_level(model_name, training_name, levels, noise_scale):
    values = levels + noise_scale * draw_noise(1)
    is_masked = STEP % 10 == 5
    log = make_value_log(np.where(is_masked, np.nan, values))
    imputed = fit_model(model_name, training_name).transform(log, interval=True)
    low, median, high = (get_matrix(imputed, name)[:, is_masked] for name in ("x__low", "x", "x__high"))
    expected = values[:, is_masked]
    assert np.abs(median - expected).mean() < 1.5 * noise_scale
    assert ((low < expected) & (expected < high)).mean() > 0.65
    assert np.median(high - low) < 6 * noise_scale


@for_each_range
def test_detector_flags_spikes_and_not_noise_at_the_entity_level(training_name, levels, noise_scale):
    values = levels + noise_scale * (draw_noise(1) + 20 * (STEP == CHANGED_STEP))
    is_flagged = get_matrix(fit_model("detector", training_name).transform(make_value_log(values)), "anomaly")
    assert is_flagged[:, CHANGED_STEP].all()
    assert is_flagged[:, 80:CHANGED_STEP].mean() < 0.05


@for_each_constant
def test_constant_value_is_forecast_and_imputed_exactly(training_name, value):
    log = make_value_log(ZEROS + np.where(STEP == CHANGED_STEP, np.nan, value))
    assert (fit_model("forecaster", training_name).predict(log)["x"] == value).all()
    for model_name in ("imputer", "causal_imputer"):
        assert (fit_model(model_name, training_name).transform(log)["x"] == value).all()


@for_each_constant
def test_only_a_change_in_a_constant_column_is_flagged(training_name, value):
    log = make_value_log(ZEROS + value + 0.5 * (STEP == CHANGED_STEP))
    is_flagged = get_matrix(fit_model("detector", training_name).transform(log), "anomaly")
    assert (is_flagged == (STEP == CHANGED_STEP))[:, 1:].all()


@pytest.mark.parametrize(
    ("causal", "expected"),
    [(False, ["new", "new", "ok", "other"]), (True, ["ok", "new", "ok", "other"])],
)
def test_imputer_follows_a_category_that_training_never_had(causal, expected):
    training_log = make_value_log(draw_noise(0)).with_columns(status=pl.lit("ok"))
    imputer = tabseq.SequenceImputer(causal=causal, **SETTINGS).fit(wrap_log(training_log))
    statuses = ["ok", "new", None, "new", None, "new", "ok", "typo", None, "ok", "other", "other", None]
    log = training_log.head(len(statuses)).with_columns(status=pl.Series(statuses)).reverse()
    assert imputer.transform(log).filter("status__filled").sort("t")["status"].to_list() == expected


def test_encoder_ignores_changes_in_a_column_that_was_constant():
    log = make_value_log(draw_noise(0)).with_columns(error_count=0.0)
    rows = log.select("id").unique(maintain_order=True)
    encoder = tabseq.SequenceEncoder(wrap_log(log), **SETTINGS).fit(rows)
    expected = encoder.transform(rows)
    assert encoder.set_params(events=wrap_log(log.with_columns(error_count=1e6))).transform(rows).equals(expected)


def test_loaded_models_keep_float64_precision(tmp_path):
    log = make_value_log(7e9 + draw_noise(1))
    model = fit_model("forecaster", "ordinary")
    model.save(tmp_path / "model")
    assert tabseq.load(tmp_path / "model").predict(log).equals(model.predict(log))


def make_tied_log(seed, tie_count, step_count=STEP_COUNT):
    """Each step has `tie_count` events. `status` is constant, and `unused` has no values."""
    log = make_value_log(np.zeros((ENTITY_COUNT, step_count * tie_count)))
    rng = np.random.default_rng(seed)
    return log.with_columns(
        t=pl.col("t") // tie_count,
        x=pl.Series(rng.normal(50, 1, len(log))),
        kind=pl.Series(rng.choice(["a", "b", "c"], len(log))),
        status=pl.lit("ok"),
        unused=pl.lit(None, pl.Float64),
    )


@cache
def fit_tied_detector(tie_count):
    log = make_tied_log(0, tie_count, step_count=600)
    with pytest.warns(tabseq.TabseqWarning, match="'unused' has no value"):
        return tabseq.AnomalyDetector(false_alarm_rate=0.02, **SETTINGS).fit(wrap_log(log))


@pytest.mark.parametrize("training_tie_count", [1, 5])
@pytest.mark.parametrize(
    ("name", "outliers"), [("x", [90, 10]), ("x", [90]), ("kind", ["new"]), ("status", ["failed"])]
)
def test_only_the_outliers_among_tied_events_are_flagged(training_tie_count, name, outliers):
    log = make_tied_log(1, training_tie_count, step_count=30).filter(id=0)
    tied_events = log.tail(1).with_columns(t=pl.lit(30, pl.Int64), x=50.1)[[0] * 5]
    tied_events = tied_events.with_columns(tied_events[name].clone().scatter(range(len(outliers)), outliers))
    scored = fit_tied_detector(training_tie_count).transform(pl.concat([log, tied_events])).tail(5)
    assert scored["anomaly"].to_list() == [index < len(outliers) for index in range(5)]
    assert scored["surprise_column"][0] == name


@pytest.mark.parametrize("tie_count", [1, 5])
def test_alarm_rate_matches_false_alarm_rate_and_burst_is_flagged(tie_count):
    log = make_tied_log(1, tie_count)
    burst = log[[500] * 100 * tie_count]
    scored = fit_tied_detector(tie_count).transform(pl.concat([log, burst]))
    assert 0.01 < scored["anomaly"][: len(log)].mean() < 0.04
    assert scored["anomaly"][len(log) :].all()
    assert scored["surprise_column"][-1] == "t"


def test_outlier_is_flagged_where_tied_events_always_cancel():
    log = make_value_log(100 + 5 * draw_noise(0))
    log = pl.concat([log, log.with_columns(-pl.col("x"))])
    detector = tabseq.AnomalyDetector(false_alarm_rate=0.02, **SETTINGS).fit(wrap_log(log))
    is_flagged = detector.transform(log.with_columns(pl.col("x") * (1 + 99 * (pl.col("t") == CHANGED_STEP))))["anomaly"]
    assert is_flagged.filter(log["t"] == CHANGED_STEP).all()
    assert is_flagged.mean() < 0.06


def test_column_without_training_values_does_not_affect_scores():
    detector = fit_tied_detector(1)
    log = make_tied_log(1, 1)
    assert detector.transform(log.with_columns(unused="x"))["surprise"].equals(detector.transform(log)["surprise"])


def test_stream_gives_batch_scores_for_ties_and_level_shifts(tmp_path):
    detector = fit_tied_detector(5)
    log = make_tied_log(1, 5, step_count=40).with_columns(pl.col("x") * (1 + 99 * (pl.col("t") > 2 * pl.col("id"))))
    log = log.sample(fraction=0.7, shuffle=True, seed=0).sort("t")
    stream = tabseq.Stream(detector)
    first_scores = stream.update(log.filter(pl.col("t") < 15))
    stream.save(tmp_path / "state")
    later_scores = tabseq.Stream.load(tmp_path / "state", detector).update(log.filter(pl.col("t") >= 15))
    assert_close(pl.concat([first_scores, later_scores])["surprise"], detector.transform(log)["surprise"], 1e-3)
