"""`WindowFeatures.fit_transform` beside hand-written DuckDB queries and Polars `rolling`, on the grocery log.

    python benchmarks/windows.py TASKS [--cutoffs COUNT ...] [--features NAME ...]

TASKS holds grocery_category. Every method starts from the log and X as Polars tables in memory, and returns X with the
features, in X's order. Its result is checked against tabseq's. A DuckDB query is interrupted once it has taken longer
than the fastest peer before it. The last table varies the window, for a few entities with long histories.
"""

import argparse
import functools
import json
import threading
import time
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
import polars as pl

import tabseq

WINDOW_DAYS = (7, 30, 90)
MIN_TOTAL_SECONDS = 3  # a method is repeated until it has run this long, and its fastest run counts
WARMUP_ROW_COUNT = 5000
AIRPORT_COUNT = 3
AIRPORT_EVENT_COUNT = 100_000  # of each airport, in one year


class Aggregate(NamedTuple):
    statistic: str
    column: str | None = None
    department: str | None = None  # if given, only its events count

    def format_request(self):
        condition = f" where department = '{self.department}'" if self.department else ""
        return f"{self.statistic}({self.column or '*'}){condition}"

    def format_sql(self, *conditions):
        conditions = [*conditions, f"department = '{self.department}'"] if self.department else conditions
        function = {"distinct": "count(DISTINCT ", "std": "stddev("}.get(self.statistic, f"{self.statistic}(")
        condition = f" FILTER ({' AND '.join(conditions)})" if conditions else ""
        return f"{function}{self.column or 'is_event'}){condition}"

    def create_input(self):
        values = pl.col(self.column or "is_event")
        return pl.when(pl.col("department") == self.department).then(values) if self.department else values


NUMERIC_AGGREGATES = [Aggregate("count")] + [
    Aggregate(statistic, column)
    for column in ("sales_value", "quantity")
    for statistic in ("sum", "mean", "min", "max", "std")
]
CATEGORY_AGGREGATES = [
    Aggregate("distinct", "product_category"),
    Aggregate("count", department="PRODUCE"),
    Aggregate("sum", "sales_value", "PRODUCE"),
]
FEATURE_SETS = {"numeric": NUMERIC_AGGREGATES, "all": NUMERIC_AGGREGATES + CATEGORY_AGGREGATES}


def select_inputs(log, aggregates):
    names = {name for item in aggregates for name in (item.column, item.department and "department") if name}
    return log.select("id", "time", *sorted(names), is_event=pl.lit(1, pl.Int32))


def compute_with_tabseq(log, X, aggregates):
    events = tabseq.Events(log, entity="id", time="time")
    windows = [f"{days}d" for days in WINDOW_DAYS]
    features = [aggregate.format_request() for aggregate in aggregates]
    return tabseq.WindowFeatures(events, cutoff="cutoff", windows=windows, features=features).fit_transform(X)


def run_query(query, log, X, timeout):
    with duckdb.connect() as connection:
        connection.register("log", log.to_arrow())
        connection.register("X", X.with_row_index("row_index").to_arrow())
        timer = threading.Timer(timeout, connection.interrupt)
        timer.start()
        try:
            features = connection.sql(query).pl()
        finally:
            timer.cancel()
    return X.hstack(features.sort("row_index").drop("row_index"))


def compute_with_duckdb_join(log, X, aggregates, timeout):
    """One join on the longest window, with filters for the shorter ones."""
    columns = [
        aggregate.format_sql(*[f"time >= cutoff - INTERVAL {days} DAY"] * (days < max(WINDOW_DAYS)))
        for aggregate in aggregates
        for days in WINDOW_DAYS
    ]
    query = f"""
        SELECT row_index, {", ".join(columns)} FROM X LEFT JOIN log
        ON X.id = log.id AND time < cutoff AND time >= cutoff - INTERVAL {max(WINDOW_DAYS)} DAY GROUP BY row_index"""
    return run_query(query, select_inputs(log, aggregates), X, timeout)


def compute_with_duckdb_window(log, X, aggregates, timeout):
    """Window functions over the union of the events and the cutoffs."""
    columns = [f"{aggregate.format_sql()} OVER w{days}" for aggregate in aggregates for days in WINDOW_DAYS]
    frames = [
        f"w{days} AS (PARTITION BY id ORDER BY time RANGE BETWEEN INTERVAL {days} DAY PRECEDING "
        "AND INTERVAL 1 MICROSECOND PRECEDING)"
        for days in WINDOW_DAYS
    ]
    query = f"""
        SELECT row_index, {", ".join(columns)}
        FROM (FROM log UNION ALL BY NAME SELECT id, cutoff AS time, row_index FROM X)
        WINDOW {", ".join(frames)} QUALIFY row_index IS NOT NULL"""
    return run_query(query, select_inputs(log, aggregates), X, timeout)


