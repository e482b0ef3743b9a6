"""Compares tabseq with the lag-feature baseline, on tasks whose rows have several keys.

    python benchmarks/related.py TASKS [--seeds 0 1 2] [--only NAME ...]

A task is a directory with task.json, table.parquet, and a Parquet file for each log and lookup; see docs/related.md.
"""

import argparse
import time
from pathlib import Path

import numpy as np

import related_baseline
import tabseq
from related_baseline import RelatedTask


def find_lookups(task, table_name, prefix="", skipped_columns=()):
    """By the column that refers to it, the name of each lookup of a table, and of those that they refer to."""
    lookups = {}
    for column in task.tables[table_name].columns:
        for name, spec in task.spec["lookups"].items():
            if f"{table_name}.{column}" in spec["joins"] and column not in skipped_columns:
                lookups |= {prefix + column: name} | find_lookups(task, name, f"{prefix}{column}.")
    return lookups


def make_logs(task):
    """Each log under each key that the task lists. What describes a key is joined to X instead."""
    logs = {}
    for name, spec in task.spec["logs"].items():
        lookups = find_lookups(task, name, skipped_columns=spec["keys"])
        prefixes = {lookup: column for column, lookup in lookups.items()}
        categorical = [
            f"{column}.{field}"
            for column, lookup in lookups.items()
            for field in task.spec["lookups"][lookup]["categorical"]
        ]
        events = tabseq.Events(
            task.tables[name],
            entity=spec["keys"][0],
            time=spec["time"],
            categorical=[*spec["categorical"], *categorical],
            lookups={column: task.tables[lookup] for column, lookup in lookups.items()},
        )
        for link in spec["links"]:
            key = {row_column: rename_lookup_column(column, prefixes) for row_column, column in link.items()}
            logs["_".join([name, *link])] = events.key_by(**key)
    return logs


def rename_lookup_column(column, prefixes):
    """The task names a joined column after its lookup, and tabseq after the column that refers to that."""
    lookup, _, field = column.partition(".")
    return f"{prefixes[lookup]}.{field}" if field else column


def fit_model(task, seed, **parameters):
    """Return a model fitted on the training rows, and the test rows of X."""
    X = task.join_lookups("table").drop("target", "split")
    y = task.rows["target"].to_numpy()
    parameters |= {"cutoff": "cutoff", "random_state": seed, "verbose": False}
    if task.spec["kind"] == "binary":
        model = tabseq.SequenceClassifier(make_logs(task), **parameters)
    else:
        loss = "absolute" if task.spec["metric"] == "mae" else "squared"
        model = tabseq.SequenceRegressor(make_logs(task), loss=loss, **parameters)
    return model.fit(X.filter(task.train), y[task.train]), X.filter(~task.train)


def predict_with_tabseq(task, seed):
    model, X_test = fit_model(task, seed)
    return model.predict_proba(X_test)[:, 1] if task.spec["kind"] == "binary" else model.predict(X_test)


def predict_with_baseline(task, seed):
    return related_baseline.predict_test_rows(task, related_baseline.compute_related_features(task), seed)


def measure_predictions(predict, task, seeds):
    """The mean score, and the mean seconds to fit and predict."""
    start_time = time.perf_counter()
    score = np.mean([task.compute_score(predict(task, seed)) for seed in seeds])
    return score, (time.perf_counter() - start_time) / len(seeds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--only", nargs="+", metavar="NAME")
    options = parser.parse_args()
    directories = sorted(path.parent for path in options.tasks.glob("*/task.json"))
    print("| Task | Metric | Baseline | tabseq | Error | Baseline, s | tabseq, s |\n|---|---|---|---|---|---|---|")
    changes = []
    total_seconds = np.zeros(2)
    for directory in directories:
        if options.only and directory.name not in options.only:
            continue
        task = RelatedTask.load(directory)
        baseline_score, baseline_seconds = measure_predictions(predict_with_baseline, task, options.seeds)
        score, seconds = measure_predictions(predict_with_tabseq, task, options.seeds)
        changes.append(task.compute_error(score) / task.compute_error(baseline_score) - 1)
        total_seconds += (baseline_seconds, seconds)
        scores = f"{baseline_score:.4f} | {score:.4f} | {changes[-1]:+.1%}"
        print(
            f"| {directory.name} | {task.spec['metric']} | {scores} | {baseline_seconds:.0f} | {seconds:.0f} |",
            flush=True,
        )
    win_count = sum(change < 0 for change in changes)
    time_ratio = total_seconds[1] / total_seconds[0]
    print(f"\nWins: {win_count} of {len(changes)}. Mean error: {np.mean(changes):+.1%}. Time: {time_ratio:.1f}×.")


if __name__ == "__main__":
    main()
