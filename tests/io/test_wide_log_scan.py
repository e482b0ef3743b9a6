"""Sorting a log whose columns alone would exceed DuckDB's default memory limit."""

import polars as pl

from synthetic_logs import make_log, wrap_log
from tabseq.io import databases, sorting, typed_table
from tabseq.io.columns import ENTITY, TIME, Column
from tabseq.io.log_scanner import open_logs
from tabseq.io.types import Role


def test_wide_log_is_sorted_with_eight_threads(tmp_path, monkeypatch):
    monkeypatch.setattr(databases, "cpu_count", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    monkeypatch.setattr(databases, "MEMORY_MEGABYTES", 30)  # so that this small log exceeds the default limit
    monkeypatch.setattr(typed_table, "BATCH_EVENTS", 300)
    monkeypatch.setattr(sorting, "MAX_BUFFER_BYTES", 1)
    wide_log = make_log(0).with_columns((pl.col("level") + index).alias(f"c{index}") for index in range(900))
    wide_log.write_parquet(tmp_path / "log.parquet", row_group_size=100)
    columns = [Column("", f"c{index}", Role.NUMBER) for index in range(900)]
    with open_logs(wrap_log(tmp_path / "log.parquet")) as scanner:
        events = pl.concat(scanner.scan_all_events(columns))
    assert events.equals(events.sort(ENTITY, TIME, maintain_order=True))
    assert events["c899"].sort().equals(wide_log["c899"].sort())
