"""Derives more tasks for quality.py from the public logs: other labels, few rows, rare labels, trends and long gaps.

    python benchmarks/derive_tasks.py TASKS RELATED OUTPUT

OUTPUT/tuning gets the tasks on the logs of TASKS. OUTPUT/test gets those on the logs of RELATED, each under one key.
Make no design choice on the latter. See docs/quality.md.
"""

import argparse
import datetime as dt
import json
from dataclasses import replace
from pathlib import Path

import duckdb
import polars as pl

from lag_baseline import Task

SEED = 0
SMALL_ROW_COUNT = 800
RARE_FRACTION = 0.02
TREND_PER_YEAR = 100  # in µg/m³, a little more than the standard deviation of PM2.5
IS_TRAIN = pl.col("split") == "train"


def relabel_task(task, aggregate, horizon, metric):
    """Label each row with the SQL `aggregate` of its entity's events in [cutoff, cutoff + horizon).

    The aggregate may use `delay`, the days from the cutoff to an event. Rows whose label is null, or whose horizon
    passes the end of the log, are dropped.
    """
    keys = task.rows.select(entity=task.entity, cutoff="cutoff").with_row_index("row_index")
    events = task.events.with_columns(entity=task.entity, event_time=task.time)
    connection = duckdb.connect()
    connection.register("keys", keys.with_columns(horizon_end=pl.col("cutoff") + horizon).to_arrow())
    connection.register("events", events.to_arrow())
    labels = connection.sql(
        f"""
        SELECT ({aggregate})::DOUBLE AS label FROM (
            SELECT row_index, events.*, (epoch(event_time) - epoch(cutoff)) / 86400 AS delay
            FROM keys LEFT JOIN events
            ON keys.entity = events.entity AND event_time >= cutoff AND event_time < horizon_end
        ) GROUP BY row_index ORDER BY row_index
        """
    ).pl()
    is_complete = pl.col("cutoff") + horizon <= task.events[task.time].max()
    rows = task.rows.with_columns(labels["label"]).filter(is_complete).drop_nulls("label")
    return replace(task, rows=rows, metric=metric)


def keep_training_rows(task, training_rows):
    return replace(task, rows=pl.concat([training_rows, task.rows.filter(~IS_TRAIN)]))


def sample_training_rows(task):
    return keep_training_rows(task, task.rows.filter(IS_TRAIN).sample(SMALL_ROW_COUNT, seed=SEED))


def make_positives_rare(task):
    """Only training rows are dropped, since the AUROC doesn't depend on the base rate."""
    negatives = task.rows.filter(IS_TRAIN, pl.col("label") == 0)
    positive_count = round(len(negatives) * RARE_FRACTION / (1 - RARE_FRACTION))
    positives = task.rows.filter(IS_TRAIN, pl.col("label") == 1).sample(positive_count, seed=SEED)
    return keep_training_rows(task, pl.concat([negatives, positives]).sample(fraction=1, shuffle=True, seed=SEED))


def end_training_early(task, end_time):
    return keep_training_rows(task, task.rows.filter(IS_TRAIN, pl.col("cutoff") < end_time))


def add_trend(task, name, lead_time):
    """Add a linear trend to the column `name`, and to the label, which is its value `lead_time` after the cutoff."""
    start_time = task.events[task.time].min()

    def compute_trend(time):
        return (time - start_time) / dt.timedelta(days=365) * TREND_PER_YEAR

    events = task.events.with_columns(pl.col(name) + compute_trend(pl.col(task.time)))
    rows = task.rows.with_columns(pl.col("label") + compute_trend(pl.col("cutoff") + lead_time))
    return replace(task, events=events, rows=rows)


