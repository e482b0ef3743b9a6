"""A `SequenceEncoder` with several histories, and `pretrained=` with one."""

import copy

import numpy as np
import polars as pl
import pytest
import torch
from sklearn.linear_model import RidgeCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, cross_val_predict

import onnx_client
import tabseq
from related_logs import make_related_rows, make_tables, wrap_tables
from synthetic_logs import assert_close, create_model, get_added_features, wrap_log
from tabseq.inference.networks import NetworkRecurrence
from tabseq.sequences import pretraining_data
from tabseq.sequences.blocks import STATES
from tabseq.sequences.related_data import read_further_histories, read_histories
from tabseq.training.growth import grow_fold_ensemble
from tabseq.training.replay import add_replayed_rows

pytestmark = pytest.mark.filterwarnings("ignore:Column 'reports.id' looks like an id", "ignore:.* is sparse")

TRAINING = tabseq.Training(folds=2, epochs=2)
HISTORY_NAMES = ["card", "by_shop", "friend", "pair"]
UPDATE_TIME = 25
TABLES = make_tables(0)
TABLES["payments"] = TABLES["payments"].with_columns(
    kind=pl.when(pl.col("t") >= UPDATE_TIME).then(pl.col("kind") + " 2").otherwise("kind")
)
LOGS = wrap_tables(TABLES)
X, y = make_related_rows(0, 300)
IS_OLD = (X["cutoff"] <= UPDATE_TIME).to_numpy()
OLD_X = X.filter(IS_OLD)


def create_encoder(logs=LOGS, **arguments):
    return create_model("SequenceEncoder", logs, **{"training": TRAINING} | arguments)


def select_vector(table, history_name):
    return table.select(pl.selectors.starts_with(f"seq_{history_name}_"))


def compute_features(model, rows=X):
    return get_added_features(model.transform(rows), rows)


def read_update(encoder, rows, labels):
    preprocessors = [history.preprocessor for history in encoder.histories_]
    watermarks = [history.watermarks for history in encoder.histories_]
    labels = encoder.prepare_labels(rows, labels, None, encoder.fold_ensemble_.target)
    return read_further_histories(preprocessors, LOGS, rows, "cutoff", labels, TRAINING, watermarks)


@pytest.fixture(scope="module")
def encoder():
    return create_encoder().fit(OLD_X, y[IS_OLD])


def test_each_history_has_named_and_described_columns(encoder):
    table = encoder.transform(X)
    expected_names = [
        f"seq_{name}_{index}" for name in HISTORY_NAMES for index in range(select_vector(table, name).width)
    ]
    assert table.columns == [*X.columns, *expected_names, "seq_score"]
    assert list(encoder.column_descriptions_) == [*expected_names, "seq_score"]
    assert list(encoder.history_) == ["summary card", "summary by_shop", "summary pair", "fold 1", "fold 2"]

    (name,) = encoder.column_groups_["by_shop_event_count"]
    assert encoder.column_descriptions_[name] == "by_shop: log number of recent events"
    events = pl.concat(log.select("shop", "t") for log in TABLES.values())
    rows = X.select("shop", "cutoff").rows()
    counts = [
        len(events.filter(pl.col("shop") == shop, pl.col("t") < cutoff)) if shop is not None else 0
        for shop, cutoff in rows
    ]
    assert np.corrcoef(table[name], np.log1p(counts))[0, 1] > 0.999


def test_like_histories_share_one_vector(encoder):
    table = encoder.transform(X)
    swapped_table = encoder.transform(X.with_columns(id="friend", friend="id"))
    assert_close(select_vector(swapped_table, "friend"), select_vector(table, "card"))


def test_saved_encoder_has_one_network_for_like_histories(encoder, tmp_path):
    specs = encoder.to_spec()["fitted"]["histories"]
    assert [spec["network"] is None for spec in specs] == [False, False, True, False]
    encoder.save(tmp_path / "model")
    tabseq.load(tmp_path / "model", LOGS).write(X, tmp_path / "features.parquet")
    assert pl.read_parquet(tmp_path / "features.parquet").equals(encoder.transform(X))


def test_fit_ignores_events_after_the_last_cutoff_of_each_key_value(encoder):
    def is_after_last_cutoff(log_columns, row_columns):
        last_cutoffs = OLD_X.group_by(row_columns).agg(pl.max("cutoff")).drop_nulls()
        cutoffs = {row[:-1]: row[-1] for row in last_cutoffs.rows()}
        return lambda event: event["t"] >= cutoffs.get(tuple(event[name] for name in log_columns), -np.inf)

    def mask_events(table, predicates):
        return pl.Series([all(predicate(event) for predicate in predicates) for event in table.rows(named=True)])

    by_shop = is_after_last_cutoff(["shop"], ["shop"])
    by_card = [is_after_last_cutoff(["id"], [name]) for name in ("id", "friend")]
    is_unread_payment = mask_events(TABLES["payments"], [by_shop, *by_card])
    is_unread_report = mask_events(TABLES["reports"], [by_shop])
    assert TABLES["payments"].filter(is_unread_payment)["t"].min() < OLD_X["cutoff"].max()
    changed_tables = {
        "payments": TABLES["payments"].with_columns(amount=pl.col("amount") + is_unread_payment.cast(pl.Float64)),
        "reports": TABLES["reports"].filter(~is_unread_report),
    }
    other_encoder = create_encoder(wrap_tables(changed_tables)).fit(OLD_X, y[IS_OLD])
    np.testing.assert_array_equal(compute_features(other_encoder.set_params(events=LOGS)), compute_features(encoder))


