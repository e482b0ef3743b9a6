"""The models and stream states that `tests/formats/` keeps for each released format.

`python tests/format_cases.py DIRECTORY` fits them with the installed tabseq and records their outputs. Run it once,
with the commit that releases a format. Only the public API is used, so that any release can run it.
"""

import datetime as dt
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

import tabseq

START = dt.datetime(2024, 1, 1)
STATE_TIME = START + dt.timedelta(days=20)  # stream states hold the events before this time
QUERY_TIME = START + dt.timedelta(days=45)
QUERY_ENTITY_COUNT = 3
KEY_COLUMNS = ["id", "at"]
VALUE_COLUMNS = ["amount", "level", "kind"]
CELLS = ["gru-d", "gru", "gru-2014", "mgu", "light-gru", "ln-gru", "lstm"]
READOUTS = ["mean", "max", "attention"]


def make_log(event_count=700):
    rng = np.random.default_rng(0)
    hours = pl.Series(rng.integers(0, 40, event_count) * 24 + rng.choice([9, 15], event_count))
    return pl.DataFrame(
        {
            "id": rng.integers(0, 45, event_count),
            "hours": hours,
            "amount": pl.Series(rng.lognormal(0, 1, event_count).round(2)).scatter(range(0, event_count, 4), None),
            "level": rng.normal(size=event_count).round(2),
            "kind": rng.choice(["buy", "return", "visit"], event_count),
            "merchant": rng.choice(["corner shop", "Corner Shop 2", "fuel"], event_count),
            "position": rng.integers(0, 3, event_count),
            "heat": rng.integers(0, 9, (event_count, 2, 2)).astype(float).tolist(),
        }
    ).select(
        pl.exclude("hours"),
        at=START + pl.duration(hours="hours"),
        received=START + pl.duration(hours=pl.col("hours") + 5 * pl.col("position")),
    )


def make_rows(row_count=120):
    rng = np.random.default_rng(1)
    size = rng.normal(size=row_count).round(2)
    signal = size + rng.normal(0, 0.5, row_count)
    return pl.DataFrame(
        {
            "id": rng.integers(0, 45, row_count),
            "cutoff": [START + dt.timedelta(days=int(day), hours=9) for day in rng.integers(5, 40, row_count)],
            "size": size,
            "plan": rng.choice(["basic", "plus"], row_count),
            "kind": rng.choice(["buy", "visit"], row_count),
            "position": rng.integers(0, 3, row_count),
            "binary": signal > 0,
            "multiclass": np.array(["low", "middle", "high"])[np.digitize(signal, [-0.5, 0.5])],
            "quantity": 100 + 10 * signal,
        }
    )


def wrap_log(log, *extra_columns, **roles):
    return tabseq.Events(log.select(*KEY_COLUMNS, *VALUE_COLUMNS, *extra_columns), entity="id", time="at", **roles)


def wrap_several_logs(log):
    purchases = log.filter(pl.col("kind") == "buy").select(*KEY_COLUMNS, "amount")
    contacts = log.filter(pl.col("kind") != "buy").select(*KEY_COLUMNS, "kind")
    return {
        "purchases": tabseq.Events(purchases, entity="id", time="at"),
        "contacts": tabseq.Events(contacts, entity="id", time="at"),
    }


def wrap_long_log(log):
    long_log = log.unpivot(["amount", "level"], index=KEY_COLUMNS, variable_name="name", value_name="reading")
    return tabseq.Events(long_log, entity="id", time="at", variable="name", value="reading")


def wrap_tied_log(log):
    """Ties are frequent enough that the numbers are also summed."""
    return wrap_log(pl.concat([log, log.with_columns(pl.col("amount") * 2)]))


@dataclass(frozen=True)
class Case:
    estimator: str
    wrap_events: Callable = wrap_log
    label: str | None = None
    network: dict | None = field(default_factory=dict)  # changes to the small network; None for no network
    arguments: dict = field(default_factory=dict)
    row_columns: tuple = ("size", "plan")
    entity_count: int = 45
    has_stream: bool = False
    is_updated: bool = False  # by partial_fit

    @property
    def reads_rows(self):
        return self.estimator not in ("SequenceImputer", "AnomalyDetector", "Forecaster")

    def select_features(self, rows):
        return rows.select("id", "cutoff", *self.row_columns)


