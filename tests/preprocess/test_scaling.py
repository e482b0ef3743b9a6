"""Scaled values keep their order, however far they are from the training data."""

import numpy as np

from tabseq.preprocess.scaling import Scaler, find_column_ranges


def test_extreme_values_stay_distinct_and_bounded():
    scaler = Scaler.fit(np.random.default_rng(0).normal(50, 1, (1000, 1)))
    scaled = scaler.transform(np.array([[-1e30], [-5e3], [50], [100], [5e3], [5e5], [1e30]])).ravel()
    assert (np.diff(scaled) > 0.1).all()
    assert np.abs(scaled).max() < 14


def test_column_ranges_skip_missing_values():
    minima, maxima = find_column_ranges(np.array([[np.nan, np.nan], [2.0, np.nan], [-1.0, np.nan]]))
    assert minima.tolist() == [-1, np.inf]
    assert maxima.tolist() == [2, -np.inf]