def compute_with_polars(log, X, aggregates):
    """`rolling` over the union of the events and the cutoffs. Its input columns are computed first, to be fast."""
    inputs = {f"{item.column}_{item.department}": item.create_input() for item in aggregates}
    events = select_inputs(log, aggregates).lazy().select("id", "time", **inputs)
    rows = X.lazy().select("id", time="cutoff").with_row_index("row_index")
    union = pl.concat([events, rows], how="diagonal").sort("id", "time").collect()
    is_row = union["row_index"].is_not_null()
    order = union["row_index"].drop_nulls().arg_sort()
    expressions = [create_polars_aggregate(item).alias(str(index)) for index, item in enumerate(aggregates)]
    queries = [
        union.lazy().rolling("time", period=f"{days}d", closed="left", group_by="id").agg(expressions)
        for days in WINDOW_DAYS
    ]
    tables = [table.filter(is_row)[order] for table in pl.collect_all(queries)]
    return X.with_columns(
        table[str(index)].alias(f"{index}_{days}")
        for index in range(len(aggregates))
        for days, table in zip(WINDOW_DAYS, tables, strict=True)
    )


def create_polars_aggregate(aggregate):
    values = pl.col(f"{aggregate.column}_{aggregate.department}")
    if aggregate.statistic == "distinct":
        return values.drop_nulls().n_unique()
    return values.sum() if aggregate.statistic == "count" else getattr(values, aggregate.statistic)()


def read_log(directory):
    task = json.loads((directory / "task.json").read_text())
    return pl.read_parquet(directory / "events.parquet").rename({task["entity"]: "id", task["time"]: "time"})


def make_rows(log, row_count):
    """Every entity at evenly spaced cutoffs, one cutoff after another."""
    ids = log.select(pl.col("id").unique().sort())
    times = log["time"].to_physical()
    cutoffs = np.linspace(times.min(), times.max(), -(-row_count // len(ids)) + 1)[1:]
    cutoff_table = pl.Series("cutoff", cutoffs.astype(np.int64)).cast(log["time"].dtype).to_frame()
    return cutoff_table.join(ids, how="cross", maintain_order="left_right").head(row_count)


def check_result(result, expected):
    """Polars gives 0, not null, for the sum of an empty window."""
    for column, expected_column in zip(result[:, 2:], expected[:, 2:], strict=True):
        values = column.cast(pl.Float64).fill_null(0).fill_nan(0)
        np.testing.assert_allclose(values, expected_column.fill_null(0), 1e-5, 1e-2, err_msg=expected_column.name)


def measure_fastest_run(function):
    """Its seconds, and the last run's result."""
    durations = []
    while sum(durations) < MIN_TOTAL_SECONDS:
        result = None  # frees the previous one
        start_time = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - start_time)
    return min(durations), result


def compare_methods(log, X, aggregates):
    """The cells of one line of the table."""
    own_seconds, expected = measure_fastest_run(functools.partial(compute_with_tabseq, log, X, aggregates))
    peer_seconds, result = measure_fastest_run(functools.partial(compute_with_polars, log, X, aggregates))
    check_result(result, expected)
    cells = [f"{own_seconds:.2f} s", f"{peer_seconds:.2f} s"]
    for compute in (compute_with_duckdb_join, compute_with_duckdb_window):
        try:
            seconds, result = measure_fastest_run(functools.partial(compute, log, X, aggregates, peer_seconds))
        except duckdb.InterruptException:
            cells.append(f"> {peer_seconds:.2f} s")
            continue
        check_result(result, expected)
        cells.append(f"{seconds:.2f} s")
        peer_seconds = min(peer_seconds, seconds)
    return [*cells, f"{peer_seconds / own_seconds:.1f}×"]


def measure_window_lengths():
    """Every event is also a cutoff."""
    rng = np.random.default_rng(0)
    event_count = AIRPORT_COUNT * AIRPORT_EVENT_COUNT
    log = pl.DataFrame(
        {
            "airport": rng.integers(AIRPORT_COUNT, size=event_count),
            "day": np.sort(rng.uniform(0, 365, event_count)),
            "delay": rng.exponential(20, event_count),
            "plane": "N" + pl.Series(rng.integers(4000, size=event_count)).cast(pl.String),
        }
    )
    events = tabseq.Events(log, entity="airport", time="day")
    X = log.select("airport", cutoff="day")
    print(f"\n| Window, for {len(X):,} cutoffs of {AIRPORT_COUNT} airports | tabseq |\n|---|---|")
    for days in (1, 30, 365):
        transformer = tabseq.WindowFeatures(events, cutoff="cutoff", windows=days)
        seconds, _ = measure_fastest_run(functools.partial(transformer.fit_transform, X))
        print(f"| {days} days | {seconds:.2f} s |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("--cutoffs", nargs="+", type=int, default=[45_000, 1_000_000])
    parser.add_argument("--features", nargs="+", choices=FEATURE_SETS, default=list(FEATURE_SETS))
    arguments = parser.parse_args()
    log = read_log(arguments.tasks / "grocery_category")
    compute_with_tabseq(log, make_rows(log, WARMUP_ROW_COUNT), FEATURE_SETS["all"])  # loads the compiled kernels
    print("| Cutoffs | Features | tabseq | Polars `rolling` | DuckDB join | DuckDB window | Speedup |")
    print("|---" * 7 + "|")
    for row_count in arguments.cutoffs:
        X = make_rows(log, row_count)
        for name in arguments.features:
            cells = compare_methods(log, X, FEATURE_SETS[name])
            print(f"| {len(X):,} | {name} | {' | '.join(cells)} |", flush=True)
    measure_window_lengths()


if __name__ == "__main__":
    main()
