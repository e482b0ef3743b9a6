"""A fit reads only a sample of a large log's entities."""

import numpy as np
import polars as pl
import pytest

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
from tabseq.sequences import log_sampling

LOG = make_log(0)
X, Y = make_rows(0)
SHORT_TRAINING = tabseq.Training(folds=3, max_steps=400)


@pytest.fixture(autouse=True)
def lower_sampling_thresholds(monkeypatch):
    monkeypatch.setattr(log_sampling, "MIN_SAMPLE_STEPS", 1)
    monkeypatch.setattr(log_sampling, "MIN_SAMPLE_ENTITIES", 5)


@pytest.mark.parametrize("class_name", ["SequenceEncoder", "SequenceClassifier"])
def test_large_log_is_sampled_and_reported(class_name, capsys):
    model = create_model(class_name, wrap_log(LOG), training=SHORT_TRAINING, verbose=True).fit(X, Y)
    assert 400 <= model.events_read_ < 600
    assert f"training reads the {model.events_read_} events of" in capsys.readouterr().err

    # The sample depends on what the rows may see, not on the size of the log.
    longer_log = pl.concat([LOG.with_columns(pl.col("t") + shift) for shift in range(0, 450, 50)])
    longer_model = create_model(class_name, wrap_log(longer_log), training=SHORT_TRAINING).fit(X, Y)
    np.testing.assert_array_equal(compute_output(longer_model, X), compute_output(model, X))


def test_rows_outside_sample_get_features():
    model = create_model("SequenceEncoder", wrap_log(LOG), training=SHORT_TRAINING)
    assert_close(get_added_features(model.fit_transform(X, Y), X), compute_output(model, X))
    assert model.events_read_ < 600, "the fit must have sampled"


@pytest.mark.parametrize(("max_cells", "expected_indices"), [(100, list(range(10))), (50, [0, 2, 4, 6, 8]), (1, [0])])
def test_schema_sample_is_evenly_spaced_within_cell_limit(max_cells, expected_indices, monkeypatch):
    monkeypatch.setattr(log_sampling, "MAX_SCHEMA_SAMPLE_CELLS", max_cells)
    frames = [pl.DataFrame({"batch": [index] * 10}) for index in range(10)]
    sample, is_complete = log_sampling.sample_batches(frames)
    assert [frame["batch"][0] for frame in sample] == expected_indices
    assert is_complete == (len(sample) == len(frames))
