"""Compares SequenceImputer's error with interpolation and carrying forward, and its time with PyPOTS's SAITS.

    python benchmarks/imputation.py TASK_DIRECTORY [...] [--causal] [--peers PYTHON]
    python benchmarks/imputation.py TASKS/icu_mortality --encoder

The problems are those of gap_baseline.py, and one in which a variable is missing from an entity's entire history.
`--peers` names the Python of the peers' environment; see docs/speed.md. `--encoder` instead compares SequenceEncoder's
features of the raw log with those of an hourly table and of a filled one.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

import tabseq
from gap_baseline import PATTERNS, Gaps, carry_forward, interpolate
from lag_baseline import Task, score
from peers import WINDOW_LENGTH, make_padded_windows, run_peer

SAITS_EPOCHS = 30
UNOBSERVED_FRACTION = 0.1  # of the pairs of an entity and a variable
ENCODER_ENTITY_COUNT = 1000  # in training
ENCODER_FREQUENCY = 60  # icu_mortality's times are minutes


def mask_variables(gaps):
    """Return the problem in which each masked variable is missing from all test rows of its entity."""
    entity_indices = gaps.truth[gaps.entity].rank("dense").to_numpy() - 1
    draws = np.random.default_rng(0).random((len(gaps.numeric), entity_indices.max() + 1))
    is_observed = (draws >= UNOBSERVED_FRACTION)[:, entity_indices]
    columns = [
        pl.when(pl.Series(mask)).then(name).alias(name) for name, mask in zip(gaps.numeric, is_observed, strict=True)
    ]
    return replace(gaps, test=gaps.truth.with_columns(columns))


def compute_coverage(gaps, imputed):
    """Return the fraction of masked cells whose true value lies within the imputer's interval."""
    true_values = gaps.truth.select(gaps.numeric).to_numpy()
    observed_values = gaps.test.select(gaps.numeric).to_numpy()
    lower_bounds = imputed.select(f"{name}__low" for name in gaps.numeric).to_numpy()
    upper_bounds = imputed.select(f"{name}__high" for name in gaps.numeric).to_numpy()
    is_masked = np.isnan(observed_values) & ~np.isnan(true_values)
    is_covered = (lower_bounds <= true_values) & (true_values <= upper_bounds)
    return is_covered[is_masked].mean()


def time_saits_epoch(gaps, peer_python):
    with tempfile.TemporaryDirectory() as directory:
        windows_path = Path(directory, "values.npy")
        np.save(windows_path, make_padded_windows(gaps.train, gaps.entity, gaps.numeric, WINDOW_LENGTH))
        return run_peer(peer_python, "saits", windows_path)["seconds"]


def evaluate_task(task_directory, causal, peer_python):
    problems = {pattern: Gaps.load(task_directory, pattern) for pattern in PATTERNS}
    training_problem = problems["points"]  # all patterns have the same training log
    problems["unobserved"] = mask_variables(training_problem)
    start_time = time.perf_counter()
    start_cpu_time = time.process_time()
    imputer = tabseq.SequenceImputer(causal=causal, random_state=0)
    imputer.fit(tabseq.Events(training_problem.train, entity=training_problem.entity, time=training_problem.time))
    cpu_seconds = time.process_time() - start_cpu_time
    print(f"{task_directory.name}: fitted in {time.perf_counter() - start_time:.0f} s, {cpu_seconds:.0f} CPU s")
    # The error needs every cell filled, including those of a presence flag.
    constants = {name: training_problem.train[name].drop_nulls().unique() for name in training_problem.numeric}
    rules = {
        name: tabseq.ImputationRule(fill_value=values[0]) for name, values in constants.items() if len(values) == 1
    }
    imputer.set_params(rules=rules)
    for pattern, gaps in problems.items():
        imputed = imputer.transform(gaps.test, interval=True)
        print(
            f"  {pattern}: tabseq {gaps.error(imputed):.4f}, "
            f"interpolation {gaps.error(interpolate(gaps)):.4f}, "
            f"carry forward {gaps.error(carry_forward(gaps)):.4f}; "
            f"interval covers {compute_coverage(gaps, imputed):.1%}",
            flush=True,
        )
    if peer_python:
        seconds = SAITS_EPOCHS * time_saits_epoch(training_problem, peer_python)
        print(f"  SAITS: {seconds:.0f} s for {SAITS_EPOCHS} epochs, from the time of one")


def sample_training_entities(task):
    """Return the task with `ENCODER_ENTITY_COUNT` training rows and all test rows, and only their visible events."""
    rows = pl.concat([task.rows.filter(task.train).sample(ENCODER_ENTITY_COUNT, seed=0), task.rows.filter(~task.train)])
    events = task.events.join(rows.select(task.entity, "cutoff"), on=task.entity, maintain_order="left")
    return replace(task, rows=rows, events=events.filter(pl.col(task.time) < pl.col("cutoff")).drop("cutoff"))


def compare_encoder_inputs(task_directory):
    """The task must have one row for each entity, so that no value is filled from events after a cutoff."""
    task = sample_training_entities(Task.load(task_directory))
    X = task.rows.select(task.entity, pl.col("cutoff") + ENCODER_FREQUENCY)  # a bin is stamped at its end
    X_train = X.filter(task.train)

    def wrap_log(log):
        return tabseq.Events(log, entity=task.entity, time=task.time, categorical=task.categorical)

    hourly_log = tabseq.resample_events(wrap_log(task.events), ENCODER_FREQUENCY)
    training_log = hourly_log.join(X_train, on=task.entity, how="semi")
    imputer = tabseq.SequenceImputer(random_state=0).fit(wrap_log(training_log))
    filled_log = imputer.transform(hourly_log).select(hourly_log.columns)  # without flags, the values are read
    for name, log in {"raw": task.events, "hourly": hourly_log, "hourly and filled": filled_log}.items():
        encoder = tabseq.SequenceEncoder(wrap_log(log), cutoff="cutoff", random_state=0)
        features = encoder.fit(X_train, task.rows["label"].filter(task.train)).transform(X).drop(X.columns)
        print(f"{task_directory.name}, {name}: {task.metric} {score(task, features.to_numpy()):.4f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="+", type=Path)
    parser.add_argument("--causal", action="store_true")
    parser.add_argument("--peers")
    parser.add_argument("--encoder", action="store_true")
    args = parser.parse_args()
    for task_directory in args.tasks:
        if args.encoder:
            compare_encoder_inputs(task_directory)
        else:
            evaluate_task(task_directory, args.causal, args.peers)


if __name__ == "__main__":
    main()
