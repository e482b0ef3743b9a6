"""A stale or thinned log causes a warning, and an ordinary one does not."""

import datetime as dt
import warnings

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import tabseq
from synthetic_logs import wrap_log
from tabseq.cli import app

pytestmark = pytest.mark.filterwarnings("error::tabseq.SparseLogWarning")

START = dt.datetime(2024, 1, 1)  # a Monday
TRAINING_DAY = 400
TODAY = 435
ENTITY_COUNT = 200
CLOSED_DAYS = [*range(120, 130), *range(484, 494)]  # the same ten days of both years
HOLIDAYS = [445, 448]  # a Friday and a Monday


def get_time(day):
    return START + dt.timedelta(days=day)


def make_office_log(seed=0):
    """Events on working days from 9 to 17. Entities with higher ids are less active."""
    rng = np.random.default_rng(seed)
    days = [day for day in range(520) if day % 7 < 5 and day not in (*CLOSED_DAYS, *HOLIDAYS)]
    hours = 24 * rng.choice(days, 25_000) + rng.uniform(9, 17, 25_000)
    times = np.datetime64(START, "us") + (hours * 3.6e9).astype("timedelta64[us]")
    return pl.DataFrame({"id": (ENTITY_COUNT * rng.random(25_000) ** 2).astype(int), "t": times})


def make_rows_at(day, ids=range(ENTITY_COUNT)):
    return pl.DataFrame({"id": ids, "cutoff": get_time(day)})


def select_before(log, day):
    return log.filter(pl.col("t") < get_time(day))


@pytest.fixture(scope="module")
def log():
    return make_office_log()


@pytest.fixture(scope="module")
def model_path(log, tmp_path_factory):
    path = tmp_path_factory.mktemp("guard") / "lags.tabseq"
    events = wrap_log(select_before(log, TRAINING_DAY))
    tabseq.LagFeatures(events, cutoff="cutoff").fit(make_rows_at(TRAINING_DAY)).save(path)
    return path


def list_warnings(function, X):
    with warnings.catch_warnings(record=True, action="always") as records:
        function(X)
    return [str(record.message) for record in records if record.category is tabseq.SparseLogWarning]


def list_transform_warnings(model_path, log, X):
    return list_warnings(tabseq.load(model_path, events=log).transform, X)


DAMAGED_LOGS = {
    "stopped": lambda log, day: select_before(log, day - 7),
    "thinned": lambda log, day: log.sample(fraction=0.5, seed=0),
    "lost entities": lambda log, day: log.filter(pl.col("id") % 2 == 1),
    "only the last day": lambda log, day: log.filter(pl.col("t") >= get_time(day - 1)),
    "empty": lambda log, day: log.clear(),
}


@pytest.mark.parametrize("day", [TRAINING_DAY, TODAY])
@pytest.mark.parametrize("damage", DAMAGED_LOGS)
def test_damaged_log_warns_in_batch_and_stream(log, model_path, damage, day):
    damaged_log = select_before(DAMAGED_LOGS[damage](log, day), day)
    assert len(list_transform_warnings(model_path, damaged_log, make_rows_at(day))) == 1
    stream = tabseq.Stream(tabseq.load(model_path)).update(damaged_log)
    assert len(list_warnings(stream.transform, make_rows_at(day))) == 1


def test_warning_has_counts(log, model_path):
    stale_log = select_before(log, TODAY - 5)
    (message,) = list_transform_warnings(model_path, stale_log, make_rows_at(TODAY, range(150, 200)))
    event_count = (stale_log["t"] >= get_time(TODAY - 7)).sum()
    assert f"has {event_count} events from 2025-03-04 to before 2025-03-11, but the training log had 3" in message
    assert issubclass(tabseq.SparseLogWarning, tabseq.TabseqWarning)


def test_nights_weekends_holidays_and_backdated_cutoffs_do_not_warn(log, model_path):
    model = tabseq.load(model_path)
    for day in [-5, 0.5, 3, 20, 129, 140, TRAINING_DAY, 419.9, 420.1, 449, 450.5, 493, 500, 519]:
        assert not list_warnings(
            model.set_params(events=wrap_log(select_before(log, day))).transform, make_rows_at(day)
        )


def test_subsets_and_few_rows_do_not_warn(log, model_path):
    for ids in (range(150, 200), range(0, 200, 10), [i for i in range(200) if i % 3]):
        assert not list_transform_warnings(model_path, log, make_rows_at(TODAY, ids))
        assert not list_transform_warnings(model_path, log.filter(pl.col("id").is_in(ids)), make_rows_at(TODAY, ids))
    assert not list_transform_warnings(model_path, select_before(log, 300), make_rows_at(TODAY, range(10)))
    with_outliers = pl.concat([make_rows_at(TODAY), make_rows_at(900, range(3))])
    assert not list_transform_warnings(model_path, log, with_outliers)
    assert not list_transform_warnings(model_path, log.filter(pl.col("t") > get_time(TODAY - 30)), make_rows_at(TODAY))