def test_like_histories_pretrain_on_each_entity_once():
    data = read_histories(LOGS, OLD_X[:40], "cutoff", None, TRAINING)
    dataset = pretraining_data.create_pretraining_dataset(data, 0, TRAINING)
    all_rows = pl.concat(OLD_X[:40].select("cutoff", id=name) for name in ("id", "friend"))
    expected = data.preprocessor.read_dataset(
        {"card": LOGS["card"]}, all_rows.join(X[:1, "amount"].to_frame(), how="cross"), "cutoff"
    )

    def list_steps(dataset):
        steps = dataset.steps
        codes = [steps.codes[bag[0] : bag[-1]].tolist() for bag in steps.bags]
        return sorted(zip(dataset.rows.entity_ids[steps.entity], steps.time, steps.values[:, 0], codes, strict=True))

    assert len(dataset.steps) > len(data.dataset.steps)
    assert list_steps(dataset) == list_steps(expected)
    np.testing.assert_array_equal(dataset.steps.bags[1:, 0], dataset.steps.bags[:-1, -1])


def test_large_related_history_is_sampled_for_pretraining(monkeypatch):
    monkeypatch.setattr(pretraining_data, "MIN_SAMPLE_STEPS", 30)
    monkeypatch.setattr(pretraining_data, "MIN_SAMPLE_ENTITIES", 5)
    data = read_histories(LOGS, X, "cutoff", None, TRAINING)
    dataset = pretraining_data.create_pretraining_dataset(data, 3, tabseq.Training(max_steps=30))
    assert 30 <= len(dataset.steps) < 40 < len(data.related[2].dataset.steps)
    np.testing.assert_array_equal(dataset.ends, data.related[2].dataset.ends[: len(dataset.rows)])


def test_grown_related_backbones_give_the_same_states(encoder):
    data = read_update(encoder, X, y)
    ensembles = [encoder.fold_ensemble_, grow_fold_ensemble(encoder.fold_ensemble_, data, None)]
    preprocessors = [encoder.histories_[1].preprocessor, data.preprocessors[1]]
    states = []
    for ensemble, preprocessor in zip(ensembles, preprocessors, strict=True):
        recurrence = NetworkRecurrence(preprocessor.schema, None, ensemble, None, torch.device("cpu"), history_index=1)
        logs = {name: LOGS[name] for name in preprocessor.logs}
        states.append(preprocessor.compute_outputs(logs, X, "cutoff", recurrence)[STATES])
    old_backbone, backbone = (ensemble.networks[0].get_backbone(1) for ensemble in ensembles)
    assert len(backbone.embeddings) > len(old_backbone.embeddings)
    assert_close(*states)


def test_replayed_rows_keep_related_histories_aligned(encoder):
    is_selected = ~IS_OLD & (X["shop"] < 6).fill_null(False).to_numpy()
    rows = X.filter(is_selected)
    data = add_replayed_rows(
        read_update(encoder, rows, y[is_selected]), [history.watermarks for history in encoder.histories_], 2, 0
    )
    shop_rows = data.related[0].dataset.rows
    shops = shop_rows.restore_order(shop_rows.entity_ids[shop_rows.entity].to_numpy())
    is_replayed = np.isnan(data.labels.y)
    is_labelled = ~is_replayed & (data.labels.weights > 0)
    assert shops[is_labelled].tolist() == rows["shop"].cast(pl.String)[data.rows.position[is_labelled]].to_list()
    assert set(shops[is_replayed]) == {str(shop) for shop in range(12)}
    assert shop_rows.restore_order(shop_rows.cutoff)[is_replayed].max() <= UPDATE_TIME


def test_partial_fit_continues_every_history(encoder):
    updated = copy.copy(encoder).partial_fit(X.filter(~IS_OLD), y[~IS_OLD])
    assert updated.transform(X).columns == encoder.transform(X).columns
    for name, old, new in zip(["card", "shop", "friend", "pair"], encoder.histories_, updated.histories_, strict=True):
        assert "chip 2" not in old.schema.vocabularies[f"{name}.kind"].categories
        assert "chip 2" in new.schema.vocabularies[f"{name}.kind"].categories
        assert old.watermarks.times.max() <= UPDATE_TIME < new.watermarks.times.max()
        assert set(old.watermarks.entity_hashes) <= set(new.watermarks.entity_hashes)
    swapped_table = updated.transform(X.with_columns(id="friend", friend="id"))
    assert_close(select_vector(swapped_table, "friend"), select_vector(updated.transform(X), "card"))


