"""Training scores observed cells without masking them, which is sound only if no prediction reads its own cell."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tabseq.nn.batch import Batch
from tabseq.nn.initialization import seed_weights
from tabseq.nn.input_sizes import InputSizes
from tabseq.nn.models import ImputationNet
from tabseq.nn.queries import Cells, separate_queries
from tabseq.settings import Network

STEP_COUNT = 24
COLUMN_COUNT = 3


def make_batch():
    """Some steps have one observation, so that masking it leaves them empty."""
    rng = np.random.default_rng(0)
    shape = (STEP_COUNT, COLUMN_COUNT)
    return Batch(
        offsets=torch.tensor([0, 9, 9, STEP_COUNT]),
        values=torch.tensor(np.where(rng.random(shape) < 0.5, np.nan, rng.normal(size=shape))).float(),
        gap=torch.tensor(rng.exponential(size=STEP_COUNT)).float(),
        event_counts=torch.ones(STEP_COUNT),
        calendar=torch.zeros(STEP_COUNT, 0),
        bags=torch.zeros(STEP_COUNT, 1, dtype=torch.int64),
        codes=torch.zeros(0, dtype=torch.int32),
        weights=torch.zeros(0),
        first_event=torch.arange(STEP_COUNT),
        text_bytes=torch.zeros(STEP_COUNT, 0, 1, dtype=torch.uint8),
    )


@torch.no_grad()
def predict_quantiles(network, batch, mask):
    context, queries = separate_queries(batch)
    return network.create_predictor(context)(queries, Cells.from_mask(mask)).quantiles


@pytest.mark.parametrize("causal", [False, True])
def test_prediction_of_an_observed_cell_equals_that_of_the_masked_cell(causal):
    with seed_weights(0):
        network = ImputationNet(InputSizes(COLUMN_COUNT, 0, [], [], None), causal, Network(units=8))
    generator = torch.Generator().manual_seed(0)
    for weight in network.parameters():  # the output layers start at zero
        weight.data += 0.3 * torch.randn(weight.shape, generator=generator)
    batch = make_batch()
    for step, column in batch.values.isfinite().nonzero():
        mask = torch.zeros(STEP_COUNT, COLUMN_COUNT, dtype=torch.bool)
        mask[step, column] = True
        expected = predict_quantiles(network, replace(batch, values=batch.values.masked_fill(mask, torch.nan)), mask)
        torch.testing.assert_close(predict_quantiles(network, batch, mask), expected, rtol=1e-4, atol=1e-4)