def derive_tuning_tasks(directory):
    """Each horizon is at most the gap between its task's training and test periods."""
    month = dt.timedelta(days=30)
    retail = Task.load(directory / "retail_repurchase")
    yield "retail_spend", relabel_task(retail, "coalesce(sum(Amount), 0)", month, "rmse")
    yield "retail_order_count", relabel_task(retail, "count(DISTINCT event_time)", month, "rmse")
    yield "retail_days_to_order", relabel_task(retail, "coalesce(min(delay), 30)", month, "rmse")
    yield "retail_return", relabel_task(retail, "count(*) FILTER (Quantity < 0) > 0", month, "auroc")
    yield "retail_small", sample_training_rows(retail)

    two_weeks = dt.timedelta(days=14)
    grocery = Task.load(directory / "grocery_category")
    basket_values = pl.sum("sales_value").over(grocery.entity, grocery.time)
    baskets = replace(grocery, events=grocery.events.with_columns(basket_value=basket_values))
    next_amounts = relabel_task(baskets, "arg_min(basket_value, delay)", two_weeks, "rmse")
    yield "grocery_next_amount", replace(next_amounts, events=grocery.events)
    yield "grocery_visit_count", relabel_task(grocery, "count(DISTINCT event_time)", two_weeks, "rmse")
    rare_purchase = "count(*) FILTER (product_category = 'CAT LITTER') > 0"
    yield "grocery_rare_category", relabel_task(grocery, rare_purchase, two_weeks, "auroc")
    yield "grocery_distant", end_training_early(grocery, dt.datetime(2017, 5, 1))

    air = Task.load(directory / "air_forecast")
    lead_time = dt.timedelta(hours=5)  # a cutoff is one hour after the last reading
    temperature = "max(TEMP) FILTER (round(delay * 24) = 5)"
    yield "air_temperature", relabel_task(air, temperature, lead_time + dt.timedelta(hours=1), "rmse")
    yield "air_trend", add_trend(air, "PM2.5", lead_time)

    races = Task.load(directory / "f1_dnf")
    yield "f1_next_position", relabel_task(races, "arg_min(positionOrder, delay)", month, "rmse")
    yield "f1_distant", end_training_early(races, dt.datetime(1990, 1, 1))

    patients = Task.load(directory / "icu_mortality")
    yield "icu_rare", make_positives_rare(patients)
    yield "icu_small", sample_training_rows(patients)

    loans = Task.load(directory / "loan_approval")
    yield "loan_days_to_event", relabel_task(loans, "coalesce(min(delay), 7)", dt.timedelta(days=7), "rmse")
    yield "shopper_small", sample_training_rows(Task.load(directory / "shopper_age"))
    yield "student_small", sample_training_rows(Task.load(directory / "student_answer"))


def load_related_task(directory, log_name, row_key, log_key=None, metric=None):
    """One log of a task on related tables, under one key. Validation rows become training rows."""
    description = json.loads((directory / "task.json").read_text())
    log = description["logs"][log_name]
    log_key = log_key or row_key
    static = description["table"]["static"]
    rows = pl.read_parquet(directory / "table.parquet").select(
        pl.col(row_key).alias(log_key),
        "cutoff",
        *static,
        label="target",
        split=pl.col("split").replace("valid", "train"),
    )
    return Task(
        events=pl.read_parquet(directory / f"{log_name}.parquet"),
        rows=rows,
        entity=log_key,
        time=log["time"],
        categorical=[name for name in log["categorical"] if name != log_key],
        static=static,
        metric=metric or description["metric"],
    )


def derive_test_tasks(directory):
    yield "flight_delay_by_plane", load_related_task(directory / "flight_delay", "departures", "tailnum")
    yield "flight_delay_by_destination", load_related_task(directory / "flight_delay", "departures", "dest")
    yield "oulad_dropout", load_related_task(directory / "oulad_dropout", "clicks", "enrolment")
    yield "football_margin", load_related_task(directory / "football_margin", "matches", "home_team", "team")
    away_team = load_related_task(directory / "football_margin", "matches", "away_team", "team", "auroc")
    yield "football_away_win", replace(away_team, rows=away_team.rows.with_columns((pl.col("label") < 0).cast(pl.Int8)))
    yield "card_fraud", load_related_task(directory / "card_fraud", "payments", "customer", metric="auroc")


def write_task(task, directory):
    directory.mkdir(parents=True, exist_ok=True)
    task.events.write_parquet(directory / "events.parquet")
    task.rows.write_parquet(directory / "rows.parquet")
    description = {name: value for name, value in vars(task).items() if name not in ("events", "rows")}
    (directory / "task.json").write_text(json.dumps(description))
    training_labels = task.rows.filter(IS_TRAIN)["label"]
    test_count = len(task.rows) - len(training_labels)
    print(f"{directory.name}: {len(training_labels):,} + {test_count:,} rows, mean label {training_labels.mean():.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("related", type=Path)
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    for name, task in derive_tuning_tasks(args.tasks):
        write_task(task, args.output / "tuning" / name)
    for name, task in derive_test_tasks(args.related):
        write_task(task, args.output / "test" / name)


if __name__ == "__main__":
    main()
