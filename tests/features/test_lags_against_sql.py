"""Promise 10: an undecayed statistic is of events, and plain SQL gives the same number."""

import duckdb
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tabseq
from synthetic_logs import compute_lags, wrap_log
from tabseq.io import typed_table
from tabseq.sequences import ordering, recurrence

ENTITY_LEVELS = np.array([0, 1e8, -7e9, 1.7e12])
KINDS = ["a", "b", "c"]
EXACT_AGGREGATES = {"sum_all": "sum", "min_all": "min", "max_all": "max", "count_all": "count"}
ROUNDED_AGGREGATES = {"mean_all": "avg", "std_all": "stddev_pop"}


def make_events(seed, time_count, event_count=240):
    """Multiples of 1/4, so that sums are exact in any order. Each entity has its own level."""
    rng = np.random.default_rng(seed)
    entity = rng.integers(len(ENTITY_LEVELS), size=event_count)
    amount = ENTITY_LEVELS[entity] + rng.integers(-8, 9, event_count) / 4
    return pl.DataFrame(
        {
            "id": entity,
            "t": rng.integers(time_count, size=event_count),
            "position": rng.integers(2, size=event_count),
            "amount": pl.Series(np.where(rng.random(event_count) < 0.6, np.nan, amount), nan_to_null=True),
            "kind": pl.Series(rng.choice([*KINDS, None], event_count).tolist()),
        }
    )


def make_queries(seed, time_count, row_count=24):
    """One entity has no events."""
    rng = np.random.default_rng([seed, 1])
    return pl.DataFrame(
        {
            "id": rng.integers(len(ENTITY_LEVELS) + 1, size=row_count),
            "cutoff": rng.integers(time_count + 1, size=row_count),
            "position": rng.integers(3, size=row_count),
            "kind": rng.choice(KINDS, row_count),
        }
    )


def query_aggregates(log, X, visibility, amount_name="amount", kind_name="kind"):
    """The expected features by name. They are null where SQL has no value."""
    aggregates = {f"lag_{kind_name}_a_count": "count(*) FILTER (log.kind = 'a')"}
    for prefix, condition in {"lag": "log.id IS NOT NULL", "lag_same_kind": "log.kind = X.kind"}.items():
        for suffix in ("count", "events_count_all"):
            aggregates[f"{prefix}_{suffix}"] = f"count(*) FILTER ({condition})"
        for suffix, function in (EXACT_AGGREGATES | ROUNDED_AGGREGATES).items():
            aggregates[f"{prefix}_{amount_name}_{suffix}"] = f"{function}(amount) FILTER ({condition})"
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.register("log", log)
        connection.register("X", X.with_row_index())
        columns = ", ".join(f"{expression} AS {name}" for name, expression in aggregates.items())
        join = f"X LEFT JOIN log ON log.id = X.id AND {visibility}"
        return connection.sql(f"SELECT {columns} FROM {join} GROUP BY X.index ORDER BY X.index").pl()


def assert_matches_sql(features, expected):
    for column in expected:
        has_value = column.is_not_null()
        assert has_value.any()
        actual = features[column.name].filter(has_value)
        # A float64 of 1.7e12 has a resolution of 2.4e-4.
        tolerance = 2e-3 if column.name.endswith(tuple(ROUNDED_AGGREGATES)) else 0
        np.testing.assert_allclose(actual, column.drop_nulls(), rtol=0, atol=tolerance, err_msg=column.name)


