"""Temporary files, output files and DuckDB's limits under interrupts, full disks, threads and forks."""

import os
import resource
import signal
import stat
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import polars as pl
import pytest

from tabseq.io import databases, sql
from tabseq.io.disk_arrays import concatenate_on_disk
from tabseq.io.files import replace_atomically
from tabseq.io.table_writing import write_tables
from tabseq.sequences import ordering

SPILLING_QUERY = "CREATE TEMP TABLE large AS SELECT md5(range::VARCHAR) AS text FROM range(600000)"


@pytest.fixture
def temporary_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


@contextmanager
def limit_file_size(byte_count):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def get_limits(connection):
    return sql.fetch_first_row(connection, "SELECT current_setting('threads'), current_setting('memory_limit')")


def get_default_limits():
    with sql.open_connection() as connection:
        return get_limits(connection)


def run_spilling_query():
    with sql.open_connection() as connection:
        databases.get_current_lease().set_limits(1, 20)
        connection.execute(SPILLING_QUERY)
        return os.listdir(databases.get_current_lease().spill_directory)


def write_disk_array():
    concatenate_on_disk([{"values": np.zeros(1000)}])


def reorder_features():
    list(ordering.iterate_ordered_batches([(np.arange(500), np.zeros((500, 2), np.float32))], 500, 2))


def test_interrupted_query_raises_keyboard_interrupt(temporary_directory):
    previous_handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), sql.open_connection() as connection:
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            connection.execute("SELECT sum(hash(range)) FROM range(10000000000)")
    finally:
        signal.signal(signal.SIGALRM, previous_handler)
    with sql.open_connection() as connection:
        assert sql.fetch_first_row(connection, "SELECT 1") == (1,)
    assert not list(temporary_directory.iterdir())


@pytest.mark.parametrize("write_temporary_file", [run_spilling_query, write_disk_array, reorder_features])
def test_full_temporary_directory_is_named(write_temporary_file, temporary_directory, monkeypatch):
    monkeypatch.setattr(ordering, "MAX_BATCH_CELLS", 100)
    with pytest.raises(OSError, match=f"temporary directory '{temporary_directory}'.*TMPDIR"), limit_file_size(1000):
        write_temporary_file()
    assert not list(temporary_directory.iterdir())


def test_spill_files_are_removed_after_each_call(temporary_directory):
    for _ in range(2):
        assert run_spilling_query()
        assert not list(temporary_directory.iterdir())


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_failed_write_names_output_and_keeps_old_file(name, tmp_path):
    path = tmp_path / name
    path.write_text("old")
    with pytest.raises(OSError, match=name), limit_file_size(1000), replace_atomically(path) as temporary_path:
        write_tables([pl.DataFrame({"value": range(10_000)})], temporary_path, path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_replacement_is_private_until_complete(mode, tmp_path):
    path = tmp_path / "out.csv"
    path.touch()
    path.chmod(mode)
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text("new")
        assert stat.S_IMODE(temporary_path.stat().st_mode) == 0o600
    assert stat.S_IMODE(path.stat().st_mode) == mode


def test_new_output_gets_default_mode(tmp_path):
    (tmp_path / "reference").touch()
    with replace_atomically(tmp_path / "out.csv") as temporary_path:
        temporary_path.write_text("new")
    assert (tmp_path / "out.csv").stat().st_mode == (tmp_path / "reference").stat().st_mode


def test_wide_scan_changes_only_its_own_limits():
    expected = get_default_limits()
    with (
        sql.open_connection() as other_connection,
        sql.open_connection() as connection,
        ThreadPoolExecutor(1) as executor,
    ):
        with sql.reserve_column_memory(900):
            assert get_limits(connection) == (1, "5.0 GiB")
            assert get_limits(other_connection) == expected
            assert executor.submit(get_default_limits).result() == expected
        assert get_limits(connection) == expected


def test_failed_wide_scan_leaves_default_limits():
    expected = get_default_limits()
    with pytest.raises(ZeroDivisionError), sql.open_connection(), sql.reserve_column_memory(900):
        raise ZeroDivisionError
    assert get_default_limits() == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [("3", 3), ("4,2", 4), (" 3 , 2 ", 3), ("64", 8), ("", 8), (" ", 8), ("0", 8), ("-1", 8), ("auto", 8), ("2.5", 8)],
)
def test_thread_count_follows_omp_num_threads(value, expected, monkeypatch):
    monkeypatch.setattr(databases, "cpu_count", lambda: 16)
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert get_default_limits()[0] == expected


def test_forked_child_leaves_parent_database_intact():
    script = f"""
import os, signal, sys
from tabseq.io import databases, sql

with sql.open_connection() as connection:
    databases.get_current_lease().set_limits(2, 20)
    connection.execute({SPILLING_QUERY!r})
    assert os.listdir(databases.get_current_lease().spill_directory)
    with sql.open_connection():  # leaves an idle database to inherit too
        pass
    if os.fork() == 0:
        signal.alarm(60)
        with sql.open_connection() as child_connection:
            assert sql.fetch_first_row(child_connection, "SELECT count(DISTINCT range) FROM range(500000)") == (500000,)
        sys.exit(0)  # unwinds the parent's block, and runs the destructors
    assert os.wait()[1] == 0
    assert os.listdir(databases.get_current_lease().spill_directory)
    print(sql.fetch_first_row(connection, "SELECT sum(length(text)) FROM large")[0])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120) == f"{32 * 600000}\n"
