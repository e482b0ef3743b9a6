"""Each command, from its arguments to its output and exit code."""

import json
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import tabseq
from synthetic_logs import assert_close
from tabseq import cli

KEY_OPTIONS = ["--entity", "customer", "--time", "at"]
LABEL_OPTIONS = ["--rows", "rows.csv", "--cutoff", "as_of", "--label", "left"]
TRAINING_OPTIONS = ["--set", "epochs=2", "--set", "folds=2"]
FIT_ARGUMENTS = ["log.csv", *KEY_OPTIONS, *LABEL_OPTIONS, *TRAINING_OPTIONS]


@pytest.fixture
def run_cli(shop, tmp_path, monkeypatch):
    events, X, y = shop
    monkeypatch.chdir(tmp_path)
    events.source.write_parquet("log.parquet")
    events.source.write_csv("log.csv")
    X.with_columns(left=y).write_csv("rows.csv")

    def run_main(*arguments):
        """Return the exit code, or the error message."""
        monkeypatch.setattr(sys, "argv", ["tabseq", *arguments])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        return exit_info.value.code

    return run_main


def test_encode_without_rows_writes_one_row_per_entity(run_cli):
    assert run_cli("encode", "log.csv", *KEY_OPTIONS, "--cutoff", "2024-06-01", "-o", "out.parquet") == 0
    output = pl.read_parquet("out.parquet")
    assert output.height == 400
    assert output["customer"].n_unique() == 400
    assert output.columns[:2] == ["customer", "seq_0"]


def test_loaded_encoder_reproduces_fit_output(run_cli):
    fit_options = [*KEY_OPTIONS, *LABEL_OPTIONS, *TRAINING_OPTIONS, "--save", "model"]
    assert run_cli("encode", "log.parquet", *fit_options, "-o", "fit.parquet") == 0
    assert run_cli("encode", "log.csv", "--load", "model", "--rows", "rows.csv", "-o", "loaded.csv") == 0
    fit_output = pl.read_parquet("fit.parquet")
    loaded_output = pl.read_csv("loaded.csv")
    assert fit_output.columns == loaded_output.columns
    assert loaded_output["as_of"].equals(pl.read_csv("rows.csv")["as_of"])
    assert fit_output["as_of"].equals(loaded_output["as_of"].str.to_datetime())
    assert fit_output.columns[:4] == ["customer", "as_of", "plan", "left"]
    assert_close(loaded_output["seq_3", "seq_score"], fit_output["seq_3", "seq_score"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["log.csv", "--entity", "client", "--time", "at"], "no column 'client'"),
        (["log.csv", "--time", "at"], "--entity is needed"),
        (["log.csv", *KEY_OPTIONS, "--rows", "rows.csv", "--label", "churn"], "no column 'churn'"),
        (["log.csv", *KEY_OPTIONS, "--cutoff", "2024-06-01T00:00:00Z"], "with a zone"),
        (["log.csv", *KEY_OPTIONS, "--save", "absent/model"], "no directory"),
        (["log.csv", "--load", "rows.csv"], "not a tabseq model"),
        (["log.csv", "--load", "rows.csv", "--width", "5"], "--width is for fitting"),
        (["out.csv", *KEY_OPTIONS], "named twice"),
    ],
)
def test_failed_command_names_cause_and_changes_no_file(run_cli, tmp_path, arguments, message):
    (tmp_path / "out.csv").write_text("previous output")
    initial_paths = set(tmp_path.iterdir())
    assert message in run_cli("encode", *arguments, "-o", "out.csv")
    assert (tmp_path / "out.csv").read_text() == "previous output"
    assert set(tmp_path.iterdir()) == initial_paths


