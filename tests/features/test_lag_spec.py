"""A `LagSpec` that differs from the defaults computes exactly the features that it lists."""

import math

import numpy as np
import polars as pl
import pytest

import tabseq
from synthetic_logs import make_log, make_rows, wrap_log
from tabseq.features.lag_spec import Channel, ChannelType, LagFeature, LagSpec
from tabseq.features.lags import LagRecurrence
from tabseq.sequences import recurrence
from tabseq.sequences.blocks import LAGS
from tabseq.sequences.training_data import read_training_data

LOG = make_log(0, entity_count=8, event_count=300).sort("id", "t").fill_nan(None)
X = make_rows(0, entity_count=9, row_count=60)[0]  # one entity has no events
TIME_UNIT = 2.0
AMOUNT = Channel(ChannelType.VALUE, "amount")
LEVEL = Channel(ChannelType.VALUE, "level")
STEP_LEVEL = Channel(ChannelType.MEAN, "level")
EVENT_COUNT = Channel(ChannelType.EVENT_COUNT)
K2_COUNT = Channel(ChannelType.CATEGORY_COUNT, "kind", "k2")
K3_COUNT = Channel(ChannelType.CATEGORY_COUNT, "kind", "k3")
# Channels, row columns and half-lives are interleaved, and each feature has a fill value of its own.
FEATURES = [
    LagFeature("k3_sum", K3_COUNT, "sum", 17.0, -1),
    LagFeature("level_std", LEVEL, "std", 11.0, -2),
    LagFeature("same_level_mean", LEVEL, "mean", 6.5, -3, row_column="kind"),
    LagFeature("amount_sum", AMOUNT, "sum", 0.7, -4),
    LagFeature("k2_since", K2_COUNT, "since", None, -5),
    LagFeature("level_drift", LEVEL, "drift", 3.3, -6),
    LagFeature("gap_last", Channel(ChannelType.GAP), "last", None, -7),
    LagFeature("amount_since", AMOUNT, "since", None, -8),
    LagFeature("same_count", EVENT_COUNT, "count", 100.0, -9, row_column="kind"),
    LagFeature("k2_sum", K2_COUNT, "sum", 1.5, -10),
    LagFeature("amount_max", AMOUNT, "max", math.inf, -11),
    LagFeature("k3_fraction", K3_COUNT, "fraction", None, -12),
    LagFeature("level_mean", LEVEL, "mean", 0.7, -13),
    LagFeature("step_level_std", STEP_LEVEL, "std", 11.0, -14),
    LagFeature("same_step_level_sum", STEP_LEVEL, "sum", 6.5, -15, row_column="kind"),
    LagFeature("same_event_count", EVENT_COUNT, "sum", 6.5, -16, row_column="kind"),
]


def select_channel(history, channel):
    """The times and values of the channel's observations."""
    steps = history.group_by("t", maintain_order=True)
    if channel.type == ChannelType.GAP:
        observations = steps.agg().with_columns(value=pl.col("t").diff() / TIME_UNIT)
    elif channel.type == ChannelType.CATEGORY_COUNT:
        observations = history.with_columns(value=pl.when(pl.col(channel.column) == channel.category).then(1.0))
    elif channel.type == ChannelType.EVENT_COUNT:
        observations = steps.len("value")
    elif channel.type == ChannelType.MEAN:
        observations = steps.agg(value=pl.mean(channel.column))
    else:
        observations = history.with_columns(value=channel.column)
    return observations.drop_nulls("value")["t", "value"].to_numpy().T


def compute_expected_value(feature, row):
    history = LOG.filter(pl.col("id") == row["id"], pl.col("t") < row["cutoff"])
    if feature.row_column:
        history = history.filter(pl.col(feature.row_column) == row[feature.row_column])
    times, values = select_channel(history, feature.channel)
    if not len(values):
        return feature.fill_value
    weights = 0.5 ** ((row["cutoff"] - times) / (feature.half_life or math.inf))
    mean = np.average(values, weights=weights)
    statistics = {
        "last": values[-1],
        "since": (row["cutoff"] - times[-1]) / TIME_UNIT,
        "fraction": len(values) / len(history),
        "count": weights.sum(),
        "sum": weights @ values,
        "mean": mean,
        "std": np.sqrt(np.average((values - mean) ** 2, weights=weights)),
        "max": values.max(),
        "drift": mean - values.mean(),
    }
    return statistics[feature.statistic]


@pytest.fixture(scope="module")
def preprocessor():
    return read_training_data(wrap_log(LOG), X, "cutoff", None, tabseq.Training()).preprocessor


@pytest.mark.parametrize(
    "features",
    [FEATURES, FEATURES[::-1], *([feature] for feature in FEATURES)],
    ids=["all", "reversed", *(feature.name for feature in FEATURES)],
)
def test_selected_features_match_their_definitions(features, preprocessor, monkeypatch):
    monkeypatch.setattr(recurrence, "MAX_CHUNK_STEPS", 17)  # so that the state is carried between chunks
    spec = LagSpec(features, TIME_UNIT, {"kind": "kind"}, max_shared_categories=256)
    lag_recurrence = LagRecurrence(LagSpec.from_spec(spec.to_spec()), preprocessor.schema)
    output = preprocessor.compute_outputs(wrap_log(LOG), X, "cutoff", lag_recurrence)[LAGS]
    assert [column.name for column in lag_recurrence.columns] == [feature.name for feature in features]
    for feature, column in zip(features, output.T, strict=True):
        expected = [compute_expected_value(feature, row) for row in X.iter_rows(named=True)]
        assert 0 < expected.count(feature.fill_value) < len(X) - 10
        np.testing.assert_allclose(column, expected, rtol=1e-9, atol=1e-9, err_msg=feature.name)
