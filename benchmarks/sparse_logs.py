"""Measures the guard against a stale or thinned log: its false alarms on ordinary days, and its detections.

    python benchmarks/sparse_logs.py TASKS RELATED_TASKS [--training-only] [--only NAME ...]

`LagFeatures` is fitted on the rows up to the median training cutoff. Each later day of the log, up to the task's last
cutoff, is then a cutoff for all entities. Only the guard's check runs for those days, on the counts that a scan gives.
"""

import argparse
import json
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import tabseq
from related import make_logs
from related_baseline import RelatedTask
from tabseq.io.columns import ENTITY, TIME
from tabseq.io.times import convert_to_floats
from tabseq.sequences.rows import Rows
from tabseq.sequences.volume.guard import MIN_ROW_COUNT
from tabseq.sequences.volume.histogram import VolumeCounter

FIT_ROW_COUNT = 100  # the guard depends on X only through its latest cutoffs
MAX_DAY_COUNT = 400
SCENARIOS = ("intact", "60% of entities", "10% of entities", "stopped a week ago", "half of rows", "half of last week")


def load_task(directory):
    """The logs, and the rows with their split."""
    spec = json.loads((directory / "task.json").read_text())
    if "logs" in spec:
        task = RelatedTask.load(directory)
        return make_logs(task), task.rows.drop("target")
    events = tabseq.Events(
        directory / "events.parquet", entity=spec["entity"], time=spec["time"], categorical=spec["categorical"]
    )
    return events, pl.read_parquet(directory / "rows.parquet").drop("label")


def read_keys(preprocessor, events):
    """Each event's log, entity and time, with a random number for the event and one for its entity."""
    with preprocessor.open_log(events) as scanner:
        keys = pl.concat(
            batch.keys.select(pl.col(ENTITY).cast(pl.String), TIME, log=pl.lit(view.name))
            for view in scanner.views
            for batch in view.iterate_events()
        )
    rng = np.random.default_rng(0)
    entities = keys[ENTITY].rank("dense").to_numpy()
    return keys.with_columns(event_draw=rng.random(len(keys)), entity_draw=rng.random(len(keys) + 1)[entities])


def count_events(keys, guard):
    counter = VolumeCounter(guard.bin_width)
    for (name,), log_keys in keys.group_by("log"):
        counter.add_events(name, log_keys[TIME].to_numpy())
    return counter


def count_entities(first_bins, guard, end_time):
    return int(np.searchsorted(first_bins, end_time / guard.bin_width))


def detect_alarms(keys, guard, end_bins, scenario):
    """For each of `end_bins`, whether the guard warns. X has the entities of the altered log."""
    filters = {
        "60% of entities": pl.col("entity_draw") < 0.6,
        "10% of entities": pl.col("entity_draw") < 0.1,
        "half of rows": pl.col("event_draw") < 0.5,
    }
    keys = keys.filter(filters.get(scenario, True))
    full_counter = count_events(keys, guard)
    first_bins = np.sort(keys.group_by(ENTITY).agg(pl.min(TIME))[TIME].to_numpy() // guard.bin_width)
    week_fraction = {"stopped a week ago": 0, "half of last week": 0.5}.get(scenario, 1)
    rng = np.random.default_rng(0)
    alarms = []
    for end_bin in end_bins:
        counter = VolumeCounter(guard.bin_width)
        for name, histogram in full_counter.histograms.items():
            counts = rng.binomial(histogram.counts, np.where(histogram.bins < end_bin - 7, 1, week_fraction))
            counter.histograms[name] = replace(histogram, counts=counts).select_bins(-np.inf, end_bin)
        entity_count = max(int(np.searchsorted(first_bins, end_bin)), 1)
        rows = replace(
            Rows.create_empty({}),
            position=np.arange(MIN_ROW_COUNT),
            cutoff=np.full(MIN_ROW_COUNT, end_bin * guard.bin_width),
            entity_ids=pl.repeat("", entity_count, eager=True),
        )
        with warnings.catch_warnings(record=True, action="always") as records:
            guard.check_volume(
                counter, rows, counter.count_events(), partial(count_entities, first_bins[:entity_count], guard)
            )
        alarms.append(bool(records))
    return np.array(alarms, bool)


def measure_task(directory, is_training_only):
    events, rows = load_task(directory)
    training_rows = rows.filter(pl.col("split") != "test").sort("cutoff")
    X = training_rows.head(len(training_rows) // 2).tail(FIT_ROW_COUNT).drop("split")
    with warnings.catch_warnings(action="ignore"):
        model = tabseq.LagFeatures(events, cutoff="cutoff").fit(X)
    last_cutoff = convert_to_floats((training_rows if is_training_only else rows)["cutoff"]).values.max()
    reader = model.create_reader()
    guard = next(filter(None, reader.volume_guards), None)
    if guard is None:
        return "no guard"
    end_bins = np.arange(guard.end_bin, last_cutoff // guard.bin_width + 1).astype(int)[:MAX_DAY_COUNT]
    alarms = {scenario: np.zeros(len(end_bins), bool) for scenario in SCENARIOS}
    with reader.open_histories(events) as parts:
        for preprocessor, part, guard in zip(reader.preprocessors, parts, reader.volume_guards, strict=True):
            keys = read_keys(preprocessor, part) if guard else None
            for scenario in SCENARIOS if guard else ():
                alarms[scenario] |= detect_alarms(keys, guard, end_bins, scenario)
    return " | ".join([str(len(end_bins)), *(str(values.sum()) for values in alarms.values())])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path)
    parser.add_argument("--training-only", action="store_true", help="Stop at the last training cutoff.")
    parser.add_argument("--only", nargs="+")
    arguments = parser.parse_args()
    print(" | ".join(["task", "days", *SCENARIOS]))
    for path in [path for directory in arguments.directories for path in sorted(directory.glob("*/task.json"))]:
        if not arguments.only or path.parent.name in arguments.only:
            name = "/".join(path.parent.parts[-2:])
            print(f"{name} | {measure_task(path.parent, arguments.training_only)}", flush=True)


if __name__ == "__main__":
    main()
