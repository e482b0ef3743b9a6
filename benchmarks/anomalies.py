"""Compares AnomalyDetector with a rolling z-score and an Isolation Forest, on real logs with injected anomalies.

    python benchmarks/anomalies.py TASK_DIRECTORY [...]

All three are fitted on the task's training events. Each type of anomaly is injected into its own copy of the test
events.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score

import tabseq
from lag_baseline import Task

# These were fixed before the detector was first run.
ANOMALY_FRACTION = 0.005  # of the test events
SPIKE_SIZE = 4  # in training standard deviations
STUCK_EVENT_COUNT = 12
EARLY_GAP_FRACTION = 0.1  # an early event keeps this fraction of its gap to the previous event
ROLLING_WINDOW = 24  # events in the baselines' rolling statistics
SHORT_ROLLING_WINDOW = 6
MIN_PRECEDING_EVENTS = 3
MAX_DISCRETE_VALUES = 10  # numeric columns with no more distinct values get no anomalies
FALSE_ALARM_RATES = (0.01, 0.001)


@dataclass(frozen=True)
class AnomalyProblem:
    task: Task
    train: pl.DataFrame  # sorted by entity and time
    test: pl.DataFrame
    continuous_columns: list[str]


def load_problem(task_directory):
    """Split the task's events as its rows are split: by time if an entity is in both sets, and otherwise by entity."""
    task = Task.load(task_directory)
    numeric_columns = task.events.drop(task.entity, task.time, *task.categorical).columns
    log = task.events.with_columns(pl.col(numeric_columns).cast(pl.Float64))
    log = log.sort(task.entity, task.time, maintain_order=True)
    test_rows = task.rows.filter(~task.train)
    training_entities = task.rows[task.entity].filter(task.train)
    if test_rows[task.entity].is_in(training_entities.implode()).any():
        is_test = pl.col(task.time) >= test_rows["cutoff"].min()
    else:
        is_test = pl.col(task.entity).is_in(test_rows[task.entity].implode())
    train = log.filter(~is_test)
    continuous_columns = [name for name in numeric_columns if train[name].n_unique() > MAX_DISCRETE_VALUES]
    return AnomalyProblem(task, train, log.filter(is_test), continuous_columns)


def list_anomaly_types(problem):
    anomaly_types = []
    if problem.continuous_columns:
        anomaly_types += ["spike", "stuck"]
    if problem.task.categorical:
        anomaly_types.append("swap")
    return [*anomaly_types, "timing"]


def sample_start_indices(problem, length, rng):
    """Choose the first events of anomalies that span `length` events, away from either end of a history."""
    entity = pl.col(problem.task.entity)
    is_interior = problem.test.select(entity.shift(MIN_PRECEDING_EVENTS) == entity.shift(-length)).to_series()
    anomaly_count = int(ANOMALY_FRACTION * len(problem.test) / length)
    return rng.choice(np.flatnonzero(is_interior.fill_null(False)), anomaly_count, replace=False)


def inject_early_events(problem, rng):
    time_column = problem.test[problem.task.time]
    times = time_column.to_physical().cast(pl.Float64).to_numpy(writable=True)
    indices = sample_start_indices(problem, 1, rng)
    indices = indices[times[indices] > times[indices - 1]]
    times[indices] = times[indices - 1] + EARLY_GAP_FRACTION * (times[indices] - times[indices - 1])
    shifted_times = pl.Series(time_column.name, times)
    if time_column.dtype.is_temporal():
        shifted_times = shifted_times.cast(pl.Int64).cast(time_column.dtype)
    is_anomaly = np.zeros(len(times), bool)
    is_anomaly[indices] = True
    return problem.test.with_columns(shifted_times), is_anomaly


