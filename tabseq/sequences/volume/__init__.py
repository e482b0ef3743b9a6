"""Warns of a stale or thinned log, by comparing its number of events over time with that of the training log."""
