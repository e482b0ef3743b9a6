"""The promises in docs/leakage.md. Agreement of the kernels is tested in tests/nn."""

import functools
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict

import tabseq
from synthetic_logs import (
    assert_close,
    compute_output,
    create_model,
    get_added_features,
    make_log,
    make_rows,
    wrap_log,
)
from tabseq.io import typed_table
from tabseq.sequences import recurrence

TRANSFORMERS = ["LagFeatures", "SequenceEncoder"]
SEEDS = st.integers(1, 10_000)
LOG = make_log(0)
X, Y = make_rows(0)

for_each_model = pytest.mark.parametrize("class_name", [*TRANSFORMERS, "SequenceClassifier"])
for_each_transformer = pytest.mark.parametrize("class_name", TRANSFORMERS)
with_few_examples = settings(max_examples=3)


@functools.cache
def get_fitted_model(class_name):
    return create_model(class_name, wrap_log(LOG)).fit(X, Y)


def select_visible_events(log, rows):
    last_cutoffs = rows.group_by("id").agg(pl.col("cutoff").max())
    return log.join(last_cutoffs, on="id").filter(pl.col("t") < pl.col("cutoff")).drop("cutoff")


def replace_future_events(log, rows, seed):
    other_log = make_log(seed, entity_count=60).with_columns(pl.col("amount") * 100, kind=pl.col("kind") + "x")
    future_events = other_log.join(select_visible_events(other_log, rows), on=["id", "t"], how="anti")
    return pl.concat([select_visible_events(log, rows), future_events])


def reverse_columns(frame):
    return frame.select(frame.columns[::-1])


def shuffle_log(seed):
    return reverse_columns(LOG.sample(fraction=1, shuffle=True, seed=seed))


@for_each_model
@given(SEEDS)
def test_output_ignores_events_from_cutoff_on(class_name, seed):
    model = get_fitted_model(class_name)
    rows = make_rows(seed)[0].unique("id", keep="first", maintain_order=True)
    # Later rows of the same entities make the scan read beyond these cutoffs.
    all_rows = pl.concat([rows, rows.with_columns(cutoff=pl.lit(99, pl.Int64))])
    before = compute_output(model, all_rows, LOG)
    after = compute_output(model, all_rows, replace_future_events(LOG, rows, seed))
    assert_close(after[: len(rows)], before[: len(rows)])
    assert not np.allclose(after[len(rows) :], before[len(rows) :])


@for_each_model
@with_few_examples
@given(SEEDS)
def test_fit_reads_only_histories_of_training_rows(class_name, seed):
    model = create_model(class_name, wrap_log(replace_future_events(LOG, X, seed))).fit(X, Y)
    rows, _ = make_rows(seed)
    np.testing.assert_array_equal(compute_output(model, rows, LOG), compute_output(get_fitted_model(class_name), rows))


@for_each_transformer
def test_fit_transform_equals_fit_then_transform(class_name):
    table = create_model(class_name, wrap_log(LOG)).fit_transform(X, Y)
    assert_close(get_added_features(table, X), compute_output(get_fitted_model(class_name), X))


@pytest.mark.parametrize(("entity_count", "split_type"), [(50, "entity"), (4, "time")])
@with_few_examples
@given(SEEDS)
def test_label_never_affects_features_of_own_row(entity_count, split_type, seed):
    events = wrap_log(make_log(1, entity_count))
    rows, y = make_rows(1, entity_count)
    rows = rows.with_columns(pl.col("cutoff") + np.linspace(0, 1, len(rows)))
    unit = rows["id"].to_numpy() if split_type == "entity" else np.arange(len(rows))
    is_flipped = unit == unit[seed % len(rows)]
    model = create_model("SequenceEncoder", events).fit(rows, y)
    before = compute_output(model, rows)
    after = compute_output(create_model("SequenceEncoder", events).fit(rows, y ^ is_flipped), rows)
    assert model.split_ == split_type
    assert_close(after[is_flipped], before[is_flipped])
    # The last column is the score, which alone depends on labels.
    np.testing.assert_array_equal(after[:, :-1], before[:, :-1])
    assert not np.allclose(after[:, -1], before[:, -1])


@pytest.mark.filterwarnings("ignore:Log column")
@pytest.mark.parametrize("is_pretrained", [False, True])
def test_random_labels_are_unpredictable_although_next_event_holds_them(is_pretrained):
    rng = np.random.default_rng(0)
    entities, times = np.divmod(np.arange(3000), 10)
    y = rng.integers(2, size=3000)
    items = rng.integers(400, size=3000).astype(str)
    log = pl.DataFrame({"id": entities, "t": times, "flip": y, "item": items, "noise": rng.normal(size=3000)})
    rows = log.select("id", cutoff="t")
    encoder = tabseq.SequenceEncoder(wrap_log(log), cutoff="cutoff", random_state=0)
    if is_pretrained:  # on the first half of the labels' events; the fit continues on the others
        encoder.set_params(pretrained=clone(encoder).fit(rows.filter(times < 6)))
    features = get_added_features(encoder.fit_transform(rows, y), rows)
    vectors = features[:, :-1]
    probe_scores = cross_val_predict(
        LogisticRegression(max_iter=500), vectors, y, groups=rows["id"], cv=GroupKFold(), method="decision_function"
    )
    assert roc_auc_score(y, features[:, -1]) < 0.535
    assert roc_auc_score(y, probe_scores) < 0.535


