"""Records the time and the peak resident memory of `fit` and then `write`, for the imputer and the anomaly detector.

    python benchmarks/log_memory.py DIRECTORY [--only CASE ...] [--estimator NAME ...]

The logs are generated in DIRECTORY, and kept there: about 1 GB with the outputs. Each fit trains for 3 seconds.
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import duckdb

import tabseq
from scale import MAXRSS_UNIT_BYTES

ESTIMATOR_NAMES = ("SequenceImputer", "AnomalyDetector")
MAX_SECONDS = 3


@dataclass(frozen=True)
class Case:
    row_count: int
    entity_count: int
    variable_count: int = 0  # of a long log
    units: int | None = None  # None is the default network


CASES = {
    "20M": Case(20_000_000, 100_000, units=8),
    "one-entity": Case(2_000_000, 1, units=8),
    "300-variables": Case(20_000, 200, variable_count=300),
}


def generate_log(path, case):
    """Events in time order. A wide log has four numbers and a category. A tenth of the values are null."""
    if case.variable_count:
        values = f"'v' || (hash(i, 1) % {case.variable_count}) AS variable, draw_value(i, 2) AS value"
    else:
        numbers = [f"draw_value(i, {salt}) + id % 10 AS number_{salt}" for salt in range(4)]
        values = ", ".join([*numbers, "'kind ' || (7 * draw_value(i, 4))::INT AS kind"])
    with duckdb.connect(config={"memory_limit": "500MB"}) as connection:
        connection.execute("SET enable_progress_bar = false")
        connection.execute("CREATE MACRO uniform(i, salt) AS hash(i * 16 + salt) / 2.0 ** 64")
        connection.execute("CREATE MACRO draw_value(i, salt) AS if(uniform(i, salt + 8) < 0.1, NULL, uniform(i, salt))")
        connection.sql(f"""
            SELECT id, TIMESTAMP '2025-01-01' + to_seconds(i) AS "at", {values}
            FROM (SELECT i, (hash(i) % {case.entity_count})::BIGINT AS id FROM range({case.row_count}) t(i))
        """).write_parquet(str(path))


def get_peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * MAXRSS_UNIT_BYTES / 1e9


def measure_estimator(estimator_name, path, case):
    """Each peak includes the earlier stages, and memory-mapped files."""
    estimator = getattr(tabseq, estimator_name)(max_seconds=MAX_SECONDS, random_state=0, verbose=False)
    if case.units:
        estimator.set_params(network__units=case.units)
    long_format = {"variable": "variable", "value": "value"} if case.variable_count else {}
    events = tabseq.Events(path, entity="id", time="at", **long_format)
    results = [f"import {get_peak_gigabytes():.2f} GB"]
    stages = {
        "fit": lambda: estimator.fit(events),
        "write": lambda: estimator.write(events, path.with_name("output.parquet")),
    }
    for stage, run_stage in stages.items():
        start_time = time.perf_counter()
        run_stage()
        results.append(f"{stage} {time.perf_counter() - start_time:.0f} s, {get_peak_gigabytes():.2f} GB")
    print(f"{path.stem}, {estimator_name}: {'; '.join(results)}; trained on {estimator.events_read_:,}", flush=True)


def run_in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        executor.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--estimator", nargs="+", choices=ESTIMATOR_NAMES, default=ESTIMATOR_NAMES)
    args = parser.parse_args()
    args.directory.mkdir(parents=True, exist_ok=True)
    for name in args.only:
        path = args.directory / f"{name}.parquet"
        if not path.exists():
            run_in_new_process(generate_log, path, CASES[name])
        for estimator_name in args.estimator:
            run_in_new_process(measure_estimator, estimator_name, path, CASES[name])


if __name__ == "__main__":
    main()
