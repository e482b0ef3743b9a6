import copy

import numpy as np
import polars as pl
import pytest

import tabseq
from synthetic_logs import SMALL_SETTINGS, assert_close, make_log, wrap_log
from tabseq.sequences import recurrence

ROW_INDEX = pl.int_range(pl.len())
ANOMALY_INDEX = 50


def make_machine_log(seed, entity_count=100, step_count=100):
    """A slow sine wave, noise, and a mode that cycles, with a reading every ten time units."""
    rng = np.random.default_rng(seed)
    step = np.tile(np.arange(step_count), entity_count)
    phase = rng.uniform(0, 7, entity_count).repeat(step_count)
    return pl.DataFrame(
        {
            "id": np.arange(entity_count).repeat(step_count),
            "t": step * 10,
            "heat": np.sin(step / 8 + phase) + rng.normal(0, 0.05, len(step)),
            "load": rng.normal(size=len(step)),
            "mode": np.array(["x", "y", "z"])[step % 3],
        }
    )


LOG = make_machine_log(1)


@pytest.fixture(scope="module")
def detector():
    training_log = make_machine_log(0, entity_count=200)
    return tabseq.AnomalyDetector(network=SMALL_SETTINGS["network"], random_state=0).fit(wrap_log(training_log))


@pytest.mark.parametrize(
    ("column", "value", "event_count"),
    [
        pytest.param("heat", -pl.col("heat").sign(), 1, id="spike"),
        pytest.param("load", pl.lit(0.1), 5, id="stuck_value"),
        pytest.param("mode", pl.lit("x"), 1, id="wrong_category"),
        pytest.param("t", pl.lit(493), 1, id="early_event"),
    ],
)
def test_anomaly_is_flagged_with_its_column(detector, column, value, event_count):
    assert not detector.transform(LOG)["anomaly"][ANOMALY_INDEX]
    is_modified = ROW_INDEX.is_between(ANOMALY_INDEX - event_count + 1, ANOMALY_INDEX)
    modified_log = LOG.with_columns(pl.when(is_modified).then(value).otherwise(column).alias(column))
    event = detector.transform(modified_log).row(ANOMALY_INDEX, named=True)
    assert event["anomaly"] is True
    assert event["surprise_column"] == column


@pytest.mark.parametrize("rate", [0.05, 0.01])
def test_alarm_rate_on_clean_log_matches_false_alarm_rate(detector, rate):
    scored_log = copy.copy(detector).set_params(false_alarm_rate=rate).transform(LOG)
    assert rate / 2 < scored_log["anomaly"].mean() < rate * 2


def test_score_depends_only_on_history_of_its_entity(detector, monkeypatch):
    log = LOG.with_columns(pl.col("load").round())
    indices = log.with_row_index().filter(pl.col("t") < 600, pl.col("id") < 9)["index"].shuffle(0)
    expected = detector.transform(log)[indices]
    monkeypatch.setattr(recurrence, "MAX_CHUNK_STEPS", 7)
    assert_close(detector.transform(log[indices])["surprise"], expected["surprise"], rtol=1e-3)


def test_saved_detector_scores_log_with_ties_and_nulls(tmp_path):
    log = make_log(0).to_pandas()
    model = tabseq.AnomalyDetector(false_alarm_rate=0.1, training=SMALL_SETTINGS["training"], random_state=0)
    model.fit(wrap_log(log))
    model.save(tmp_path / "model")
    scored_log = tabseq.load(tmp_path / "model").transform(log)
    assert scored_log.equals(model.transform(log))
    assert scored_log[log.columns].equals(log)
    assert np.isfinite(scored_log["surprise"]).all()


def test_invalid_false_alarm_rate_is_refused(detector):
    with pytest.raises(tabseq.InputError, match="false_alarm_rate=2"):
        copy.copy(detector).set_params(false_alarm_rate=2).transform(LOG)