@for_each_transformer
@given(SEEDS, st.sampled_from(["pandas", "polars", "arrow"]))
def test_transform_preserves_input_table(class_name, seed, library):
    model = get_fitted_model(class_name)
    rows = make_rows(seed, entity_count=70, row_count=30)[0].with_columns(note=pl.lit([1, 2]))
    rows = pl.concat([rows, rows[:5]])
    index = pd.Index(np.random.default_rng(seed).integers(9, size=len(rows)), name="repeated")
    native_rows = {"polars": rows, "arrow": rows.to_arrow(), "pandas": rows.to_pandas().set_index(index)}[library]

    native_output = model.transform(native_rows)

    assert type(native_output) is type(native_rows)
    input_columns = native_output[rows.columns] if library == "pandas" else native_output.select(rows.columns)
    assert input_columns.equals(native_rows)
    output = pl.DataFrame(native_output)
    assert output.columns[: rows.width] == rows.columns
    features = get_added_features(output, rows)
    assert_close(features[:5], features[-5:])
    assert_close(features, compute_output(model, rows))


@for_each_model
@given(SEEDS, st.integers(11, 310), st.integers(20, 400), st.integers(3, 40))
@settings(max_examples=8)
def test_output_ignores_order_other_rows_and_batch_sizes(class_name, seed, batch_size, chunk_steps, chunk_rows):
    model = get_fitted_model(class_name)
    indices = np.random.default_rng(seed).permutation(len(X))[: 1 + seed % 80]
    expected = compute_output(model, X)[indices]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(typed_table, "BATCH_EVENTS", batch_size)
        patch.setattr(recurrence, "MAX_CHUNK_STEPS", chunk_steps)
        patch.setattr(recurrence, "MAX_CHUNK_ROWS", chunk_rows)
        assert_close(compute_output(model, reverse_columns(X[indices]), shuffle_log(seed)), expected)


@for_each_model
@with_few_examples
@given(SEEDS)
def test_same_seed_gives_same_model_for_any_input_order(class_name, seed):
    order = np.random.default_rng(seed).permutation(len(X))
    model = create_model(class_name, wrap_log(shuffle_log(seed))).fit(reverse_columns(X[order]), Y[order])
    np.testing.assert_array_equal(compute_output(model, X), compute_output(get_fitted_model(class_name), X))


@for_each_model
@given(SEEDS)
def test_missing_and_unseen_values_are_encoded_and_invalid_ones_refused(class_name, seed):
    model = get_fitted_model(class_name)
    rows = make_rows(seed, entity_count=80)[0].with_columns(size=None, kind=pl.lit("new"))
    log = make_log(seed)
    output = compute_output(model, rows, log)
    assert np.isfinite(output).all()
    np.testing.assert_array_equal(output, compute_output(model, rows, log.fill_nan(None)))

    outputs = {
        category: compute_output(model, X, log.with_columns(kind=pl.lit(category, pl.String)))
        for category in ("new", "newer", None)
    }
    np.testing.assert_array_equal(outputs["new"], outputs["newer"])
    if class_name in TRANSFORMERS:
        assert not np.allclose(outputs["new"], outputs[None])

    with pytest.raises(tabseq.InputError, match=r"'level'.*'high'"):
        compute_output(model, X, log.with_columns(level=pl.lit("high")))


@for_each_model
@with_few_examples
@given(SEEDS)
def test_saved_model_holds_only_data_and_gives_same_output(class_name, tmp_path_factory, seed):
    model = get_fitted_model(class_name)
    path = tmp_path_factory.mktemp("model") / "m.tabseq"
    rows, _ = make_rows(seed, entity_count=60)
    model.save(path)
    with zipfile.ZipFile(path) as archive:
        suffixes = {name.rpartition(".")[2] for name in archive.namelist()}
    assert suffixes <= {"json", "safetensors", "parquet", "txt"}
    np.testing.assert_array_equal(compute_output(tabseq.load(path, events=LOG), rows), compute_output(model, rows))
    with pytest.raises(tabseq.InputError, match="holds no events"):
        compute_output(tabseq.load(path), rows)


def test_entities_of_one_group_share_fold():
    groups = X["id"].to_numpy() // 5
    is_flipped = groups == 3

    def compute_group_scores(y):
        table = create_model("SequenceEncoder", wrap_log(LOG)).fit_transform(X, y, groups=groups)
        return table["seq_score"].filter(is_flipped)

    assert_close(compute_group_scores(Y), compute_group_scores(Y ^ is_flipped))
