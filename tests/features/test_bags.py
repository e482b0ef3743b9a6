"""The bag's recurrence and its training matrix against bags that are counted directly."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from sklearn.preprocessing import normalize

import tabseq
from synthetic_logs import make_log, make_rows, wrap_log
from tabseq.features.bag_matrix import BagMatrix
from tabseq.features.bag_terms import BagTerms
from tabseq.features.bags import BagModel
from tabseq.persistence.spec import hash_spec
from tabseq.preprocess.vocabulary import MAX_CATEGORIES
from tabseq.sequences import recurrence
from tabseq.sequences.blocks import BAG_SCORES
from tabseq.sequences.recurrence import ExistingState, compute_row_outputs, run_recurrence
from tabseq.sequences.training_data import read_training_data
from tabseq.splitting import Folds

FOLD_COUNT = 5
OUTPUT_COUNT = 3


@cache
def read_dataset():
    """Two category columns with ties, nulls and rare values; several rows for each entity, some without a history."""
    log = make_log(0).with_columns(page=np.random.default_rng(1).integers(40, size=900))
    X, _ = make_rows(0)
    data = read_training_data(wrap_log(log, categorical=["page"]), X, "cutoff", None, tabseq.Training())
    return data.preprocessor.schema, data.dataset


def create_model(terms):
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(len(terms), FOLD_COUNT, OUTPUT_COUNT)).astype(np.float32)
    folds = Folds.fit(read_dataset()[1].rows, FOLD_COUNT, None, None)
    return BagModel(terms, weights, 2.0, rng.normal(size=(FOLD_COUNT, OUTPUT_COUNT)), folds)


def compute_expected_bags(dataset, terms):
    steps = dataset.steps
    event_offsets = np.append(steps.first_event, len(steps.event_codes))
    event_matches = (steps.event_codes[:, :, None] == terms.codes).any(axis=1)
    event_ranges = zip(event_offsets[dataset.starts], event_offsets[dataset.ends], strict=True)
    counts = np.array([event_matches[start:end].sum(axis=0) for start, end in event_ranges])
    assert counts.max() > 3
    assert not counts.any(axis=1).all()
    if terms.counter_bits:
        return normalize(np.log1p(counts.clip(max=2**terms.counter_bits - 1)) * terms.scales)
    return counts * terms.scales / np.sqrt(counts @ terms.scales**2).clip(1e-9)[:, None]


@pytest.mark.parametrize("counter_bits", [0, 1, 16])
def test_recurrence_and_matrix_match_direct_counts(counter_bits):
    schema, dataset = read_dataset()
    terms = BagTerms.fit(schema, dataset, 50).resize_counters(counter_bits)
    bags = compute_expected_bags(dataset, terms)
    model = create_model(terms)
    fold_scores = model.intercepts[:, None] + model.score_scale * bags @ model.weights.swapaxes(0, 1)
    scores = compute_row_outputs(dataset.steps, dataset.rows, model.create_recurrence(schema))[BAG_SCORES]
    np.testing.assert_allclose(scores, model.folds.combine_outputs(dataset.rows, fold_scores), atol=1e-5)

    matrix = BagMatrix.from_dataset(schema, dataset, terms)
    np.testing.assert_allclose(matrix.multiply_weights(np.eye(len(terms))), bags, atol=1e-6)
    np.testing.assert_allclose(matrix.multiply_transposed(np.eye(len(bags))), bags.T, atol=1e-6)


@pytest.mark.parametrize("counter_bits", [0, 1, 16])
def test_chunked_and_resumed_runs_equal_one_pass_with_shared_counters(counter_bits, monkeypatch):
    schema, dataset = read_dataset()
    terms = BagTerms.fit(schema, dataset, 50).resize_counters(counter_bits)
    model = create_model(replace(terms, counter_indices=terms.counter_indices % 20))
    steps = dataset.steps
    rows = dataset.rows[np.flatnonzero(dataset.rows.cutoff > 20)]
    expected = compute_row_outputs(steps, rows, model.create_recurrence(schema))[BAG_SCORES]

    loaded_model = BagModel.from_spec(model.to_spec())
    assert hash_spec(loaded_model.to_spec()) == hash_spec(model.to_spec())
    loaded = loaded_model.create_recurrence(schema)
    monkeypatch.setattr(recurrence, "MAX_CHUNK_STEPS", 7)
    monkeypatch.setattr(recurrence, "MAX_CHUNK_ROWS", 3)
    np.testing.assert_array_equal(compute_row_outputs(steps, rows, loaded)[BAG_SCORES], expected)

    existing = ExistingState(loaded.create_state(rows.entity_count), np.arange(rows.entity_count)[::-1])
    list(run_recurrence([steps[steps.time < 20]], rows[:0], loaded, existing))
    parts = run_recurrence([steps[steps.time >= 20]], rows, loaded, existing)
    np.testing.assert_array_equal(np.vstack([blocks[BAG_SCORES] for _, blocks in parts]), expected)


@pytest.mark.parametrize("counter_bits", [0, 1, 16])
def test_state_size_is_bounded_for_the_largest_vocabulary(counter_bits):
    codes = np.arange(MAX_CATEGORIES, dtype=np.int32)
    terms = BagTerms.from_scales(codes, np.ones(len(codes), np.float32), counter_bits)
    state = create_model(terms).create_recurrence(read_dataset()[0]).create_state(1)
    assert sum(array.nbytes for array in state.values()) <= 2048
