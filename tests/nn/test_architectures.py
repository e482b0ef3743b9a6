"""Every architecture is causal and streams, and text and grids reach the network."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import tabseq
from synthetic_logs import (
    SMALL_SETTINGS,
    assert_close,
    compute_output,
    create_model,
    get_added_features,
    make_log,
    make_rows,
    wrap_log,
)
from tabseq.inference.state import get_state_name
from tabseq.io import typed_table
from tabseq.nn.cells import LSTM
from tabseq.nn.char_encoder import CharEncoder
from tabseq.sequences import recurrence
from tabseq.sequences.recurrence import ExistingState, run_recurrence

X, Y = make_rows(0, entity_count=55)
GRIDS = np.random.default_rng(0).normal(size=(900, 2, 3))
LOG = make_log(0).with_columns(heat=pl.Series(GRIDS), note=pl.format("Köln № {}", pl.col("kind")))
LOG_WITHOUT_GRID = LOG.drop("heat")
ARCHITECTURES = [
    {"cell": "gru", "bidirectional": True, "lookback": 5},
    {"cell": "gru-2014", "readout": "mean"},
    {"cell": "mgu", "readout": "max"},
    {"cell": "light-gru", "layers": 2},
    {"cell": "ln-gru", "readout": "attention"},
    {"cell": "lstm", "layers": 2, "bidirectional": True},
    {"cell": "conv-gru", "layers": 2, "units": 7},
]


@pytest.mark.parametrize("architecture", ARCHITECTURES, ids=lambda architecture: architecture["cell"])
def test_truncated_chunked_and_streamed_logs_agree(architecture, tmp_path, monkeypatch):
    network = SMALL_SETTINGS["network"].replace_values(**architecture)
    events = wrap_log(LOG, text="note", grid="heat")
    create_model("SequenceEncoder", events, network=network).fit(X, Y).save(tmp_path / "model")
    model = tabseq.load(tmp_path / "model", LOG)
    truncated_log = LOG.filter(pl.col("t") < 30)
    rows = X.with_columns(cutoff=pl.lit(30, pl.Int64))
    expected = compute_output(model, rows, truncated_log)
    assert np.isfinite(expected).all()

    monkeypatch.setattr(typed_table, "BATCH_EVENTS", 150)
    monkeypatch.setattr(recurrence, "MAX_CHUNK_STEPS", 97)
    assert_close(compute_output(model, pl.concat([rows, X]), LOG.sort("level"))[: len(X)], expected)

    stream = tabseq.Stream(model)
    for batch in truncated_log.sort("t").iter_slices(300):
        stream.update(batch).save(tmp_path / "state")
        stream = tabseq.Stream.load(tmp_path / "state", model)
    assert_close(get_added_features(stream.transform(rows), rows), expected)

    states = model.states(rows)
    assert len(states) == truncated_log.join(rows, on="id", how="semi").n_unique(["id", "t"])
    assert 0 <= states["update_0"].min() < states["update_0"].max() <= 1


@pytest.mark.parametrize(("class_name", "column"), [("SequenceImputer", "amount"), ("AnomalyDetector", "surprise")])
def test_unsupervised_estimator_accepts_other_cell(class_name, column):
    network = SMALL_SETTINGS["network"].replace_values(cell="lstm", layers=2)
    model = getattr(tabseq, class_name)(**SMALL_SETTINGS | {"network": network})
    model.fit(wrap_log(LOG, text="note", grid="heat"))
    assert model.transform(LOG)[column].is_finite().all(ignore_nulls=False)
    assert any(isinstance(module, LSTM) for module in model.get_only_history().network.modules())


def test_states_end_with_the_state_that_the_vector_is_computed_from():
    encoder = create_model("SequenceEncoder", wrap_log(LOG_WITHOUT_GRID), cutoff=None)
    rows = X.select("id").unique().filter(pl.col("id").is_in(LOG_WITHOUT_GRID["id"].implode()))
    dataset = encoder.fit(rows).get_only_history().preprocessor.read_dataset(encoder.events, rows)
    recurrence = encoder.create_block_recurrence()
    existing = ExistingState(recurrence.create_state(len(rows)), np.arange(len(rows)))
    list(run_recurrence([dataset.steps], dataset.rows, recurrence, existing))
    final_states = encoder.states(rows).group_by("entity").last()
    final_states = dataset.rows.entity_ids.to_frame("entity").join(final_states, on="entity", maintain_order="left")
    assert_close(final_states["state_0", "state_15"], existing.state[get_state_name(0, "layer_0")][:, [0, 15]])


def test_each_distinct_string_is_encoded_once(monkeypatch):
    encoder = create_model("SequenceEncoder", wrap_log(LOG_WITHOUT_GRID, text="note")).fit(X)
    encode_strings = CharEncoder.encode_strings
    string_counts = []

    def count_and_encode_strings(self, strings):
        string_counts.append(len(strings))
        return encode_strings(self, strings)

    monkeypatch.setattr(CharEncoder, "encode_strings", count_and_encode_strings)
    encoder.transform(pl.DataFrame({"id": range(50), "cutoff": 99, "kind": "k2"}))
    assert sum(string_counts) == LOG["note"].n_unique()


@pytest.mark.filterwarnings("ignore:Column")
def test_text_generalizes_to_misspelled_and_unseen_strings():
    rng = np.random.default_rng(0)
    merchant_types = ["casino", "betting", "grocery", "bakery"]  # two for each label
    towns = ["".join(rng.choice(list("abcdefghiklmnoprstu"), 6)) for _ in range(60)]
    y = rng.integers(2, size=900)
    train_count = 600

    def draw_merchant(entity):
        """A test entity's merchant lacks a letter, and is in a town that no training entity has."""
        merchant_type = merchant_types[2 * (1 - y[entity]) + rng.integers(2)]
        typo_index = rng.integers(len(merchant_type))
        town_index = rng.integers(30)
        if entity < train_count:
            return f"{merchant_type} {towns[town_index]}"
        return f"{merchant_type[:typo_index]}{merchant_type[typo_index + 1 :]} {towns[30 + town_index]}"

    entities, times = np.divmod(np.arange(3600), 4)
    log = pl.DataFrame({"id": entities, "t": times, "merchant": [draw_merchant(entity) for entity in entities]})
    rows = pl.DataFrame({"id": range(900), "cutoff": 9})

    def compute_test_auroc(events):
        encoder = create_model("SequenceEncoder", events, training=tabseq.Training(folds=2, epochs=10))
        encoder.fit(rows[:train_count], y[:train_count])
        return roc_auc_score(y[train_count:], encoder.transform(rows[train_count:])["seq_score"])

    assert compute_test_auroc(wrap_log(log, text="merchant")) > 0.95
    assert compute_test_auroc(wrap_log(log, categorical="merchant")) < 0.6


