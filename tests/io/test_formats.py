"""A fitted model reads a short, ambiguous table as it read the training data."""

import datetime as dt

import polars as pl
import pytest

import tabseq

TRAINING_LINES = [
    "user;at;cost;region",
    *(f"a;{day}/03/2025;1.234,5;{region}" for day in (27, 28, 29) for region in ("EU", "NA")),
]
TRAINING_X = pl.DataFrame({"user": ["a"], "as_of": ["30/03/2025"]})
SHORT_LINES = ["user;at;cost;region", "a;03/04/2025;1.250;NA"]
SHORT_X = pl.DataFrame({"user": ["a"], "as_of": ["05/04/2025"]})
EPOCH_SECONDS = 1_735_689_600


def write_log(path, lines):
    path.write_text("\n".join(lines))
    return tabseq.Events(path, entity="user", time="at")


@pytest.fixture
def model_path(tmp_path):
    events = write_log(tmp_path / "training.csv", TRAINING_LINES)
    tabseq.LagFeatures(events, cutoff="as_of").fit(TRAINING_X).save(tmp_path / "model.tabseq")
    return tmp_path / "model.tabseq"


def test_loaded_model_remembers_day_order_and_decimal_mark(model_path, tmp_path):
    events = write_log(tmp_path / "today.csv", SHORT_LINES)
    model = tabseq.load(model_path, events=events)
    for features in (model.transform(SHORT_X), tabseq.Stream(model).update(events).transform(SHORT_X)):
        assert features.select("lag_cost_last", "lag_events_since").row(0) == (1250, 2)
        assert features.select(pl.col("^lag_region_NA_.*$")).to_numpy().any()


def test_unambiguous_table_overrides_fitted_format(model_path, tmp_path):
    events = write_log(tmp_path / "today.csv", ["user,at,cost,region", "a,03/26/2025,1.5,EU"])
    features = tabseq.load(model_path, events=events).transform(SHORT_X)
    assert features.select("lag_cost_last", "lag_events_since").row(0) == (1.5, 10)


def test_detector_remembers_format(tmp_path):
    lines = [line.replace("a;", f"{user};") for user in range(20) for line in TRAINING_LINES[1:]]
    events = write_log(tmp_path / "training.csv", [TRAINING_LINES[0], *lines])
    detector = tabseq.AnomalyDetector(training=tabseq.Training(epochs=1), verbose=False).fit(events)
    scored = detector.transform(write_log(tmp_path / "today.csv", SHORT_LINES))
    assert scored.select("at", "cost").row(0) == (dt.date(2025, 4, 3), 1250)


def make_epoch_events(times):
    return tabseq.Events(pl.DataFrame({"user": "a", "at": times, "cost": 1.0}), entity="user", time="at")


@pytest.mark.parametrize("factor", [10**3, 10**6, 10**9])
def test_epochs_in_another_unit_are_refused(factor):
    seconds = [EPOCH_SECONDS, EPOCH_SECONDS + 60]
    other_events = make_epoch_events([time * factor for time in seconds])
    X = pl.DataFrame({"user": ["a"], "as_of": [EPOCH_SECONDS + 30]})
    other_X = X.with_columns(pl.col("as_of") * factor)
    model = tabseq.LagFeatures(make_epoch_events(seconds), cutoff="as_of").fit(X)
    calls = [
        lambda: model.transform(other_X),
        lambda: tabseq.Stream(model).update(other_events),
        lambda: tabseq.Stream(model).transform(other_X),
        lambda: tabseq.LagFeatures(other_events, cutoff="as_of").fit(X),
        lambda: tabseq.LagFeatures({"a": model.events, "b": other_events}, cutoff="as_of").fit(X),
        lambda: tabseq.LagFeatures(make_epoch_events([seconds[0], seconds[1] * factor]), cutoff="as_of").fit(X),
        lambda: model.set_params(events=other_events).transform(other_X),
    ]
    for call in calls:
        with pytest.raises(tabseq.InputError, match="seconds"):
            call()
