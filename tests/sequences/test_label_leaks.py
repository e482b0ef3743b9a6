"""The warnings about a column of the log, or of X, that holds the label."""

import warnings

import numpy as np
import polars as pl
import pytest

import tabseq
from synthetic_logs import create_model, wrap_log

ENTITY_COUNT = 600
STEP_COUNT = 12
SHAPE = (ENTITY_COUNT, STEP_COUNT)
RNG = np.random.default_rng(0)
SIGNAL, NOISE = RNG.normal(size=(2, ENTITY_COUNT))
IS_POSITIVE = SIGNAL > 0
CLASS_INDEX = np.digitize(SIGNAL, [-0.5, 0.5])
TIME = np.broadcast_to(np.arange(STEP_COUNT), SHAPE)
ENTITY = np.broadcast_to(np.arange(ENTITY_COUNT)[:, None], SHAPE)
SWITCH_COUNTS = (RNG.random(SHAPE) < 0.008).cumsum(1)
SERIES = {
    "sales": RNG.normal(size=SHAPE).cumsum(1),
    "correct": RNG.random(SHAPE) < 0.6,
    "category": RNG.choice(["a", "b", "c"], SHAPE),
    "slow category": np.array(["a", "b"])[(ENTITY + SWITCH_COUNTS) % 2],
    "slow number": SIGNAL[:, None] + SWITCH_COUNTS,
    "meter": 1e9 + 1e6 * SIGNAL[:, None] + RNG.random(SHAPE).cumsum(1),
}

each_row_count = pytest.mark.parametrize("cutoffs", [[10], [4, 7, 10]])


def list_warnings(values, X, y):
    """The messages of a fit on a log whose column "value" holds `values`, of shape (entity, time)."""
    log = pl.DataFrame({"id": ENTITY.ravel(), "t": TIME.ravel(), "value": np.broadcast_to(values, SHAPE).ravel()})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", tabseq.TabseqWarning)
        create_model("SequenceEncoder", wrap_log(log)).read_training_data(X, y, None)
    return [str(warning.message) for warning in caught]


def list_log_warnings(values, labels, cutoffs):
    """`labels` holds a label for each entity and cutoff time."""
    X = pl.DataFrame({"id": ENTITY[:, cutoffs].ravel(), "cutoff": TIME[:, cutoffs].ravel()})
    return list_warnings(values, X, np.broadcast_to(labels, SHAPE)[:, cutoffs].ravel())


def list_row_warnings(column, y, entity=ENTITY[:, 0]):
    X = pl.DataFrame({"id": entity, "cutoff": np.arange(1, len(y) + 1), "extra": column})
    return list_warnings(SERIES["sales"], X, y)


@each_row_count
@pytest.mark.parametrize("name", SERIES)
def test_forecast_of_log_column_has_no_warning(name, cutoffs):
    assert not list_log_warnings(SERIES[name], SERIES[name], cutoffs)


def test_forecast_of_cyclic_column_has_no_warning():
    phase = (ENTITY + TIME) % 3
    assert not list_log_warnings(phase, phase, [4, 8, 10])


@each_row_count
@pytest.mark.parametrize("name", SERIES)
def test_label_in_last_event_is_named(name, cutoffs):
    (message,) = list_log_warnings(SERIES[name], np.roll(SERIES[name], 1, axis=1), cutoffs)
    assert "ignore=['value']" in message


@each_row_count
@pytest.mark.parametrize("y", [IS_POSITIVE, IS_POSITIVE ^ (NOISE > 2.6)], ids=["exact", "noisy"])
def test_label_in_every_event_of_entity_is_named(y, cutoffs):
    (message,) = list_log_warnings(np.where(IS_POSITIVE, "left", "stayed")[:, None], y[:, None], cutoffs)
    assert "repeats the label" in message


def test_label_in_only_last_events_is_named():
    (message,) = list_log_warnings(IS_POSITIVE[:, None] & (TIME >= 7), IS_POSITIVE[:, None], [10])
    assert "repeats the label" in message


@pytest.mark.parametrize(
    ("column", "y"),
    [
        (IS_POSITIVE, IS_POSITIVE),
        (SIGNAL > 2.2, SIGNAL > 2.2),
        (np.where(IS_POSITIVE, "yes", "no"), IS_POSITIVE),
        (np.where(NOISE > 0, IS_POSITIVE, np.nan), IS_POSITIVE),
        (np.where(IS_POSITIVE, NOISE, np.nan), IS_POSITIVE),
        (np.where(IS_POSITIVE, np.exp(NOISE), 0), IS_POSITIVE),
        (np.array([7, -1, 3])[CLASS_INDEX], CLASS_INDEX),
        (np.array(["b", "c", "a"])[CLASS_INDEX], CLASS_INDEX / 2),
        (SIGNAL, SIGNAL),
        (32 - 1.8 * SIGNAL, SIGNAL),
        (np.exp(SIGNAL).astype(np.float32), SIGNAL),
        (SIGNAL.round(1), SIGNAL),
        (SIGNAL, SIGNAL.round(1)),
    ],
)
def test_column_of_rows_that_determines_label_is_named(column, y):
    (message,) = list_row_warnings(column, y)
    assert "Column 'extra' of X determines y" in message


@pytest.mark.parametrize(
    ("column", "y"),
    [
        (SIGNAL + NOISE / 20, IS_POSITIVE),
        (SIGNAL + NOISE / 20, SIGNAL > 2.2),
        (SIGNAL + NOISE / 100, SIGNAL),
        (IS_POSITIVE ^ (NOISE > 2.3), IS_POSITIVE),
        (IS_POSITIVE & (NOISE > 0), IS_POSITIVE),
        (np.char.add("id", np.arange(ENTITY_COUNT).astype(str)), IS_POSITIVE),
        (np.zeros(ENTITY_COUNT), SIGNAL),
        (np.full(ENTITY_COUNT, np.nan), IS_POSITIVE),
    ],
)
def test_strong_or_uninformative_column_of_rows_has_no_warning(column, y):
    assert not list_row_warnings(column, y)


def test_attribute_of_entities_with_constant_labels_has_no_warning():
    entity = np.arange(ENTITY_COUNT) // 20
    assert not list_row_warnings(NOISE[entity], IS_POSITIVE[entity], entity)


def test_trend_of_rising_label_has_no_warning():
    meter = np.abs(SIGNAL).cumsum()
    assert not list_row_warnings(meter[:-1], meter[1:], entity=0)
