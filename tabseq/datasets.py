"""A synthetic log whose labels depend on the order and the timing of events."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from tabseq.forking import make_fork_safe
from tabseq.io.events import Events

EVENT_TYPE_PROBABILITIES = {"visit": 0.36, "order": 0.28, "complaint": 0.18, "refund": 0.18}
REFUND_PROBABILITY = 0.6  # that the event after a complaint is made a refund
MEAN_GAP_DAYS = 3
MAX_REFUND_DELAY_DAYS = 3  # a later refund doesn't resolve a complaint
RESOLVED_COMPLAINT_WEIGHT = -1.2  # an unresolved one has weight 1
COMPLAINT_DECAY_DAYS = 60
START_TIME = np.datetime64("2024-01-01", "us")
SECONDS_PER_DAY = 86_400


@dataclass(frozen=True)
class _Histories:
    """One value for each event, sorted by customer and time."""

    customer: np.ndarray
    event_type: np.ndarray
    gap_days: np.ndarray  # since the previous event
    day: np.ndarray


@make_fork_safe
def make_events(entities: int = 3000, random_state: int | None = 0) -> tuple[Events, pl.DataFrame, np.ndarray]:
    """A shop's log, a table X with one row for each customer, and whether each customer churns.

    A complaint makes churn more likely, unless the very next event is a refund within three days. Counts of complaints
    and refunds are therefore weak predictors. X holds `customer`, the cutoff `as_of` and `plan`. The log,
    `events.source`, continues after the cutoffs.
    """
    rng = np.random.default_rng(random_state)
    event_counts = rng.integers(4, 40, entities)
    histories = _draw_histories(rng, event_counts)
    last_day = histories.day[event_counts.cumsum() - 1]
    cutoff_day = last_day - rng.uniform(-2, 6, entities)
    plan = rng.choice(["basic", "plus"], entities)
    amount = rng.lognormal(3, 0.8, event_counts.sum()).round(2)
    churn_logit = 2.5 * _compute_dissatisfaction(histories, cutoff_day) + 0.8 * (plan == "basic") - 1.5
    y = (churn_logit > rng.logistic(size=entities)).astype(np.int64)

    log_columns = {
        "customer": histories.customer,
        "at": _convert_to_timestamps(histories.day),
        "kind": histories.event_type,
        "amount": np.where(np.isin(histories.event_type, ["order", "refund"]), amount, np.nan),
    }
    log = pl.DataFrame(log_columns, nan_to_null=True)
    X = pl.DataFrame({"customer": np.arange(entities), "as_of": _convert_to_timestamps(cutoff_day), "plan": plan})
    return Events(log, entity="customer", time="at"), X, y


def _draw_histories(rng: np.random.Generator, event_counts: np.ndarray) -> _Histories:
    customer_count = len(event_counts)
    customer = np.repeat(np.arange(customer_count), event_counts)
    event_count = len(customer)
    event_type = rng.choice(list(EVENT_TYPE_PROBABILITIES), event_count, p=list(EVENT_TYPE_PROBABILITIES.values()))
    gap_days = rng.exponential(MEAN_GAP_DAYS, event_count)
    is_refunded = (event_type[:-1] == "complaint") & (rng.random(event_count - 1) < REFUND_PROBABILITY)
    event_type[1:][is_refunded] = "refund"

    total_days = gap_days.cumsum()
    first_events = event_counts.cumsum() - event_counts
    days_of_earlier_customers = (total_days - gap_days)[first_events]
    start_day = rng.uniform(0, 200, customer_count)
    day = total_days - days_of_earlier_customers[customer] + start_day[customer]
    return _Histories(customer, event_type, gap_days, day)


def _compute_dissatisfaction(histories: _Histories, cutoff_day: np.ndarray) -> np.ndarray:
    """Per customer, the decayed and weighted count of complaints before the cutoff."""
    age_days = cutoff_day[histories.customer] - histories.day
    is_visible = age_days > 0
    has_previous_event = np.diff(histories.customer, prepend=-1) == 0
    is_prompt_refund = (histories.event_type == "refund") & (histories.gap_days < MAX_REFUND_DELAY_DAYS)
    is_resolved = np.roll(is_prompt_refund & is_visible & has_previous_event, -1)
    is_visible_complaint = (histories.event_type == "complaint") & is_visible
    weight = is_visible_complaint * np.where(is_resolved, RESOLVED_COMPLAINT_WEIGHT, 1.0)
    return np.bincount(histories.customer, weight * np.exp(-np.abs(age_days) / COMPLAINT_DECAY_DAYS))


def _convert_to_timestamps(days: np.ndarray) -> np.ndarray:
    return START_TIME + (days * SECONDS_PER_DAY).astype("timedelta64[s]")
