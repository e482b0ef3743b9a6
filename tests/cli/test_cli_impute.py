"""`tabseq resample`, and `tabseq impute` with bins, rules, time ranges and a plot."""

import shlex
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tabseq
from synthetic_logs import SMALL_SETTINGS, make_log, wrap_log
from tabseq import cli

# Entities start at different times, and `kind` has no value after time 20.
LOG = (
    make_log(0, 20, 500)
    .filter(pl.col("t") > pl.col("id"))
    .fill_nan(None)
    .with_columns(kind=pl.when(pl.col("t") <= 20).then("kind"))
    .unpivot(index=["id", "t"])
    .drop_nulls()
)
LONG_FORMAT = {"variable": "variable", "value": "value"}
LOG_OPTIONS = "log.parquet --entity id --time t --variable variable --value value"
BIN_OPTIONS = "--frequency 2 --aggregations amount=sum"
FIT_OPTIONS = "--set epochs=1 --set units=8 --quiet"


def run_command(command_line):
    cli.app(shlex.split(command_line), standalone_mode=False)


def read_output(command_line):
    run_command(f"{command_line} -o out.parquet")
    return pl.read_parquet("out.parquet")


def resample_log(**arguments):
    return tabseq.resample_events(wrap_log(LOG, **LONG_FORMAT), 2, aggregations={"amount": "sum"}, **arguments)


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("impute")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(path)
        LOG.write_parquet("log.parquet")
        LOG.filter(pl.col("t") > 20).write_csv("night.csv")
        rule_options = "--bounds level=-0.1,0.1 --max-gap level=4"
        run_command(
            f"impute {LOG_OPTIONS} {BIN_OPTIONS} {FIT_OPTIONS} {rule_options} --causal --save causal -o all.parquet"
        )
    return path


@pytest.fixture(autouse=True)
def enter_model_directory(model_directory, monkeypatch):
    monkeypatch.chdir(model_directory)


def test_resample_command_equals_function():
    output = read_output(f"resample {LOG_OPTIONS} {BIN_OPTIONS} --start 4 --end 50")
    assert_frame_equal(output, resample_log(start=4, end=50))


def test_impute_fills_every_bin_of_range():
    rule_options = "--fill-value amount=0 --fill-value kind=none --distance"
    output = read_output(f"impute {LOG_OPTIONS} {BIN_OPTIONS} {FIT_OPTIONS} {rule_options} --start 4 --end 50")
    table = resample_log(start=4, end=50)
    expected = table.with_columns(pl.col("amount").fill_null(0), pl.col("kind").fill_null("none"), output["level"])
    assert_frame_equal(output.select(table.columns), expected)
    assert output["level"].null_count() == 0
    assert output["level__distance"].is_not_null().equals(table["level"].is_null())


def test_saved_rules_apply_and_options_replace_their_fields():
    filled = pl.read_parquet("all.parquet").filter("level__filled")
    assert filled["level"].abs().max() == 0.1
    output = read_output("impute log.parquet --load causal --bounds level=7, --require-observation amount --distance")
    assert output.filter("level__filled")["level"].min() == 7
    assert output.filter("level__filled")["level__distance"].max() == 4


def test_consecutive_nights_equal_one_run():
    nights = []
    for start, end in [(-1, 11), (11, 18), (18, 40)]:
        LOG.filter(pl.col("t") <= end).write_parquet("so_far.parquet")
        nights.append(read_output(f"impute so_far.parquet --load causal --start {start} --end {end}"))
    assert_frame_equal(pl.concat(nights).sort("id", "t"), pl.read_parquet("all.parquet"), abs_tol=1e-4)


def test_later_log_gets_columns_of_fit():
    output = read_output(f"impute night.csv --load causal {BIN_OPTIONS}")
    assert output.columns == pl.read_parquet("all.parquet").columns
    assert output["kind__filled"].all()


def test_imputer_from_python_takes_raw_log():
    tabseq.SequenceImputer(**SMALL_SETTINGS).fit(wrap_log(resample_log())).save("python")
    output = read_output(f"impute night.csv --load python --variable variable --value value {BIN_OPTIONS}")
    assert output["t"].unique().sort().to_list() == list(range(22, 41, 2))
    assert output["kind__filled"].all()


def test_plot_option_writes_image():
    run_command("impute log.parquet --load causal --plot plot.svg --show 3 --column level -o out.parquet")
    assert ">level<" in Path("plot.svg").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--load causal --frequency 3", "--frequency is '3'"),
        ("--load causal --aggregations amount=max", "'amount=max', but .* 'amount=sum'"),
        ("--load causal --known-at 2", "--known-at"),
        ("--load causal --plot failed.svg --show 99", "no entity '99'"),
        ("--load causal --start 4 --end 5", "No bin ends after --start 4"),
        ("--aggregations amount=sum", "--aggregations needs --frequency"),
        ("--frequency 2 --aggregations sum", "--aggregations takes COLUMN=VALUE"),
        ("--bounds level=3", "--bounds takes COLUMN=LOWER,UPPER"),
        ("--max-gap level=1 --max-gap level=2", "--max-gap is given twice"),
        ("--plot failed.svg", "--plot needs --show"),
        ("--plot failed.txt --show 3", "End its name in .svg"),
        ("--show 3", "Give --plot too"),
    ],
)
def test_invalid_option_is_refused_and_writes_nothing(options, message):
    with pytest.raises(tabseq.InputError, match=message):
        run_command(f"impute {LOG_OPTIONS} {options} -o failed.parquet")
    assert not list(Path().glob("failed.*"))
