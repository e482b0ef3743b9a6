"""Judges models and logs: comparison with baselines, hyperparameter search and drift."""
