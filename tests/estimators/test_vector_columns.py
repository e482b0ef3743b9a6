"""What the columns of an encoder's vector hold, and how they are described."""

import numpy as np
import polars as pl
import pytest
import torch

import tabseq
from synthetic_logs import create_model, wrap_log
from tabseq.nn.batch import Batch
from tabseq.nn.noise import Noise
from tabseq.training.objectives.pretraining_targets import compute_activity, draw_positions

ENTITY_COUNT = 400
RNG = np.random.default_rng(0)
EVENT_RATES = np.exp(RNG.uniform(-2.5, -0.5, ENTITY_COUNT))
ENTITY = np.repeat(np.arange(ENTITY_COUNT), RNG.poisson(100 * EVENT_RATES) + 1)
LOG = pl.DataFrame(
    {
        "id": ENTITY,
        "t": RNG.uniform(0, 100, len(ENTITY)),
        "price": RNG.normal(size=ENTITY_COUNT)[ENTITY] + RNG.normal(size=len(ENTITY)),
        "kind": np.where(RNG.random(len(ENTITY)) < RNG.random(ENTITY_COUNT)[ENTITY], "tea", "jam"),
    }
)
# Without this drift, the forecast of the price would equal its long-run mean, and one of them would be left out.
LOG = LOG.with_columns(pl.col("price") + RNG.normal(size=ENTITY_COUNT)[ENTITY] * (LOG["t"].to_numpy() - 50) / 50)
X = pl.DataFrame({"id": range(ENTITY_COUNT), "cutoff": 100})


@pytest.fixture(scope="module")
def encoder():
    return create_model("SequenceEncoder", wrap_log(LOG), training=tabseq.Training(epochs=10)).fit(X)


@pytest.mark.parametrize(
    ("description", "expected"),
    [
        ("log time since the last event", 100 - pl.col("t").max()),
        ("log number of recent events", pl.len()),
        ("long-run mean of price", pl.col("price").mean()),
        ("root of the number of events per step with kind = tea", (pl.col("kind") == "tea").mean()),
        ("predicted log number of", pl.len()),
    ],
)
def test_column_holds_what_its_description_says(encoder, description, expected):
    name = [name for name, text in encoder.column_descriptions_.items() if text.startswith(description)][-1]
    table = encoder.transform(X).join(LOG.group_by("id").agg(expected=expected), on="id")
    assert table.select(pl.corr(name, "expected", method="spearman")).item() > 0.9


def test_groups_partition_the_added_columns(encoder):
    groups = encoder.column_groups_
    assert [name for names in groups.values() for name in names] == encoder.transform(X).drop(X.columns).columns
    assert len(groups["idle_time"]) == len(groups["event_count"]) == 1


def test_wide_log_and_network_give_128_columns():
    log = LOG.with_columns(**{f"value_{index}": RNG.normal(size=len(LOG)) for index in range(50)})
    arguments = {"network": tabseq.Network(units=136), "training": tabseq.Training(max_steps=2000), "prefix": "v"}
    model = create_model("SequenceEncoder", wrap_log(log), **arguments).fit(X)
    assert list(model.column_descriptions_) == [f"v{index}" for index in range(128)]


def test_activity_counts_events_after_the_idle_time_and_is_censored():
    """One history has events at the times 0, 1, 4 and 5, and was read until 10."""
    unused = torch.zeros(4)
    batch = Batch(
        torch.tensor([0, 4]), unused, torch.tensor([0.0, 1, 3, 1]), torch.tensor([1.0, 1, 3, 1]), *[unused] * 6
    )
    noise = Noise(0, torch.device("cpu"))
    positions = draw_positions(batch, torch.arange(4), torch.tensor([5.0]), torch.tensor([2.0]), 50, noise)
    assert positions.is_accepted.all()
    assert set(positions.steps.tolist()) == {1, 3}  # the other steps are followed by an event within 2
    activity = compute_activity(batch, positions, [0.5, 1.5, 4])
    event_counts = (activity.values[:, 2] + 1).expm1().round()
    assert event_counts[positions.steps == 1][0].tolist() == [0, 3, 4]
    assert activity.is_known[positions.steps == 1].all()
    assert activity.is_known[positions.steps == 3][0, 0].tolist() == [True, True, False]
