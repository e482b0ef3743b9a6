"""Fits and encodes logs larger than memory through the command line, and records time and peak resident memory.

    python benchmarks/scale.py DIRECTORY [--only CASE ...] [--ray-workers N]

The logs are generated in DIRECTORY, and kept there: about 4 GB in all. The temporary directory needs another 15 GB.
With --ray-workers, the models of an earlier run only encode: on this machine, and then on the running Ray cluster.
"""

import argparse
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import duckdb

import tabseq

MICROSECONDS_PER_YEAR = 31_536_000_000_000
MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class LogSize:
    event_count: int
    entity_count: int
    item_cardinality: int = 50_000
    long_entity_event_count: int = 0  # how many of the events are assigned to entity 0


CASES = {
    "10M": LogSize(10**7, 10**5),
    "100M": LogSize(10**8, 10**6),
    "long-entity": LogSize(6 * 10**6, 10**4, long_entity_event_count=5 * 10**6),
    "many-levels": LogSize(10**7, 10**5, item_cardinality=5 * 10**6),
}


def generate_case(directory, size):
    """Write a year of events in time order, with ten columns, and a labelled row for each entity."""
    directory.mkdir(parents=True)
    event_interval = MICROSECONDS_PER_YEAR // size.event_count
    long_entity_fraction = size.long_entity_event_count / size.event_count
    with duckdb.connect(config={"memory_limit": "500MB"}) as connection:
        connection.execute("CREATE MACRO uniform(i, salt) AS hash(i * 16 + salt) / 2.0 ** 64")
        connection.sql(f"""
            SELECT
                customer,
                TIMESTAMP '2025-01-01' + to_microseconds(i * {event_interval}) AS "at",
                round(exp(3 * uniform(i, 1) + uniform(customer, 2)), 2) AS amount,
                (5 * uniform(i, 3))::INT AS items,
                CASE WHEN uniform(i, 4) < 0.7 THEN round(uniform(i, 5), 3) END AS discount,
                round(100 * uniform(i, 6), 1) AS seconds,
                round(uniform(i, 7) + uniform(customer, 8), 3) AS rating,
                'kind ' || (7 * uniform(i, 9) * uniform(customer, 10))::INT AS kind,
                'store ' || (500 * uniform(i, 11) ** 2)::INT AS store,
                'item ' || (i * 7919 % {size.item_cardinality}) AS item
            FROM (
                SELECT
                    i,
                    if(uniform(i, 12) < {long_entity_fraction}, 0, hash(i) % {size.entity_count})::BIGINT AS customer
                FROM range({size.event_count}) t(i)
            )
        """).write_parquet(str(directory / "events.parquet"))
        connection.sql(f"""
            SELECT
                i AS customer,
                TIMESTAMP '2026-01-01' AS as_of,
                (uniform(i, 2) + uniform(i, 10) + uniform(i, 13) > 1.5)::INT AS label
            FROM range({size.entity_count}) t(i)
        """).write_parquet(str(directory / "rows.parquet"))


def measure_encoding(directory, output_name, *options):
    """Run `tabseq encode`, and return its seconds and peak resident gigabytes.

    The command starts no other process, and memory-mapped files count as resident.
    """
    paths = [directory / "events.parquet", "--rows", directory / "rows.parquet", "-o", directory / output_name]
    command = [sys.executable, "-m", "tabseq", "encode", *map(str, paths), *map(str, options)]
    start_time = time.perf_counter()
    process = subprocess.Popen(command)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"`{' '.join(command)}` failed with exit code {os.waitstatus_to_exitcode(status)}.")
    return time.perf_counter() - start_time, usage.ru_maxrss * MAXRSS_UNIT_BYTES / 1e9


def fit_and_encode(directory, size):
    if not directory.exists():
        generate_case(directory, size)
    options = ["--entity", "customer", "--time", "at", "--cutoff", "as_of", "--label", "label"]
    options += ["--save", directory / "model.tabseq"]
    seconds, peak_gigabytes = measure_encoding(directory, "features.parquet", *options)
    print(f"{directory.name}: {seconds:.0f} s, {peak_gigabytes:.2f} GB", flush=True)


def compare_local_with_ray(directory, size, worker_count):
    for mode, options in {"local": [], "ray": ["--ray-workers", worker_count]}.items():
        seconds, _ = measure_encoding(directory, f"{mode}.parquet", "--load", directory / "model.tabseq", *options)
        events_per_second = size.event_count / seconds
        print(f"{directory.name}, {mode}: {seconds:.0f} s, {events_per_second:,.0f} events a second", flush=True)
    query = "SELECT max(abs(a.seq_score - b.seq_score)) FROM read_parquet(?) a POSITIONAL JOIN read_parquet(?) b"
    paths = [str(directory / "local.parquet"), str(directory / "ray.parquet")]
    (max_difference,) = duckdb.execute(query, paths).fetchone()
    print(f"Largest difference in a score: {max_difference:.1e}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--ray-workers", type=int)
    args = parser.parse_args()
    for name in args.only:
        if args.ray_workers:
            compare_local_with_ray(args.directory / name, CASES[name], args.ray_workers)
        else:
            fit_and_encode(args.directory / name, CASES[name])
    for name in args.only:  # last, because importing PyTorch here would count toward the commands' memory
        model = tabseq.load(args.directory / name / "model.tabseq")
        print(f"{name}: training read {model.events_read_:,} events")


if __name__ == "__main__":
    main()
