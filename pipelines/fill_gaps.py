"""Impute the readings that one meter missed during an outage, with an 80% interval."""

import polars as pl

import tabseq
from sensors import make_readings

complete_log = make_readings()
is_outage = (pl.col("meter") == 0) & (pl.col("at").dt.day() == 9)
log = complete_log.with_columns(load=pl.when(is_outage).then(None).otherwise("load"))
events = tabseq.Events(log, entity="meter", time="at")

imputer = tabseq.SequenceImputer(training=tabseq.Training(epochs=10), random_state=0)
imputed_log = imputer.fit_transform(events, interval=True)

is_imputed = imputed_log["load__filled"]
errors = (imputed_log["load"] - complete_log["load"]).filter(is_imputed)
print(imputed_log.filter(is_imputed).select("at", "load__low", "load", "load__high").head(3))
print(f"Mean absolute error {errors.abs().mean():.2f}")