def test_error_is_one_line_without_traceback(tmp_path):
    (tmp_path / "log.parquet").write_text("not parquet")
    command = [sys.executable, "-m", "tabseq", "encode", "log.parquet", *KEY_OPTIONS, "-o", "out.csv"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 1
    assert process.stderr.count("\n") == 1
    assert process.stderr.startswith("tabseq: error:")
    assert "log.parquet" in process.stderr


def test_compare_prints_split_and_interval(run_cli, capsys):
    noisy_label = (pl.col("plan") == "plus") ^ (pl.row_index() % 7 == 0)  # 80 test rows show that it can be learned
    pl.read_csv("rows.csv").with_columns(left=noisy_label).write_csv("rows.csv")
    assert run_cli("compare", *FIT_ARGUMENTS, "--split", "entity", "--seeds", "1", "--class-weight", "true=2") == 0
    stdout = capsys.readouterr().out
    assert stdout.startswith("80 held-out rows, split by entity.")
    assert "95% interval" in stdout


@pytest.mark.parametrize(
    ("command", "options", "column"),
    [
        ("impute", ["--interval"], "amount__low"),
        ("anomalies", [], "surprise"),
        ("forecast", ["--column", "amount"], "amount"),
    ],
)
def test_loaded_log_model_reproduces_fit_output(run_cli, command, options, column):
    fit_options = [*KEY_OPTIONS, "--max-seconds", "1", "--save", "model"]
    assert run_cli(command, "log.csv", *options, *fit_options, "-o", "fit.parquet") == 0
    assert run_cli(command, "log.parquet", *options, "--load", "model", "-o", "loaded.parquet") == 0
    fit_values = pl.read_parquet("fit.parquet")[column].drop_nulls().sort()
    loaded_values = pl.read_parquet("loaded.parquet")[column].drop_nulls().sort()
    assert len(fit_values) > 400
    assert_close(loaded_values, fit_values)
    assert "not a SequenceEncoder" in run_cli("encode", "log.csv", "--load", "model", "-o", "out.csv")


def test_categorical_option_accepts_column_of_rows(run_cli):
    pl.read_csv("rows.csv").with_columns(plan=pl.Series(["1", "2", "2", "3"] * 100)).write_csv("rows.csv")
    fit_arguments = ["encode", "log.csv", *KEY_OPTIONS, *LABEL_OPTIONS, "-o", "out.csv"]
    assert run_cli(*fit_arguments, "--categorical", "plan", "--max-seconds", "0", "--save", "model") == 0
    assert run_cli("encode", "log.csv", "--load", "model", "--rows", "rows.csv", "-o", "out.parquet") == 0
    assert pl.read_parquet("out.parquet")["plan"][:4].to_list() == ["1", "2", "2", "3"]


def test_saved_classifier_predicts_and_reports(run_cli, shop):
    _, X, _ = shop
    load_options = ["--load", "model", "--rows", "rows.csv"]
    assert run_cli("predict", *FIT_ARGUMENTS, "--set", "cell=gru", "--save", "model", "-o", "fit.parquet") == 0
    assert run_cli("predict", "log.parquet", *load_options, "-o", "loaded.csv") == 0
    model = tabseq.load("model", "log.parquet")
    loaded_output = pl.read_csv("loaded.csv")
    assert model.network.cell == "gru"
    assert model.training.epochs == 2
    assert_close(loaded_output["probability_0", "probability_1"], model.predict_proba(X))
    assert loaded_output["prediction"].equals(pl.read_parquet("fit.parquet")["prediction"])
    assert run_cli("report", "log.csv", *load_options, "--show", "8", "-o", "report.html") == 0
    assert "Step effects for 8" in Path("report.html").read_text()


def test_report_with_label_fits_model_and_prints_backtest(run_cli, capsys):
    assert run_cli("report", *FIT_ARGUMENTS, "--period-count", "1", "-o", "report.html") == 0
    assert "top 10% lift" in capsys.readouterr().out
    assert "<h2>Backtest</h2>" in Path("report.html").read_text()
    assert "training rows, scored out of fold" in Path("report.html").read_text()
    assert "Comparison of refitted" not in Path("report.html").read_text()
    assert "Error by hour" in Path("report.html").read_text()


def test_report_without_rows_describes_log(run_cli, shop):
    events, _, _ = shop
    assert run_cli("report", "log.csv", *KEY_OPTIONS, "-o", "report.html") == 0
    assert f"{len(events.source):,}" in Path("report.html").read_text()


def test_tune_prints_options_that_encode_accepts(run_cli, capsys):
    assert run_cli("tune", *FIT_ARGUMENTS, "--trials", "2", "--study", "study.log") == 0
    best_options = capsys.readouterr().out.splitlines()[-1].split()
    assert run_cli("encode", *FIT_ARGUMENTS, *best_options, "--width", "3", "--save", "model", "-o", "out.csv") == 0
    assert f"units={tabseq.load('model').network.units}" in best_options
    assert pl.read_csv("out.csv").columns[4::3] == ["seq_score"]


def test_unknown_setting_is_refused(run_cli):
    assert "no setting 'unit'" in run_cli("encode", *FIT_ARGUMENTS, "--set", "unit=3", "-o", "out.csv")


def test_invalid_duration_is_refused(run_cli):
    message = run_cli("impute", "log.csv", *KEY_OPTIONS, "--every", "hourly", "-o", "out.csv")
    assert "--every 'hourly' must be a duration" in message


def test_drift_sets_exit_code(run_cli, shop, capsys):
    events, X, _ = shop
    tabseq.LagFeatures(events, cutoff="as_of").fit(X).save("model")
    assert run_cli("drift", "log.csv", "--load", "model") == 0
    events.source.with_columns(pl.col("amount") * 2).write_parquet("drifted.parquet")
    capsys.readouterr()
    assert run_cli("drift", "drifted.parquet", "--load", "model", "--json") == 3
    records = json.loads(capsys.readouterr().out)
    assert [record["column"] for record in records if record["alarm"]] == ["amount"]