CASES = {
    "lags": Case("LagFeatures", has_stream=True),
    "lags-labelled": Case("LagFeatures", label="binary"),
    "lags-width": Case("LagFeatures", label="quantity", arguments={"width": 7, "prefix": "past_"}),
    "lags-shared-category": Case("LagFeatures", row_columns=("kind",), has_stream=True),
    "lags-ties": Case("LagFeatures", wrap_tied_log, has_stream=True),
    "lags-several-logs": Case("LagFeatures", wrap_several_logs, has_stream=True),
    "lags-long-log": Case("LagFeatures", wrap_long_log),
    "lags-known-at-column": Case("LagFeatures", lambda log: wrap_log(log, "received", known_at="received")),
    "encoder-unlabelled": Case("SequenceEncoder", has_stream=True),
    "encoder-multiclass": Case("SequenceEncoder", label="multiclass"),
    "encoder-width": Case("SequenceEncoder", label="binary", arguments={"width": 4}),
    "encoder-time-split": Case("SequenceEncoder", label="quantity", entity_count=2),
    "encoder-partial-fit": Case("SequenceEncoder", label="binary", is_updated=True, has_stream=True),
    "encoder-several-logs": Case("SequenceEncoder", wrap_several_logs, label="binary"),
    "encoder-long-log": Case("SequenceEncoder", wrap_long_log),
    "encoder-text": Case("SequenceEncoder", lambda log: wrap_log(log, "merchant", text="merchant"), has_stream=True),
    "encoder-known-at-delay": Case("SequenceEncoder", lambda log: wrap_log(log, known_at=dt.timedelta(days=2))),
    "encoder-order": Case(
        "SequenceEncoder",
        lambda log: wrap_log(log, "position", order="position"),
        row_columns=("position",),
        has_stream=True,
    ),
    "encoder-conv-gru": Case(
        "SequenceEncoder", lambda log: wrap_log(log, "heat", grid="heat"), network={"cell": "conv-gru"}
    ),
    "encoder-bidirectional": Case(
        "SequenceEncoder", network={"bidirectional": True, "lookback": 3, "layers": 2}, has_stream=True
    ),
    **{f"encoder-{cell}": Case("SequenceEncoder", network={"cell": cell}) for cell in CELLS[1:]},
    **{f"encoder-{name}": Case("SequenceEncoder", network={"readout": name}, has_stream=True) for name in READOUTS},
    "classifier-multiclass": Case("SequenceClassifier", label="multiclass", has_stream=True),
    "classifier-xgboost": Case("SequenceClassifier", label="binary", arguments={"model": "xgboost"}),
    "classifier-xgboost-multiclass": Case(
        "SequenceClassifier", label="multiclass", network=None, arguments={"model": "xgboost"}
    ),
    "regressor": Case("SequenceRegressor", label="quantity", arguments={"horizon": dt.timedelta(days=3)}),
    "regressor-trees-only": Case("SequenceRegressor", label="quantity", network=None, has_stream=True),
    "regressor-xgboost": Case("SequenceRegressor", label="quantity", arguments={"model": "xgboost"}),
    "imputer": Case("SequenceImputer"),
    "imputer-causal": Case("SequenceImputer", arguments={"causal": True}),
    "imputer-long-log": Case("SequenceImputer", wrap_long_log),
    "detector": Case("AnomalyDetector", arguments={"false_alarm_rate": 0.1}, has_stream=True),
    "forecaster": Case("Forecaster", arguments={"columns": ["level", "amount"], "steps": 2}),
    "forecaster-known": Case("Forecaster", arguments={"columns": "level", "steps": 2, "known": ["kind", "amount"]}),
}


