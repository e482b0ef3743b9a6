"""Continued training on new events, categories and labels."""

import copy

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import tabseq
from synthetic_logs import assert_close, compute_output, create_model, make_log, make_rows, wrap_log

X, Y = make_rows(0)
OLD_LOG = make_log(0).with_columns(pl.col("kind").str.head(2), shop=pl.format("s{}", pl.col("id") % 3))
NEW_LOG = make_log(1, entity_count=70).with_columns(
    pl.col("t") + 42, kind=pl.col("kind").replace_strict({"k2": "new", "k3": "k3"}, default=None), shop=pl.lit("s9")
)
LOG = pl.concat([OLD_LOG, NEW_LOG])
LATER_X, LATER_Y = make_rows(1, entity_count=70)
LATER_X = LATER_X.with_columns(pl.col("cutoff") + 43, kind=pl.col("kind").replace("k2", "new"))


@pytest.fixture(scope="module")
def encoder():
    return create_model("SequenceEncoder", wrap_log(LOG), training=tabseq.Training(folds=3, epochs=30)).fit(X, Y)


def update_copy(encoder, rows=LATER_X, y=LATER_Y, **options):
    return copy.copy(encoder).partial_fit(rows, y, **options)


def test_saved_model_learns_new_categories_and_keeps_its_columns(encoder, tmp_path):
    original_output = compute_output(encoder, LATER_X)
    encoder.save(tmp_path / "model")
    tabseq.Stream(encoder).update(LOG[:0]).save(tmp_path / "state")
    updated = tabseq.load(tmp_path / "model", LOG).partial_fit(LATER_X, LATER_Y)
    updated_output = compute_output(updated, LATER_X)

    # Both are renamed, as `lag_same_*` matches X's category with the log's even without a code.
    renamed_rows, renamed_log = (
        table.with_columns(pl.col("kind").replace("new", "unseen")) for table in (LATER_X, LOG)
    )
    np.testing.assert_array_equal(compute_output(encoder, renamed_rows, renamed_log), original_output)
    assert not np.allclose(compute_output(updated, renamed_rows, renamed_log), updated_output)
    assert updated.transform(LATER_X).columns == encoder.transform(LATER_X).columns
    np.testing.assert_array_equal(updated_output, compute_output(update_copy(encoder), LATER_X))
    np.testing.assert_array_equal(compute_output(encoder, LATER_X), original_output)
    with pytest.raises(tabseq.InputError, match="another model"):
        tabseq.Stream.load(tmp_path / "state", updated)


def count_kind_codes(model):
    return model.get_only_history().schema.vocabularies["kind"].code_count


def test_vocabulary_growth_changes_no_output(encoder):
    grown = copy.copy(encoder).set_params(training__learning_rate=0).partial_fit(LATER_X, LATER_Y)
    assert count_kind_codes(grown) > count_kind_codes(encoder)
    assert_close(compute_output(grown, X, OLD_LOG), compute_output(encoder, X, OLD_LOG))
    assert_close(compute_output(grown, LATER_X)[:, :-1], compute_output(encoder, LATER_X)[:, :-1])


@pytest.mark.parametrize("entity", [3, 66])
def test_label_does_not_leak_into_its_own_score(encoder, entity):
    is_flipped = (LATER_X["id"] == entity).to_numpy()
    y = 1 - LATER_Y
    original_output = compute_output(update_copy(encoder, y=y), LATER_X)
    flipped_output = compute_output(update_copy(encoder, y=y ^ is_flipped), LATER_X)
    assert is_flipped.any()
    assert_close(flipped_output[is_flipped], original_output[is_flipped])
    assert not np.allclose(flipped_output[:, -1], original_output[:, -1])


def test_new_entity_joins_fold_of_its_group(encoder):
    updated = update_copy(encoder, groups=LATER_X["id"].to_numpy() % 50)
    rows = updated.get_only_history().preprocessor.read_dataset(updated.events, LATER_X, "cutoff").rows
    table = LATER_X.with_columns(fold=rows.restore_order(updated.fold_ensemble_.folds.assign_rows(rows)))
    assert table.group_by(pl.col("id") % 50).agg(pl.n_unique("fold"))["fold"].max() == 1
    assert table["fold"].min() == 0


def test_replay_reads_earlier_entities_up_to_their_cutoffs(encoder):
    new_entity_rows = LATER_X.filter(pl.col("id") >= 50)
    last_cutoffs = pl.concat([X, new_entity_rows]).group_by("id").agg(pl.max("cutoff"))
    visible_events = LOG.join(last_cutoffs, on="id").filter(pl.col("t") < pl.col("cutoff"))
    without_replay = update_copy(encoder, new_entity_rows, None, replay=0)
    with_replay = update_copy(encoder, new_entity_rows, None, replay=1)
    assert with_replay.events_read_ == len(visible_events)
    assert with_replay.history_["summary"][-1].steps > 1.5 * without_replay.history_["summary"][-1].steps


