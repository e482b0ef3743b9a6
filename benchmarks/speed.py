"""tabseq beside its peers, in one run with the same threads.

    python benchmarks/speed.py TASKS [--peers PYTHON] [--only PART ...]

TASKS holds icu_mortality, shopper_age and retail_repurchase. PYTHON is the interpreter of the environment in peers.txt,
which the parts supervised_epoch, label_free and features need.
"""

import argparse
import contextlib
import dataclasses
import functools
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
import torch

import scan
import tabseq
from gap_baseline import Gaps
from lag_baseline import Task
from peers import make_padded_windows, measure_seconds, run_peer
from tabseq.sequences.recurrence import compute_row_outputs
from tabseq.training import loop
from tabseq.training.objectives.supervised import SupervisedLoss
from tabseq.training.windows import LENGTH

COMMON_ARGUMENTS = {"random_state": 0, "verbose": False, "device": "cpu"}
ICU_WINDOW_LENGTH = 48  # steps


@contextlib.contextmanager
def limit_cores(core_count):
    original_count = torch.get_num_threads()
    torch.set_num_threads(core_count)
    with mock.patch.dict("os.environ", OMP_NUM_THREADS=str(core_count)):
        yield
    torch.set_num_threads(original_count)


def measure_training_rate(fit_model, supervised_only=False):
    """Steps per second in the training loop. As for the peers, validation is excluded."""
    train_job = loop.train_job
    step_counts = []
    durations = []

    def train_timed_job(job, budget, checkpoint):
        if supervised_only and not isinstance(job.loss_function, SupervisedLoss):
            return []
        validation_durations = []

        def compute_timed_loss(network, sample, noise, is_training):
            start_time = time.perf_counter()
            result = job.loss_function(network, sample, noise, is_training)
            # With several shards, the validation batches overlap in time, so they are not subtracted.
            if not is_training and torch.get_num_threads() == budget.core_count:
                validation_durations.append(time.perf_counter() - start_time)
            return result

        start_time = time.perf_counter()
        records = train_job(dataclasses.replace(job, loss_function=compute_timed_loss), budget)
        durations.append(time.perf_counter() - start_time - sum(validation_durations))
        step_fraction = job.train_windows.table[LENGTH].sum() / job.train_windows.total_cost  # the rest are rows
        step_counts.append(records[-1].steps * step_fraction)
        return records

    with mock.patch.object(loop, "train_job", train_timed_job):
        fit_model()
    return sum(step_counts) / sum(durations)


def load_task(directory):
    """The task, its events as a file, and X."""
    task = Task.load(directory)
    path = directory / "events.parquet"
    events = tabseq.Events(path, entity=task.entity, time=task.time, categorical=task.categorical)
    return task, events, task.rows.select(task.entity, "cutoff", *task.static)


def fit_on_training_rows(model, task, X):
    return model.fit(X.filter(task.train), task.rows["label"].filter(task.train))


def print_comparison(label, value, reference_value, unit, speedup):
    print(f"| {label} | {value:,.3g} {unit} | {reference_value:,.3g} {unit} | {speedup:.1f}× |", flush=True)


def measure_scan(arguments, temporary_directory):
    scan.main()


def measure_supervised_epoch(arguments, temporary_directory):
    gaps = Gaps.load(arguments.tasks / "icu_mortality")
    rows = Task.load(arguments.tasks / "icu_mortality").rows.filter(split="train")
    windows_path = temporary_directory / "icu.npy"
    np.save(windows_path, make_padded_windows(gaps.train, gaps.entity, gaps.numeric, ICU_WINDOW_LENGTH))
    peer_result = run_peer(arguments.peers, "grud", windows_path, threads=1)
    peer_rate = peer_result["steps"] / peer_result["seconds"]

    events = tabseq.Events(gaps.train, entity=gaps.entity, time=gaps.time)
    model = tabseq.SequenceEncoder(events, training=tabseq.Training(folds=2, epochs=6), **COMMON_ARGUMENTS)
    with limit_cores(1):
        rate = measure_training_rate(lambda: model.fit(rows.select(gaps.entity), rows["label"]), supervised_only=True)
    label = "Supervised epoch, one core; PyPOTS GRUD"
    print_comparison(label, rate / 1e3, peer_rate / 1e3, "k steps/s", rate / peer_rate)


def measure_label_free(arguments, temporary_directory):
    peer_rates = run_peer(arguments.peers, "lifestream", arguments.tasks / "shopper_age", threads=2)
    task, events, _ = load_task(arguments.tasks / "shopper_age")
    X = task.events.select(task.entity).unique()
    events_per_step = len(task.events) / task.events.n_unique([task.entity, task.time])
    model = tabseq.SequenceEncoder(events, training=tabseq.Training(epochs=8), **COMMON_ARGUMENTS)
    with limit_cores(2):
        training_rate = events_per_step * measure_training_rate(lambda: model.fit(X))
        dataset = model.get_only_history().preprocessor.read_dataset(events, X)

        def encode_steps():
            compute_row_outputs(dataset.steps, dataset.rows, model.create_block_recurrence())

        functions = {"encoding from steps": encode_steps, "encoding from the file": lambda: model.transform(X)}
        encoding_seconds = scan.measure_fastest(functions, 3)

    def print_rate(name, rate, peer_rate):
        label = f"Label-free {name}; pytorch-lifestream"
        print_comparison(label, rate / 1e6, peer_rate / 1e6, "M events/s", rate / peer_rate)

    print_rate("training", training_rate, peer_rates["training"])
    for name, seconds in encoding_seconds.items():
        print_rate(name, len(task.events) / seconds, peer_rates["encoding"])


