"""Times streams: the latency of one event beside another checkout, and the throughput beside the batch path.

python benchmarks/streams.py --baseline CHECKOUT [--tasks TASKS]
"""

import argparse
import dataclasses
import datetime as dt
import itertools
import json
import math
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import tabseq

REPOSITORY = Path(__file__).resolve().parents[1]
ROUND_SIZE = 20  # events; the checkouts alternate by round, so that a change in the machine's load affects both
ROUND_COUNT = 10  # after one for warm-up
ACTIVE_ENTITY_COUNT = 10  # few, so that each entity gets enough events for its state to advance several times
BATCH_SIZE = 10_000  # events
REPEAT_COUNT = 2
MAX_LOG_CELLS = 6_000_000  # a larger log is reduced to some of its entities
MODEL_NAMES = ("LagFeatures", "SequenceClassifier")
NEW_MODEL_NAMES = ("WindowFeatures", "LagFeatures with two keys")  # the baseline may lack these


def measure_seconds(function):
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def fit_model(name, log, X):
    events = tabseq.Events(log, entity="customer", time="at")
    y = X["y"].to_numpy()
    X = X.drop("y")
    if name == "SequenceClassifier":
        training = tabseq.Training(epochs=1)
        return tabseq.SequenceClassifier(events, cutoff="as_of", training=training, random_state=0).fit(X, y)
    if name == "WindowFeatures":
        return tabseq.WindowFeatures(events, cutoff="as_of").fit(X)
    if name == "LagFeatures with two keys":
        return tabseq.LagFeatures({"own": events, "store": events.key_by("store")}, cutoff="as_of").fit(X)
    return tabseq.LagFeatures(events, cutoff="as_of").fit(X)


def iterate_latencies(model, log, X, uses_dicts):
    """The seconds of each `update` with one event, and of the query for its row. Frames are built beforehand."""
    stream = tabseq.Stream(model).update(log)
    query = stream.predict_proba if hasattr(model, "predict_proba") else stream.transform
    start_time = log["at"].max()
    for index in itertools.count():
        row = X.drop("y").row(index % ACTIVE_ENTITY_COUNT, named=True)
        event_time = start_time + dt.timedelta(minutes=index + 1)
        event = log.row(index, named=True) | {"customer": row["customer"], "store": row["store"], "at": event_time}
        row["as_of"] = event_time + dt.timedelta(seconds=1)
        if not uses_dicts:
            event = pl.DataFrame([event], schema=log.schema)
            row = pl.DataFrame([row])
        yield measure_seconds(partial(stream.update, event)), measure_seconds(partial(query, row))


def run_worker(directory, is_baseline):
    """For each line of input, print one round's latencies by model, for the `tabseq` on this process's path."""
    log = pl.read_parquet(directory / "log.parquet")
    X = pl.read_parquet(directory / "rows.parquet")
    names = MODEL_NAMES if is_baseline else MODEL_NAMES + NEW_MODEL_NAMES
    latencies = {name: iterate_latencies(fit_model(name, log, X), log, X, not is_baseline) for name in names}
    for _ in sys.stdin:
        print(json.dumps({name: list(itertools.islice(latencies[name], ROUND_SIZE)) for name in names}), flush=True)


def run_round(worker):
    print(file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline())


def report_latencies(baseline):
    events, X, y = tabseq.make_events(300)
    store = pl.col("customer") % 9
    checkouts = {"baseline": baseline, "current": REPOSITORY}
    seconds = defaultdict(list)
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        events.source.with_columns(store=store).write_parquet(Path(directory, "log.parquet"))
        X.with_columns(store=store, y=pl.Series(y)).write_parquet(Path(directory, "rows.parquet"))
        workers = {}
        for label, checkout in checkouts.items():
            command = [sys.executable, __file__, "--worker", label, directory]
            environment = os.environ | {"PYTHONPATH": str(checkout)}
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            workers[label] = stack.enter_context(subprocess.Popen(command, env=environment, text=True, **pipes))
            run_round(workers[label])
        for _, label in itertools.product(range(ROUND_COUNT), workers):
            for name, round_seconds in run_round(workers[label]).items():
                seconds[name, label] += round_seconds
    print("| Model | Code | update: median | mean | With the query: median | 99th percentile |")
    for (name, label), case_seconds in sorted(seconds.items()):
        updates, queries = 1e3 * np.array(case_seconds).T
        figures = [np.median(updates), updates.mean(), *np.percentile(updates + queries, [50, 99])]
        print(f"| {name} | {label} | {' | '.join(f'{figure:.2f} ms' for figure in figures)} |")


def measure_throughput(log_name, model):
    """Both paths read the log from memory, in order of time, and then compute one row for each entity."""
    events = model.events
    rows = events.source.select(events.entity).unique()
    sample = rows.sort(events.entity).head(500)
    model.fit(sample, np.arange(len(sample)) % 2)

    def run_stream():
        stream = tabseq.Stream(model)
        for batch in events.source.iter_slices(BATCH_SIZE):
            stream.update(batch)
        stream.transform(rows)

    paths = [run_stream, partial(model.transform, rows)]
    seconds = np.min([[measure_seconds(path) for path in paths] for _ in range(REPEAT_COUNT)], axis=0)
    stream_rate, batch_rate = len(events.source) / seconds / 1e3
    rates = f"{stream_rate:,.0f}k | {batch_rate:,.0f}k | {stream_rate / batch_rate:.2f}"
    print(f"| {log_name} | {type(model).__name__} | {rates} |")


def report_throughputs(task_directory):
    logs = {"synthetic": tabseq.make_events(20_000)[0]}
    if task_directory:
        from speed import load_task  # it imports names that the baseline may lack

        for name in ("retail_repurchase", "icu_mortality"):
            task, events, _ = load_task(task_directory / name)
            stride = math.ceil(math.prod(task.events.shape) / MAX_LOG_CELLS)
            log = task.events.filter(pl.col(task.entity).rank("dense") % stride == 0)
            logs[name] = dataclasses.replace(events, source=log)
    print("| Log | Model | Stream | Batch path | Ratio |")
    for name, events in logs.items():
        events = dataclasses.replace(events, source=events.source.sort(events.time))
        measure_throughput(name, tabseq.LagFeatures(events))
        measure_throughput(name, tabseq.SequenceEncoder(events, max_seconds=1, random_state=0, verbose=False))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path, help="A checkout of tabseq. Without it, no latency is measured.")
    parser.add_argument("--tasks", type=Path, help="The directory of the benchmark tasks, for two real logs.")
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.worker:
        label, directory = arguments.worker
        run_worker(Path(directory), label == "baseline")
        return
    if arguments.baseline:
        report_latencies(arguments.baseline)
    report_throughputs(arguments.tasks)


if __name__ == "__main__":
    main()