@settings(max_examples=12)
@given(
    seed=st.integers(0, 1000),
    time_count=st.sampled_from([3, 30, 300]),
    has_order=st.booleans(),
    has_several_logs=st.booleans(),
    has_training_ties=st.booleans(),
)
def test_undecayed_statistics_equal_sql(seed, time_count, has_order, has_several_logs, has_training_ties):
    def wrap_events(log):
        roles = {"order": "position"} if has_order else {"ignore": "position"}
        if not has_several_logs:
            return wrap_log(log, **roles)
        is_visit = pl.col("amount").is_null() & pl.col("kind").is_null()
        visits = log.filter(is_visit).drop("amount", "kind")
        return {"orders": wrap_log(log.filter(~is_visit), **roles), "visits": wrap_log(visits, **roles)}

    log = make_events(seed, time_count)
    X = make_queries(seed, time_count)
    training_log = log if has_training_ties else log.with_columns(t=pl.int_range(pl.len()))
    model = tabseq.LagFeatures(wrap_events(training_log), cutoff="cutoff").fit(X.with_columns(cutoff=1000))
    features = model.set_params(events=wrap_events(log)).transform(X)

    visibility = "(t, log.position) < (cutoff, X.position)" if has_order else "t < cutoff"
    names = ("orders_amount", "orders_kind") if has_several_logs else ()
    expected = query_aggregates(log, X, visibility, *names)
    # With many ties, nearly every step has a value, so the column gets no count of its own.
    omitted_names = [name for name in expected.columns if name.endswith("amount_count_all") and name not in features]
    assert_matches_sql(features, expected.drop(omitted_names))


@pytest.mark.parametrize("time_count", [2, 30])
def test_features_are_independent_of_event_order_batches_and_streaming(time_count, monkeypatch):
    log = make_events(0, time_count).drop("position").with_columns(pl.col("amount") / 3)  # sums are now rounded
    X = make_queries(0, time_count).with_columns(cutoff=time_count)
    model = tabseq.LagFeatures(wrap_log(log), cutoff="cutoff")
    expected = model.fit_transform(X)

    shuffled_log = log.sample(fraction=1, shuffle=True, seed=0)
    stream = tabseq.Stream(model)
    for batch in shuffled_log.sort("t", maintain_order=True).iter_slices(50):
        stream.update(batch)
    assert stream.transform(X).equals(expected)

    monkeypatch.setattr(typed_table, "BATCH_EVENTS", 16)
    monkeypatch.setattr(recurrence, "MAX_CHUNK_STEPS", 3)
    assert model.set_params(events=wrap_log(shuffled_log)).transform(X).equals(expected)
    assert model.fit_transform(X).equals(expected)


def test_individual_values_of_tied_step_are_its_mean():
    log = pl.DataFrame({"id": 1, "t": [1, 1, 2, 2, 2], "amount": [1, 3, 10, 20, None], "kind": list("ababb")})
    features = compute_lags(log, pl.DataFrame({"id": [1], "kind": ["b"]}), cutoff=None).row(0, named=True)
    expected = {
        "lag_amount_first": 2,
        "lag_amount_last": 15,
        "lag_amount_change": 13,
        "lag_amount_total_last": 30,
        "lag_events_last": 3,
        "lag_events_steps_all": 2,
        "lag_same_kind_amount_first": 3,
        "lag_same_kind_amount_total_last": 20,
        "lag_same_kind_events_last": 2,
    }
    assert {name: features[name] for name in expected} == expected


def test_counts_are_exact_beyond_float32(tmp_path):
    log = pl.DataFrame({"id": 1, "t": [1, 2, 2, 3, 4], "kind": "a"})
    X = pl.DataFrame({"id": [1]})
    stream = tabseq.Stream(tabseq.LagFeatures(wrap_log(log)).fit(X)).update(log[:3])
    stream.save(tmp_path / "state")  # closes every step but the newest
    # Scale the one closed event to 2**24 events, as a log of that size would be slow.
    arrays = stream._histories[0].store.arrays
    arrays["lags.channels"][:, 0, -1] *= 2**24
    arrays["lags.categories"][:, :, -1] *= 2**24
    features = stream.update(log[3:4]).transform(X)
    assert features["lag_count", "lag_kind_a_count"].row(0) == (2**24 + 3, 2**24 + 3)


def test_written_file_and_empty_output_are_float64(tmp_path, monkeypatch):
    X = make_queries(0, 30)
    model = tabseq.LagFeatures(wrap_log(make_events(0, 30)), cutoff="cutoff").fit(X)
    expected = model.transform(X)
    monkeypatch.setattr(ordering, "MAX_BATCH_CELLS", 2000)
    model.write(X, tmp_path / "features.parquet")
    assert pl.read_parquet(tmp_path / "features.parquet").equals(expected)
    assert set(expected.drop(X.columns).dtypes) == {pl.Float64}
    assert model.transform(X[:0]).schema == expected.schema
