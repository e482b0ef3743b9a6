"""The public names, what importing them loads, and the wheel."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tabseq

ROOT = Path(__file__).parents[1]
PUBLIC_NAMES = {
    *("Events", "FULL_HISTORY", "Network", "Training", "InputError", "TabseqWarning", "SparseLogWarning"),
    *("LagFeatures", "WindowFeatures", "SequenceEncoder", "SequenceClassifier", "SequenceRegressor"),
    *("SequenceImputer", "ImputationRule", "AnomalyDetector", "Forecaster", "Stream"),
    *("compare", "drift", "export", "load", "make_events", "make_rows", "report", "resample_events", "tune"),
    "run_backtest",
}
RECOMPILED_KERNEL_PATTERN = "inputs.decay_inputs-*"
LAG_FEATURES_SCRIPT = """
import tabseq
events, X, y = tabseq.make_events(9)
tabseq.LagFeatures(events, cutoff="as_of").fit(X).save("lags.tabseq")
tabseq.load("lags.tabseq", events).transform(X)
tabseq.LagFeatures(events, cutoff="as_of", features="lags.tabseq").fit(X)
tabseq.Stream(tabseq.WindowFeatures(events, cutoff="as_of").fit(X)).update(events).transform(X[:0])
"""


def test_public_names_are_pinned():
    assert set(dir(tabseq)) == PUBLIC_NAMES
    for name in PUBLIC_NAMES - {"FULL_HISTORY"}:
        assert getattr(tabseq, name).__name__ == name


@pytest.mark.parametrize(
    ("script", "forbidden_modules"),
    [
        ("from tabseq.cli import main", {"numpy"}),
        ("import tabseq.nn.models.supervised", {"polars", "duckdb"}),
        ("import tabseq.ensemble.recurrence", {"torch"}),
        (LAG_FEATURES_SCRIPT, {"torch"}),
        ("import tabseq; tabseq.resample_events(tabseq.make_events(9)[0], '7d')", {"torch"}),
    ],
    ids=["cli", "nn", "ensemble", "lag features", "resampling"],
)
def test_heavy_modules_are_imported_only_when_needed(script, forbidden_modules, tmp_path):
    command = [sys.executable, "-c", f"{script}\nimport sys; print(*sys.modules)"]
    loaded_modules = set(subprocess.check_output(command, cwd=tmp_path, text=True).split())
    assert "tabseq" in loaded_modules
    assert not forbidden_modules & loaded_modules


def copy_kernel_cache(site_directory):
    """Numba validates its cache by a hash of the source, so the wheel can load what other tests compiled."""
    for path in ROOT.glob("tabseq/**/__pycache__/*.nb[ic]"):
        if not path.match(RECOMPILED_KERNEL_PATTERN):
            target_directory = site_directory / path.parent.relative_to(ROOT)
            target_directory.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, target_directory)


def test_wheel_runs_the_demo_outside_the_checkout(tmp_path):
    source_directory = tmp_path / "source"
    site_directory = tmp_path / "site"
    shutil.copytree(ROOT / "tabseq", source_directory / "tabseq", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source_directory)
    install_command = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([*install_command, "--target", site_directory, source_directory], check=True, capture_output=True)
    copy_kernel_cache(site_directory)

    output = subprocess.check_output([sys.executable, "-m", "tabseq", "demo"], cwd=site_directory, text=True)
    static_auroc, lag_auroc, encoder_auroc = (float(line.split()[-1]) for line in output.splitlines()[-3:])
    assert static_auroc + 0.05 < lag_auroc < encoder_auroc - 0.05
    assert list((site_directory / "tabseq" / "reporting").rglob("page.html"))
    assert (site_directory / "bin" / "tabseq").exists()
    assert list(site_directory.rglob(f"{RECOMPILED_KERNEL_PATTERN}.nbi")), "the compiled kernels are cached on disk"
