"""Small random logs with several keys: payments from a card (`id`) to a shop, and late reports about them."""

import numpy as np
import polars as pl

from synthetic_logs import wrap_log

CARD_COUNT = 50
SHOP_COUNT = 12
REPORT_DELAY = 3


def make_tables(seed, event_count=900):
    """By name, with ties and null shops. Shops with odd ids get most of the reports."""
    rng = np.random.default_rng(seed)
    payments = pl.DataFrame(
        {
            "id": rng.integers(CARD_COUNT, size=event_count),
            "shop": rng.integers(SHOP_COUNT + 1, size=event_count),
            "t": rng.integers(40, size=event_count),
            "amount": rng.lognormal(size=event_count),
            "kind": rng.choice(["chip", "online"], event_count),
        }
    ).with_columns(pl.col("shop").replace(SHOP_COUNT, None))
    is_reported = rng.random(event_count) < np.where(payments["shop"].fill_null(0) % 2, 0.5, 0.02)
    reports = payments.filter(is_reported).select("id", "shop", pl.col("t") + REPORT_DELAY)
    return {"payments": payments, "reports": reports}


def wrap_tables(tables):
    """Four histories: the card, the shop with its reports, another card (like the first), and the pair."""
    payments = wrap_log(tables["payments"])
    return {
        "card": payments,
        "shop": payments.key_by("shop"),
        "reports": wrap_log(tables["reports"]).key_by("shop"),
        "friend": payments.key_by(friend="id"),
        "pair": payments.key_by("id", "shop"),
    }


def make_related_rows(seed, row_count=200):
    """X, with null keys, and labels that only the shop's history explains."""
    rng = np.random.default_rng(seed)
    X = pl.DataFrame(
        {
            "id": rng.integers(CARD_COUNT, size=row_count),
            "shop": rng.integers(SHOP_COUNT + 1, size=row_count),
            "friend": rng.integers(CARD_COUNT + 5, size=row_count),
            "cutoff": rng.integers(-1, 45, size=row_count),
            "amount": rng.lognormal(size=row_count),
        }
    ).with_columns(pl.col("shop").replace(SHOP_COUNT, None))
    probabilities = np.where(X["shop"].fill_null(0) % 2, 0.9, 0.1)
    return X, (rng.random(row_count) < probabilities).astype(int)
