"""`tabseq stream` equals the batch path, can be repeated, and loses nothing in a crash."""

import functools
import itertools
import os
import shlex
import shutil
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import polars as pl
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import tabseq
from related_logs import make_related_rows, make_tables, wrap_tables
from synthetic_logs import create_model, make_log, make_rows, wrap_log
from tabseq import cli
from tabseq.serving import stream_job

LOG = make_log(0, entity_count=10, event_count=300)
X = make_rows(0, entity_count=10)[0].select("id", "cutoff")
BATCHES = {
    "stored": LOG.filter(pl.col("t") < 38),
    # Each has one step for each entity, so a stream would accept it twice.
    "first": LOG.filter(t=38),
    "second": LOG.filter(t=39),
}


@functools.cache
def fit_lags():
    return create_model("LagFeatures", wrap_log(LOG)).fit(X)


def run_command(command_line):
    return cli.app(shlex.split(command_line), standalone_mode=False)


def run_job(name, options="--cutoff 40"):
    run_command(f"stream {name}.parquet --load model --state state -o out.parquet {options}")
    return pl.read_parquet("out.parquet")


def compute_batch_output(cutoff):
    model = tabseq.load("model", LOG)
    return model.set_params(cutoff=cutoff).transform(pl.DataFrame({"id": range(10)}))


def read_files():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.fixture(scope="module")
def initial_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("job"))
        fit_lags().save("model")
        for name, batch in BATCHES.items():
            batch.write_parquet(f"{name}.parquet")
        run_job("stored", "--cutoff 38")
        return Path.cwd()


@pytest.fixture(autouse=True)
def work_directory(initial_directory, tmp_path, monkeypatch):
    """It has a state of the stored log, and that run's output."""
    shutil.copytree(initial_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def test_each_run_equals_batch_path_for_every_known_entity():
    assert_frame_equal(pl.read_parquet("out.parquet"), compute_batch_output(38))
    os.remove("stored.parquet")
    assert_frame_equal(run_job("first", "--cutoff 39"), compute_batch_output(39))
    assert_frame_equal(run_job("second"), compute_batch_output(40))
    assert pl.read_parquet_metadata("out.parquet")["tabseq.model_fingerprint"] == fit_lags().compute_fingerprint()


def test_batch_is_identified_by_content_and_not_by_name(capsys):
    run_job("first")
    files = read_files()
    BATCHES["first"].reverse().select(reversed(LOG.columns)).write_parquet("copy.parquet", compression="gzip")
    for name in ("first", "copy"):
        run_job(name)
        assert files.items() <= read_files().items()
        assert "Skipped the events of the log" in capsys.readouterr().out
    os.replace("second.parquet", "first.parquet")
    assert_frame_equal(run_job("first"), compute_batch_output(40))


def test_batch_with_same_bytes_in_another_partition_is_new():
    batch = LOG[:1].drop("t").with_columns(blob=b"\xff", blobs=[b"\xff"])
    for time in (50, 51):
        batch.write_parquet(f"t={time}/part.parquet", mkdir=True)
        output = run_job(f"t={time}/part", "--cutoff 60")
    assert output["lag_count"].sum() == len(BATCHES["stored"]) + 2


@pytest.mark.parametrize("is_first_run", [False, True])
def test_crash_at_each_write_loses_nothing(is_first_run):
    """A kill runs no handler, so each case starts from a copy of the directory as it was before or after a write."""
    if is_first_run:
        os.remove("state")
    old_files = read_files()
    snapshots = []

    def record_files(function):
        def call_and_record(*arguments, **keywords):
            snapshots.append(read_files())
            result = function(*arguments, **keywords)
            snapshots.append(read_files())
            return result

        return call_and_record

    with (
        mock.patch("os.replace", record_files(os.replace)),
        mock.patch("os.fsync", record_files(os.fsync)),
        mock.patch("zipfile.ZipFile.writestr", record_files(zipfile.ZipFile.writestr)),
        mock.patch.object(pq.ParquetWriter, "write_table", record_files(pq.ParquetWriter.write_table)),
    ):
        run_job("first")
    new_files = read_files()
    expected = run_job("second")
    stages = [
        (files.get("state") == new_files["state"], files["out.parquet"] == new_files["out.parquet"])
        for files in snapshots
    ]
    assert [stage for stage, _ in itertools.groupby(stages)] == [(False, False), (True, False), (True, True)]
    for name in ("state", "out.parquet"):
        assert {files.get(name) for files in snapshots} == {old_files.get(name), new_files[name]}
    # Snapshots with the same file names differ only in the content of a temporary file.
    for files in {(*sorted(files), stage): files for files, stage in zip(snapshots, stages, strict=True)}.values():
        for path in Path().iterdir():
            path.unlink()
        for name, content in files.items():
            Path(name).write_bytes(content)
        run_job("first")
        assert Path("out.parquet").read_bytes() == new_files["out.parquet"]
        assert run_job("second").equals(expected)


@pytest.mark.parametrize(
    "target", ["tabseq.Stream.compute_output", "pyarrow.parquet.ParquetWriter.write_table", "zipfile.ZipFile.writestr"]
)
def test_failure_in_scoring_or_writing_changes_no_file(target):
    files = read_files()
    with mock.patch(target, side_effect=MemoryError), pytest.raises(MemoryError):
        run_job("first")
    assert read_files() == files


def test_sparse_log_exits_with_3_and_changes_no_file():
    X.with_columns(cutoff=90).write_csv("rows.csv")
    files = read_files()
    assert run_command("stream first.parquet --load model --state state --rows rows.csv -o out.parquet") == 3
    assert read_files() == files


def test_concurrent_run_waits_and_keeps_both_batches():
    score_rows = stream_job._score_rows
    is_second_run_waiting = threading.Event()
    second_runs = []

    def start_second_run(*arguments):
        if not second_runs:
            second_runs.append(executor.submit(run_job, "second"))
            assert is_second_run_waiting.wait(60)
        return score_rows(*arguments)

    with (
        mock.patch.object(stream_job, "_score_rows", start_second_run),
        mock.patch("time.sleep", lambda _: is_second_run_waiting.set()),  # the lock is polled
        ThreadPoolExecutor(1) as executor,
    ):
        run_job("first")
    assert_frame_equal(second_runs[0].result(), compute_batch_output(40))
    assert_frame_equal(run_job("first"), compute_batch_output(40))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "The cutoff is the column 'cutoff', but there is no --rows"),
        ("--cutoff 20", "has a cutoff before events"),
        ("--cutoff 40 --idle 5", "was started with None"),
        ("--cutoff 40 --state model", "holds a model"),
        ("--cutoff 40 --state second.parquet", "holds a table"),
        ("--cutoff 40 --state absent/state", "there is no directory"),
        ("--cutoff 40 --state new.csv -o new.csv", "named twice"),
        ("--cutoff 40 -o first.parquet", "named twice"),
    ],
)
def test_refused_run_changes_no_file(options, message):
    files = read_files()
    with pytest.raises(tabseq.InputError, match=message):
        run_job("first", options)
    assert read_files() == files


