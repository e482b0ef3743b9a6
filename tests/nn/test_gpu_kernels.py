"""The Triton kernels against the reference, and the resources that they compile to."""

import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import pytest
import torch

from tabseq.nn.ops.gpu.launch import launch_kernel

pytest.importorskip("triton")

REPOSITORY_ROOT = Path(__file__).parents[2]


@pytest.fixture
def import_benchmark(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY_ROOT)
    return lambda name: import_module(f"benchmarks.{name}")


def test_launches_from_threads_do_not_overlap():
    calls = []

    def record_call(_):
        calls.append("enter")
        time.sleep(0.05)
        calls.append("exit")

    grid = (1,)
    kernel = {grid: record_call}
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda tensor: launch_kernel(kernel, grid, tensor), torch.zeros(3)))
    assert calls == ["enter", "exit"] * 3


def test_benchmark_passes_under_interpreter(import_benchmark, tmp_path):
    """It runs in its own process, since Triton selects the interpreter or the compiler when it is imported."""
    command = [sys.executable, "-X", "importtime", REPOSITORY_ROOT / "benchmarks/gpu.py", "--interpret"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + re.sub("import time:.*\n", "", process.stderr)
    expected_checks = list(import_benchmark("gpu_checks").collect_checks(torch.device("cpu")))
    assert re.findall("^ok +(.*)", process.stdout, re.M) == expected_checks
    assert re.search("^skewed .*x$", process.stdout, re.M)
    imported_modules = set(re.findall(r"\| +(\w+)$", process.stderr, re.M))
    assert "triton" in imported_modules
    assert not imported_modules & {"duckdb", "hypothesis", "narwhals", "polars", "pyarrow", "pytest", "sklearn"}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_checks_pass_on_device(import_benchmark):
    assert import_benchmark("gpu").run_checks(torch.device("cuda")) == 0


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize(
    ("operation", "width", "autocast", "kernel_count"),
    [
        ("scan_gru_d", 37, False, 3),
        ("scan_gru_d", 64, True, 2),
        ("scan_gru_d", 128, False, 3),
        ("scan_gru_d", 160, True, 2),
        ("decay_inputs", 37, False, 1),
        ("sum_bags", 16, False, 2),
        ("scan_decayed_sum", 16, False, 2),
    ],
)
def test_kernels_fit_on_chip(import_benchmark, architecture, operation, width, autocast, kernel_count):
    footprints = import_benchmark("gpu_compile").measure_footprints(operation, width, architecture, autocast)
    assert len(footprints) == kernel_count
    for footprint in footprints:
        # A layout that no longer keeps the weights in registers spills hundreds of bytes per thread, or more.
        assert footprint.spilled_bytes <= 128
        assert footprint.shared_bytes <= 48 * 1024  # the limit that every GPU supports
