"""Compares tabseq with the lag-feature baseline, on a directory of tasks.

    python benchmarks/quality.py TASKS [--seeds 0 1 2] [--arms baseline full] [--only NAME ...] [--chart FILE.png]

A task is a directory with events.parquet, rows.parquet and task.json; see docs/quality.md. Each finished run is
appended to the results file at once, and a later call skips it.
"""

import argparse
import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import roc_auc_score

import lag_baseline
import tabseq
from lag_baseline import Task
from tabseq.estimators.sequence_model import create_member_runner
from tabseq.sequences.blocks import NETWORK_SCORES
from tabseq.sequences.recurrence import compute_row_outputs

CALIBRATION_BIN_COUNT = 10


def make_inputs(task):
    """Return the task's events, X and y. X and y hold both the training and the test rows."""
    events = tabseq.Events(task.events, entity=task.entity, time=task.time, categorical=task.categorical)
    X = task.rows.select(task.entity, "cutoff", *task.static)
    return events, X, task.rows["label"].to_numpy()


def get_test_labels(task):
    return task.rows["label"].to_numpy()[~task.train]


def score_predictions(task, predictions):
    """Return the AUROC or the RMSE on the task's test rows."""
    y_true = get_test_labels(task)
    if task.metric == "auroc":
        return float(roc_auc_score(y_true, predictions))
    return float(np.sqrt(np.mean((y_true - predictions) ** 2)))


def compute_calibration_error(y_true, probabilities):
    bins = np.array_split(np.argsort(probabilities), CALIBRATION_BIN_COUNT)
    return np.mean([abs(probabilities[indices].mean() - y_true[indices].mean()) for indices in bins])


def fit_model(task, seed, **parameters):
    """Return a classifier or regressor fitted on the training rows, and the test rows of X."""
    events, X, y = make_inputs(task)
    model_class = tabseq.SequenceClassifier if task.metric == "auroc" else tabseq.SequenceRegressor
    model = model_class(events, cutoff="cutoff", random_state=seed, verbose=False, **parameters)
    model.fit(X.filter(task.train), y[task.train])
    return model, X.filter(~task.train)


def compute_member_scores(model, X):
    """Return the raw scores of the networks and of the blend, by name, in the row order of X."""
    dataset = model.get_only_history().preprocessor.read_dataset(model.events, X, model.cutoff)
    rows = dataset.rows
    blocks = compute_row_outputs(dataset.steps, rows, model.create_block_recurrence())
    sorted_scores = {
        "networks": blocks[NETWORK_SCORES],
        "full": model.ensemble_.predict_scores(rows, blocks, create_member_runner()),
    }
    return {name: rows.restore_order(scores[:, 0]) for name, scores in sorted_scores.items()}


def score_networks(task, seed, network):
    """Return the test score of the supervised networks alone, with the architecture `network`."""
    constant_model = DummyClassifier() if task.metric == "auroc" else DummyRegressor()
    model, X_test = fit_model(task, seed, model=constant_model, network=network)
    blocks = model.compute_blocks(X_test, model.create_block_recurrence())
    return score_predictions(task, blocks[NETWORK_SCORES][:, 0])


def evaluate_baseline(task, seed):
    return {"baseline": lag_baseline.score(task, lag_baseline.lag_features(task), seed)}


def evaluate_full_model(task, seed):
    """Score the model, and its networks alone."""
    model, X_test = fit_model(task, seed)
    raw_scores = compute_member_scores(model, X_test)
    if task.metric == "auroc":
        probabilities = model.target_.apply_link(raw_scores["full"][:, None])[:, 0]
        calibration_error = compute_calibration_error(get_test_labels(task), probabilities)
        print(f"calibration error over tenths: {calibration_error:.3f}")
    return {name: score_predictions(task, predictions) for name, predictions in raw_scores.items()}


def evaluate_xgboost(task, seed):
    model, X_test = fit_model(task, seed, model="xgboost")
    return {"full, xgboost": score_predictions(task, model.compute_output(X_test)[:, 0])}


def evaluate_without_decay(task, seed):
    """Score a plain GRU on values carried forward."""
    return {"networks, no decay": score_networks(task, seed, tabseq.Network(cell="gru"))}


def evaluate_transformers(task, seed):
    """Score the features of `LagFeatures` and `SequenceEncoder` with the baseline's protocol."""
    events, X, y = make_inputs(task)

    def compute_features(transformer):
        transformer.fit(X.filter(task.train), y[task.train])
        return transformer.transform(X).drop(X.columns).to_numpy()

    def score_blocks(blocks):
        return lag_baseline.score(task, np.hstack(blocks), seed)

    lags = compute_features(tabseq.LagFeatures(events, cutoff="cutoff"))
    encoded = compute_features(tabseq.SequenceEncoder(events, cutoff="cutoff", random_state=seed, verbose=False))
    network_scores = encoded[:, -1]
    feature_sets = {
        "lags + encoder": [lags, encoded],
        "lags": [lags],
    }
    # This arm is not timed, so its boosters run concurrently. These two parameters change only their speed.
    with mock.patch.dict(lag_baseline.BOOSTER, num_threads=1, force_col_wise=True), ThreadPoolExecutor(2) as pool:
        scores = dict(zip(feature_sets, pool.map(score_blocks, feature_sets.values()), strict=True))
    scores["seq_score"] = score_predictions(task, network_scores[~task.train])
    return scores


