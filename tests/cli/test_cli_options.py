"""Options that decide what a row sees, and options given with --load."""

import shlex
from pathlib import Path

import polars as pl
import pytest
import typer

import tabseq
from synthetic_logs import SMALL_SETTINGS, compute_lags, create_model, make_log, make_rows, wrap_log
from tabseq import cli
from tabseq.cli import loading

LOG = make_log(0)
X, Y = make_rows(0)
KEY_OPTIONS = "--entity id --time t"
LOAD_COMMANDS = {
    "encode": "encode log.parquet --load lags --rows rows.parquet -o out.parquet",
    "predict": "predict log.parquet --load classifier --rows rows.parquet -o out.parquet",
    "impute": "impute log.parquet --load imputer -o out.parquet",
    "anomalies": "anomalies log.parquet --load detector -o out.parquet",
    "forecast": "forecast log.parquet --load forecaster -o out.parquet",
    "drift": "drift log.parquet --load lags",
    "report": "report log.parquet --load classifier -o out.html",
    "imputer report": "report log.parquet --load imputer -o out.html",
}


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("options")
    LOG.write_parquet(path / "log.parquet")
    X.with_columns(label=Y).write_parquet(path / "rows.parquet")
    events = wrap_log(LOG)
    create_model("LagFeatures", events).fit(X).save(path / "lags")
    create_model("LagFeatures", wrap_log(LOG.filter(pl.col("t") < 20)), cutoff=20).fit(X).save(path / "fixed")
    create_model("SequenceClassifier", events, network=None, model="xgboost").fit(X, Y).save(path / "classifier")
    tabseq.SequenceImputer(**SMALL_SETTINGS).fit(events).save(path / "imputer")
    tabseq.AnomalyDetector(**SMALL_SETTINGS).fit(events).save(path / "detector")
    tabseq.Forecaster("level", steps=3, **SMALL_SETTINGS).fit(events).save(path / "forecaster")
    return path


@pytest.fixture(autouse=True)
def enter_model_directory(model_directory, monkeypatch):
    monkeypatch.chdir(model_directory)


def run_command(command_line):
    cli.app(shlex.split(command_line), standalone_mode=False)


def read_output(command_line):
    run_command(command_line)
    return pl.read_parquet("out.parquet")


REFUSED_OPTIONS = {
    "encode": [
        *("--label label", "--horizon 3", "--task regression", "--random-state 0"),
        *("--max-seconds 0", "--set units=8", "--width 3", "--checkpoint saved"),
        *("--device cpu", "--known-at 2", "--order level", "--time level"),
        *("--ignore amount", "--categorical amount", "--text kind", "--grid kind"),
    ],
    "predict": [
        *("--model lightgbm", "--task regression", "--categorical size", "--cutoff cutoff --full-history"),
        *("--split time", "--loss poisson", "--quantile 0.5", "--class-weight balanced", "--model-params eta=0.1"),
    ],
    "impute": ["--causal", "--random-state 1"],
    "anomalies": ["--ray-workers 2"],
    "forecast": ["--steps 24", "--column amount", "--known kind --future log.parquet"],
    "drift": ["--known-at 2"],
    "report": ["--cutoff 5", "--full-history", "--set units=8", "--comparison"],
    "imputer report": ["--rows rows.parquet", "--max-seconds 1"],
}


@pytest.mark.parametrize(
    ("command", "option"), [(command, option) for command in LOAD_COMMANDS for option in REFUSED_OPTIONS[command]]
)
def test_option_that_cannot_be_applied_is_refused(command, option):
    with pytest.raises(tabseq.InputError, match=option.split()[0]):
        run_command(f"{LOAD_COMMANDS[command]} {option}")


def test_every_option_of_load_commands_has_a_rule():
    """A new option must be applied to a loaded model, or be refused in `cli/loading.py`."""
    applied_options = {
        *("source", "output", "load", "save", "quiet", "rows", "label", "cutoff", "full_history", "device"),
        *("ray_workers", "show", "comparison", "interval", "times", "every", "false_alarm_rate", "json"),
        *("frequency", "aggregations", "start", "end", "distance", "plot", "allow_sparse_log"),
        *("reasons", "state", "idle", "backtest", "period_count", "history"),
        *("bounds", "max_gap", "fill_value", "require_observation"),
        *("column", "steps", "known", "future", "log", "lookup", *tabseq.Events.__dataclass_fields__),
    }
    for command in typer.main.get_command(cli.app).commands.values():
        names = {parameter.name for parameter in command.params}
        if "load" in names:
            assert names <= {*applied_options, *loading.FIT_ONLY_OPTIONS, *loading.FITTED_PARAMETERS}


