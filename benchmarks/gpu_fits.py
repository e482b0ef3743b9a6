"""Times entire fits on the CPU and on the GPU, side by side: `python benchmarks/gpu_fits.py [TASK_DIRECTORY ...]`.

Synthetic logs are always timed. Each task directory adds a real log; see docs/quality.md for its layout.
"""

import argparse
import json
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import polars as pl
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import tabseq

ESTIMATORS = ("SequenceEncoder", "SequenceImputer", "AnomalyDetector", "Forecaster")


def load_task(directory):
    """The events, X and y of a task's training rows."""
    task = json.loads((directory / "task.json").read_text())
    roles = {name: task[name] for name in ("entity", "time", "categorical")}
    rows = pl.read_parquet(directory / "rows.parquet").filter(split="train")
    X = rows.select(task["entity"], *task["static"], as_of="cutoff")
    return tabseq.Events(pl.read_parquet(directory / "events.parquet"), **roles), X, rows["label"]


def fit_estimator(name, dataset, device, **arguments):
    """Returns the best validation loss, as the mean over the estimator's networks."""
    events, X, y = dataset
    arguments |= {"device": device, "random_state": 0, "verbose": False}
    if name == "SequenceEncoder":
        model = tabseq.SequenceEncoder(events, cutoff="as_of", **arguments)
        model.fit_transform(X, y)
        histories = model.history_.values()
    else:
        if name == "Forecaster":
            arguments["columns"] = events.source.select(pl.selectors.float()).columns[0]
        histories = [getattr(tabseq, name)(**arguments).fit(events).history_]
    return statistics.mean(find_best_loss(records) for records in histories)


def find_best_loss(records):
    return min(record.held_out_loss for record in records)


def measure_call(function):
    """The duration in seconds, and the result."""
    start_time = time.perf_counter()
    result = function()
    return time.perf_counter() - start_time, result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", type=Path)
    parser.add_argument("--estimators", nargs="+", choices=ESTIMATORS, default=ESTIMATORS)
    parser.add_argument("--entities", nargs="*", type=int, default=[300, 3000, 100_000], help="of the synthetic logs")
    options = parser.parse_args()
    datasets = {f"synthetic, {count:,} entities": partial(tabseq.make_events, count) for count in options.entities}
    datasets |= {directory.name: partial(load_task, directory) for directory in options.tasks}
    print(f"{torch.cuda.get_device_name()}, {torch.get_num_threads()} CPU threads, torch {torch.__version__}")
    for device in ("cpu", "cuda"):
        seconds, _ = measure_call(partial(fit_estimator, "SequenceEncoder", tabseq.make_events(100), device))
        print(f"The first call on {device}, which compiles the kernels, takes {seconds:.1f} s.")
    print("| Log | Estimator | CPU, s | GPU, s | Ratio | CPU loss | GPU loss |\n|---|---|---|---|---|---|---|")
    for log_name, load_dataset in datasets.items():
        dataset = load_dataset()
        for name in options.estimators:
            fit_estimator(name, dataset, "cuda", max_seconds=0.01)  # compiles the kernels for this log's widths
            cpu_seconds, cpu_loss = measure_call(partial(fit_estimator, name, dataset, "cpu"))
            gpu_seconds, gpu_loss = measure_call(partial(fit_estimator, name, dataset, "cuda"))
            timings = f"{cpu_seconds:.1f} | {gpu_seconds:.1f} | {cpu_seconds / gpu_seconds:.1f}×"
            print(f"| {log_name} | {name} | {timings} | {cpu_loss:.4f} | {gpu_loss:.4f} |", flush=True)


if __name__ == "__main__":
    main()
