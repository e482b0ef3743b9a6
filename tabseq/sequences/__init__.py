"""Ragged steps for each key, the rows that query them, and the point-in-time dataset that pairs the two."""
