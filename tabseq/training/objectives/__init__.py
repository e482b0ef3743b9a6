"""One loss for each type of network."""
