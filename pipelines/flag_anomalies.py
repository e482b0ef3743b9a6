"""Fit a detector on a month of normal readings, and find a spike in the next month."""

import polars as pl

import tabseq
from sensors import make_readings

SPIKE_ROW_INDEX = 1000

log = make_readings()
january_log = log.filter(pl.col("at").dt.month() == 1)
detector = tabseq.AnomalyDetector(false_alarm_rate=0.01, random_state=0)
detector.fit(tabseq.Events(january_log, entity="meter", time="at"))

log[SPIKE_ROW_INDEX, "current"] += 9
scored_log = detector.transform(log).with_row_index()
event = scored_log.sort("surprise").row(-1, named=True)
print(f"Most surprising: {event['surprise_column']} of meter {event['meter']} at {event['at']}, row {event['index']}")
