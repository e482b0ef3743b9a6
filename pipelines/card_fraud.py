"""Flag fraudulent payments from the histories of the card and of the terminal, on simulated data."""

import numpy as np
import polars as pl
from sklearn.metrics import average_precision_score

import tabseq

PAYMENT_COUNT = 12_000
CARD_COUNT = 300
TERMINAL_COUNT = 60
REPORT_DELAY = 2  # in days, as all times are

# A fraud is a payment far above its card's usual amount, or one at a terminal in the 15 days for which it is skimmed.
rng = np.random.default_rng(0)
card = rng.integers(CARD_COUNT, size=PAYMENT_COUNT)
terminal = rng.integers(TERMINAL_COUNT, size=PAYMENT_COUNT)
day = np.sort(rng.uniform(0, 90, PAYMENT_COUNT))
is_stolen = rng.random(PAYMENT_COUNT) < 0.02
amount = rng.lognormal(3, 1, CARD_COUNT)[card] * rng.lognormal(0, 0.3, PAYMENT_COUNT) * np.where(is_stolen, 5, 1)
skimmed_days = day - rng.uniform(0, 300, TERMINAL_COUNT)[terminal]
is_fraud = is_stolen | ((skimmed_days > 0) & (skimmed_days < 15))
table = pl.DataFrame({"card": card, "terminal": terminal, "day": day, "amount": amount})

# A payment is known at once, and a report of fraud two days later.
payments = tabseq.Events(table, entity="card", time="day")
reports = tabseq.Events(table.filter(is_fraud), entity="terminal", time="day", known_at=REPORT_DELAY)
logs = {"card": payments, "terminal": payments.key_by("terminal"), "reports": reports}

is_train = day < 65
is_test = day >= 65 + REPORT_DELAY
model = tabseq.SequenceClassifier(logs, cutoff="day", horizon=REPORT_DELAY, random_state=0)
model.fit(table.filter(is_train), is_fraud[is_train])
probabilities = model.predict_proba(table.filter(is_test))[:, 1]
print(f"Average precision {average_precision_score(is_fraud[is_test], probabilities):.3f}")