def inject_value_anomalies(problem, anomaly_type, rng):
    length = STUCK_EVENT_COUNT if anomaly_type == "stuck" else 1
    names = problem.task.categorical if anomaly_type == "swap" else problem.continuous_columns
    columns = {name: problem.test[name].to_list() for name in names}
    is_anomaly = np.zeros(len(problem.test), bool)
    for start in sample_start_indices(problem, length, rng):
        source_index = start - 1 if anomaly_type == "stuck" else start
        observed_names = [name for name in names if columns[name][source_index] is not None]
        if not observed_names:
            continue
        name = rng.choice(observed_names)
        values = columns[name]
        training_values = problem.train[name]
        if anomaly_type == "spike":
            values[start] += rng.choice([-1, 1]) * SPIKE_SIZE * training_values.std()
        elif anomaly_type == "swap":
            other_categories = training_values.filter(training_values != values[start])
            values[start] = other_categories.sample(seed=int(start)).item()
        else:
            values[start : start + length] = [values[source_index]] * length
        is_anomaly[start : start + length] = True
    modified_columns = [pl.Series(name, values, problem.test.schema[name]) for name, values in columns.items()]
    return problem.test.with_columns(modified_columns), is_anomaly


def inject_anomalies(problem, anomaly_type):
    """Return a modified copy of the test events, and a mask of the anomalous ones."""
    rng = np.random.default_rng(0)
    if anomaly_type == "timing":
        return inject_early_events(problem, rng)
    return inject_value_anomalies(problem, anomaly_type, rng)


def compute_baseline_features(problem, log):
    """Return each event's largest rolling z-score, and the Isolation Forest's features: z-scores, then lags."""
    entity = problem.task.entity
    gap = pl.col(problem.task.time).to_physical().cast(pl.Float64).diff().over(entity).log1p().alias("gap")
    train = problem.train.with_columns(gap)
    z_scores = []
    lags = []
    for name in [*problem.continuous_columns, "gap"]:
        value = pl.col(name)
        mean = value.shift().rolling_mean(ROLLING_WINDOW, min_samples=2)
        scale = value.shift().rolling_std(ROLLING_WINDOW, min_samples=2) + 0.1 * train[name].std() + 1e-6
        z_scores.append(((value - mean) / scale).abs().over(entity))
        lags += [value, value.diff().over(entity), value.rolling_std(SHORT_ROLLING_WINDOW, min_samples=2).over(entity)]
    for name in problem.task.categorical:
        transition = pl.format("{}|{}", pl.col(name).shift().over(entity), name).alias("transition")
        counts = train.select(transition).drop_nulls()["transition"].value_counts()
        lags.append(transition.replace_strict(counts["transition"], counts["count"], default=0).log1p())
    expressions = [expression.alias(str(index)) for index, expression in enumerate(z_scores + lags)]
    features = log.with_columns(gap).select(column.fill_nan(None).fill_null(0) for column in expressions).to_numpy()
    return features[:, : len(z_scores)].max(1), features


def print_alarm_rates(detector, clean_log):
    descriptions = []
    for requested_rate in FALSE_ALARM_RATES:
        detector.set_params(false_alarm_rate=requested_rate)
        actual_rate = detector.transform(clean_log)["anomaly"].mean()
        descriptions.append(f"{actual_rate:.2%} for {requested_rate:.1%}")
    print("  alarms on the clean test part:", ", ".join(descriptions), flush=True)


def evaluate_task(task_directory):
    problem = load_problem(task_directory)
    task = problem.task
    events = tabseq.Events(problem.train, entity=task.entity, time=task.time, categorical=task.categorical)
    detector = tabseq.AnomalyDetector(random_state=0).fit(events)
    _, training_features = compute_baseline_features(problem, problem.train)
    forest = IsolationForest(random_state=0).fit(training_features)
    for anomaly_type in list_anomaly_types(problem):
        log, is_anomaly = inject_anomalies(problem, anomaly_type)
        z_scores, features = compute_baseline_features(problem, log)
        method_scores = [detector.transform(log)["surprise"], z_scores, -forest.score_samples(features)]
        cells = [f"{average_precision_score(is_anomaly, scores):.3f}" for scores in method_scores]
        print(f"| {task_directory.name} | {anomaly_type} |", " | ".join(cells), "|")
    print_alarm_rates(detector, problem.test)


if __name__ == "__main__":
    print("Average precision\n| Log | Kind | tabseq | Rolling z-score | Isolation Forest |")
    for argument in sys.argv[1:]:
        evaluate_task(Path(argument))
