"""Runs transforms and training on a Ray cluster."""
