"""One file for each public estimator, the base classes that they share, and `load`."""
