"""Checks the GPU kernels against the reference, then times them: `python benchmarks/gpu.py`.

Needs only torch, Triton, Numba and NumPy. With `--interpret`, it runs tiny sizes on the CPU under Triton's
interpreter, where the checks are valid but the timings are not.
"""

import argparse
import itertools
import os
import sys
import traceback
from pathlib import Path
from typing import NamedTuple

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))


class TimingSizes(NamedTuple):
    history_count: int
    mean_length: int
    unit_counts: tuple[int, ...]
    repeat_count: int


DEVICE_SIZES = TimingSizes(history_count=256, mean_length=48, unit_counts=(64, 128, 256), repeat_count=15)
INTERPRETER_SIZES = TimingSizes(history_count=2, mean_length=1, unit_counts=(16,), repeat_count=1)
TIMING_COLUMNS = {  # with their widths
    "steps": 7,
    "units": 7,
    "precision": 11,
    "fused ms": 10,
    "cuDNN ms": 11,
    "stepwise ms": 13,
    "vs cuDNN": 11,
    "vs stepwise": 13,
}


def run_checks(device: torch.device) -> int:
    """Return the number of checks that failed."""
    from benchmarks.gpu_checks import collect_checks

    failure_count = 0
    for name, run_check in collect_checks(device).items():
        try:
            run_check()
            print(f"ok      {name}", flush=True)
        except Exception:
            failure_count += 1
            print(f"FAILED  {name}\n{traceback.format_exc()}", flush=True)
    return failure_count


def print_row(label: str, cells: list[object]) -> None:
    aligned_cells = [f"{cell:>{width}}" for cell, width in zip(cells, TIMING_COLUMNS.values(), strict=True)]
    print(f"{label:10}{''.join(aligned_cells)}", flush=True)


def print_timings(device: torch.device) -> None:
    from benchmarks.gpu_timings import make_length_distributions, time_implementations

    sizes = DEVICE_SIZES if device.type == "cuda" else INTERPRETER_SIZES
    distributions = make_length_distributions(sizes.history_count, sizes.mean_length)
    print("\nForward and backward. Targets on an H100: 2x cuDNN on skewed lengths, 1x on even ones, 20x stepwise.")
    print_row("lengths", list(TIMING_COLUMNS))
    for (name, lengths), units, autocast in itertools.product(distributions.items(), sizes.unit_counts, (False, True)):
        timings = time_implementations(lengths, units, autocast, device, sizes.repeat_count)
        durations = [f"{milliseconds:.2f}" for milliseconds in timings]
        speedups = [f"{milliseconds / timings.fused:.1f}x" for milliseconds in (timings.cudnn, timings.stepwise)]
        print_row(name, [sum(lengths), units, "mixed" if autocast else "float32", *durations, *speedups])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--interpret", action="store_true", help="run on the CPU, with tiny sizes")
    interpret = parser.parse_args().interpret
    if not interpret and not torch.cuda.is_available():
        sys.exit("PyTorch finds no CUDA device. To check the kernels on the CPU, pass --interpret.")
    # Triton reads this when it is imported, so the modules that import it are imported inside functions.
    os.environ["TRITON_INTERPRET"] = str(int(interpret))
    import triton

    device = torch.device("cpu" if interpret else "cuda")
    device_name = "Triton's interpreter" if interpret else torch.cuda.get_device_name()
    print(f"{device_name}, torch {torch.__version__}, Triton {triton.__version__}")
    failure_count = run_checks(device)
    if failure_count:
        sys.exit(f"{failure_count} checks failed, so nothing was timed.")
    print_timings(device)


if __name__ == "__main__":
    main()