def test_states_lists_the_steps_of_the_named_history(encoder):
    states = encoder.states(X, history="pair")
    visible = TABLES["payments"].join(X, on=["id", "shop"]).filter(pl.col("t") < pl.col("cutoff"))
    expected_steps = visible.select(pl.col("id", "shop").cast(pl.String), "t").unique()
    assert sorted(states.select("id", "shop", "time").rows()) == sorted(expected_steps.rows())
    for name in (None, "shop"):
        with pytest.raises(tabseq.InputError, match=f"history={name!r} must be one of the histories .*'by_shop'"):
            encoder.states(X, history=name)


def test_pretrained_classifier_reads_the_vectors_of_related_histories(encoder):
    model = create_model("SequenceClassifier", LOGS, pretrained=encoder, training=TRAINING).fit(X[:200], y[:200])
    assert model.validation_scores_["members"]["pretrained vector"] > 0.75
    assert roc_auc_score(y[200:], model.predict_proba(X[200:])[:, 1]) > 0.75


def test_null_labels_and_width_apply_to_all_histories(tmp_path):
    model = create_encoder(width=24)
    table = model.fit_transform(X, np.where(np.arange(len(y)) < 150, y, np.nan))
    assert_close(get_added_features(table, X), compute_features(model))
    assert table.width == X.width + 24
    assert roc_auc_score(y[150:], table["seq_score"][150:]) > 0.75

    tabseq.export(model, tmp_path / "step.onnx", history="by_shop")
    rows = X[:20].select("cutoff", id="shop").fill_null(-1).to_dicts()
    client = onnx_client.Client(tmp_path / "step.onnx", len(rows))
    logs = [
        TABLES[table_name].select("t", pl.exclude("t", "shop").name.prefix(f"{name}."), id="shop", log=pl.lit(name))
        for name, table_name in [("shop", "payments"), ("reports", "reports")]
    ]
    log = pl.concat(logs, how="diagonal").cast({"shop.id": pl.String, "reports.id": pl.String}).to_dicts()
    histories = [onnx_client.list_visible_steps(log, row) for row in rows]
    for index in range(max(map(len, histories))):
        client.advance_state([steps[index] if index < len(steps) else [] for steps in histories])
    expected = select_vector(table[:20], "by_shop")
    assert client.metadata["vector"] == expected.columns
    np.testing.assert_allclose(client.compute_vectors(X["cutoff"][:20].to_numpy().astype(float)), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("logs", "message"),
    [
        (LOGS["card"], "pretrained= has the histories .* but events= holds one log"),
        ({"card": LOGS["card"], "shop": LOGS["shop"]}, r"pretrained= has .* holds the logs \['card', 'shop'\]"),
        (LOGS | {"friend": LOGS["card"].key_by(shop="id")}, r"fitted with X's key \('friend',\)"),
        (wrap_tables(TABLES | {"reports": TABLES["reports"].with_columns(fee=0.5)}), "doesn't know 'reports.fee'"),
    ],
)
def test_pretrained_encoder_with_other_histories_is_refused(encoder, logs, message):
    with pytest.raises(tabseq.InputError, match=message):
        create_model("SequenceClassifier", logs, pretrained=encoder).fit(X, y)


@pytest.mark.parametrize("is_only_history", [False, True])
def test_random_labels_that_pretraining_reads_are_not_predicted(is_only_history):
    """A report follows the cutoff if the label is 1. Pretraining reads it, after steps that identify the row."""
    rng = np.random.default_rng(0)
    row_count = 1500
    labels = rng.integers(2, size=row_count)
    period, shop = np.divmod(np.arange(row_count), 300)
    rows = pl.DataFrame(
        {"id": rng.integers(750, size=row_count), "shop": shop, "cutoff": 10 * period + 3 + shop / 1000}
    )
    traits = {f"trait_{index}": rng.normal(size=row_count) for index in range(6)}
    payments = pl.concat(rows.select("id", "shop", t=pl.col("cutoff") - delay, **traits) for delay in (1, 2, 3))
    reports = rows.filter(labels == 1).select("id", "shop", t=pl.col("cutoff") + 1)
    logs = {
        "card": wrap_log(payments[:50, ["id", "t"]]),
        "shop": wrap_log(payments).key_by("shop"),
        "reports": wrap_log(reports).key_by("shop"),
    }
    if is_only_history:
        del logs["card"]
    pretrained = create_encoder(logs, network=tabseq.Network(), training=tabseq.Training()).fit(rows)
    folds = KFold(shuffle=True, random_state=0)
    vector = pretrained.transform(rows).drop(rows.columns).select(~pl.selectors.contains("card")).to_numpy()
    predictions = cross_val_predict(RidgeCV(np.geomspace(1, 1000, 4)), vector, labels, cv=folds)
    assert roc_auc_score(labels, predictions) < 0.56
    model = create_encoder(logs, network=tabseq.Network(), pretrained=pretrained)
    assert roc_auc_score(labels, model.fit_transform(rows, labels)["seq_score"]) < 0.56