def test_training_log_warns_only_after_its_end(log):
    tapering_log = pl.concat([select_before(log, TRAINING_DAY), select_before(log, TODAY).head(2000)])
    model = tabseq.LagFeatures(wrap_log(tapering_log), cutoff="cutoff").fit(make_rows_at(TRAINING_DAY))
    assert not list_warnings(model.transform, make_rows_at(TODAY - 2))
    assert list_warnings(model.transform, make_rows_at(TODAY + 7))
    assert list_warnings(model.set_params(events=wrap_log(tapering_log[1:])).transform, make_rows_at(TODAY - 2))


def test_growth_does_not_hide_thinning(log, model_path):
    later_events = make_office_log(seed=1).filter(pl.col("t") > get_time(TRAINING_DAY))
    thinned_log = pl.concat([log.sample(fraction=0.5, seed=0), later_events])
    (message,) = list_transform_warnings(model_path, thinned_log, make_rows_at(519))
    assert "in that period" in message


@pytest.mark.parametrize("name", ["calls", "desks"])
def test_one_stale_log_among_several_is_named(log, name):
    tables = {"orders": log, "calls": log.head(8000), "desks": log.tail(8000).rename({"id": "desk"})}
    logs = {key: tabseq.Events(table, entity=table.columns[0], time="t") for key, table in tables.items()}
    X = make_rows_at(TRAINING_DAY).with_columns(desk="id")
    model = tabseq.LagFeatures(logs, cutoff="cutoff").fit(X)
    X = X.with_columns(cutoff=get_time(TODAY))
    model.set_params(events=model.resolve_events({key: select_before(table, TODAY) for key, table in tables.items()}))
    assert not list_warnings(model.transform, X)
    model.set_params(events=model.resolve_events(tables | {name: select_before(tables[name], TODAY - 7)}))
    (message,) = list_warnings(model.transform, X)
    assert f"the log {name!r} has 0 events" in message
    assert list_warnings(lambda X: model.create_reader().check_volumes(model.events, X, "cutoff"), X) == [message]


@pytest.mark.parametrize("convert", [lambda time: time.dt.epoch("s"), lambda time: (time - START).dt.total_days()])
def test_numeric_times_are_guarded(log, convert):
    X = make_rows_at(300).with_columns(convert(pl.col("cutoff")))
    model = tabseq.LagFeatures(wrap_log(log.with_columns(convert(pl.col("t")))), cutoff="cutoff").fit(X)
    X = make_rows_at(TODAY).with_columns(convert(pl.col("cutoff")))
    for last_day, warning_count in {TODAY: 0, TODAY - 7: 1}.items():
        model.set_params(events=wrap_log(select_before(log, last_day).with_columns(convert(pl.col("t")))))
        assert len(list_warnings(model.transform, X)) == warning_count


def test_ages_are_not_guarded():
    cycles = pl.DataFrame([(id, t) for id in range(100) for t in range(50 + 2 * id)], ["id", "t"], orient="row")
    model = tabseq.LagFeatures(wrap_log(cycles), cutoff="cutoff").fit(pl.DataFrame({"id": range(100), "cutoff": 50}))
    model.set_params(events=wrap_log(cycles[1:]))
    assert not list_warnings(model.transform, pl.DataFrame({"id": range(100), "cutoff": 230}))


def test_rows_without_cutoff_are_checked_at_log_end(log):
    X = make_rows_at(0).select("id")
    model = tabseq.LagFeatures(wrap_log(select_before(log, TRAINING_DAY))).fit(X)
    assert not list_warnings(model.set_params(events=wrap_log(log)).transform, X)
    assert list_warnings(model.set_params(events=wrap_log(log.sample(fraction=0.5, seed=0))).transform, X)


def test_stream_counts_survive_saving_but_not_refused_batch(log, model_path, tmp_path):
    model = tabseq.load(model_path)
    stream = tabseq.Stream(model).update(select_before(log, TODAY - 7))
    with pytest.raises(tabseq.InputError):
        stream.update(log)  # it has late events
    stream.save(tmp_path / "state.tabseq")
    stream = tabseq.Stream.load(tmp_path / "state.tabseq", model)
    assert list_warnings(stream.transform, make_rows_at(TODAY))
    stream.update(select_before(log, TODAY).filter(pl.col("t") >= get_time(TODAY - 7)))
    assert not list_warnings(stream.transform, make_rows_at(TODAY))


@pytest.mark.parametrize("command", [["encode"], ["stream", "--state", "state.tabseq"]])
def test_command_exits_with_3_and_writes_nothing(log, model_path, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    select_before(log, TODAY - 7).write_parquet(tmp_path / "log.parquet")
    make_rows_at(TODAY).write_parquet(tmp_path / "rows.parquet")
    arguments = [*command, "log.parquet", "--load", str(model_path), "--rows", "rows.parquet", "-o", "output.csv"]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 3
    assert "has 0 events" in result.stderr
    assert {path.name for path in tmp_path.iterdir() if path.suffix != ".lock"} == {"log.parquet", "rows.parquet"}

    with pytest.warns(tabseq.SparseLogWarning):
        assert CliRunner().invoke(app, [*arguments, "--allow-sparse-log"]).exit_code == 0
    assert len(pl.read_csv(tmp_path / "output.csv")) == ENTITY_COUNT