def test_option_equal_to_saved_value_is_accepted():
    expected = read_output(LOAD_COMMANDS["predict"])
    options = f"{KEY_OPTIONS} --cutoff cutoff --model xgboost --task classification --random-state 0 --categorical kind"
    assert read_output(f"{LOAD_COMMANDS['predict']} {options}").equals(expected)


FIT_OPTIONS = (
    f"log.parquet {KEY_OPTIONS} --rows rows.parquet --cutoff cutoff --label label --set epochs=1 --set folds=3"
)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--loss quantile --quantile 0.8 --split entity", {"loss": "quantile", "quantile": 0.8, "split": "entity"}),
        ("--class-weight 1=2.5 --class-weight 0=1", {"class_weight": {1: 2.5, 0: 1}}),
        ("--class-weight balanced --split time", {"class_weight": "balanced", "split": "time"}),
    ],
)
def test_objective_options_reach_model(options, expected, capsys):
    run_command(f"predict {FIT_OPTIONS} {options} --model-params n_estimators=3 --save objective -o out.parquet")
    model = tabseq.load("objective")
    assert expected.items() <= model.get_params().items()
    assert model.model_params == {"n_estimators": 3}
    scores = model.validation_scores_
    stdout = capsys.readouterr().out
    assert f"The validation {scores['metric']} is {scores['model']:.4g}" in stdout
    assert f"the constant baseline's is {scores['constant']:.4g}" in stdout


@pytest.mark.parametrize("command", ["predict -o out.csv", "report -o out.html", "compare", "tune"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--loss huber", "loss='huber'"),
        ("--split random", "split='random'"),
        ("--class-weight 2", "balanced or LABEL=WEIGHT"),
        ("--class-weight yes=2", "has the key 'yes'"),
    ],
)
def test_invalid_objective_option_is_refused(command, options, message):
    with pytest.raises(tabseq.InputError, match=message):
        run_command(f"{command} {FIT_OPTIONS} {options}")


def test_steps_option_shortens_loaded_forecast():
    expected = read_output(LOAD_COMMANDS["forecast"]).filter(pl.col("steps_ahead") <= 2)
    actual = read_output(f"{LOAD_COMMANDS['forecast']} --steps 2")
    assert actual.drop("level").equals(expected.drop("level"))
    assert actual["level"].to_list() == pytest.approx(expected["level"].to_list(), abs=1e-5)


def test_saved_fixed_cutoff_needs_cutoff_option():
    command_line = "encode log.parquet --load fixed --rows rows.parquet -o out.parquet"
    with pytest.raises(tabseq.InputError, match=r"fixed cutoff=20.*--cutoff"):
        run_command(command_line)
    for option, cutoff in (("--cutoff 30", 30), ("--full-history", 99)):
        expected_counts = compute_lags(LOG, X, cutoff)["lag_count"]
        assert read_output(f"{command_line} {option}")["lag_count"].equals(expected_counts)


@pytest.mark.parametrize(
    "command", ["encode -o out.csv", "predict -o out.csv", "report -o out.html", "compare", "tune"]
)
def test_labels_without_cutoff_are_refused(command):
    with pytest.raises(tabseq.InputError, match=r"cutoff='cutoff'.*--full-history"):
        run_command(f"{command} log.parquet {KEY_OPTIONS} --rows rows.parquet --label label")


def test_full_history_option_is_saved():
    label_options = "--rows rows.parquet --label label --set epochs=1"
    run_command(f"encode log.parquet {KEY_OPTIONS} {label_options} --full-history --save full -o out.parquet")
    assert tabseq.load("full").cutoff is tabseq.FULL_HISTORY


def test_forecast_fits_only_on_events_before_cutoff():
    LOG.filter(pl.col("t") < 30).write_csv("history.csv")
    LOG.with_columns(pl.col("level") + 50 * (pl.col("t") >= 30)).write_csv("shifted.csv")
    options = f"{KEY_OPTIONS} --column level --steps 2 --cutoff 30 --set epochs=2 -o out.parquet"
    assert read_output(f"forecast shifted.csv {options}").equals(read_output(f"forecast history.csv {options}"))


def test_outputs_cannot_replace_inputs():
    contents = {name: Path(name).read_bytes() for name in ("lags", "log.parquet")}
    events = wrap_log("log.parquet")
    for write_output in (
        lambda: run_command(f"{LOAD_COMMANDS['encode']} --save lags"),
        lambda: tabseq.report(events).save("log.parquet"),
        lambda: tabseq.export(create_model("SequenceEncoder", events).fit(X), "log.parquet"),
    ):
        with pytest.raises(tabseq.InputError, match=r"'(lags|log\.parquet)'"):
            write_output()
    assert {name: Path(name).read_bytes() for name in contents} == contents