def measure_features(arguments, temporary_directory):
    peer_results = run_peer(arguments.peers, "featuretools", arguments.tasks / "retail_repurchase", threads=2)
    task, events, X = load_task(arguments.tasks / "retail_repurchase")
    encoder = fit_on_training_rows(tabseq.SequenceEncoder(events, cutoff="cutoff", **COMMON_ARGUMENTS), task, X)
    functions = {
        "LagFeatures.fit_transform": lambda: tabseq.LagFeatures(events, cutoff="cutoff").fit_transform(X),
        "SequenceEncoder.transform, labelled": lambda: encoder.transform(X),
    }
    for name, seconds in scan.measure_fastest(functions, 3).items():
        for feature_type, (feature_count, peer_seconds) in peer_results.items():
            label = f"{name}; featuretools, {feature_count} {feature_type} features"
            print_comparison(label, seconds, peer_seconds, "s", peer_seconds / seconds)


def measure_scaling(arguments, temporary_directory):
    task, events, X = load_task(arguments.tasks / "icu_mortality")
    model = tabseq.SequenceEncoder(events, cutoff="cutoff", training=tabseq.Training(epochs=4), **COMMON_ARGUMENTS)

    def measure_fit(core_count):
        with limit_cores(core_count):
            return measure_seconds(lambda: fit_on_training_rows(model, task, X))

    one_core_seconds = measure_fit(1)

    def print_fit(label, seconds):
        print_comparison(label, seconds, one_core_seconds, "s", one_core_seconds / seconds)

    print_fit("Labelled fit on two cores; on one", measure_fit(2))
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy_process:
        try:
            contended_seconds = measure_fit(2)
        finally:
            busy_process.kill()
    print_fit("The same beside a busy process; on one core", contended_seconds)


def measure_interfaces(arguments, temporary_directory):
    """A saved, labelled encoder on a log of about a million events."""
    events, X, y = tabseq.make_events(50_000)
    model = tabseq.SequenceEncoder(events, cutoff="as_of", **COMMON_ARGUMENTS).fit(X[:2000], y[:2000])
    model.save(temporary_directory / "model.tabseq")
    events.source.write_parquet(temporary_directory / "log.parquet")
    model = tabseq.load(temporary_directory / "model.tabseq", temporary_directory / "log.parquet")

    def measure_command(command_line):
        command = [sys.executable, "-m", "tabseq", *command_line.split()]
        return measure_seconds(
            lambda: subprocess.run(command, cwd=temporary_directory, check=True, capture_output=True)
        )

    print(f"\n`tabseq --help`: {measure_command('--help'):.2f} s")
    many_rows = pl.concat(X.with_columns(pl.col("as_of") - pl.duration(days=days)) for days in range(0, 40, 2))
    for rows, round_count in [(X[:100], 5), (many_rows, 1)]:
        rows.write_parquet(temporary_directory / "rows.parquet")
        functions = {"transform": functools.partial(model.transform, rows)}
        python_seconds = scan.measure_fastest(functions, round_count)["transform"]
        command_seconds = measure_command("encode log.parquet --load model.tabseq --rows rows.parquet -o out.parquet")
        timings = f"{python_seconds:.2f} s in Python, {command_seconds:.1f} s on the command line"
        print(f"{len(rows):,} rows: {timings}", flush=True)


PARTS = {
    "scan": measure_scan,
    "supervised_epoch": measure_supervised_epoch,
    "label_free": measure_label_free,
    "features": measure_features,
    "scaling": measure_scaling,
    "interfaces": measure_interfaces,
}
PARTS_WITH_PEERS = ("supervised_epoch", "label_free", "features")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("--peers")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    parts_with_peers = [part for part in arguments.only if part in PARTS_WITH_PEERS]
    if parts_with_peers and not arguments.peers:
        parser.error(f"--peers is required for {', '.join(parts_with_peers)}")
    return arguments


def main():
    arguments = parse_arguments()
    events, X, y = tabseq.make_events(100)
    tabseq.SequenceEncoder(events, cutoff="as_of", **COMMON_ARGUMENTS).fit_transform(X, y)  # loads the compiled kernels
    with tempfile.TemporaryDirectory() as temporary_directory:
        for part in arguments.only:
            PARTS[part](arguments, Path(temporary_directory))


if __name__ == "__main__":
    main()
