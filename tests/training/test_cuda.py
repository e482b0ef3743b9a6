"""Entire fits on a CUDA device. They are skipped without one."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
import torch
from sklearn.metrics import roc_auc_score

import tabseq
from synthetic_logs import SMALL_SETTINGS, compute_output, create_model, make_log, make_rows, wrap_log

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
    pytest.mark.filterwarnings("error:Triton can't run"),
]

LOG = make_log(0, entity_count=300, event_count=6000)
X, Y = make_rows(0, entity_count=300, row_count=1200)


def fit_encoder(events=None, **network_settings):
    network = tabseq.Network(units=16, embedding=4, **network_settings)
    return create_model("SequenceEncoder", events or wrap_log(LOG), network=network, device="cuda").fit(X, Y)


FITS = {
    "encoder": fit_encoder,
    "attention": lambda: fit_encoder(readout="attention", layers=2),
    "unfused": lambda: fit_encoder(cell="lstm", readout="max", bidirectional=True),
    "text": lambda: fit_encoder(wrap_log(LOG, text="kind")),
    "partial_fit": lambda: fit_encoder().partial_fit(X.with_columns(cutoff=50), Y),
    "classifier": lambda: create_model("SequenceClassifier", wrap_log(LOG), device="cuda").fit(X, Y),
    "imputer": lambda: tabseq.SequenceImputer(device="cuda", **SMALL_SETTINGS).fit(wrap_log(LOG)),
    "detector": lambda: tabseq.AnomalyDetector(device="cuda", **SMALL_SETTINGS).fit(wrap_log(LOG)),
    "forecaster": lambda: tabseq.Forecaster("level", steps=3, device="cuda", **SMALL_SETTINGS).fit(wrap_log(LOG)),
}


def compute_any_output(model):
    if hasattr(model, "cutoff"):
        return compute_output(model, X)
    table = model.predict(LOG) if isinstance(model, tabseq.Forecaster) else model.transform(LOG)
    return table.select(pl.selectors.float()).to_numpy()


@pytest.mark.parametrize("name", FITS)
def test_seed_determines_model_and_cpu_outputs_match(name):
    model = FITS[name]()
    expected = compute_any_output(model)
    np.testing.assert_array_equal(compute_any_output(FITS[name]()), expected)
    np.testing.assert_allclose(compute_any_output(model.set_params(device="cpu")), expected, rtol=2e-3, atol=2e-3)


def test_scores_are_as_accurate_as_on_cpu():
    models = [create_model("SequenceEncoder", wrap_log(LOG), device=device).fit(X, Y) for device in ("cpu", "cuda")]
    cpu_auroc, gpu_auroc = (roc_auc_score(Y, model.transform(X)["seq_score"]) for model in models)
    assert gpu_auroc > cpu_auroc - 0.03 > 0.6


def test_concurrent_fits_agree():
    expected = compute_any_output(fit_encoder())
    with ThreadPoolExecutor(3) as pool:
        for actual in pool.map(lambda _: compute_any_output(fit_encoder()), range(3)):
            np.testing.assert_array_equal(actual, expected)
