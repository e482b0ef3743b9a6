"""Reads files, frames and relations through DuckDB, and returns or writes tables in the user's own types."""
