"""Pretrain one encoder on every customer, and then learn two tasks from 300 labels each."""

import datetime as dt

import polars as pl
from sklearn.metrics import r2_score, roc_auc_score

import tabseq

LABEL_COUNT = 300

events, X, has_left = tabseq.make_events(1500)
encoder = tabseq.SequenceEncoder(events, cutoff="as_of", random_state=0).fit(X)  # needs no label

# The second task's label is the number of events in the week after the cutoff.
is_in_next_week = pl.col("at").is_between(pl.col("as_of"), pl.col("as_of") + dt.timedelta(days=7), closed="left")
counts = X.join(events.source, on="customer").group_by("customer").agg(event_count=is_in_next_week.sum())
event_count = X.join(counts, on="customer", maintain_order="left")["event_count"].to_numpy()

train = slice(LABEL_COUNT)
test = slice(LABEL_COUNT, None)
regressor = tabseq.SequenceRegressor(events, cutoff="as_of", pretrained=encoder, loss="poisson", random_state=0)
regressor.fit(X[train], event_count[train])
print(f"Events next week: R² {r2_score(event_count[test], regressor.predict(X[test])):.3f}")

classifier = tabseq.SequenceClassifier(events, cutoff="as_of", pretrained=encoder, random_state=0)
classifier.fit(X[train], has_left[train])
print(f"Churn: AUROC {roc_auc_score(has_left[test], classifier.predict_proba(X[test])[:, 1]):.3f}")