ARMS = {
    "baseline": evaluate_baseline,
    "full": evaluate_full_model,
    "xgboost": evaluate_xgboost,
    "steps": evaluate_transformers,
    "no-decay": evaluate_without_decay,
}


def compute_gains(results):
    """For each task and model, compute the mean score and the fraction of the baseline's error that it removes."""
    error = pl.when(metric="auroc").then(1 - pl.col("score")).otherwise("score")
    baseline_error = error.filter(pl.col("model") == "baseline").first().over("task")
    means = results.group_by("task", "metric", "model", maintain_order=True).agg(pl.col("score").mean(), seeds=pl.len())
    return means.with_columns(gain=1 - error / baseline_error)


def print_table_row(label, cells):
    print(f"| {label} |", " | ".join(cells), "|")


def print_scores(gains):
    model_names = gains["model"].unique(maintain_order=True).to_list()
    print_table_row("Task", model_names)
    print("|---|" + "---|" * len(model_names))
    for (task_name, metric), task_gains in gains.group_by("task", "metric", maintain_order=True):
        label = task_name if metric == "auroc" else f"{task_name} ↓"
        decimals = 4 if metric == "auroc" else 2
        cells = {model_name: f"{score:.{decimals}f}" for model_name, score in task_gains["model", "score"].rows()}
        print_table_row(label, [cells.get(model_name, "") for model_name in model_names])


def print_totals(gains):
    totals = gains.group_by("model", maintain_order=True).agg(
        (pl.col("gain").mean() * 100).round(1).alias("error cut, %"),
        (pl.col("gain") > 0).sum().alias("wins"),
        pl.col("seeds").min(),
    )
    for column in totals.drop("model"):
        print_table_row(column.name, map(str, column))


def print_durations(results):
    runs = results.unique(["task", "arm", "seed"])
    task_seconds = runs.group_by("arm", "task").agg(pl.col("seconds").mean())
    arm_seconds = task_seconds.group_by("arm").agg(pl.sum("seconds"))
    print("\nSeconds for all tasks:", {arm: round(seconds) for arm, seconds in arm_seconds.rows()})


def save_chart(gains, path):
    import matplotlib.pyplot as plt

    table = gains.filter(model="full").sort("gain")
    figure, axes = plt.subplots(figsize=(7, 3.2), layout="constrained")
    colors = np.where(table["gain"] > 0, "#2a6f97", "#bc4749")
    bars = axes.barh(table["task"], table["gain"] * 100, color=colors)
    axes.bar_label(bars, fmt="%+.1f%%", padding=3)
    axes.set(xlabel="Error removed, against LightGBM on lag features (%)")
    axes.margins(x=0.12)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def read_finished_runs(results_path):
    records = map(json.loads, results_path.read_text().splitlines())
    return {(record["task"], record["arm"], record["seed"]) for record in records}


def run_arm(task_directory, arm, seed, results_path):
    """Evaluate one arm, and append a record for each of its models to `results_path`."""
    task = Task.load(task_directory)
    start_time = time.perf_counter()
    scores = ARMS[arm](task, seed)
    seconds = time.perf_counter() - start_time
    run = {"task": task_directory.name, "metric": task.metric, "arm": arm, "seed": seed, "seconds": seconds}
    with results_path.open("a") as file:
        for model_name, score in scores.items():
            file.write(json.dumps(run | {"model": model_name, "score": score}) + "\n")
    rounded_scores = {model_name: round(score, 4) for model_name, score in scores.items()}
    print(task_directory.name, seed, rounded_scores, f"{seconds:.0f} s", flush=True)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=["baseline", "full"])
    parser.add_argument("--only", nargs="+", help="names of tasks")
    parser.add_argument("--results", type=Path, default=Path(__file__).parent / "results" / "quality.jsonl")
    parser.add_argument("--chart", type=Path)
    return parser.parse_args()


def main():
    args = parse_arguments()
    args.results.parent.mkdir(exist_ok=True)
    args.results.touch()
    finished_runs = read_finished_runs(args.results)
    task_directories = [path.parent for path in sorted(args.tasks.glob("*/task.json"))]
    if args.only:
        task_directories = [directory for directory in task_directories if directory.name in args.only]
    for seed, directory, arm in itertools.product(args.seeds, task_directories, args.arms):
        if (directory.name, arm, seed) not in finished_runs:
            run_arm(directory, arm, seed, args.results)

    task_names = [directory.name for directory in task_directories]
    results = pl.read_ndjson(args.results).filter(pl.col("task").is_in(task_names))
    gains = compute_gains(results)
    print_scores(gains)
    print_totals(gains)
    print_durations(results)
    if args.chart:
        save_chart(gains, args.chart)


if __name__ == "__main__":
    main()
