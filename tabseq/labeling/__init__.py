"""Makes the rows of X, and their labels, from a log."""
