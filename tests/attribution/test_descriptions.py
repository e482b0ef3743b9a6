"""The phrase and the value of each type of feature."""

import datetime as dt
import re

import numpy as np
import polars as pl
import pytest

import tabseq
from synthetic_logs import create_model
from tabseq.attribution.blend import BlendAttributor, Contributions
from tabseq.attribution.formatting import format_number, format_time_span
from tabseq.io.types import DAY, HOUR, YEAR, TimeType

pytestmark = pytest.mark.filterwarnings("ignore:The history before the cutoffs is sparse")

START = dt.datetime(2024, 1, 1)
DAY_COUNT = 120
CUTOFF = START + dt.timedelta(days=DAY_COUNT + 2)


def make_orders():
    """Each of 12 customers orders daily, and most on Saturdays. Customer 0 never uses a voucher."""
    rng = np.random.default_rng(0)
    customers = np.arange(12).repeat(DAY_COUNT)
    days = np.tile(np.arange(DAY_COUNT), 12)
    return pl.DataFrame(
        {
            "customer": customers,
            "store": customers % 3,
            "at": [START + dt.timedelta(days=int(day)) for day in days],
            "amount": 100.0 + 50 * (days % 7 == 5) + rng.normal(size=len(days)) * (customers > 0),
            "voucher": np.where((customers > 0) & (rng.random(len(days)) < 0.2), 5.0 + days % 2, np.nan),
            "kind": np.where(days % 4, "sale", np.where(customers > 0, "refund", "exchange")),
        }
    )


@pytest.fixture(scope="module")
def lines():
    """Every feature of customer 0, and of an unknown customer at an unknown store, by row and name."""
    orders = tabseq.Events(make_orders(), entity="customer", time="at", ignore="store")
    sales = tabseq.Events(make_orders(), entity="store", time="at", ignore=["customer", "voucher", "kind"])
    X = make_orders().filter(pl.col("at").dt.day() % 3 == 0).rename({"at": "cutoff"}).drop("voucher")
    y = np.random.default_rng(0).integers(2, size=len(X))
    arguments = {"training": tabseq.Training(folds=2, epochs=1), "model_params": {"n_estimators": 1}}
    model = create_model("SequenceClassifier", {"orders": orders, "sales": sales}, **arguments).fit(X, y)
    rows = pl.DataFrame(
        {"customer": [0, 99], "store": [0, 99], "cutoff": CUTOFF, "amount": [1234.5, None], "kind": ["exchange", None]}
    )

    def compute_equal_contributions(attributor, inputs, *_):
        ones = np.ones((len(inputs.rows), 1, len(attributor.catalog)))
        return Contributions(ones, np.zeros_like(ones))

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(BlendAttributor, "compute_contributions", compute_equal_contributions)
        table = model.explain_predictions(rows, group_features=False)
    return {(line["row_index"], line["feature"]): line for line in table.iter_rows(named=True)}


# By feature, the description and the value for the known customer.
EXPECTED_LINES = {
    "amount": ("amount: 1,234.5", 1234.5),
    "kind": ("kind: exchange", None),
    "cutoff_day_of_week": ("day of week: Thursday", 4),
    "lag_orders_count": ("orders of this customer in the full history: 120", 120),
    "lag_orders_events_since": ("time without orders of this customer: 3 days", 3),
    "lag_orders_amount_sum_all": ("total orders.amount in the full history: 12,850", 12_850),
    "lag_orders_amount_first": ("first orders.amount: 100", 100),
    "lag_orders_voucher_last": ("latest orders.voucher: no value so far", None),
    "lag_orders_gap_last": ("latest gap between orders of this customer: 1 day", 1),
    "lag_orders_kind_last": ("latest orders.kind: sale", None),
    "lag_orders_kind_sale_share": ("share of orders of this customer with orders.kind = sale: 75%", 0.75),
    "lag_orders_kind_refund_recent": (
        "orders of this customer with orders.kind = refund in about the last 8 days: 0",
        0,
    ),
    "lag_orders_kind_refund_since": (
        "time without orders of this customer with orders.kind = refund: no such event so far",
        None,
    ),
    "lag_orders_same_kind_count": ("orders of this customer in the full history, where kind = exchange: 30", 30),
    "lag_orders_amount_cycle_7d_last": ("orders.amount at this point of the previous cycle of 7 days: 100", 100),
    "lag_amount_over_orders_amount_max_all": (
        "amount, divided by highest orders.amount in the full history: 8.23",
        8.23,
    ),
    "sequence_orders.kind": ("sequence of recent orders.kind values, the latest: sale", None),
    "sequence_sales_timing": (
        "number and spacing of sales of this store: 120 distinct times, the latest 3 days ago",
        3,
    ),
}


@pytest.mark.parametrize("feature", EXPECTED_LINES)
def test_feature_is_described_with_its_value(lines, feature):
    description, value = EXPECTED_LINES[feature]
    assert lines[0, feature]["description"] == description
    assert lines[0, feature]["value"] == pytest.approx(value)


def test_target_mean_names_its_category(lines):
    pattern = r"kind: exchange \(in training, its rate of label 1 was 0\.\d+ (above|below) average\)"
    assert re.fullmatch(pattern, lines[0, "kind_target_mean"]["description"])


def test_empty_history_shows_no_fill_value(lines):
    empty_lines = [line for (row, name), line in lines.items() if row == 1 and re.match("(lag|sequence)_(o|s)", name)]
    assert len(empty_lines) > 100
    assert [line for line in empty_lines if "no earlier" not in line["description"]] == []
    assert {line["value"] for line in empty_lines if "target_mean" not in line["feature"]} == {None, 0}


@pytest.mark.parametrize(
    ("value", "expected"),
    [(0, "0"), (100, "100"), (-12_345.6, "-12,346"), (0.031234, "0.0312"), (1.5, "1.5"), (3e20, "3e+20")],
)
def test_format_number(value, expected):
    assert format_number(value) == expected


@pytest.mark.parametrize(
    ("duration", "expected"),
    [
        (DAY, "1 day"),
        (45.3 * DAY, "45 days"),
        (1.5 * HOUR, "1.5 hours"),
        (-HOUR / 2, "-30 minutes"),
        (4 * YEAR, "4 years"),
    ],
)
def test_format_time_span(duration, expected):
    assert format_time_span(duration, TimeType.NAIVE) == expected
