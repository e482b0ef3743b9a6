"""Promises 1 to 7 of docs/leakage.md, with several keys. Streams and Ray are tested in their own directories."""

import functools

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tabseq
from related_logs import make_related_rows, make_tables, wrap_tables
from synthetic_logs import assert_close, create_model, get_added_features
from tabseq.io import typed_table
from tabseq.sequences import blocks, recurrence

SEEDS = st.integers(1, 10_000)
TABLES = make_tables(0)
X, Y = make_related_rows(0, row_count=120)
KEYS = {"payments": [("id", "id"), ("shop", "shop"), ("friend", "id")], "reports": [("shop", "shop")]}
QUICK_TRAINING = tabseq.Training(folds=2, epochs=2)

for_each_model = pytest.mark.parametrize("class_name", ["LagFeatures", "SequenceEncoder", "SequenceClassifier"])


def create_quick_model(class_name, tables):
    arguments = {} if class_name == "LagFeatures" else {"training": QUICK_TRAINING}
    return create_model(class_name, wrap_tables(tables), **arguments)


@functools.cache
def get_fitted_model(class_name):
    return create_quick_model(class_name, TABLES).fit(X, Y)


def compute_output(model, rows, tables=TABLES):
    model.set_params(events=wrap_tables(tables))
    return get_added_features(model.transform(rows), rows) if hasattr(model, "transform") else model.predict_proba(rows)


def mark_visible_events(name, table, rows):
    """Whether some row sees each event, under any key."""
    is_visible = pl.Series([False] * len(table))
    for row_column, log_column in KEYS[name]:
        last_cutoffs = rows.group_by(key=row_column).agg(pl.max("cutoff"))
        joined = table.join(last_cutoffs, left_on=log_column, right_on="key", how="left", maintain_order="left")
        is_visible |= (joined["t"] < joined["cutoff"]).fill_null(False)
    return is_visible


def replace_future_events(rows, seed):
    other_tables = make_tables(seed)
    return {
        name: pl.concat(
            [
                table.filter(mark_visible_events(name, table, rows)),
                other_tables[name].filter(~mark_visible_events(name, other_tables[name], rows)),
            ]
        )
        for name, table in TABLES.items()
    }


def shuffle_table(table, seed):
    return table.sample(fraction=1, shuffle=True, seed=seed).select(table.columns[::-1])


def shuffle_tables(seed):
    return {name: shuffle_table(table, seed) for name, table in TABLES.items()}


@for_each_model
@settings(max_examples=4)
@given(SEEDS)
def test_output_ignores_events_from_cutoff_on(class_name, seed):
    model = get_fitted_model(class_name)
    rows = make_related_rows(seed, row_count=4)[0]
    # Later rows with the same keys make each scan read beyond these cutoffs.
    all_rows = pl.concat([rows, rows.with_columns(cutoff=pl.lit(99, pl.Int64))])
    before = compute_output(model, all_rows)
    after = compute_output(model, all_rows, replace_future_events(rows, seed))
    assert_close(after[: len(rows)], before[: len(rows)])
    assert not np.allclose(after[len(rows) :], before[len(rows) :])


@for_each_model
@settings(max_examples=1)
@given(SEEDS)
def test_fit_ignores_invisible_events_and_input_order(class_name, seed):
    tables = replace_future_events(X, seed)
    assert not tables["payments"].equals(TABLES["payments"])
    order = np.random.default_rng(seed).permutation(len(X))
    model = create_quick_model(class_name, {name: shuffle_table(table, seed) for name, table in tables.items()})
    model.fit(X[order].select(X.columns[::-1]), Y[order])
    assert_close(compute_output(model, X), compute_output(get_fitted_model(class_name), X))


@settings(max_examples=1)
@given(SEEDS)
def test_label_never_affects_features_of_own_row(seed):
    is_flipped = (X["id"] == X["id"][seed % len(X)]).to_numpy()
    before = compute_output(get_fitted_model("SequenceEncoder"), X)
    after = get_added_features(create_quick_model("SequenceEncoder", TABLES).fit_transform(X, Y ^ is_flipped), X)
    assert_close(after[is_flipped], before[is_flipped])
    assert not np.allclose(after[:, -1], before[:, -1])


@settings(max_examples=4)
@given(SEEDS)
def test_transform_preserves_input_table(seed):
    model = get_fitted_model("LagFeatures")
    rows = make_related_rows(seed, row_count=20)[0]
    rows = pl.concat([rows, rows[:5]])
    expected = compute_output(model, rows)
    frame = rows.to_pandas().set_index(pd.Index(np.random.default_rng(seed).integers(9, size=len(rows))))
    output = model.transform(frame)
    pd.testing.assert_frame_equal(output[rows.columns], frame)
    assert_close(output.drop(columns=rows.columns).to_numpy(), expected)


@for_each_model
@settings(max_examples=3)
@given(SEEDS, st.integers(100, 400), st.integers(100, 400), st.integers(10, 40))
def test_output_ignores_order_other_rows_and_batch_sizes(class_name, seed, batch_size, chunk_steps, chunk_rows):
    model = get_fitted_model(class_name)
    indices = np.random.default_rng(seed).permutation(len(X))[: 1 + seed % 60]
    expected = compute_output(model, X)[indices]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(typed_table, "BATCH_EVENTS", batch_size)
        patch.setattr(recurrence, "MAX_CHUNK_STEPS", chunk_steps)
        patch.setattr(recurrence, "MAX_CHUNK_ROWS", chunk_rows)
        patch.setattr(blocks, "MAX_MEMORY_CELLS", 0)
        assert_close(compute_output(model, X[indices], shuffle_tables(seed)), expected)


@for_each_model
@settings(max_examples=2)
@given(SEEDS)
def test_null_and_unseen_keys_are_empty_histories(class_name, seed):
    model = get_fitted_model(class_name)
    rows = make_related_rows(seed, row_count=20)[0].with_columns(amount=None)
    with_null_key = compute_output(model, rows.with_columns(friend=None))
    assert np.isfinite(with_null_key).all()
    with pytest.warns(tabseq.TabseqWarning, match="None of X's 20 entities"):
        with_unseen_key = compute_output(model, rows.with_columns(friend=1000 + pl.int_range(20)))
    assert_close(with_unseen_key, with_null_key)


@for_each_model
def test_saved_model_needs_each_source_once(class_name, tmp_path):
    model = get_fitted_model(class_name)
    expected = compute_output(model, X)
    model.save(tmp_path / "m.tabseq")
    loaded = tabseq.load(tmp_path / "m.tabseq", events={"pair": TABLES["payments"], "reports": TABLES["reports"]})
    assert next(iter(loaded.events)) == "card"
    output = get_added_features(loaded.transform(X), X) if hasattr(model, "transform") else loaded.predict_proba(X)
    np.testing.assert_array_equal(output, expected)