def test_replay_preserves_old_scores_without_old_labels(encoder):
    original_scores = compute_output(encoder, X)[:, -1]

    def measure_score_change(replay):
        updated = update_copy(encoder, y=1 - LATER_Y, replay=replay, consolidation=0)
        return np.abs(compute_output(updated, X)[:, -1] - original_scores).mean()

    assert measure_score_change(4) < 0.7 * measure_score_change(0)


def test_consolidation_constrains_important_weights(encoder):
    name = "backbone.rnn.layer_0.input_weight"
    rows = LATER_X.sort("cutoff").unique("id", keep="last")  # with one row for each entity, epochs are not limited
    original_network = encoder.get_only_history().network

    def measure_weight_change(consolidation):
        network = update_copy(encoder, rows, y=None, replay=0, consolidation=consolidation).get_only_history().network
        change = network.export_weights()[name] - original_network.export_weights()[name]
        return (original_network.importance[name] * change**2).sum()

    assert 0 < measure_weight_change(1e6) < measure_weight_change(0) / 4


def test_few_entities_continue_with_folds_by_time():
    log = make_log(1, entity_count=4, event_count=2000)
    rows, y = make_rows(1, entity_count=4, row_count=400)
    rows = rows.with_columns(pl.col("cutoff") + np.linspace(0, 1, len(rows)))
    is_early = (rows["cutoff"] < 25).to_numpy()
    model = create_model("SequenceEncoder", wrap_log(log)).partial_fit(rows.filter(is_early), y[is_early])
    original_output = compute_output(model, rows)
    updated_output = compute_output(model.partial_fit(rows.filter(~is_early), y[~is_early]), rows)
    assert model.split_ == "time"
    assert np.isfinite(updated_output).all()
    assert not np.allclose(updated_output, original_output)


def test_update_without_new_data_is_refused(encoder):
    with pytest.raises(tabseq.InputError, match="too few new events"):
        update_copy(encoder, X, None)


def test_unknown_class_is_refused(encoder):
    with pytest.raises(tabseq.InputError, match="y holds 2"):
        update_copy(encoder, y=LATER_Y + 1)


def test_labels_after_unlabelled_fit_are_refused():
    model = create_model("SequenceEncoder", wrap_log(LOG)).fit(X)
    with pytest.raises(tabseq.InputError, match="fitted without labels"):
        model.partial_fit(LATER_X, LATER_Y)


def test_labels_of_one_new_entity_move_later_scores():
    rows = pl.DataFrame({"id": np.repeat(range(49), 5), "cutoff": np.tile(range(5, 41, 8), 49)})
    model = create_model("SequenceEncoder", wrap_log(OLD_LOG), training=tabseq.Training(folds=3, epochs=15))
    model.fit(rows, rows["cutoff"] / 10 + np.random.default_rng(0).normal(size=len(rows)))
    new_rows = pl.DataFrame({"id": 49, "cutoff": np.linspace(5, 37, 200)})
    later_row = pl.DataFrame({"id": [49], "cutoff": 38})
    updated = update_copy(model, new_rows, new_rows["cutoff"] / 10 + 50 + np.random.default_rng(1).normal(size=200))
    assert updated.transform(later_row)["seq_score"].item() > model.transform(later_row)["seq_score"].item() + 0.5


def test_new_period_is_scored_by_networks_that_learned_from_it():
    """With 4 entities, the folds are blocks of time. The label is random at first, and then follows `signal`."""
    rng = np.random.default_rng(0)
    entity, time = np.indices((4, 300)).reshape(2, -1)
    rows = pl.DataFrame({"id": entity, "cutoff": time, "signal": rng.normal(size=len(time))})
    y = np.where(time < 100, rng.random(len(time)) < 0.5, rows["signal"] + 0.3 * rng.normal(size=len(time)) > 0)
    log = rows.select("id", t="cutoff", level=rng.normal(size=len(time)))
    training = tabseq.Training(folds=3, epochs=15, window=32, batch=256)
    model = create_model("SequenceEncoder", wrap_log(log), training=training).fit(
        rows.filter(time < 100), y[time < 100]
    )
    scores = model.partial_fit(rows.filter(time >= 100), y[time >= 100]).transform(rows)["seq_score"].to_numpy()
    assert roc_auc_score(y[time >= 100], scores[time >= 100]) > 0.85


def test_update_that_learns_no_label_says_so(encoder):
    with pytest.warns(tabseq.TabseqWarning, match=r"learned nothing from y \(70 labels\)"):
        rows = pl.DataFrame({"id": range(70), "cutoff": 90, "size": 0.0, "kind": "k3"})
        frozen = copy.copy(encoder).set_params(training__learning_rate=0)
        frozen.partial_fit(rows, np.arange(70) % 2)


def test_labels_get_the_checks_of_a_fit(encoder):
    with pytest.warns(tabseq.TabseqWarning, match="'size' of X determines y"):
        update_copy(encoder, LATER_X.with_columns(size=pl.Series(LATER_Y * 1.0)))
