"""Saved files: an archive of plain specs, and the upgrades of released formats."""
