"""An output path never replaces an input, and never becomes part of one."""

from pathlib import Path

import pytest

import tabseq
from tabseq.io.files import check_output_path


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    root = tmp_path / "data [1]"
    for name in ("logs/a.parquet", "logs/day=1/b.parquet", "archive/c.parquet", "other/d.csv", "x[1]/e.parquet"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    (root / "logs_link").symlink_to("logs")
    (root / "a_link.parquet").symlink_to("logs/a.parquet")
    (root / "a_hard_link.parquet").hardlink_to(root / "logs/a.parquet")
    (root / "logs/c_link.parquet").symlink_to("../archive/c.parquet")
    (root / "logs/dangling.parquet").symlink_to("../archive/absent.parquet")
    monkeypatch.chdir(root)
    monkeypatch.setenv("HOME", str(root))


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("logs/a.parquet", "other/../logs/a.parquet"),
        ("~/logs/a.parquet", "logs/a.parquet"),
        ("logs/a.parquet", "~/logs/a.parquet"),
        ("logs/a.parquet", "a_link.parquet"),
        ("logs/a.parquet", "a_hard_link.parquet"),
        ("absent.tabseq", "./absent.tabseq"),
        ("logs", "logs/a.parquet"),
        ("logs/", "logs/day=1/new.parquet"),
        ("~/logs", "logs_link/new.parquet"),
        ("logs_link", "logs/new.parquet"),
        ("logs", "archive/c.parquet"),
        ("logs", "archive/absent.parquet"),
        ("x[1]", "x[1]/new.parquet"),
        ("*.parquet", "new.parquet"),
        ("logs/*.parquet", "logs/a.parquet"),
        ("logs/*.parquet", "logs/.new.parquet"),
        ("logs/*.parquet", "archive/c.parquet"),
        ("logs_link/?.parquet", "logs/z.parquet"),
        ("logs/[a-z].parquet", "logs_link/z.parquet"),
        ("logs/*/*.parquet", "logs/day=1/new.parquet"),
        ("logs/**/*.parquet", "logs/new.parquet"),
        ("logs/**", "logs/day=1/new.csv"),
        ("other/../logs/*.parquet", "logs/new.parquet"),
    ],
)
def test_output_that_changes_input_is_refused(source, output):
    with pytest.raises(tabseq.InputError, match="Choose a"):
        check_output_path(Path(output), [None, source])


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("logs/a.parquet", "logs/new.parquet"),
        ("logs", "logs.parquet"),
        ("logs", "archive/new.parquet"),
        ("logs/*.parquet", "logs/new.csv"),
        ("logs/*.parquet", "logs/day=1/new.parquet"),
        ("logs/part*.parquet", "logs/features.parquet"),
    ],
)
def test_unrelated_output_is_accepted(source, output):
    assert check_output_path(Path(output), [source]) is None


def test_absolute_and_home_patterns_are_matched(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for source in ("~/*.csv", f"{tmp_path}/*.csv", f"file://{tmp_path}/*.csv"):
        with pytest.raises(tabseq.InputError, match="matches the input pattern"):
            check_output_path(tmp_path / "new.csv", [source])
