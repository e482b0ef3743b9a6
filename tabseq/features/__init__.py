"""Lag features: decayed statistics of numbers and counts of categories. Nothing here imports torch."""
