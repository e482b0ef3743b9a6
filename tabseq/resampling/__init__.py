"""Aggregates a log into one row for each entity and time bin."""
