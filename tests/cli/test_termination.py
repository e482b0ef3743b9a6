"""A command that receives SIGTERM cleans up after itself."""

import signal
import subprocess
import sys
import time

import tabseq

COMMAND = "encode log.parquet --entity customer --time at --checkpoint checkpoint -o out.parquet --save model"


def test_terminated_command_leaves_no_partial_files(tmp_path, tmp_path_factory, monkeypatch):
    temporary_directory = tmp_path_factory.mktemp("temporary")
    monkeypatch.setenv("TMPDIR", str(temporary_directory))
    events, _, _ = tabseq.make_events(3000)
    events.source.write_parquet(tmp_path / "log.parquet")
    (tmp_path / "out.parquet").write_text("previous output")

    process = subprocess.Popen([sys.executable, "-m", "tabseq", *COMMAND.split()], cwd=tmp_path)
    while process.poll() is None and not (tmp_path / "checkpoint").exists():
        time.sleep(0.02)
    process.terminate()

    assert process.wait() == 128 + signal.SIGTERM
    assert {path.name for path in tmp_path.iterdir()} == {"log.parquet", "out.parquet", "checkpoint"}
    assert (tmp_path / "out.parquet").read_text() == "previous output"
    assert not list(temporary_directory.glob("tabseq-*"))
