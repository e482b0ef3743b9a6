"""The training loop that all networks share, and the samples and objectives that feed it."""
