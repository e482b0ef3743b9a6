"""Runs fitted networks over chunks of a log."""