def test_fixed_cutoff_of_model_file_is_refused():
    create_model("LagFeatures", wrap_log(LOG), cutoff=39).fit(X.select("id")).save("model")
    with pytest.raises(tabseq.InputError, match="saved with the fixed cutoff=39"):
        run_job("first", "")


def test_new_state_keeps_idle_timeout():
    run_job("stored", "--cutoff 38 --state other --idle 5")
    assert run_job("first", "--cutoff 50 --state other")["lag_count"].sum() == 0


def test_several_logs_give_predictions_and_skip_unchanged_source():
    tables = make_tables(0, 400)
    rows, y = make_related_rows(0)
    create_model("SequenceClassifier", wrap_tables(tables), network=None).fit(rows, y).save("related")
    rows[:10].with_columns(cutoff=45).write_csv("rows.csv")
    Path("logs.toml").write_text('card.source = "payments.csv"\nreports.source = "reports.csv"\n')
    # The reports are not later than the second batch of payments, which has no new file of reports.
    tables["reports"].filter(pl.col("t") <= 30).write_csv("reports.csv")
    command_line = "stream logs.toml --load related --state related.state -o scores.csv"
    for is_stored in (True, False):
        tables["payments"].filter((pl.col("t") < 30) == is_stored).write_csv("payments.csv")
        run_command(f"{command_line} --rows rows.csv")
    tables["payments"].write_csv("payments.csv")
    run_command("predict logs.toml --load related --rows rows.csv -o expected.csv")
    assert pl.read_csv("scores.csv").columns == [*rows.columns, "prediction", "probability_0", "probability_1"]
    assert_frame_equal(pl.read_csv("scores.csv"), pl.read_csv("expected.csv"))
    with pytest.raises(tabseq.InputError, match=r"reads the columns \['id', 'shop', 'friend', 'amount'\]"):
        run_command(f"{command_line} --cutoff 45")


def test_write_and_other_commands_record_fingerprint():
    rows = X[:5].to_arrow().replace_schema_metadata({"owner": "ann", "tabseq.model_fingerprint": "of another model"})
    fit_lags().write(rows, "written.parquet")
    run_command("encode stored.parquet --load model --cutoff 38 -o encoded.parquet")
    for name in ("written.parquet", "encoded.parquet"):
        assert pq.read_schema(name).metadata[b"tabseq.model_fingerprint"].decode() == fit_lags().compute_fingerprint()
    assert pq.read_schema("written.parquet").metadata[b"owner"] == b"ann"