@pytest.fixture
def grid_lags(tmp_path):
    LOG.write_parquet(tmp_path / "log.parquet")
    return create_model("LagFeatures", wrap_log(tmp_path / "log.parquet", grid="heat")).fit(X)


def test_grid_cell_is_named_by_row_and_column(grid_lags):
    row = pl.DataFrame({"id": LOG["id"][0], "cutoff": 99, "kind": "k2"})
    features = grid_lags.set_params(events=wrap_log(LOG[:1], grid="heat")).transform(row)
    assert features["lag_heat_1_2_last"][0] == pytest.approx(GRIDS[0, 1, 2])


def test_grid_of_another_shape_is_rejected(grid_lags):
    with pytest.raises(tabseq.InputError, match="2 × 3 grids, but also"):
        compute_output(grid_lags, X, LOG.with_columns(heat=pl.Series(np.zeros((900, 3, 3)))))


def test_scalar_grid_column_is_rejected():
    with pytest.raises(tabseq.InputError, match="lists of lists"):
        create_model("LagFeatures", wrap_log(LOG, grid="level")).fit(X)


def test_conv_gru_without_grid_is_rejected():
    encoder = create_model("SequenceEncoder", wrap_log(LOG_WITHOUT_GRID), network=tabseq.Network(cell="conv-gru"))
    with pytest.raises(tabseq.InputError, match="needs events that carry a grid"):
        encoder.fit(X)