def fit_model(case, log, rows):
    arguments = dict(case.arguments)
    if case.estimator != "LagFeatures":
        arguments |= {"training": tabseq.Training(folds=2, epochs=3), "random_state": 0, "verbose": False}
        arguments["network"] = None if case.network is None else tabseq.Network(units=4, embedding=2, **case.network)
    estimator_class = getattr(tabseq, case.estimator)
    events = case.wrap_events(log)
    if not case.reads_rows:
        return estimator_class(**arguments).fit(events)
    model = estimator_class(events, cutoff="cutoff", **arguments)
    rows = rows.filter(pl.col("id") < case.entity_count)
    if not case.is_updated:
        return model.fit(case.select_features(rows), rows[case.label] if case.label else None)
    early_rows = rows.filter(pl.col("cutoff") < STATE_TIME)
    late_rows = rows.filter(pl.col("cutoff") >= STATE_TIME)
    model.fit(case.select_features(early_rows), early_rows[case.label])
    return model.partial_fit(case.select_features(late_rows), late_rows[case.label])


def select_query_entities(table):
    return table.filter(pl.col("id") < QUERY_ENTITY_COUNT)


def apply_to_rows(case, model, X):
    """`model` may be a stream."""
    if case.estimator == "SequenceClassifier":
        return pl.DataFrame(model.predict_proba(X)).with_columns(prediction=pl.Series(model.predict(X).tolist()))
    if case.estimator == "SequenceRegressor":
        return pl.DataFrame({"prediction": model.predict(X)})
    return model.transform(X).drop(X.columns)


def apply_to_log(case, model, log):
    events = case.wrap_events(log)
    if case.estimator == "SequenceImputer":
        return model.transform(events, interval=True)
    if case.estimator == "AnomalyDetector":
        return model.transform(events)
    future_times = [QUERY_TIME, QUERY_TIME + dt.timedelta(days=1)]
    future = pl.DataFrame({"at": future_times, "kind": ["buy", "visit"], "amount": [1.0, 2.0]})
    return model.predict(events, future=future if "known" in case.arguments else None)


def compute_outputs(name, directory):
    """Open the case's saved files in `directory`, and return its output tables by name."""
    case = CASES[name]
    full_log = pl.read_parquet(directory / "log.parquet")
    log = select_query_entities(full_log)
    training_rows = case.select_features(select_query_entities(pl.read_parquet(directory / "rows.parquet")))
    later_rows = training_rows.with_columns(cutoff=QUERY_TIME)
    model = tabseq.load(directory / f"{name}.tabseq", case.wrap_events(log) if case.reads_rows else None)
    outputs = {"drift": tabseq.drift(model, case.wrap_events(full_log.head(200)))}
    if case.reads_rows:
        outputs["batch"] = apply_to_rows(case, model, pl.concat([training_rows, later_rows]))
    else:
        outputs["batch"] = apply_to_log(case, model, log)
    if case.has_stream:
        stream = tabseq.Stream.load(directory / f"{name}.state.tabseq", model)
        result = stream.update(case.wrap_events(log.filter(pl.col("at") >= STATE_TIME)))
        outputs["stream"] = apply_to_rows(case, stream, later_rows) if case.reads_rows else result
    return outputs


def flatten_outputs(outputs):
    """Per table: its column names, its floats as one matrix, and its other cells as text."""
    arrays = {}
    for name, table in outputs.items():
        floats = pl.selectors.float()
        arrays[f"{name}.columns"] = np.array(table.columns)
        arrays[f"{name}.floats"] = table.select(floats).to_numpy().astype(np.float32)
        arrays[f"{name}.text"] = table.select((~floats).cast(pl.String)).to_numpy().astype(str)
    return arrays


def write_cases(directory):
    directory.mkdir(parents=True)
    log = make_log()
    rows = make_rows()
    log.write_parquet(directory / "log.parquet")
    rows.write_parquet(directory / "rows.parquet")
    for name, case in CASES.items():
        model = fit_model(case, log, rows)
        model.save(directory / f"{name}.tabseq")
        if case.has_stream:
            stream = tabseq.Stream(model, idle=dt.timedelta(days=12))
            stream.update(case.wrap_events(select_query_entities(log).filter(pl.col("at") < STATE_TIME)))
            stream.save(directory / f"{name}.state.tabseq")
        np.savez_compressed(directory / f"{name}.npz", **flatten_outputs(compute_outputs(name, directory)))


if __name__ == "__main__":
    write_cases(Path(sys.argv[1]))
