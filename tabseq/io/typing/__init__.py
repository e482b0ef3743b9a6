"""The typing step for every source: converts Polars columns to text, numbers and times, without a query."""
