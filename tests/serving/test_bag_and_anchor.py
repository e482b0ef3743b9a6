"""Models that start from a bag of categories or from an anchor stream, save and report like any other."""

import numpy as np
import polars as pl
import pytest

import tabseq
from synthetic_logs import create_model, wrap_log

ENTITY_COUNT = 300
STEP_COUNT = 12
RNG = np.random.default_rng(0)
TASTES = RNG.integers(2, size=ENTITY_COUNT)
LEVELS = RNG.normal(100, 20, ENTITY_COUNT)
ENTITIES = np.tile(np.arange(ENTITY_COUNT), STEP_COUNT)
PRODUCTS = 2 * RNG.integers(100, size=len(ENTITIES)) + (TASTES[ENTITIES] ^ (RNG.random(len(ENTITIES)) < 0.2))
LOG = pl.DataFrame(
    {
        "id": ENTITIES,
        "t": np.repeat(np.arange(STEP_COUNT), ENTITY_COUNT),
        "product": [f"p{product}" for product in PRODUCTS],
        "level": LEVELS[ENTITIES] + RNG.normal(size=len(ENTITIES)),
    }
)
X = pl.DataFrame({"id": np.arange(ENTITY_COUNT), "cutoff": STEP_COUNT})
LATER_X = X.with_columns(cutoff=STEP_COUNT + 1)
BAG_SOURCE = "product"
ANCHOR_SOURCE = "level"
LABELS = {BAG_SOURCE: TASTES + RNG.normal(0, 0.2, ENTITY_COUNT), ANCHOR_SOURCE: LEVELS + RNG.normal(0, 3, ENTITY_COUNT)}


@pytest.fixture(scope="module", params=LABELS)
def source(request):
    return request.param


@pytest.fixture(scope="module")
def model(source):
    model = create_model("SequenceRegressor", wrap_log(LOG), model_params={"n_estimators": 10}).fit(X, LABELS[source])
    assert ("category bag" if source == BAG_SOURCE else "anchor") in model.validation_scores_["members"]
    return model


def test_saved_model_and_stream_equal_batch_path(model, tmp_path):
    model.save(tmp_path / "model")
    loaded_model = tabseq.load(tmp_path / "model", LOG)
    assert loaded_model.validation_scores_ == model.validation_scores_
    tabseq.Stream(model).update(LOG.filter(pl.col("t") < 5)).save(tmp_path / "state")
    stream = tabseq.Stream.load(tmp_path / "state", loaded_model).update(LOG.filter(pl.col("t") >= 5))
    for rows in (X, LATER_X):
        expected = model.predict(rows)
        np.testing.assert_array_equal(loaded_model.predict(rows), expected)
        np.testing.assert_allclose(stream.predict(rows), expected, rtol=1e-4, atol=1e-4)


def test_contributions_sum_to_prediction(model):
    totals = model.explain_predictions(LATER_X).group_by("row_index").agg(pl.sum("contribution")).sort("row_index")
    np.testing.assert_allclose(totals["contribution"], model.predict(LATER_X), rtol=1e-4, atol=1e-4)


def test_report_ranks_source_first(model, source):
    report = tabseq.report(model, X, LABELS[source])
    assert report.tables["shap"]["source"][0] == source
    assert report.tables["effects"]["effect"].abs().max() > 0
    assert "Importance by source column" in report.html
